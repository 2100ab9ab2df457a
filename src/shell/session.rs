//! Carries statements out on a card.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use hw_defs::Structure;
use hw_defs::adapters::Family;
use hw_defs::mlx5::{CreateEqIn, CreateEqOut, DestroyEqIn, Opcode};

use super::action::{Action, PAGE_FIELDS, Scope, bytes_fields};
use super::answer::{Fields, fields, reply_fields};
use super::expect::Expectation;
use super::syntax::{self, Statement};
use super::variables::{Buffer, Variables};
use crate::base::{UsageError, units};
use crate::card::{Card, CardError, Refusal, Space, bring_up};
use crate::driver::{CapRequest, DriverError};
use crate::experiments::irq;
use crate::message::RawCommand;
use crate::observation::StopCause;
use crate::results::{IrqMode, IrqResult, ShellAnswer, StepStatus};

/// How often `sleep` serves the card.
const SERVE_INTERVAL: Duration = Duration::from_millis(5);
/// The report keeps the newest answers that fit in about this much memory.
const MAX_KEPT_BYTES: usize = 64 << 20;

/// What came of a line, beside its answer.
pub(super) enum Outcome {
    Blank,
    Done,
    Quit,
    /// It would stop a script, with its command if it sent one.
    Stop(StopCause, String, Option<RawCommand>),
    /// The card or the host failed, which is on record.
    Failed,
    Cancelled,
}

/// An mlx5 EQ that the user has made.
#[derive(Clone, Copy)]
struct UserEq {
    uar: u32,
    vector: u32,
}

#[derive(Default)]
pub(super) struct Session {
    pub(super) variables: Variables,
    eqs: BTreeMap<u8, UserEq>,
    /// Each with a measure of its size.
    kept: VecDeque<(ShellAnswer, usize)>,
    kept_bytes: usize,
    dropped: u64,
}

/// A statement that is ready to run.
pub(super) struct Prepared<'a> {
    pub(super) action: Action,
    expectations: Vec<Expectation<'a>>,
}

pub(super) fn prepare<'a>(
    scope: &Scope<'_>,
    statement: &Statement<'a>,
) -> Result<Prepared<'a>, String> {
    let (action, family) = (scope.resolve(statement)?, scope.product.family);
    statement.variable.map_or(Ok(()), |name| scope.variables.demand_room(name))?;
    let mut expectations = Vec::new();
    if !statement.expect.is_empty() {
        let (owner, shape) = (action.name(family, statement.head), action.shape(family));
        for &pair in &statement.expect {
            expectations.push(Expectation::new(pair, (&owner, &shape), family, scope.variables)?);
        }
    }
    Ok(Prepared { action, expectations })
}

impl Session {
    pub(super) fn run_line(
        &mut self,
        card: &mut Card,
        number: u64,
        line: &str,
    ) -> (ShellAnswer, Outcome) {
        let mut answer = ShellAnswer { line: number, ..ShellAnswer::default() };
        let outcome = match syntax::parse(line) {
            Ok(None) => Outcome::Blank,
            Ok(Some(statement)) => self.run(card, &statement, &mut answer),
            Err(why) => Outcome::Stop(StopCause::Mistake, why, None),
        };
        match &outcome {
            Outcome::Blank | Outcome::Done | Outcome::Quit => {
                answer.ok = answer.status.is_none_or(|it| it == 0)
            }
            Outcome::Stop(StopCause::Refused, ..) if answer.status != Some(0) => {}
            Outcome::Stop(_, why, _) => answer.error = Some(why.clone()),
            Outcome::Failed | Outcome::Cancelled => {}
        }
        (answer, outcome)
    }

