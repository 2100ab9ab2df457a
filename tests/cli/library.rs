//! The library, with values that the command line would not let through.

use std::time::Duration;

use hcadiag::{CheckPlan, ChurnPlan, IrqPlan, Options, Target};

fn targets() -> [Target; 3] {
    ["model:cx4lx", "model:sinai", "model:cx3"].map(|device| device.parse().unwrap())
}

#[test]
fn the_widest_options_overflow_nothing() {
    let mut options = Options::default();
    (options.timeout, options.irq_timeout) = (Some(Duration::MAX), Some(Duration::MAX));
    options.memory = Some(u64::MAX);
    options.faults.push("cmd-late=NOP:5ms".to_owned());
    for target in targets() {
        assert!(hcadiag::check(&target, &options, &CheckPlan::default()).unwrap().passed());
    }
}

#[test]
fn a_count_of_zero_is_taken_as_one() {
    let (mut irq, mut churn) = (IrqPlan::default(), ChurnPlan::default());
    (irq.count, irq.vectors) = (0, vec![0]);
    (churn.live, churn.keys.depth, churn.cycles) = (0, Some(0), 3);
    for target in targets() {
        let report = hcadiag::irq(&target, &Options::default(), &irq).unwrap();
        assert_eq!(report.irq.unwrap().vectors[0].received, 1);
        let keys = hcadiag::churn(&target, &Options::default(), &churn).unwrap().mkey.unwrap();
        assert_eq!((keys.peak_live, keys.cycles), (1, Some(3)));
    }
}

#[test]
fn a_run_that_is_cancelled_beforehand_opens_nothing() {
    let options = Options::default();
    options.cancel.request(2);
    let report = hcadiag::info(&targets()[0], &options).unwrap();
    assert_eq!((report.verdict.exit_status, report.steps), (130, vec![]));
}
