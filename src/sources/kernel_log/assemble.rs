//! Makes observations of one device's messages, many of which take several lines to say one thing.

use std::mem::discriminant;

use hw_defs::adapters::Family;

use super::event::{HealthLine, Item, Learned, LogEvent, Tone};
use super::ledger::Draft;
use super::{formats, neighbours};
use crate::base::Errno;
use crate::observation::{
    AfterNop, CommandFailure, FailedStep, Health, HealthBuffer, IrqProblem, Logged, NopTest,
    Observation, Tie,
};
use crate::results::IrqMode;

const MAX_WORDS: usize = 64;
/// A shorter pause before a timeout's message is not the wait itself.
const MIN_WAIT_SECONDS: f64 = 5.0;

/// The observations of one episode, in the order of their first lines.
pub(super) fn drafts(items: &[&Item]) -> Vec<Draft> {
    let mut drafts = singles(items);
    health_reports(items, &mut drafts);
    error_buffers(items, &mut drafts);
    drafts.extend(initialization(items));
    drafts.extend(nop_test(items));
    drafts.extend(crash(items));
    drafts.sort_by_key(|draft| draft.seen.order);
    for item in items {
        let owner = match item.event {
            LogEvent::Detail => {
                drafts.iter_mut().rev().find(|draft| draft.seen.order <= item.order)
            }
            LogEvent::CqeHeader(_) => drafts.iter_mut().find(|draft| {
                matches!(draft.seen.what, Observation::ErrorCqe { .. })
                    && draft.seen.order >= item.order
            }),
            _ => None,
        };
        if let Some(owner) = owner {
            owner.add_line(item);
            if matches!(item.event, LogEvent::Detail)
                && !matches!(owner.seen.what, Observation::Logged(Logged::NopTest(_)))
            {
                owner.quote(item);
            }
        }
    }
    note_suppressed(items, &mut drafts);
    neighbours::weigh(&mut drafts);
    drafts
}

fn note_suppressed(items: &[&Item], drafts: &mut [Draft]) {
    let counts = items
        .iter()
        .map(|item| if let LogEvent::Suppressed(count) = item.event { count.into() } else { 0 });
    let refusal =
        drafts.iter_mut().find(|draft| matches!(draft.seen.what, Observation::CommandFailed(_)));
    if let (Some(refusal), count @ 1_u64..) = (refusal, counts.sum()) {
        refusal.once(format!("The kernel's rate limit left out at least {count} more refusals."));
    }
}

fn logged(item: &Item, what: Logged) -> Draft {
    Draft::new(item, Observation::Logged(what))
}

/// Messages that stand for themselves, or nearly.
fn singles(items: &[&Item]) -> Vec<Draft> {
    let has = |wanted: fn(&LogEvent) -> bool| items.iter().any(|item| wanted(&item.event));
    let has_dump = has(|event| matches!(event, LogEvent::Seen(Observation::ErrorCqe { .. }, _)));
    let names_cqe = has(|event| matches!(event, LogEvent::CqeHeader(Some(_))));
    let has_nop_test = has(|event| matches!(event, LogEvent::NopFailed(..)));
    let has_bus_error = has(|event| {
        matches!(event, LogEvent::Seen(Observation::Logged(Logged::PcieError { .. }), _))
    });

    let mut drafts: Vec<Draft> = Vec::new();
    for (index, &item) in items.iter().enumerate() {
        let mut draft = match &item.event {
            LogEvent::Seen(Observation::CommandTimedOut(stall), _)
                if has_nop_test && stall.command.name() == Some("NOP") =>
            {
                continue;
            }
            LogEvent::Seen(Observation::Logged(Logged::Crash(_)), _) => continue,
            LogEvent::Seen(what, details) => Draft::new(item, what.clone()).with(details),
            LogEvent::Step(step) | LogEvent::ProbeFailed(_, step) => {
                logged(item, Logged::StepFailed(FailedStep { family: item.family, ..step.clone() }))
            }
            LogEvent::PcieNotice { corrected } if !has_bus_error => {
                logged(item, Logged::PcieError { kind: "AER", corrected: *corrected })
            }
            LogEvent::CqeHeader(error) if !has_dump && error.is_some() == names_cqe => {
                logged(item, Logged::Completion(error.clone().unwrap_or_default()))
            }
            LogEvent::Unrecognised(tone @ (Tone::Minor | Tone::Failure)) => {
                let (text, errno) = (item.quote.clone(), formats::last_errno(&item.quote));
                let step = FailedStep { text, errno, family: item.family, ..FailedStep::default() };
                logged(item, Logged::Unrecognised { step, is_minor: *tone == Tone::Minor })
            }
            _ => continue,
        };
        match &draft.seen.what {
            Observation::CommandTimedOut(_) | Observation::Irq(IrqProblem::NotDelivered(_)) => {
                let mut pauses = items[..index]
                    .iter()
                    .rev()
                    .take(4)
                    .filter_map(|earlier| item.position.seconds_since(&earlier.position));
                if let Some(pause) = pauses.find(|&pause| pause >= MIN_WAIT_SECONDS) {
                    draft.once(format!(
                        "The driver had been silent about this device for {pause:.0} s by then."
                    ));
                }
            }
            Observation::Logged(Logged::StepFailed(_) | Logged::UnnamedRefusal { .. }) => {}
            Observation::Logged(_) => draft.quote(item),
            _ => {}
        }
        if !drafts.last_mut().is_some_and(|last| completes(last, &draft, item)) {
            drafts.push(draft);
        }
    }
    drafts
}

