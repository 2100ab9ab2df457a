//! The least of a driver, after Linux's, with room to do things wrong.

use std::time::Duration;

use hw_defs::Field;
use hw_defs::mlx5::*;

use crate::Card;
use crate::testing::Host;

pub(super) const PAGE: u64 = PAGE_BYTES as u64;
/// The slot that Linux keeps for MANAGE_PAGES.
const PAGES_SLOT: usize = MAX_COMMANDS - 1;
const TOKEN: u64 = 0x5a;

pub(super) type FieldValues<'a> = &'a [(Field, u64)];

/// A structure of `bytes` bytes, or more if `fields` reach further.
pub(super) fn build(bytes: usize, fields: FieldValues) -> Vec<u8> {
    let end = fields.iter().map(|(field, _)| field.range().end).fold(bytes, usize::max);
    let mut buffer = vec![0; end];
    fields.iter().for_each(|(field, value)| field.set(&mut buffer, *value));
    buffer
}

/// `fields` of a structure that lies in `block`.
pub(super) fn within(block: Field, fields: FieldValues) -> Vec<(Field, u64)> {
    fields.iter().map(|&(field, value)| (block.at(field), value)).collect()
}

pub(super) fn input(opcode: Opcode, fields: FieldValues) -> Vec<u8> {
    let bytes = opcode.layouts().map_or(CMD_INLINE_BYTES, |(input, _)| input.bytes);
    build(bytes, &[fields, &[(cmd_in::OPCODE, opcode.0.into())]].concat())
}

pub(super) fn status(output: &[u8]) -> Status {
    Status(cmd_out::STATUS.get(output) as u8)
}

pub(super) struct Driver {
    pub host: Host,
    queue: u64,
    pub uar: u64,
    pub domain: u64,
    /// The pages that the card has.
    pub given: Vec<u64>,
}

/// An event queue of one page.
pub(super) struct TestEq {
    pub number: u64,
    pub address: u64,
    pub consumed: u64,
}

impl TestEq {
    pub const ENTRIES: u64 = PAGE / eqe::BYTES as u64;
}

impl Driver {
    /// A card that has been given its command queue.
    pub fn new(card: &str, faults: &[&str]) -> Self {
        Self::with_card(Card::load(card).unwrap(), faults)
    }

    pub fn with_card(card: Card, faults: &[&str]) -> Self {
        let mut host = Host::with_card(card, faults);
        let queue = host.allocate(PAGE);
        let mut driver = Self { host, queue, uar: 0, domain: 0, given: Vec::new() };
        driver.set_queue();
        driver.host.advance(Duration::from_millis(1));
        driver
    }

    /// A card after INIT_HCA, with a UAR and a domain.
    pub fn running(card: &str, faults: &[&str]) -> Self {
        Self::new(card, faults).started(&[])
    }

    /// Brings the card up, with these general capabilities changed.
    pub fn started(mut self, capabilities: FieldValues) -> Self {
        self.ok(Opcode::ENABLE_HCA, &[]);
        self.satisfy(QUERY_PAGES_BOOT);
        assert_eq!(self.set_capabilities(capabilities), Status::OK);
        self.satisfy(QUERY_PAGES_INIT);
        self.ok(Opcode::INIT_HCA, &[]);
        self.uar = alloc_uar_out::UAR.get(&self.ok(Opcode::ALLOC_UAR, &[]));
        self.domain = alloc_pd_out::PD.get(&self.ok(Opcode::ALLOC_PD, &[]));
        self
    }

    pub fn set_queue(&mut self) {
        self.write(init_seg::CMDQ_ADDR_H, (self.queue >> 32) as u32);
        self.write(init_seg::CMDQ_ADDR_L_SZ, self.queue as u32);
    }

    pub fn read(&mut self, register: Field) -> u32 {
        register.of_dword(self.host.read(0, register.dword_offset() as u64))
    }

    pub fn write(&mut self, register: Field, value: u32) {
        self.host.write(0, register.dword_offset() as u64, value);
    }

    pub fn entry(&self, slot: usize) -> u64 {
        self.queue + (slot * cmd_layout::BYTES) as u64
    }

    /// Reads a field of the structure at `address`.
    pub fn peek(&self, address: u64, field: Field) -> u64 {
        field.get(&self.host.load(address, field.range().end))
    }

    pub fn poke(&self, address: u64, field: Field, value: u64) {
        let mut bytes = self.host.load(address, field.range().end);
        field.set(&mut bytes, value);
        self.host.store(address, &bytes);
    }

    fn chain(&mut self, message: &[u8]) -> u64 {
        let blocks = message.get(CMD_INLINE_BYTES..).unwrap_or_default().chunks(MAILBOX_DATA_BYTES);
        blocks.enumerate().rev().fold(0, |next, (number, data)| {
            use cmd_prot_block::{BLOCK_NUM, BYTES, NEXT};
            let trailer =
                [(NEXT, next), (BLOCK_NUM, number as u64), (cmd_prot_block::TOKEN, TOKEN)];
            let mut mailbox = build(BYTES, &trailer);
            mailbox[..data.len()].copy_from_slice(data);
            let address = self.host.allocate(BYTES as u64);
            self.host.store(address, &mailbox);
            address
        })
    }

