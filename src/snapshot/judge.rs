//! The report of a snapshot, from its files alone.

use hw_defs::adapters::Family;

use super::debugfs::{self, Counters};
use super::devlink::{self, Reporter};
use super::files::{Files, Snapshot};
use super::gateway::{self, Told};
use super::pci::{self, OnBus};
use super::rdma::{self, Resources};
use super::registers::{self, ErrorBuffer, Segment};
use super::{facts, kernel, logged};
use crate::diagnosis::catalogue::{FW_HEALTH_EVENT, MKEY_LIMIT};
use crate::diagnosis::{self, Source};
use crate::observation::{
    Health, HealthBuffer, KeyHolders, Logged, Observation, Observed, Pcie, SnapshotFact,
};
use crate::results::{DeviceInfo, Ending, Finding, Report, Severity, SnapshotResult};

/// The files, parsed.
pub(super) struct Contents<'a> {
    pub(super) files: &'a Files,
    pub(super) bus: Vec<OnBus>,
    bar_segment: Option<Segment>,
    pub(super) error_buffer: Option<ErrorBuffer>,
    pub(super) gateway: Option<Told>,
    pub(super) counters: Option<Counters>,
    pub(super) reporters: Option<Vec<Reporter>>,
    pub(super) rdma: Option<Resources>,
}

impl Snapshot {
    /// `signal` is one that has cut the snapshot short. It fails if a file is damaged.
    pub(crate) fn report(&self, signal: Option<u8>) -> Result<Report, String> {
        let (manifest, contents) = (&self.manifest, Contents::parse(&self.files)?);
        let mut device = manifest.device.clone();
        device.firmware = contents.segment().and_then(Segment::firmware).or(device.firmware);
        let mut report = Report::begin("snapshot");
        report.findings = findings(&contents, &mut device)?;
        (report.run, report.steps) = (manifest.run.clone(), manifest.sources.clone());
        report.snapshot =
            Some(SnapshotResult { facts: facts::of(&contents), unread: manifest.unread.clone() });
        report.verdict.summary =
            match report.findings.iter().any(|it| it.severity == Severity::Warning) {
                true => "no error shows, but see the warnings",
                false => "no failure shows in what was read",
            }
            .to_owned();
        let is_blind = !contents.tells_of_firmware(&device) && !has_error(&report.findings);
        let unread = Vec::from_iter(manifest.unread.iter().map(|it| it.name.as_str())).join(", ");
        let caveats = [
            is_blind.then(|| "Nothing that was read says how firmware is.".to_owned()),
            (!unread.is_empty()).then(|| format!("Not read, or only in part: {unread}.")),
            Some(match device.simulated {
                true => "This is a model, as a `check` left it before teardown. It says nothing about any physical card.".to_owned(),
                false => "The card was not reset and not tested: this is the state that it was in.".to_owned(),
            }),
        ];
        report.verdict.caveats.extend(caveats.into_iter().flatten());
        report.device = Some(device);
        report.conclude(
            signal.map_or(if is_blind { Ending::Unable } else { Ending::Finished }, Ending::Signal),
        );
        Ok(report)
    }

    /// The report of one that was stored, as `explain` gives it.
    pub(crate) fn explain(&self) -> Result<Report, String> {
        let mut report = self.report(None)?;
        let taken = std::mem::replace(&mut report.run, Report::begin("explain").run);
        report.verdict.caveats.push(format!(
            "{} took this snapshot on {}, under Linux {}, at {}.",
            taken.tool, taken.host, taken.kernel, taken.started
        ));
        Ok(report)
    }
}

impl<'a> Contents<'a> {
    fn parse(files: &'a Files) -> Result<Self, String> {
        Ok(Self {
            files,
            bus: files.json(pci::BUS)?.unwrap_or_default(),
            bar_segment: files.json(registers::SEGMENT)?,
            error_buffer: files.json(registers::ERROR_BUFFER)?,
            gateway: files.json(gateway::FILE)?,
            counters: files.json(debugfs::FILE)?,
            reporters: files.json(devlink::HEALTH)?,
            rdma: files.json(rdma::FILE)?,
        })
    }

