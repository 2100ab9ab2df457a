//! Wrong usage gets one clear message and exit status 2.

use crate::support::hcadiag;

#[test]
fn wrong_usage_names_the_cause_and_the_cure() {
    for (arguments, words) in [
        ("check 01:00", "write it as 0000:01:00.0"),
        ("check model:cx4lx --timeout 5", "such as 200ms"),
        ("check model:cx4lx --memory lots", "such as 4096, 4K"),
        ("check model:cx4lx --bind", "--bind is for PCI addresses"),
        ("check ffff:ff:1f.7 --fault irq-drop", "--fault is for models only"),
    ] {
        let run = hcadiag(arguments);
        assert_eq!((run.status, run.stdout.as_str()), (2, ""), "{arguments}");
        assert!(run.stderr.contains(words), "{arguments}: {}", run.stderr);
    }
}

/// The models read their faults with a parser of their own.
#[test]
fn faults_and_options_take_the_same_spellings() {
    for number in ["16", "016", "+16", "1_6", "0x10", "0X1_0"] {
        for limit in ["--max ", "--fault mkey-limit="] {
            let run = hcadiag(&format!("mkey fill model:cx4 --json {limit}{number}"));
            assert_eq!(run.json()["mkey"]["created"], 16, "{limit}{number}");
        }
    }
    for wrong in ["1K", "1.0", "1e3", "1,000", "0b1", "10h", "0x", "-1", "18446744073709551616"] {
        for limit in ["--max=", "--fault mkey-limit="] {
            let run = hcadiag(&format!("mkey fill model:cx4 {limit}{wrong}"));
            assert_eq!(run.status, 2, "{limit}{wrong}");
        }
    }
    let right = ["200ms", "1.5S", "500us", "500µs", "2min", "1h30m"].map(|time| (time, 0));
    for (time, status) in right.into_iter().chain(["2", "1d", "-1s", "0x1s"].map(|time| (time, 2)))
    {
        for option in ["--timeout=", "--fault cmd-late=NOP:"] {
            let run = hcadiag(&format!("check model:cx4 --until open {option}{time}"));
            assert_eq!(run.status, status, "{option}{time}");
        }
    }
}
