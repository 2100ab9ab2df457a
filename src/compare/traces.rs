//! Compares two traces, command by command in the order of submission.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use hw_defs::adapters::Family;

use super::alignment::{self, Match};
use super::speed::Speed;
use super::verdict::Speeds;
use super::{Listing, pair};
use crate::message::{self, Message, Side};
use crate::observation::Command;
use crate::results::Latencies;
use crate::sources::traces::read::{Reader, Run, first_few, is_called};
use crate::sources::traces::summary::LOGGED_TIMES;
use crate::trace::format::{Event, Exchange};

const MAX_LATENCY_ROWS: usize = 256;

#[derive(Default)]
pub(super) struct Stored {
    devices: Vec<String>,
    /// That of its first run.
    first: Option<Rc<Run>>,
    simulated: bool,
    is_kernel_log: bool,
    flaws: Vec<String>,
    commands: Vec<Traced>,
}

struct Traced {
    run: Rc<Run>,
    exchange: Exchange,
}

pub(super) fn load(mut reader: Reader<'_>) -> Result<Stored, String> {
    let (mut first, mut commands) = (reader.first_run(), Vec::new());
    while let Some((run, line)) = reader.next_line()? {
        first.get_or_insert_with(|| Rc::clone(&run));
        if let Event::Command(exchange) = line.event {
            commands.push(Traced { run, exchange });
        }
    }
    commands.sort_by_key(|traced| (traced.run.number, traced.exchange.sequence));
    Ok(Stored {
        first,
        simulated: reader.devices.values().any(|device| device.simulated),
        is_kernel_log: reader.is_kernel_log(),
        flaws: reader.flaws(),
        devices: reader.devices.into_keys().collect(),
        commands,
    })
}

/// For each trace, the one device to compare, if not all. Where a log has several and the other
/// trace has one, that one's address chooses.
pub(super) fn choose_devices(
    traces: &[Stored; 2],
    named: &[String],
) -> [Result<Option<String>, String>; 2] {
    [(0, 1), (1, 0)].map(|(side, other)| {
        let (own, others) = (&traces[side].devices, &traces[other].devices);
        match (named, &others[..]) {
            ([_, _], _) => Ok(Some(named[side].clone())),
            ([device], _) => {
                // A name that neither has is a mistake, which reading it again reports.
                let is_others = others.len() > 1 || others.iter().any(|it| is_called(it, device));
                Ok((own.len() > 1 || !is_others).then(|| device.clone()))
            }
            ([], [one]) if traces[side].is_kernel_log && own.len() > 1 => {
                match Vec::from_iter(own.iter().filter(|device| is_called(device, one)))[..] {
                    [same] => Ok(Some(same.clone())),
                    _ => Err(format!(
                        "has the commands of {}; choose one with --device",
                        first_few(own.len() as u64, own.iter())
                    )),
                }
            }
            _ => Ok(None),
        }
    })
}

impl Stored {
    fn title(&self, traced: &Traced, with_subject: bool) -> String {
        let mut title = traced.exchange.title(traced.run.family);
        if let Some(subject) = traced.subject().filter(|_| with_subject) {
            title += &format!(" ({subject})");
        }
        if self.is_kernel_log && self.devices.len() > 1 {
            title += &format!(" of {}", traced.run.device);
        }
        title
    }
}

pub(super) fn compare(a: &Stored, b: &Stored, listing: &mut Listing) {
    let [device_a, device_b] = [a, b].map(|trace| match &trace.first {
        Some(_) if trace.is_kernel_log => {
            format!("mlx5_core on {}", first_few(trace.devices.len() as u64, trace.devices.iter()))
        }
        run => run.as_ref().map(|run| run.device.clone()).unwrap_or_default(),
    });
    listing.introduce(&device_a, &device_b, a.simulated || b.simulated);
    let mut differ = |name: &str, [a, b]: [Option<String>; 2]| {
        if a != b {
            // A command's title starts with its number.
            let what =
                name.strip_prefix('#').and_then(|it| it.split_once(' ')).map_or(name, |it| it.1);
            listing.add(name, what, [a, b], false);
        }
    };
    differ("family", [a, b].map(|trace| Some(trace.first.as_ref()?.family.to_string())));
    differ("trace is complete", [a, b].map(|trace| Some(trace.flaws.is_empty().to_string())));

    // Another driver asks for other things by the same opcode, and in another order.
    let by_subject = a.is_kernel_log || b.is_kernel_log;
    let [keys_a, keys_b] = [a, b].map(|trace| {
        let key = |traced: &Traced| {
            let subject = traced.subject().filter(|_| by_subject);
            (traced.run.family.name(), traced.exchange.opcode, subject)
        };
        Vec::from_iter(trace.commands.iter().map(key))
    });
    let sent = || Some("sent".to_owned());
    for matched in alignment::align(&keys_a, &keys_b, by_subject) {
        match matched {
            Match::OnlyA(place) => differ(&a.title(&a.commands[place], by_subject), [sent(), None]),
            Match::OnlyB(place) => differ(&b.title(&b.commands[place], by_subject), [None, sent()]),
            Match::Both { places, is_moved } => {
                let both = [&a.commands[places[0]], &b.commands[places[1]]];
                let title = a.title(both[0], by_subject);
                if is_moved {
                    let order = [("", both[0]), ("out of order, as ", both[1])]
                        .map(|(how, traced)| Some(format!("{how}#{}", traced.exchange.sequence)));
                    differ(&format!("{title} order"), order);
                }
                for (field, a, b) in pair(both[0].values(both[1]), both[1].values(both[0])) {
                    differ(&format!("{title} {field}"), [a, b]);
                }
            }
        }
    }
    for (name, a, b) in pair(medians(a), medians(b)) {
        listing.add(&name, &name, [a, b].map(|it| Some(format!("{:.1}", it?.micros))), true);
    }
    for (name, trace) in [("A", a), ("B", b)] {
        listing.caveats.extend(trace.flaws.iter().map(|flaw| format!("{name}: {flaw}")));
    }
    listing.caveats.extend(caveats(a, b).map(str::to_owned));
}

