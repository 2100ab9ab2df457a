//! The least driver that follows Linux's steps, each of which a test can replace.

use std::time::Duration;

use hw_defs::adapters::Family;
use hw_defs::hcr::{self, Event, Status, eq_context, eqe, init_hca, map_entry, mpt, register};
use hw_defs::mthca::Opcode;
use hw_defs::{Field, mlx4, mthca};

use crate::testing::Host;
use crate::{Card, IrqMode, ViolationKind};

pub(super) const PAGE: u64 = 4096;
/// Each table has a slot of this size, of which the first [`CHUNK`] is mapped.
const SLOT: u64 = 4 << 20;
pub(super) const CHUNK: u64 = 256 << 10;
const SLOTS: u64 = 12;
const CMPT_BYTES: u64 = 1 << 32;
pub(super) const EQ_SLOT: u64 = 3;
pub(super) const MPT_SLOT: u64 = 4;
pub(super) const MTT_SLOT: u64 = 5;

/// The one event queue: its number, vector, size and key.
pub(super) const QUEUE: u32 = 9;
pub(super) const VECTOR: usize = 2;
pub(super) const QUEUE_ENTRIES: u32 = 8;
pub(super) const QUEUE_KEY: u32 = 0x100;
const QUEUE_UAR: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Tavor,
    MemFree,
    Mlx4,
}

pub(super) struct Driver {
    pub(super) host: Host,
    pub(super) kind: Kind,
    pub(super) toggle: bool,
    pub(super) firmware: Vec<u8>,
    /// The last page of the firmware area.
    pub(super) last_firmware_page: u64,
    /// The host memory of each slot's first chunk.
    pub(super) chunks: Vec<u64>,
    pub(super) queue: u64,
    pub(super) consumer: u32,
    token: u16,
}

pub(super) fn fields<const N: usize>(values: &[(Field, u64)]) -> [u8; N] {
    let mut bytes = [0; N];
    values.iter().for_each(|&(field, value)| field.set(&mut bytes, value));
    bytes
}

impl Driver {
    pub(super) fn new(card: &str, faults: &[&str]) -> Self {
        Self::with_card(Card::load(card).unwrap(), faults)
    }

    pub(super) fn with_card(card: Card, faults: &[&str]) -> Self {
        let kind = match (card.family, card.pci.bar4_bytes) {
            (Family::Mlx4, _) => Kind::Mlx4,
            (_, 0) => Kind::MemFree,
            _ => Kind::Tavor,
        };
        let mut host = Host::with_card(card, faults);
        if kind == Kind::Mlx4 {
            assert_eq!(host.read(0, mlx4::OWNER), 0);
        }
        let (firmware, chunks) = (Vec::new(), Vec::new());
        Self {
            host,
            kind,
            toggle: true,
            firmware,
            last_firmware_page: 0,
            chunks,
            queue: 0,
            consumer: 0,
            token: 0,
        }
    }

    /// After INIT_HCA.
    pub(super) fn opened(card: &str, faults: &[&str]) -> Self {
        let mut driver = Self::new(card, faults);
        driver.start();
        driver.map_tables();
        assert_eq!(driver.send(Opcode::INIT_HCA, 0, &driver.setup()), Status::OK);
        driver
    }

    /// With command completions on [`VECTOR`].
    pub(super) fn with_events(card: &str, faults: &[&str]) -> Self {
        let mut driver = Self::opened(card, faults);
        driver.host.enable_irqs(IrqMode::Msix, 4);
        let context = driver.queue_context(Some(VECTOR as u64));
        driver.start_queue(&context);
        driver
    }

    #[track_caller]
    pub(super) fn expect(&self, violations: &[ViolationKind]) {
        let seen = &self.host.device.hw.violations;
        assert_eq!(self.host.violations(), violations, "{}: {seen:?}", self.host.card.name);
    }

    pub(super) fn post(&mut self, opcode: Opcode, parameters: &[(Field, u64)]) {
        let mut bytes: [u8; register::BYTES] = fields(parameters);
        register::OPCODE.set(&mut bytes, opcode.0.into());
        register::GO.set(&mut bytes, 1);
        register::TOGGLE.set(&mut bytes, (self.kind == Kind::Mlx4 && self.toggle).into());
        self.toggle ^= true;
        for (offset, dword) in (hcr::BASE..).step_by(4).zip(bytes.as_chunks().0) {
            self.host.write(0, offset, u32::from_be_bytes(*dword));
        }
    }

