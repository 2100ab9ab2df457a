//! Rules for interrupts.

use hw_defs::adapters::Family;

use super::{Context, Source, catalogue, stall};
use crate::base::units;
use crate::observation::{IrqProblem, Route, Undelivered};
use crate::results::{Finding, IrqMode, Severity};

pub(super) fn problem(problem: &IrqProblem, context: &Context<'_>) -> Finding {
    match problem {
        IrqProblem::NotDelivered(lost) => not_delivered(lost, context),
        IrqProblem::WrongVector { route, arrived } => catalogue::IRQ_WRONG_VECTOR
            .finding(format!("The interrupt for {route} arrived on vector {arrived}"))
            .evidence(format!("The EQ names vector {}, and the card wrote its event there.", route.vector))
            .evidence("Every vector was watched, and the right one stayed silent.")
            .suspect("Firmware maps EQs to the wrong entries of the MSI-X table.")
            .suspect("A hypervisor or the interrupt remapping table swaps the two.")
            .next("Run the same test with the card in another host: a fault that moves with it is the card's."),
        IrqProblem::Storm { route, spurious } => catalogue::IRQ_STORM
            .finding(format!("{route} keeps interrupting with no event behind it"))
            .evidence(format!("{spurious} interrupts came while the EQs were empty, acknowledged and armed."))
            .suspect("The card never stops raising the interrupt.")
            .suspect("Another device raises it: on a shared line, or through a wrong remapping entry.")
            .next("Power-cycle the card; watch the count in /proc/interrupts meanwhile."),
        IrqProblem::WrongCpu { route, host_irq, expected, arrived } => catalogue::IRQ_WRONG_CPU
            .finding(format!("{route} was taken by CPU {} and not by CPU {}", list(arrived), list(expected)))
            .evidence(format!("The effective affinity of host IRQ {host_irq} was the same before and after."))
            .suspect("The interrupt remapping entry, or a hypervisor, has another destination than the kernel set.")
            .next("Compare with a boot that has another interrupt remapping setting."),
        IrqProblem::Untested { route, reason, required } => catalogue::IRQ_UNTESTED
            .finding(format!("{} was not tested in full: {reason}", route.mode))
            .evidence(format!("This first applied to {route}."))
            .severity(if *required { Severity::Error } else { Severity::Warning }),
    }
}

fn not_delivered(lost: &Undelivered, context: &Context<'_>) -> Finding {
    let works = match lost.working.as_slice() {
        [] => String::new(),
        working => format!("; delivery works on {}", routes(working)),
    };
    let what =
        if lost.intermittent { "some interrupts do not arrive" } else { "no interrupt arrives" };
    let (summary, silence) = match context.source {
        Source::Live => (
            format!("The card wrote its event, but {what} on {}{works}", routes(&lost.routes)),
            format!("No vector fired in the {} after that.", units::duration(lost.limit.used)),
        ),
        Source::Log => (
            format!(
                "The card completed {} and wrote its event, but the interrupt never arrived",
                lost.command
            ),
            format!(
                "{} The driver found its event only when it had timed out.",
                lost.command.described()
            ),
        ),
    };
    let mut finding = catalogue::IRQ_NOT_DELIVERED
        .finding(summary)
        .evidence(format!(
            "{} completed and its event is in the queue: firmware and DMA work.",
            lost.command
        ))
        .evidence(silence);
    if let Some(query) = lost.confirmed_by {
        finding = finding.evidence(format!(
            "{query} lost its interrupt too, so this is no quirk of {}.",
            lost.command
        ));
    }
    const NEVER_RAISED: &str = "The card does not raise it.";
    const LOST: &str = "It is lost between the card and the CPU: interrupt remapping, a hypervisor, a bridge, or for INTx the BIOS's routing tables.";
    let on_a_line = lost.routes.first().is_some_and(|route| route.mode == IrqMode::Intx);
    finding = match (lost.pending, on_a_line) {
        (Some(true), true) => finding.evidence("The card asserts its line.").suspect(LOST),
        (Some(true), false) => finding
            .evidence("The vector's pending bit is set: the card holds the message back.")
            .suspect("The vector is masked in the card's MSI-X table."),
        (Some(false), true) => {
            finding.evidence("The card does not assert its line.").suspect(NEVER_RAISED)
        }
        (Some(false), false) => finding
            .evidence("The vector's pending bit is clear, so it is not masked.")
            .suspect(LOST)
            .suspect(NEVER_RAISED),
        (None, _) => finding.suspect(LOST).suspect(NEVER_RAISED),
    };
    // Linux knows that mlx4 cannot mask INTx, and takes for granted that an InfiniHost can.
    let is_through_vfio = context.source == Source::Live && context.address.is_some();
    let lost_a_line = lost.routes.iter().any(|route| route.mode == IrqMode::Intx);
    if is_through_vfio && lost_a_line && lost.command.family == Family::Mthca {
        finding = finding
            .suspect(
                "On INTx, VFIO relies on PCI 2.3 status and masking bits that ib_mthca never uses.",
            )
            .next("Before blaming INTx, boot with `vfio_pci.nointxmask=1` and test it again.");
    }
    let works = |mode| lost.working.iter().any(|route| route.mode == mode);
    if works(IrqMode::Intx) && !works(IrqMode::Msix) {
        finding = finding.next("To get going, load the kernel driver with `msi_x=0`.");
    }
    stall::with_limit(finding, Some(lost.limit))
        .next(match context.source {
            Source::Live => "Look for blocked interrupts: `dmesg | hcadiag explain`.",
            Source::Log => {
                "See in /proc/interrupts on which CPU the card's counts stand still, and whether it follows a change of affinity (irqbalance). Then compare with a boot that has `intremap=off`, or another number of CPUs."
            }
        })
        .next(context.resetting(narrow_down(context)))
}

/// The interrupt test that has not been run yet.
fn narrow_down(context: &Context<'_>) -> String {
    let (device, options) = (context.argument(), &context.run.options);
    if context.run.subcommand != "irq" || options.has("--vectors") {
        format!(
            "`hcadiag irq {device}` shows whether it depends on the vector, and with `--cpus` on the CPU."
        )
    } else if options.has("--cpus") {
        "Run the same test with the card in another host: a fault that moves with it is the card's."
            .to_owned()
    } else {
        let steered = context.again(|flags| flags.value("--cpus", ["0,1"]));
        format!("{steered} shows whether it depends on the CPU.")
    }
}

/// Such as "MSI-X vectors 0-3, 7 and INTx".
fn routes(routes: &[Route]) -> String {
    let of_mode = |mode: IrqMode| {
        let mut vectors: Vec<u32> =
            routes.iter().filter(|route| route.mode == mode).map(|route| route.vector).collect();
        vectors.sort_unstable();
        vectors.dedup();
        match vectors.as_slice() {
            [] => None,
            &[vector] => Some(Route { mode, vector }.to_string()),
            several => Some(format!("{mode} vectors {}", list(several))),
        }
    };
    IrqMode::ALL.into_iter().filter_map(of_mode).collect::<Vec<_>>().join(" and ")
}

fn list(ascending: &[u32]) -> String {
    let runs = ascending.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        run => run.iter().map(u32::to_string).collect(),
    });
    runs.collect::<Vec<_>>().join(", ")
}
