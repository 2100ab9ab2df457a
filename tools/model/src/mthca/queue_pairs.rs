//! Completion queues and queue pairs, which Linux creates for management packets as it loads.
//!
//! They have their contexts and states, and carry no traffic.

use std::collections::BTreeMap;

use hw_defs::Structure;
use hw_defs::hcr::{NO_OUTPUT, Status};
use hw_defs::infiniband::{CQ_CONTEXT_BYTES, QpModifier, QpParameters, RESET_FROM_ANY_STATE};
use hw_defs::mthca::Opcode;

use crate::hardware::Hardware;
use crate::hcr::tables::{CQ, QP};
use crate::hcr::{CmdError, CmdResult, Command, DONE, Hca};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum QpeeState {
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    Error,
}

/// The state that a command needs, if any, and the one that it leaves.
fn transition(opcode: Opcode) -> Option<(Option<QpeeState>, QpeeState)> {
    Some(match opcode {
        Opcode::RST2INIT_QPEE => (Some(QpeeState::Reset), QpeeState::Init),
        Opcode::INIT2INIT_QPEE => (Some(QpeeState::Init), QpeeState::Init),
        Opcode::INIT2RTR_QPEE => (Some(QpeeState::Init), QpeeState::ReadyToReceive),
        Opcode::RTR2RTS_QPEE => (Some(QpeeState::ReadyToReceive), QpeeState::ReadyToSend),
        Opcode::RTS2RTS_QPEE => (Some(QpeeState::ReadyToSend), QpeeState::ReadyToSend),
        Opcode::ANY2ERR_QPEE => (None, QpeeState::Error),
        Opcode::ERR2RST_QPEE => (Some(QpeeState::Error), QpeeState::Reset),
        _ => return None,
    })
}

/// The state of each queue pair that has left reset.
#[derive(Debug, Default)]
pub(super) struct QueuePairs(BTreeMap<u32, QpeeState>);

impl QueuePairs {
    pub(super) fn answers(opcode: Opcode) -> bool {
        matches!(opcode, Opcode::SW2HW_CQ | Opcode::HW2SW_CQ) || transition(opcode).is_some()
    }

    pub(super) fn execute(
        &mut self,
        hca: &mut Hca,
        hw: &mut Hardware,
        command: &Command,
    ) -> CmdResult {
        let opcode = Opcode(command.opcode);
        if let Some((from, to)) = transition(opcode) {
            return self.modify(hca, hw, command, from, to);
        }
        let queue = slot(hca, CQ, command.in_modifier)?;
        if opcode == Opcode::SW2HW_CQ {
            let context: [u8; CQ_CONTEXT_BYTES] = command.input(hw)?;
            return hca.take_context(hw, queue, &context, 0..0).and(DONE);
        }
        let context: [u8; CQ_CONTEXT_BYTES] = hca.context(hw, queue)?;
        if command.op_modifier != NO_OUTPUT {
            command.reply(hw, &context)?;
        }
        hca.release_context(queue)
    }

    fn modify(
        &mut self,
        hca: &mut Hca,
        hw: &mut Hardware,
        command: &Command,
        from: Option<QpeeState>,
        to: QpeeState,
    ) -> CmdResult {
        let modifier = QpModifier::copied_from(&command.in_modifier.to_be_bytes());
        let pair = slot(hca, QP, modifier.number())?;
        let state = self.0.get(&pair.1).copied().unwrap_or(QpeeState::Reset);
        let forced = to == QpeeState::Reset && command.op_modifier & RESET_FROM_ANY_STATE != 0;
        if !forced && from.is_some_and(|from| from != state) {
            let why = format!("queue pair {:#x} is in state {state:?}", pair.1);
            return Err(CmdError::out_of_order(why).with_status(Status::BAD_QP_STATE));
        }
        if to == QpeeState::Reset {
            self.0.remove(&pair.1);
            return hca.release_context(pair);
        }
        if to == QpeeState::Init && state == QpeeState::Reset {
            let parameters: QpParameters = command.input(hw)?;
            hca.take_context(hw, pair, parameters.context(), 0..0)?;
        }
        self.0.insert(pair.1, to);
        DONE
    }
}

/// Linux varies the upper bits of these numbers; the lower ones are the index.
fn slot(hca: &Hca, table: &'static str, number: u32) -> Result<(&'static str, u32), CmdError> {
    Ok((table, hca.tables.get(table)?.index_of(number)))
}
