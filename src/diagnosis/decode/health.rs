//! Rules for a card that has failed as a whole.

use hw_defs::Structure;
use hw_defs::adapters::Family;
use hw_defs::hcr::{Catastrophe, ErrorBuffer};
use hw_defs::mlx5::{HealthSyndrome, initial_seg};

use crate::diagnosis::{Context, Source, catalogue, stall};
use crate::observation::{Command, Health, HealthBuffer, Limit};
use crate::results::{Finding, Severity};

/// The levels of syslog, which firmware uses for its own errors.
const SEVERITIES: [&str; 8] =
    ["emergency", "alert", "critical", "error", "warning", "notice", "info", "debug"];
/// Real catastrophic error buffers have 16 words.
const MAX_WORDS_SHOWN: usize = 32;

const BEFORE_THIS_RUN: &str = " before this run";

/// Initializing words from public reports. The bits below the top one have no public definition.
const WAITING_FOR_ARM: u32 = 0x8701_0000;
const AFTER_DEAD_PROCESSOR: u32 = 0x8302_0000;

pub(in crate::diagnosis) fn unhealthy(
    health: &Health,
    during: Option<Command>,
    context: &Context<'_>,
) -> Finding {
    let during = during.filter(|_| !health.predates_run());
    let when = during.map(|command| format!(" during {command}")).unwrap_or_default();
    let finding = match health {
        Health::Gone => gone(&when, context),
        Health::Stalled { counter } => stalled(*counter, &when, context),
        // If a command was lost to it, it was not minor.
        Health::Fatal(buffer) if buffer.is_minor() && during.is_none() => minor(buffer, context),
        Health::Fatal(buffer) => fatal(buffer, &when, context),
        Health::Catastrophic { family, words } => catastrophic(*family, words, &when, context),
        Health::Good => catalogue::FW_FATAL
            .finding(format!("Firmware's health report changed while it was read{when}")),
    };
    during.into_iter().fold(finding, |finding, command| finding.evidence(command.described()))
}

fn gone(when: &str, context: &Context<'_>) -> Finding {
    catalogue::PCI_DEVICE_GONE
        .finding(format!("The card stopped answering on PCI{when}: its registers read all ones"))
        .evidence("All ones is what the host returns for a read that nothing answers. No value read since means anything, and interrupts are not the cause.")
        .suspect("The link went down: power, heat, a riser or the slot.")
        .suspect("The link did not wake from a power-saving state (ASPM), as behind docks and long cables; `pcie_aspm=off` rules that out.")
        .suspect("The card reset itself, or was reset through another function, and lost its BARs.")
        .suspect("A port above it cut it off after a PCIe error.")
        .next("`lspci -vv` on the card and on the port above it shows the link and the errors on record.")
        .next(context.resetting(format!("Power-cycle the host, then run {}.", context.again(|flags| flags))))
}

fn stalled(counter: Option<u32>, when: &str, context: &Context<'_>) -> Finding {
    let value = counter.map(|counter| format!(" at {counter:#x}")).unwrap_or_default();
    let finding = catalogue::FW_STALLED
        .finding(format!("Firmware stalled{when}: its health counter has stopped"))
        .evidence(format!("The counter stood still{value}. It is a register, so neither DMA nor interrupts are the cause."))
        .suspect("Firmware hangs, without having recorded why.");
    with_recovery(finding, context)
}

fn described(buffer: &HealthBuffer) -> String {
    match buffer.syndrome.map(|code| (code, HealthSyndrome(code).meaning())) {
        Some((code, Some(meaning))) => format!("{meaning} (health syndrome {code:#x})"),
        Some((code, None)) => format!("unknown health syndrome {code:#x}"),
        None => "its health syndrome is not shown".to_owned(),
    }
}

fn minor(buffer: &HealthBuffer, context: &Context<'_>) -> Finding {
    const WARNING: u8 = 4;
    let mut finding = catalogue::FW_HEALTH_EVENT
        .finding(format!(
            "Firmware recorded an event of low severity{}: {}",
            if buffer.predates_run { BEFORE_THIS_RUN } else { "" },
            described(buffer)
        ))
        .severity(match context.source {
            // A step failed on it, so the run cannot pass.
            Source::Live => Severity::Error,
            Source::Log if buffer.severity == Some(WARNING) => Severity::Warning,
            Source::Log => Severity::Note,
        })
        .evidence("Firmware ranks it below an error. By itself it does not show that the card stopped working.");
    finding.evidence.extend(buffer_fields(buffer));
    finding.next(match context.source {
        Source::Live => format!("If it comes back, {}.", context.record()),
        Source::Log => "`devlink health show` counts such events. If they keep coming, send the vendor the dump of its reporter `fw`.".to_owned(),
    })
}

