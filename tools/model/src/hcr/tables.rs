//! The context tables that INIT_HCA places, and what makes a placement sound.

use std::ops::Range;

use hw_defs::hcr::{self, InitHca, Limits, Status};

use super::mapping::misaligned;
use super::{CmdError, power_of_two, require};
use crate::ranges::span;

/// Names of the tables that firmware reads and writes here.
pub(crate) const QP: &str = "qp";
pub(crate) const CQ: &str = "cq";
pub(crate) const EQ: &str = "eq";
pub(crate) const MPT: &str = "mpt";
pub(crate) const MTT: &str = "mtt";

#[derive(Clone, Debug)]
pub(crate) struct Table {
    pub(crate) name: &'static str,
    pub(crate) base: u64,
    pub(crate) entry_bytes: u64,
    pub(crate) entries: u64,
    /// INIT_HCA does not size this table: it reaches to the next one, or to `entries`.
    pub(crate) open_ended: bool,
    /// The most entries that firmware's limits allow.
    pub(crate) max: u64,
    /// The entries at its start that are firmware's own, and need memory from INIT_HCA on.
    pub(crate) reserved: u64,
    /// Linux maps this table without clearing it.
    pub(crate) may_be_unzeroed: bool,
    /// How far it may reach past the end of context memory.
    pub(crate) overhang: u64,
}

impl Table {
    pub(crate) fn new(name: &'static str, base: u64, entries: u64, entry_bytes: u64) -> Self {
        let (open_ended, may_be_unzeroed) = (false, false);
        Self {
            name,
            base,
            entry_bytes,
            entries,
            open_ended,
            max: u64::MAX,
            reserved: 0,
            may_be_unzeroed,
            overhang: 0,
        }
    }

    pub(crate) fn open_ended(name: &'static str, base: u64, entry_bytes: u64) -> Self {
        Self { open_ended: true, ..Self::new(name, base, u64::MAX, entry_bytes) }
    }

    /// A table with an entry for each of this one's.
    pub(crate) fn companion(&self, name: &'static str, base: u64, entry_bytes: u64) -> Self {
        Self { name, base, entry_bytes, ..self.clone() }
    }

    pub(crate) fn reserved_range(&self) -> Range<u64> {
        span(self.base, self.reserved.saturating_mul(self.entry_bytes))
    }

    fn range(&self) -> Range<u64> {
        span(self.base, self.entries.saturating_mul(self.entry_bytes))
    }

    /// The index in a number whose upper bits vary, as those of a key do.
    pub(crate) fn index_of(&self, number: u32) -> u32 {
        u32::try_from(self.entries).map_or(number, |entries| number % entries)
    }

    /// The memory of an entry that the driver may use.
    pub(crate) fn entry(&self, index: u32) -> Result<Range<u64>, CmdError> {
        let (name, index) = (self.name, u64::from(index));
        if index >= self.entries {
            let why =
                format!("{name} {index:#x} lies past the table's {:#x} entries", self.entries);
            return Err(CmdError::malformed(why).with_status(Status::BAD_INDEX));
        }
        if index < self.reserved {
            let why = format!("{name} {index:#x} is reserved for firmware");
            return Err(CmdError::malformed(why).with_status(Status::BAD_RESOURCE));
        }
        Ok(span(self.base.saturating_add(index * self.entry_bytes), self.entry_bytes))
    }

    /// Checks that `range` lies in the part of the table that the driver may use.
    pub(crate) fn check_holds(&self, range: &Range<u64>) -> Result<(), CmdError> {
        let (start, end) = (self.reserved_range().end, self.range().end);
        require!(
            start <= range.start && range.end <= end,
            "{:#x} to {:#x} is outside the free part of the {} table, {start:#x} to {end:#x}",
            range.start,
            range.end,
            self.name
        );
        Ok(())
    }

    fn check_size(&self) -> Result<(), CmdError> {
        let Self { name, base, entries, max, reserved, .. } = *self;
        if entries > max {
            let why = format!("the {name} table has {entries} entries, and the limit is {max}");
            return Err(CmdError::malformed(why).with_status(Status::EXCEED_LIM));
        }
        require!(
            entries >= reserved,
            "the {name} table cannot hold its {reserved} reserved entries"
        );
        let unit = if self.open_ended { self.entry_bytes } else { self.range().end - base };
        if unit.is_power_of_two() && !base.is_multiple_of(unit) {
            return Err(misaligned(format!(
                "the {name} table at {base:#x} is not aligned to {unit:#x}"
            )));
        }
        Ok(())
    }
}

