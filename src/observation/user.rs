//! What went wrong by the doing of a user who holds the card.

use super::{Command, Observation};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum UserFault {
    /// The command missed its deadline while the page policy withheld pages.
    PagesWithheld(Command),
    /// The driver's own work failed on a card whose state the user had changed under it.
    Interfered {
        by: Interference,
        failure: Box<Observation>,
    },
    CapAboveMaximum {
        name: &'static str,
        asked: u64,
        maximum: u64,
    },
    CapNotGranted {
        name: String,
        asked: u64,
        granted: u64,
    },
    Script(Box<ScriptStop>),
}

/// Something that a user has done to the card, and that its driver does not allow for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interference {
    Command(Command),
    Poke,
    Capability,
}

/// The statement at which a script stopped.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ScriptStop {
    pub(crate) cause: StopCause,
    pub(crate) script: String,
    pub(crate) line: u64,
    pub(crate) statement: String,
    /// The shell's answer.
    pub(crate) why: String,
    /// Its command, with every variable filled in.
    pub(crate) resend: Option<Resend>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StopCause {
    Refused,
    Missed,
    Mistake,
}

/// How to send a command again from the shell.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Resend {
    pub(crate) command: Command,
    /// The last step of bring-up before it, unless all had run.
    pub(crate) after_step: Option<&'static str>,
    pub(crate) statement: String,
    pub(crate) needs_force: bool,
    /// It points the card at memory that was mapped in this run.
    pub(crate) has_addresses: bool,
}
