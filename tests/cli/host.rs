//! The host commands, as far as they go without a device. The rest needs a kernel, and is the lab's.

use crate::support::hcadiag;

#[test]
fn a_model_or_a_bad_address_is_wrong_usage_with_a_way_on() {
    for command in ["doctor", "bind", "release"] {
        for (device, cause) in
            [("model:cx4lx", "a model needs nothing"), ("eth0", "not a PCI address")]
        {
            let run = hcadiag(&format!("{command} {device}"));
            assert_eq!(run.status, 2);
            assert!(
                run.stderr.contains(cause) && run.stderr.contains("hcadiag list"),
                "{}",
                run.stderr
            );
        }
    }
}

#[test]
fn bind_and_release_have_no_default_device() {
    for command in ["bind", "release"] {
        assert_eq!(hcadiag(command).status, 2);
    }
}
