//! Scripts, from a file, a pipe or a scenario.

use std::fs;

use super::{fed, step_detail};
use crate::support::{OLDER_CARDS, Run, hcadiag, in_parallel};

const NONE: [&str; 0] = [];

#[test]
fn the_examples_pass() {
    let mlx5 = ["cx4lx", "cx4lx-recorded"].map(|it| [("double-free", it), ("eq-by-hand", it)]);
    let by_hand = |card: &str| {
        if card.starts_with("cx") { "mkey-by-hand-mlx4" } else { "mkey-by-hand-mthca" }
    };
    let older = OLDER_CARDS.map(|card| (by_hand(card), card));
    let cases = [mlx5.as_flattened(), &older].concat();
    in_parallel(&cases, |(example, card)| {
        let run = hcadiag(&format!("shell model:{card} examples/{example}.hca --json"));
        assert_eq!((run.status, run.codes()), (0, vec![]), "{example} on {card}: {}", run.stdout);
    });
}

#[test]
fn the_document_has_an_answer_for_each_statement() {
    let report = hcadiag("shell model:cx4lx examples/double-free.hca --json").json();
    let answers = report["shell"].as_array().unwrap();
    assert_eq!(Vec::from_iter(answers.iter().map(|it| it["line"].clone())), Vec::from_iter(7..=17));
    assert_eq!(answers[5]["fields"]["mkc.mkey_7_0"], 0x42);
    let [second_destroy, repeat] = [&answers[7], &answers[9]];
    assert_eq!((&second_destroy["ok"], &second_destroy["expected"]), (&false.into(), &true.into()));
    assert_eq!([&second_destroy["status"], &repeat["status"]], [5, 0xf]);
    assert!(repeat["count"].as_u64().unwrap() < 100_000);
}

#[test]
fn a_mistake_is_refused_with_its_line_before_the_device_is_touched() {
    let cases = [
        ("cx4lx", "CREATE_MKEY pdd=1", "no field pdd; the nearest is pd"),
        ("cx4lx", "ALOC_PD", "ALLOC_PD"),
        ("cx4lx", "helth", "the nearest is health"),
        ("cx4lx", "DEALLOC_PD pd=0x1000000", "24 bits"),
        ("cx4lx", "DEALLOC_PD pd=$pd.pd", "$pd is not set"),
        ("cx4lx", "DEALLOC_PD pd=$buf.pd", "no field pd"),
        ("cx4lx", "NOP expect pd=1", "no field pd"),
        ("cx4lx", "read $buf 4090 8", "outside the buffer"),
        ("cx4lx", "write $buf 4096 01", "outside the buffer"),
        ("cx4lx", "poke bar0 0 1", "--force"),
        ("cx4lx", "MODIFY_NIC_VPORT_CONTEXT", "--force"),
        ("cx4lx", "cap log_max_qp=17", "set-hca-cap, which has run"),
        ("cx4lx", "up boot-pages", "past boot-pages"),
        ("sinai", "pages deny", "is for mlx5"),
        ("cx3", "SET_PORT", "--force"),
    ];
    in_parallel(&cases, |(card, line, words)| {
        let run = fed(&format!("shell model:{card} -v"), format!("up\nbuf = dma 4K\n{line}\n"));
        assert_eq!((run.status, run.stdout.as_str()), (2, ""), "{line}");
        assert!(
            run.stderr.contains(":3: ") && run.stderr.contains(words),
            "{line}: {}",
            run.stderr
        );
        assert!(!run.stderr.contains("DMA map"), "{line}: {}", run.stderr);
    });
}

#[test]
fn a_script_that_does_nothing_or_never_ends_is_refused() {
    for (script, words) in
        [("# only this\n".to_owned(), "no statement"), ("N".repeat(1 << 20), "256")]
    {
        let run = fed("shell model:cx4lx", script);
        assert!(run.status == 2 && run.stderr.contains(words), "{}", run.stderr);
    }
}

#[test]
fn a_script_is_read_as_people_save_it() {
    let script = "UP\r\n\r\n\tPd = alloc_pd  # é\r\nDealloc_PD PD=$pd.PD Expect Status=0";
    let utf16 = format!("\u{feff}{script}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [script.into(), format!("\u{feff}{script}").into_bytes(), utf16] {
        let run = fed("shell model:cx4lx - --json", saved);
        assert_eq!((run.status, &run.json()["shell"][2]["line"]), (0, &4.into()), "{}", run.stdout);
    }
}

