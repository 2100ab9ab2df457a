//! A device that is a model in this process.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hcadiag_model::{Card, Faults, Model, Violation, ViolationKind};
use hw_defs::adapters::{self, Product};

use super::backend::{Backend, Impact, Unable};
use super::{Options, Turn};
use crate::base::UsageError;
use crate::base::units::{counted, to_usize};
use crate::bus::Bus;
use crate::bus::model::ModelBus;
use crate::diagnosis::catalogue::{MODEL_VIOLATION, USER_VIOLATION};
use crate::observation::{Observation, Observed};
use crate::results::{Finding, Severity};
use crate::sources::host::Vpd;

const ADVICE: &str = "Report this, with the command line and the output of -v: it is a bug in hcadiag's driver or in its model.";
const USERS_ADVICE: &str =
    "Correct the command. Where a model only takes note, a card may hang or corrupt memory.";

pub(super) struct ModelBackend {
    card: Card,
    faults: Faults,
    product: &'static Product,
    model: Option<Arc<Model>>,
    turn: Option<Arc<Turn>>,
    /// The host's page size, unless a test stands in for a host with larger pages.
    pub(super) page_bytes: u64,
}

impl ModelBackend {
    /// `card` is a built-in card's name or a file's path.
    pub(super) fn new(card: &str, faults: &[String]) -> Result<Self, UsageError> {
        let usage = |error: &dyn std::error::Error| UsageError(error.to_string());
        let (name, card) = (card, Card::load(card).map_err(|error| usage(&error))?);
        let faults = Faults::parse(&card, faults).map_err(|error| usage(&error))?;
        let (vendor, device, family) = (card.pci.vendor_id, card.pci.device_id, card.family);
        let product = adapters::identify(vendor, device).filter(|known| known.family == family);
        let product = product.ok_or_else(|| {
            UsageError(format!(
                "{name}: {vendor:04x}:{device:04x} is not a Mellanox {family} adapter; correct vendor_id and device_id in [pci]"
            ))
        })?;
        let page_bytes = rustix::param::page_size() as u64;
        Ok(Self { card, faults, product, model: None, turn: None, page_bytes })
    }
}

impl Backend for ModelBackend {
    fn product(&self) -> Result<&'static Product, Unable> {
        Ok(self.product)
    }

    fn vpd(&self) -> Vpd {
        let pci = self.card.pci.clone();
        Vpd { product: None, part_number: pci.part_number, serial_number: pci.serial_number }
    }

    fn open(
        &mut self,
        options: &Options,
        _: Impact,
    ) -> Result<(Box<dyn Bus>, Vec<Observed>), Unable> {
        self.turn.clone_from(&options.turn);
        let starts = self.turn.as_ref().map_or(0, |turn| turn.model_starts.load(Ordering::Relaxed));
        let model = Model::start(&self.card, self.faults.clone().after_starts(starts))
            .map_err(|error| Unable(vec![Observation::AccessFailed(error.to_string()).into()]))?;
        let model = Arc::clone(self.model.insert(Arc::new(model)));
        Ok((Box::new(ModelBus::open(model, &self.card, self.page_bytes)), Vec::new()))
    }

    fn close(&mut self) -> Vec<Observed> {
        if let (Some(turn), Some(model)) = (&self.turn, &self.model) {
            turn.model_starts.store(model.starts(), Ordering::Relaxed);
        }
        Vec::new()
    }

    fn violation_count(&self) -> u64 {
        self.model.as_ref().map_or(0, |model| model.violations().total())
    }

    fn violations(&self, users_from: Option<u64>) -> Vec<Finding> {
        let Some(model) = &self.model else { return Vec::new() };
        let (violations, mappings) = (model.violations(), model.mapping_count() as u64);
        let by_driver = users_from.unwrap_or(u64::MAX).min(violations.total());
        let (kept, mut findings) = (violations.first(), Vec::new());
        let (drivers, users) = kept.split_at(to_usize(by_driver).min(kept.len()));
        for (entry, who, advice, kept, count) in [
            (MODEL_VIOLATION, "The driver", ADVICE, drivers, by_driver),
            (
                USER_VIOLATION,
                "A command of yours",
                USERS_ADVICE,
                users,
                violations.total() - by_driver,
            ),
        ] {
            if let Some(first) = kept.first() {
                let summary = format!("{who} broke a rule of the card: {}.", first.kind.name());
                let mut finding = entry.finding(summary).next(advice);
                (finding.evidence, finding.count) =
                    (kept.iter().map(ToString::to_string).collect(), count);
                // Firmware has refused those, and a test may well be about just that.
                let is_refused = |it: &Violation| it.kind == ViolationKind::CommandOrder;
                let are_all_known = kept.len() as u64 == count;
                if finding.code == USER_VIOLATION.code
                    && are_all_known
                    && kept.iter().all(is_refused)
                {
                    finding.severity = Severity::Warning;
                }
                findings.push(finding);
            }
        }
        if mappings > 0 {
            let finding = MODEL_VIOLATION.finding("The driver left memory mapped for the card.");
            let left = format!("{} left when it was closed", counted(mappings, "DMA mapping"));
            findings.push(finding.evidence(left).next(ADVICE));
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;
    use crate::results::Severity;

    #[test]
    fn a_violation_and_a_mapping_left_behind_each_fail_the_run() {
        let mut backend = ModelBackend::new("cx4lx", &[]).unwrap();
        assert!(backend.open(&Options::default(), Impact::Contained).is_ok());
        assert_eq!(backend.violations(None), []);

        let (model, memory) = (backend.model.clone().unwrap(), tempfile::tempfile().unwrap());
        memory.set_len(4096).unwrap();
        model.dma_map(0, 4096, memory.as_fd(), 0).unwrap();
        model.bar_write(1, 0, &[0; 4]);
        let findings = backend.violations(None);
        assert_eq!(Vec::from_iter(findings.iter().map(|f| f.severity)), [Severity::Error; 2]);
        assert!(findings[0].evidence[0].starts_with("register-access: "));
        assert_eq!(findings[1].evidence, ["1 DMA mapping left when it was closed"]);
    }
}