    /// Keeps an answer for the report, less its findings, which have their own place there.
    pub(super) fn keep(&mut self, line: &str, mut answer: ShellAnswer) {
        (answer.statement, answer.findings) = (line.trim().to_owned(), Vec::new());
        let texts =
            answer.fields.iter().flatten().map(|(_, value)| value.as_str().map_or(0, str::len));
        let texts = texts
            .chain(answer.text.iter().map(String::len))
            .chain(answer.events.iter().flatten().map(|_| 1024));
        let bytes = 2 * line.len() + 512 + texts.map(|length| length + 128).sum::<usize>();
        self.kept.push_back((answer, bytes));
        self.kept_bytes += bytes;
        while self.kept_bytes > MAX_KEPT_BYTES
            && let Some((_, bytes)) = self.kept.pop_front()
        {
            (self.kept_bytes, self.dropped) = (self.kept_bytes - bytes, self.dropped + 1);
        }
    }

    /// The answers, and the caveat if some are missing.
    pub(super) fn into_answers(self) -> (Vec<ShellAnswer>, Option<String>) {
        let caveat = (self.dropped > 0).then(|| {
            format!("The first {} are not in this report.", units::counted(self.dropped, "answer"))
        });
        (self.kept.into_iter().map(|(answer, _)| answer).collect(), caveat)
    }

    fn run(
        &mut self,
        card: &mut Card,
        statement: &Statement<'_>,
        answer: &mut ShellAnswer,
    ) -> Outcome {
        let steps_passed = if card.is_down() { 0 } else { card.steps_passed().len() };
        let scope = Scope {
            product: card.product,
            is_forced: card.options.force,
            steps_passed,
            variables: &self.variables,
        };
        let prepared = prepare(&scope, statement);
        statement.variable.inspect(|name| self.variables.unset(name));
        let Prepared { action, expectations } = match prepared {
            Ok(prepared) => prepared,
            Err(why) => return Outcome::Stop(StopCause::Mistake, why, None),
        };
        let mut buffer = None;
        let refusal = match self.perform(card, &action, answer, &mut buffer) {
            Ok(()) => None,
            Err(CardError::Refused(refusal)) => Some(refusal),
            Err(error) => return failure(error, answer),
        };
        statement.variable.inspect(|name| self.variables.set(name, answer, buffer));
        let mut miss = None;
        if !expectations.is_empty() {
            let owner = action.name(card.family(), statement.head);
            miss =
                expectations.iter().find_map(|expectation| expectation.judge(&owner, answer).err());
        }
        let is_judged = |refusal: &Refusal| {
            refusal.delivery_status == 0 && expectations.iter().any(Expectation::is_about_refusal)
        };
        let refused =
            refusal.filter(|it| !is_judged(it)).map(|it| (StopCause::Refused, it.to_string()));
        let stop = refused.or(miss.map(|why| (StopCause::Missed, why)));
        answer.expected = (!expectations.is_empty()).then_some(stop.is_none());
        match (stop, action) {
            (Some((cause, why)), Action::Send { raw, .. }) => Outcome::Stop(cause, why, Some(raw)),
            (Some((cause, why)), _) => Outcome::Stop(cause, why, None),
            (None, Action::Quit) => Outcome::Quit,
            (None, _) => Outcome::Done,
        }
    }

