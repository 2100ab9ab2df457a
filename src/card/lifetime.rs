//! A card from opening to its report.

use std::sync::Arc;
use std::time::Instant;

use hw_defs::adapters::Product;
use hw_defs::pci::{Capability, express};

use super::backend::{Backend, Unable};
use super::experiment::Needs;
use super::steps::Record;
use super::{Card, CardError, Impact, Located, OpenError, Options, Target, bring_up, budget};
use crate::base::units;
use crate::bus::{BusError, Device};
use crate::diagnosis::{self, CommandLine, Flags, Source};
use crate::driver::{self, Adapter, DriverError};
use crate::observation::{
    Command, HostFact, KeyEvent, KeyRefusal, Observation, Observed, PlacementProblem, Sharing,
};
use crate::results::{DeviceInfo, Ending, Finding, Link, Report, Severity, Step, StepStatus};
use crate::trace::format::{self, Start};
use crate::trace::{Trace, TraceFile};

/// What a run needs for its report, once the device is closed or if it never opened.
pub(super) struct Closing {
    backend: Box<dyn Backend>,
    identity: DeviceInfo,
    command_line: CommandLine,
    /// What is worth saying of the host.
    surroundings: Vec<Observed>,
    pin_limit: Option<u64>,
    /// The widest that the host has allowed.
    impact: Impact,
    /// The first of a model's violations that is the user's doing.
    users_violations: Option<u64>,
    /// Its last line is written when it is dropped, which must wait for the findings.
    trace: Option<Arc<Trace>>,
}

/// How far a run got.
enum Reached {
    /// The host would not open the device.
    Refusal(Unable),
    Device(Vec<Observed>),
}

impl Card {
    /// Opens the device, which resets it, and sends it nothing yet.
    pub fn open(target: &Target, options: &Options) -> Result<Self, OpenError> {
        let mut card =
            Located::new(target, options)?.open(options, "", Flags::default(), Needs::default())?;
        card.report.run.command = "card".to_owned();
        Ok(card)
    }

    /// Tears down, closes the device, and diagnoses all that was seen.
    pub fn close(mut self) -> Report {
        bring_up::tear_down(&mut self);
        let (mut report, options) = (std::mem::take(&mut self.report), self.options.clone());
        let Record { steps, observed, disturbed_by, .. } = std::mem::take(&mut self.record);
        report.verdict.caveats.extend(disturbed_by.map(|command| {
            format!("Teardown did not undo your {command}; what it changed was left to the reset.")
        }));
        let closing = self.closing.take();
        drop(self);
        report.steps = steps;
        if let Some(closing) = closing {
            closing.conclude(&mut report, &options, Reached::Device(observed));
        }
        report
    }

    /// Tears down and resets the card, so that it can be brought up again. Its objects and DMA
    /// buffers are gone; what was seen stays for the report.
    pub fn restart(&mut self) -> Result<(), CardError> {
        self.watched(|card| {
            bring_up::tear_down(card);
            card.start_again()
        })
    }

    pub(crate) fn start_again(&mut self) -> Result<(), super::Stopped> {
        let started = Instant::now();
        self.record.start_life();
        self.device.trace().step_starts("open");
        self.device.reopen();
        let reset = self.device.can_reset().then(|| self.device.reset()).transpose();
        let outcome = reset.map_err(DriverError::from).and_then(|_| {
            self.adapter = attach(self.product, &self.device, &self.options)?;
            self.device.enable()?;
            Ok(self.describe_opening())
        });
        self.record("open", started, outcome)
    }

    /// What it is, as far as that is known before teardown.
    pub(crate) fn identity(&mut self) -> DeviceInfo {
        self.take_facts();
        self.closing.as_ref().map(|closing| closing.identity.clone()).unwrap_or_default()
    }

    pub(super) fn pci_address(&self) -> Option<crate::base::PciAddress> {
        self.closing.as_ref()?.identity.address.parse().ok()
    }

