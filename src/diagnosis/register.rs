//! Rules for a register that could not be read.

use super::Context;
use super::catalogue::{GATEWAY_FAILED, REG_REFUSED};
use crate::observation::{GatewayFault, GatewayLock, RegisterProblem, RegisterRefusal};
use crate::results::Finding;

pub(super) fn problem(problem: &RegisterProblem, context: &Context<'_>) -> Finding {
    match problem {
        RegisterProblem::Refused(register, refusal) => {
            let why = match refusal {
                RegisterRefusal::Command(failure) => {
                    let meaning = failure
                        .command
                        .status_meaning(failure.status)
                        .unwrap_or("an unknown reason");
                    format!(
                        "{meaning} (status {:#x}, syndrome {:#x})",
                        failure.status,
                        failure.syndrome.unwrap_or(0)
                    )
                }
                RegisterRefusal::Icmd(status) => {
                    format!(
                        "{} (status {:#x})",
                        status.meaning().unwrap_or("an unknown reason"),
                        status.0
                    )
                }
            };
            REG_REFUSED
                .finding(format!("Firmware refused to give register {register}: {why}"))
                .evidence("It answered, so it is running.")
                .suspect("This firmware, or this function, lacks the register.")
                .suspect("A field names a port, module, sensor or group that it does not have.")
        }
        RegisterProblem::Gateway(fault) => gateway(fault, context),
    }
}

fn gateway(fault: &GatewayFault, context: &Context<'_>) -> Finding {
    let finding = GATEWAY_FAILED.finding(format!("The gateway gave no register: {fault}"));
    match fault {
        GatewayFault::Access(_) => {
            finding.next("It needs root, and a kernel that is not locked down.")
        }
        GatewayFault::Held { lock: GatewayLock::File, .. } => {
            finding.next("Wait for the firmware tool to end.")
        }
        GatewayFault::Held { .. } | GatewayFault::IcmdBusy(_) => finding
            .suspect("A firmware tool, or the kernel's driver, is at work on this card.")
            .suspect("One was killed at its work, or firmware stopped under it.")
            .next("Try again once no such tool runs."),
        _ if fault.is_the_cards() => finding.next(format!(
            "`hcadiag snapshot {} --gateway` shows firmware's health.",
            context.argument()
        )),
        _ => finding,
    }
}
