//! `cmd`.

use serde_json::{Value, json};

use crate::support::{all_cards, hcadiag, in_parallel};

fn answer(arguments: &str) -> Value {
    let run = hcadiag(&format!("cmd {arguments} --json"));
    assert_eq!((run.status, run.codes()), (0, vec![]), "{arguments}\n{}", run.stdout);
    run.json()["command"].clone()
}

fn field(answer: &Value, name: &str) -> String {
    let found = answer["fields"].as_array().unwrap().iter().find(|field| field["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {answer}"))["value"].as_str().unwrap().to_owned()
}

#[test]
fn nop_repeats_both_ways_on_every_card() {
    in_parallel(&all_cards(), |card| {
        for completion in ["poll", "irq"] {
            let answer =
                answer(&format!("model:{card} nop --repeat 300 --completion {completion}"));
            assert_eq!((&answer["count"], &answer["status"]), (&json!(300), &json!(0)));
        }
    });
}

#[test]
fn a_reply_comes_in_hex_and_by_field() {
    // Firmware 1.2.0 reads 000100020000 in the kernel's log of this card: major, subminor, minor in the mailbox.
    let sinai = answer("model:sinai 0x4 --until query-fw");
    assert_eq!(&sinai["output"].as_str().unwrap()[4..16], "000100000002");
    assert_eq!(
        field(&answer("model:cx6dx QUERY_HCA_CAP --modifier 1"), "cmd_hca_cap.log_max_mkey"),
        "0x18"
    );
    assert!(hcadiag("cmd model:cx4lx QUERY_ADAPTER").stdout.contains("  0000: 00000000 00000000"));
}

#[test]
fn input_comes_from_hex_or_a_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, [0x01, 0, 0, 0, 0, 0, 0, 1]).unwrap();
    let by_modifier = answer("model:cx4 QUERY_HCA_CAP --modifier 1");
    for input in [
        "--input 0x01000000,00000001".to_owned(),
        format!("--input-file {}", file.path().display()),
    ] {
        assert_eq!(
            answer(&format!("model:cx4 query_hca_cap {input}"))["output"],
            by_modifier["output"]
        );
    }
}

#[test]
fn what_it_made_is_torn_down() {
    for arguments in
        ["model:cx4lx ALLOC_PD", "model:cx4lx ALLOC_UAR", "model:cx6dx ACCESS_REG --register mcam"]
    {
        assert_eq!(answer(arguments)["status"], 0);
    }
}

/// CREATE_MKEY for a key of bus addresses in PD 17, which is the driver's own.
const KEY_IN_PD_17: &str =
    "02000000,00000000,00000000,00000000,00000c00,ffffff00,00000000,80000011";

#[test]
fn what_the_user_made_or_destroyed_is_not_held_against_firmware() {
    for arguments in [
        format!("model:cx4lx CREATE_MKEY --input {KEY_IN_PD_17}"),
        format!("model:cx4lx CREATE_MKEY --input {KEY_IN_PD_17} --repeat 70000"),
        "model:cx4lx DEALLOC_PD --input 08010000,00000000,00000011".to_owned(),
        "model:cx4lx DESTROY_EQ --input 03020000,00000000,00000004 --force".to_owned(),
        "model:cx4lx DESTROY_EQ --input 03020000,00000000,00000005 --force --completion irq"
            .to_owned(),
        "model:cx3 CLOSE_HCA --force".to_owned(),
        "model:cx3 CLOSE_HCA --force --completion irq".to_owned(),
        "model:sinai CLOSE_HCA --force --completion irq".to_owned(),
        "model:cx4lx TEARDOWN_HCA --force --completion irq".to_owned(),
    ] {
        assert_eq!(answer(&arguments)["status"], 0);
    }
    let log = hcadiag(&format!("cmd model:cx4lx CREATE_MKEY --input {KEY_IN_PD_17} -v")).stderr;
    assert!(log.contains("DESTROY_MKEY"), "{log}");
}

