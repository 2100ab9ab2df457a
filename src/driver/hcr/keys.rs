//! Making and destroying the user's keys, as many at once as the card takes.

use std::collections::VecDeque;

use hw_defs::hcr::{PAGE_BYTES, cmd};

use super::key_tables::{Draft, KeyFormat, KeyTables, List, Shortage};
use super::slots::Ticket;
use super::{Hcr, Request};
use crate::base::units::to_usize;
use crate::bus::DmaBuffer;
use crate::driver::icm::Icm;
use crate::driver::{
    DriverError, KeyDone, KeyKind, KeyOutcome, KeyPlan, KeyShape, KeyWork, Result,
};
use crate::observation::{Absurdity, HcrAbsurdity, HcrLimitation, HcrOutcome, KeyRefusal};

/// The PDs that Linux uses. On mlx4 the bits above them name a function.
const PDS: u64 = 1 << 15;

#[derive(Clone, Copy)]
enum Started {
    Creation(u32),
    Destruction(u32),
}

pub(super) struct MptKeys {
    pub(super) tables: KeyTables,
    /// The bytes that each key translates, if it has a list.
    covers: Option<u64>,
    /// The one page to which every list points.
    page: Option<DmaBuffer>,
    /// Each key's list, by its index.
    lists: Vec<List>,
    queued: VecDeque<KeyWork>,
    started: Vec<(Ticket, Started)>,
}

impl MptKeys {
    pub(super) fn new(format: KeyFormat) -> Result<Self> {
        Ok(Self {
            tables: KeyTables::new(format)?,
            covers: None,
            page: None,
            lists: Vec::new(),
            queued: VecDeque::new(),
            started: Vec::new(),
        })
    }

    pub(super) fn prepare(&mut self, commands: &Hcr, shape: KeyShape) -> Result<KeyPlan> {
        if shape.kind == KeyKind::Cache {
            return Err(HcrLimitation::NoCacheKeys.into());
        }
        self.covers = shape.bytes.filter(|&bytes| bytes != 0);
        if self.covers.is_some() && self.page.is_none() {
            self.page = Some(commands.device().dma_alloc(
                "page behind the keys",
                to_usize(PAGE_BYTES),
                PAGE_BYTES,
            )?);
        }
        let format = &self.tables.format;
        Ok(KeyPlan {
            advertised: format.mpt.entries - format.reserved_keys,
            depth: commands.depth(),
            index_of: format.rule.index_of(),
            unseen_bytes_per_key: None,
        })
    }

    pub(super) fn submit(&mut self, work: KeyWork) {
        self.queued.push_back(work);
    }

    pub(super) fn reap(
        &mut self,
        commands: &mut Hcr,
        icm: &mut Icm,
        done: &mut Vec<KeyDone>,
    ) -> Result<()> {
        let advanced = self.advance(commands, icm, done);
        let outcome = advanced.and(self.collect(commands, icm, done));
        if outcome.is_err() {
            // The card may yet act on these, so their entries stay reserved.
            self.queued.clear();
            self.started.clear();
        }
        outcome.and_then(|()| icm.return_idle(commands))
    }

    pub(super) fn verify(&self, commands: &mut Hcr, key: u32) -> Result<HcrOutcome> {
        let (index, format) = (self.tables.index_of(key), &self.tables.format);
        let entry = commands.exec(&cmd::QUERY_MPT.call().in_modifier(index))?;
        let compared = [
            ("index", u64::from(entry.key()) % format.mpt.entries, index.into()),
            ("pd", u64::from(entry.pd()) % PDS, format.pd.into()),
            ("length", entry.length(), self.covers.unwrap_or(u64::MAX)),
            ("physical", entry.physical().into(), self.covers.is_none().into()),
        ];
        match compared.into_iter().find(|(_, found, asked)| found != asked) {
            Some((field, found, asked)) => Err(DriverError::BadReply {
                command: Some(commands.command(cmd::QUERY_MPT.opcode())),
                what: Absurdity::Hcr(HcrAbsurdity::MptDiffers { key, field, found, asked }),
            }),
            None => {
                let (table, translated_bytes) = (format.mpt.name, self.covers);
                Ok(HcrOutcome::MptVerified { key, index, table, translated_bytes })
            }
        }
    }

    /// Starts all queued work, and waits until some work has ended.
    fn advance(
        &mut self,
        commands: &mut Hcr,
        icm: &mut Icm,
        done: &mut Vec<KeyDone>,
    ) -> Result<()> {
        let before = done.len();
        while let Some(work) = self.queued.pop_front() {
            let started = match work {
                KeyWork::Destroy(key) => {
                    let hw2sw = self.tables.hw2sw_mpt(key);
                    (commands.start(&Request::of(&hw2sw))?, Started::Destruction(key))
                }
                KeyWork::Create => match self.draft(commands, icm) {
                    Ok(draft) => (
                        commands.start(&Request::of(&draft.sw2hw_mpt()))?,
                        Started::Creation(draft.key),
                    ),
                    Err(shortage) => {
                        done.push(KeyDone {
                            outcome: KeyOutcome::NotCreated(shortage.into_refusal()?),
                            latency: None,
                        });
                        continue;
                    }
                },
            };
            self.started.push(started);
        }
        self.collect(commands, icm, done)?;
        if done.len() == before && !self.started.is_empty() {
            commands.await_any()?;
        }
        Ok(())
    }

    fn draft(&mut self, commands: &mut Hcr, icm: &mut Icm) -> std::result::Result<Draft, Shortage> {
        let (Some(bytes), Some(page)) = (self.covers, &self.page) else {
            return self.tables.draft(commands, icm, None);
        };
        let list =
            self.tables.make_list(commands, icm, bytes.div_ceil(PAGE_BYTES), |_| page.iova())?;
        let draft = self
            .tables
            .draft(commands, icm, Some((list, bytes)))
            .inspect_err(|_| self.tables.free_list(icm, list))?;
        let index = self.tables.index_of(draft.key) as usize;
        if self.lists.len() <= index {
            self.lists.resize(index + 1, List::default());
        }
        self.lists[index] = list;
        Ok(draft)
    }

    fn collect(
        &mut self,
        commands: &mut Hcr,
        icm: &mut Icm,
        done: &mut Vec<KeyDone>,
    ) -> Result<()> {
        let mut position = 0;
        while let Some(&(ticket, work)) = self.started.get(position) {
            let Some(reply) = commands.take(ticket, &mut [])? else {
                position += 1;
                continue;
            };
            self.started.remove(position);
            let outcome = match (work, reply.failure) {
                (Started::Creation(key), None) => KeyOutcome::Created(key),
                (Started::Creation(key), Some(failure)) => {
                    self.free(icm, key);
                    KeyOutcome::NotCreated(KeyRefusal::Firmware(failure))
                }
                (Started::Destruction(key), None) => {
                    self.free(icm, key);
                    KeyOutcome::Destroyed
                }
                (Started::Destruction(_), Some(failure)) => KeyOutcome::NotDestroyed(failure),
            };
            done.push(KeyDone { outcome, latency: reply.latency });
        }
        Ok(())
    }

    fn free(&mut self, icm: &mut Icm, key: u32) {
        let list = self.covers.and(self.lists.get(self.tables.index_of(key) as usize).copied());
        if self.tables.free_key(icm, key)
            && let Some(list) = list
        {
            self.tables.free_list(icm, list);
        }
    }
}
