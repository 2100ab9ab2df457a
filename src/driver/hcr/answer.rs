//! Firmware's answers, with each figure checked before anything is sized or addressed by it.

use std::ops::{Deref, RangeInclusive};

use hw_defs::Structure;
use hw_defs::hcr::{self, Limits, PAGE_SHIFT};

use super::{BarOffset, Hcr, Request};
use crate::base::units::from_log;
use crate::bus::Bar;
use crate::driver::{DriverError, Result};
use crate::observation::{Absurdity, Command, HcrAbsurdity};

/// The room for every reply that bring-up reads, so that a trace has its unnamed words too.
pub(super) const BYTES: usize = size_of::<Limits>();

#[derive(Clone, Debug, Default)]
pub(crate) struct Answer<S> {
    command: Option<Command>,
    reply: S,
}

impl<S> Deref for Answer<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.reply
    }
}

impl<S: Structure> Answer<S> {
    pub(crate) fn to(commands: &mut Hcr, call: &impl hw_defs::Command<Output = S>) -> Result<Self> {
        let request = Request::of(call);
        let reply = S::copied_from(&commands.query::<[u8; BYTES]>(request)?);
        Ok(Self { command: Some(commands.command(request.opcode)), reply })
    }

    /// The same reply, with the fields that one family adds.
    pub(crate) fn of_family<F: Structure + Deref<Target = S>>(&self) -> Answer<F> {
        Answer { command: self.command, reply: F::copied_from(self.reply.as_bytes()) }
    }

    pub(crate) fn within<T: Copy + Into<u64>>(
        &self,
        field: &'static str,
        value: T,
        sane: RangeInclusive<u64>,
    ) -> Result<T> {
        match sane.contains(&value.into()) {
            true => Ok(value),
            false => {
                Err(self.absurd(HcrAbsurdity::OutOfRange { field, value: value.into(), sane }))
            }
        }
    }

    /// No context is larger than a page.
    pub(crate) fn entry_bytes(&self, table: &'static str, bytes: u16) -> Result<u64> {
        match bytes.into() {
            bytes @ 1..=hcr::PAGE_BYTES => Ok(bytes),
            bytes => Err(self.absurd(HcrAbsurdity::EntryBytes { table, bytes })),
        }
    }

    /// A register of so many bytes, at an offset that this answer gave.
    pub(crate) fn register(
        &self,
        field: &'static str,
        bar: Bar,
        offset: u64,
        bytes: u64,
    ) -> Result<BarOffset> {
        let bar_bytes = bar.bytes();
        if offset.is_multiple_of(size_of::<u32>() as u64)
            && offset.saturating_add(bytes) <= bar_bytes
        {
            return Ok(BarOffset { bar, offset });
        }
        Err(self.absurd(HcrAbsurdity::RegisterOutsideBar { field, offset, bytes, bar_bytes }))
    }

    pub(crate) fn absurd(&self, what: HcrAbsurdity) -> DriverError {
        DriverError::BadReply { command: self.command, what: Absurdity::Hcr(what) }
    }
}

impl Answer<Limits> {
    /// The size of an MPT entry, which must hold what SW2HW_MPT takes.
    pub(crate) fn checked_mpt_entry_bytes(&self) -> Result<u64> {
        let sane = size_of::<hcr::Mpt>() as u64..=hcr::PAGE_BYTES;
        self.within("mpt_entry_bytes", self.mpt_entry_bytes().into(), sane)
    }

    pub(crate) fn icm_bytes(&self) -> Result<u64> {
        self.within("max_icm_bytes", self.max_icm_bytes(), hcr::PAGE_BYTES..=u64::MAX)
    }

    /// How many 4 KiB UARs the limits promise, in a BAR of this size.
    pub(crate) fn uar_pages(&self, bar_bytes: u64) -> Result<u64> {
        self.within("log_min_page_bytes", self.log_min_page_bytes(), 0..=PAGE_SHIFT.into())?;
        let megabytes = from_log(self.log_uar_megabytes());
        if megabytes > bar_bytes / hcr::UAR_MEGABYTE {
            return Err(self.absurd(HcrAbsurdity::UarsOutsideBar { megabytes, bar_bytes }));
        }
        Ok(megabytes * hcr::UAR_MEGABYTE / hcr::PAGE_BYTES)
    }
}
