//! What the rest of the kernel prints around an adapter, and what applications print above it.

use super::{Hit, LogFormat, Scope};
use crate::base::Errno;
use crate::observation::{CrashKind, FailedStep, Health, Logged, Observation, Topic};
use crate::sources::kernel_log::event::{Learned, LogEvent};
use crate::sources::kernel_log::message::family_of;

const ANY: Scope = Scope::Any;
const ADAPTER: Scope = Scope::Adapter;
/// Flags of an AMD-Vi event: the request was an interrupt; it was a write.
const AMD_INTERRUPT: u16 = 0x008;
const AMD_WRITE: u16 = 0x020;

#[rustfmt::skip]
pub(super) const FORMATS: &[LogFormat] = &[
    (ANY, r"linux version \d+\.\d+|^-- (?:boot [0-9a-f]{32}|reboot) --", |_| Some(LogEvent::Boot)),
    (ANY, r"^(?:aer: )?(?:device )?\[([0-9a-f]{4}):([0-9a-f]{4})\] (?:type \d|error status)", |hit| Some(LogEvent::Learned(Learned::Ids { vendor: hit.hex(1)?, device: hit.hex(2)? }))),
    (ANY, r"^pci bridge to \[bus {x}(?:-{x})?\]", |hit| Some(LogEvent::Learned(Learned::Buses(hit.hex(1)?, hit.hex(2).or(hit.hex(1))?)))),
    (ANY, r"(?:([\w-]+): )?probe (?:of (?<device>{a})|with driver ([\w-]+)) failed with error {d}", probe_failed),
    (ADAPTER, r"probe (?:of \S+|with driver \S+) failed with error {d}", |hit| hit.fatal_step(None, hit.errno(1))),

    // IOMMUs.
    (ANY, r"\[dma (read|write)[\w\s]*\] request device \[(?:0x)?(?<requester>\w\w:(?:0x)?\w\w\.\d)\] (?:pasid \w+ )?fault addr {x}(?: (?:dmar: )?\[fault reason \w+\][a-z\s-]*)?", |hit| {
        Some(LogEvent::logged(Logged::DmaFault { write: Some(hit.word(1)? == "write"), address: hit.hex(3) }))
    }),
    (ANY, r"intr-remap\]?:? request device \[\[?(?:0x)?(?<requester>\w\w:(?:0x)?\w\w\.\d)\] fault index \w+(?: (?:intr-remap: )?\[fault reason \w+\][a-z\s-]*)?", |_| {
        Some(LogEvent::logged(Logged::InterruptBlocked))
    }),
    (ANY, r"\[fault reason \w+\]", |_| Some(LogEvent::Detail)),
    (ANY, r"event logged \[(?:io_page_fault|illegal_dev_table_entry|invalid_device_request) (?:device=(?:(?<device>{a})|(?<requester>\w\w:\w\w\.\d)) )?(?:(?:domain|pasid)=\w+ )?address={x}(?: flags={x})?", |hit| {
        Some(LogEvent::logged(match hit.hex::<u16>(4) {
            Some(flags) if flags & AMD_INTERRUPT != 0 => Logged::InterruptBlocked,
            // The write flag is valid only for a page that is present, so its absence says nothing.
            flags => Logged::DmaFault { write: flags.filter(|flags| flags & AMD_WRITE != 0).map(|_| true), address: hit.hex(3) },
        }))
    }),
    (ANY, r"event logged \[\w+ device=(?:(?<device>{a})|(?<requester>\w\w:\w\w\.\d))[^\]]{0,100}\]?", |hit| hit.step(None, None)),
    (ANY, r"event: [fc]_\w+ client: (?<device>{a})(?: sid: \w+ ssid: \w+)?(?: iova: {x})?", |hit| {
        Some(LogEvent::logged(Logged::DmaFault { write: None, address: hit.hex(2) }))
    }),
    (ANY, r"smmu\S*\s\S+ event 0x\w\w received", |_| Some(LogEvent::SmmuHeading)),
    (ANY, r"smmu\S*\s\S+: 0x([0-9a-f]{16})\b", |hit| Some(LogEvent::SmmuWord(hit.hex(1)?))),
    (ANY, r"unhandled context fault: fsr=\w+, iova={x}, fsynr=\w+,(?: cbfrsynra=0x(?<stream>[0-9a-f]+))?", |hit| {
        Some(LogEvent::logged(Logged::DmaFault { write: None, address: hit.hex(1) }))
    }),
    (ANY, r"blocked unknown stream id 0x(?<stream>[0-9a-f]+)", |_| Some(LogEvent::logged(Logged::DmaFault { write: None, address: None }))),

    // PCI.
    (ANY, r"pcie bus error: severity=(corrected|correctable|uncorrect)", |hit| pcie_error("AER", hit.word(1)? != "uncorrect")),
    (ANY, r"aer: (?:multiple )?(corrected|correctable|uncorrect)[a-z\s()-]*error (?:message )?received(?::| from) (?:(?<device>{a})|id=(?<stream>[0-9a-f]{4}))", |hit| {
        Some(LogEvent::PcieNotice { corrected: hit.word(1)? != "uncorrect" })
    }),
    // Where the platform's firmware handles AER, only a later line tells that it was not corrected.
    (ANY, r"^(?:aer: )?aer_status:", |_| pcie_error("AER", true)),
    (ANY, r"^(?:aer: )?aer_uncor_severity:", |_| Some(LogEvent::Uncorrected)),
    (ANY, r"^(?:aer: )?(?:\[ \d+\] [a-z]|tlp header|aer_layer|error of this agent|can't recover|device recovery)", |_| Some(LogEvent::Detail)),
    (ANY, r"dpc: containment event", |_| pcie_error("downstream port containment", false)),
    (ANY, r"pciehp.{0,40}slot\s?\(\S+\): (?:link down|card not present)", |_| pcie_error("the slot's link went down", false)),
    (ANY, r"eeh: (?:frozen )?phb#(?<domain>[0-9a-f]+)(?:-pe#\w+)? (?:failure )?detected", |_| pcie_error("EEH", false)),
    (ANY, r"(?:unable to|can't) change power state from \w+ to \w+(?:, device| \(config space) inaccessible", |_| {
        Some(LogEvent::seen(Observation::Unhealthy { health: Health::Gone, during: None }).because("Its config space could not be read for a change of power state."))
    }),
    (ANY, r"refused to change power state(?:, currently in| from) (d\w+)", |hit| {
        Some(LogEvent::topic(Topic::PowerState, format!("{} under {}", hit.text(1)?, hit.driver())))
    }),
    (ANY, r"not ready \d+ms after ([a-z\s]+); giving up", |hit| Some(LogEvent::topic(Topic::NoReturnFromReset, format!(" ({})", hit.text(1)?)))),
    (ADAPTER, r"not ready \d+ms after", |_| Some(LogEvent::Routine)),
    (ADAPTER, r"([\d.]+) gb/s available pcie bandwidth, limited by ([\w\s./]+?) link at ({a}) \(capable of ([\d.]+) gb/s with ([\w\s./]+?) link", narrow_link),
    (ADAPTER, r"[\d.]+ gb/s available pcie bandwidth \(([\w\s./]+?) link", |hit| Some(LogEvent::fact("link", link(hit.text(1)?)))),
    (ADAPTER, r"missing (dcs|uar|registers bar)", |hit| {
        Some(LogEvent::topic(Topic::MissingBar, if hit.word(1)? == "uar" { "its doorbell pages (UAR, BAR 2)" } else { "its registers (BAR 0)" }))
    }),
    // The PCI core tries again with other windows, and the driver says so if a BAR stays missing.
    (ADAPTER, r"^(?:vf )?(?:bar \d+|rom)[^:]{0,80}: (?:no space for|failed to assign|can't (?:assign|claim))", |_| Some(LogEvent::Routine)),
    (ADAPTER, r"can't enable device[\w\s:]{0,30}|not enough mmio resources for sr-iov", |hit| hit.step(None, None)),

    // Interrupts and VFIO.
    (ANY, r"flags mismatch irq {d}\. \w+ \(vfio-intx \((?<device>{a})\)\) vs\. \w+ \((\S+)\)", |hit| {
        let other = hit.word(3)?.trim_start_matches("vfio-intx(").trim_end_matches(')');
        Some(LogEvent::topic(Topic::SharedLine, format!("IRQ {} with {other}", hit.word(1)?)))
    }),
    (ANY, r"failed to set up trigger eventfd signaling for interrupt \S+ vfio_device_set_irqs failure: (device or resource busy)?", |hit| {
        hit.fatal_step(None, hit.has(1).then_some(Errno::EBUSY))
    }),
    (ANY, r"vfio\w*: (?:task .{1,40})?rlimit_memlock \({d}\) exceeded", |hit| Some(LogEvent::topic(Topic::Memlock, format!("{} bytes", hit.word(1)?)))),
    (ANY, r"vfio\w*: no interrupt remapping support", |_| Some(LogEvent::topic(Topic::NoInterruptRemapping, ""))),
    // Before Linux 6.6, and since.
    (ANY, r"device is ineligible for iommu domain attach[a-z\s]*|firmware has requested this device have a 1:1 iommu mapping[a-z\s,:1]*", |_| {
        Some(LogEvent::topic(Topic::ReservedRegion, ""))
    }),
    (ANY, r"group {d} is not viable", |hit| Some(LogEvent::topic(Topic::GroupNotViable, hit.word(1)?))),
    (ANY, r"vfio_bar_restore: .{0,20}reset recovery - restoring bars|^bar \d: can't reserve \[[^\]]{0,60}\]|timed out waiting for pending transaction|cannot bind to pf with sr-iov enabled|vf token required to access device|no device request channel registered", |hit| {
        hit.step(None, None)
    }),
    // The handlers that follow "nobody cared". A frame of a trace has an offset other than 0.
    (ANY, r"^\[<[\w\s()]+>\] \(?(?<name>mthca|mlx4)_\w*interrupt(?:\+0x0/|\s|$)", |_| {
        Some(LogEvent::topic(Topic::UnhandledInterrupt, "the card's interrupt line"))
    }),
    (ANY, r"^\[<[\w\s()]+>\] vfio_intx_handler(?:\s|$)", |_| {
        Some(LogEvent::topic(Topic::UnhandledInterrupt, "the interrupt line of a device under VFIO")
            .because("VFIO's handler does not name its device, which need not be an adapter; `grep vfio-intx /proc/interrupts` does while it is open."))
    }),
    (ADAPTER, r"tx timeout (?:detected|on queue: \d+, qp)|netdev watchdog: .{0,40}timed out", |_| Some(LogEvent::topic(Topic::TransmitTimeout, ""))),
    (ANY, r"netdev watchdog: \S+ \((?<name>mlx[45])_\w+\): transmit queue \d+ timed out", |_| Some(LogEvent::topic(Topic::TransmitTimeout, ""))),
    (ADAPTER, r"^(?:\S+ )?(?:link (?:up|down)|renamed from)|^mlx5e: strdrq", |hit| (!hit.reports_failure).then_some(LogEvent::Ready)),

    // The kernel on itself.
    (ANY, r"slab corruption|(?:redzone|poison|padding) overwritten|freepointer corrupt|list_(?:add|del) corruption|bad page state|(?:pagealloc|kfence): memory corruption|corrupted (?:page table|low memory)", |_| {
        Some(LogEvent::Crash(CrashKind::Corruption))
    }),
    (ANY, r"unable to handle (?:kernel|page fault)|kernel null pointer deref|kernel bug at|general protection fault[:,]|kernel panic - |\boops: (?:[0-9a-f]{4}\b|kernel)|[a-z]: [0-9a-f]{4,16} \[#\d+\]", |_| Some(LogEvent::Crash(CrashKind::Oops))),
    (ANY, r"task \S+ blocked for more than|soft lockup - cpu", |_| Some(LogEvent::Crash(CrashKind::Hang))),
    (ANY, r"warning: (?:cpu: \d+ pid: \d+ at|at \S+\.[ch]:\d|\S+\.[ch]:\d+\sat\b)|bug: (?:kasan|kfence):", |_| Some(LogEvent::Crash(CrashKind::Warning))),
    (ANY, r"(\? )?[\w.]+\+0x\w+/0x\w+ \[(mlx[45]_\w+|ib_mthca|rdma_rxe)\b|:(mlx4_\w+|ib_mthca):\w+\+0x", |hit| {
        // A question mark is the kernel's doubt that the frame belongs to the trace.
        (!hit.has(1)).then(|| LogEvent::Frame(hit.word(2).or(hit.word(3)).and_then(family_of)))
    }),
    (ANY, r"drivers/\S*/(mlx[45]|mthca|rxe)/[\w/]+\.[ch]:\d", |hit| Some(LogEvent::Frame(family_of(hit.word(1)?)))),
    (ANY, r"\b(?:rdma_rxe|rxe\d+):.", |hit| hit.reports_failure.then(|| LogEvent::topic(Topic::SoftwareRoce, ""))),

    // Applications.
    (ANY, r"failure in mem_reg: addr=\w+, length={d},.{0,100}ibv_dev=(?<name>\w+)", |hit| registration(hit.number(1))),
    (ANY, r"ibv_(?:exp_)?reg_mr \(address=\w+, length={d},[^)]{0,40}\) failed", |hit| registration(hit.number(1))),
    (ANY, r"failed registering memory, this might happen due to low mtt entries|ibv_reg_mr(?:\(\))? failed", |_| registration(None)),
];