    /// The BAR's is the one that Linux reads.
    pub(super) fn segment(&self) -> Option<&Segment> {
        self.bar_segment
            .as_ref()
            .or(self.gateway.as_ref().and_then(|told| told.init_segment.as_ref()))
    }

    fn tells_of_firmware(&self, device: &DeviceInfo) -> bool {
        self.segment().is_some()
            || self.syndrome().is_some()
            || self.error_buffer.as_ref().is_some_and(ErrorBuffer::is_telling)
            || (self.files.get(kernel::LOG).is_some() && logged::is_driven(device))
    }

    /// As the driver has just read it.
    fn syndrome(&self) -> Option<u8> {
        self.reporters.iter().flatten().find_map(|it| it.syndrome)
    }

    /// The best word on the card's health now.
    fn health(&self, family: Option<Family>, logged: &[HealthBuffer]) -> Vec<Observed> {
        if self.files.get(pci::CONFIG).is_some_and(pci::reads_all_ones) {
            return vec![unhealthy(Health::Gone)];
        }
        if let Some(buffer) = &self.error_buffer {
            return Vec::from_iter(
                family.and_then(|it| buffer.observation(it)).map(Observed::from),
            );
        }
        // That the gateway has the health buffer is an assumption, so its silence overrules nothing.
        let seen = self.segment().map(Segment::observations).unwrap_or_default();
        if !seen.is_empty() || self.bar_segment.is_some() {
            return seen.into_iter().map(Observed::from).collect();
        }
        Vec::from_iter(self.drivers_health(logged))
    }

    fn drivers_health(&self, logged: &[HealthBuffer]) -> Option<Observed> {
        let syndrome = self.syndrome().filter(|&it| it != 0)?;
        let alike = logged.iter().filter(|it| it.syndrome == Some(syndrome));
        let logged = alike.min_by_key(|it| it.is_minor()).cloned();
        Some(match logged.or_else(|| devlink::dumped_health(self.files, syndrome)) {
            _ if syndrome == u8::MAX => unhealthy(Health::Gone),
            Some(buffer) => unhealthy(Health::Fatal(Box::new(buffer))),
            None => Observed {
                details: vec!["The driver gives this syndrome without its severity; --gateway reads the whole buffer.".to_owned()],
                ..unhealthy(Health::Fatal(Box::new(HealthBuffer { syndrome: Some(syndrome), ..Default::default() })))
            },
        })
    }

    /// The reporters that have counted errors. Linux leaves `fw` in error for good, so that is a
    /// note where something else shows that the error is minor or over.
    fn troubled_reporters(&self, is_explained: bool, device: &DeviceInfo) -> Vec<Finding> {
        let all = self.reporters.iter().flatten();
        let is_over = self.syndrome() == Some(0)
            && (self.segment().is_some_and(Segment::beats)
                || all.clone().any(|it| it.name == "fw_fatal" && it.recoveries != 0));
        let judge = |&Reporter { ref name, is_in_error, errors, recoveries, .. }| {
            let seen = Logged::Reporter { name: name.clone(), is_in_error, errors, recoveries };
            let is_stale = name == "fw" && (is_explained || is_over);
            diagnose(vec![Observation::Logged(seen).into()], device).into_iter().map(move |it| {
                match is_stale {
                    true => it
                        .severity(Severity::Note)
                        .evidence("Linux leaves it in error for good, also after a reset."),
                    false => it,
                }
            })
        };
        all.filter(|it| it.errors != 0 || it.is_in_error).flat_map(judge).collect()
    }

    fn key_holders(&self) -> KeyHolders {
        let (counters, rdma) = (self.counters.as_ref(), self.rdma.as_ref());
        let (cached, cache_excess) = counters.and_then(Counters::cached_keys).unzip();
        KeyHolders {
            refusal: counters
                .and_then(|it| it.refusal("CREATE_MKEY"))
                .filter(|(failure, _)| failure.is_exhaustion()),
            live: counters.and_then(Counters::live_keys),
            regions: rdma.and_then(|it| it.counts.get("mr").copied()),
            in_processes: rdma.map_or(0, |it| it.in_processes),
            users: rdma
                .iter()
                .flat_map(|it| &it.users)
                .map(|user| (user.label(), user.regions))
                .collect(),
            is_partial: rdma.is_some_and(|it| it.is_partial),
            cached,
            cache_excess: cache_excess.unwrap_or(0),
            cache_is_starved: counters.is_some_and(Counters::cache_is_starved),
        }
    }

