//! Queue pairs and their states: those for registration, and reliable ones that loop back.

use std::ops::{Range, RangeInclusive};

use hw_defs::Field;
use hw_defs::mlx5::{
    PORT_TYPE_IB, QP_NO_RECEIVE_QUEUE, QP_PM_MIGRATED, QP_SERVICE_RC, QP_SERVICE_UMR, Status,
    WQE_BLOCK_BYTES, WQE_SEGMENT_BYTES, ads, cmd_hca_cap, create_qp_in, create_qp_out,
    destroy_qp_in, qpc, roce_cap, rst2init_qp_in,
};

use super::completions::{check_record, owns_record};
use super::function::Function;
use super::queue_buffer::{BufferFields, QueueBuffer};
use super::refusal::{Outcome, parameter, violate};
use crate::ViolationKind;

const FIRST_NUMBER: u64 = 0x48;
/// The codes of 256 to 4096 bytes.
const MTUS: RangeInclusive<u64> = 1..=5;
/// Every command that changes a queue pair has these where the first one does.
const NUMBER: Field = rst2init_qp_in::QPN;
const CONTEXT: Field = rst2init_qp_in::QPC;
const BUFFER: BufferFields = BufferFields {
    log_page_size: create_qp_in::QPC.at(qpc::LOG_PAGE_SIZE),
    page_offset: create_qp_in::QPC.at(qpc::PAGE_OFFSET),
    pages: create_qp_in::PAS,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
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
    pub peer: Option<u64>,
    pub longest_message: u64,
    pub send_sequence: u64,
    pub receive_sequence: u64,
}

