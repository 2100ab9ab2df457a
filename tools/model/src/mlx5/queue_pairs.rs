//! Queue pairs and their states: those for registration, reliable ones that loop back, and a port's
//! two for management, which carry nothing.

use std::ops::{Range, RangeInclusive};

use hw_defs::mlx5::{
    CreateQpIn, CreateQpOut, DestroyQpIn, Init2RtrQpIn, QP_NO_RECEIVE_QUEUE, QP_PM_MIGRATED,
    QP_SHARED_RECEIVE_QUEUE, Qpc, Rst2InitQpIn, Rtr2RtsQpIn, ServiceType, Status, WQE_BLOCK_BYTES,
    WQE_SEGMENT_BYTES, cmd_hca_cap, roce_cap,
};

use super::completions::{check_record, owns_record};
use super::function::Function;
use super::queue_buffer::{PageList, QueueBuffer};
use super::refusal::{Outcome, parameter, violate};
use super::shared_receive::SharedReceive;
use crate::ViolationKind;

const FIRST_NUMBER: u64 = 0x48;
/// The codes of 256 to 4096 bytes.
const MTUS: RangeInclusive<u8> = 1..=5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum QpState {
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    Error,
}

/// What the steps from reset to ready have set.
#[derive(Clone, Copy, Default)]
pub(super) struct Connection {
    pub accepts_writes: bool,
    /// The queue pair on this card that it sends to. The port has no link, so no other is reached.
    pub peer: Option<u32>,
    pub max_message_bytes: u64,
    pub send_sequence: u32,
    pub receive_sequence: u32,
}

pub(super) struct QueuePair {
    pub state: QpState,
    service: ServiceType,
    pub domain: u32,
    pub uar: u32,
    pub send_completions: u32,
    receive_completions: Option<u32>,
    pub shared: SharedReceive,
    pub may_register: bool,
    pub may_use_reserved_key: bool,
    pub connection: Connection,
    pub record: u64,
    /// The next block of the send queue, counted as its doorbell record does.
    pub next_block: u16,
    pub send_blocks: u64,
    /// The send queue follows the receive queue.
    send_start: u64,
    pub buffer: QueueBuffer,
}

impl QueuePair {
    pub fn is_reliable(&self) -> bool {
        self.service == ServiceType::RC
    }

    pub fn completes_to(&self, queue: u32) -> bool {
        self.send_completions == queue || self.receive_completions == Some(queue)
    }

    pub fn owns(&self, iovas: &Range<u64>) -> bool {
        self.buffer.owns(iovas) || owns_record(iovas, self.record)
    }

    pub fn block_address(&self, block: u16) -> u64 {
        let index = u64::from(block) % self.send_blocks;
        self.buffer.address(self.send_start + index * WQE_BLOCK_BYTES as u64)
    }
}

impl Function {
    pub fn create_qp(&mut self, (input, pas): (&CreateQpIn, &[u8])) -> Outcome<CreateQpOut> {
        let context = input.qpc();
        let service = context.st();
        parameter(self.offers(service), "no such service")?;
        parameter(u64::from(context.pm_state()) == QP_PM_MIGRATED, "there is no alternate path")?;
        parameter(!context.no_sq(), "the model has only queue pairs that send")?;
        check_record(context.dbr_addr())?;
        let send_blocks = 1 << context.log_sq_size();
        let fits = send_blocks <= self.capabilities.power(cmd_hca_cap::LOG_MAX_QP_SZ);
        parameter(fits, "the send queue is too large")?;
        let send_start = receive_queue_bytes(context)?;
        let bytes = send_start + send_blocks * WQE_BLOCK_BYTES as u64;

        // Linux names the domain of a queue pair for registration only in the next command.
        let domain = context.pd();
        if service != ServiceType::REG_UMR {
            self.domains.get(domain)?;
        }
        let send_completions = context.cqn_snd();
        let receives = u64::from(context.rq_type()) != QP_NO_RECEIVE_QUEUE;
        let receive_completions = receives.then(|| context.cqn_rcv());
        for queue in receive_completions.into_iter().chain([send_completions]) {
            self.completion_queues.get(queue)?;
        }
        let list = PageList {
            log_page_size: context.log_page_size(),
            page_offset: context.page_offset(),
            pas,
        };
        let pair = QueuePair {
            state: QpState::Reset,
            service,
            domain,
            uar: self.existing_uar(context.uar_page())?,
            send_completions,
            receive_completions,
            shared: self.shared_receive_of(context)?,
            may_register: context.fre() && !matches!(service, ServiceType::QP0 | ServiceType::QP1),
            may_use_reserved_key: context.rlky(),
            connection: Connection::default(),
            record: context.dbr_addr(),
            next_block: 0,
            send_blocks,
            send_start,
            buffer: self.queue_buffer(list, bytes)?,
        };
        let end = self.capabilities.power(cmd_hca_cap::LOG_MAX_QP);
        Ok(CreateQpOut::new().with_qpn(self.queue_pairs.insert(FIRST_NUMBER..end, pair)?)?)
    }