/// Lets a message complete the draft before it. True if nothing of the message is left over.
fn completes(last: &mut Draft, next: &Draft, item: &Item) -> bool {
    match (&last.seen.what, &next.seen.what) {
        // "No done completion", and then the timeout of the same command.
        (Observation::CommandTimedOut(first), Observation::CommandTimedOut(second))
            if first.command == second.command
                && first.progress != second.progress
                && last.seen.lines.len() == 1
                && first.progress.event_written.is_some() =>
        {
            last.add_line(item);
            true
        }
        (
            &Observation::Logged(Logged::UnnamedRefusal { status, syndrome }),
            &Observation::Logged(Logged::StepFailed(FailedStep { command: Some(command), .. })),
        ) => {
            let syndrome = Some(syndrome);
            last.seen.what = Observation::CommandFailed(CommandFailure {
                command,
                modifier: None,
                status,
                syndrome,
                delivery_status: 0,
            });
            last.once("This kernel does not print the opcode: it is inferred from the step that failed next.".to_owned());
            false
        }
        _ => false,
    }
}

fn health_reports(items: &[&Item], drafts: &mut Vec<Draft>) {
    let lines = items.iter().filter_map(|&item| match &item.event {
        LogEvent::Health(line) => Some((item, line)),
        _ => None,
    });
    // Some fields may be all ones in a real buffer.
    let is_gone = lines.clone().any(|(_, line)| {
        reads_all_ones(line)
            && !matches!(
                line,
                HealthLine::AssertVariable(..)
                    | HealthLine::ExtendedSyndrome(_)
                    | HealthLine::Time(_)
                    | HealthLine::Processor(_)
            )
    });
    let (unread, read): (Vec<_>, Vec<_>) =
        lines.partition(|(_, line)| is_gone && reads_all_ones(line));
    let gone = Observation::Unhealthy { health: Health::Gone, during: None };
    drafts.extend(Draft::of_all(unread.into_iter().map(|(item, _)| item), gone));

    let mut reports: Vec<Vec<(&Item, &HealthLine)>> = Vec::new();
    for (item, line) in read {
        let opens =
            |line: &HealthLine| matches!(line, HealthLine::MissedCount | HealthLine::ResetRequest);
        let repeats = |(_, earlier): &(&Item, &HealthLine)| match (earlier, line) {
            (HealthLine::AssertVariable(earlier, _), HealthLine::AssertVariable(index, _)) => {
                earlier == index
            }
            _ => discriminant(*earlier) == discriminant(line) || (opens(line) && !opens(earlier)),
        };
        match reports
            .last_mut()
            .filter(|report| report.len() < MAX_WORDS && !report.iter().any(repeats))
        {
            Some(report) => report.push((item, line)),
            None => reports.push(vec![(item, line)]),
        }
    }
    // A counter that cannot be read stands still too.
    let stands_alone = |report: &&Vec<(&Item, &HealthLine)>| {
        !is_gone
            || report.iter().any(|(_, line)| {
                matches!(
                    line,
                    HealthLine::Syndrome(_) | HealthLine::Headline { syndrome: Some(_), .. }
                )
            })
    };
    drafts.extend(reports.iter().filter(stands_alone).flat_map(|report| health_report(report)));
}

