//! `check` and `info`.

use hw_defs::adapters::Product;

use super::session::{self, Experiment};
use super::{Options, Target, UsageError};
use crate::checks::{Bench, Stopped, bring_up};
use crate::driver;
use crate::report::Report;

/// Brings the device up, tests an interrupt and a memory key, tears down and diagnoses.
///
/// With `until`, it stops after the step of that name.
pub fn check(
    target: &Target,
    options: &Options,
    until: Option<&str>,
) -> Result<Report, UsageError> {
    session::run(target, options, &mut Check { until })
}

/// Brings the device up and reads its firmware, capabilities and health.
pub fn info(target: &Target, options: &Options) -> Result<Report, UsageError> {
    session::run(target, options, &mut Info)
}

struct Check<'a> {
    until: Option<&'a str>,
}

impl Experiment for Check<'_> {
    fn command(&self) -> &'static str {
        "check"
    }

    fn validate(&mut self, product: &Product) -> Result<(), UsageError> {
        self.until =
            self.until.map(|name| session::find_step(name, driver::steps(product))).transpose()?;
        Ok(())
    }

    fn until(&self) -> Option<&str> {
        self.until
    }

    fn run(&mut self, bench: &mut Bench, _: &Options, _: &mut Report) -> Result<(), Stopped> {
        bench.step("health", bring_up::health)
    }
}

struct Info;

impl Experiment for Info {
    fn command(&self) -> &'static str {
        "info"
    }

    fn run(&mut self, bench: &mut Bench, _: &Options, report: &mut Report) -> Result<(), Stopped> {
        bench.step("details", |bench| bench.adapter.query_details().map(|()| String::new()))?;
        report
            .verdict
            .caveats
            .push("Not exercised: interrupts, memory keys, ports and traffic.".to_owned());
        bench.step("health", bring_up::health)
    }
}