    fn perform(
        &mut self,
        card: &mut Card,
        action: &Action,
        answer: &mut ShellAnswer,
        buffer: &mut Option<Buffer>,
    ) -> Result<(), CardError> {
        match *action {
            Action::Send { ref raw, repeat } => return self.send(card, raw, repeat, answer),
            Action::Up(count) => with_steps(card, answer, |card| up(card, count))?,
            Action::Down => {
                self.variables.forget_buffers();
                self.eqs.clear();
                with_steps(card, answer, |card| {
                    card.watched(|card| {
                        bring_up::tear_down(card);
                        Ok(())
                    })
                })?;
            }
            Action::Cap(ref requests) => cap(card, requests)?,
            Action::Pages(policy) => {
                policy.map(|policy| started(card)?.set_page_policy(policy)).transpose()?;
                answer.fields = Some(page_fields(card));
            }
            Action::Dma(bytes) => {
                let memory = Rc::new(started(card)?.dma_alloc(bytes)?);
                answer.fields = Some(fields([("iova", memory.iova()), ("bytes", bytes as u64)]));
                *buffer = Some(Buffer { bytes, memory: Some(memory) });
            }
            Action::Read(ref buffer, ref span) => {
                let mut bytes = vec![0; span.len()];
                buffer.memory.iter().try_for_each(|memory| memory.read(span.start, &mut bytes))?;
                show_bytes(answer, span.start as u64, &bytes, true);
            }
            Action::Write { ref buffer, offset, ref bytes, stride } => {
                for offset in (offset..=buffer.bytes - bytes.len()).step_by(stride) {
                    buffer.memory.iter().try_for_each(|memory| memory.write(offset, bytes))?;
                }
            }
            Action::Peek(space, ref span) => show_bytes(
                answer,
                span.start,
                &card.peek(space, span.clone())?,
                space != Space::Config,
            ),
            Action::Poke(space, offset, value) => started(card)?.poke(space, offset, value)?,
            Action::Irq(vector) => answer.fields = Some(self.irq(card, vector)?),
            Action::Arm { eqn, cons_index } => {
                let eq = self
                    .eqs
                    .get(&eqn)
                    .ok_or_else(|| CardError::usage(format!("you have made no EQ {eqn}")))?;
                card.adapter
                    .arm_eq(eq.uar, eqn, cons_index)
                    .map_err(|error| card.user_error(error))?;
            }
            Action::Events => events(card, answer)?,
            Action::Health => with_steps(card, answer, Card::health)?,
            Action::ShowIcm => show_icm(card, answer),
            Action::MapIcm { ref table, index } => {
                let entry =
                    card.adapter.map_icm(table, index).map_err(|error| card.user_error(error))?;
                let all = answer
                    .fields
                    .insert(fields([("index", entry.index.into()), ("address", entry.address)]));
                all.extend(
                    entry.keys.into_iter().flat_map(|(key, mkey)| {
                        fields([("key", key.into()), ("mkey", mkey.into())])
                    }),
                );
            }
            Action::Sleep(duration) => sleep(card, duration)?,
            Action::Help(ref text) => answer.text.clone_from(text),
            Action::Quit => {}
        }
        Ok(())
    }

    fn send(
        &mut self,
        card: &mut Card,
        raw: &RawCommand,
        repeat: Option<u64>,
        answer: &mut ShellAnswer,
    ) -> Result<(), CardError> {
        let (permitted, mut output) = (card.permit(raw)?, vec![0; raw.output_bytes]);
        let (started, mut count) = (Instant::now(), 0);
        let last = loop {
            match card.send(&permitted, &mut output) {
                Ok(reply) if reply.failure.is_none() => {
                    count += 1;
                    if card.family() == Family::Mlx5 {
                        self.follow_eq(card, raw, &output)?;
                    }
                    if count >= repeat.unwrap_or(1) {
                        break Ok(reply);
                    }
                }
                other => break other,
            }
        };
        answer.duration_ns = Some(u64::try_from(started.elapsed().as_nanos()).unwrap_or(u64::MAX));
        answer.count = repeat.map(|_| count);
        let reply = last.map_err(|error| card.user_error(error))?;
        answer.status = Some(reply.failure.map_or(0, |failure| failure.status));
        answer.syndrome = reply.failure.and_then(|failure| failure.syndrome);
        if let Some(failure) = reply.failure {
            return Err(CardError::Refused(failure.into()));
        }
        answer.fields = Some(reply_fields(card.family(), raw, &output, reply.immediate));
        Ok(())
    }

