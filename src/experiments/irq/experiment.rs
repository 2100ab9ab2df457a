//! `irq`.

use hw_defs::adapters::Product;

use crate::base::{UsageError, units};
use crate::card::experiment::{self, Needs, Objection, Plan};
use crate::card::{Card, Options, Stopped, Target, bring_up};
use crate::diagnosis::Flags;
use crate::results::{IrqMode, IrqStatus, Report};

/// Raise every interrupt from firmware, and see where it arrives.
#[derive(Clone, Debug, clap::Args, serde::Serialize)]
#[command(after_help = "Examples:
  hcadiag irq 0000:01:00.0
  hcadiag irq 0000:01:00.0 --vectors 0-3 --cpus 0,8 --require-all
  hcadiag irq model:sinai --mode intx
  hcadiag irq model:cx4lx --fault irq-swap=2:5")]
#[non_exhaustive]
pub struct IrqPlan {
    /// The modes to test, in order. By default msix, then intx on mthca and mlx4.
    #[arg(long = "mode", value_name = "MODE", value_delimiter = ',', ignore_case = true)]
    pub modes: Vec<IrqMode>,
    /// The MSI-X vectors to test, such as 0,4-7. Naming some leaves out the default INTx.
    // The types of the lists are spelled out, so that clap takes each for one value.
    #[arg(long, value_name = "LIST", value_parser = list_unless("all"), default_value = "all")]
    pub vectors: std::vec::Vec<u32>,
    /// Steer each interrupt to each of these CPUs in turn.
    #[arg(long, value_name = "LIST", value_parser = list_unless("none"), default_value = "none")]
    pub cpus: std::vec::Vec<u32>,
    /// Interrupts per vector and CPU.
    #[arg(long, value_name = "N", default_value_t = IrqPlan::default().count, value_parser = units::parse_count)]
    pub count: u64,
    /// Fail if anything could not be tested.
    #[arg(long)]
    pub require_all: bool,
}

impl Default for IrqPlan {
    fn default() -> Self {
        Self {
            modes: Vec::new(),
            vectors: Vec::new(),
            cpus: Vec::new(),
            count: 100,
            require_all: false,
        }
    }
}

/// Reads a list, or the word that stands for an empty one.
fn list_unless(empty: &'static str) -> impl Fn(&str) -> Result<Vec<u32>, String> + Clone {
    move |text| {
        if text.eq_ignore_ascii_case(empty) { Ok(Vec::new()) } else { units::parse_list(text) }
    }
}

/// Raises each interrupt from firmware, and checks that it arrives where it should.
pub fn irq(target: &Target, options: &Options, plan: &IrqPlan) -> Result<Report, UsageError> {
    experiment::run(target, options, plan)
}

impl Plan for IrqPlan {
    fn command(&self) -> &'static str {
        "irq"
    }

    fn flags(&self) -> Flags {
        Flags::of(self)
    }

    fn validate(&self, _: &Product) -> Result<Needs, Objection> {
        let lacks_msix = !self.modes.is_empty() && !self.modes.contains(&IrqMode::Msix);
        if lacks_msix && self.vectors.iter().any(|&vector| vector > 0) {
            let why = "only MSI-X has vectors above 0; leave out --vectors, or add --mode msix";
            return Err(Objection::to("vectors", why));
        }
        Ok(Needs::default())
    }

    fn steps(&self) -> &'static [&'static str] {
        &["irq", "health"]
    }

    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
        let result = report.irq.insert(Default::default());
        card.step("irq", |card| super::test(card, self, result))?;
        let untested =
            result.vectors.iter().filter(|row| row.status == IrqStatus::Untested).count();
        if untested > 0 {
            report.verdict.summary =
                format!("no failure, but {untested} of {} rows are untested", result.vectors.len());
        }
        let steering = if self.cpus.is_empty() { "other CPUs (--cpus), " } else { "" };
        report.verdict.caveats.push(format!(
            "Not exercised: {steering}interrupts under load, and those of ports and traffic."
        ));
        bring_up::end_with_health(card)
    }
}
