//! XRC domains, shared receive queues and management queue pairs, as `mlx5_ib` makes them.

use hw_defs::Field;
use hw_defs::mlx5::*;

use super::driver::{Driver, FieldValues, PAGE, card_with, within};
use crate::ViolationKind::*;

const RMP_QUEUE: Field = create_rmp_in::CTX.at(rmpc::WQ);
/// Each of these commands and replies has its object's number here.
const NUMBER: Field = alloc_xrcd_out::XRCD;
const ABSENT: u64 = 0x1234;

/// What a shared queue rests on.
struct Resources {
    driver: Driver,
    xrcd: u64,
    completions: u64,
    buffer: u64,
    record: u64,
}

impl Resources {
    fn new(card: &str) -> Self {
        let mut driver = Driver::running(card, &[]);
        let [buffer, record, own_record] = [PAGE; 3].map(|bytes| driver.host.allocate(bytes));
        let context = [
            (cqc::UAR_PAGE, driver.uar),
            (cqc::C_EQN_OR_APU_ELEMENT, driver.create_eq(&[], 0).number),
            (cqc::DBR_ADDR, own_record),
        ];
        let mut fields = within(create_cq_in::CQ_CONTEXT, &context);
        fields
            .push((create_cq_in::PAS, driver.preset_page(CQE_OPCODE, CqeOpcode::INVALID.0.into())));
        let completions = NUMBER.get(&driver.ok(Opcode::CREATE_CQ, &fields));
        let xrcd = NUMBER.get(&driver.ok(Opcode::ALLOC_XRCD, &[]));
        Self { driver, xrcd, completions, buffer, record }
    }

    fn create(&mut self, opcode: Opcode, fields: FieldValues) -> Result<u64, Status> {
        let fields = [fields, &[(create_qp_in::PAS, self.buffer)]].concat();
        let output = self.driver.command(opcode, &fields);
        match super::driver::status(&output) {
            Status::OK => Ok(NUMBER.get(&output)),
            status => Err(status),
        }
    }

    fn xrc_srq(&mut self, changes: FieldValues) -> Result<u64, Status> {
        let context = [
            (xrc_srqc::LOG_XRC_SRQ_SIZE, 1),
            (xrc_srqc::LOG_RQ_STRIDE, 1),
            (xrc_srqc::XRCD, self.xrcd),
            (xrc_srqc::CQN, self.completions),
            (xrc_srqc::PD, self.driver.domain),
            (Field::new(xrc_srqc::DB_RECORD_ADDR_H.offset, 64), self.record),
        ];
        let fields =
            within(create_xrc_srq_in::XRC_SRQ_CONTEXT_ENTRY, &[&context, changes].concat());
        self.create(Opcode::CREATE_XRC_SRQ, &fields)
    }

    fn rmp(&mut self, changes: FieldValues) -> Result<u64, Status> {
        let queue = [
            (wq::LOG_WQ_SZ, 1),
            (wq::LOG_WQ_STRIDE, 5),
            (wq::PD, self.driver.domain),
            (wq::DBR_ADDR, self.record),
        ];
        let mut fields = within(RMP_QUEUE, &[&queue, changes].concat());
        fields.push((create_rmp_in::CTX.at(rmpc::STATE), RMP_READY));
        self.create(Opcode::CREATE_RMP, &fields)
    }

    fn queue_pair(&mut self, service: ServiceType, changes: FieldValues) -> Result<u64, Status> {
        let context = [
            (qpc::ST, service.0.into()),
            (qpc::PM_STATE, QP_PM_MIGRATED),
            (qpc::PD, self.driver.domain),
            (qpc::UAR_PAGE, self.driver.uar),
            (qpc::LOG_RQ_SIZE, 2),
            (qpc::CQN_SND, self.completions),
            (qpc::CQN_RCV, self.completions),
            (qpc::DBR_ADDR, self.record),
        ];
        self.create(Opcode::CREATE_QP, &within(create_qp_in::QPC, &[&context, changes].concat()))
    }

    fn destroy(&mut self, opcode: Opcode, number: u64) -> Status {
        self.driver.status(opcode, &[(NUMBER, number)])
    }
}

