//! A QP that only sends, with its CQ.

use std::ops::RangeInclusive;
use std::time::Duration;

use hw_defs::Overflow;
use hw_defs::mlx5::{
    self as defs, CapabilityType, CmdHcaCap, CqSetCiRecord, Cqe64, CqeOpcode, CqeOwnerWord,
    CreateCqIn, CreateQpIn, FenceMode, Init2RtrQpIn, ModifyNicVportContextIn, Opcode, PAGE_BYTES,
    PortType, QpSendRecord, Qpc, QueryNicVportContextIn, Rst2InitQpIn, Rtr2RtsQpIn, ServiceType,
    WQE_BLOCK_BYTES,
};
use zerocopy::IntoBytes;

use super::Mlx5;
use super::bring_up::CONTROL_VECTOR;
use super::capabilities::{query_hca_cap, within_limit};
use super::commands::Commands;
use super::events::Uar;
use super::firmware::Firmware;
use super::teardown::Resource;
use super::work_requests::{LIST_PAGES, MAX_WQE_BYTES, WorkRequest};
use crate::base::units::from_log;
use crate::bus::{DmaBuffer, Waited, barrier};
use crate::driver::{DriverError, Payload, Result};
use crate::observation::{CommandFailure, Mlx5Limit, Mlx5Object};

/// One page each: the send queue, the CQ, and their doorbell records.
const SEND_QUEUE: usize = 0;
const COMPLETION_QUEUE: usize = PAGE_BYTES;
const SEND_RECORD: usize = 2 * PAGE_BYTES;
/// In another cache line, where Linux puts each record.
const COMPLETION_RECORD: usize = SEND_RECORD + 128;
const MEMORY_BYTES: usize = 3 * PAGE_BYTES;

/// A chain takes six blocks and gets three completions; each queue may have a page.
const SEND_BLOCKS: RangeInclusive<u64> = 8..=(PAGE_BYTES / WQE_BLOCK_BYTES) as u64;
const COMPLETIONS: RangeInclusive<u64> = 4..=(PAGE_BYTES / size_of::<Cqe64>()) as u64;

const TRANSITIONS: [Opcode; 3] = [Opcode::RST2INIT_QP, Opcode::INIT2RTR_QP, Opcode::RTR2RTS_QP];
const FIRST_PORT: u8 = 1;
const MAX_RETRIES: u64 = 7;
/// 4.096 µs times two to this power: 67 ms.
const LOG_ACK_TIMEOUT: u64 = 14;
/// Far longer than a write that never leaves the card takes.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(1);

/// The sizes of a QP, within what the function advertises.
#[derive(Clone, Copy)]
pub(super) struct QueueSizes {
    send_blocks: u16,
    completions: u32,
    message_bytes: u64,
}

impl QueueSizes {
    pub(super) fn allowed_by(card: &CmdHcaCap) -> Result<Self> {
        let fit = |what, useful, log: u8| within_limit(what, useful, from_log(log));
        let exactly = |count: usize| count as u64..=count as u64;
        within_limit(Mlx5Limit::Ports, 1..=1, card.num_ports().into())?;
        within_limit(Mlx5Limit::WqeBytes, exactly(MAX_WQE_BYTES), card.max_wqe_sz_sq().into())?;
        fit(Mlx5Limit::MkeyPages, exactly(LIST_PAGES), card.log_max_klm_list_size())?;
        fit(Mlx5Limit::MkeyBytes, exactly(2 * PAGE_BYTES), card.log_max_mrw_sz())?;
        let send_blocks = fit(Mlx5Limit::SqBlocks, SEND_BLOCKS, card.log_max_qp_sz())?;
        let completions = fit(Mlx5Limit::CqEntries, COMPLETIONS, card.log_max_cq_sz())?;
        let messages = size_of::<Payload>() as u64..=PAGE_BYTES as u64;
        Ok(Self {
            send_blocks: Overflow::fit("SQ blocks", send_blocks)?,
            completions: Overflow::fit("CQ entries", completions)?,
            message_bytes: fit(Mlx5Limit::MessageBytes, messages, card.log_max_msg())?,
        })
    }
}

pub(super) struct QueuePair {
    pub(super) number: u32,
    /// A reliable connection to itself; otherwise it has no peer and only registers.
    pub(super) loopback: bool,
    sizes: QueueSizes,
    memory: DmaBuffer,
    uar: Uar,
    posted_blocks: u16,
    /// The start of the last request posted, which is what the doorbell carries.
    last_posted: u64,
    consumed: u32,
}

impl QueuePair {
    /// Writes a request into the send queue, and gives the index that its completion will bear.
    /// The caller keeps less than a queue's worth outstanding.
    pub(super) fn post(&mut self, mut request: WorkRequest, fence: FenceMode) -> Result<u16> {
        let index = self.posted_blocks;
        for block in request.address(self.number, index, fence)?.chunks(WQE_BLOCK_BYTES) {
            let place = usize::from(self.posted_blocks % self.sizes.send_blocks) * WQE_BLOCK_BYTES;
            self.memory.write(SEND_QUEUE + place, block)?;
            self.posted_blocks = self.posted_blocks.wrapping_add(1);
        }
        self.last_posted = request.ctrl().doorbell();
        Ok(index)
    }