pub(super) struct QueuePair {
    pub state: State,
    pub is_reliable: bool,
    pub domain: u64,
    pub uar: u64,
    pub send_completions: u64,
    receive_completions: Option<u64>,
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
    pub fn completes_to(&self, queue: u64) -> bool {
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
    pub fn create_qp(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        let context = create_qp_in::QPC.bytes(input);
        let is_reliable = qpc::ST.get(context) == QP_SERVICE_RC;
        let is_offered = is_reliable && self.capabilities.has(cmd_hca_cap::RC);
        parameter(is_offered || qpc::ST.get(context) == QP_SERVICE_UMR, "no such service")?;
        parameter(qpc::PM_STATE.get(context) == QP_PM_MIGRATED, "there is no alternate path")?;
        parameter(!qpc::NO_SQ.is_set(context), "the model has only queue pairs that send")?;
        check_record(qpc::DBR_ADDR.get(context))?;
        let send_blocks = 1 << qpc::LOG_SQ_SIZE.get(context);
        let fits = send_blocks <= self.capabilities.power(cmd_hca_cap::LOG_MAX_QP_SZ);
        parameter(fits, "the send queue is too large")?;
        let send_start = receive_queue_bytes(context)?;
        let bytes = send_start + send_blocks * WQE_BLOCK_BYTES as u64;

        // Linux names the domain of a queue pair for registration only in the next command.
        let domain = qpc::PD.get(context);
        if is_reliable {
            self.domains.get(domain)?;
        }
        let send_completions = qpc::CQN_SND.get(context);
        let receive_completions = (send_start != 0).then(|| qpc::CQN_RCV.get(context));
        for queue in receive_completions.into_iter().chain([send_completions]) {
            self.completion_queues.get(queue)?;
        }
        let pair = QueuePair {
            state: State::Reset,
            is_reliable,
            domain,
            uar: self.existing_uar(qpc::UAR_PAGE.get(context))?,
            send_completions,
            receive_completions,
            may_register: qpc::FRE.is_set(context),
            may_use_reserved_key: qpc::RLKY.is_set(context),
            connection: Connection::default(),
            record: qpc::DBR_ADDR.get(context),
            next_block: 0,
            send_blocks,
            send_start,
            buffer: self.queue_buffer(input, &BUFFER, bytes)?,
        };
        let end = self.capabilities.power(cmd_hca_cap::LOG_MAX_QP);
        create_qp_out::QPN.set(output, self.queue_pairs.insert(FIRST_NUMBER..end, pair)?);
        Ok(())
    }

    /// The queue pair that a command names, if it is in the state that the command leaves.
    fn pair_in(&mut self, state: State, input: &[u8]) -> Outcome<&mut QueuePair> {
        let pair = self.queue_pairs.get_mut(NUMBER.get(input))?;
        if pair.state != state {
            let reason = "the queue pair is in another state";
            return Err(violate(ViolationKind::CommandOrder, Status::BAD_QP_STATE_ERR, reason));
        }
        Ok(pair)
    }

    pub fn reset_to_init(&mut self, input: &[u8]) -> Outcome {
        let context = CONTEXT.bytes(input);
        let port = qpc::PRIMARY_ADDRESS_PATH.at(ads::VHCA_PORT_NUM).get(context);
        let ports = 1..=self.capabilities.get(cmd_hca_cap::NUM_PORTS);
        parameter(ports.contains(&port), "the card has no such port")?;
        let domain = qpc::PD.get(context);
        let is_domain = self.domains.get(domain).is_ok();
        let pair = self.pair_in(State::Reset, input)?;
        if !pair.is_reliable && is_domain {
            pair.domain = domain;
        }
        pair.connection.accepts_writes = qpc::RWE.is_set(context);
        pair.state = State::Init;
        Ok(())
    }

    pub fn init_to_ready_to_receive(&mut self, input: &[u8]) -> Outcome {
        let context = CONTEXT.bytes(input);
        let log_longest = qpc::LOG_MSG_MAX.get(context);
        let fits = log_longest <= self.capabilities.get(cmd_hca_cap::LOG_MAX_MSG);
        let loops_back = qpc::PRIMARY_ADDRESS_PATH.at(ads::FL).is_set(context);
        let has_path = self.has_path(loops_back);
        let has_peer = loops_back && !self.profile.loopback_needs_link;
        let pair = self.pair_in(State::Init, input)?;
        if pair.is_reliable {
            parameter(MTUS.contains(&qpc::MTU.get(context)), "there is no such MTU")?;
            parameter(fits, "the longest message is too long")?;
            parameter(has_path, "the port has no address, and allows no forced loopback")?;
            pair.connection.accepts_writes |= qpc::RWE.is_set(context);
            pair.connection.peer = has_peer.then(|| qpc::REMOTE_QPN.get(context));
            pair.connection.longest_message = 1 << log_longest;
            pair.connection.receive_sequence = qpc::NEXT_RCV_PSN.get(context);
        }
        pair.state = State::ReadyToReceive;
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
        capabilities.get(cmd_hca_cap::PORT_TYPE) == PORT_TYPE_IB || loops_back && allows_loopback
    }

    pub fn ready_to_send(&mut self, input: &[u8]) -> Outcome {
        let pair = self.pair_in(State::ReadyToReceive, input)?;
        pair.connection.send_sequence = CONTEXT.at(qpc::NEXT_SEND_PSN).get(input);
        pair.state = State::ReadyToSend;
        Ok(())
    }

    /// Moves a queue pair, from any state, to reset or to error.
    pub fn stop_qp(&mut self, input: &[u8], state: State) -> Outcome {
        let pair = self.queue_pairs.get_mut(NUMBER.get(input))?;
        pair.state = state;
        if state == State::Reset {
            pair.next_block = 0;
            pair.connection = Connection::default();
        }
        Ok(())
    }

    pub fn destroy_qp(&mut self, input: &[u8]) -> Outcome {
        self.queue_pairs.remove(destroy_qp_in::QPN.get(input)).map(drop)
    }

    pub fn ring_send_queue(&mut self, uar: u64, number: u64) -> Result<(), &'static str> {
        let pair = self.queue_pairs.get(number).map_err(|_| "names no queue pair")?;
        if pair.uar != uar {
            return Err("names a queue pair of another UAR");
        }
        if !matches!(pair.state, State::ReadyToSend | State::Error) {
            return Err("names a queue pair that is not ready to send");
        }
        if !self.rung_queue_pairs.contains(&number) {
            self.rung_queue_pairs.push(number);
        }
        Ok(())
    }
}

fn receive_queue_bytes(context: &[u8]) -> Outcome<u64> {
    match qpc::RQ_TYPE.get(context) {
        QP_NO_RECEIVE_QUEUE => Ok(0),
        0 => {
            let shift = qpc::LOG_RQ_SIZE.get(context) + qpc::LOG_RQ_STRIDE.get(context);
            let bytes = (WQE_SEGMENT_BYTES as u64) << shift;
            parameter(bytes >= WQE_BLOCK_BYTES as u64, "the receive queue is too small")?;
            Ok(bytes)
        }
        _ => parameter(false, "the model has no shared receive queues").map(|()| 0),
    }
}
