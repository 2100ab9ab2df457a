//! From messages to observations, a stretch of the log at a time.

use hw_defs::adapters::{self, Family};

use super::devices::Devices;
use super::dump::CqeDump;
use super::event::{Item, Learned, LogEvent, Subject};
use super::formats::{self, Parsed};
use super::ledger::Ledger;
use super::message::LogMessage;
use super::{crashes, episode, registrations, ties};
use crate::observation::{DmaReason, Health, Logged, Observation};
use crate::results::UnrecognisedLine;

/// So many events are weighed together. A cause further back than that is not connected.
const STRETCH: usize = 4096;
pub(super) const MAX_UNRECOGNISED_KEPT: usize = 1000;

#[derive(Default)]
pub(super) struct LogReader {
    pub(super) devices: Devices,
    pub(super) ledger: Ledger,
    pub(super) adapter_lines: u64,
    pub(super) unrecognised_count: u64,
    pub(super) unrecognised: Vec<UnrecognisedLine>,
    items: Vec<Item>,
    item_count: u64,
    dump: CqeDump,
    /// The header of the dump that is awaited.
    dump_header: Option<(Subject, u64)>,
    /// The words of an SMMUv3 event so far, and the line that announced it.
    smmu: Option<(Vec<u64>, Item)>,
}

impl LogReader {
    pub(super) fn read(&mut self, message: &LogMessage<'_>) {
        let (tag, node) = (message.tag, message.node());
        if let Subject::Address(address) = tag.subject {
            self.devices.note_driver(node, address, &tag.driver);
        }
        let mut from = message.range.start;
        while from < message.range.end {
            let is_tagged = from == message.range.start;
            let family =
                tag.family.or(self.devices.family_of(node, &tag.subject)).filter(|_| is_tagged);
            let line_end = message.end_of_line(from);
            let Some(reading) = formats::read(message, from, family) else {
                self.read_dump(message, from, line_end);
                from = line_end;
                continue;
            };
            let next = Some(reading.range.end).filter(|&end| end > from).unwrap_or(line_end);
            let subject = if is_tagged { tag.subject.clone() } else { Subject::Unnamed };
            let is_header = matches!(reading.event, LogEvent::CqeHeader(_));
            self.take(message, subject, reading);
            if is_header {
                // Reflowing puts a dump on its header's line.
                self.read_dump(message, from, next);
            }
            from = next;
        }
    }

    fn read_dump(&mut self, message: &LogMessage<'_>, from: usize, to: usize) {
        let position = message.position(from);
        for word in message.lower(from..to).split([' ', '"']).filter(|word| !word.is_empty()) {
            let Some(cqe) = self.dump.feed(word, position.line) else { continue };
            let header = self
                .dump_header
                .take()
                .filter(|header| position.line.saturating_sub(header.1) <= 32);
            let event = LogEvent::seen(Observation::ErrorCqe { cqe, cycle: None });
            let subject = header.map(|header| header.0).unwrap_or_default();
            self.push(Item::new(event, subject, Some(Family::Mlx5), position.clone()));
        }
    }

    fn take(&mut self, message: &LogMessage<'_>, tagged: Subject, mut reading: Parsed) {
        let (subject, node) = (reading.subject.unwrap_or(tagged), message.node());
        if let LogEvent::BlankHeader { vendor, device } = reading.event {
            self.devices.learn(node, &subject, &Learned::Ids { vendor, device });
            reading.event = blank_header(&subject, vendor, device);
        }
        match (&subject, &reading.event, reading.family) {
            (&Subject::Address(address), LogEvent::ProbeFailed(driver, _), _) => {
                self.devices.note_driver(node, address, driver)
            }
            (Subject::Address(_), _, Some(family)) if message.tag.family.is_some() => {
                self.devices.add(node, &subject, family)
            }
            (Subject::Name(name), _, Some(family)) if name.contains(".sf.") => {
                self.devices.add(node, &subject, family)
            }
            _ => {}
        }
        match &reading.event {
            LogEvent::Learned(learned) => self.devices.learn(node, &subject, learned),
            event => {
                if let Some(version) = event.firmware() {
                    self.devices.learn(node, &subject, &Learned::Firmware(version.to_owned()));
                }
            }
        }
        let family = self.devices.family_of(node, &subject).or(reading.family);
        let position = message.position(reading.range.start);
        self.adapter_lines += u64::from(family.is_some());
        let mut item =
            Item { quote: reading.quote, ..Item::new(reading.event, subject, family, position) };
        match item.event {
            LogEvent::Learned(_) | LogEvent::Routine if family.is_none() => return,
            LogEvent::Unrecognised(_) => self.note_unrecognised(&item),
            LogEvent::CqeHeader(_) => {
                self.dump.expect(item.position.line);
                self.dump_header = Some((item.subject.clone(), item.position.line));
            }
            LogEvent::Uncorrected => return self.mark_uncorrected(item),
            LogEvent::FaultReason(dma, remap) => {
                match self.items.last_mut().map(|last| &mut last.event) {
                    Some(LogEvent::Seen(
                        Observation::Logged(Logged::DmaFault { reason, .. }),
                        _,
                    )) => *reason = reason.or(dma),
                    Some(LogEvent::Seen(
                        Observation::Logged(Logged::InterruptBlocked(reason)),
                        _,
                    )) => *reason = reason.or(remap),
                    _ => {}
                }
                item.event = LogEvent::Detail;
            }
            LogEvent::SmmuHeading => return self.smmu = Some((Vec::new(), item)),
            LogEvent::SmmuWord(word) => return self.smmu_word(word),
            // Newer kernels follow the raw words with the same event by name.
            LogEvent::Seen(Observation::Logged(Logged::DmaFault { .. }), _)
                if item.quote.contains("client:") =>
            {
                self.items.pop_if(|last| last.quote.contains("received") && last.tie.is_some());
            }
            _ => {}
        }
        self.push(item);
    }

