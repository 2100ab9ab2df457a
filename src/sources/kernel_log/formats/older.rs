//! What `ib_mthca` and the mlx4 drivers print, from Linux 2.6.11 on.

use hw_defs::adapters::Family;
use hw_defs::mlx5::CqeSyndrome;
use hw_defs::{hcr, mlx4, mthca};

use super::{Hit, LogFormat, Scope};
use crate::observation::{
    Command, CommandFailure, ErrorCompletion, Health, Logged, Observation, Stage, Stall, Topic,
};
use crate::results::{IcmTable, IrqMode};
use crate::sources::kernel_log::event::{Learned, LogEvent};

const BOTH: Scope = Scope::Older;
const MTHCA: Scope = Scope::Of(Family::Mthca);
const MLX4: Scope = Scope::Of(Family::Mlx4);
/// What old mthca prints as the status of a command that never ran.
const NO_STATUS: u8 = 0xff;

#[rustfmt::skip]
pub(super) const FORMATS: &[LogFormat] = &[
    // Bring-up and its debug output.
    (BOTH, r"^initializing (?:[\w\s/().-]{0,100}?\()?(?<device>{a})", |_| Some(LogEvent::Probe)),
    (MLX4, r"fw version (\d+\.\d+\.\d+) \(cmd intf rev {d}\), max commands {d}", |hit| {
        let commands = format!("interface revision {}, at most {} at a time", hit.word(2)?, hit.word(3)?);
        Some(LogEvent::Learned(Learned::Interface(hit.word(1)?.to_owned(), commands)))
    }),
    (MTHCA, r"fw version ([0-9a-f]{4})([0-9a-f]{4})([0-9a-f]{4}), max commands {d}", |hit| {
        let version = format!("{}.{}.{}", hit.hex::<u16>(1)?, hit.hex::<u16>(2)?, hit.hex::<u16>(3)?);
        Some(LogEvent::Learned(Learned::Interface(version, format!("at most {} at a time", hit.word(4)?))))
    }),
    (MTHCA, r"hca fw version (\d+\.\d+\.\d+) is old \((\d+\.\d+\.\d+) is current", |hit| {
        Some(LogEvent::topic(Topic::OldFirmware, format!("{} is older than {}", hit.word(1)?, hit.word(2)?)))
    }),
    (MLX4, r"running in (master|slave) mode", |hit| Some(LogEvent::fact("SR-IOV", format!("{} mode", hit.word(1)?)))),
    (MLX4, r"multiple pfs not yet supported", |_| Some(LogEvent::topic(Topic::OwnershipTaken, ""))),
    (MLX4, r"failed to obtain ownership bit", |hit| hit.step(None, None)),
    (BOTH, r"catastrophic error buffer at", |_| Some(LogEvent::Routine)),
    (BOTH, r"mapped {d} chunks/{d} kb for (fw|icm aux)", |hit| {
        let names = match hit.word(3)? {
            "fw" => ["firmware area", "firmware chunks"],
            _ => ["auxiliary memory", "auxiliary chunks"],
        };
        Some(LogEvent::Learned(Learned::Area { names, chunks: hit.number(1)?, kibibytes: hit.number(2)? }))
    }),
    (BOTH, r"hca context memory: reserving {d} kb|hca memory: allocated {d} kb", |hit| {
        Some(LogEvent::fact("context memory", format!("{} KB", hit.word(1).or(hit.word(2))?)))
    }),
    (MTHCA, r"hca memory size {d} kb \(start {x}", |hit| {
        Some(LogEvent::fact("memory on the card", format!("{} KB at {:#x}", hit.word(1)?, hit.hex::<u64>(2)?)))
    }),
    (MTHCA, r"profile \[? (\d+) \]?-- (\d+)/ (\d+)[^0-9]{0,4}0x {x} \(size 0x {x}\)", |hit| {
        table(hit, mthca::Resource(hit.number(2)?).name().unwrap_or("unknown"))
    }),
    (MLX4, r"profile \[? (\d+) \]? \( (\w+)\): 2\^(\d+) entries[^0-9]{0,4}0x {x}, size 0x {x}", |hit| {
        table(hit, mlx4::Resource::from_name(hit.word(2)?)?.name()?)
    }),
    (BOTH, r"nop command irq test passed", |_| Some(LogEvent::Learned(Learned::NopPassed))),

    // The interrupt test.
    (BOTH, r"nop command failed to generate (msi-x )?interrupt \(?irq {d}\)(, aborting)?", |hit| {
        // mthca's first attempt names no mode; only the last one aborts.
        let mode = if hit.has(1) || !hit.has(3) { IrqMode::Msix } else { IrqMode::Intx };
        Some(LogEvent::NopFailed(mode, hit.number(2)?))
    }),
    (BOTH, r"bios or acpi interrupt routing problem", |_| Some(LogEvent::Detail)),

    // Commands.
    (Scope::Implies(Family::Mlx4), r"command 0x{x} failed: fw status={x}", |hit| refused(hit, hit.opcode(1)?, hit.hex(2)?)),
    (MTHCA, r"sys_en ddr error:", |hit| {
        Some(refused(hit, hit.command("SYS_EN")?, hcr::Status::DDR_MEM_ERR.0)?.because(format!("The log says: {}", hit.quote())))
    }),
    (MTHCA, r"command ([0-9a-f]+) completed with status {x}", |hit| refused(hit, hit.opcode(1)?, hit.hex(2)?)),
    (BOTH, r"\b(\w+)\s(?:command )?(?:for [\w\s]{1,20} )?returned status {x}", |hit| refused(hit, named(hit, 1)?, hit.hex(2)?)),
    (Scope::Implies(Family::Mlx4), r"command 0x{x} timed out \(go bit", |hit| {
        Some(LogEvent::seen(Observation::CommandTimedOut(Stall::of(hit.opcode(1)?))))
    }),
    (MLX4, r"communication channel command 0x\w+ \(op={x}\) timed out", |hit| {
        let relayed = "A virtual function sends it through the physical function's driver, which did not answer.";
        Some(LogEvent::seen(Observation::CommandTimedOut(Stall::of(hit.opcode(1)?))).because(relayed))
    }),
    (MLX4, r"could not post command 0x{x}: ret={d}", |hit| hit.step(hit.opcode(1), hit.errno(2))),
    (MLX4, r"vhcr command: 0x{x} slave: \d+ failed with error: {d}, status \d+", |hit| hit.step(hit.opcode(1), hit.errno(2))),
    (MLX4, r"unsupported command interface revision {d}", |hit| match hit.number(1)? {
        0_u16 => Some(
            LogEvent::seen(Observation::MailboxUntouched(hit.command("QUERY_FW")?))
                .because("The driver read command interface revision 0, which no firmware reports."),
        ),
        _ => hit.exit(Stage::CommandInterface, true),
    }),
    (MLX4, r"installed fw version is|this driver version supports only", |_| Some(LogEvent::Detail)),
    (BOTH, r"\b(\w+_\w+)\s(?:command )?(?:for [\w\s]{1,20} )?(?:failed|returned|returns)(?: for [\d/]+)?(?:,? (?:return code )?\(?{d}\)?)?(, aborting)?", |hit| {
        let command = Some(named(hit, 1)?);
        if hit.has(3) { hit.fatal_step(command, hit.errno(2)) } else { hit.step(command, hit.errno(2)) }
    }),
    (MTHCA, r"modify qp \d->\d returned {d}", |hit| hit.step(None, hit.errno(1))),

    // Errors of the card as a whole.
    (MLX4, r"internal error detected, restarting device|device is going to be reset|mlx4_ib_handle_catas_error[\w\s:]{0,45}(?:started|ended)|cmd_pending failed|failed adding irq rmap|mlx4_pci_slot_reset was called|modify qp \w+ to reset failed|failed to close slave function|communication channel (?:is not idle|is offline|command 0x\w+ timed out)", |hit| {
        hit.step(None, None)
    }),
    (MLX4, r"mlx4_pci_err_detected was called", |_| {
        Some(LogEvent::logged(Logged::PcieError { kind: "the kernel began a recovery", corrected: false }))
    }),
    (MLX4, r"mlx4_restart_one was ended, ret={d}", |hit| match hit.errno(1) {
        None => Some(LogEvent::Routine),
        errno => hit.fatal_step(None, errno),
    }),
    (MLX4, r"fail to reset hca|failed to (?:initialize slave|obtain slave caps)", |hit| hit.fatal_step(None, None)),
    (MLX4, r"pci can't be accessed to read vendor id", |_| Some(LogEvent::seen(Observation::Unhealthy { health: Health::Gone, during: None }))),
    (BOTH, r"internal error (?:mark was )?detected|catastrophic error detected", |_| Some(LogEvent::ErrorBuffer)),
    (BOTH, r"buf \[?[0-9a-f]{2}\]?: ([0-9a-f]{8})", |hit| Some(LogEvent::ErrorWord(hit.hex(1)?))),
    (BOTH, r"did not come back after reset|couldn't access hca after reset|failed to obtain hw semaphore", |_| {
        Some(LogEvent::topic(Topic::NoReturnFromReset, ""))
    }),
    (BOTH, r"profile requires {x} bytes; won't fit in {x} bytes", |hit| {
        Some(LogEvent::topic(Topic::ProfileTooLarge, format!("it needs {:#x} bytes of {:#x}", hit.hex::<u64>(1)?, hit.hex::<u64>(2)?)))
    }),
    (MLX4, r"temperature threshold was reached! threshold: {d} celsius degrees; current temperature: {d}", |hit| {
        Some(LogEvent::topic(Topic::Temperature, format!("of {} C, against a threshold of {} C", hit.word(2)?, hit.word(1)?)))
    }),
    (MLX4, r"bad cable detected on port \d+|unsupported cable detected", |hit| Some(LogEvent::topic(Topic::Cable, hit.word(0)?))),
    (MLX4, r"pcie link (?:speed|width) is ([\w./]+), device supports ([\w./]+)", |hit| {
        (hit.word(1)? != hit.word(2)?).then_some(())?;
        Some(LogEvent::topic(Topic::NarrowLink, format!("{} of a possible {}", hit.text(1)?, hit.text(2)?)))
    }),

    // Queues.
    (Scope::Any, r"completion event for bogus cq 0{8}\b", |_| Some(LogEvent::topic(Topic::EmptyEvent, ""))),
    (Scope::Adapter, r"(?:completion|async) event (?:\d+ )?for bogus (?:cq|qp|srq) \w+", |hit| hit.step(None, None)),
    (BOTH, r"(eq|cq) overrun on [ec]qn", |hit| {
        Some(LogEvent::topic(Topic::QueueOverrun, if hit.word(1)? == "eq" { "An event queue" } else { "A completion queue" }))
    }),
    (MLX4, r"cqe (?:completed in )?error - (?:cqn 0x\w+, ci 0x\w+, )?vendor syndrome?: 0x{x} syndrome?: 0x{x}", |hit| {
        completion(ErrorCompletion::of_syndrome(hit.hex(2)?, hit.hex(1)))
    }),
    (MLX4, r"cqe completed in error - vendor syndrome?: {d} syndrome?: {d}", |hit| {
        completion(ErrorCompletion::of_syndrome(hit.number(2)?, hit.number(1)))
    }),
    (Scope::Implies(Family::Mlx4), r"local qp operation err \(qpn {x}, wqe index \w+, vendor syndrome {x}", |hit| {
        qp_operation_error(hit.hex(1), hit.hex(2))
    }),
    (Scope::Implies(Family::Mthca), r"local qp operation err \(qpn {x}, wqe @", |hit| {
        qp_operation_error(hit.hex(1), None)
    }),
    (MLX4, r"related wqe - |scheduling port restart", |_| Some(LogEvent::Detail)),
];

