//! What went wrong by the doing of a user who holds the card.

use super::{Command, Observation};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum UserFault {
    /// The command missed its deadline while the page policy withheld pages.
    PagesWithheld(Command),
    /// The driver's own work failed on a card whose state the user had changed under it.
    Interfered { by: Interference, failure: Box<Observation> },
}

/// Something that a user has done to the card, and that its driver does not allow for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interference {
    Command(Command),
    Poke,
    Capability,
}
