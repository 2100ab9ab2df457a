//! What `mlx5_core`, `mlx5_ib` and the libraries above them print, from Linux 3.11 on.

use std::time::Duration;

use hw_defs::adapters::Family;
use hw_defs::mlx5::HealthSyndrome;

use super::{Hit, LogFormat, Scope};
use crate::observation::{
    Command, CommandFailure, ErrorCompletion, IrqProblem, Limit, Logged, Observation, Route, Stage,
    Stall, Topic, Undelivered, WcStatus,
};
use crate::results::IrqMode;
use crate::sources::kernel_log::event::{HealthLine, Learned, LogEvent};

const OWN: Scope = Scope::Of(Family::Mlx5);
const ANYWHERE: Scope = Scope::Implies(Family::Mlx5);
/// Linux's deadline for a command, unless firmware asks for another.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

#[rustfmt::skip]
pub(super) const FORMATS: &[LogFormat] = &[
    // Commands.
    (ANYWHERE, r"\w* \(0x{x}\),? (?:op_mod \({x}\) )?(?:uid \(\d+\) )?failed, status [a-z\s()]*\({x}\), syndrome \(?{x}\)?(?:, err \({d}\))?", refused),
    (ANYWHERE, r"command failed, status [a-z\s()]*\({x}\), syndrome {x}", |hit| {
        Some(LogEvent::logged(Logged::UnnamedRefusal { status: hit.hex(1)?, syndrome: hit.hex(2)? }))
    }),
    (OWN, r"\w* \(0x{x}\) (?:async, )?recovered after timeout", recovered),
    (OWN, r"\w* \(0x{x}\) no done completion", |hit| {
        let mut stall = Stall::of(hit.opcode(1)?);
        stall.progress.event_written = Some(false);
        Some(LogEvent::seen(Observation::CommandTimedOut(stall)))
    }),
    (ANYWHERE, r"\w* \(0x{x}\) (?:async, )?timeout\. will cause a leak", |hit| {
        Some(LogEvent::seen(Observation::CommandTimedOut(Stall::of(hit.opcode(1)?))))
    }),
    (OWN, r"\w* \(0x{x}\) (?:canceled on out of queue timeout|time(?:d out|out) while waiting for (?:a slot|command semaphore))", |hit| {
        let queued = "It never reached the card: earlier commands held every slot.";
        Some(LogEvent::seen(Observation::CommandTimedOut(Stall::of(hit.opcode(1)?))).because(queued))
    }),
    (OWN, r"command completion arrived after timeout", |hit| hit.step(None, None)),
    (OWN, r"driver cmdif rev \(\d+\) differs from firmware's \({d}\)", |hit| match hit.number(1)? {
        u16::MAX => health(HealthLine::AllOnes),
        _ => hit.exit(Stage::CommandInterface, true),
    }),
    (OWN, r"query_mcia_reg failed|mlx5_query_module_eeprom\w* failed", |_| Some(LogEvent::topic(Topic::ModuleUnreadable, ""))),
    (ANYWHERE, r"mlx5_cmd_\w+: {d} callbacks suppressed", |hit| Some(LogEvent::Suppressed(hit.number(1)?))),

    // Bring-up.
    (OWN, r"firmware version: (\d+\.\d+\.\d+)", |hit| match hit.word(1)? {
        "65535.65535.65535" => health(HealthLine::AllOnes),
        version => Some(LogEvent::Learned(Learned::Firmware(version.to_owned()))),
    }),
    (OWN, r"waiting for fw [a-z-]+, timeout abort in \d+ s(?: \({x}\))?", |hit| Some(LogEvent::Initializing(hit.hex(1)))),
    (OWN, r"firmware over \d+ ms in [a-z-]+ state", |_| Some(LogEvent::InitTimedOut)),
    (OWN, r"(?:mlx5_\w+|init_one|load_one) failed with error code:? {d}|mlx5_(?:init_one|mdev_init on|function_enable) err={d}", |hit| {
        hit.fatal_step(None, hit.errno(1).or(hit.errno(2)))
    }),
    (OWN, r"(?:(enable hca|init hca|query hca|set_hca_cap|handle_hca_cap\w*|tear_down_hca|query board id|set_hca_ctrl) failed|failed (?:to )?(set issi|query issi|allocating uar|allocating bfreg))(?:,? (?:err \()?{d})?", |hit| {
        hit.fatal_step(command_of_step(hit, hit.word(1).or(hit.word(2))?), hit.errno(3))
    }),
    (OWN, r"failed to create (?:\w+ )?eqs?\b(?: {d})?", |hit| hit.fatal_step(None, hit.errno(1))),
    (OWN, r"health recovery flow aborted", |hit| hit.fatal_step(None, None)),

    // Pages and keys.
    (OWN, r"failed to allocate page\b|failed dma mapping page|page notify failed", |_| {
        Some(LogEvent::topic(Topic::PagesRefused, ""))
    }),
    (OWN, r"fw did not return all pages|timeout reclaiming (?:ec |external host )?(?:vfs|pf) pages|aborting while there are \d+ pending pages|fw returned \d+, driver asked \d+", |_| {
        Some(LogEvent::topic(Topic::PagesKept, ""))
    }),
    (ANYWHERE, r"async reg mr failed\. status {d}", |hit| hit.step(hit.command("CREATE_MKEY"), hit.errno(1))),
    (OWN, r"create mkey failed(?: {d})?|add keys command failed, err {d}|reg umr failed \(\d+\)", |hit| {
        hit.step(None, hit.errno(1).or(hit.errno(2)))
    }),

    // Health. The first kernels print the buffer with no device's tag.
    (OWN, r"device's health compromised", |_| health(HealthLine::MissedCount)),
    (OWN, r"fatal error {d} detected", |hit| match hit.number(1)? {
        1 => health(HealthLine::AllOnes),
        2 => Some(LogEvent::logged(Logged::PcieError { kind: "the channel is offline", corrected: false })),
        3 => Some(LogEvent::topic(Topic::FunctionDisabled, "was disabled")),
        4 => Some(LogEvent::topic(Topic::FunctionDisabled, "is being reset by software")),
        5 => health(HealthLine::ResetRequest),
        _ => None,
    }),
    (OWN, r"pci slot is unavailable|pci reads still not working", |_| health(HealthLine::AllOnes)),
    (OWN, r"firmware is not responsive \(|pci link not ready \(", |_| Some(LogEvent::topic(Topic::NoReturnFromReset, ""))),
    (OWN, r"health issue observed, ([a-z\s]+),(?: severity \({d}\))?", |hit| {
        health(HealthLine::Headline { syndrome: syndrome_named(hit.word(1)?), severity: hit.number(2) })
    }),
    (ANYWHERE, r"assert_var \[{d}\] {x}", |hit| health(HealthLine::AssertVariable(hit.number(1)?, hit.hex(2)?))),
    (ANYWHERE, r"assert_exit_ptr {x}", |hit| health(HealthLine::ExitPointer(hit.hex(1)?))),
    (ANYWHERE, r"assert_callra {x}", |hit| health(HealthLine::ReturnAddress(hit.hex(1)?))),
    (OWN, r"^fw_ver (\d+\.\d+\.\d+)", |hit| health(HealthLine::Firmware(hit.word(1)?.to_owned()))),
    (OWN, r"^(?:raw )?fw_ver 0x", |_| Some(LogEvent::Routine)),
    (OWN, r"^time {d}", |hit| health(HealthLine::Time(hit.number(1)?))),
    (OWN, r"^hw_id {x}", |hit| health(HealthLine::HardwareId(hit.hex(1)?))),
    (OWN, r"^rfr {d}", |hit| health(HealthLine::ResetRequired(hit.number::<u8>(1)? != 0))),
    (OWN, r"^crr \d", |_| Some(LogEvent::Routine)),
    (OWN, r"^severity {d}", |hit| health(HealthLine::Severity(hit.number(1)?))),
    (ANYWHERE, r"^irisc_index {d}", |hit| health(HealthLine::Processor(hit.number(1)?))),
    (ANYWHERE, r"^synd 0x{x}", |hit| health(HealthLine::Syndrome(hit.hex(1)?))),
    // As `devlink health diagnose` prints it.
    (ANYWHERE, r"^syndrome: {d} description:", |hit| health(HealthLine::Syndrome(hit.number(1)?))),
    (ANYWHERE, r"^ext_syn[dc] {x}", |hit| health(HealthLine::ExtendedSyndrome(hit.hex(1)?))),
    (OWN, r"handling bad device here|expected to see disabled nic[a-z\s]*|driver is in error state|starting (?:health recovery flow|teardown)|nic ifc still \d+ after \d+ms|issuing fw reset|pci channel offline|mlx5_pci_err_detected[a-z\s]*|teardown with (?:force|fast) mode failed|failed to destroy (?:a previously created eq|\w+ eq)|wait vital failed|health works are not permitted|drop new reset work", |hit| {
        hit.step(None, None)
    }),

    // Surroundings.
    (OWN, r"high temperature on sensors with bit set ((?:0x)?[0-9a-f]+ (?:0x)?[0-9a-f]+)", |hit| {
        Some(LogEvent::topic(Topic::Temperature, format!("on the sensors with bits {}", hit.word(1)?)))
    }),
    (OWN, r"insufficient power on the pcie slot \({d} w\)", |hit| Some(LogEvent::topic(Topic::SlotPower, format!("{}W", hit.word(1)?)))),
    (OWN, r"advertised sufficient power \({d} w\)", |hit| Some(LogEvent::fact("slot power", format!("sufficient ({}W)", hit.word(1)?)))),
    (OWN, r"port module event \[error\]: (module \d+), cable error, ([\w\s/()-]{1,60})", |hit| {
        Some(LogEvent::topic(Topic::Cable, format!("{}: {}", hit.word(1)?, hit.text(2)?)))
    }),
    (OWN, r"port module event: module \d+, cable (plugged|unplugged)", |hit| Some(LogEvent::fact("cable", hit.word(1)?))),
    (OWN, r"recovered {d} eqes on eq 0x", |hit| (hit.number::<u64>(1)? > 0).then(|| LogEvent::topic(Topic::MissedCompletions, ""))),
    (OWN, r"^eq 0x\w+: cons=|^tx timeout on queue", |_| Some(LogEvent::Detail)),
    (OWN, r"cq error on cqn 0x\w+, syndrome {x}", |hit| match hit.hex(1)? {
        1_u8 => Some(LogEvent::topic(Topic::QueueOverrun, "A completion queue")),
        _ => hit.step(None, None),
    }),

    // Error completions.
    (ANYWHERE, r"error cqe on cqn 0x\w+, ci 0x\w+, s?qn {x},(?: opcode 0x\w+,)? syndrome {x}, vendor syndrome {x}", |hit| {
        Some(LogEvent::CqeHeader(Some(ErrorCompletion { qpn: hit.hex(1), ..ErrorCompletion::of_syndrome(hit.hex(2)?, hit.hex(3)) })))
    }),
    (OWN, r"wc error: {d}, message:", |hit| Some(LogEvent::CqeHeader(Some(ErrorCompletion::of_status(WcStatus(hit.number(1)?), None))))),
    (ANYWHERE, r"dump error cqe|got completion with error", |_| Some(LogEvent::CqeHeader(None))),
    (OWN, r"^(?:requestor|responder) error cqe on|^syndrome 0x\w+, vendor syndrome", |_| Some(LogEvent::Detail)),
];