    fn describe_opening(&self) -> String {
        let reset =
            if self.device.can_reset() { "reset by the host" } else { "not reset by the host" };
        format!("{reset}; up to {} may be mapped", units::size(self.device.budget()))
    }

    /// Keeps what the driver has learned, before teardown changes it.
    pub(super) fn take_facts(&mut self) {
        let facts = self.adapter.facts();
        if let Some(Closing { identity, .. }) = &mut self.closing {
            identity.firmware = facts.firmware.or(identity.firmware.take());
            identity.pending_firmware = facts.pending_firmware.or(identity.pending_firmware.take());
            identity.psid = facts.psid.or(identity.psid.take());
        }
        if !facts.capabilities.is_empty() {
            self.report.capabilities = facts.capabilities;
        }
        self.report.icm = facts.icm.or(self.report.icm.take());
    }

    /// The findings that the observations from this one on give.
    pub(crate) fn findings_from(&self, first: usize) -> Vec<Finding> {
        let observed = self.record.observed.get(first..).unwrap_or_default().to_vec();
        self.closing.as_ref().map_or(Vec::new(), |closing| closing.diagnose(observed))
    }

    /// Keeps the shell line of a command that firmware has just refused.
    pub(super) fn keep_for_advice(&mut self, command: Command) {
        let refused = self.device.trace().refusals.lock().take(command.opcode);
        let resend = refused.map(|raw| self.resend(&raw));
        if let Some(Closing { command_line: CommandLine { refused, .. }, .. }) = &mut self.closing
            && refused.iter().all(|earlier| earlier.command != command)
        {
            refused.extend(resend);
        }
    }

    /// Refuses what would disturb another function of the card that is in use.
    pub(crate) fn allow_impact(&mut self, impact: Impact) -> Result<(), CardError> {
        let Some(closing) = self.closing.as_mut().filter(|closing| impact > closing.impact) else {
            return Ok(());
        };
        if let Err(Unable(observed)) = closing.backend.allow(&self.options, impact) {
            let findings = closing.diagnose(observed);
            let words = findings.into_iter().flat_map(|it| [it.summary].into_iter().chain(it.next));
            return Err(CardError::usage(Vec::from_iter(words).join(" ")));
        }
        closing.impact = impact;
        Ok(())
    }

    /// A model's count of violations, unless all further ones are the user's anyway.
    #[inline]
    pub(crate) fn violations_so_far(&self) -> Option<u64> {
        let closing = self.closing.as_ref().filter(|closing| closing.users_violations.is_none())?;
        Some(closing.backend.violation_count())
    }

    #[inline]
    pub(crate) fn blame_violations_from(&mut self, count: Option<u64>) {
        if let Some(closing) = &mut self.closing {
            closing.users_violations = closing.users_violations.or(count);
        }
    }
}

impl Drop for Card {
    fn drop(&mut self) {
        if self.closing.is_some() {
            bring_up::tear_down(self);
            if self.options.trace.is_some() && !std::thread::panicking() {
                self.device.trace().findings(&self.findings_from(0));
            }
        }
    }
}

impl Located {
    /// Opens the device for a subcommand with these options of its own.
    pub(crate) fn open(
        self,
        options: &Options,
        subcommand: &'static str,
        flags: Flags,
        needs: Needs,
    ) -> Result<Card, OpenError> {
        let Self { backend, product, identity } = self;
        let mut report = Report::begin(subcommand);
        let mut closing = Closing {
            backend,
            identity,
            command_line: command_line(options, subcommand, flags, needs),
            surroundings: Vec::new(),
            pin_limit: None,
            impact: needs.impact,
            users_violations: None,
            trace: None,
        };
        let started = Instant::now();
        let reached = match product {
            Err(unable) => Reached::Refusal(unable),
            Ok(_) if options.cancel.is_requested() => Reached::Device(Vec::new()),
            Ok(product) => match closing.open(product, options, &report) {
                Ok((adapter, device)) => {
                    let (options, record, closing) =
                        (options.clone(), Record::default(), Some(closing));
                    let mut card =
                        Card { adapter, device, product, options, record, report, closing };
                    let opened =
                        Step::ended("open", StepStatus::Passed, started, card.describe_opening());
                    card.add_step(opened);
                    if let Err(error) = card.device.enable() {
                        card.fail(error.into());
                    }
                    return Ok(card);
                }
                Err(reached) => {
                    let step = Step::ended("open", StepStatus::Failed, started, String::new());
                    closing.trace.iter().for_each(|trace| trace.step_ended(&step));
                    report.steps.push(step);
                    reached
                }
            },
        };
        closing.conclude(&mut report, options, reached);
        Err(OpenError::Unable(Box::new(report)))
    }
}

