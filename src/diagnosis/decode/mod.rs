//! Rules for what the card says in numbers: statuses, health buffers and error completions.

mod command;
mod completion;
mod cqe;
mod health;

pub(super) use command::{
    command_failed, known_of_syndrome, left_to_reset, register_refused, unnamed_refusal,
};
pub(super) use completion::completion;
pub(super) use cqe::error_cqe;
pub(super) use health::{stuck_initializing, unhealthy};