fn fatal(buffer: &HealthBuffer, when: &str, context: &Context<'_>) -> Finding {
    let what = match buffer.predates_run {
        true => format!("recorded an error{BEFORE_THIS_RUN}"),
        false => format!("failed{when}"),
    };
    let mut finding =
        catalogue::FW_FATAL.finding(format!("Firmware {what}: {}", described(buffer)));
    finding.evidence.extend(buffer_fields(buffer));
    let finding = match buffer.syndrome.map(HealthSyndrome) {
        Some(HealthSyndrome::HIGH_TEMP_ERR) => finding
            .suspect("The card overheated: too little airflow, or a loose heat sink.")
            .next("Cool the card before anything else. It needs a server's forced airflow."),
        Some(
            HealthSyndrome::ICM_FETCH_PCI_ERR
            | HealthSyndrome::ICM_PAGE_ERR
            | HealthSyndrome::ICM_PCI_POISONED_ERR,
        ) => finding
            .suspect("A page that firmware had been given was unmapped or overwritten.")
            .suspect("The link or host memory corrupts data."),
        Some(HealthSyndrome::FW_CRC_ERR) => finding.suspect("The firmware image is damaged."),
        Some(HealthSyndrome::HW_FATAL_ERR) => finding.suspect("The card or its power is faulty."),
        Some(
            HealthSyndrome::ASYNCHRONOUS_EQ_BUF_OVERRUN
            | HealthSyndrome::EQ_IN_ERR
            | HealthSyndrome::EQ_INV,
        ) => finding
            .suspect("The driver did not drain an EQ, as when its interrupts are lost.")
            .suspect("An EQ was destroyed or unmapped while in use."),
        _ => finding.suspect("A bug in firmware.").suspect(
            "A driver gave firmware something that it does not check, such as a bad address.",
        ),
    };
    with_recovery(finding, context)
}

fn buffer_fields(buffer: &HealthBuffer) -> impl Iterator<Item = String> {
    let variables: Vec<String> =
        buffer.assert_variables.iter().map(|value| format!("{value:#010x}")).collect();
    let time = buffer.time.filter(|&seconds| seconds != 0);
    let place = [
        buffer.assert_exit_pointer.map(|pointer| format!("exit pointer {pointer:#010x}")),
        buffer.assert_return_address.map(|address| format!("return address {address:#010x}")),
        buffer.irisc_index.map(|index| format!("processor (irisc) {index}")),
        buffer.firmware.as_ref().map(|version| format!("firmware {version}")),
        buffer.hardware_id.map(|id| format!("hardware id {id:#x}")),
    ];
    let place: Vec<String> = place.into_iter().flatten().collect();
    [
        buffer.predates_run.then(|| {
            "The error is older than the run: it was in the health buffer before the first command, and nothing that hcadiag sent caused it.".to_owned()
        }),
        buffer.syndrome.and_then(|code| {
            Some(format!("Health syndrome {code:#x} is {}.", HealthSyndrome(code).name()?))
        }),
        buffer.extended_syndrome.map(|code| match code {
            0 => "The extended syndrome is 0x0000.".to_owned(),
            _ => {
                format!("Extended syndrome {code:#06x} is unknown: only the vendor has the table.")
            }
        }),
        buffer.severity.and_then(|level| {
            Some(format!("Its severity is {level} ({}).", SEVERITIES.get(usize::from(level))?))
        }),
        buffer.reset_required.map(|required| match required {
            true => "Firmware asks to be reset (rfr 1).".to_owned(),
            false => "Firmware does not ask to be reset (rfr 0).".to_owned(),
        }),
        (!place.is_empty()).then(|| format!("Where: {}.", place.join(", "))),
        (!variables.is_empty()).then(|| format!("Assert variables: {}.", variables.join(" "))),
        time.and_then(|seconds| jiff::Timestamp::from_second(seconds.into()).ok())
            .map(|time| format!("Firmware's clock read {time}.")),
    ]
    .into_iter()
    .flatten()
}