    /// A new EQ is not armed yet, so its vector is enabled before it can fire.
    #[inline]
    fn follow_eq(
        &mut self,
        card: &mut Card,
        raw: &RawCommand,
        output: &[u8],
    ) -> Result<(), CardError> {
        match Opcode(raw.opcode) {
            Opcode::CREATE_EQ => {
                let eqc = *CreateEqIn::copied_from(&raw.input).eqc();
                let eq = UserEq { uar: eqc.uar_page(), vector: eqc.intr().into() };
                self.eqs.insert(CreateEqOut::copied_from(output).eq_number(), eq);
                card.enable_interrupt(IrqMode::Msix, eq.vector)?;
            }
            Opcode::DESTROY_EQ => {
                self.eqs.remove(&DestroyEqIn::copied_from(&raw.input).eq_number());
            }
            _ => {}
        }
        Ok(())
    }

    fn irq(&mut self, card: &mut Card, vector: u32) -> Result<Fields, CardError> {
        card.demand_up()?;
        let (eq, interrupts) = match self.eqs.iter().find(|(_, eq)| eq.vector == vector) {
            Some((&eqn, _)) => {
                let timeout = card.options.irq_timeout.unwrap_or(irq::DEFAULT_TIMEOUT);
                match card.wait_for_interrupt(vector, timeout)? {
                    0 => {
                        return Err(CardError::usage(format!(
                            "vector {vector} did not fire within {}; has EQ {eqn} been armed, and had an event since?",
                            units::duration(timeout)
                        )));
                    }
                    count => (eqn.into(), count),
                }
            }
            None => self.probe(card, vector)?,
        };
        Ok(fields([("vector", vector.into()), ("interrupts", interrupts), ("eq", eq.into())]))
    }

    /// Tests one vector as `irq` does, and gives its EQ and its interrupts.
    fn probe(&self, card: &mut Card, vector: u32) -> Result<(u32, u64), CardError> {
        card.demand_vector(crate::observation::Route { mode: IrqMode::Msix, vector })?;
        let plan = irq::IrqPlan { vectors: vec![vector], count: 1, ..Default::default() };
        let mut result = IrqResult::default();
        card.watched(|card| card.step("irq", |card| irq::test(card, &plan, &mut result)))?;
        // The test leaves every vector off.
        self.eqs.values().try_for_each(|eq| card.enable_interrupt(IrqMode::Msix, eq.vector))?;
        Ok(result.vectors.first().map_or((0, 0), |row| (row.eq.unwrap_or(0), row.received)))
    }
}

fn failure(error: CardError, answer: &mut ShellAnswer) -> Outcome {
    if let CardError::Usage(UsageError(why)) = error {
        return Outcome::Stop(StopCause::Mistake, why, None);
    }
    answer.error = Some(error.to_string());
    match error {
        CardError::Failed(findings) => {
            answer.findings = findings;
            Outcome::Failed
        }
        _ => Outcome::Cancelled,
    }
}

/// The card, started again if it was torn down.
fn started(card: &mut Card) -> Result<&mut Card, CardError> {
    if card.is_down() {
        card.restart()?;
    }
    Ok(card)
}

fn up(card: &mut Card, count: usize) -> Result<(), CardError> {
    let card = started(card)?;
    if card.is_broken() {
        return Err(CardError::usage(
            "the card's state is unknown since it failed; `down` starts again from reset",
        ));
    }
    card.bring_up_to(card.bring_up_steps()[count - 1])
}

/// Does work, and lists the steps that it ran.
fn with_steps(
    card: &mut Card,
    answer: &mut ShellAnswer,
    work: impl FnOnce(&mut Card) -> Result<(), CardError>,
) -> Result<(), CardError> {
    let before = card.steps_from(0).len();
    let outcome = work(card);
    let steps = card.steps_from(before).iter().filter(|step| step.status != StepStatus::Skipped);
    let mark = |status| if status == StepStatus::Passed { "ok" } else { "FAIL" };
    answer.text = steps
        .map(|step| format!("{:<4}  {:<18}  {}", mark(step.status), step.name, step.detail))
        .collect();
    outcome
}

