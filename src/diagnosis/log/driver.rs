//! Rules for what a kernel driver concluded, where it does not show what the card answered.

use hw_defs::adapters::Family;

use super::advice::{check, with_suspects};
use super::{errno, stages};
use crate::base::Errno;
use crate::diagnosis::{Context, catalogue};
use crate::observation::{AfterNop, Command, FailedStep, NopTest, Stage};
use crate::results::{Finding, Severity};

/// The statuses that mthca and mlx4 turn into each error: `*_status_to_errno` in their `cmd.c`.
const STATUSES_BEHIND: [(&str, &str); 10] = [
    ("EIO", "INTERNAL_ERR, and what mlx4 returns after a timeout"),
    ("EPERM", "BAD_OP"),
    ("EINVAL", "BAD_PARAM or BAD_QP_STATE"),
    ("ENXIO", "BAD_SYS_STATE"),
    ("EBADF", "BAD_RESOURCE, BAD_RES_STATE or BAD_INDEX"),
    ("ENOMEM", "EXCEED_LIM, DDR_MEM_ERR or BAD_SIZE, and a failed allocation on the host"),
    ("EFAULT", "BAD_NVMEM or BAD_SEG_PARAM"),
    ("ENFILE", "ICM_ERROR"),
    ("EBADMSG", "BAD_PKT"),
    ("EACCES", "MULTI_FUNC_REQ"),
];

pub(super) fn step_failed(step: &FailedStep, context: &Context<'_>) -> Finding {
    let errno = step.errno.map(|errno| format!(": {errno}")).unwrap_or_default();
    let reported = format!("\"{}\"{errno}", step.text);
    let finding = match (step.stage, step.command) {
        (Some(stage), _) => {
            let mut finding = stages::failed(stage, step.errno, &reported, context);
            let sends_commands =
                matches!(stage, Stage::Table | Stage::VfSetup | Stage::FirmwarePages);
            finding.evidence.extend(meaning(step).filter(|_| sends_commands).map(|it| it.0));
            finding
        }
        (None, Some(command)) if command.family != Family::Mlx5 => older_command(
            command, step.errno,
        )
        .next("Load the driver with `debug_level=1`, which prints the status of a refused command.")
        .next(check(context)),
        (None, command) => {
            let mut finding =
                catalogue::DRIVER_STEP_FAILED.finding(format!("The driver reports {reported}"));
            finding.evidence.extend(command.map(Command::described));
            by_errno(finding, step, context)
        }
    };
    finding.severity(if step.fatal { Severity::Error } else { Severity::Warning })
}

fn meaning(step: &FailedStep) -> Option<(String, errno::Meaning)> {
    let meaning = errno::meaning(step.errno?, step.family?)?;
    Some((format!("{} {}.", step.errno?.name()?, meaning.says), meaning))
}

fn by_errno(finding: Finding, step: &FailedStep, context: &Context<'_>) -> Finding {
    let Some((sentence, meaning)) = meaning(step) else {
        return finding
            .evidence("This line gives no more than that. Its cause may be in lines that are missing, or were rate-limited.")
            .next("Explain the whole of `dmesg`, from the driver's first line on.");
    };
    let finding = with_suspects(finding.evidence(sentence), meaning.suspects).next(meaning.next);
    if meaning.suspects_the_card { finding.next(check(context)) } else { finding }
}

pub(super) fn unrecognised(step: &FailedStep, is_minor: bool) -> Finding {
    let mut finding = match is_minor {
        true => catalogue::LOG_UNRECOGNISED
            .finding("The driver mentions a failure that hcadiag does not recognise, as mere information")
            .severity(Severity::Note),
        false => catalogue::LOG_UNRECOGNISED
            .finding("The driver reports a failure that hcadiag does not recognise"),
    };
    finding.evidence.extend(meaning(step).map(|(sentence, _)| sentence));
    finding.next("Look for its words in the driver's source; `-v` lists every such line.")
}

