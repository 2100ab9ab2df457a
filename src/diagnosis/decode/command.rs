//! Rules for a command that firmware refused, or that never reached it.

use hw_defs::adapters::Family;
use hw_defs::{hcr, mlx5};

use crate::diagnosis::{Context, Source, catalogue};
use crate::observation::{Command, CommandFailure, Complaint};
use crate::results::{Finding, Severity};

/// The vendor's table is not public. These are the syndromes on which something has been published.
const KNOWN_SYNDROMES: [(mlx5::Opcode, u32, &str); 2] = [
    (
        mlx5::Opcode::CREATE_MKEY,
        0x18af6,
        "means more memory regions than the card allows (vendor support, in openucx/ucx issue 6264)",
    ),
    (
        mlx5::Opcode::CREATE_MKEY,
        0x59c8a4,
        "has no public definition; it was seen when MKeys ran out (openucx/ucx issue 6264)",
    ),
];

pub(in crate::diagnosis) fn command_failed(
    failure: &CommandFailure,
    context: &Context<'_>,
) -> Finding {
    let command = failure.command;
    if failure.delivery_status != 0 {
        return undelivered(failure, context);
    }
    let complaint = Complaint::of(command.family, failure.status);
    // A live run knows how many keys it holds, and judges a limit by that.
    if context.source == Source::Log && complaint == Complaint::Exhausted && creates_a_key(command)
    {
        return out_of_keys(failure, context);
    }
    let syndrome = failure.syndrome.map(|value| format!(", syndrome {value:#x}"));
    let finding = catalogue::CMD_FAILED.finding(format!(
        "Firmware refused {command}: {}{}",
        status(command.family, failure.status),
        syndrome.unwrap_or_default()
    ));
    let finding = with_numbers(finding, failure)
        .evidence("Firmware read the command and answered it, so the card is alive.");
    match context.source {
        Source::Live if context.run.raw_command == Some(command) => {
            let finding = match complaint {
                Complaint::Input | Complaint::State | Complaint::Object => finding
                    .suspect("The command, as it was given, does not suit this firmware or the state that the card is in. Each run starts from a reset, so no object of an earlier run exists.")
                    .next("Compare the input with the command's layout; `-vv` shows the bytes that were sent."),
                _ => with_suspects(finding, complaint),
            };
            finding.next(format!("If it should have worked, {}.", context.record()))
        }
        Source::Live => with_suspects(finding, complaint)
            .next(format!("First {}.", context.record()))
            .next("Power-cycle the card, or try another firmware version."),
        Source::Log if complaint == Complaint::Exhausted && command.name() == Some("ALLOC_UAR") => {
            out_of_uars(finding)
        }
        Source::Log => with_log_advice(with_suspects(finding, complaint), complaint, context),
    }
}

fn out_of_uars(finding: Finding) -> Finding {
    finding
        .suspect("The BAR has no doorbell page (UAR) left: each process that opens the device takes several.")
        .suspect("Firmware gives this status for another check, and nothing is used up.")
        .next("`rdma resource show ctx` counts the open contexts; try with fewer processes.")
        .next("For a larger BAR, raise PF_LOG_BAR_SIZE (for a virtual function VF_LOG_BAR_SIZE) with mlxconfig or mstconfig, and reboot.")
}

/// A card that turns a request down works as designed, so only some statuses call for a test of it.
fn with_log_advice(finding: Finding, complaint: Complaint, context: &Context<'_>) -> Finding {
    match complaint {
        Complaint::Unsupported | Complaint::Input => finding
            .next("Find out what changed: if an earlier kernel or application worked with this firmware, the request is new.")
            .next("`mstconfig query` on the card shows whether firmware's settings allow the feature; newer firmware may have it."),
        Complaint::Object => finding
            .next("Look for an earlier failure, or a killed process, that left the object in that state; `rdma resource show` lists what is live."),
        Complaint::Exhausted => finding
            .next("`rdma resource show` counts the objects in use, and `ibv_devinfo -v` has this function's limits."),
        _ => finding.next(context.resetting(format!(
            "`hcadiag check {}` brings the card up without the kernel's driver: if that passes, look at the driver or at what it asked for.",
            context.argument()
        ))),
    }
}

