//! What the rest of the kernel prints around an adapter.

use hw_defs::adapters::Family;

use super::{Hit, LogFormat, Scope, tone};
use crate::base::Errno;
use crate::observation::{CrashKind, FailedStep, Health, Logged, Observation, Stage, Topic};
use crate::sources::kernel_log::event::{Learned, LogEvent, Tone};
use crate::sources::kernel_log::message::family_of;

const ANY: Scope = Scope::Any;
const ADAPTER: Scope = Scope::Adapter;

#[rustfmt::skip]
pub(super) const FORMATS: &[LogFormat] = &[
    (ANY, r"linux version \d+\.\d+|^-- (?:boot [0-9a-f]{32}|reboot) --", |_| Some(LogEvent::Boot)),
    (ANY, r"^\[([0-9a-f]{4}):([0-9a-f]{4})\] type \w\w class 0xffffff", |hit| Some(LogEvent::BlankHeader { vendor: hit.hex(1)?, device: hit.hex(2)? })),
    (ADAPTER, r"^unknown header type 7f", |_| Some(LogEvent::Detail)),
    (ANY, r"^(?:aer: )?(?:device )?\[([0-9a-f]{4}):([0-9a-f]{4})\] (?:type \d|error status)", |hit| Some(LogEvent::Learned(Learned::Ids { vendor: hit.hex(1)?, device: hit.hex(2)? }))),
    (ANY, r"^pci bridge to \[bus {x}(?:-{x})?\]", |hit| Some(LogEvent::Learned(Learned::Buses(hit.hex(1)?, hit.hex(2).or(hit.hex(1))?)))),
    (ANY, r"(?:([\w-]+): )?probe (?:of (?<device>{a})|with driver ([\w-]+)) failed with error {d}", probe_failed),
    (ADAPTER, r"probe (?:of \S+|with driver \S+) failed with error {d}", |hit| hit.fatal_step(None, hit.errno(1))),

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
    (ANY, r"not ready \d+ms after ([a-z\s]+); waiting", |hit| Some(LogEvent::topic(Topic::SlowReset, format!(" ({})", hit.text(1)?)))),
    (Scope::Implies(Family::Mlx5), r"cx7-pcie-hotplug.{0,20}cable removal", |_| Some(LogEvent::topic(Topic::HotRemoved, ""))),
    (ADAPTER, r"([\d.]+) gb/s available pcie bandwidth, limited by ([\w\s./]+?) link at ({a}) \(capable of ([\d.]+) gb/s with ([\w\s./]+?) link", narrow_link),
    (ADAPTER, r"[\d.]+ gb/s available pcie bandwidth \(([\w\s./]+?) link", |hit| Some(LogEvent::fact("link", link(hit.text(1)?)))),
    (ADAPTER, r"missing (dcs|uar|registers bar)", |hit| {
        Some(LogEvent::topic(Topic::MissingBar, if hit.word(1)? == "uar" { "its doorbell pages (UAR, BAR 2)" } else { "its registers (BAR 0)" }))
    }),
    // The PCI core tries again with other windows, and the driver says so if a BAR stays missing.
    (ADAPTER, r"^(?:vf )?(?:bar \d+|rom)[^:]{0,80}: (?:no space for|failed to assign|can't (?:assign|claim))", |_| Some(LogEvent::Routine)),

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
    // The reset that mthca and mlx4 have of their own wipes the BARs, as it does in hcadiag's runs.
    (ANY, r"vfio_bar_restore: .{0,20}reset recovery - restoring bars", |_| Some(LogEvent::Routine)),
    (ANY, r"no irq handler for (?:vector|\d+\.\d+)", |_| Some(LogEvent::topic(Topic::StrayVector, ""))),
    (ANY, r"timed out waiting for pending transaction|cannot bind to pf with sr-iov enabled|vf token required to access device|no device request channel registered", |hit| {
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

    // The kernel on itself.
    (ANY, r"slab corruption|(?:redzone|poison|padding) overwritten|freepointer corrupt|list_(?:add|del) corruption|bad page state|(?:pagealloc|kfence): memory corruption|corrupted (?:page table|low memory)", |_| {
        Some(LogEvent::Crash(CrashKind::Corruption))
    }),
    (ANY, r"unable to handle (?:kernel|page fault)|kernel null pointer deref|kernel bug at|general protection fault[:,]|\boops: (?:[0-9a-f]{4}\b|kernel)|[a-z]: [0-9a-f]{4,16} \[#\d+\]", |_| Some(LogEvent::Crash(CrashKind::Oops))),
    (ANY, r"kernel panic - ", |_| Some(LogEvent::Panic)),
    (ANY, r"(invoked oom-killer)|page allocation failure", |hit| Some(LogEvent::NoMemory { is_killing: hit.has(1) })),
    (ANY, r"(\? )?\b(?:give_pages|(mlx4|mthca)_alloc_icm\w*)\+0x|workqueue: mlx5_page_allocator", |hit| {
        (!hit.has(1)).then(|| LogEvent::PagesFrame(hit.word(2).and_then(family_of).unwrap_or(Family::Mlx5)))
    }),
    (ANY, r"task \S+ blocked for more than|soft lockup - cpu", |_| Some(LogEvent::Crash(CrashKind::Hang))),
    (ANY, r"warning: (?:cpu: \d+ pid: \d+ at|at \S+\.[ch]:\d|\S+\.[ch]:\d+\sat\b)|bug: (?:kasan|kfence):", |_| Some(LogEvent::Crash(CrashKind::Warning))),
    (ANY, r"(\? )?[\w.]+\+0x\w+/0x\w+ \[(mlx[45]_\w+|ib_mthca|rdma_rxe)\b|:(mlx4_\w+|ib_mthca):\w+\+0x", |hit| {
        // A question mark is the kernel's doubt that the frame belongs to the trace.
        (!hit.has(1)).then(|| LogEvent::Frame(hit.word(2).or(hit.word(3)).and_then(family_of)))
    }),
    (ANY, r"drivers/\S*/(mlx[45]|mthca|rxe)/[\w/]+\.[ch]:\d", |hit| Some(LogEvent::Frame(family_of(hit.word(1)?)))),
    (ANY, r"\b(?:rdma_rxe|rxe\d+):.", |hit| {
        (tone::of(hit.words(), hit.message.level) == Tone::Failure).then(|| LogEvent::topic(Topic::SoftwareRoce, ""))
    }),
];

fn probe_failed(hit: &Hit<'_>) -> Option<LogEvent> {
    let errno = hit.errno(4);
    if errno == Some(Errno::EPROBE_DEFER) {
        return Some(LogEvent::Routine);
    }
    let driver = hit.word(1).or(hit.word(3)).unwrap_or(hit.driver());
    let text = format!("probe with driver {driver} failed");
    let stage = driver.starts_with("vfio").then_some(Stage::VfioProbe);
    Some(LogEvent::ProbeFailed(
        driver.to_owned(),
        FailedStep { text, stage, errno, fatal: true, ..FailedStep::default() },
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