/// Once the function is enabled, a value above the maximum is refused here, with no harm done.
fn cap(card: &mut Card, requests: &[CapRequest]) -> Result<(), CardError> {
    if !card.options.force && !card.is_down() && card.steps_passed().contains(&"boot-pages") {
        let checked = card.adapter.check_capabilities(requests);
        checked.map_err(|error| match error {
            DriverError::User(crate::observation::UserFault::CapAboveMaximum { name, asked, maximum }) => CardError::usage(format!(
                "{} cannot be {asked}: this card's maximum is {maximum}; --force sends it all the same",
                name.to_lowercase()
            )),
            error => card.user_error(error),
        })?;
    }
    card.options
        .caps
        .retain(|earlier| requests.iter().all(|request| request.field != earlier.field));
    card.options.caps.extend(requests);
    Ok(())
}

fn page_fields(card: &Card) -> Fields {
    let it = card.adapter.facts().pages.unwrap_or_default();
    let values = [
        it.given.saturating_sub(it.returned),
        it.asked,
        it.boot,
        it.init,
        it.given,
        it.denied,
        it.returned,
    ];
    PAGE_FIELDS
        .into_iter()
        .zip(values)
        .map(|(name, value)| (name.to_owned(), value.into()))
        .collect()
}

fn show_icm(card: &Card, answer: &mut ShellAnswer) {
    if card.family() == Family::Mlx5 {
        answer.fields = Some(page_fields(card));
        return;
    }
    let map = card.adapter.facts().icm.unwrap_or_default();
    let mapped = map.chunks.iter().map(|chunk| chunk.bytes).sum();
    answer.fields = Some(fields([("total_bytes", map.total_bytes), ("mapped_bytes", mapped)]));
    answer.text = Vec::from_iter(map.tables.iter().map(|table| {
        let (name, entries, mapped) =
            (&table.name, table.entries, units::size(map.mapped_for(&table.name)));
        format!("{name:<7}{entries:>11} entries at {:#012x}, {mapped} mapped", table.offset)
    }));
}

fn show_bytes(answer: &mut ShellAnswer, offset: u64, bytes: &[u8], is_big_endian: bool) {
    const ROW_BYTES: usize = 16;
    answer.fields = Some(bytes_fields(bytes, is_big_endian));
    if bytes.len() > size_of::<u64>() {
        let row = |(at, row): (u64, &[u8])| {
            format!("{at:04x}: {}", Vec::from_iter(row.chunks(4).map(hex::encode)).join(" "))
        };
        answer.text = (offset..).step_by(ROW_BYTES).zip(bytes.chunks(ROW_BYTES)).map(row).collect();
    }
}

fn events(card: &mut Card, answer: &mut ShellAnswer) -> Result<(), CardError> {
    card.serve()?;
    let (kept, dropped) = card.device.trace().take_events();
    answer.fields = Some(fields([("events", kept.len() as u64), ("dropped", dropped)]));
    answer.text.extend((dropped > 0).then(|| format!("{dropped} earlier ones were dropped")));
    let all = answer.events.insert(Vec::new());
    for event in kept {
        let shown = event.fields.iter().filter(|field| !field.is_zero());
        let shown =
            String::from_iter(shown.map(|field| format!(" {}={}", field.name, field.value)));
        answer.text.push(format!("EQ {} {}{shown}", event.eq, event.name));
        let mut object = fields([("eq", event.eq.into())]);
        object.insert("type".to_owned(), event.name.into());
        for field in event.fields {
            let number =
                field.value.strip_prefix("0x").and_then(|hex| u64::from_str_radix(hex, 16).ok());
            object.entry(field.name).or_insert(number.map_or(field.value.into(), Into::into));
        }
        all.push(object);
    }
    Ok(())
}

fn sleep(card: &mut Card, duration: Duration) -> Result<(), CardError> {
    let started = Instant::now();
    while let Some(left) = duration.checked_sub(started.elapsed()) {
        if card.device.cancel().is_requested() {
            return Err(CardError::Cancelled);
        }
        std::thread::sleep(left.min(SERVE_INTERVAL));
        card.serve()?;
    }
    Ok(())
}