    fn note_unrecognised(&mut self, item: &Item) {
        self.unrecognised_count += 1;
        if self.unrecognised.len() < MAX_UNRECOGNISED_KEPT {
            let (line, device, text) =
                (item.position.line, item.subject.label(), item.quote.clone());
            self.unrecognised.push(UnrecognisedLine { line, device, text });
        }
    }

    fn mark_uncorrected(&mut self, item: Item) {
        /// A report has a line for each bit of its status.
        const MAX_REPORT_LINES: usize = 36;
        let recent = self.items.iter_mut().rev().take(MAX_REPORT_LINES);
        let mut own = recent
            .filter(|own| (own.position.node, &own.subject) == (item.position.node, &item.subject));
        let event = LogEvent::logged(Logged::PcieError { kind: "AER", corrected: false });
        match own.find(|own| own.quote.to_ascii_lowercase().contains("aer_status")) {
            Some(heading) => heading.event = event,
            None => self.push(Item { event, ..item }),
        }
    }

    /// An event's words hold its stream id, its direction and its address (`arm-smmu-v3.h`).
    fn smmu_word(&mut self, word: u64) {
        const STREAM_SHIFT: u32 = 32;
        const READ: u64 = 1 << 35;
        /// The events that are faults of a translation, and so have an address.
        const TRANSLATION_FAULTS: std::ops::RangeInclusive<u8> = 0x10..=0x13;
        let Some((mut words, mut item)) = self.smmu.take() else { return };
        words.push(word);
        let [first, flags, address] = words[..] else {
            return self.smmu = Some((words, item));
        };
        let (stream, translated) =
            (first >> STREAM_SHIFT, TRANSLATION_FAULTS.contains(&(first as u8)));
        item.subject = Subject::requester(stream);
        item.tie = Some(format!(
            "The SMMU names stream {stream:#x}, which is read as a PCI requester id."
        ));
        item.event = LogEvent::logged(Logged::DmaFault {
            write: translated.then_some(flags & READ == 0),
            address: translated.then_some(address),
            reason: DmaReason::of_smmu(first as u8),
        });
        self.push(item);
    }

    pub(super) fn push(&mut self, mut item: Item) {
        self.item_count += 1;
        item.order = self.item_count;
        // Of a run of chatter only the end matters.
        if matches!(item.event, LogEvent::Routine) {
            self.items.pop_if(|last| {
                matches!(last.event, LogEvent::Routine)
                    && (last.position.node, &last.subject) == (item.position.node, &item.subject)
            });
        }
        // A stretch ends where something new begins, if that comes soon.
        let begins = matches!(
            item.event,
            LogEvent::Seen(..) | LogEvent::Probe | LogEvent::Boot | LogEvent::Ready
        );
        if self.items.len() >= if begins { STRETCH } else { 2 * STRETCH } {
            self.end_stretch();
        }
        self.items.push(item);
    }

    pub(super) fn end_stretch(&mut self) {
        crashes::tie(&mut self.items);
        registrations::join(&mut self.items);
        ties::tie(&mut self.items, &mut self.devices);
        self.devices.follow_firmware(&mut self.items);
        episode::interpret(&self.items, &mut self.ledger);
        self.items.clear();
    }
}

fn blank_header(subject: &Subject, vendor: u16, device: u16) -> LogEvent {
    let is_virtual = adapters::identify(vendor, device).is_some_and(|product| product.is_virtual);
    match subject {
        Subject::Address(address) if is_virtual && address.device > 0 => {
            LogEvent::logged(Logged::BeyondAri { first_eight_answer: false })
        }
        _ => LogEvent::seen(Observation::Unhealthy { health: Health::Gone, during: None })
            .because("The PCI core read its class as 0xffffff, so any BAR that is missing afterwards follows from that."),
    }
}