fn health(line: HealthLine) -> Option<LogEvent> {
    Some(LogEvent::Health(line))
}

fn refused(hit: &Hit<'_>) -> Option<LogEvent> {
    let event = LogEvent::seen(Observation::CommandFailed(CommandFailure {
        command: hit.opcode(1)?,
        modifier: hit.hex(2),
        status: hit.hex(3)?,
        syndrome: Some(hit.hex(4)?),
        delivery_status: 0,
    }));
    Some(match hit.errno(5) {
        Some(errno) => event.because(format!("The driver returned {errno}.")),
        None => event,
    })
}

/// On a timeout Linux drains the event queue once, and says this if the completion was there.
fn recovered(hit: &Hit<'_>) -> Option<LogEvent> {
    Some(LogEvent::seen(Observation::Irq(IrqProblem::NotDelivered(Undelivered {
        routes: vec![Route { mode: IrqMode::Msix, vector: 0 }],
        command: hit.opcode(1)?,
        limit: Limit { used: COMMAND_TIMEOUT, linux: COMMAND_TIMEOUT },
        intermittent: false,
        pending: None,
        confirmed_by: None,
        working: Vec::new(),
    }))))
}

fn command_of_step(hit: &Hit<'_>, step: &str) -> Option<Command> {
    hit.command(match step.replace(' ', "").as_str() {
        "enablehca" => "ENABLE_HCA",
        "inithca" => "INIT_HCA",
        "queryhca" => "QUERY_HCA_CAP",
        "tear_down_hca" => "TEARDOWN_HCA",
        "queryboardid" => "QUERY_ADAPTER",
        "queryissi" => "QUERY_ISSI",
        "allocatinguar" | "allocatingbfreg" => "ALLOC_UAR",
        // The other steps send several commands.
        _ => return None,
    })
}

/// The words of `hsynd_str` in Linux's `health.c`.
fn syndrome_named(words: &str) -> Option<u8> {
    let syndrome = match words {
        "firmware internal error" => HealthSyndrome::FW_INTERNAL_ERR,
        "irisc not responding" => HealthSyndrome::DEAD_IRISC,
        "unrecoverable hardware error" => HealthSyndrome::HW_FATAL_ERR,
        "firmware crc error" => HealthSyndrome::FW_CRC_ERR,
        "icm fetch pci error" => HealthSyndrome::ICM_FETCH_PCI_ERR,
        "hw fatal error" => HealthSyndrome::ICM_PAGE_ERR,
        "icm fetch pci data poisoned error" => HealthSyndrome::ICM_PCI_POISONED_ERR,
        "async eq buffer overrun" => HealthSyndrome::ASYNCHRONOUS_EQ_BUF_OVERRUN,
        "eq error" => HealthSyndrome::EQ_IN_ERR,
        "invalid eq referenced" => HealthSyndrome::EQ_INV,
        "ffser error" => HealthSyndrome::FFSER_ERR,
        "high temperature" => HealthSyndrome::HIGH_TEMP_ERR,
        _ => return None,
    };
    Some(syndrome.0)
}