    /// The result in the command register, unless go is set.
    pub(super) fn result(&mut self) -> Option<(Status, u64)> {
        self.host.advance(Duration::from_micros(self.host.card.timing.latency_us.into()));
        let offsets = (hcr::BASE..).step_by(4).take(register::BYTES / 4);
        let bytes: Vec<u8> = offsets.flat_map(|at| self.host.read(0, at).to_be_bytes()).collect();
        let status = Status(register::STATUS.get(&bytes) as u8);
        (!register::GO.is_set(&bytes)).then(|| (status, register::OUT_PARAM.get(&bytes)))
    }

    pub(super) fn run(&mut self, opcode: Opcode, in_param: u64, modifier: u32) -> Status {
        let no_output = matches!(opcode, Opcode::HW2SW_MPT | Opcode::HW2SW_EQ);
        let input = [
            (register::IN_PARAM, in_param),
            (register::IN_MODIFIER, modifier.into()),
            (register::OP_MODIFIER, no_output.into()),
        ];
        self.post(opcode, &input);
        self.result().expect("go stays set").0
    }

    pub(super) fn send(&mut self, opcode: Opcode, modifier: u32, input: &[u8]) -> Status {
        let mailbox = self.host.allocate(PAGE);
        self.host.store(mailbox, input);
        self.run(opcode, mailbox, modifier)
    }

    pub(super) fn query(&mut self, opcode: Opcode, modifier: u32) -> Vec<u8> {
        let mailbox = self.host.allocate(PAGE);
        self.post(
            opcode,
            &[(register::OUT_PARAM, mailbox), (register::IN_MODIFIER, modifier.into())],
        );
        assert_eq!(self.result().map(|result| result.0), Some(Status::OK), "{opcode}");
        self.host.load(mailbox, 0x100)
    }

    pub(super) fn map(&mut self, opcode: Opcode, icm: u64, iova: u64, bytes: u64) -> Status {
        let entry: [u8; map_entry::BYTES] = fields(&[
            (map_entry::ICM_ADDRESS, icm),
            (map_entry::PAGE, iova / PAGE),
            (map_entry::LOG_PAGES, (bytes / PAGE).ilog2().into()),
        ]);
        self.send(opcode, 1, &entry)
    }

    /// Maps fresh memory, and gives its address.
    pub(super) fn map_fresh(&mut self, opcode: Opcode, icm: u64, bytes: u64) -> u64 {
        let iova = self.host.allocate(bytes.next_power_of_two());
        assert_eq!(self.map(opcode, icm, iova, bytes.next_power_of_two()), Status::OK, "{opcode}");
        iova
    }

    pub(super) fn start(&mut self) {
        if self.kind == Kind::Tavor {
            assert_eq!(self.run(Opcode::SYS_EN, 0, 0), Status::OK);
        }
        self.firmware = self.query(Opcode::QUERY_FW, 0);
        if self.kind != Kind::Tavor {
            let bytes =
                (hcr::query_fw::PAGES.get(&self.firmware) * PAGE).max(PAGE).next_power_of_two();
            self.last_firmware_page = self.map_fresh(Opcode::MAP_FA, 0, bytes) + bytes - PAGE;
            self.host.allocate(PAGE);
            assert_eq!(self.run(Opcode::RUN_FW, 0, 0), Status::OK);
        }
    }

    pub(super) fn slot(&self, slot: u64) -> u64 {
        let base = match self.kind {
            Kind::Tavor => 0xfc_e000_0000,
            Kind::MemFree => 0,
            Kind::Mlx4 => CMPT_BYTES,
        };
        base + slot * SLOT
    }

    pub(super) fn map_aux(&mut self) {
        assert_eq!(self.run(Opcode::SET_ICM_SIZE, self.slot(SLOTS), 0), Status::OK);
        let pages = self.result().unwrap().1;
        self.map_fresh(Opcode::MAP_ICM_AUX, 0, pages * PAGE);
    }

    pub(super) fn map_tables(&mut self) {
        if self.kind == Kind::Tavor {
            return;
        }
        self.map_aux();
        self.chunks = (0..SLOTS)
            .map(|slot| self.map_fresh(Opcode::MAP_ICM, self.slot(slot), CHUNK))
            .collect();
        if self.kind == Kind::Mlx4 {
            for range in 0..4 {
                self.map_fresh(Opcode::MAP_ICM, range * CMPT_BYTES / 4, CHUNK);
            }
        }
    }

