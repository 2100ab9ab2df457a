//! The drivers stay within what a card advertises, and blame it for nothing beyond that.

use crate::support::in_parallel;
use crate::variant::Variant;

const EXPERIMENTS: [&str; 3] =
    ["check", "mkey churn --cycles 3000 --completion irq", "mkey fastreg --cycles 100"];

#[test]
fn small_limits_are_kept_to() {
    let limits = [
        ("log_max_eq_sz", 6),
        ("log_max_eq_sz", 7),
        ("log_max_eq", 2),
        ("log_max_cq_sz", 2),
        ("log_max_cq_sz", 4),
        ("log_max_qp_sz", 3),
        ("log_max_qp_sz", 4),
        ("log_max_msg", 6),
        ("rc", 0),
    ];
    in_parallel(&limits, |&(name, value)| {
        for card in ["cx4lx", "cx4"].map(|card| Variant::with_capability(card, name, value)) {
            for experiment in EXPERIMENTS {
                let run = card.run(experiment);
                assert_eq!((run.status, run.codes()), (0, vec![]), "{name}={value} {experiment}");
            }
        }
    });
}

#[test]
fn a_limit_that_is_too_small_is_no_fault_of_the_cards() {
    let limits = [
        ("log_max_eq_sz", 5),
        ("log_max_eq", 0),
        ("log_max_cq_sz", 1),
        ("log_max_qp_sz", 2),
        ("log_max_msg", 5),
        ("log_max_klm_list_size", 2),
        ("max_wqe_sz_sq", 128),
        ("num_ports", 0),
    ];
    in_parallel(&limits, |&(name, value)| {
        let run = Variant::with_capability("cx4lx", name, value).run("mkey fastreg");
        assert_eq!((run.status, run.codes()), (3, vec!["driver.unsupported".into()]), "{name}");
    });
}

/// An mlx4 EQ names its vector in eight bits.
#[test]
fn vectors_that_cannot_be_tested_for_one_reason_give_one_warning() {
    let many = [("pci.msix.vectors", 1024.into()), ("pci.msix.pending", 0x81000.into())];
    let run = Variant::of("cx3", &many).run("irq --count 1");
    assert_eq!(run.codes(), ["irq.untested"]);
    assert_eq!(run.json()["findings"][0]["count"], 1024 - 256);
}

#[test]
fn a_card_file_that_loads_works_wherever_its_msix_table_lies() {
    // The places of the first UARs, and of the older cards' registers.
    let places =
        [0x10000, 0x11000, 0x1f000, 0x80000, 0x80700, 0xf0000, 0xf00d0, 0xf0300, 0xe4000, 0xfe000];
    in_parallel(&["cx4lx", "cx6dx-vf", "sinai", "arbel", "tavor", "cx1", "cx3"], |card| {
        for table in places {
            let run = Variant::of(card, &[("pci.msix.table", table.into())]).run("check");
            let is_refused = run.status == 2 && run.stderr.contains("`pci.msix.");
            assert!(run.status == 0 || is_refused, "{card} {table:#x}\n{}", run.stdout);
        }
    });
}