    pub(super) fn ring(&self) -> Result<()> {
        barrier::to_device();
        self.memory
            .store(SEND_RECORD, QpSendRecord::default().with_cur_post(self.posted_blocks))?;
        self.uar.ring_send_doorbell(self.last_posted)
    }

    /// Consumes the next completion, unless none comes within `timeout`.
    pub(super) fn await_completion(
        &mut self,
        firmware: &mut Firmware,
        timeout: Duration,
    ) -> Result<Option<Cqe64>> {
        let device = firmware.device.clone();
        let mut wait = device.wait(timeout);
        loop {
            firmware.consume_events(false)?;
            firmware.serve_pages()?;
            if let Some(cqe) = self.poll()? {
                return Ok(Some(cqe));
            }
            match wait.pause() {
                Waited::Again => {}
                Waited::CheckHealth => firmware.expect_alive(None)?,
                Waited::Cancelled => return Err(DriverError::Cancelled),
                Waited::Expired => return Ok(None),
            }
        }
    }

    /// Whether a write to itself succeeds. If not, the QP is of no more use.
    fn reaches_itself(&mut self, firmware: &mut Firmware) -> Result<bool> {
        self.post(WorkRequest::empty_write()?, FenceMode::NONE)?;
        self.ring()?;
        let cqe = self.await_completion(firmware, TRIAL_TIMEOUT)?;
        Ok(cqe.is_some_and(|cqe| cqe.opcode() == CqeOpcode::REQ))
    }

    /// Consumes the next completion, if the card has written it.
    fn poll(&mut self) -> Result<Option<Cqe64>> {
        let entries = self.sizes.completions;
        let offset = COMPLETION_QUEUE + (self.consumed % entries) as usize * size_of::<Cqe64>();
        let word = self.memory.load::<CqeOwnerWord>(offset)?;
        if word.opcode() == CqeOpcode::INVALID || word.owner() != (self.consumed & entries != 0) {
            return Ok(None);
        }
        barrier::from_device();
        let cqe = self.memory.get(offset)?;
        self.consumed = self.consumed.wrapping_add(1);
        let record = CqSetCiRecord::default().with_cons_index(self.consumed);
        self.memory.store(COMPLETION_RECORD, record)?;
        Ok(Some(cqe))
    }
}

/// What the card allows a QP.
#[derive(Clone, Copy)]
struct Transport {
    loopback: bool,
    has_timestamp_formats: bool,
}

impl Mlx5 {
    /// Makes a QP that is ready to send, connected to itself where the card allows.
    pub(super) fn create_queue_pair(&mut self, sizes: QueueSizes) -> Result<QueuePair> {
        let general = &self.capabilities.get()?.current;
        let (has_connections, is_infiniband) = (general.rc(), general.port_type() == PortType::IB);
        let may_use_roce = has_connections && !is_infiniband;
        let advertised = query_transport(self.firmware.get()?, general, may_use_roce)?;
        // The capabilities speak of RoCE only. Whether an InfiniBand port loops back without a
        // link, nothing says, so it is tried, and a failure is not held against the card.
        if is_infiniband && has_connections {
            match self.connect(Transport { loopback: true, ..advertised }, sizes) {
                Err(DriverError::Failed(failure)) if declines_loopback(&failure) => {}
                outcome => {
                    let mut queue_pair = outcome?;
                    if queue_pair.reaches_itself(self.firmware.get()?)? {
                        return Ok(queue_pair);
                    }
                }
            }
        }
        self.connect(advertised, sizes)
    }

    fn connect(&mut self, transport: Transport, sizes: QueueSizes) -> Result<QueuePair> {
        let Transport { loopback, has_timestamp_formats } = transport;
        let memory =
            self.device.dma_alloc("send and completion queues", MEMORY_BYTES, PAGE_BYTES as u64)?;
        let cqn = self.create_cq(&memory, sizes.completions)?;
        let (firmware, uar) = (self.firmware.get()?, self.uar.get()?.clone());
        let common = Qpc::new()
            .with_st(if loopback { ServiceType::RC } else { ServiceType::REG_UMR })
            .with_pm_state(defs::QP_PM_MIGRATED)?
            .with_pd(*self.pd.get()?)?
            .with_cqn_snd(cqn)?
            .with_cqn_rcv(cqn)?
            .with_dbr_addr(memory.iova() + SEND_RECORD as u64);
        let at_creation = common
            .with_uar_page(uar.index)?
            .with_log_sq_size(sizes.send_blocks.ilog2())?
            .with_rq_type(defs::QP_NO_RECEIVE_QUEUE)?
            .with_fre(true)
            .with_rlky(true)
            .with_ts_format(if has_timestamp_formats { defs::TIMESTAMP_DEFAULT } else { 0 })?;
        let (input, sq) =
            (CreateQpIn::new().with_qpc(at_creation), memory.iova() + SEND_QUEUE as u64);
        let number = firmware.exec_with_pas(&input, sq, PAGE_BYTES)?.qpn();
        self.resources.push(Resource::Object(Mlx5Object::Qp, number));

        make_ready(firmware, number, common, loopback, sizes.message_bytes)?;
        Ok(QueuePair {
            number,
            loopback,
            sizes,
            memory,
            uar,
            posted_blocks: 0,
            last_posted: 0,
            consumed: 0,
        })
    }

