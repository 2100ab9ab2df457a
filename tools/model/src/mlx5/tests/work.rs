//! Work requests, laid out as in `wr.c` of Linux's `mlx5_ib`.

use hw_defs::Field;
use hw_defs::mlx5::*;
use proptest::prelude::*;

use super::driver::{Driver, FieldValues, PAGE, TestEq, build, free_key, within};
use super::transport::mutations;
use crate::IrqMode;
use crate::ViolationKind::*;
use crate::testing::seeded;

/// Blocks in a send queue, and entries in a completion queue.
const DEPTH: u64 = 64;
/// Where the test's key is registered: three pages, less their first bytes.
const START: u64 = 0x7000_0000_0100;
const LENGTH: u64 = 3 * PAGE - 0x100;

const UMR_CONTROL: Field = Field::new(wqe_ctrl_seg::BYTES * 8, wqe_umr_ctrl_seg::BYTES * 8);
const UMR_KEY: Field = Field::new(WQE_BLOCK_BYTES * 8, mkc::BYTES * 8);
const UMR_LIST: Field = Field::new(2 * WQE_BLOCK_BYTES * 8, 64);
const TARGET: Field = Field::new(0, WQE_SEGMENT_BYTES * 8).nth(1);
const SOURCE: Field = TARGET.nth(1);

/// Syndrome, vendor syndrome and hardware syndrome.
type Syndromes = [u8; 3];
const SUCCESS: Syndromes = [0; 3];

/// A queue pair that is connected to itself, and a key to register.
struct Loopback {
    driver: Driver,
    events: TestEq,
    queue: u64,
    completions: u64,
    number: u64,
    requests: u64,
    /// The doorbell records: the CQ's, then the queue pair's.
    records: u64,
    posted: u64,
    consumed: u64,
    key: u64,
    pages: [u64; 3],
    source: u64,
    source_key: u64,
}

impl Loopback {
    fn created(card: &str, faults: &[&str], service: u64) -> Self {
        let mut driver = Driver::running(card, faults);
        let events = driver.create_eq(&[], 0);
        let completions = driver.preset_page(CQE_OPCODE, CqeOpcode::INVALID.0.into());
        let [requests, records, source, third, second, first] =
            [PAGE; 6].map(|bytes| driver.host.allocate(bytes));
        let context = [
            (cqc::LOG_CQ_SIZE, DEPTH.ilog2().into()),
            (cqc::UAR_PAGE, driver.uar),
            (cqc::C_EQN_OR_APU_ELEMENT, events.number),
            (cqc::DBR_ADDR, records),
        ];
        let mut fields = within(create_cq_in::CQ_CONTEXT, &context);
        fields.push((create_cq_in::PAS, completions));
        let queue = create_cq_out::CQN.get(&driver.ok(Opcode::CREATE_CQ, &fields));
        let context = [
            (qpc::ST, service),
            (qpc::PM_STATE, QP_PM_MIGRATED),
            (qpc::PD, driver.domain),
            (qpc::UAR_PAGE, driver.uar),
            (qpc::LOG_SQ_SIZE, DEPTH.ilog2().into()),
            (qpc::RQ_TYPE, QP_NO_RECEIVE_QUEUE),
            (qpc::CQN_SND, queue),
            (qpc::DBR_ADDR, records + 8),
            (qpc::FRE, 1),
            (qpc::RLKY, 1),
        ];
        let mut fields = within(create_qp_in::QPC, &context);
        fields.push((create_qp_in::PAS, requests));
        Self {
            number: create_qp_out::QPN.get(&driver.ok(Opcode::CREATE_QP, &fields)),
            key: driver.create_key(&free_key(4)) << 8 | 0x42,
            source_key: driver.create_key(&[(mkc::LENGTH64, 1)]) << 8,
            pages: [first, second, third],
            posted: 0,
            consumed: 0,
            driver,
            events,
            queue,
            completions,
            requests,
            records,
            source,
        }
    }

    fn step(&mut self, opcode: Opcode) -> Status {
        let context = [
            (qpc::PRIMARY_ADDRESS_PATH.at(ads::VHCA_PORT_NUM), 1),
            (qpc::PRIMARY_ADDRESS_PATH.at(ads::FL), 1),
            (qpc::RWE, 1),
            (qpc::MTU, 3),
            (qpc::LOG_MSG_MAX, 20),
            (qpc::REMOTE_QPN, self.number),
        ];
        let mut fields = within(rst2init_qp_in::QPC, &context);
        fields.push((rst2init_qp_in::QPN, self.number));
        self.driver.status(opcode, &fields)
    }