#[test]
fn a_handle_that_names_nothing_or_the_other_kind_is_refused() {
    let mut it = Resources::new("cx4");
    let (xrc_srq, rmp) = (it.xrc_srq(&[]).unwrap(), it.rmp(&[]).unwrap());
    assert_ne!(xrc_srq, rmp);
    let refused = [
        it.xrc_srq(&[(xrc_srqc::XRCD, ABSENT)]),
        it.xrc_srq(&[(xrc_srqc::CQN, ABSENT)]),
        it.xrc_srq(&[(xrc_srqc::PD, ABSENT)]),
        it.rmp(&[(wq::PD, ABSENT)]),
        it.queue_pair(ServiceType::QP1, &[(qpc::PD, ABSENT)]),
        it.queue_pair(ServiceType::QP1, &[(qpc::XRCD, ABSENT)]),
        it.queue_pair(ServiceType::QP1, &[(qpc::SRQN_RMPN_XRQN, xrc_srq)]),
        it.queue_pair(ServiceType::RC, &[(qpc::RQ_TYPE, QP_SHARED_RECEIVE_QUEUE)]),
    ];
    assert_eq!(refused, [Err(Status::BAD_RES_ERR); 8]);
    assert_eq!(it.destroy(Opcode::DESTROY_RMP, xrc_srq), Status::BAD_RES_ERR);
    assert_eq!(it.destroy(Opcode::DESTROY_XRC_SRQ, rmp), Status::BAD_RES_ERR);
    for (opcode, number) in [
        (Opcode::DESTROY_RMP, rmp),
        (Opcode::DESTROY_XRC_SRQ, xrc_srq),
        (Opcode::DEALLOC_XRCD, it.xrcd),
    ] {
        let twice = [it.destroy(opcode, number), it.destroy(opcode, number)];
        assert_eq!(twice, [Status::OK, Status::BAD_RES_ERR], "{opcode}");
    }
}

#[test]
fn a_queue_of_an_impossible_shape_is_refused() {
    let mut it = Resources::new("cx4");
    let refused = [
        it.rmp(&[(wq::LOG_WQ_SZ, 16)]),
        it.rmp(&[(wq::LOG_WQ_STRIDE, 3)]),
        it.rmp(&[(wq::DBR_ADDR, 0)]),
        it.xrc_srq(&[(xrc_srqc::LOG_PAGE_SIZE, 63)]),
    ];
    assert_eq!(refused, [Err(Status::BAD_PARAM_ERR); 4]);
    assert_eq!(it.rmp(&[(wq::LOG_WQ_SZ, 8)]), Err(Status::BAD_INP_LEN_ERR));
}

#[test]
fn what_a_queue_rests_on_cannot_be_destroyed() {
    let in_use = |it: &mut Resources, opcode, number| {
        assert_eq!(it.destroy(opcode, number), Status::BAD_RES_STATE_ERR, "{opcode}");
    };
    let mut it = Resources::new("cx4");
    let (xrcd, completions, domain) = (it.xrcd, it.completions, it.driver.domain);
    let xrc_srq = it.xrc_srq(&[]).unwrap();
    in_use(&mut it, Opcode::DEALLOC_XRCD, xrcd);
    in_use(&mut it, Opcode::DESTROY_CQ, completions);
    in_use(&mut it, Opcode::DEALLOC_PD, domain);
    assert_eq!(it.destroy(Opcode::DESTROY_XRC_SRQ, xrc_srq), Status::OK);

    let rmp = it.rmp(&[]).unwrap();
    it.queue_pair(ServiceType::QP1, &[(qpc::XRCD, xrcd), (qpc::SRQN_RMPN_XRQN, rmp)]).unwrap();
    in_use(&mut it, Opcode::DEALLOC_XRCD, xrcd);
    in_use(&mut it, Opcode::DESTROY_RMP, rmp);
    assert_eq!(it.driver.host.violations(), [CommandOrder; 5]);
}

#[test]
fn a_shared_queue_owns_its_buffer_and_its_record() {
    let mut it = Resources::new("cx4");
    it.xrc_srq(&[]).unwrap();
    it.driver.unmap(it.buffer);
    it.driver.unmap(it.record);
    assert_eq!(it.driver.host.violations(), [UnmappedWhileOwned; 2]);
}

#[test]
fn only_infiniband_has_a_queue_pair_for_subnet_management() {
    for (card, has_smi) in [("cx4", true), ("cx4lx", false)] {
        let mut it = Resources::new(card);
        assert_eq!(it.queue_pair(ServiceType::QP0, &[]).is_ok(), has_smi, "{card}");
        assert!(it.queue_pair(ServiceType::QP1, &[]).is_ok(), "{card}");
    }
}

#[test]
fn xrc_domains_end_where_the_capabilities_say() {
    for (capability, status) in [("xrc", Status::BAD_PARAM_ERR), ("log_max_xrcd", Status::LIM_ERR)]
    {
        let mut driver = Driver::with_card(card_with("cx4", &[(capability, 0)]), &[]).started(&[]);
        assert_eq!(driver.status(Opcode::ALLOC_XRCD, &[]), status, "{capability}");
    }
}