    fn offers(&self, service: ServiceType) -> bool {
        match service {
            ServiceType::RC => self.capabilities.has(cmd_hca_cap::RC),
            ServiceType::QP0 => self.is_infiniband(),
            ServiceType::QP1 | ServiceType::REG_UMR => true,
            _ => false,
        }
    }

    /// The queue pair that a command names, if it is in the state that the command leaves.
    fn pair_in(&mut self, state: QpState, number: u32) -> Outcome<&mut QueuePair> {
        let pair = self.queue_pairs.get_mut(number)?;
        if pair.state != state {
            let reason = "the queue pair is in another state";
            return Err(violate(ViolationKind::CommandOrder, Status::BAD_QP_STATE_ERR, reason));
        }
        Ok(pair)
    }

    pub fn reset_to_init(&mut self, input: &Rst2InitQpIn) -> Outcome {
        let context = input.qpc();
        self.check_port(context.primary_address_path().vhca_port_num())?;
        let domain = context.pd();
        let is_domain = self.domains.get(domain).is_ok();
        let pair = self.pair_in(QpState::Reset, input.qpn())?;
        if pair.service == ServiceType::REG_UMR && is_domain {
            pair.domain = domain;
        }
        pair.connection.accepts_writes = context.rwe();
        pair.state = QpState::Init;
        Ok(())
    }

    pub fn init_to_ready_to_receive(&mut self, input: &Init2RtrQpIn) -> Outcome {
        let context = input.qpc();
        let log_max = context.log_msg_max();
        let fits = u64::from(log_max) <= self.capabilities.get(cmd_hca_cap::LOG_MAX_MSG);
        let loops_back = context.primary_address_path().fl();
        let has_path = self.has_path(loops_back);
        let has_peer = loops_back && !self.profile.loopback_needs_link;
        let pair = self.pair_in(QpState::Init, input.qpn())?;
        if pair.is_reliable() {
            parameter(MTUS.contains(&context.mtu()), "there is no such MTU")?;
            parameter(fits, "the longest message is too long")?;
            parameter(has_path, "the port has no address, and allows no forced loopback")?;
            pair.connection.accepts_writes |= context.rwe();
            pair.connection.peer = has_peer.then(|| context.remote_qpn());
            pair.connection.max_message_bytes = 1 << log_max;
            pair.connection.receive_sequence = context.next_rcv_psn();
        }
        pair.state = QpState::ReadyToReceive;
        Ok(())
    }

    /// The rule for Ethernet is that of Linux's `dr_send_allow_fl`.
    fn has_path(&self, loops_back: bool) -> bool {
        let capabilities = &self.capabilities;
        let allows_loopback = if self.roce_is_on {
            capabilities.has_roce(roce_cap::FL_RC_QP_WHEN_ROCE_ENABLED)
        } else {
            capabilities.has_roce(roce_cap::FL_RC_QP_WHEN_ROCE_DISABLED)
                || capabilities.has(cmd_hca_cap::FL_RC_QP_WHEN_ROCE_DISABLED)
        };
        self.is_infiniband() || loops_back && allows_loopback
    }

    pub fn ready_to_send(&mut self, input: &Rtr2RtsQpIn) -> Outcome {
        let pair = self.pair_in(QpState::ReadyToReceive, input.qpn())?;
        pair.connection.send_sequence = input.qpc().next_send_psn();
        pair.state = QpState::ReadyToSend;
        Ok(())
    }

    /// Moves a queue pair, from any state, to reset or to error.
    pub fn stop_qp(&mut self, number: u32, state: QpState) -> Outcome {
        let pair = self.queue_pairs.get_mut(number)?;
        pair.state = state;
        if state == QpState::Reset {
            pair.next_block = 0;
            pair.connection = Connection::default();
        }
        Ok(())
    }

    pub fn destroy_qp(&mut self, input: &DestroyQpIn) -> Outcome {
        self.queue_pairs.remove(input.qpn()).map(drop)
    }

    pub fn ring_send_queue(&mut self, uar: u32, number: u32) -> Result<(), &'static str> {
        let pair = self.queue_pairs.get(number).map_err(|_| "names no queue pair")?;
        if pair.uar != uar {
            return Err("names a queue pair of another UAR");
        }
        if !matches!(pair.state, QpState::ReadyToSend | QpState::Error) {
            return Err("names a queue pair that is not ready to send");
        }
        if !self.rung_queue_pairs.contains(&number) {
            self.rung_queue_pairs.push(number);
        }
        Ok(())
    }
}

fn receive_queue_bytes(context: &Qpc) -> Outcome<u64> {
    match u64::from(context.rq_type()) {
        QP_NO_RECEIVE_QUEUE | QP_SHARED_RECEIVE_QUEUE => Ok(0),
        0 => {
            let shift = context.log_rq_size() + context.log_rq_stride();
            let bytes = (WQE_SEGMENT_BYTES as u64) << shift;
            parameter(bytes >= WQE_BLOCK_BYTES as u64, "the receive queue is too small")?;
            Ok(bytes)
        }
        _ => parameter(false, "no such kind of receive queue").map(|()| 0),
    }
}