    /// The input of INIT_HCA.
    pub(super) fn setup(&self) -> [u8; init_hca::BYTES] {
        use init_hca as hca;
        let mut setup = fields(&[
            (hca::LOG_QPS, 11),
            (hca::LOG_SRQS, 10),
            (hca::LOG_CQS, 10),
            (hca::LOG_EQS, 5),
            (hca::LOG_MPTS, 13),
            (hca::LOG_MCGS, 8),
            (hca::LOG_MCG_ENTRY_BYTES, 8),
        ]);
        let mut bases = vec![
            hca::QP_BASE,
            hca::SRQ_BASE,
            hca::CQ_BASE,
            hca::EQ_BASE,
            hca::MPT_BASE,
            hca::MTT_BASE,
            hca::MCG_BASE,
        ];
        if self.kind == Kind::Mlx4 {
            use mlx4::init_hca as own;
            own::VERSION.set(&mut setup, 2);
            bases.extend([own::ALTC_BASE, own::AUXC_BASE, own::RDMARC_BASE]);
        } else {
            use mthca::init_hca as own;
            bases.extend([own::EQP_BASE, own::RDB_BASE, own::UAR_SCRATCH_BASE, own::UARC_BASE]);
        }
        (0..)
            .zip(bases)
            .for_each(|(slot, field)| hcr::set_base(field, &mut setup, self.slot(slot)));
        setup
    }

    /// A key that needs no translation.
    pub(super) fn key(key: u32) -> [u8; mpt::BYTES] {
        fields(&[
            (mpt::STATUS, 0xf),
            (mpt::REGION, 1),
            (mpt::PHYSICAL, 1),
            (mpt::LOCAL_WRITE, 1),
            (mpt::KEY, key.into()),
            (mpt::LENGTH, PAGE),
        ])
    }

    pub(super) fn create_key(&mut self, index: u32) -> Status {
        self.send(Opcode::SW2HW_MPT, index, &Self::key(index))
    }

    /// A key over one page, whose translation entry lies `offset` bytes into their table.
    pub(super) fn translated_key(&self, key: u32, offset: u64) -> [u8; mpt::BYTES] {
        let mut entry = Self::key(key);
        mpt::PHYSICAL.set(&mut entry, 0);
        if self.kind == Kind::Mlx4 {
            mlx4::mpt::LOG_PAGE_BYTES.set(&mut entry, 12);
            mpt::MTT_ADDRESS.set(&mut entry, offset);
        } else {
            mpt::MTT_ADDRESS.set(&mut entry, self.slot(MTT_SLOT) + offset);
        }
        entry
    }

    /// Prepares a queue's memory. Without a vector, the queue is for INTx.
    pub(super) fn queue_context(&mut self, vector: Option<u64>) -> [u8; eq_context::BYTES] {
        const MTT_OFFSET: u64 = PAGE;
        self.queue = self.host.allocate(PAGE);
        let translation = self.queue | hcr::MTT_PRESENT;
        match self.kind {
            Kind::Tavor => self.host.write64(4, MTT_SLOT * SLOT + MTT_OFFSET, translation),
            _ => self
                .host
                .store(self.chunks[MTT_SLOT as usize] + MTT_OFFSET, &translation.to_be_bytes()),
        }
        let mut context = vec![(eq_context::LOG_ENTRIES, QUEUE_ENTRIES.ilog2().into())];
        if self.kind == Kind::Mlx4 {
            context.extend([
                (eq_context::STATE, 9),
                (eq_context::INTERRUPT, vector.unwrap_or(0)),
                (mlx4::eq_context::MTT_OFFSET, MTT_OFFSET),
            ]);
            return fields(&context);
        }
        let empty: [u8; eqe::BYTES] = fields(&[(eqe::OWNER, 1)]);
        self.host.store(self.queue, &empty.repeat(QUEUE_ENTRIES as usize));
        let key = self.translated_key(QUEUE_KEY, MTT_OFFSET);
        assert_eq!(self.send(Opcode::SW2HW_MPT, QUEUE_KEY, &key), Status::OK);
        let is_tavor = self.kind == Kind::Tavor;
        context.extend([
            (eq_context::OWNER, 1),
            (eq_context::STATE, if is_tavor { 1 } else { 9 }),
            (eq_context::INTERRUPT, vector.map_or(self.inta_pin().into(), |vector| 128 + vector)),
            (mthca::eq_context::TRANSLATE, 1),
            (mthca::eq_context::UAR, if is_tavor { QUEUE_UAR } else { 0 }),
            (mthca::eq_context::LKEY, u64::from(QUEUE_KEY) << if is_tavor { 0 } else { 8 }),
        ]);
        fields(&context)
    }

