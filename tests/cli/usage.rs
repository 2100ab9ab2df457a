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
