//! A command as firmware sees it, and the ways in which it ends.

use std::fmt;

use hw_defs::Overflow;
use hw_defs::hcr::{MAILBOX_BYTES, Register, Status};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::ViolationKind;
use crate::hardware::{DmaLost, Hardware};

/// The contents of the command register at the moment that go was set.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Command {
    pub(crate) opcode: u16,
    pub(crate) op_modifier: u8,
    pub(crate) in_param: u64,
    pub(crate) in_modifier: u32,
    pub(crate) out_param: u64,
    pub(crate) token: u16,
    pub(crate) by_event: bool,
}

impl Command {
    pub(crate) fn parse(register: &Register) -> Self {
        Self {
            opcode: register.opcode(),
            op_modifier: register.op_modifier(),
            in_param: register.in_param(),
            in_modifier: register.in_modifier(),
            out_param: register.out_param(),
            token: register.token(),
            by_event: register.event(),
        }
    }

    /// The start of the input mailbox.
    pub(crate) fn input<T: FromBytes + IntoBytes>(&self, hw: &mut Hardware) -> Result<T, CmdError> {
        let mut input = T::new_zeroed();
        hw.dma_read(aligned(self.in_param, "input")?, input.as_mut_bytes())?;
        Ok(input)
    }

    /// Fills the output mailbox, which ends the command well.
    pub(crate) fn reply(
        &self,
        hw: &mut Hardware,
        reply: &(impl IntoBytes + Immutable),
    ) -> CmdResult {
        hw.dma_write(aligned(self.out_param, "output")?, reply.as_bytes())?;
        DONE
    }
}

fn aligned(mailbox: u64, which: &str) -> Result<u64, CmdError> {
    if mailbox.is_multiple_of(MAILBOX_BYTES as u64) {
        return Ok(mailbox);
    }
    let why = format!("the {which} mailbox at {mailbox:#x} is not aligned to {MAILBOX_BYTES}");
    Err(CmdError::blaming(Status::BAD_PARAM, ViolationKind::MisalignedMailbox, why))
}

/// The immediate output parameter, or why there is none.
pub(crate) type CmdResult = Result<u64, CmdError>;

/// Success with nothing to say.
pub(crate) const DONE: CmdResult = Ok(0);

/// A status other than success, and what the driver did wrong, if anything.
#[derive(Debug)]
pub(crate) struct CmdError {
    pub(crate) status: Status,
    pub(crate) blame: Option<(ViolationKind, String)>,
}

impl CmdError {
    pub(crate) fn blaming(status: Status, kind: ViolationKind, why: impl Into<String>) -> Self {
        Self { status, blame: Some((kind, why.into())) }
    }

    pub(crate) fn malformed(why: impl Into<String>) -> Self {
        Self::blaming(Status::BAD_PARAM, ViolationKind::MalformedCommand, why)
    }

    pub(crate) fn out_of_order(why: impl Into<String>) -> Self {
        Self::blaming(Status::BAD_SYS_STATE, ViolationKind::CommandOrder, why)
    }

    pub(crate) fn with_status(self, status: Status) -> Self {
        Self { status, ..self }
    }
}

impl fmt::Display for CmdError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = self.blame.as_ref().map(|(_, why)| why.as_str());
        write!(f, "{} ({})", why.or(self.status.meaning()).unwrap_or_default(), self.status)
    }
}

impl From<Status> for CmdError {
    fn from(status: Status) -> Self {
        Self { status, blame: None }
    }
}

impl From<Overflow> for CmdError {
    fn from(_: Overflow) -> Self {
        Status::INTERNAL_ERR.into()
    }
}

impl From<DmaLost> for CmdError {
    /// The hardware has already recorded any violation.
    fn from(_: DmaLost) -> Self {
        Status::INTERNAL_ERR.into()
    }
}

/// Refuses as malformed unless the condition holds.
macro_rules! require {
    ($condition:expr, $($why:tt)+) => {
        if !$condition {
            return Err($crate::hcr::CmdError::malformed(format!($($why)+)));
        }
    };
}
pub(crate) use require;