#[test]
fn a_script_stops_at_what_it_did_not_expect_and_blames_nobody_else() {
    let cases = [
        ("cx4lx", "DEALLOC_PD pd=999", "shell.refused"),
        ("cx4lx", "DEALLOC_PD pd=999 expect status=1", "shell.missed"),
        ("cx4lx", "NOP expect status=5", "shell.missed"),
        ("cx4lx", "ALLOC_PD expect pd=0", "shell.missed"),
        ("cx4lx", "peek bar0 0x40000000", "shell.mistake"),
        ("cx4lx", "irq 100000", "shell.mistake"),
        ("cx3", "peek bar0 0x8069c", "shell.mistake"),
        ("sinai", "peek config 0x5c", "shell.mistake"),
        ("sinai", "icm mpt 0x7fffffff", "shell.mistake"),
        ("cx3", "HW2SW_EQ in_modifier=100", "shell.refused"),
    ];
    in_parallel(&cases, |(card, line, code)| {
        let run = fed(&format!("shell model:{card} --json"), format!("up\n{line}\nNOP\n"));
        let codes = Vec::from_iter(run.codes().into_iter().filter(|it| !it.starts_with("user.")));
        assert_eq!((run.status, codes), (1, vec![code.to_string()]), "{line}: {}", run.stdout);
        assert_eq!(run.json()["shell"].as_array().unwrap().len(), 2, "{line}");
        assert!(step_detail(&run.json(), "release").contains("all memory unmapped"), "{line}");
    });
}

#[test]
fn a_models_violation_that_the_user_caused_is_the_users() {
    // No ICM has been mapped for this entry.
    let script = "up\nSW2HW_MPT in_modifier=0x10000 key=0x10000 status=0xf expect status!=0xff\n";
    let run = fed("shell model:arbel --json", script);
    assert_eq!((run.status, run.codes()), (1, vec!["user.violation".into()]), "{}", run.stdout);
    let refused = fed("shell model:arbel --json", "up\nHW2SW_EQ in_modifier=9 expect status!=0");
    assert_eq!((refused.status, refused.codes()), (0, vec!["user.violation".into()]));
}

#[test]
fn a_card_that_fails_under_a_script_is_blamed_as_in_any_run() {
    let arguments = "shell model:cx4lx --json --timeout 300ms --fault cmd-hang=QUERY_MKEY";
    let run = fed(arguments, "up\nQUERY_MKEY mkey_index=1\n");
    assert_eq!((run.status, run.codes()), (1, vec!["cmd.timeout".to_owned()]), "{}", run.stdout);
}

#[test]
fn what_was_left_is_destroyed_newest_first() {
    let script = "up\npd = ALLOC_PD\nCREATE_MKEY pd=$pd lr=1 length64=1 qpn=0xffffff\nALLOC_UAR\n";
    let run = fed("shell model:cx4lx --json -v", script);
    assert_eq!(run.codes(), NONE);
    let all = run.stderr.rsplit_once(" ALLOC_UAR modifier").unwrap().1;
    let places = ["DEALLOC_UAR", "DESTROY_MKEY", "DEALLOC_PD"].map(|name| all.find(name).unwrap());
    assert!(places.is_sorted(), "{all}");
    assert!(run.stdout.contains("3 objects"), "{}", run.stdout);
}

#[test]
fn what_teardown_cannot_undo_is_said_to_be_left_to_the_reset() {
    let script = "up boot-pages\nQUERY_HCA_CAP op_mod=1\nSET_HCA_CAP log_max_qp=10\n";
    let run = fed("shell model:cx4lx", script);
    assert!(run.stdout.contains("did not undo your SET_HCA_CAP"), "{}", run.stdout);
}

/// Each table is mapped in chunks of 256 KiB, and Linux maps five for a QP of mlx4, two for its
/// CQ, and three for a QP of mthca. Of the five, all of `auxc` is one chunk that is mapped already.
#[test]
fn an_entry_comes_with_its_objects_entries_in_other_tables() {
    for (card, entry, chunks) in
        [("cx3", "qp 0x30000", 4), ("cx3", "cq 0x8000", 2), ("sinai", "qp 0xf000", 3)]
    {
        let report =
            fed(&format!("shell model:{card} --json"), format!("up\nicm\nicm {entry}\nicm")).json();
        let mapped =
            |line: usize| report["shell"][line]["fields"]["mapped_bytes"].as_u64().unwrap();
        assert_eq!(mapped(3) - mapped(1), chunks << 18, "{entry} on {card}");
    }
}