fn completion(error: ErrorCompletion) -> Option<LogEvent> {
    Some(LogEvent::logged(Logged::Completion(error)))
}

fn qp_operation_error(qpn: Option<u32>, vendor: Option<u32>) -> Option<LogEvent> {
    completion(ErrorCompletion {
        qpn,
        ..ErrorCompletion::of_syndrome(CqeSyndrome::LOCAL_QP_OP_ERR.0, vendor)
    })
}

/// The command that a group names, perhaps after its function in the driver.
fn named(hit: &Hit<'_>, group: usize) -> Option<Command> {
    let name = hit.word(group)?;
    let bare = ["mthca_", "mlx4_cmd_", "mlx4_"].iter().find_map(|prefix| name.strip_prefix(prefix));
    hit.command(bare.unwrap_or(name)).filter(|_| name.contains('_'))
}

fn refused(hit: &Hit<'_>, command: Command, status: u8) -> Option<LogEvent> {
    match hcr::Status(status) {
        // A card without memory of its own answers ENABLE_LAM so.
        hcr::Status::OK | hcr::Status::LAM_NOT_PRE => Some(LogEvent::Routine),
        hcr::Status(NO_STATUS) => hit.step(None, None),
        _ => Some(LogEvent::seen(Observation::CommandFailed(CommandFailure {
            command,
            modifier: None,
            status,
            syndrome: None,
            delivery_status: 0,
        }))),
    }
}

/// A row of the profile: its place, its resource, the log of its count, its offset and its size.
fn table(hit: &Hit<'_>, name: &str) -> Option<LogEvent> {
    let (entries, bytes) = (1_u64.checked_shl(hit.number(3)?)?, hit.hex(5)?);
    let table = IcmTable {
        name: name.to_ascii_lowercase(),
        offset: hit.hex(4)?,
        bytes,
        entries,
        entry_bytes: bytes / entries,
    };
    Some(LogEvent::Learned(Learned::Table(table)))
}
