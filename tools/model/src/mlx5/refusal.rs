//! Why firmware does not complete a command with success.

use hw_defs::Overflow;
use hw_defs::mlx5::Status;

use crate::ViolationKind;
use crate::hardware::DmaLost;

/// What a command comes to.
pub(super) type Outcome<T = ()> = Result<T, Stop>;

/// What keeps a command from succeeding.
pub(super) enum Stop {
    Refused(Refusal),
    /// It has changed nothing, and can run once the host has given this many more pages.
    NeedsPages(usize),
}

pub(super) struct Refusal {
    pub status: Status,
    pub reason: &'static str,
    /// The syndrome of a real card, where one is public.
    pub known_syndrome: Option<u32>,
    /// Set if no correct driver earns this refusal.
    pub violation: Option<ViolationKind>,
}

impl Refusal {
    pub const fn new(status: Status, reason: &'static str) -> Self {
        Self { status, reason, known_syndrome: None, violation: None }
    }

    /// Real syndromes are opaque 24-bit numbers, one for each check. The others are made likewise.
    pub fn syndrome(&self) -> u32 {
        let mix = |sum: u32, byte: u8| sum.wrapping_mul(31).wrapping_add(byte.into());
        self.known_syndrome.unwrap_or_else(|| self.reason.bytes().fold(0, mix) % (1 << 24))
    }
}

impl From<DmaLost> for Stop {
    fn from(_: DmaLost) -> Self {
        refuse(Status::INT_ERR, "a page of firmware's is out of reach")
    }
}

impl From<Overflow> for Stop {
    fn from(_: Overflow) -> Self {
        refuse(Status::INT_ERR, "a value does not fit its field of the reply")
    }
}

pub(super) const fn refuse(status: Status, reason: &'static str) -> Stop {
    Stop::Refused(Refusal::new(status, reason))
}

pub(super) const fn limit(syndrome: u32, reason: &'static str) -> Stop {
    let known_syndrome = Some(syndrome);
    Stop::Refused(Refusal { known_syndrome, ..Refusal::new(Status::LIM_ERR, reason) })
}

pub(super) const fn violate(kind: ViolationKind, status: Status, reason: &'static str) -> Stop {
    Stop::Refused(Refusal { violation: Some(kind), ..Refusal::new(status, reason) })
}

/// Refuses a parameter unless `valid`.
pub(super) const fn parameter(valid: bool, reason: &'static str) -> Outcome {
    if valid { Ok(()) } else { Err(refuse(Status::BAD_PARAM_ERR, reason)) }
}

/// Refuses a command that comes at the wrong point of the function's life, unless `in_order`.
pub(super) const fn order(in_order: bool, reason: &'static str) -> Outcome {
    if in_order {
        return Ok(());
    }
    Err(violate(ViolationKind::CommandOrder, Status::BAD_SYS_STATE_ERR, reason))
}

/// Refuses to destroy what others rest on, unless `unused`.
pub(super) const fn unused(unused: bool, reason: &'static str) -> Outcome {
    if unused {
        return Ok(());
    }
    Err(violate(ViolationKind::CommandOrder, Status::BAD_RES_STATE_ERR, reason))
}

/// The first `bytes` of what follows an input, which a count in it announces.
pub(super) fn trailing(tail: &[u8], bytes: u64) -> Outcome<&[u8]> {
    let list = usize::try_from(bytes).ok().and_then(|bytes| tail.get(..bytes));
    list.ok_or(refuse(Status::BAD_INP_LEN_ERR, "the input is shorter than its list"))
}
