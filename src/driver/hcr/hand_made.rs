//! The objects that a user makes with commands of their own, and the ICM behind them.

use hw_defs::hcr::{self, Immediate, cmd};
use hw_defs::mlx4;
use hw_defs::mthca::Opcode;

use super::{Hca, Hcr, not_open};
use crate::driver::icm::{Plan, Table};
use crate::driver::{IcmEntry, RawCommand, Result};
use crate::observation::{HcrLimitation, HcrOutcome};

/// More objects than this are not remembered, and are left to the reset.
const MAX_USER_OBJECTS: usize = 1 << 16;

/// Each with its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Object {
    Mpt(u32),
    Eq(u32),
    Cq(u32),
    Srq(u32),
    /// The events that MAP_EQ has sent to an EQ.
    Events(u32, u64),
}

impl Object {
    /// What a command makes (`true`) or destroys.
    fn of(
        &RawCommand { opcode, input_modifier: number, immediate, .. }: &RawCommand,
    ) -> Option<(Self, bool)> {
        Some(match Opcode(opcode) {
            Opcode::SW2HW_MPT => (Self::Mpt(number), true),
            Opcode::HW2SW_MPT => (Self::Mpt(number), false),
            Opcode::SW2HW_EQ => (Self::Eq(number), true),
            Opcode::HW2SW_EQ => (Self::Eq(number), false),
            Opcode::SW2HW_CQ => (Self::Cq(number), true),
            Opcode::HW2SW_CQ => (Self::Cq(number), false),
            Opcode::SW2HW_SRQ => (Self::Srq(number), true),
            Opcode::HW2SW_SRQ => (Self::Srq(number), false),
            Opcode::MAP_EQ => (
                Self::Events(number & !hcr::MAP_EQ_UNMAP, immediate),
                number & hcr::MAP_EQ_UNMAP == 0,
            ),
            _ => return None,
        })
    }

    /// Both families take these with a mailbox for the context.
    fn destroy(self, commands: &mut Hcr) -> Result<u64> {
        match self {
            Self::Mpt(index) => {
                commands.run(&cmd::HW2SW_MPT.call().in_modifier(index).without_output())
            }
            Self::Eq(eqn) => commands.run(&cmd::HW2SW_EQ.call().in_modifier(eqn)),
            Self::Cq(cqn) => commands.run(&cmd::HW2SW_CQ.call().in_modifier(cqn)),
            Self::Srq(srqn) => commands.run(&cmd::HW2SW_SRQ.call().in_modifier(srqn)),
            Self::Events(eqn, mask) => commands
                .run(&cmd::MAP_EQ.with(&Immediate::new(mask)).in_modifier(eqn | hcr::MAP_EQ_UNMAP)),
        }
    }
}

#[derive(Default)]
pub(super) struct UserObjects {
    /// Oldest first.
    known: Vec<Object>,
    left: u64,
}

impl UserObjects {
    /// Notes what a command has made or destroyed, and says whether teardown allows for it.
    pub(super) fn follow(&mut self, command: &RawCommand) -> bool {
        match Object::of(command) {
            Some((object, true)) if self.known.len() < MAX_USER_OBJECTS => {
                self.known.push(object);
                true
            }
            Some((_, true)) => {
                self.left += 1;
                false
            }
            Some((object, false)) => {
                let place = self.known.iter().rposition(|&known| known == object);
                place.map(|place| self.known.remove(place)).is_some()
            }
            None => false,
        }
    }

    /// Destroys them, newest first, until one is refused or a signal comes. `None` if there are none.
    pub(super) fn destroy(&mut self, commands: &mut Hcr) -> Option<Result<HcrOutcome>> {
        let (mut known, mut destroyed) = (std::mem::take(&mut self.known), 0);
        known.first()?;
        while !commands.device().cancel().is_requested()
            && let Some(object) = known.pop()
        {
            if let Err(error) = object.destroy(commands) {
                return Some(Err(error));
            }
            destroyed += 1;
        }
        Some(Ok(HcrOutcome::UserObjects { destroyed, left: self.left + known.len() as u64 }))
    }
}

impl Hca {
    pub(super) fn map_entry(&mut self, name: &str, index: Option<u32>) -> Result<IcmEntry> {
        let tables = &mut self.keys.as_mut().ok_or_else(not_open)?.tables;
        let is_mpt = ["mpt", "dmpt"].contains(&name);
        let table = if is_mpt { tables.format.mpt } else { self.plan.table(name) };
        if table.entries == 0 {
            let known = self.plan.tables().iter().map(|table| table.name).collect();
            return Err(HcrLimitation::NoSuchTable { known }.into());
        }
        let no_entry = HcrLimitation::NoSuchEntry { table: table.name, entries: table.entries };
        let index = match index {
            _ if name == "mtt" => tables.reserve_translation(index),
            None if is_mpt => tables.reserve_index(),
            _ => index,
        };
        let index = index.filter(|&index| u64::from(index) < table.entries).ok_or(no_entry)?;
        if is_mpt {
            tables.reserve(index);
        }
        for (table, per_object) in [(table, 1)].into_iter().chain(companions(&self.plan, &table)) {
            let bytes = per_object * table.entry_bytes;
            let start = u64::from(index) * bytes;
            tables.hold(&mut self.commands, &mut self.icm, &table, start..start + bytes)?;
        }
        let start = u64::from(index) * table.entry_bytes;
        let keys = is_mpt.then(|| tables.format.rule.key(index, 0));
        Ok(IcmEntry { index, address: table.offset + start, keys })
    }
}

/// The other tables in which an object of `table` has entries, each with how many. Linux maps
/// them together in `mthca_qp.c`, and in `qp.c`, `srq.c` and `cq.c` of mlx4.
fn companions(plan: &Plan, table: &Table) -> Vec<(Table, u64)> {
    let mut all = Vec::new();
    if table.name == "qp" {
        all.extend(["eqp", "auxc", "altc"].map(|name| (plan.table(name), 1)));
        all.extend(
            ["rdb", "rdmarc"]
                .map(|name| (plan.table(name), plan.table(name).entries / table.entries)),
        );
    }
    all.retain(|(other, _)| other.entries != 0);
    let is_own =
        |range: &mlx4::Resource| range.name().is_some_and(|it| it.eq_ignore_ascii_case(table.name));
    let (cmpt, range) = (plan.table("cmpt"), mlx4::CMPT_RANGES.iter().position(is_own));
    if let Some(nth) = range.filter(|_| cmpt.entries != 0 && table.name != "eq") {
        all.push((cmpt.window(nth as u64 * mlx4::CMPT_RANGE_ENTRIES, table.entries), 1));
    }
    all
}
