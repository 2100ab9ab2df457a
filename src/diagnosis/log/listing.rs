//! Rules for what `lspci`, `ibv_devinfo` and `devlink health` show.

use hw_defs::adapters::Family;

use crate::base::PciAddress;
use crate::base::units::counted;
use crate::diagnosis::{Context, catalogue};
use crate::results::{Finding, Severity};

pub(super) fn beyond_ari(first_eight_answer: bool) -> Finding {
    let mut finding = catalogue::HOST_NO_ARI
        .finding("Virtual functions beyond the first eight functions of the bus read all ones")
        .severity(Severity::Error)
        .evidence("Only a port that forwards alternative routing ids (ARI) reaches a device number other than 0.")
        .suspect("ARI forwarding is off at the port above the card.");
    finding = match first_eight_answer {
        true => finding
            .evidence("Functions among the first eight answer, so the card and its link work."),
        false => finding.suspect(
            "The whole card has stopped answering, if its first functions read all ones too.",
        ),
    };
    finding
        .next("`lspci -vvv` on that port shows ARIFwd under DevCtl2.")
        .next("Turn on ARI and SR-IOV in the BIOS, and boot without `pci=noari`; or enable only as many virtual functions as fit in the first eight.")
}

pub(super) fn aer_status(reporter: PciAddress, bits: &[String], uncorrectable: bool) -> Finding {
    let (kind, severity) = if uncorrectable {
        ("uncorrectable", Severity::Warning)
    } else {
        ("corrected", Severity::Note)
    };
    catalogue::HOST_AER
        .finding(format!("{reporter} has {kind} PCIe errors on record: {}", bits.join(", ")))
        .severity(severity)
        .evidence("These bits stay set until they are cleared, so they show neither when nor how often.")
        .next("`dmesg | hcadiag explain` decodes what the kernel logged, and `aer_dev_*` in the function's sysfs folder has the counts.")
        .next("If they keep rising, boot with `pcie_aspm=off`, then reseat the card or try another slot.")
}

pub(super) fn reporter(
    name: &str,
    is_in_error: bool,
    errors: u64,
    recoveries: u64,
    context: &Context<'_>,
) -> Finding {
    let state = if is_in_error { "is in error" } else { "is healthy again" };
    let finding = catalogue::DRIVER_HEALTH_REPORTER
        .finding(format!(
            "The health reporter {name} {state}, after {} of which {recoveries} were recovered from",
            counted(errors, "error")
        ))
        .severity(if is_in_error { Severity::Error } else { Severity::Warning });
    let finding = match name {
        "fw" => finding.evidence("It counts the syndromes in firmware's health buffer, and stalls of its health counter."),
        "fw_fatal" => finding.evidence("It counts the times that the card stopped answering, was disabled or asked for a reset."),
        "tx" => finding.evidence("It counts the timeouts and error completions of the network interface's send queues."),
        "rx" => finding.evidence("It counts the timeouts and error completions of the network interface's receive queues."),
        _ => finding,
    };
    let finding =
        finding.next("`dmesg | hcadiag explain` decodes what the driver logged at the time.");
    match context.address.filter(|_| name.starts_with("fw")) {
        Some(address) => finding.next(format!(
            "`devlink health diagnose pci/{address} reporter fw` shows the present syndrome."
        )),
        None => finding,
    }
}

pub(super) fn key_location(
    family: Family,
    is_on_card: Option<bool>,
    context: &Context<'_>,
) -> Finding {
    // Enough for the card to start, and too little to fill its table.
    let memory = if family == Family::Mlx5 { "256MiB" } else { "32MiB" };
    let (place, meaning) = match is_on_card {
        Some(true) => (
            "in its own memory (Tavor mode)",
            "Its key tables have a fixed size, and take none of the host's memory.",
        ),
        Some(false) => (
            "in host memory",
            "The driver gives it pages as keys are made, so a registration needs memory beyond its buffer.",
        ),
        None => (
            "in host memory, or in its own if it runs in Tavor mode",
            "`lspci -nn` shows the mode.",
        ),
    };
    catalogue::MKEY_LOCATION
        .finding(format!("This card keeps its memory keys {place}"))
        .evidence(meaning)
        .evidence("That follows from the card's type. It does not show why the registration failed.")
        .next(context.resetting(format!(
            "`hcadiag mkey fill {} --memory {memory}` shows whether a shortage of host memory ends its keys.",
            context.argument()
        )))
}
