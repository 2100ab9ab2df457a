//! Commands as the user gave them.

use hw_defs::Structure;
use hw_defs::mlx5::{
    CMD_INLINE_BYTES, CmdIn, CreateEqIn, CreateMkeyIn, MAX_COMMANDS, Opcode, PageOperation,
};
use zerocopy::IntoBytes;

use super::Mlx5;
use super::firmware::Firmware;
use super::mkc::estimated_bytes;
use super::queue::{each_slot, inline_part};
use super::teardown::Resource;
use crate::bus::BusError;
use crate::driver::{Completion, RawCommand, RawReply, Result};
use crate::observation::{Mlx5Object, Mlx5Outcome};

/// More objects than this are not remembered, and are left to TEARDOWN_HCA.
const MAX_USER_OBJECTS: usize = 1 << 16;
/// These change how the others travel, so in a batch they wait for them.
const RUN_ALONE: [Opcode; 4] =
    [Opcode::MANAGE_PAGES, Opcode::DESTROY_EQ, Opcode::TEARDOWN_HCA, Opcode::DISABLE_HCA];

/// What the user's commands have made.
#[derive(Default)]
pub(super) struct UserObjects {
    /// Oldest first.
    known: Vec<(Mlx5Object, u32)>,
    /// Those that no command of teardown will destroy by name.
    left: u64,
    /// An estimate of what their keys take of another function's memory.
    unseen_bytes: u64,
}

impl UserObjects {
    pub(super) fn are_gone(&self) -> bool {
        self.known.is_empty() && self.left == 0
    }

    /// Destroys them, newest first, until one is refused or a signal comes. `None` if there are none.
    pub(super) fn destroy(&mut self, firmware: &mut Firmware) -> Option<Result<Mlx5Outcome>> {
        let (mut known, mut destroyed) = (std::mem::take(&mut self.known), 0_u64);
        let mut outcome = known.first().map(|_| Ok(()))?;
        while outcome.is_ok()
            && self.left == 0
            && !firmware.device.cancel().is_requested()
            && let Some(&(object, number)) = known.last()
        {
            outcome = object.destroy(firmware, number).map(|()| {
                known.pop();
                destroyed += 1;
            });
        }
        self.left += known.len() as u64;
        Some(outcome.map(|()| Mlx5Outcome::UserObjects { destroyed, left: self.left }))
    }
}

impl Mlx5 {
    pub(super) fn run_raw(&mut self, command: &RawCommand, output: &mut [u8]) -> Result<RawReply> {
        let (opcode, slot) = (Opcode(command.opcode), self.post_raw(command, output.len())?);
        let firmware = self.firmware.get()?;
        // The EQ that announces commands cannot announce its own end.
        let command_eq = firmware.command_events.as_ref().map(|events| events.queue.number.into());
        let destroys_it = opcode == Opcode::DESTROY_EQ
            && Mlx5Object::destroyed_by(opcode, &command.input)
                == command_eq.map(|eqn| (Mlx5Object::Eq, eqn));
        if destroys_it || [Opcode::TEARDOWN_HCA, Opcode::DISABLE_HCA].contains(&opcode) {
            firmware.completion = Completion::Poll;
        }
        firmware.run_posted(1 << slot, firmware.completion)?;
        self.finish_raw(command, slot, output)
    }

    /// Fills the free slots, rings once, and refills each slot as its command ends.
    pub(super) fn run_batch(
        &mut self,
        commands: &[RawCommand],
        done: &mut dyn FnMut(usize, RawReply, Vec<u8>),
    ) -> Result<()> {
        let (mut places, mut running) = ([0; MAX_COMMANDS], 0);
        let mut waiting = commands.iter().enumerate().peekable();
        let mut run = || loop {
            while let Some(&(place, command)) = waiting.peek() {
                let runs_alone = RUN_ALONE.contains(&Opcode(command.opcode));
                if running != 0 && (runs_alone || self.firmware.get()?.queue.free() == 0) {
                    break;
                }
                waiting.next();
                if runs_alone {
                    let mut output = vec![0; command.output_bytes];
                    done(place, self.run_raw(command, &mut output)?, output);
                } else {
                    let slot = self.post_raw(command, command.output_bytes)?;
                    (places[slot], running) = (place, running | 1 << slot);
                }
            }
            if running == 0 {
                return Ok(());
            }
            let firmware = self.firmware.get()?;
            for slot in each_slot(firmware.run_posted(running, firmware.completion)?) {
                running &= !(1 << slot);
                let command = &commands[places[slot]];
                let mut output = vec![0; command.output_bytes];
                done(places[slot], self.finish_raw(command, slot, &mut output)?, output);
            }
        };
        let outcome = run();
        self.firmware.get()?.queue.abandon(running);
        outcome
    }

