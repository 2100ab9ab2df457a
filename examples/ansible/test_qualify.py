"""Runs qualify.yml on hosts that are all this machine, with models as their cards.

HCADIAG names the binary, and ansible-playbook must stand beside this Python.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

PLAYBOOK = Path(__file__).with_name("qualify.yml")
SCENARIO = "version = 1\nrepeat = 4\nkeep_going = true\n[[step]]\nrun = 'check'\n"


def qualify(folder, hosts):
    """Gives the exit status, and the report's rows without its heading."""
    (folder / "scenario.toml").write_text(SCENARIO)
    settings = {
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
        "ansible_async_dir": str(folder / "async"),
        "hcadiag_binary": os.environ["HCADIAG"],
        "hcadiag_scenario": str(folder / "scenario.toml"),
        "hcadiag_results": str(folder / "results"),
        "hcadiag_devices": ["model:cx4lx"],
        "hcadiag_poll": 1,
    }
    inventory = folder / "inventory.json"
    inventory.write_text(json.dumps({"all": {"vars": settings, "hosts": hosts}}))
    program = Path(sys.executable).with_name("ansible-playbook")
    places = {"ANSIBLE_HOME": folder, "ANSIBLE_REMOTE_TMP": folder / "tmp", "TMPDIR": folder}
    run = subprocess.run(
        [program, "-i", inventory, PLAYBOOK],
        env=os.environ | places | {"LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    report = folder / "results/report.txt"
    assert report.exists(), run.stdout + run.stderr
    table = report.read_text().split("\n\n")[0]
    return run.returncode, [line.split() for line in table.splitlines()[1:]]


def test_the_report_names_the_faulty_card_and_keeps_its_traces(tmp_path):
    faulty = {"hcadiag_options": ["--fault", "every=3:cmd-fail=INIT_HCA:1"]}
    status, rows = qualify(tmp_path, {"node1": {}, "node2": faulty, "node3": {}})
    assert status != 0
    assert [(row[0], row[2], row[-1]) for row in rows] == [
        ("failed", "cmd.failed", "./node2.json"),
        ("passed", "-", "./node1.json"),
        ("passed", "-", "./node3.json"),
    ]
    traces = (tmp_path / "results/node2-traces").iterdir()
    assert [trace.name for trace in traces] == ["1-cx4lx-step1-round3.jsonl"]
    assert "node2.json" in (tmp_path / "results/report.html").read_text()


def test_a_host_with_no_result_is_no_pass_whatever_it_gave_before(tmp_path):
    assert qualify(tmp_path, {"node1": {}, "node2": {}})[0] == 0
    # It stands in for ssh, whose status this is when it cannot connect.
    ssh = tmp_path / "ssh"
    ssh.write_text("#!/bin/sh\nexit 255\n")
    ssh.chmod(0o700)
    hosts = {
        "node1": {"ansible_connection": "ssh", "ansible_ssh_executable": str(ssh)},
        "node2": {"hcadiag_devices": ["model:no-such-card"]},
    }
    status, rows = qualify(tmp_path, hosts)
    assert status != 0
    assert [(row[0], row[3]) for row in rows] == [("unreachable", "node1"), ("missing", "node2")]
