//! `trace --export-card` on a kernel log.

use hcadiag_model::Card;
use serde_json::json;

use super::printer::{FIRST, Kernel, SECOND, Sent, bring_up, stamped};
use super::{KERNELS, check, enable_hca};
use crate::folder::Folder;

const GUID: [u8; 8] = [0x24, 0x8a, 0x07, 0x03, 0x00, 0x5a, 0xc3, 0x91];

#[test]
fn the_card_of_a_log_has_its_figures_and_assumes_the_rest() {
    for kernel in KERNELS {
        let folder = Folder::new();
        let mut commands = check(&folder, "cx4lx-recorded --cap log_max_qp=17", kernel);
        // A vendor's free text, and then QUERY_NIC_VPORT_CONTEXT with GUIDs and a MAC address.
        let adapter = commands.iter_mut().find(|it| it.input.starts_with(&[1, 1])).unwrap();
        adapter.output[0x30..0x3c].copy_from_slice(b"MT1611X09876");
        let context = format!("{:032}{}", 0, hex::encode(GUID).repeat(32));
        let token = commands.len() as u8 + 1;
        commands.push(Sent::new(kernel, token, &format!("0754{:028}", 0), &context));
        folder.save("log", stamped(&bring_up(&commands)));

        let run = folder.run("trace log --export-card card.toml --json");
        assert_eq!((run.status, run.codes()), (0, vec![]), "{}", run.stderr);
        let text = folder.read("card.toml");
        for shown in [
            "firmware = \"14.12.1220\"",
            "psid = \"MT_2430110027\"",
            "boot_pages = 6",
            "init_pages = 12868",
            "issi_mask = 2",
            "first_uar = 16",
            "first_eq = 16",
            "log_max_qp = 14",
            "log_max_qp = 23",
        ] {
            assert!(
                text.contains(&format!("\n{shown} # source: read from the trace")),
                "{shown}\n{text}"
            );
        }
        for assumed in ["device_id = 0x1015", "vectors = 64", "bar0_bytes = 0x2000000"] {
            assert!(text.contains(&format!("\n{assumed} # assumed: ")), "{assumed}\n{text}");
        }
        assert!(text.contains("# [mlx5.capabilities.roce] is assumed"), "{text}");
        for private in ["X09876", "5ac391", "02:00.0"] {
            assert!(!text.contains(private), "{private}\n{text}");
        }
        let [exported, recorded] =
            [Card::from_toml(&text, "card.toml"), Card::load("cx4lx-recorded")]
                .map(|card| card.unwrap().mlx5.unwrap());
        assert_eq!(exported.capabilities["general"], recorded.capabilities["general"]);
        assert_eq!(exported.maximum, recorded.maximum);
        assert_eq!(folder.run("check model:card.toml").status, 0);
    }
}

/// The bytes are a ConnectX-4 Lx's, from the recording that `cx4lx-recorded.toml` names, and the
/// values are read from them by `mlx5_ifc_cmd_hca_cap_bits`.
#[test]
fn a_recorded_cards_capabilities_reach_info_through_its_card_file() {
    const GENERAL: &str = "\
        00000000 00000000 00000000 00000000 0f0f000e 00170000 00160018 16180008 \
        04401010 00040004 00040004 e0000000 40ff0000 c7100101 1e000000 00010001 \
        c0060c0e e2fa030f 0005000c a0090000 00000400 00000200 00000100 00000030 \
        00000015 10180018 00000000 17171717 97100900 09040606 0000000f 800c0e0a \
        00000000 00000000 00000000 00000000 10000000 00000000 00000113 00000000 \
        00000000 00000000 00000000 00000000 00000000 00000001 00080010 00000000";
    let (folder, general) = (Folder::new(), hex::decode(GENERAL.replace(' ', "")).unwrap());
    let mut commands = check(&folder, "cx4lx-recorded", Kernel::V6_12);
    for query in commands.iter_mut().filter(|it| it.input.starts_with(&[1, 0])) {
        query.output[0x10..][..general.len()].copy_from_slice(&general);
    }
    folder.save("log", stamped(&bring_up(&commands)));
    assert_eq!(folder.run("trace log --export-card card.toml").status, 0);

    let report = folder.run("info model:card.toml --json").json();
    for (name, value) in [
        ("max_qp_cnt", 255),
        ("local_ca_ack_delay", 16),
        ("striding_rq", 1),
        ("max_qp_mcg", 48),
        ("log_max_xrcd", 24),
        ("log_max_rqt_size", 9),
        ("log_max_l2_table", 16),
        ("cqe_compression_timeout", 8),
        ("general_obj_types", 0),
    ] {
        let listed = json!({ "name": name, "current": value, "maximum": value });
        assert!(report["capabilities"].as_array().unwrap().contains(&listed), "{listed}");
    }
}

#[test]
fn a_log_that_shows_too_little_gives_no_card() {
    let folder = Folder::new();
    let commands = check(&folder, "cx4lx", Kernel::V6_12);
    let set = commands.iter().position(|command| command.input.starts_with(&[1, 9])).unwrap();
    // The values after SET_HCA_CAP are the driver's, whether or not the log has that command.
    let without = |lost: std::ops::Range<usize>| {
        bring_up(&[&commands[..lost.start], &commands[lost.end..]].concat())
    };
    let other = bring_up(&[Sent { device: SECOND, ..enable_hca(Kernel::V6_12) }]);
    for (lines, cause) in [
        (without(0..set), "the boot pages"),
        (without(set - 2..set), "the capabilities before"),
        (without(set - 2..set + 1), "the capabilities before"),
        (without(set + 1..commands.len()), "the init pages"),
        ([other, without(0..0)].concat(), "--device"),
    ] {
        folder.save("log", stamped(&lines));
        folder.save("card.toml", "old");
        let run = folder.run("trace log --export-card card.toml");
        assert!(run.status == 2 && run.stderr.contains(cause), "{cause}: {}", run.stderr);
        assert_eq!(folder.read("card.toml"), "old");
    }
    assert_eq!(
        folder.run(&format!("trace log --export-card card.toml --device {FIRST}")).status,
        0
    );
}

#[test]
fn the_first_numbers_are_assumed_where_commands_are_missing() {
    let folder = Folder::new();
    let mut commands = check(&folder, "cx4lx", Kernel::V6_12);
    commands.remove(commands.iter().position(|it| it.input.starts_with(&[3, 1])).unwrap());
    folder.save("log", stamped(&bring_up(&commands)));
    folder.run("trace log --export-card card.toml");
    let text = folder.read("card.toml");
    assert!(
        text.lines().any(|line| line.starts_with("first_eq") && line.contains("# assumed")),
        "{text}"
    );
}
