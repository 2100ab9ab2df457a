"""Finds the largest MKey that an mlx5 card takes, and holds it to what the card advertises.

HCADIAG_DEVICE names the card, model:cx4lx by default, and HCADIAG the binary.
"""

import os
import re
import subprocess

import pytest

from hcadiag_shell import Shell, ShellError

DEVICE = os.environ.get("HCADIAG_DEVICE", "model:cx4lx")
LARGEST_LENGTH = 2**64 - 1
BAD_PARAM_ERR = 0x3


def takes(card: Shell, pd: int, length: int) -> bool:
    made = card.run("CREATE_MKEY", pd=pd, lr=1, qpn=0xFFFFFF, len=length)
    if made.ok:
        assert card.run("DESTROY_MKEY", mkey_index=made.number("mkey_index")).ok
    else:
        assert made.status == BAD_PARAM_ERR, "this refusal is not about the length"
    return made.ok


def largest_and_advertised(device: str) -> tuple[int, int]:
    with Shell(device) as card:
        card.run("up")
        current = card.run("QUERY_HCA_CAP", op_mod=1)
        pd = card.run("ALLOC_PD").number("pd")
        taken, refused = 1, LARGEST_LENGTH + 1
        assert takes(card, pd, taken)
        while refused - taken > 1:
            middle = (taken + refused) // 2
            taken, refused = (middle, refused) if takes(card, pd, middle) else (taken, middle)
        return taken, min(2 ** current.number("cmd_hca_cap.log_max_mrw_sz"), LARGEST_LENGTH)


def test_the_card_takes_the_length_that_it_advertises():
    largest, advertised = largest_and_advertised(DEVICE)
    assert largest == advertised


def test_the_search_finds_the_limit_of_a_smaller_model(tmp_path):
    card = tmp_path / "small.toml"
    binary = os.environ.get("HCADIAG", "hcadiag")
    subprocess.run([binary, "info", "model:cx4lx", "-q", "--export-card", card], check=True)
    card.write_text(re.sub(r"log_max_mrw_sz = \d+", "log_max_mrw_sz = 37", card.read_text()))
    assert largest_and_advertised(f"model:{card}") == (2**37, 2**37)


def test_a_mistake_raises_and_the_card_stays_open():
    with Shell("model:cx4lx") as card:
        card.run("up")
        with pytest.raises(ShellError, match="the nearest is pd"):
            card.run("DEALLOC_PD", pdd=1)
        assert card.run("NOP").ok


def test_a_card_that_fails_raises():
    with (
        pytest.raises(ShellError, match="INIT_HCA"),
        Shell("model:cx4lx", "--timeout=200ms", "--fault=cmd-hang=INIT_HCA") as card,
    ):
        card.run("up")