    /// Fills a slot and hands it to the card, without ringing.
    pub fn prepare(&mut self, slot: usize, input: &[u8], output_bytes: usize) {
        let fields = [
            (cmd_layout::TYPE, CMD_TYPE_PCI),
            (cmd_layout::INLEN, input.len() as u64),
            (cmd_layout::IN_PTR, self.chain(input)),
            (cmd_layout::OUTLEN, output_bytes as u64),
            (cmd_layout::OUT_PTR, self.chain(&vec![0; output_bytes])),
            (cmd_layout::TOKEN, TOKEN),
            (cmd_queue_entry::OWNERSHIP, 1),
        ];
        let mut entry = build(cmd_layout::BYTES, &fields);
        super::super::put(cmd_layout::IN, &mut entry, input);
        self.host.store(self.entry(slot), &entry);
    }

    pub fn ring(&mut self, slots: u32) {
        self.write(init_seg::CMD_DBELL, slots);
    }

    pub fn post(&mut self, slot: usize, opcode: Opcode, fields: FieldValues) {
        let bytes = opcode.layouts().map_or(CMD_INLINE_BYTES, |(_, output)| output.bytes);
        self.prepare(slot, &input(opcode, fields), bytes);
        self.ring(1 << slot);
    }

    /// The output of the command in `slot`, once the card has handed it back.
    pub fn output(&self, slot: usize) -> Option<Vec<u8>> {
        let entry = self.host.load(self.entry(slot), cmd_layout::BYTES);
        if cmd_queue_entry::OWNERSHIP.is_set(&entry) {
            return None;
        }
        assert_eq!(cmd_queue_entry::STATUS.get(&entry), 0, "not delivered");
        let mut output = cmd_layout::OUT.bytes(&entry).to_vec();
        let mut mailbox = cmd_layout::OUT_PTR.get(&entry);
        while mailbox != 0 {
            output.extend(self.host.load(mailbox, MAILBOX_DATA_BYTES));
            mailbox = self.peek(mailbox, cmd_prot_block::NEXT);
        }
        Some(output)
    }

    pub fn exchange(&mut self, slot: usize, input: &[u8], output_bytes: usize) -> Vec<u8> {
        self.prepare(slot, input, output_bytes);
        self.ring(1 << slot);
        self.output(slot).expect("the command should complete")
    }

    pub fn command(&mut self, opcode: Opcode, fields: FieldValues) -> Vec<u8> {
        self.post(0, opcode, fields);
        self.output(0).expect("the command should complete")
    }

    pub fn status(&mut self, opcode: Opcode, fields: FieldValues) -> Status {
        status(&self.command(opcode, fields))
    }

    #[track_caller]
    pub fn ok(&mut self, opcode: Opcode, fields: FieldValues) -> Vec<u8> {
        let output = self.command(opcode, fields);
        assert_eq!(status(&output), Status::OK, "{opcode}");
        output
    }

    pub fn capabilities(&mut self, current: bool) -> Vec<u8> {
        let output = self.ok(Opcode::QUERY_HCA_CAP, &[(CAP_MODIFIER_CURRENT, current.into())]);
        query_hca_cap_out::CAPABILITY.bytes(&output).to_vec()
    }

    pub fn set_capabilities(&mut self, changes: FieldValues) -> Status {
        let mut block = self.capabilities(true);
        changes.iter().for_each(|(field, value)| field.set(&mut block, *value));
        let mut input = input(Opcode::SET_HCA_CAP, &[]);
        set_hca_cap_in::CAPABILITY.bytes_mut(&mut input).copy_from_slice(&block);
        status(&self.exchange(0, &input, set_hca_cap_out::BYTES))
    }

    pub fn satisfy(&mut self, kind: u64) {
        let output = self.ok(Opcode::QUERY_PAGES, &[(cmd_in::OP_MOD, kind)]);
        self.give_pages(query_pages_out::NUM_PAGES.get(&output));
    }

    pub fn give_pages(&mut self, count: u64) {
        let pages: Vec<_> = (0..count).map(|_| self.host.allocate(PAGE)).collect();
        assert_eq!(self.manage_pages(MANAGE_PAGES_GIVE, &pages), Status::OK);
        self.given.extend(pages);
    }

    pub fn manage_pages(&mut self, how: u64, pages: &[u64]) -> Status {
        let count = (manage_pages_in::INPUT_NUM_ENTRIES, pages.len() as u64);
        let mut input = input(Opcode::MANAGE_PAGES, &[(cmd_in::OP_MOD, how), count]);
        input.extend(pages.iter().flat_map(|page| page.to_be_bytes()));
        status(&self.exchange(PAGES_SLOT, &input, manage_pages_out::BYTES))
    }

