//! One key that work requests register, write through and invalidate.

use hw_defs::mlx5::{CqeOpcode, CreateMkeyIn, FenceMode, PAGE_BYTES, UmrFence};

use super::Mlx5;
use super::commands::{Commands, bad_reply};
use super::firmware::Firmware;
use super::mkc::{direct_key, free_key, mkey_of, mkey_to_index, mkey_variant};
use super::queue_pair::{QueuePair, QueueSizes};
use super::teardown::Resource;
use super::work_requests::{KeyedAddress, LIST_PAGES, WorkRequest};
use crate::bus::{DmaBuffer, barrier};
use crate::driver::{
    DriverError, FastRegistration, FastregSetup, Payload, Result, Work, WorkFailure,
    WorkFailureCause,
};
use crate::observation::{Health, Mlx5Absurdity, Mlx5Limitation, Mlx5Object};
use crate::results::Fence;

/// The key moves over this many pages, so a write through an old list lands in the wrong one.
const TARGET_PAGES: usize = 7;
/// The source of the writes lies behind the targets.
const SOURCE: usize = TARGET_PAGES * PAGE_BYTES;
/// The part of a write that lands in each of the key's two pages.
const HALF: usize = size_of::<Payload>() / 2;
/// The key's own address for its first byte. Any multiple of the page size would do.
const START_ADDRESS: u64 = 0x1000_0000;

pub(super) struct Registrar {
    queue_pair: QueuePair,
    data: DmaBuffer,
    key: u32,
    source_key: u32,
    /// The first of the key's pages.
    page: usize,
    advised_fence: Fence,
    /// Linux puts the small fence on the rest of a registration's chain, and on the first request of
    /// the next. Here it is left out only when all fences are taken off a card that asks for one.
    next_fence: FenceMode,
    /// The index of each request of the chain in flight.
    in_flight: Vec<u16>,
}

impl FastRegistration for Mlx5 {
    fn open(&mut self) -> Result<FastregSetup> {
        let general = &self.capabilities.get()?.current;
        if general.umr_modify_entity_size_disabled() {
            return Err(Mlx5Limitation::NoUmrPageSize.into());
        }
        let sizes = QueueSizes::allowed_by(general)?;
        let advised_fence = match general.umr_fence() {
            UmrFence::NONE => Fence::None,
            UmrFence::SMALL => Fence::Small,
            _ => Fence::Strong,
        };
        let data =
            self.device.dma_alloc("data of the writes", SOURCE + PAGE_BYTES, PAGE_BYTES as u64)?;
        let pd = *self.pd.get()?;
        let key = self.create_key(&free_key(pd, LIST_PAGES as u64)?)?;
        let source_key = self.create_key(&direct_key(pd)?)?;
        let queue_pair = self.create_queue_pair(sizes)?;
        let setup = FastregSetup {
            queue_pair: queue_pair.number,
            advised_fence,
            loopback: queue_pair.loopback,
        };
        self.registrar.value = Some(Registrar {
            queue_pair,
            data,
            key,
            source_key,
            page: 0,
            advised_fence,
            next_fence: FenceMode::NONE,
            in_flight: Vec::new(),
        });
        Ok(setup)
    }

    fn run_chain(&mut self, chain: &[Work]) -> Result<Option<WorkFailure>> {
        let (registrar, firmware) = (self.registrar.get()?, self.firmware.get()?);
        registrar.in_flight.clear();
        let mut fence_after = FenceMode::NONE;
        for work in chain {
            registrar.post(work)?;
            if let Work::Register(wanted) = *work
                && (wanted != Fence::None || registrar.advised_fence == Fence::None)
            {
                fence_after = FenceMode::INITIATOR_SMALL;
            }
            registrar.next_fence = fence_after;
        }
        registrar.queue_pair.ring()?;
        for position in 0..chain.len() {
            if let Some(cause) = registrar.await_completion(firmware, position)? {
                return Ok(Some(WorkFailure { position, cause }));
            }
        }
        Ok(None)
    }

    fn landed(&mut self) -> Result<Payload> {
        let registrar = self.registrar.get()?;
        let [first, second] = registrar.pages();
        let mut bytes = [0; size_of::<Payload>()];
        barrier::from_device();
        registrar.data.read(first + PAGE_BYTES - HALF, &mut bytes[..HALF])?;
        registrar.data.read(second, &mut bytes[HALF..])?;
        Ok(bytes)
    }
}

impl Mlx5 {
    fn create_key(&mut self, input: &CreateMkeyIn) -> Result<u32> {
        let index = self.firmware.get()?.exec(input)?.mkey_index();
        self.resources.push(Resource::Object(Mlx5Object::Mkey, index));
        Ok(mkey_of(index, 0))
    }
}

impl Registrar {
    /// Where the key's pages are in the data. They are never neighbours, so the list is needed.
    fn pages(&self) -> [usize; 2] {
        [self.page, (self.page + 2) % TARGET_PAGES].map(|page| page * PAGE_BYTES)
    }

    fn post(&mut self, work: &Work) -> Result<()> {
        let mut fence = self.next_fence;
        let request = match *work {
            Work::Register(wanted) => {
                fence = fence_mode(wanted);
                self.key = mkey_of(mkey_to_index(self.key), mkey_variant(self.key).wrapping_add(1));
                self.page = (self.page + 1) % TARGET_PAGES;
                let pages = self.pages().map(|offset| self.data.iova() + offset as u64);
                WorkRequest::register(KeyedAddress { key: self.key, address: START_ADDRESS }, pages)
            }
            Work::Write(payload) => {
                self.data.write(SOURCE, &payload)?;
                let source = KeyedAddress {
                    key: self.source_key,
                    address: self.data.iova() + SOURCE as u64,
                };
                let target = KeyedAddress {
                    key: self.key,
                    address: START_ADDRESS + (PAGE_BYTES - HALF) as u64,
                };
                WorkRequest::write(source, target, payload.len())
            }
            Work::Invalidate => WorkRequest::invalidate(self.key),
        };
        self.in_flight.push(self.queue_pair.post(request?, fence)?);
        Ok(())
    }

    /// Waits for the next completion, and says why if it is no success.
    fn await_completion(
        &mut self,
        firmware: &mut Firmware,
        position: usize,
    ) -> Result<Option<WorkFailureCause>> {
        let limit = firmware.limit();
        let Some(cqe) = self.queue_pair.await_completion(firmware, limit.used)? else {
            firmware.note_missed_deadline();
            return match firmware.health(true)? {
                Health::Good => Ok(Some(WorkFailureCause::NoCompletion(limit))),
                old if old.predates_run() => Ok(Some(WorkFailureCause::NoCompletion(limit))),
                health => Err(DriverError::Unhealthy { health, during: None }),
            };
        };
        let (index, expected) = (cqe.wqe_counter(), self.in_flight[position]);
        match cqe.opcode() {
            CqeOpcode::REQ if index == expected => Ok(None),
            CqeOpcode::REQ_ERR | CqeOpcode::RESP_ERR => {
                Ok(Some(WorkFailureCause::ErrorCqe(zerocopy::transmute!(cqe))))
            }
            opcode => {
                Err(bad_reply(None, Mlx5Absurdity::UnexpectedCqe { opcode, index, expected }))
            }
        }
    }
}

fn fence_mode(fence: Fence) -> FenceMode {
    match fence {
        Fence::None => FenceMode::NONE,
        Fence::Small => FenceMode::INITIATOR_SMALL,
        Fence::Strong => FenceMode::STRONG_ORDERING,
    }
}
