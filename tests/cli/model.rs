//! `model list`, `model serve`, and mistakes in naming a model.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{MLX5_CARDS, OLDER_CARDS, Run, command, hcadiag};

/// Returns once the server says that it listens.
fn serve(socket: &Path) -> Child {
    let mut command = command("model serve cx4lx --socket");
    let mut server =
        command.arg(socket).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut greeting = String::new();
    BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut greeting).unwrap();
    assert!(greeting.starts_with("serving simulated cx4lx on "), "{greeting}");
    server
}

fn finish(server: Child) -> Run {
    server.wait_with_output().unwrap().into()
}

#[test]
fn the_list_has_every_card_and_fault_and_says_that_they_are_simulated() {
    let (text, json) = (hcadiag("model list").stdout, hcadiag("model list --json").json());
    assert!(text.starts_with("Simulated cards") && json["simulated"] == true);
    let has = |list: &str, name: &str| {
        let listed = json[list].as_array().unwrap().iter().any(|entry| entry["name"] == name);
        listed && text.contains(&format!("\n  {name}"))
    };
    for card in MLX5_CARDS.into_iter().chain(OLDER_CARDS) {
        assert!(has("cards", card), "{card}");
    }
    let faults = "irq-drop msix-drop irq-swap irq-storm eqe-drop cmd-hang cmd-late cmd-fail \
        init-stuck fw-stall fw-fatal gone dma-dead dma-stray page-hoard mkey-limit mkey-leak umr-error";
    for fault in faults.split(' ') {
        assert!(has("faults", fault), "{fault}");
    }
}

#[test]
fn the_server_ends_with_its_client_and_removes_its_socket() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("card.sock");
    let server = serve(&socket);
    drop(UnixStream::connect(&socket).unwrap());
    let run = finish(server);
    assert_eq!((run.status, socket.exists()), (0, false));
    assert!(run.stdout.contains("0 DMA mappings left, 0 violations"), "{}", run.stdout);
}

#[test]
fn a_violation_fails_the_server() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("card.sock");
    let server = serve(&socket);
    // VFIO_USER_REGION_WRITE of 4 bytes to region 1, which the card does not have.
    let message = [10 << 16, 36, 0, 0, 0, 0, 1, 4, 0].map(u32::to_le_bytes).concat();
    let mut client = UnixStream::connect(&socket).unwrap();
    client.write_all(&message).unwrap();
    client.read_exact(&mut [0; 32]).unwrap();
    drop(client);
    let run = finish(server);
    assert_eq!(run.status, 1);
    assert!(run.stderr.starts_with("violation: register-access: "), "{}", run.stderr);
}

#[test]
fn a_signal_stops_the_server_cleanly_and_a_second_server_leaves_it_alone() {
    for signal in [Signal::INT, Signal::TERM] {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("card.sock");
        let server = serve(&socket);
        let second = Run::from(command("model serve cx4 --socket").arg(&socket).output().unwrap());
        let first_kept_its_socket = socket.exists();
        kill_process(Pid::from_child(&server), signal).unwrap();
        assert_eq!((finish(server).status, socket.exists()), (128 + signal.as_raw(), false));
        assert_eq!((second.status, first_kept_its_socket), (2, true));
        assert!(second.stderr.contains("in use by another server"), "{}", second.stderr);
    }
}

#[test]
fn a_wrong_card_or_fault_is_wrong_usage() {
    let folder = tempfile::tempdir().unwrap();
    let card = hcadiag_model::Card::load("cx4lx").unwrap().to_toml().unwrap();
    std::fs::write(folder.path().join("typo.toml"), card.replace("device_id", "device")).unwrap();
    std::fs::write(folder.path().join("other.toml"), card.replace("= 5555", "= 0x8086")).unwrap();
    for (arguments, expected) in [
        ("model:cx9", "choose one of"),
        ("model:absent.toml", "cannot read the card file absent.toml"),
        ("model:typo.toml", "the nearest valid key is `device_id`"),
        ("model:other.toml", "8086:1015 is not a Mellanox mlx5 adapter"),
        ("model:sinai --fault fw-stall", "mthca cards such as sinai cannot have it"),
        ("model:tavor --fault dma-stray", "tavor keeps its firmware area in its own memory"),
        ("model:cx4lx --fault cmd-hang=RUN_FW", "mlx5 has no command `RUN_FW`"),
    ] {
        let mut check = command(&format!("check {arguments}"));
        let run = Run::from(check.current_dir(&folder).output().unwrap());
        assert_eq!((run.status, run.stdout.as_str()), (2, ""), "{arguments}");
        assert!(run.stderr.contains(expected), "{}", run.stderr);
    }
}

#[test]
fn the_manual_describes_each_fault_as_the_program_does() {
    let manual = include_str!("../../docs/models.md");
    for fault in hcadiag_model::FAULTS {
        let row =
            manual.lines().find(|line| line.starts_with(&format!("| `{}` |", fault.syntax())));
        assert!(row.is_some_and(|row| row.contains(fault.effect)), "{}", fault.name);
    }
}