    /// Asks for `count` pages back, and says how many came.
    pub fn reclaim(&mut self, count: u64) -> usize {
        let fields =
            [(cmd_in::OP_MOD, MANAGE_PAGES_TAKE), (manage_pages_in::INPUT_NUM_ENTRIES, count)];
        let bytes = manage_pages_out::PAS.nth(count as usize).range().start;
        let output = self.exchange(PAGES_SLOT, &input(Opcode::MANAGE_PAGES, &fields), bytes);
        assert_eq!(status(&output), Status::OK);
        let returned = manage_pages_out::OUTPUT_NUM_ENTRIES.get(&output) as usize;
        for page in (0..returned).map(|index| manage_pages_out::PAS.nth(index).get(&output)) {
            let place = self.given.iter().position(|&given| given == page);
            self.given.swap_remove(place.expect("the card should return only pages that it has"));
        }
        returned
    }

    pub fn eq_fields(&self, address: u64, kinds: &[EventType], vector: u64) -> Vec<(Field, u64)> {
        let context = [
            (eqc::LOG_EQ_SIZE, TestEq::ENTRIES.ilog2().into()),
            (eqc::UAR_PAGE, self.uar),
            (eqc::INTR, vector),
        ];
        let mask = kinds.iter().map(|kind| 1 << kind.0).sum();
        let rest = [(FIRST_EVENT_MASK, mask), (create_eq_in::PAS, address)];
        [&within(create_eq_in::EQ_CONTEXT_ENTRY, &context)[..], &rest].concat()
    }

    /// A page of entries of the size of an event, each with `field` set to `value`.
    pub fn preset_page(&mut self, field: Field, value: u64) -> u64 {
        let address = self.host.allocate(PAGE);
        let entry = build(eqe::BYTES, &[(field, value)]);
        self.host.store(address, &entry.repeat(TestEq::ENTRIES as usize));
        address
    }

    /// Creates an event queue, which is not yet armed.
    pub fn create_eq(&mut self, kinds: &[EventType], vector: u64) -> TestEq {
        let address = self.preset_page(eqe::OWNER, 1);
        let output = self.ok(Opcode::CREATE_EQ, &self.eq_fields(address, kinds, vector));
        TestEq { number: create_eq_out::EQ_NUMBER.get(&output), address, consumed: 0 }
    }

    pub fn ring_eq(&mut self, events: &TestEq, doorbell: usize) {
        let value = EQ_DOORBELL_NUMBER.to_dword(events.number as u32)
            | EQ_DOORBELL_INDEX.to_dword(events.consumed as u32);
        self.host.write(0, self.uar * PAGE + doorbell as u64, value);
    }

    /// The data of the next event.
    pub fn next_event(&self, events: &mut TestEq) -> Option<Vec<u8>> {
        let offset = events.consumed % TestEq::ENTRIES * eqe::BYTES as u64;
        let event = self.host.load(events.address + offset, eqe::BYTES);
        let is_new = eqe::OWNER.get(&event) == events.consumed / TestEq::ENTRIES % 2;
        events.consumed += u64::from(is_new);
        is_new.then(|| eqe::EVENT_DATA.bytes(&event).to_vec())
    }

    /// The input of CREATE_MKEY for a key of the driver's domain.
    pub fn key_fields(&self, context: FieldValues) -> Vec<(Field, u64)> {
        let common = [(mkc::QPN, MKC_ANY_QP), (mkc::PD, self.domain), (mkc::LR, 1)];
        within(create_mkey_in::MEMORY_KEY_MKEY_ENTRY, &[&common, context].concat())
    }

    /// Creates a key, and returns its index.
    pub fn create_key(&mut self, context: FieldValues) -> u64 {
        create_mkey_out::MKEY_INDEX.get(&self.ok(Opcode::CREATE_MKEY, &self.key_fields(context)))
    }

    pub fn destroy_key(&mut self, index: u64) -> Status {
        self.status(Opcode::DESTROY_MKEY, &[(destroy_mkey_in::MKEY_INDEX, index)])
    }

    pub fn unmap(&mut self, page: u64) {
        self.host.device.dma_unmap(page..page + PAGE);
    }
}

/// The context of a key as Linux's cache makes them, with room for `octwords` of translation.
pub(super) fn free_key(octwords: u64) -> [(Field, u64); 5] {
    [
        (mkc::FREE, 1),
        (mkc::UMR_EN, 1),
        (mkc::ACCESS_MODE_1_0, ACCESS_MODE_MTT),
        (mkc::LOG_PAGE_SIZE, PAGE_SHIFT.into()),
        (mkc::TRANSLATIONS_OCTWORD_SIZE, octwords),
    ]
}

/// A built-in card with its general capabilities changed.
pub(super) fn card_with(name: &str, capabilities: &[(&str, u64)]) -> Card {
    let mut card = Card::load(name).unwrap();
    let general = card.mlx5.as_mut().unwrap().capabilities.get_mut("general").unwrap();
    general.extend(capabilities.iter().map(|&(name, value)| (name.to_owned(), value)));
    card
}