fn older_command(command: Command, errno: Option<Errno>) -> Finding {
    let family = command.family;
    match errno {
        Some(errno @ Errno::EBUSY) => catalogue::CMD_TIMEOUT
            .finding(format!("{command} ended with {errno}, {family}'s code for a command that timed out"))
            .evidence(command.described())
            .evidence("Kernels that turn a status into an error give the same for RESOURCE_BUSY and REG_BOUND.")
            .suspect(format!("Firmware hangs in {command}, or cannot reach memory that it needs for it."))
            .suspect("The command completed, and its event or interrupt was lost.")
            .suspect("Firmware refused it as busy."),
        Some(errno @ Errno::EAGAIN) if family == Family::Mthca => catalogue::CMD_TIMEOUT
            .finding(format!("{command} could not be posted, as the go bit was still set: {errno}"))
            .evidence(command.described())
            .suspect("Firmware is stuck in an earlier command."),
        _ => {
            let with = errno.map(|errno| format!(" with {errno}")).unwrap_or_default();
            let name = errno.and_then(Errno::name);
            let statuses = STATUSES_BEHIND.iter().find(|row| Some(row.0) == name);
            catalogue::CMD_FAILED
                .finding(format!("{command} failed{with}"))
                .evidence(command.described())
                .evidence(match statuses {
                    Some((name, statuses)) => format!("The status is not printed. {name} is what the driver makes of {statuses}."),
                    None => "The log does not show whether firmware refused it or never answered.".to_owned(),
                })
        }
    }
}

pub(super) fn nop_test(test: &NopTest, context: &Context<'_>) -> Finding {
    const STUCK: &str = "Firmware is stuck, or hangs in NOP.";
    const NO_EVENT: &str = "The card's DMA does not reach the EQ, or the queue was never set up.";
    const LOST: &str =
        "The interrupt is lost: remapping, a hypervisor, or for INTx the BIOS's routing tables.";
    let modes = [("MSI-X", test.msix_irq), ("INTx", test.intx_irq)];
    let modes: Vec<String> = modes
        .into_iter()
        .filter_map(|(mode, irq)| Some(format!("{mode} (IRQ {})", irq?)))
        .collect();
    let modes = modes.join(" and ");
    let timeout = || {
        catalogue::CMD_TIMEOUT
            .finding(format!("NOP, the driver's interrupt test, timed out on {modes}"))
            .evidence("The driver blames interrupt routing whenever NOP (0x31) times out, without looking at the card.")
    };
    let mut finding = match test.afterwards {
        AfterNop::PassedOnIntx => catalogue::IRQ_NOT_DELIVERED
            .finding(format!("NOP, the driver's interrupt test, timed out on {modes}; it works on INTx"))
            .evidence("The same command passed on INTx, so firmware and DMA work.")
            .suspect("MSI-X messages are lost: interrupt remapping, a hypervisor or a bridge."),
        AfterNop::CommandsStuck => timeout()
            .evidence("Later commands failed too, although they are polled and need no interrupt: routing does not explain that.")
            .suspect(STUCK)
            .suspect(NO_EVENT),
        AfterNop::CleanTeardown => timeout()
            .evidence("The driver reported no failure of the polled commands that follow, so firmware probably ran on.")
            .suspect(LOST)
            .suspect(NO_EVENT)
            .suspect(STUCK),
        AfterNop::Nothing => timeout().suspect(STUCK).suspect(NO_EVENT).suspect(LOST),
    };
    if test.family == Family::Mlx4 {
        finding = finding
            .evidence("mlx4 says \"go bit not cleared\" of any timeout, without reading the bit.");
    }
    finding.next("/proc/interrupts shows whether any of the card's interrupts has ever arrived.").next(context.resetting(format!(
        "`hcadiag check {0}` sees whether NOP completes, whether its event is written and whether the interrupt comes; `hcadiag irq {0}` tries every vector.",
        context.argument()
    )))
}
