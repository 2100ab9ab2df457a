//! Scenario files: steps with expectations, run on the harness.

mod expect;
mod expect_soak;
mod failure_traces;
mod file;
mod jobs;
mod measure;
mod options;
mod plan;
mod runner;
mod series;
mod soak;
mod table;
mod tally;
mod turn;
mod vet;

pub use plan::RunPlan;
pub(crate) use runner::THREAD_PREFIX;

use std::path::Path;

use crate::base::UsageError;
use crate::card::{Options, Target};
use crate::results::Report;
use hcadiag_model::document::{Document, Format, Mistake};

const FORMAT: Format = Format { name: "scenario", version: 1 };

/// A scenario file that has been read and found sound.
#[derive(Debug)]
pub struct Scenario {
    document: Document,
    script: file::Script,
    is_forced: bool,
}

// Its plans and parsed options are trait objects, none of which changes once the file is read.
impl std::panic::UnwindSafe for Scenario {}
impl std::panic::RefUnwindSafe for Scenario {}

impl Scenario {
    /// Reads a file. A mistake is reported with its line and column.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, UsageError> {
        let document = Document::read(path.as_ref(), FORMAT);
        let document = document.map_err(|error| UsageError(error.to_string()))?;
        let folder = path.as_ref().parent().unwrap_or(Path::new(""));
        match document.parse(FORMAT).and_then(|tables| file::read(tables.get_ref(), folder)) {
            Ok(script) => Ok(Self { document, script, is_forced: false }),
            Err(mistake) => Err(usage(&document, mistake)),
        }
    }

    /// Lets its raw commands through although they may leave something persistent. A file cannot
    /// ask for this itself, since files are passed around.
    pub fn force(&mut self) {
        self.script.steps.iter_mut().for_each(|step| step.plan.force());
        self.is_forced = true;
    }

    /// Checks every step against every device, and only then runs them on one after the other.
    ///
    /// What `options` sets replaces the file's `[options]`, but not a step's own.
    pub fn run(&self, targets: &[Target], options: &Options) -> Result<Report, UsageError> {
        self.run_with(targets, options, &RunPlan::default())
    }

    /// The same, on several at once or with the traces of failing rounds, as `plan` says.
    pub fn run_with(
        &self,
        targets: &[Target],
        options: &Options,
        plan: &RunPlan,
    ) -> Result<Report, UsageError> {
        if targets.is_empty() {
            return Err(UsageError("name at least one device to run the scenario on".to_owned()));
        }
        let options = &Options { force: options.force || self.is_forced, ..options.clone() };
        let devices = targets.iter().map(|target| vet::vet(self, target, options));
        runner::run(self, &devices.collect::<Result<Vec<_>, _>>()?, options, plan)
    }

    fn line(&self, at: usize) -> u64 {
        self.document.position(at).0 as u64
    }

    /// Such as `soak.toml:12`.
    fn cite(&self, at: usize) -> String {
        format!("{}:{}", self.document.origin(), self.line(at))
    }
}

fn usage(document: &Document, mistake: Mistake) -> UsageError {
    UsageError(document.error(mistake).to_string())
}