    pub(super) fn start_queue(&mut self, context: &[u8]) {
        assert_eq!(self.send(Opcode::SW2HW_EQ, QUEUE, context), Status::OK);
        assert_eq!(self.run(Opcode::MAP_EQ, Event::CMD.mask(), QUEUE), Status::OK);
    }

    fn inta_pin(&mut self) -> u8 {
        hcr::query_adapter::INTA_PIN.get(&self.query(Opcode::QUERY_ADAPTER, 0)) as u8
    }

    pub(super) fn limit(&mut self, field: Field) -> u64 {
        field.get(&self.query(Opcode::QUERY_DEV_LIM, 0))
    }

    /// Posts a command that completes by event, and gives its token.
    pub(super) fn post_by_event(&mut self, opcode: Opcode) -> u16 {
        self.token += 1;
        self.post(opcode, &[(register::EVENT, 1), (register::TOKEN, self.token.into())]);
        self.token
    }

    /// Takes the next event, if there is one, and gives its token and status.
    pub(super) fn next_event(&mut self) -> Option<(u16, Status)> {
        let address = self.queue + u64::from(self.consumer % QUEUE_ENTRIES) * eqe::BYTES as u64;
        let mut entry = self.host.load(address, eqe::BYTES);
        let ours = self.kind == Kind::Mlx4 && self.consumer & QUEUE_ENTRIES != 0;
        if eqe::OWNER.is_set(&entry) != ours {
            return None;
        }
        if self.kind != Kind::Mlx4 {
            eqe::OWNER.set(&mut entry, 1);
            self.host.store(address, &entry);
        }
        self.consumer += 1;
        assert_eq!(eqe::TYPE.get(&entry), 0x0a);
        Some((eqe::COMMAND_TOKEN.get(&entry) as u16, Status(eqe::COMMAND_STATUS.get(&entry) as u8)))
    }

    fn reported_register(&self, field: Field) -> u64 {
        field.get(&self.firmware) % (1 << 20)
    }

    /// Reports the consumer index and arms the queue, in the words of Linux's handlers.
    pub(super) fn rearm(&mut self) {
        let (queue, consumer) = (u64::from(QUEUE), self.consumer);
        match self.kind {
            Kind::Tavor => {
                let (at, wrapped) = (QUEUE_UAR * PAGE + 0x28, u64::from(consumer % QUEUE_ENTRIES));
                self.host.write64(2, at, (4 << 24 | queue) << 32 | wrapped);
                self.host.write64(2, at, (2 << 24 | queue) << 32);
            }
            Kind::MemFree => {
                self.host.write(
                    0,
                    self.reported_register(mthca::query_fw::EQ_SET_CI) + 8 * queue,
                    consumer,
                );
                self.host.write(0, self.reported_register(mthca::query_fw::EQ_ARM) + 4, 1 << queue);
            }
            Kind::Mlx4 => {
                self.host.write(2, queue / 4 * PAGE + 0x800 + queue % 4 * 8, 1 << 31 | consumer)
            }
        }
    }

    pub(super) fn clear_interrupt(&mut self) {
        let base = match self.kind {
            Kind::Tavor => 0xf00d8,
            _ => self.reported_register(hcr::query_fw::CLEAR_INTERRUPT),
        };
        let pin = self.inta_pin();
        self.host.write(0, base + if pin < 32 { 4 } else { 0 }, 1 << (pin % 32));
    }

    pub(super) fn error_word(&mut self) -> u32 {
        self.host.read(0, self.reported_register(hcr::query_fw::ERROR_BUFFER))
    }

    /// Closes the adapter and takes all memory back.
    pub(super) fn stop(&mut self) {
        let steps: &[_] = match self.kind {
            Kind::Tavor => &[Opcode::CLOSE_HCA, Opcode::SYS_DIS],
            _ => &[Opcode::CLOSE_HCA, Opcode::UNMAP_ICM, Opcode::UNMAP_ICM_AUX, Opcode::UNMAP_FA],
        };
        for &opcode in steps {
            let pages = if opcode == Opcode::UNMAP_ICM { self.slot(SLOTS) / PAGE } else { 0 };
            assert_eq!(self.run(opcode, 0, pages as u32), Status::OK, "{opcode}");
        }
    }
}