fn catastrophic(family: Family, words: &[u32], when: &str, context: &Context<'_>) -> Finding {
    let buffer = words.first().map(|word| ErrorBuffer::copied_from(&word.to_be_bytes()));
    let kind = buffer.map(|buffer| Catastrophe(buffer.r#type()));
    let what = match (family, kind) {
        (Family::Mthca, Some(kind)) => match kind.meaning() {
            Some(meaning) => format!("a catastrophic error{when}: {meaning} (type {})", kind.0),
            None => format!("a catastrophic error{when}, of unknown type {:#x}", kind.0),
        },
        (Family::Mthca, None) => format!("a catastrophic error{when}"),
        _ => format!("an internal error{when}"),
    };
    let mut finding = catalogue::FW_FATAL.finding(format!("The card reported {what}"));
    if !words.is_empty() {
        let shown: Vec<String> =
            words.iter().take(MAX_WORDS_SHOWN).map(|word| format!("{word:#010x}")).collect();
        let public =
            if family == Family::Mthca { "Only its first byte has a" } else { "It has no" };
        finding = finding
            .evidence(format!("Its error buffer has {} words: {}.", words.len(), shown.join(" ")))
            .evidence(format!("{public} public layout. It does not read all ones, so the card still answered on PCI."));
    }
    let finding = match kind.filter(|_| family == Family::Mthca) {
        Some(Catastrophe::UPLINK) => finding
            .suspect("The card's DMA was refused, by the IOMMU or for a bad address.")
            .suspect("The slot or the link corrupts transfers."),
        Some(Catastrophe::DDR) => finding.suspect("The memory on the card is faulty."),
        Some(Catastrophe::PARITY) => {
            finding.suspect("The chip is faulty, too hot or short of power.")
        }
        _ => finding
            .suspect("A bug in firmware.")
            .suspect("Context memory that the card relies on was overwritten or unmapped."),
    };
    with_recovery(finding, context)
}

fn with_recovery(finding: Finding, context: &Context<'_>) -> Finding {
    let device = context.argument();
    let finding = match context.source {
        Source::Live => finding
            .next(format!("Power-cycle the card. If it happens again, {}.", context.record())),
        Source::Log => finding.next(context.resetting(format!(
            "`hcadiag check {device}` shows whether the card works after a reset."
        ))),
    };
    finding.next("Try another firmware version.")
}

pub(in crate::diagnosis) fn stuck_initializing(
    word: Option<u32>,
    limit: Option<Limit>,
    context: &Context<'_>,
) -> Finding {
    if word == Some(u32::MAX) {
        return gone(" while firmware was awaited", context)
            .evidence("The initializing word read 0xffffffff, which only looks like firmware that is still initializing.");
    }
    let mut finding =
        catalogue::FW_STUCK_INITIALIZING.finding("Firmware never finished initializing");
    if let Some(word) = word {
        finding = finding.evidence(format!(
            "The initializing word reads {word:#010x}, with the initializing bit at {}. It is not all ones, so the card answers on PCI.",
            initial_seg::INITIALIZING.of_dword(word)
        ));
    }
    finding = finding.evidence("No command had been sent yet, so interrupts play no part.");
    finding = match word {
        Some(WAITING_FOR_ARM) => finding
            .evidence("That word has been reported from BlueField cards that were waiting for their Arm side.")
            .suspect("On a BlueField: the Arm side has not booted, and the host's functions wait for it.")
            .suspect("On a BlueField: its auxiliary power cable is missing, which halts the Arm side early in its boot.")
            .next("On a BlueField, read the Arm side's boot log through rshim: `echo DISPLAY_LEVEL 2 > /dev/rshim0/misc; cat /dev/rshim0/misc`. Check the power cable before you reinstall its image."),
        Some(AFTER_DEAD_PROCESSOR) => finding
            .evidence("That word has been reported after the health syndrome \"irisc not responding\".")
            .suspect("One of firmware's processors has died, and a function reset does not revive it."),
        Some(_) => finding.evidence("What its other bits mean is unknown."),
        None => finding,
    };
    let finding = finding
        .suspect("Firmware hangs at its start: a damaged image or configuration, or state that only a power cycle clears.")
        .next(context.resetting(format!("Power-cycle the card, then run {}.", context.again(|flags| flags))))
        .next("Reset firmware's configuration with mstconfig, or burn the image again.");
    stall::with_limit(finding, limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_run_calls_a_minor_event_fatal_only_if_it_cost_a_command() {
        let buffer = HealthBuffer { syndrome: Some(1), severity: Some(6), ..Default::default() };
        let (health, run) = (Health::Fatal(buffer.into()), Default::default());
        let context = Context::new(Source::Live, None, &run);
        let nop = Command::parse(Family::Mlx5, "NOP");
        for (during, code) in [(None, "fw.health-event"), (nop, "fw.fatal")] {
            let finding = unhealthy(&health, during, &context);
            assert_eq!((&*finding.code, finding.severity), (code, Severity::Error));
        }
    }
}