#[test]
fn an_mpt_entry_that_is_named_is_not_handed_out_again() {
    let script = "up\nicm mpt 16\nicm mpt 17\nicm mpt expect index=18";
    assert_eq!(fed("shell model:sinai", script).status, 0);
}

#[test]
fn an_mtt_entry_is_not_handed_out_again() {
    for card in ["sinai", "cx3"] {
        let first_free = |before: &str| {
            let run = fed(&format!("shell model:{card} --json"), format!("up\n{before}\nicm mtt"));
            run.json()["shell"][2]["fields"]["index"].as_u64().unwrap()
        };
        let index = first_free("NOP");
        assert_eq!(first_free(&format!("icm mtt {index}")), index + 1, "{card}");
    }
}

/// The version is 14.29.1016.
#[test]
fn a_register_that_answers_with_more_than_it_takes_is_read_whole() {
    let script =
        "up\nreg MCQI component_index=1 info_type=1 data_size=124 expect version=0x0e1d03f8";
    let run = fed("shell model:cx4lx", script);
    assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
}

#[test]
fn after_down_the_card_starts_from_reset() {
    in_parallel(&["cx4lx", "sinai", "cx3"], |card| {
        let script =
            "up\nirq 0\nhealth\nicm\nevents\ndown\nup\nNOP\npeek config 0 2 expect value=0x15b3\n";
        let run = fed(&format!("shell model:{card} --json"), script);
        assert_eq!((run.status, run.codes()), (0, vec![]), "{card}: {}", run.stdout);
    });
}

#[test]
fn a_failed_commands_advice_sends_it_again() {
    for (card, opcode) in [("cx4lx", "ALLOC_PD"), ("cx3", "QUERY_FW")] {
        let run = hcadiag(&format!("check model:{card} --fault cmd-fail={opcode}:1 --json"));
        let advice = run.json()["findings"][0]["next"].as_array().unwrap().clone();
        let advice =
            advice.iter().filter_map(|it| it.as_str()).find(|it| it.contains("hcadiag shell"));
        let line = advice.expect(&run.stdout).split('`').nth(1).unwrap();
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &format!("{line} --json").replace("hcadiag", "\"$0\"")]);
        let again = Run::from(shell.arg(env!("CARGO_BIN_EXE_hcadiag")).output().unwrap());
        assert_eq!(again.codes(), ["shell.refused"], "{line}: {}", again.stdout);
        assert_eq!(again.json()["shell"][1]["status"], 1);
    }
}

#[test]
fn a_scenario_step_runs_a_script_from_itself_or_from_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let run = |last_line: &str| {
        fs::write(folder.path().join("free.hca"), format!("up\n{last_line}\n")).unwrap();
        let steps = "[[step]]\nrun = 'shell'\nscript = \'\'\'\nup\nNOP\n\'\'\'\n[[step]]\nrun = 'shell'\nscript = 'free.hca'";
        fs::write(folder.path().join("s.toml"), format!("version = 1\n{steps}")).unwrap();
        hcadiag(&format!("run {}/s.toml model:cx4lx --json", folder.path().display()))
    };
    let passed = run("DEALLOC_PD pd=999 expect status=5");
    assert_eq!((passed.status, &passed.json()["runs"][1]["shell"][1]["status"]), (0, &5.into()));
    assert_eq!(run("DEALLOC_PD pd=999").codes(), ["shell.refused"]);
    let mistaken = run("DEALLOC_PD pdd=999");
    assert!(mistaken.status == 2 && mistaken.stderr.contains("free.hca:2"), "{}", mistaken.stderr);
}

#[test]
fn a_scripts_text_stays_text_in_every_report() {
    let folder = tempfile::tempdir().unwrap();
    let arguments =
        format!("shell model:cx4lx --html {0}/h --junit {0}/j", folder.path().display());
    let run = fed(&arguments, "up\nNOP expect status=1 # <b>\x1b[2J\n");
    assert!(run.status == 1 && !run.stdout.contains('\x1b'), "{}", run.stdout);
    for file in ["h", "j"] {
        let report = fs::read_to_string(folder.path().join(file)).unwrap();
        assert!(report.contains("&lt;b&gt;") && !report.contains('\x1b'), "{report}");
    }
}