/// The address in a 56-bit field of INIT_HCA, which leaves out the low byte.
pub(crate) fn aligned_base(field: u64) -> u64 {
    field << u8::BITS
}

/// The tables that both families place through the same fields of INIT_HCA.
pub(crate) struct CommonTables {
    pub(crate) qp: Table,
    pub(crate) srq: Table,
    pub(crate) cq: Table,
    pub(crate) eq: Table,
    pub(crate) mpt: Table,
    pub(crate) mtt: Table,
    pub(crate) mcg: Table,
}

impl CommonTables {
    /// `log_max_eqs` is the one limit whose field differs between the families.
    pub(crate) fn parse(limits: &Limits, setup: &InitHca, log_max_eqs: u8) -> Self {
        let table =
            |name, base, entry_bytes: u16, [log_entries, log_max, log_reserved]: [u8; 3]| Table {
                max: power_of_two(log_max),
                reserved: power_of_two(log_reserved),
                ..Table::new(name, base, power_of_two(log_entries), entry_bytes.into())
            };
        let mcg_entries = power_of_two(setup.log_mcgs());
        let mcg_entry_bytes = power_of_two(setup.log_mcg_entry_bytes());
        let mut srq = table(
            "srq",
            aligned_base(setup.srq_base()),
            limits.srq_entry_bytes(),
            [setup.log_srqs(), limits.log_max_srqs(), limits.log_reserved_srqs()],
        );
        // A profile without shared receive queues leaves the count's logarithm zero.
        if srq.entries == 1 {
            (srq.entries, srq.reserved) = (0, 0);
        }
        Self {
            qp: table(
                QP,
                aligned_base(setup.qp_base()),
                limits.qp_entry_bytes(),
                [setup.log_qps(), limits.log_max_qps(), limits.log_reserved_qps()],
            ),
            srq,
            cq: table(
                CQ,
                aligned_base(setup.cq_base()),
                limits.cq_entry_bytes(),
                [setup.log_cqs(), limits.log_max_cqs(), limits.log_reserved_cqs()],
            ),
            eq: table(
                EQ,
                aligned_base(setup.eq_base()),
                limits.eq_entry_bytes(),
                [setup.log_eqs(), log_max_eqs, limits.log_reserved_eqs()],
            ),
            mpt: table(
                MPT,
                setup.mpt_base(),
                limits.mpt_entry_bytes(),
                [setup.log_mpts(), limits.log_max_mpts(), limits.log_reserved_mpts()],
            ),
            mtt: Table {
                reserved: power_of_two(limits.log_reserved_mtts()),
                ..Table::open_ended(MTT, setup.mtt_base(), hcr::MTT_ENTRY_BYTES)
            },
            mcg: Table {
                max: power_of_two(limits.log_max_mcgs()),
                ..Table::new("mcg", setup.mcg_base(), mcg_entries, mcg_entry_bytes)
            },
        }
    }

    pub(crate) fn into_vec(self) -> Vec<Table> {
        vec![self.qp, self.srq, self.cq, self.eq, self.mpt, self.mtt, self.mcg]
    }
}

/// Tables that lie apart, aligned and within bounds.
#[derive(Debug, Default)]
pub(crate) struct Tables(Vec<Table>);

impl Tables {
    pub(crate) fn place(mut tables: Vec<Table>, bounds: &Range<u64>) -> Result<Self, CmdError> {
        tables.retain(|table| !table.range().is_empty());
        tables.sort_by_key(|table| table.base);
        let overhang = tables.last().map_or(0, |last| last.overhang);
        let mut limit = ("the end of context memory", bounds.end.saturating_add(overhang));
        for table in tables.iter_mut().rev() {
            let (name, base) = (table.name, table.base);
            if table.open_ended {
                let room = limit.1.saturating_sub(base) / table.entry_bytes;
                table.entries = table.entries.min(room).max(1);
            }
            table.check_size()?;
            require!(
                base >= bounds.start,
                "the {name} table at {base:#x} lies below context memory"
            );
            let (next, end) = limit;
            require!(table.range().end <= end, "the {name} table runs into {next} at {end:#x}");
            limit = (name, base);
        }
        Ok(Self(tables))
    }

    /// A table whose entries have no size, by firmware's own limits, is missing.
    pub(crate) fn get(&self, name: &str) -> Result<&Table, CmdError> {
        self.0.iter().find(|table| table.name == name).ok_or(Status::INTERNAL_ERR.into())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Table> {
        self.0.iter()
    }

    pub(crate) fn may_be_unzeroed(&self, address: u64) -> bool {
        self.iter().any(|table| table.may_be_unzeroed && table.range().contains(&address))
    }
}