impl Closing {
    /// Once the host has opened the device, a failure is judged as a later one would be.
    fn open(
        &mut self,
        product: &'static Product,
        options: &Options,
        report: &Report,
    ) -> Result<(Box<dyn Adapter>, Arc<Device>), Reached> {
        if self.identity.simulated {
            log::info!("{} is simulated", self.identity.address);
        }
        let seen =
            |error: DriverError| Vec::from_iter(error.into_observation().map(Observed::from));
        driver::admit(product).map_err(|error| Reached::Refusal(Unable(seen(error))))?;
        let read = || self.backend.vpd();
        let vpd =
            options.turn.as_ref().map_or_else(read, |turn| turn.vpd.get_or_init(read).clone());
        (self.identity.part_number, self.identity.serial_number) =
            (vpd.part_number, vpd.serial_number);
        let bus;
        (bus, self.surroundings) =
            self.backend.open(options, self.impact).map_err(Reached::Refusal)?;
        self.pin_limit = bus.dma_limits().pin_limit;
        let budget = options
            .memory
            .unwrap_or_else(|| budget::default_budget(self.pin_limit, options.budget_sharers()));
        let mut trace = self.trace(product, options, report);
        trace.timings.clone_from(&options.timings);
        let trace = Arc::new(trace);
        trace.step_starts("open");
        self.trace = Some(Arc::clone(&trace));
        let attached = || {
            let device = Arc::new(Device::new(bus, budget, options.cancel.clone(), trace)?);
            self.identity.reset = Some(device.can_reset());
            self.identity.link = link(&device)?;
            Ok((attach(product, &device, options)?, device))
        };
        attached().map_err(|error| Reached::Device(seen(error)))
    }

    fn trace(&self, product: &Product, options: &Options, report: &Report) -> Trace {
        let Some(file) = options.trace.clone() else { return Trace::new(product.family) };
        let start = Start {
            version: format::VERSION,
            tool: report.run.tool.clone(),
            started: report.run.started.clone(),
            device: self.identity.address.clone(),
            family: product.family.to_string(),
            simulated: self.identity.simulated,
        };
        Trace::to_file(product.family, file, start)
    }

    fn diagnose(&self, mut observed: Vec<Observed>) -> Vec<Finding> {
        for seen in &mut observed {
            seen.device.get_or_insert_with(|| self.identity.address.clone());
        }
        diagnosis::diagnose_run(&observed, Source::Live, &self.command_line)
    }

    /// The device has been dropped.
    fn conclude(mut self, report: &mut Report, options: &Options, reached: Reached) {
        let (is_refused, mut observed) = match reached {
            Reached::Refusal(Unable(observed)) => (true, observed),
            Reached::Device(observed) => (false, observed),
        };
        if let Some(limit) = self.pin_limit {
            for seen in &mut observed {
                budget::blame_pin_limit(
                    seen,
                    limit,
                    options.memory.is_none(),
                    options.budget_sharers(),
                );
            }
        }
        observed.append(&mut self.surroundings);
        let excuses = hosts_findings(&observed);
        observed.extend(self.backend.close());
        let requested = Observation::Host(HostFact::Sharing(Sharing::Requested));
        let must_stop = is_refused || observed.iter().any(|seen| seen.what == requested);
        report.run.arguments = self.command_line.arguments();
        report.findings = self.diagnose(observed);
        report.findings.extend(self.backend.violations(self.users_violations));
        report.findings.sort_by_key(|finding| finding.severity);
        if let Some(trace) = self.trace.take() {
            trace.findings(&report.findings);
        }
        let unable = must_stop || has_only_errors_of(&report.findings, &excuses);
        report.verdict.caveats.extend(caveat(&self.identity));
        report.device = Some(self.identity);
        report.conclude(match options.cancel.signal() {
            Some(signal) => Ending::Signal(signal),
            None if unable => Ending::Unable,
            None => Ending::Finished,
        });
        if let Some(failure) = options.trace.as_ref().and_then(TraceFile::failure) {
            diagnosis::lose_output(report, &failure);
        }
    }
}