    fn connected(mut self) -> Self {
        for opcode in [Opcode::RST2INIT_QP, Opcode::INIT2RTR_QP, Opcode::RTR2RTS_QP] {
            assert_eq!(self.step(opcode), Status::OK, "{opcode}");
        }
        self
    }

    fn new(faults: &[&str]) -> Self {
        Self::created("cx4", faults, QP_SERVICE_RC).connected()
    }

    fn post(&mut self, opcode: WqeOpcode, segments: u64, body: FieldValues, changes: FieldValues) {
        let control = [
            (WQE_OPCODE, opcode.0.into()),
            (WQE_INDEX, self.posted),
            (WQE_QPN, self.number),
            (WQE_SEGMENTS, segments),
            (WQE_SIGNALED, 1),
            (WQE_FENCE, FenceMode::INITIATOR_SMALL.0.into()),
        ];
        let request = build(segments as usize * 16, &[&control, body, changes].concat());
        for block in request.chunks(WQE_BLOCK_BYTES) {
            self.driver.host.store(self.requests + self.posted % DEPTH * 64, block);
            self.posted += 1;
        }
    }

    fn register(&mut self, changes: FieldValues) {
        use mkey_mask::{FREE, KEY, LEN, LR, LW, PAGE_SIZE, RW, START_ADDR};
        let mask = FREE | KEY | LEN | LR | LW | PAGE_SIZE | RW | START_ADDR;
        let mut body = vec![
            (wqe_ctrl_seg::IMM, self.key),
            (UMR_CONTROL.at(UMR_INLINE), 1),
            (UMR_CONTROL.at(UMR_CHECK_NOT_FREE), 1),
            (UMR_CONTROL.at(wqe_umr_ctrl_seg::XLT_OCTOWORDS), 4),
            (UMR_CONTROL.at(wqe_umr_ctrl_seg::MKEY_MASK), mask),
            (UMR_KEY.at(mkc::MKEY_7_0), self.key),
            (UMR_KEY.at(mkc::START_ADDR), START),
            (UMR_KEY.at(mkc::LEN), LENGTH),
            (UMR_KEY.at(mkc::LOG_PAGE_SIZE), 12),
            (UMR_KEY.at(mkc::LR), 1),
            (UMR_KEY.at(mkc::RW), 1),
        ];
        body.extend((0..).zip(self.pages).map(|(index, page)| (UMR_LIST.nth(index), page | 3)));
        self.post(WqeOpcode::UMR, 12, &body, changes);
    }

    fn invalidate(&mut self) {
        let body = [
            (wqe_ctrl_seg::IMM, self.key),
            (UMR_CONTROL.at(UMR_INLINE), 1),
            (UMR_CONTROL.at(wqe_umr_ctrl_seg::MKEY_MASK), mkey_mask::FREE),
            (UMR_KEY.at(mkc::FREE), 1),
        ];
        self.post(WqeOpcode::UMR, 8, &body, &[]);
    }

    /// Writes eight bytes across the border of the key's first two pages.
    fn write(&mut self, changes: FieldValues) {
        let body = [
            (TARGET.at(wqe_raddr_seg::RADDR), START.next_multiple_of(PAGE) - 4),
            (TARGET.at(wqe_raddr_seg::RKEY), self.key),
            (SOURCE.at(wqe_data_seg::BYTE_COUNT), 8),
            (SOURCE.at(wqe_data_seg::LKEY), self.source_key),
            (SOURCE.at(wqe_data_seg::ADDR), self.source),
        ];
        self.post(WqeOpcode::RDMA_WRITE, 3, &body, changes);
    }

    fn written(&self) -> Vec<u8> {
        let host = &self.driver.host;
        [host.load(self.pages[0] + PAGE - 4, 4), host.load(self.pages[1], 4)].concat()
    }

    fn ring(&mut self) {
        self.driver.poke(self.records + 8, QP_RECORD_SEND, self.posted);
        self.driver.host.write64(0, self.driver.uar * PAGE + 0x800, self.number << 8);
    }

    fn poll(&mut self) -> Option<Vec<u8>> {
        let entry = self.driver.host.load(self.completions + self.consumed % DEPTH * 64, 64);
        if entry[63] >> 4 == 0xf || u64::from(entry[63] & 1) != self.consumed / DEPTH % 2 {
            return None;
        }
        self.consumed += 1;
        self.driver.poke(self.records, CQ_RECORD_CONSUMER, self.consumed);
        Some(entry)
    }

    fn run(&mut self) -> Vec<Syndromes> {
        self.ring();
        std::iter::from_fn(|| self.poll()).map(|entry| [entry[55], entry[54], entry[52]]).collect()
    }
}

