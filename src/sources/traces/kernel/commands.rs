//! Pairs the dumps of one function's inputs and outputs, from one start of its driver to the next.

use hw_defs::Structure;
use hw_defs::mlx5::{CmdIn, CmdOut, MAX_COMMANDS, Opcode};

use super::dumps::{Dump, Header};
use crate::message::Side;
use crate::sources::kernel_log::Moment;
use crate::trace::format::{Cut, CutBy, Exchange};

/// Linux's `alloc_token` counts from 1 to 255, and again.
const TOKEN_PERIOD: i64 = 255;

/// A command whose output is yet to come.
struct InFlight {
    header: Header,
    token: Option<u8>,
    rung_at: Option<Moment>,
    exchange: Exchange,
}

/// Each method gives the commands of which no more will be heard.
#[derive(Default)]
pub(super) struct Commands {
    in_flight: Vec<InFlight>,
    count: u64,
    tokens: Tokens,
    first_opcode: Option<u16>,
}

impl Commands {
    /// Whether the log has the driver's first command.
    pub(super) fn has_start(&self) -> bool {
        self.first_opcode == Some(Opcode::ENABLE_HCA.0)
    }

    /// Whether the tokens show that whole commands are missing between those that the log has.
    pub(super) fn has_gaps(&self) -> bool {
        let Tokens { known, lowest, highest, .. } = self.tokens;
        known > 0 && !(known..=self.count).contains(&(highest.abs_diff(lowest) + 1))
    }

    pub(super) fn add_input(&mut self, dump: &Dump) -> Vec<Exchange> {
        let mut ended = self.free_slot(dump.header.slot);
        if self.in_flight.len() > MAX_COMMANDS {
            ended.push(self.in_flight.remove(0).exchange);
        }
        let (input, cut) = dump.message();
        let exchange = self.begin(dump, input, cut);
        let token = dump.entry().map(|entry| entry.token());
        self.in_flight.push(InFlight { header: dump.header, token, rung_at: None, exchange });
        ended
    }

    /// Early kernels name the slot only here, in the thread that dumped the input.
    pub(super) fn ring(&mut self, slot: u8, pid: Option<u32>, at: Option<Moment>) -> Vec<Exchange> {
        let is_rung = |command: &InFlight| match command.header.slot {
            Some(own) => own == slot && command.rung_at.is_none() && command.header.pid == pid,
            None => command.header.pid == pid,
        };
        let Some(place) = self.in_flight.iter().rposition(is_rung) else {
            return self.free_slot(Some(slot));
        };
        let mut command = self.in_flight.remove(place);
        let ended = self.free_slot(Some(slot));
        (command.header.slot, command.rung_at) = (Some(slot), at);
        self.in_flight.push(command);
        ended
    }

    pub(super) fn add_output(&mut self, dump: &Dump) -> Exchange {
        let (header, entry) = (dump.header, dump.entry());
        let token = entry.map(|entry| entry.token());
        let fits = |&place: &usize| {
            let command = &self.in_flight[place];
            let agree = |a: Option<u8>, b: Option<u8>| a.zip(b).is_none_or(|(a, b)| a == b);
            command.header.opcode == header.opcode
                && agree(command.header.slot, header.slot)
                && agree(command.token, token)
        };
        let fitting = Vec::from_iter((0..self.in_flight.len()).filter(fits));
        let command = match fitting[..] {
            [only] => Some(self.in_flight.remove(only)),
            _ => None,
        };
        let rung_at = command.as_ref().and_then(|command| command.rung_at);
        let lost = Some(Cut { whole_bytes: None, by: CutBy::LostLines });
        let mut exchange = match command {
            Some(command) => command.exchange,
            None => self.begin(dump, Vec::new(), lost),
        };
        (exchange.output, exchange.output_cut) = dump.message();
        let Some(entry) = entry else { return exchange };

        // The entry still has the start of the input.
        if let (Some(cut), []) = (exchange.input_cut, &exchange.input[..]) {
            let whole_bytes = entry.message_bytes(Side::Input);
            exchange.input = entry.inline(Side::Input).to_vec();
            exchange.modifier = CmdIn::copied_from(&exchange.input).op_mod();
            exchange.input_cut = (exchange.input.len() < whole_bytes)
                .then_some(Cut { whole_bytes: Some(whole_bytes), ..cut });
        }
        let took = header.moment.zip(rung_at).and_then(|(ended, rung)| ended.since(rung));
        exchange.duration_ns = took.and_then(|took| took.as_nanos().try_into().ok());
        match entry.delivery_status() {
            // The driver gave up on it, and dumped what the card had never written.
            None => (exchange.output, exchange.output_cut) = (Vec::new(), None),
            Some(delivery_status) => {
                let reply = CmdOut::copied_from(&exchange.output);
                let status = reply.status().0;
                exchange.status = Some(status);
                exchange.syndrome = (status != 0).then(|| reply.syndrome());
                exchange.delivery_status = (delivery_status != 0).then_some(delivery_status);
            }
        }
        exchange
    }

    /// The log ends, or the driver starts again.
    pub(super) fn finish(&mut self) -> Vec<Exchange> {
        let output_cut = Some(Cut { whole_bytes: None, by: CutBy::EndOfRun });
        let unfinished = |command: InFlight| Exchange { output_cut, ..command.exchange };
        self.in_flight.drain(..).map(unfinished).collect()
    }

    /// A slot is taken again only once its command has ended, so that one's output was lost.
    fn free_slot(&mut self, slot: Option<u8>) -> Vec<Exchange> {
        let had_it = |command: &mut InFlight| slot.is_some() && command.header.slot == slot;
        self.in_flight.extract_if(.., had_it).map(|command| command.exchange).collect()
    }

    fn begin(&mut self, dump: &Dump, input: Vec<u8>, input_cut: Option<Cut>) -> Exchange {
        self.first_opcode.get_or_insert(dump.header.opcode);
        dump.entry().inspect(|entry| self.tokens.add(entry.token()));
        self.count += 1;
        Exchange {
            sequence: self.count - 1,
            opcode: dump.header.opcode,
            modifier: CmdIn::copied_from(&input).op_mod(),
            input,
            input_cut,
            output_cut: Some(Cut { whole_bytes: None, by: CutBy::LostLines }),
            ..Exchange::default()
        }
    }
}

/// The range of the tokens so far, as if they never wrapped. Threads may swap neighbours.
#[derive(Clone, Copy, Default)]
struct Tokens {
    known: u64,
    latest: i64,
    lowest: i64,
    highest: i64,
}

impl Tokens {
    fn add(&mut self, token: u8) {
        let token = i64::from(token);
        if self.known == 0 {
            (self.latest, self.lowest, self.highest) = (token, token, token);
        }
        let half = TOKEN_PERIOD / 2;
        self.latest += (token - self.latest + half).rem_euclid(TOKEN_PERIOD) - half;
        (self.lowest, self.highest) = (self.lowest.min(self.latest), self.highest.max(self.latest));
        self.known += 1;
    }
}