    fn post_raw(&mut self, command: &RawCommand, output_bytes: usize) -> Result<usize> {
        let opcode = Opcode(command.opcode);
        if opcode == Opcode::CREATE_MKEY && self.capabilities.value.is_some() {
            self.afford_key(&command.input)?;
        }
        let firmware = self.firmware.get()?;
        // A short command, which is the kind that gets repeated, costs no allocation.
        let (mut short, mut long);
        let input: &mut [u8] = if command.input.len() <= CMD_INLINE_BYTES {
            short = inline_part(&command.input);
            &mut short
        } else {
            long = command.input.clone();
            &mut long
        };
        let header = CmdIn::copied_from(input).with_opcode(opcode).with_op_mod(command.modifier);
        input[..size_of::<CmdIn>()].copy_from_slice(header.as_bytes());
        let slot = match opcode {
            Opcode::MANAGE_PAGES => firmware.free_page_slot()?,
            _ => firmware.queue.first_free()?,
        };
        firmware.queue.post(slot, input, output_bytes.max(CMD_INLINE_BYTES))?;
        Ok(slot)
    }

    fn finish_raw(
        &mut self,
        command: &RawCommand,
        slot: usize,
        output: &mut [u8],
    ) -> Result<RawReply> {
        let (opcode, queue) = (Opcode(command.opcode), &mut self.firmware.get()?.queue);
        let reply = queue.finish(slot)?;
        queue.read_output(slot, &reply, output)?;
        let whole = if output.len() < CMD_INLINE_BYTES { &reply.output } else { &*output };
        let is_followed = reply.failure.is_none()
            && opcode != Opcode::NOP
            && (self.follow_objects(opcode, &command.input, whole)?
                || self.follow(opcode, command.modifier, whole)?);
        Ok(RawReply { failure: reply.failure, immediate: None, is_followed })
    }

    /// Holds keys that live in another function's pages against the budget, by estimate.
    fn afford_key(&mut self, creation: &[u8]) -> Result<()> {
        if self.gives_the_pages()? {
            return Ok(());
        }
        let (wanted, budget) =
            (estimated_bytes(CreateMkeyIn::copied_from(creation).mkc()), self.device.budget());
        let mapped = self.device.mapped_bytes().saturating_add(self.user_objects.unseen_bytes);
        if mapped.saturating_add(wanted) > budget {
            return Err(BusError::OverBudget { wanted, mapped, budget }.into());
        }
        self.user_objects.unseen_bytes += wanted;
        Ok(())
    }

    /// Leaves teardown the object that the command has made, or spares it the one that the command
    /// has destroyed. Says whether there is one.
    fn follow_objects(&mut self, opcode: Opcode, input: &[u8], output: &[u8]) -> Result<bool> {
        let UserObjects { known, left, .. } = &mut self.user_objects;
        if let Some(made) = Mlx5Object::made_by(opcode, output) {
            if let (Mlx5Object::Eq, eq) = made {
                self.device.eq_created(eq, CreateEqIn::copied_from(input).eqc().intr().into());
            }
            if known.len() < MAX_USER_OBJECTS {
                known.push(made)
            } else {
                *left += 1
            }
            return Ok(true);
        }
        let Some(gone @ (object, number)) = Mlx5Object::destroyed_by(opcode, input) else {
            return Ok(false);
        };
        if let Some(place) = known.iter().rposition(|&made| made == gone) {
            known.remove(place);
        }
        self.resources.retain(|&resource| resource != Resource::Object(object, number));
        if object == Mlx5Object::Eq {
            self.device.eq_destroyed(number);
        }
        let is_gone = |eq: u8| gone == (Mlx5Object::Eq, eq.into());
        let firmware = self.firmware.get()?;
        firmware.page_events.take_if(|queue| is_gone(queue.number));
        firmware.command_events.take_if(|events| is_gone(events.queue.number));
        Ok(true)
    }

    /// Keeps teardown true to the state in which the user's command has left the function, and
    /// says whether it knows that command.
    fn follow(&mut self, opcode: Opcode, modifier: u16, output: &[u8]) -> Result<bool> {
        let firmware = self.firmware.get()?;
        match opcode {
            Opcode::ENABLE_HCA if self.resources.is_empty() => {
                self.resources.extend(Resource::OF_ENABLE_HCA)
            }
            Opcode::INIT_HCA if self.resources == Resource::OF_ENABLE_HCA => {
                self.resources.push(Resource::Initialized)
            }
            Opcode::TEARDOWN_HCA => {
                self.resources.truncate(Resource::OF_ENABLE_HCA.len());
                (firmware.page_events, firmware.command_events) = (None, None);
                self.user_objects = UserObjects::default();
            }
            Opcode::MANAGE_PAGES if PageOperation(modifier) == PageOperation::TAKE => {
                firmware.pages.book_returned(self.device.trace(), output)?;
            }
            Opcode::DISABLE_HCA if self.resources == Resource::OF_ENABLE_HCA => {
                self.resources.clear()
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