#[test]
fn a_state_that_a_forced_command_may_have_left_is_left_to_the_reset() {
    let forced = "cmd model:cx4lx MODIFY_NIC_VPORT_CONTEXT --force --json";
    let busy = hcadiag(&format!("{forced} --fault cmd-fail=DEALLOC_PD:9"));
    assert_eq!((busy.status, busy.codes()), (0, vec!["cmd.left-to-reset".into()]));
    let broken = hcadiag(&format!("{forced} --fault cmd-fail=DEALLOC_PD:1"));
    assert_eq!((broken.status, broken.codes()), (1, vec!["cmd.failed".into()]));
    // What teardown allows for is no excuse.
    for (fault, code) in
        [("page-hoard", "pages.not-returned"), ("cmd-fail=DISABLE_HCA:4", "cmd.failed")]
    {
        let run = hcadiag(&format!("cmd model:cx4lx TEARDOWN_HCA --force --json --fault {fault}"));
        assert_eq!((run.status, run.codes()), (1, vec![code.into()]));
    }
}

#[test]
fn raw_keys_in_a_parents_memory_are_bounded_too() {
    let keys = format!("CREATE_MKEY --input {KEY_IN_PD_17} --repeat 100000 --memory 1M --json");
    assert_eq!(hcadiag(&format!("cmd model:cx6dx-vf {keys}")).codes(), ["memory.budget"]);
}

#[test]
fn quiet_keeps_the_reply_and_goes_with_verbose() {
    let run = hcadiag("cmd model:sinai QUERY_FW -q -v");
    assert!(run.stdout.contains("0000: 05040001") && !run.stdout.contains("init-hca"));
    assert!(run.stderr.contains("QUERY_FW modifier"), "{}", run.stderr);
}

#[test]
fn another_familys_command_is_refused_with_its_counterpart() {
    for (arguments, counterpart) in [
        ("model:cx4lx QUERY_FW", "`hcadiag info`"),
        ("model:cx4lx query_dev_cap", "QUERY_HCA_CAP"),
        ("model:sinai QUERY_HCA_CAP", "QUERY_DEV_LIM"),
    ] {
        let run = hcadiag(&format!("cmd {arguments}"));
        assert!(run.status == 2 && run.stderr.contains(counterpart), "{}", run.stderr);
    }
}

#[test]
fn a_refusal_is_a_finding() {
    let run = hcadiag("cmd model:cx4lx NOP --repeat 9 --json --fault cmd-fail=NOP@3:2:0xbeef");
    assert_eq!((run.status, run.codes()), (1, vec!["cmd.failed".to_owned()]));
    let answer = &run.json()["command"];
    assert_eq!([&answer["count"], &answer["status"], &answer["syndrome"]], [3, 2, 0xbeef]);
}

#[test]
fn what_may_persist_needs_force() {
    for arguments in [
        "model:cx4lx 0xfff",
        "model:cx4lx SET_WOL_ROL",
        "model:cx4lx ACCESS_REG --register MCAM --modifier 0",
        "model:cx4lx ACCESS_REG --register MCDA",
        "model:cx4lx ACCESS_REG --register 0x1234",
        "model:cx4lx ACCESS_REG --input 08050000,00000000,0000907f",
        "model:cx3 MOD_STAT_CFG",
        "model:sinai MAD_IFC",
    ] {
        let run = hcadiag(&format!("cmd {arguments}"));
        assert!(run.status == 2 && run.stderr.contains("--force"), "{arguments}: {}", run.stderr);
    }
    assert_eq!(hcadiag("cmd model:cx4lx 0xfff --force --json").codes(), ["cmd.failed"]);
}

#[test]
fn what_cannot_be_sent_is_wrong_usage() {
    for arguments in [
        "model:cx4lx QUERY_FW",
        "model:cx4lx NOP --input 0805",
        "model:cx4lx NOP --input 123",
        "model:cx4lx NOP --output-size 1G",
        "model:cx4lx NOP --immediate 1",
        "model:cx4lx NOP --input-file /dev/zero",
        "model:sinai NOP --modifier 16",
        "model:sinai 0x1000 --force",
        "model:cx3 QUERY_FW --output-size 4097",
        "model:sinai NOP --until nowhere",
    ] {
        assert_eq!(hcadiag(&format!("cmd {arguments}")).status, 2, "{arguments}");
    }
}