fn attach(
    product: &'static Product,
    device: &Arc<Device>,
    options: &Options,
) -> driver::Result<Box<dyn Adapter>> {
    device.place(options.placement())?;
    driver::attach(product, Arc::clone(device), options.driver_settings())
}

fn link(device: &Device) -> Result<Option<Link>, BusError> {
    let Some(capability) = device.capability(Capability::EXPRESS)? else { return Ok(None) };
    let status = device.config16(capability + express::LINK_STATUS)?;
    Ok(Link::from_registers(status, device.config32(capability + express::LINK_CAPABILITIES)?))
}

fn command_line(
    options: &Options,
    subcommand: &'static str,
    flags: Flags,
    needs: Needs,
) -> CommandLine {
    let (access, shared) = options.flags();
    CommandLine {
        subcommand,
        raw_command: needs.raw_command,
        access,
        options: flags.without(if options.force { &["--force"] } else { &[] }).and(shared.clone()),
        shared,
        refused: Vec::new(),
        is_traced: options.trace.is_some(),
    }
}

/// The findings that say nothing about the card.
fn hosts_findings(observed: &[Observed]) -> Vec<Finding> {
    let has_grown =
        |seen: &Observed| matches!(seen.what, Observation::Key(KeyEvent::MemoryGrew { .. }));
    let may_leak = observed.iter().any(has_grown);
    let by_the_host = observed.iter().filter(|seen| {
        is_the_hosts_doing(&seen.what) || (is_short_of_memory(&seen.what) && !may_leak)
    });
    diagnosis::diagnose(&Vec::from_iter(by_the_host.cloned()), Source::Live)
}

/// Whether there are errors, and each is of a kind that `excuses` has.
fn has_only_errors_of(findings: &[Finding], excuses: &[Finding]) -> bool {
    let mut errors = findings.iter().filter(|found| found.severity == Severity::Error).peekable();
    errors.peek().is_some() && errors.all(|error| excuses.iter().any(|it| it.code == error.code))
}

/// Whether keys stopped for lack of memory to map.
pub(super) fn is_short_of_memory(failure: &Observation) -> bool {
    use KeyRefusal::{Budget, Estimate, HostMemory};
    matches!(
        failure,
        Observation::Key(
            KeyEvent::CutShort { .. }
                | KeyEvent::Limit { refusal: Budget(_) | Estimate(_) | HostMemory(..), .. }
        )
    )
}

/// Such a failure says nothing about the card.
fn is_the_hosts_doing(failure: &Observation) -> bool {
    matches!(
        failure,
        Observation::OverBudget { .. }
            | Observation::MemoryRefused { .. }
            | Observation::Placement(PlacementProblem::Refused { .. })
            | Observation::Host(HostFact::Access(_))
            | Observation::AccessFailed(_)
            | Observation::Unsupported(_)
    )
}

fn caveat(device: &DeviceInfo) -> Option<String> {
    Some(match (device.simulated, device.reset?) {
        (true, _) => "This ran on a model. It says nothing about any physical card.",
        (false, true) => "Opening the device reset it: this is its state after that reset, not before.",
        (false, false) => "The host did not reset this function at opening, so firmware may have kept earlier state unless a reset step shows above.",
    }.to_owned())
}