#[test]
fn data_goes_through_each_registration_while_both_queues_wrap() {
    for card in ["cx4", "cx4lx", "cx6dx"] {
        let mut pair = Loopback::created(card, &[], QP_SERVICE_RC).connected();
        for cycle in 0..100u64 {
            let data = (cycle * 0x0101_0101_0101 + 7).to_be_bytes();
            pair.driver.host.store(pair.source, &data);
            pair.key = pair.key & !0xff | cycle;
            pair.pages.rotate_left(1);
            pair.register(&[]);
            pair.write(&[]);
            pair.invalidate();
            assert_eq!(pair.run(), [SUCCESS; 3]);
            assert_eq!(pair.written(), data);
        }
        assert_eq!(pair.driver.host.violations(), []);
    }
}

#[test]
fn a_list_by_pointer_and_data_inline_work_too() {
    let mut pair = Loopback::new(&[]);
    let list: Vec<_> = pair.pages.iter().flat_map(|page| (page | 3).to_be_bytes()).collect();
    pair.driver.host.store(pair.source, &list);
    let special = pair.driver.ok(Opcode::QUERY_SPECIAL_CONTEXTS, &[]);
    pair.register(&[
        (UMR_CONTROL.at(UMR_INLINE), 0),
        (UMR_LIST.at(wqe_data_seg::BYTE_COUNT), 64),
        (UMR_LIST.at(wqe_data_seg::LKEY), query_special_contexts_out::RESD_LKEY.get(&special)),
        (UMR_LIST.at(wqe_data_seg::ADDR), pair.source),
    ]);
    let data = SOURCE.at(Field::new(32, 64));
    pair.write(&[(SOURCE.at(WQE_DATA_IS_INLINE), 1), (data, u64::from_be_bytes(*b"in line!"))]);
    assert_eq!(pair.run(), [SUCCESS; 2]);
    assert_eq!(pair.written(), b"in line!");
}

#[test]
fn a_write_needs_keys_that_allow_it() {
    const REMOTE: Syndromes = [0x13, 0x88, 0];
    let mut probe = Loopback::new(&[]);
    let other_domain = alloc_pd_out::PD.get(&probe.driver.ok(Opcode::ALLOC_PD, &[]));
    let (free, foreign) = (probe.source_key + 0x100, probe.source_key + 0x200);
    let cases: [(FieldValues, FieldValues, Syndromes); 10] = [
        (&[], &[(TARGET.at(wqe_raddr_seg::RKEY), probe.key + 1)], REMOTE),
        (&[], &[(TARGET.at(wqe_raddr_seg::RADDR), START - 1)], REMOTE),
        (&[], &[(TARGET.at(wqe_raddr_seg::RADDR), START + LENGTH - 7)], REMOTE),
        (&[(UMR_KEY.at(mkc::RW), 0)], &[], REMOTE),
        (&[(UMR_KEY.at(mkc::FREE), 1)], &[], REMOTE),
        (&[(UMR_LIST.at(mtt::WR_EN), 0)], &[], REMOTE),
        (&[], &[(SOURCE.at(wqe_data_seg::LKEY), free)], [0x04, 0x52, 0x93]),
        (&[], &[(SOURCE.at(wqe_data_seg::LKEY), foreign)], [0x04, 0x32, 0x93]),
        (&[], &[(WQE_FENCE, 0)], [0x04, 0x32, 0x93]),
        (&[], &[(WQE_INDEX, 0)], [0x02, 0, 0]),
    ];
    for (registration, write, expected) in cases {
        let mut pair = Loopback::new(&[]);
        pair.driver.ok(Opcode::ALLOC_PD, &[]);
        pair.driver.create_key(&free_key(4));
        pair.driver.create_key(&[(mkc::LENGTH64, 1), (mkc::PD, other_domain)]);
        pair.driver.host.store(pair.source, b"unwanted");
        pair.register(registration);
        pair.write(write);
        pair.invalidate();
        assert_eq!(pair.run(), [SUCCESS, expected, [0x05, 0, 0]], "{registration:?} {write:?}");
        assert_eq!(pair.written(), [0; 8]);
    }
}

#[test]
fn a_registration_needs_a_free_key_with_room() {
    let mut pair = Loopback::created("cx6dx-vf", &[], QP_SERVICE_UMR).connected();
    (0..2).for_each(|_| pair.register(&[]));
    assert_eq!(pair.run(), [SUCCESS, [0x06, 0, 0]]);

    let mut pair = Loopback::new(&[]);
    pair.register(&[(UMR_CONTROL.at(wqe_umr_ctrl_seg::XLT_OCTOWORDS), 8)]);
    assert_eq!(pair.run(), [[0x06, 0x78, 0x0f]]);

    let mut pair = Loopback::new(&[]);
    pair.register(&[(wqe_ctrl_seg::IMM, pair.source_key)]);
    assert_eq!(pair.run(), [[0x06, 0, 0]], "it was created without umr_en");
}