pub(in crate::diagnosis) fn register_refused(failure: &CommandFailure) -> Finding {
    let finding = catalogue::CMD_FAILED.finding(format!(
        "Firmware declined to read a register ({}): {}",
        failure.command,
        status(failure.command.family, failure.status)
    ));
    with_numbers(finding, failure)
        .severity(Severity::Note)
        .evidence("Firmware answered, nothing was changed, and the driver went on: the card works.")
        .suspect("A monitoring tool, such as node_exporter, ethtool or sensors, reads counters that this function may not see or does not have.")
        .next("Nothing needs repair. The pid in the message names the reader; to quiet the log, leave this function out of its monitoring.")
}

/// `refusal` is what would have been said of the card, had the user not sent `after`.
pub(in crate::diagnosis) fn left_to_reset(after: Command, refusal: &Finding) -> Finding {
    catalogue::CMD_LEFT_TO_RESET
        .finding(format!("Teardown could not undo all that was left after {after}"))
        .evidence(format!("{}.", refusal.summary))
        .evidence(format!("hcadiag does not know what {after} changes, so this is not held against firmware. The next reset undoes the rest."))
}

/// An mlx5 refusal from a kernel that does not print the command.
pub(in crate::diagnosis) fn unnamed_refusal(
    code: u8,
    syndrome: u32,
    context: &Context<'_>,
) -> Finding {
    let finding = catalogue::CMD_FAILED
        .finding(format!(
            "Firmware refused a command: {}, syndrome {syndrome:#x}",
            status(Family::Mlx5, code)
        ))
        .evidence("This kernel does not print the opcode, and no later line gives it away.")
        .evidence(format!("Syndrome {syndrome:#x} is unknown without its command."));
    let complaint = Complaint::of(Family::Mlx5, code);
    let finding = with_suspects(finding, complaint).next(
        "A newer kernel names the command, and so does the driver's debug output (`dyndbg`).",
    );
    with_log_advice(finding, complaint, context)
}

/// Such as "bad parameter (status 0x3)".
fn status(family: Family, status: u8) -> String {
    match status_names(family, status) {
        Some((_, meaning)) => format!("{meaning} (status {status:#x})"),
        None => format!("unknown status {status:#x}"),
    }
}

fn status_names(family: Family, status: u8) -> Option<(&'static str, &'static str)> {
    match family {
        Family::Mlx5 => mlx5::Status(status).name().zip(mlx5::Status(status).meaning()),
        Family::Mthca | Family::Mlx4 => {
            hcr::Status(status).name().zip(hcr::Status(status).meaning())
        }
    }
}

fn with_numbers(finding: Finding, failure: &CommandFailure) -> Finding {
    let CommandFailure { command, status, .. } = *failure;
    let mut finding = finding.evidence(command.described());
    if let Some(modifier) = failure.modifier {
        finding = finding.evidence(format!("Its opcode modifier was {modifier:#x}."));
        finding.evidence.extend(capabilities_asked_for(command, modifier));
    }
    if command.name() == Some("SET_PORT") && hcr::Status(status) == hcr::Status::BAD_SIZE {
        finding = finding.evidence("Linux expects BAD_SIZE from a ConnectX-2 when it sets an InfiniBand port up, and newer kernels no longer print it.");
    }
    finding = finding.evidence(match status_names(command.family, status) {
        Some((name, meaning)) => format!("Status {status:#x} is {name}: {meaning}."),
        None => format!("Status {status:#x} is unknown: Linux has no name for it."),
    });
    finding.evidence.extend(known_of_syndrome(failure));
    finding
}

fn capabilities_asked_for(command: Command, modifier: u16) -> Option<String> {
    let group = mlx5::CapabilityType(modifier >> 1).meaning()?;
    matches!(command.name()?, "QUERY_HCA_CAP" | "SET_HCA_CAP")
        .then(|| format!("That selects the group of capabilities \"{group}\"."))
}

