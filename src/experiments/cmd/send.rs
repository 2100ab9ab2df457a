//! One command as the user gave it, once or many times.

use std::time::Instant;

use crate::base::units;
use crate::card::{Card, Permitted};
use crate::driver::Result;
use crate::message::{self, Message, RawCommand, Side};
use crate::observation::Command;
use crate::results::{CommandResult, Latencies};

/// A step that sends the command `repeat` times, or until it is refused.
pub(crate) fn send(
    card: &mut Card,
    raw: &RawCommand,
    repeat: u64,
    result: &mut CommandResult,
) -> Result<String> {
    let permitted = Permitted::validated(card.family(), raw);
    let command = Command { family: card.product.family, opcode: raw.opcode };
    (result.name, result.opcode, result.modifier) = (command.to_string(), raw.opcode, raw.modifier);
    let (mut output, mut latencies, mut last) =
        (vec![0; raw.output_bytes], Latencies::default(), None);
    let started = Instant::now();
    let mut posted = started;
    let sent = (0..repeat).try_for_each(|_| {
        let reply = *last.insert(card.send(&permitted, &mut output)?);
        let answered = Instant::now();
        latencies.record(answered - std::mem::replace(&mut posted, answered));
        result.count += 1;
        if reply.failure.is_some() { Err(None) } else { Ok(()) }
    });
    if let Some(reply) = last {
        result.status = Some(reply.failure.map_or(0, |failure| failure.status));
        result.syndrome = reply.failure.and_then(|failure| failure.syndrome);
        result.latency = latencies.summary();
        result.per_second =
            Some(result.count as f64 / (posted - started).as_secs_f64().max(f64::MIN_POSITIVE));
        match reply.failure {
            Some(failure) => card.observe_refusal(failure),
            None => {
                (result.immediate, result.output) = (reply.immediate, hex::encode(&output));
                result.fields = message::decode(
                    &Message { command, input: &raw.input, output: &output },
                    Side::Output,
                );
            }
        }
    }
    match sent {
        Err(Some(error)) => Err(error),
        _ => Ok(format!("{command} sent {}", units::counted(result.count, "time"))),
    }
}
