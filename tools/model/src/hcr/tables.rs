//! The context tables that INIT_HCA places, and what makes a placement sound.

use std::ops::Range;

use hw_defs::Field;
use hw_defs::hcr::{self, Status, init_hca, limits};

use super::lending::misaligned;
use super::{Identity, Refusal, power_of_two, require};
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
    pub(crate) most: u64,
    /// The entries at its start that are firmware's own, and need memory from INIT_HCA on.
    pub(crate) reserved: u64,
    /// Linux maps this table without clearing it.
    pub(crate) may_be_unzeroed: bool,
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
            most: u64::MAX,
            reserved: 0,
            may_be_unzeroed,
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

    /// The memory of an entry that the driver may use.
    pub(crate) fn entry(&self, index: u32) -> Result<Range<u64>, Refusal> {
        let (name, index) = (self.name, u64::from(index));
        if index >= self.entries {
            let why =
                format!("{name} {index:#x} lies past the table's {:#x} entries", self.entries);
            return Err(Refusal::malformed(why).with_status(Status::BAD_INDEX));
        }
        if index < self.reserved {
            let why = format!("{name} {index:#x} is reserved for firmware");
            return Err(Refusal::malformed(why).with_status(Status::BAD_RESOURCE));
        }
        Ok(span(self.base.saturating_add(index * self.entry_bytes), self.entry_bytes))
    }

    /// Checks that `range` lies in the part of the table that the driver may use.
    pub(crate) fn check_holds(&self, range: &Range<u64>) -> Result<(), Refusal> {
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

    fn check_size(&self) -> Result<(), Refusal> {
        let Self { name, base, entries, most, reserved, .. } = *self;
        if entries > most {
            let why = format!("the {name} table has {entries} entries, and the limit is {most}");
            return Err(Refusal::malformed(why).with_status(Status::EXCEED_LIM));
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
    pub(crate) fn parse(identity: &Identity, input: &[u8], log_max_eqs: Field) -> Self {
        use {init_hca as hca, limits as limit};
        let table = |name, [base, log_entries, entry_bytes, log_most, log_reserved]: [Field; 5]| {
            let (base, entries) = (hcr::base(base, input), power_of_two(log_entries.get(input)));
            Table {
                most: identity.count(log_most),
                reserved: identity.count(log_reserved),
                ..Table::new(name, base, entries, identity.limit(entry_bytes))
            }
        };
        let mcg_entries = power_of_two(hca::LOG_MCGS.get(input));
        let mcg_entry_bytes = power_of_two(hca::LOG_MCG_ENTRY_BYTES.get(input));
        let mut srq = table(
            "srq",
            [
                hca::SRQ_BASE,
                hca::LOG_SRQS,
                limit::SRQ_ENTRY_BYTES,
                limit::LOG_MAX_SRQS,
                limit::LOG_RESERVED_SRQS,
            ],
        );
        // A profile without shared receive queues leaves the count's logarithm zero.
        if srq.entries == 1 {
            (srq.entries, srq.reserved) = (0, 0);
        }
        Self {
            qp: table(
                QP,
                [
                    hca::QP_BASE,
                    hca::LOG_QPS,
                    limit::QP_ENTRY_BYTES,
                    limit::LOG_MAX_QPS,
                    limit::LOG_RESERVED_QPS,
                ],
            ),
            srq,
            cq: table(
                CQ,
                [
                    hca::CQ_BASE,
                    hca::LOG_CQS,
                    limit::CQ_ENTRY_BYTES,
                    limit::LOG_MAX_CQS,
                    limit::LOG_RESERVED_CQS,
                ],
            ),
            eq: table(
                EQ,
                [
                    hca::EQ_BASE,
                    hca::LOG_EQS,
                    limit::EQ_ENTRY_BYTES,
                    log_max_eqs,
                    limit::LOG_RESERVED_EQS,
                ],
            ),
            mpt: table(
                MPT,
                [
                    hca::MPT_BASE,
                    hca::LOG_MPTS,
                    limit::MPT_ENTRY_BYTES,
                    limit::LOG_MAX_MPTS,
                    limit::LOG_RESERVED_MPTS,
                ],
            ),
            mtt: Table {
                reserved: identity.count(limit::LOG_RESERVED_MTTS),
                ..Table::open_ended(MTT, hca::MTT_BASE.get(input), hcr::MTT_ENTRY_BYTES)
            },
            mcg: Table {
                most: identity.count(limit::LOG_MAX_MCGS),
                ..Table::new("mcg", hca::MCG_BASE.get(input), mcg_entries, mcg_entry_bytes)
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
    pub(crate) fn place(mut tables: Vec<Table>, bounds: &Range<u64>) -> Result<Self, Refusal> {
        tables.retain(|table| !table.range().is_empty());
        tables.sort_by_key(|table| table.base);
        let mut limit = ("the end of context memory", bounds.end);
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
    pub(crate) fn get(&self, name: &str) -> Result<&Table, Refusal> {
        self.0.iter().find(|table| table.name == name).ok_or(Status::INTERNAL_ERR.into())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Table> {
        self.0.iter()
    }

    pub(crate) fn may_be_unzeroed(&self, address: u64) -> bool {
        self.iter().any(|table| table.may_be_unzeroed && table.range().contains(&address))
    }
}
