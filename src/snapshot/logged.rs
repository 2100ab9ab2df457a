//! What a snapshot's kernel log says of its device, and how much of that still holds.

use super::kernel;
use crate::diagnosis::{self, Folded};
use crate::observation::{Health, HealthBuffer, Logged, Observation};
use crate::results::{DeviceInfo, Finding, Severity};
use crate::sources::host::leaves_dma_alone;
use crate::sources::kernel_log;

#[derive(Default)]
pub(super) struct Part {
    pub(super) findings: Vec<Finding>,
    /// Those that the driver printed.
    pub(super) health_buffers: Vec<HealthBuffer>,
}

/// Whether the card's own driver has it. Only then does the log tell how it is now.
pub(super) fn is_driven(device: &DeviceInfo) -> bool {
    device.driver.as_deref().is_some_and(|driver| !leaves_dma_alone(driver))
}

/// The part from before its driver last began with the device, and the rest.
pub(super) fn read(log: &[u8], device: &mut DeviceInfo) -> Result<[Part; 2], String> {
    let starts = [
        format!("{}: firmware version: ", device.address),
        format!(": Initializing {}", device.address),
        format!("{}: mlx4_restart_one was ended, ret=0", device.address),
    ];
    let start =
        starts.iter().filter_map(|words| memchr::memmem::rfind(log, words.as_bytes())).max();
    let split = match device.driver.as_deref().is_some_and(|driver| driver.contains("vfio")) {
        true => log.len(),
        false => memchr::memrchr(b'\n', &log[..start.unwrap_or(0)]).map_or(0, |end| end + 1),
    };
    let (before, since) = log.split_at(split);
    let since = judge(since, memchr::memchr_iter(b'\n', before).count() as u64, device)?;
    Ok([judge(before, 0, device)?, since])
}

fn judge(mut log: &[u8], lines_before: u64, device: &mut DeviceInfo) -> Result<Part, String> {
    let contents = kernel_log::read(&mut log, &|| false)
        .map_err(|error| format!("its {} is damaged: {error}", kernel::LOG))?;
    let logged = contents.devices.iter().find(|it| it.address == device.address);
    device.firmware = device.firmware.take().or(logged.and_then(|it| it.firmware.clone()));
    let all = contents.nodes.into_iter().flat_map(|node| node.folded);
    let (of_work, of_card): (Vec<_>, Vec<_>) = all
        .filter(|it| it.cause.device.as_ref() == Some(&device.address))
        .partition(|it| is_driven(device) && is_one_piece_of_work(it));

    let mut part = Part { findings: diagnosis::diagnose_log(&of_card), ..Part::default() };
    part.findings.extend(diagnosis::diagnose_log(&of_work).into_iter().map(|it| {
        it.severity(Severity::Note).evidence("One request failed then, and the driver went on.")
    }));
    for finding in &mut part.findings {
        finding.lines.iter_mut().for_each(|line| *line += lines_before);
        finding.file = Some(kernel::LOG.to_owned());
        finding.next.retain(|next| *next != diagnosis::snapshot_advice(&device.address));
    }
    part.health_buffers.extend(of_card.into_iter().filter_map(|it| match it.cause.what {
        Observation::Unhealthy { health: Health::Fatal(buffer), .. } => Some(*buffer),
        _ => None,
    }));
    Ok(part)
}

/// An application's mistake, or its peer's, says nothing of the state of the card.
fn is_one_piece_of_work(Folded { cause, consequences }: &Folded) -> bool {
    let is_of_work = match &cause.what {
        Observation::CommandFailed(failure) => failure.may_decline() && !failure.is_exhaustion(),
        Observation::ErrorCqe { .. } | Observation::Logged(Logged::Completion(_)) => true,
        _ => false,
    };
    is_of_work && !consequences.iter().any(|it| diagnosis::takes_device_down(&it.what))
}