fn caveats(a: &Stored, b: &Stored) -> impl Iterator<Item = &'static str> {
    let is_partial = |trace: &Stored| trace.is_kernel_log && !trace.flaws.is_empty();
    [
        (
            is_partial(a) || is_partial(b),
            "What a log lacks was not compared, and a command that it lacks may have been sent.",
        ),
        (
            a.is_kernel_log != b.is_kernel_log,
            "These are two drivers, which differ by design: a difference need not be a fault.",
        ),
        (a.is_kernel_log || b.is_kernel_log, LOGGED_TIMES),
    ]
    .into_iter()
    .filter_map(|(holds, caveat)| holds.then_some(caveat))
}

impl Traced {
    fn subject(&self) -> Option<String> {
        (self.run.family == Family::Mlx5).then(|| self.message().subject())?
    }

    fn message(&self) -> Message<'_> {
        self.exchange.message(self.run.family)
    }

    /// What can be compared with `other`: of a side that either has in part, the part that both have.
    fn values(&self, other: &Self) -> Vec<(String, String)> {
        let (exchange, both) = (&self.exchange, [self, other]);
        let shared_bytes = |side| {
            let cut = both.iter().filter(|traced| traced.exchange.cut(side).is_some());
            cut.map(|traced| traced.message().bytes(side).len()).min().unwrap_or(usize::MAX)
        };
        let [input_bytes, output_bytes] = [Side::Input, Side::Output].map(shared_bytes);
        let of_input = |value: Option<u64>| value.filter(|_| input_bytes > 0);
        let of_output = |value: Option<u64>| value.filter(|_| output_bytes > 0);
        let whole_input =
            exchange.input_cut.map_or(Some(exchange.input.len()), |cut| cut.whole_bytes);
        let header = [
            ("modifier", of_input(Some(exchange.modifier.into()))),
            ("input modifier", exchange.input_modifier.map(u64::from)),
            ("parameter", exchange.immediate_input),
            ("delivery status", of_output(exchange.delivery_status.map(u64::from))),
            ("status", of_output(exchange.status.map(u64::from))),
            ("syndrome", of_output(exchange.syndrome.map(u64::from))),
            ("result", exchange.immediate_output),
            ("input bytes", of_input(whole_input.map(|bytes| bytes as u64))),
        ];
        let mut values: Vec<_> = header
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), format!("{:#x}", value?))))
            .collect();
        let Message { command, input, output } = self.message();
        let (input, output) =
            (&input[..input.len().min(input_bytes)], &output[..output.len().min(output_bytes)]);
        for (side, prefix) in [(Side::Input, "in"), (Side::Output, "out")] {
            let extent = exchange.describe_cut(side).unwrap_or_else(|| "whole".to_owned());
            values.push((side.to_string(), extent));
            let fields = message::comparable(&Message { command, input, output }, side);
            values.extend(
                fields.into_iter().map(|field| (format!("{prefix}.{}", field.name), field.value)),
            );
        }
        values
    }
}

pub(super) fn medians(trace: &Stored) -> Speeds {
    let mut latencies: BTreeMap<String, Latencies> = BTreeMap::new();
    for Traced { run, exchange } in &trace.commands {
        let name = Command { family: run.family, opcode: exchange.opcode }.to_string();
        if let Some(nanos) = exchange.latency_ns()
            && (latencies.len() < MAX_LATENCY_ROWS || latencies.contains_key(&name))
        {
            latencies.entry(name).or_default().record(Duration::from_nanos(nanos));
        }
    }
    let median = |(name, latencies): (String, Latencies)| {
        Some((
            format!("{name} p50_us"),
            Speed {
                range: latencies.median_range_us(),
                ..Speed::median(latencies.summary()?, latencies.count())
            },
        ))
    };
    latencies.into_iter().filter_map(median).collect()
}
