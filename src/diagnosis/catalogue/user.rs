//! Findings about what a user who holds the card has done to it.

super::catalogue! { USER_ENTRIES:
    USER_INTERFERED = "user.interfered", Error, InOrder,
        "The driver's own work failed after the user had changed the card's state. It is not held against firmware.";
    USER_PAGES_WITHHELD = "user.pages-withheld", Error, InOrder,
        "A command missed its deadline while the page policy kept from firmware the pages that it asked for.";
    USER_VIOLATION = "user.violation", Error, InOrder,
        "A model caught something that a card would punish, in or after a command of the user's own.";
}
