//! However a log was pasted, it says the same.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{explain, headings};

const MESSAGES: [&str; 9] = [
    "mlx5_core 0000:c1:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x002f address=0x24d08000 flags=0x0000]",
    "infiniband mlx5_0: dump_cqe:272:(pid 0): dump error cqe",
    "00000000: 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00",
    "00000010: 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00",
    "00000020: 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00",
    "00000030: 00 00 00 00 a9 00 56 04 00 00 01 e9 00 54 e8 e2",
    "mlx4_core 0000:03:00.0: command 0x19 failed: fw status = 0x9",
    "mlx4_core 0000:03:00.0: Failed to initialize queue pair table, aborting",
    "mlx4_core: probe of 0000:03:00.0 failed with error -9",
];

fn each(change: impl Fn(&str) -> String) -> String {
    MESSAGES.iter().map(|message| change(message) + "\n").collect()
}

fn wrap(text: &str, width: usize) -> String {
    let mut lines = vec![String::new()];
    for word in text.split_whitespace() {
        match lines.last_mut().unwrap() {
            line if line.len() + word.len() < width => *line += &format!(" {word}"),
            _ => lines.push(word.to_owned()),
        }
    }
    lines.join("\n")
}

fn cut(line: &str, width: usize, ending: &str) -> String {
    let pieces: Vec<_> = line.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
    pieces.join(ending)
}

fn conclusions(log: impl AsRef<[u8]>) -> Vec<String> {
    let findings = explain(log).findings.into_iter();
    let mut all: Vec<_> = findings
        .map(|found| format!("{:?} {} {}", found.device, found.summary, found.count))
        .collect();
    all.sort();
    all
}

#[test]
fn every_form_gives_the_same_findings() {
    let plain = each(str::to_owned);
    let expected = [
        "error dma.unreachable 0000:c1:00.0",
        "error cqe.error 0000:c1:00.0",
        "error cmd.failed 0000:03:00.0",
    ];
    assert_eq!(headings(&explain(&plain)), expected);

    let stamped = |message: &str| format!("[  408.368677] {message}");
    let prefixes = [
        "[Mon Jan 27 03:44:20 2014] ",
        "[  +0.000012] ",
        "2024-03-05T10:00:01,123456+01:00 ",
        "Nov  2 11:03:28 node1 kernel: [ 12.5] ",
        "kern  :err   : [ 12.5] ",
        "3,812,408368677,-;",
        "<3>[ 12.5][ T123] ",
        "node07: [ 12.5] ",
        "> >> ",
        "/var/log/messages:81:Nov  2 11:03:28 node1 kernel: ",
    ];
    let mut sorted = MESSAGES;
    sorted.sort_unstable();
    let utf16 = |bytes: fn(u16) -> [u8; 2], text: &str| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let texts = [
        plain.to_uppercase(),
        plain.replace('\n', "\r\n"),
        plain.replace("mlx", "\x1b[01;31m\x1b[Kmlx\x1b[m\x1b[K"),
        plain.replace(": ", ":  ").replace("status = ", "status\u{a0}=\t"),
        sorted.join("\n"),
        each(|message| format!("{{\"PRIORITY\":\"3\",\"MESSAGE\":\"{message}\"}}")),
        each(|message| format!("> {}\nthen it failed, I think.", stamped(message))),
        each(|message| wrap(&stamped(message), 40)),
        each(|message| cut(&stamped(message), 80, "\n")),
        each(|message| cut(&stamped(message).replace('=', "=3D"), 75, "=\n")),
        each(|message| cut(&stamped(message).replace('=', "=3D"), 75, "= \n")),
        wrap(&each(stamped), 72),
        wrap(&each(|message| format!("Nov  2 11:03:28 node1 kernel: {message}")), 72),
    ];
    let forms = (prefixes.map(|prefix| each(|message| format!("{prefix}{message}"))).into_iter())
        .chain(texts)
        .map(String::into_bytes)
        .chain([
            utf16(u16::to_le_bytes, &format!("\u{feff}{plain}")),
            utf16(u16::to_be_bytes, &plain),
        ])
        .chain([[b"\xff\x00\x80\n", plain.as_bytes()].concat()]);
    for form in forms {
        assert_eq!(conclusions(&form), conclusions(&plain), "{}", String::from_utf8_lossy(&form));
    }
}

/// Pieces of real messages reach further into the reader than random bytes do.
fn rubble() -> impl Strategy<Value = Vec<u8>> {
    let more = [
        "ib_mthca 0000:01:00.0: profile[ 0]--13/63 @ 0xffffffffffffffff (size 0xffffffffffffffff)",
        "mlx5_core 0000:01:00.0: poll_health:1:(pid 0): synd 0x10: High temperature",
        "mlx4_core 0000:03:00.0: NOP command failed to generate interrupt (IRQ 1), aborting",
        "01:00.0 Infiniband controller [0207]: Mellanox Technologies [15b3:1016] (rev ff)",
        "LnkSta: Speed 1e99GT/s, Width x4294967295 Number of VFs: 4294967295 VF offset: 4294967295",
        "hca_id: mlx5_0\nport: 0\nstate: PORT_DOWN\npci/0000:01:00.0: reporter fw state error error 1",
        "UCX ERROR ibv_reg_mr(address=0x1, length=18446744073709551615) failed: -32768",
        "NCCL WARN NET/IB : Got completion with error 255, opcode 0, vendor err 99999999999 mlx5_0:1",
        "\t\"MESSAGE\" : [ 109, 108, 120",
        "[ 99999999999999999999.0] Oops: 0002 f+0x1/0x2 [mlx4_core]",
    ];
    let message = prop::sample::select([&MESSAGES[..], &more].concat());
    let piece = prop_oneof![
        3 => message.clone().prop_map(|message| format!("{message}\n").into_bytes()),
        3 => (message, 0..60_usize, 0..110_usize).prop_map(|(message, skip, take)| message.bytes().skip(skip).take(take).collect()),
        2 => prop::sample::select(vec!["\n", "=\n", "\x1b[", "\r", "> ", "[ 1.0] ", "n1: ", "ffffffffffffffffff"]).prop_map(|text| text.into()),
        1 => prop::collection::vec(any::<u8>(), 0..20),
    ];
    prop::collection::vec(piece, 0..60).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::with_cases(200) })]

    #[test]
    fn any_bytes_give_a_report_of_printable_text(log in rubble()) {
        for finding in explain(&log).findings {
            let mut text = [&finding.summary].into_iter().chain(&finding.evidence).chain(&finding.consequences);
            prop_assert!(text.all(|line| !line.contains(char::is_control)), "{finding:?}");
            prop_assert!(finding.lines.iter().all(|line| (1..=log.len() as u64).contains(line)));
        }
    }
}