/// The real completion was `08007806 250000cd 024027d3`: its queue pair, its place, its signature
/// and its pass are its own.
#[test]
fn umr_error_gives_the_completion_of_the_real_card() {
    let mut pair = Loopback::new(&["umr-error=3"]);
    pair.register(&[]);
    pair.write(&[]);
    pair.invalidate();
    assert_eq!(pair.run(), [SUCCESS; 3]);
    pair.register(&[(WQE_SIGNALED, 0)]);
    pair.ring();
    let entry = pair.poll().unwrap();
    assert_eq!(entry[..52], [0; 52]);
    assert_eq!(entry[52..], [8, 0, 0x78, 6, 0x25, 0, 0, pair.number as u8, 0, 6, 0, 0xd2]);
}

#[test]
fn a_queue_pair_goes_through_its_states_in_order() {
    let mut pair = Loopback::created("cx4", &[], QP_SERVICE_RC);
    assert_eq!(pair.step(Opcode::RTR2RTS_QP), Status::BAD_QP_STATE_ERR);
    pair.register(&[]);
    assert_eq!(pair.run(), [SUCCESS; 0]);
    let queue = [(destroy_cq_in::CQN, pair.queue)];
    assert_eq!(pair.driver.status(Opcode::DESTROY_CQ, &queue), Status::BAD_RES_STATE_ERR);
    pair.driver.unmap(pair.requests);
    assert_eq!(
        pair.driver.host.violations(),
        [CommandOrder, RegisterAccess, CommandOrder, UnmappedWhileOwned]
    );
}

#[test]
fn loopback_on_ethernet_depends_on_the_state_of_roce() {
    use modify_nic_vport_context_in::{FIELD_SELECT, NIC_VPORT_CONTEXT};
    let mut pair = Loopback::created("cx6dx-vf", &[], QP_SERVICE_RC);
    pair.step(Opcode::RST2INIT_QP);
    assert_eq!(pair.step(Opcode::INIT2RTR_QP), Status::BAD_PARAM_ERR);
    let fields = [
        (FIELD_SELECT.at(modify_nic_vport_field_select::ROCE_EN), 1),
        (NIC_VPORT_CONTEXT.at(nic_vport_context::ROCE_EN), 1),
    ];
    pair.driver.ok(Opcode::MODIFY_NIC_VPORT_CONTEXT, &fields);
    assert_eq!(pair.step(Opcode::INIT2RTR_QP), Status::OK);
}

#[test]
fn an_armed_completion_queue_raises_one_event() {
    let mut pair = Loopback::new(&[]);
    pair.driver.host.enable_irqs(IrqMode::Msix, 1);
    pair.driver.ring_eq(&pair.events, UAR_EQ_ARM);
    pair.driver.host.write64(0, pair.driver.uar * PAGE + 0x20, pair.queue);
    pair.register(&[]);
    pair.invalidate();
    pair.run();
    let event = pair.driver.next_event(&mut pair.events).unwrap();
    assert_eq!(comp_event::CQ_NUMBER.get(&event), pair.queue);
    assert_eq!(pair.driver.next_event(&mut pair.events), None);
    assert_eq!(pair.driver.host.take_irqs(0), 1);
}

#[test]
fn a_completion_queue_that_is_not_emptied_overruns() {
    let mut pair = Loopback::new(&[]);
    for _ in 0..=DEPTH {
        assert_eq!(pair.driver.host.violations(), []);
        pair.post(WqeOpcode::NOP, 1, &[], &[]);
        pair.ring();
    }
    assert_eq!(pair.driver.host.violations(), [CqOverrun]);
}

fn words(segments: usize) -> Vec<Field> {
    (0..segments * 4).map(|index| Field::new(0, 32).nth(index)).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_spoilt_request_harms_only_its_queue_pair(
        registration in mutations(words(12)),
        write in mutations(words(3)),
        spoil_write: bool,
    ) {
        let mut pair = Loopback::created("cx6dx", &[], QP_SERVICE_RC).connected();
        pair.register(if spoil_write { &[] } else { &registration });
        pair.write(if spoil_write { &write } else { &[] });
        pair.run();
        prop_assert_eq!(pair.step(Opcode::TO_RST_QP), Status::OK);
    }
}