/// What is known of a refusal's syndrome, if it has one.
pub(in crate::diagnosis) fn known_of_syndrome(failure: &CommandFailure) -> Option<String> {
    let syndrome = failure.syndrome?;
    let known = KNOWN_SYNDROMES
        .iter()
        .find(|&&(opcode, value, _)| (opcode.0, value) == (failure.command.opcode, syndrome));
    Some(match known {
        Some((.., known)) => format!("Syndrome {syndrome:#x} {known}."),
        None => format!(
            "Syndrome {syndrome:#x} is unknown: it names the check that failed, in a table that only the vendor has."
        ),
    })
}

fn with_suspects(finding: Finding, complaint: Complaint) -> Finding {
    let suspects: &[&str] = match complaint {
        Complaint::Internal => &[
            "Firmware failed while it ran the command.",
            "The card could not read or write the command's memory.",
        ],
        Complaint::Unsupported => {
            &["This firmware, or this function with its privileges, does not have the command."]
        }
        Complaint::Input => &[
            "The driver asks for something that this firmware, as configured, does not support.",
            "The driver and firmware disagree on a layout or a capability.",
        ],
        Complaint::State => &[
            "Firmware kept state from an earlier driver, or is being reset.",
            "An earlier step of the bring-up did not take effect.",
        ],
        Complaint::Object => &[
            "The object that it names is missing, still in use, or in another state than the driver believes.",
            "An earlier failure left the driver and firmware out of step.",
        ],
        Complaint::Exhausted => &[
            "The resource is used up, by this function or by others of the card.",
            "Firmware's configuration allows this function less than was asked for.",
            "Firmware gives this status for another check, and nothing is used up.",
        ],
        Complaint::Flash => &["The firmware image in flash is damaged."],
        Complaint::CardMemory => &["The memory on the card is faulty or badly seated."],
        Complaint::Icm => &["Context memory (ICM) is not mapped where firmware needs it."],
        Complaint::Other => &[],
    };
    suspects.iter().fold(finding, |finding, &cause| finding.suspect(cause))
}

fn creates_a_key(command: Command) -> bool {
    matches!(command.name(), Some("CREATE_MKEY" | "SW2HW_MPT"))
}

fn out_of_keys(failure: &CommandFailure, context: &Context<'_>) -> Finding {
    let (command, device) = (failure.command, context.argument());
    let kind = if command.family == Family::Mlx5 { " --kind cache" } else { "" };
    let finding = catalogue::MKEY_LIMIT.finding(format!(
        "Firmware has no room for another MKey: it refused {command} with {}",
        status(command.family, failure.status)
    ));
    with_numbers(finding, failure)
        .evidence("The refusal is firmware's, not the host's. The log does not show how many keys were live.")
        .suspect("Software holds that many keys: a registration cache without a bound, or the kernel's own key cache.")
        .suspect("Firmware was denied the pages in which it keeps keys.")
        .suspect("Firmware leaks keys that were destroyed.")
        .next("`rdma resource show` counts the live regions. If they are many, bound the application's registration cache; for UCX that is UCX_IB_RCACHE_MAX_REGIONS.")
        .next(context.resetting(format!("`hcadiag mkey fill {device}{kind}` finds how many keys really fit.")))
        .next(context.resetting(format!("`hcadiag mkey churn {device}{kind}` shows whether firmware leaks them.")))
}

fn undelivered(failure: &CommandFailure, context: &Context<'_>) -> Finding {
    let (command, code) = (failure.command, failure.delivery_status);
    let delivery = mlx5::DeliveryStatus(code);
    let reason = match delivery.name().zip(delivery.meaning()) {
        Some((name, meaning)) => format!("{meaning} (delivery status {code:#x}, {name})"),
        None => format!("unknown delivery status {code:#x}"),
    };
    let finding = catalogue::CMD_FAILED
        .finding(format!("The card did not accept {command}: {reason}"))
        .evidence(command.described())
        .evidence(
            "The card handed the entry back without running it, so there is no status or syndrome.",
        );
    let finding = match delivery {
        mlx5::DeliveryStatus::FW_ERR => finding.suspect("Firmware has failed."),
        _ => finding
            .suspect("The entry or its mailboxes were corrupted on their way to the card.")
            .suspect("The driver built the entry wrongly for this firmware."),
    };
    let verbose = context.again(|flags| flags.switch("-vv", true));
    finding.next(format!("{verbose} shows the bytes of every command."))
}
