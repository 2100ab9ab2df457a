//! `shell`: a user's own commands on an open card, from a script, a terminal or a program.
//!
//! A line is split by `syntax`, checked and encoded by `action` with no card at hand, and carried
//! out by `session`. A script is held to the first two whole, before the device is touched.

mod action;
mod answer;
mod complete;
mod conversation;
mod expect;
mod help;
mod script;
mod session;
mod syntax;
#[cfg(test)]
mod tests;
mod variables;

pub(crate) use complete::Vocabulary;
pub(crate) use conversation::{Console, Input, converse};
pub use script::{ShellPlan, shell};
pub(crate) use syntax::MAX_LINE_BYTES;

const COMMAND: &str = "shell";
const UNEXERCISED: &str = "Not exercised: whatever the statements did not send.";