fn probe_failed(hit: &Hit<'_>) -> Option<LogEvent> {
    let errno = hit.errno(4);
    if errno == Some(Errno::EPROBE_DEFER) {
        return Some(LogEvent::Routine);
    }
    let driver = hit.word(1).or(hit.word(3)).unwrap_or(hit.driver());
    let text = format!("probe with driver {driver} failed");
    Some(LogEvent::ProbeFailed(
        driver.to_owned(),
        FailedStep { text, errno, fatal: true, ..FailedStep::default() },
    ))
}

fn pcie_error(kind: &'static str, corrected: bool) -> Option<LogEvent> {
    Some(LogEvent::logged(Logged::PcieError { kind, corrected }))
}

fn link(text: &str) -> String {
    text.split(' ').filter(|word| !word.eq_ignore_ascii_case("pcie")).collect::<Vec<_>>().join(" ")
}

fn narrow_link(hit: &Hit<'_>) -> Option<LogEvent> {
    // A virtual function has no link of its own, and a guest's is made up.
    if hit.word(2)?.contains("unknown") {
        return Some(LogEvent::Routine);
    }
    Some(LogEvent::topic(
        Topic::NarrowLink,
        format!(
            "{} Gb/s over {} at {}, of a possible {} Gb/s over {}",
            hit.word(1)?,
            link(hit.text(2)?),
            hit.word(3)?,
            hit.word(4)?,
            link(hit.text(5)?)
        ),
    ))
}

fn registration(bytes: Option<u64>) -> Option<LogEvent> {
    let event = LogEvent::topic(Topic::Registration, "");
    Some(match bytes {
        Some(bytes) => event.because(format!(
            "Its {bytes} bytes take {} translation (MTT) entries of 4 KiB.",
            bytes.div_ceil(hw_defs::hcr::PAGE_BYTES)
        )),
        None => event,
    })
}