fn reads_all_ones(line: &HealthLine) -> bool {
    match line {
        HealthLine::Firmware(version) => version.ends_with(".65535"),
        line => matches!(
            line,
            HealthLine::AllOnes
                | HealthLine::AssertVariable(_, u32::MAX)
                | HealthLine::ExitPointer(u32::MAX)
                | HealthLine::ReturnAddress(u32::MAX)
                | HealthLine::HardwareId(u32::MAX)
                | HealthLine::Time(u32::MAX)
                | HealthLine::Processor(u8::MAX)
                | HealthLine::Syndrome(u8::MAX)
                | HealthLine::ExtendedSyndrome(u16::MAX)
        ),
    }
}

fn health_report(report: &[(&Item, &HealthLine)]) -> Vec<Draft> {
    let mut buffer = HealthBuffer::default();
    let mut missed = false;
    for (_, line) in report {
        match **line {
            HealthLine::MissedCount => missed = true,
            HealthLine::AllOnes => {}
            HealthLine::ResetRequest => buffer.reset_required = Some(true),
            HealthLine::Headline { syndrome, severity } => {
                buffer.syndrome = buffer.syndrome.or(syndrome);
                buffer.severity = buffer.severity.or(severity);
            }
            HealthLine::AssertVariable(_, value) => buffer.assert_variables.push(value),
            HealthLine::ExitPointer(pointer) => buffer.assert_exit_pointer = Some(pointer),
            HealthLine::ReturnAddress(address) => buffer.assert_return_address = Some(address),
            HealthLine::Firmware(ref version) => buffer.firmware = Some(version.clone()),
            HealthLine::Time(time) => buffer.time = Some(time),
            HealthLine::HardwareId(id) => buffer.hardware_id = Some(id),
            HealthLine::ResetRequired(required) => buffer.reset_required = Some(required),
            HealthLine::Severity(severity) => buffer.severity = Some(severity),
            HealthLine::Processor(index) => buffer.irisc_index = Some(index),
            HealthLine::Syndrome(syndrome) => buffer.syndrome = Some(syndrome),
            HealthLine::ExtendedSyndrome(syndrome) => buffer.extended_syndrome = Some(syndrome),
        }
    }
    let draft = |lines: &[(&Item, &HealthLine)], health| {
        let what = Observation::Unhealthy { health, during: None };
        Draft::of_all(lines.iter().map(|&(item, _)| item), what)
    };
    let stalled = Health::Stalled { counter: None };
    if missed && (buffer.syndrome == Some(0) || buffer == HealthBuffer::default()) {
        return Vec::from_iter(draft(report, stalled));
    }
    // A minor event does not account for a counter that has stopped.
    let (stall, rest): (Vec<_>, Vec<_>) = report
        .iter()
        .partition(|(_, line)| buffer.is_minor() && matches!(line, HealthLine::MissedCount));
    let drafts = [draft(&stall, stalled), draft(&rest, Health::Fatal(Box::new(buffer)))];
    drafts.into_iter().flatten().collect()
}

fn error_buffers(items: &[&Item], drafts: &mut Vec<Draft>) {
    let lines: Vec<&Item> = items
        .iter()
        .copied()
        .filter(|item| matches!(item.event, LogEvent::ErrorBuffer | LogEvent::ErrorWord(_)))
        .collect();
    let word =
        |item: &&Item| if let LogEvent::ErrorWord(word) = item.event { Some(word) } else { None };
    let has_words = lines.iter().any(|item| word(item).is_some());
    for dump in lines.chunk_by(|_, next| matches!(next.event, LogEvent::ErrorWord(_))) {
        let words: Vec<u32> = dump.iter().filter_map(word).take(MAX_WORDS).collect();
        let is_bare = words.is_empty();
        // The heading adds nothing where the words stand elsewhere.
        if is_bare && has_words {
            continue;
        }
        let health = match !is_bare && words.iter().all(|&word| word == u32::MAX) {
            true => Health::Gone,
            false => Health::Catastrophic { family: dump[0].family.unwrap_or(Family::Mlx4), words },
        };
        let mut draft =
            Draft::of_all(dump.iter().copied(), Observation::Unhealthy { health, during: None });
        draft.iter_mut().filter(|_| is_bare).for_each(|draft| draft.quote(dump[0]));
        drafts.extend(draft);
    }
}

