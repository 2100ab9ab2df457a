//! The one EQ: making it for an interrupt, and removing it again.

use hw_defs::Overflow;
use hw_defs::adapters::Family;
use hw_defs::hcr::{self, Call, EqContext, Event, Immediate, PAGE_BYTES, cmd};

use super::key_tables::{List, Shortage};
use super::ring::{self, Ring};
use super::{Doorbell, Generation, Hca, not_open};
use crate::driver::{Completion, DriverError, Result};
use crate::observation::{HcrLimitation, Route};

/// A queue that is about to be handed to the card.
pub(crate) struct NewEq {
    pub(crate) number: u32,
    pub(crate) route: Route,
    /// How mlx4 reaches its entries.
    pub(crate) list_address: u64,
    /// How mthca does.
    pub(crate) key: u32,
    pub(crate) pd: u32,
}

/// An EQ as its family makes it.
pub(crate) struct DescribedEq {
    pub(crate) context: EqContext,
    pub(crate) doorbell: Box<dyn Doorbell>,
}

/// The parts of the queue that the card has, or may have.
pub(super) struct Queue {
    number: u32,
    list: Option<List>,
    key: Option<u32>,
    exists: bool,
    routed: bool,
}

impl Hca {
    pub(super) fn create_eq(&mut self, generation: &dyn Generation, route: Route) -> Result<u32> {
        let keys = self.keys.as_mut().ok_or_else(not_open)?;
        let numbers = generation.eq_numbers();
        let number = numbers.clone().nth(self.lost_queues as usize);
        let number = number.ok_or(HcrLimitation::NoEqLeft(numbers))?;
        let memory = Ring::alloc(self.commands.device())?;
        let queue = self.queue.insert(Queue {
            number,
            list: None,
            key: None,
            exists: false,
            routed: false,
        });
        let (commands, icm, tables) = (&mut self.commands, &mut self.icm, &mut keys.tables);

        let page = |nth| memory.iova() + nth * PAGE_BYTES;
        let list = tables
            .make_list(commands, icm, ring::BYTES as u64 / PAGE_BYTES, page)
            .map_err(Shortage::into_error)?;
        queue.list = Some(list);
        if self.family == Family::Mthca {
            let draft = tables
                .draft(commands, icm, Some((list, ring::BYTES as u64)))
                .map_err(Shortage::into_error)?;
            commands.run(&draft.sw2hw_mpt())?;
            queue.key = Some(draft.key);
        }

        let new = NewEq {
            number,
            route,
            list_address: tables.address_of(list),
            key: queue.key.unwrap_or(0),
            pd: tables.format.pd,
        };
        let log_entries = Overflow::fit("log_entries", ring::ENTRIES.ilog2())?;
        let common = EqContext::new().with_log_entries(log_entries);
        let DescribedEq { context, doorbell } = generation.describe_eq(self, &new, common)?;
        self.commands.ring = Some(Ring::new(memory, number, self.family, doorbell));
        self.sw2hw_eq(&context)?;
        self.device().eq_created(number, route.vector);
        self.commands.ring.as_ref().map_or(Ok(()), Ring::arm)?;
        Ok(number)
    }

    /// Undoes whatever [`Hca::create_eq`] did. What cannot be undone stays with the card.
    pub(super) fn remove_eq(&mut self) -> Result<()> {
        let Some(queue) = self.queue.take() else { return Ok(()) };
        self.device().eq_destroyed(queue.number);
        let reclaimed = if self.commands.is_given_up() {
            Ok(false)
        } else {
            self.hw2sw_eq(&queue).map(|()| true)
        };
        self.commands.completion = Completion::Poll;
        match (self.commands.ring.take(), &reclaimed) {
            (Some(ring), Ok(true)) => self.device().dma_free(ring.memory)?,
            (None, Ok(true)) => {}
            _ => self.lost_queues += 1,
        }
        reclaimed.map(drop)
    }

    fn sw2hw_eq(&mut self, context: &EqContext) -> Result<()> {
        let Some(queue) = &mut self.queue else { return Ok(()) };
        // Unless a command was refused it may take effect, however late.
        let may_have_worked =
            |outcome: &Result<u64>| !matches!(outcome, Err(DriverError::Failed(_)));
        let created = self.commands.run(&cmd::SW2HW_EQ.with(context).in_modifier(queue.number));
        queue.exists = may_have_worked(&created);
        created?;
        let routed = self.commands.run(&map_eq(queue.number));
        queue.routed = may_have_worked(&routed);
        routed.map(drop)
    }

    fn hw2sw_eq(&mut self, queue: &Queue) -> Result<()> {
        let (commands, tables) =
            (&mut self.commands, &mut self.keys.as_mut().ok_or_else(not_open)?.tables);
        commands.settle()?;
        if queue.routed {
            commands.run(&map_eq(queue.number | hcr::MAP_EQ_UNMAP))?;
            // An interrupt that nobody took must not stay raised.
            commands.service()?;
        }
        if queue.exists {
            let hw2sw = cmd::HW2SW_EQ.call().in_modifier(queue.number);
            match self.family {
                Family::Mthca => commands.run(&hw2sw)?,
                _ => commands.run(&hw2sw.without_output())?,
            };
        }
        if let Some(key) = queue.key {
            commands.run(&tables.hw2sw_mpt(key))?;
            tables.free_key(&mut self.icm, key);
        }
        if let Some(list) = queue.list {
            tables.free_list(&mut self.icm, list);
        }
        self.icm.return_idle(commands)
    }
}

fn map_eq(input_modifier: u32) -> Call<'static, ()> {
    const COMMAND_EVENTS: &Immediate = &Immediate::new(Event::CMD.mask());
    cmd::MAP_EQ.with(COMMAND_EVENTS).in_modifier(input_modifier)
}