    fn bus_problems(&self) -> Vec<Pcie> {
        let port = self.bus.get(1).and_then(|port| port.link);
        let link = self.bus.first().and_then(|own| own.link).filter(|link| link.is_degraded());
        let mut problems = Vec::from_iter(link.map(|link| Pcie::LinkDegraded { link, port }));
        for it in self.bus.iter().take(2) {
            for (counts, uncorrectable) in [(&it.uncorrectable, true), (&it.correctable, false)] {
                let reporter = it.address.parse().ok().filter(|_| !counts.is_empty());
                problems.extend(reporter.map(|reporter| Pcie::AerCounts {
                    reporter,
                    counts: counts.clone(),
                    uncorrectable,
                }));
            }
        }
        problems
    }
}

fn unhealthy(health: Health) -> Observed {
    Observation::Unhealthy { health, during: None }.into()
}

fn findings(contents: &Contents<'_>, device: &mut DeviceInfo) -> Result<Vec<Finding>, String> {
    let family = device.family.as_deref().and_then(Family::from_name);
    let [mut earlier, since] =
        logged::read(contents.files.get(kernel::LOG).unwrap_or_default(), device)?;
    let mut seen = contents.health(family, &since.health_buffers);
    let is_gone = seen
        .iter()
        .any(|it| matches!(it.what, Observation::Unhealthy { health: Health::Gone, .. }));
    let holders = contents.key_holders();
    if holders.refusal.is_some() || since.findings.iter().any(|it| it.code == MKEY_LIMIT.code) {
        seen.push(Observation::Snapshot(SnapshotFact::KeysExhausted(Box::new(holders))).into());
    }
    // The link of a card that is gone reads all ones too.
    seen.extend(
        contents
            .bus_problems()
            .into_iter()
            .filter(|it| !is_gone || matches!(it, Pcie::AerCounts { .. }))
            .map(Observed::from),
    );
    let mut findings = diagnose(seen, device);
    since.findings.into_iter().for_each(|finding| merge(&mut findings, finding));
    let is_of_firmware = |finding: &Finding| finding.code.starts_with("fw.");
    if !has_error(&findings) {
        let is_explained = findings.iter().any(|it| it.code == FW_HEALTH_EVENT.code)
            || (contents.syndrome() == Some(0) && earlier.findings.iter().any(is_of_firmware));
        findings.extend(contents.troubled_reporters(is_explained, device));
    }
    if !has_error(&findings) {
        for finding in &mut earlier.findings {
            let has_failed = finding.severity == Severity::Error && is_of_firmware(finding);
            finding.severity = if has_failed { Severity::Warning } else { Severity::Note };
            finding
                .evidence
                .push("This is from before the card was last started or handed over.".to_owned());
        }
    }
    findings.extend(earlier.findings);
    findings.sort_by_key(|finding| finding.severity);
    Ok(findings)
}

fn diagnose(mut seen: Vec<Observed>, device: &DeviceInfo) -> Vec<Finding> {
    seen.iter_mut().for_each(|it| it.device = Some(device.address.clone()));
    let mut findings = diagnosis::diagnose(&seen, Source::Live);
    // In a run it fails a step; here there is none.
    findings
        .iter_mut()
        .filter(|it| it.code == FW_HEALTH_EVENT.code)
        .for_each(|it| it.severity = Severity::Note);
    findings
}

fn has_error(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.severity == Severity::Error)
}

/// What the card shows now and what the log says of it are one finding.
fn merge(findings: &mut Vec<Finding>, logged: Finding) {
    let Some(own) = findings.iter_mut().find(|it| it.code == logged.code && it.lines.is_empty())
    else {
        return findings.push(logged);
    };
    let more =
        Vec::from_iter(logged.evidence.into_iter().filter(|line| !own.evidence.contains(line)));
    own.evidence.extend(more);
    (own.consequences, own.lines, own.file) = (logged.consequences, logged.lines, logged.file);
}
