//! Findings about what a user who holds the card has done to it.

super::catalogue! { USER_ENTRIES:
    CAP_ABOVE_MAXIMUM = "cap.above-maximum", Error, InOrder,
        "`--cap` or the shell's `cap` asked for more than the card's maximum, so SET_HCA_CAP was not sent.";
    CAP_NOT_GRANTED = "cap.not-granted", Warning, InOrder,
        "Firmware accepted SET_HCA_CAP, and runs with another value than the one asked for.";
    SHELL_MISSED = "shell.missed", Error, InOrder,
        "A statement's answer is not what its `expect` says.";
    SHELL_MISTAKE = "shell.mistake", Error, InOrder,
        "A statement of a script could not be carried out, for a reason that showed only as it ran.";
    SHELL_REFUSED = "shell.refused", Error, InOrder,
        "Firmware refused a command of a script that did not expect it. It is not held against firmware.";
    USER_INTERFERED = "user.interfered", Error, InOrder,
        "The driver's own work failed after the user had changed the card's state. It is not held against firmware.";
    USER_PAGES_WITHHELD = "user.pages-withheld", Error, InOrder,
        "A command missed its deadline while the page policy kept from firmware the pages that it asked for.";
    USER_VIOLATION = "user.violation", Error, InOrder,
        "A model caught something that a card would punish, in or after a command of the user's own. It is a warning if the commands only came in the wrong order, and were refused.";
}
