//! Observations of work requests that failed without an error completion.

use super::Limit;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum FastregProblem {
    /// The `request`, such as "registration", got no completion from a card that looks healthy.
    NoCompletion { cycle: u64, request: &'static str, limit: Limit, completed_before: u64 },
    /// A write through the key succeeded, and its bytes are not where the key leads.
    WrongBytes { cycle: u64, expected: [u8; 64], found: [u8; 64] },
}