    /// The CQ is polled and never armed, yet firmware wants an EQ behind it.
    fn create_cq(&mut self, memory: &DmaBuffer, entries: u32) -> Result<u32> {
        let (firmware, uar) = (self.firmware.get()?, self.uar.get()?);
        let buffer = firmware.alloc_eq_buffer("completion event queue")?;
        let eqn = firmware.create_eq(buffer, uar, CONTROL_VECTOR, None)?.number.into();
        self.resources.push(Resource::Object(Mlx5Object::Eq, eqn));

        let unwritten = Cqe64::new().with_opcode(CqeOpcode::INVALID)?.with_owner(true);
        memory.write(COMPLETION_QUEUE, &unwritten.as_bytes().repeat(entries as usize))?;
        let mut input = CreateCqIn::new();
        input.cqc_mut().set_log_cq_size(entries.ilog2())?;
        input.cqc_mut().set_uar_page(uar.index)?;
        input.cqc_mut().set_c_eqn_or_apu_element(eqn);
        input.cqc_mut().set_dbr_addr(memory.iova() + COMPLETION_RECORD as u64);
        let cq = memory.iova() + COMPLETION_QUEUE as u64;
        let cqn = firmware.exec_with_pas(&input, cq, PAGE_BYTES)?.cqn();
        self.resources.push(Resource::Object(Mlx5Object::Cq, cqn));
        Ok(cqn)
    }
}

/// Decides on loopback as the core's software steering does (`dr_send_allow_fl`).
fn query_transport(
    commands: &mut impl Commands,
    general: &CmdHcaCap,
    may_use_roce: bool,
) -> Result<Transport> {
    let without_roce = general.fl_rc_qp_when_roce_disabled();
    if !general.roce() {
        return Ok(Transport {
            loopback: without_roce && may_use_roce,
            has_timestamp_formats: general.sq_ts_format() != 0,
        });
    }
    let roce = *query_hca_cap(commands, CapabilityType::ROCE, true)?.roce();
    let has_timestamp_formats = roce.qp_ts_format() != 0;
    if !may_use_roce {
        return Ok(Transport { loopback: false, has_timestamp_formats });
    }
    let with_roce = roce.fl_rc_qp_when_roce_enabled();
    let loopback = if commands.exec(&QueryNicVportContextIn::new())?.nic_vport_context().roce_en() {
        with_roce
    } else {
        without_roce || roce.fl_rc_qp_when_roce_disabled() || with_roce && enable_roce(commands)?
    };
    Ok(Transport { loopback, has_timestamp_formats })
}

/// Only the commands that describe the QP can be refused for being a loopback.
fn declines_loopback(failure: &CommandFailure) -> bool {
    let opcode = Opcode(failure.command.opcode);
    failure.may_decline() && (opcode == Opcode::CREATE_QP || TRANSITIONS.contains(&opcode))
}

/// Turns RoCE on until TEARDOWN_HCA, as rdma-core's VFIO provider does, and says whether it may.
fn enable_roce(commands: &mut impl Commands) -> Result<bool> {
    let mut input = ModifyNicVportContextIn::new();
    input.select_mut().set_roce_en(true);
    input.nic_vport_context_mut().set_roce_en(true);
    match commands.exec(&input) {
        Err(DriverError::Failed(failure)) if failure.may_decline() => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// Steps from reset to ready-to-send: with `loopback` as `dr_send.c` does, else as `umr.c` does.
fn make_ready(
    commands: &mut impl Commands,
    qpn: u32,
    common: Qpc,
    loopback: bool,
    message_bytes: u64,
) -> Result<()> {
    let (mut init, mut rts) = (common, common);
    let mut rtr = common.with_log_msg_max(message_bytes.ilog2())?.with_mtu(defs::MTU_4096)?;
    init.primary_address_path_mut().set_vhca_port_num(FIRST_PORT);
    if loopback {
        init = init.with_rre(true).with_rwe(true);
        rtr = rtr.with_remote_qpn(qpn)?.with_mtu(defs::MTU_1024)?.with_min_rnr_nak(1)?;
        rtr.primary_address_path_mut().set_vhca_port_num(FIRST_PORT);
        rtr.primary_address_path_mut().set_fl(true);
        rts = rts.with_retry_count(MAX_RETRIES)?.with_rnr_retry(MAX_RETRIES)?;
        rts.primary_address_path_mut().set_ack_timeout(LOG_ACK_TIMEOUT)?;
    }
    commands.exec(&Rst2InitQpIn::new().with_qpn(qpn)?.with_qpc(init))?;
    commands.exec(&Init2RtrQpIn::new().with_qpn(qpn)?.with_qpc(rtr))?;
    commands.exec(&Rtr2RtsQpIn::new().with_qpn(qpn)?.with_qpc(rts)).map(drop)
}