fn initialization(items: &[&Item]) -> Option<Draft> {
    let is_wait =
        |item: &&Item| matches!(item.event, LogEvent::Initializing(_) | LogEvent::InitTimedOut);
    let last = items.iter().rposition(is_wait)?;
    let gave_up = items.iter().any(|item| matches!(item.event, LogEvent::InitTimedOut));
    let went_on = items[last..].iter().any(|item| !item.event.is_trouble());
    let what = if went_on && !gave_up {
        let text = "firmware was slow to initialize".to_owned();
        Observation::Logged(Logged::StepFailed(FailedStep { text, ..FailedStep::default() }))
    } else {
        let word = items.iter().rev().find_map(|item| {
            if let LogEvent::Initializing(word) = item.event { word } else { None }
        });
        Observation::StuckInitializing { word, limit: None }
    };
    Draft::of_all(items.iter().copied().filter(is_wait), what)
}

fn nop_test(items: &[&Item]) -> Option<Draft> {
    let irq = |wanted| {
        items.iter().find_map(|item| match item.event {
            LogEvent::NopFailed(mode, irq) if mode == wanted => Some(irq),
            _ => None,
        })
    };
    let last = items.iter().rposition(|item| matches!(item.event, LogEvent::NopFailed(..)))?;
    let later =
        |wanted: fn(&LogEvent) -> bool| items[last..].iter().any(|item| wanted(&item.event));
    let (msix_irq, intx_irq) = (irq(IrqMode::Msix), irq(IrqMode::Intx));
    let afterwards = if later(is_stuck_command) {
        AfterNop::CommandsStuck
    } else if later(|event| matches!(event, LogEvent::ProbeFailed(..))) {
        AfterNop::CleanTeardown
    } else if intx_irq.is_none()
        && later(|event| matches!(event, LogEvent::Ready | LogEvent::Learned(Learned::NopPassed)))
    {
        AfterNop::PassedOnIntx
    } else {
        AfterNop::Nothing
    };
    let test = NopTest { family: items[last].family?, msix_irq, intx_irq, afterwards };
    let is_part = |item: &&Item| match &item.event {
        LogEvent::Seen(Observation::CommandTimedOut(stall), _) => {
            stall.command.name() == Some("NOP")
        }
        event => matches!(event, LogEvent::NopFailed(..)),
    };
    Draft::of_all(items.iter().copied().filter(is_part), Observation::Logged(Logged::NopTest(test)))
}

fn is_stuck_command(event: &LogEvent) -> bool {
    match event {
        LogEvent::Step(step) => {
            let blocked =
                step.command.is_some() && matches!(step.errno, Some(Errno::EAGAIN | Errno::EBUSY));
            blocked || step.text.eq_ignore_ascii_case("cmd_pending failed")
        }
        LogEvent::Seen(Observation::CommandTimedOut(stall), _) => {
            stall.command.name() != Some("NOP")
        }
        _ => false,
    }
}

/// One crash sets off more, so all with the same tie are one observation, as grave as the gravest.
fn crash(items: &[&Item]) -> Vec<Draft> {
    let of_tie = |tie| {
        let own = || {
            items
                .iter()
                .copied()
                .filter(move |item| item.event.crash().is_some_and(|crash| crash.tie == tie))
        };
        let gravest =
            own().filter_map(|item| item.event.crash()).max_by_key(|crash| crash.kind)?.clone();
        let mut draft = Draft::of_all(own(), Observation::Logged(Logged::Crash(gravest)))?;
        own().for_each(|item| draft.quote(item));
        Some(draft)
    };
    [Tie::BringUp, Tie::Driver, Tie::SoftwareRoce, Tie::None]
        .into_iter()
        .filter_map(of_tie)
        .collect()
}
