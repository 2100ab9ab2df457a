//! `list`, `doctor`, `bind` and `release`. None of them opens a device.

use super::{Change, Function, Host, Intent, Lock, Rebind, Save};
use crate::base::PciAddress;
use crate::base::units::counted;
use crate::diagnosis::{self, Source};
use crate::observation::Observed;
use crate::results::{DeviceInfo, Ending, Finding, Report, Severity};

const NO_ADAPTER: &str = "this host has no Mellanox adapter";

/// Lists every Mellanox function of this host, and whether it is ready. It only reads.
pub fn list() -> Report {
    list_on(&Host::this())
}

pub(crate) fn list_on(host: &Host) -> Report {
    let mut report = Report::begin("list");
    let functions = host.inventory();
    let common = host_findings(host, &functions);
    let describe = |it: &Function<'_>| with_readiness(it, &common, &findings_of(host, it.address));
    let devices: Vec<DeviceInfo> = functions.iter().map(describe).collect();
    let ready = devices.iter().filter(|device| device.ready == Some(true)).count();
    report.verdict.summary = match devices.len() as u64 {
        0 => NO_ADAPTER.to_owned(),
        all => format!("{}, {ready} ready", counted(all, "function")),
    };
    if ready < devices.len() {
        report
            .verdict
            .caveats
            .push("`hcadiag doctor DEVICE` says how to get one ready.".to_owned());
    }
    report.devices = Some(devices);
    report.conclude(Ending::Finished);
    report
}

pub(crate) fn doctor_on(host: &Host, device: Option<PciAddress>) -> Report {
    let mut report = Report::begin("doctor");
    let functions = match device {
        Some(address) => vec![host.function(address)],
        None => host.inventory().into_iter().filter(|it| it.product().is_some()).collect(),
    };
    // A wrong address is all that there is to say.
    let is_mistaken = device.is_some_and(|address| host.adapter(address).is_err());
    let common = if is_mistaken { Vec::new() } else { host_findings(host, &functions) };
    report.findings.clone_from(&common);
    let mut devices = Vec::new();
    for function in &functions {
        let own = findings_of(host, function.address);
        devices.push(with_readiness(function, &common, &own));
        report.findings.extend(own);
        report.findings.extend(about(function.address, siblings(function)));
    }
    report.findings.sort_by_key(|finding| finding.severity);
    if !is_mistaken && !functions.is_empty() {
        let caveats = &mut report.verdict.caveats;
        caveats.push("No device was opened, so its firmware was not tested.".to_owned());
        caveats.extend((!functions.iter().all(Function::shows_capabilities)).then(|| {
            "Not checked, since only root may read them: payload size, read completion boundary, ACS, and what other users' processes hold.".to_owned()
        }));
    }
    report.verdict.summary = (if functions.is_empty() { NO_ADAPTER } else { "ready" }).to_owned();
    report.device = device.and(devices.first().cloned());
    report.devices = Some(devices);
    report.conclude(Ending::Finished);
    report
}

/// Hands one adapter to vfio-pci, unless it is in use.
pub(crate) fn bind_on(host: &Host, device: PciAddress, how: Rebind) -> Report {
    save_and_bind(host, device, how, &|_| None)
}

/// The same, with `save` asked before the first change.
pub(crate) fn save_and_bind(
    host: &Host,
    device: PciAddress,
    how: Rebind,
    save: Save<'_>,
) -> Report {
    rebind(host, device, "bind", how, |function, lock| {
        let mut change = function.bind(lock, how, save);
        change.observed.extend(host.remapping().filter(|_| !change.failed).map(Observed::from));
        change
    })
}

pub(crate) fn release_on(host: &Host, device: PciAddress, how: Rebind) -> Report {
    rebind(host, device, "release", how, |function, lock| function.release(lock, how))
}

fn rebind(
    host: &Host,
    device: PciAddress,
    command: &str,
    how: Rebind,
    act: impl FnOnce(&Function<'_>, &mut Lock) -> Change,
) -> Report {
    let mut report = Report::begin(command);
    let attempt = || {
        let (function, _) = host.adapter(device).map_err(|why| Change::default().fail(why))?;
        let mut lock = function.lock().map_err(|why| Change::default().fail(why))?;
        let mut change = act(&function, &mut lock);
        change.observed.extend(siblings(&function));
        Ok(change)
    };
    let Change { steps, observed, others, failed } = attempt().unwrap_or_else(|refusal| refusal);
    report.findings = about(device, observed);
    // What was overridden, or lies ahead, did not stop this command.
    for finding in report.findings.iter_mut().filter(|_| !failed) {
        finding.severity = finding.severity.max(Severity::Warning);
    }
    let described = describe(&host.function(device));
    let others: Vec<DeviceInfo> = others.iter().map(|&it| describe(&host.function(it))).collect();
    let binding =
        |it: &DeviceInfo| format!("bound to {}", it.driver.as_deref().unwrap_or("no driver"));
    let state = others.iter().fold(binding(&described), |state, other| {
        format!("{state}; {} is {}", other.address, binding(other))
    });
    report.verdict.summary = match (steps.is_empty(), how.dry_run) {
        (true, _) => format!("nothing to do; it is {state}"),
        (false, true) => format!("dry run, so these steps were not taken; it is {state}"),
        (false, false) => state,
    };
    report.steps = steps;
    report.devices = Some([described.clone()].into_iter().chain(others).collect());
    report.device = Some(described);
    report.conclude(if failed { Ending::Unable } else { Ending::Finished });
    report
}

fn host_findings(host: &Host, functions: &[Function<'_>]) -> Vec<Finding> {
    let observed: Vec<Observed> =
        host.problems(functions).into_iter().map(Observed::from).collect();
    diagnosis::diagnose(&observed, Source::Live)
}

fn findings_of(host: &Host, address: PciAddress) -> Vec<Finding> {
    let problems = host.adapter(address).map(|(function, _)| function.problems());
    about(address, problems.unwrap_or_else(|why| vec![why.into()]))
}

fn siblings(function: &Function<'_>) -> Vec<Observed> {
    let active = function.product().and_then(|_| function.active_siblings(Intent::Harmless, &[]));
    Vec::from_iter(active.map(Observed::from))
}

fn about(address: PciAddress, mut observed: Vec<Observed>) -> Vec<Finding> {
    for seen in &mut observed {
        seen.device.get_or_insert_with(|| address.to_string());
    }
    diagnosis::diagnose(&observed, Source::Live)
}

fn with_readiness(function: &Function<'_>, common: &[Finding], own: &[Finding]) -> DeviceInfo {
    let errors = common.iter().chain(own).filter(|finding| finding.severity == Severity::Error);
    let mut blocked_by: Vec<String> = errors.map(|finding| finding.code.clone()).collect();
    blocked_by.dedup();
    DeviceInfo { ready: Some(blocked_by.is_empty()), blocked_by, ..describe(function) }
}

pub(crate) fn describe(function: &Function<'_>) -> DeviceInfo {
    let product = function.product();
    DeviceInfo {
        address: function.address.to_string(),
        family: product.map(|product| product.family.to_string()),
        name: product.map(|product| product.name.to_owned()),
        pci_id: function.ids().map(|(vendor, device)| format!("{vendor:04x}:{device:04x}")),
        link: function.link(),
        driver: function.driver(),
        iommu_group: function.group(),
        interfaces: function.interfaces(),
        rdma_devices: function.rdma_devices(),
        numa_node: function.numa_node(),
        ..DeviceInfo::default()
    }
}
