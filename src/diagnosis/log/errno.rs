//! What an errno means where a driver prints it and says no more.
//!
//! The sources are `cmd_status_to_err`, `deliv_status_to_err` and `wait_func` in mlx5's `cmd.c`,
//! and `*_status_to_errno` in that of mthca and mlx4.

use hw_defs::adapters::Family;

use crate::base::Errno;

pub(super) struct Meaning {
    /// A sentence's end, after the errno's name.
    pub(super) says: &'static str,
    pub(super) suspects: &'static [&'static str],
    pub(super) next: &'static str,
    pub(super) suspects_the_card: bool,
}

const EARLIER_LINES: &str =
    "Look in the whole of `dmesg` for the first failure of this device; refusals are rate-limited.";
const WHAT_CHANGED: &str = "Find out whether an earlier kernel worked with this firmware, and compare the module's parameters and `mstconfig query`.";
const NOT_SUPPORTED: &str =
    "The driver asks for something that this firmware, as configured, does not support.";

const fn of_host(
    says: &'static str,
    suspects: &'static [&'static str],
    next: &'static str,
) -> Meaning {
    Meaning { says, suspects, next, suspects_the_card: false }
}

const fn of_card(says: &'static str, suspects: &'static [&'static str]) -> Meaning {
    Meaning { says, suspects, next: EARLIER_LINES, suspects_the_card: true }
}

pub(super) fn meaning(errno: Errno, family: Family) -> Option<Meaning> {
    const STUCK: &[&str] = &[
        "Firmware is stuck, or slow to start.",
        "The card's DMA or its interrupts do not reach the host.",
    ];
    let is_mlx5 = family == Family::Mlx5;
    Some(match errno {
        Errno::ETIMEDOUT => of_card("means that firmware did not answer in time", STUCK),
        Errno::EBUSY if !is_mlx5 => of_card(
            "is what this driver makes of a command that timed out, and of a resource that is taken",
            STUCK,
        ),
        Errno::EBUSY => of_host(
            "means that an object is still in use, or that no command slot came free in time",
            &["Something still holds the object.", "Earlier commands have not completed."],
            EARLIER_LINES,
        ),
        Errno::ECANCELED => of_card(
            "means that the command waited too long behind others, and was never sent",
            STUCK,
        ),
        Errno::EAGAIN if is_mlx5 => of_host(
            "means that firmware had no resources or was not ready, or that the driver found no free command slot",
            &["Firmware is short of pages or of objects.", "Every command slot is taken."],
            "Try again; `rdma resource show` counts the objects in use.",
        ),
        Errno::EAGAIN => {
            of_card("means that the command could not be posted, or is to be tried again", STUCK)
        }
        Errno::ENOMEM => of_host(
            "means that an allocation on the host failed, or that firmware is at one of its limits",
            &[
                "The host is short of memory, as a kdump kernel or a small guest is.",
                "A table of the card is full, or smaller than the driver asks.",
            ],
            "`free` and /proc/buddyinfo show whether the host has memory, and in large enough pieces.",
        ),
        Errno::ENOSPC => of_host(
            "means that a pool is used up, mostly that of the host's interrupt vectors",
            &[
                "The host or the guest has no interrupt vector left.",
                "A table of the driver is full.",
            ],
            "`wc -l /proc/interrupts` shows how many vectors are in use; try with fewer functions or channels.",
        ),
        Errno::EINVAL => of_host(
            "means that firmware or the kernel turned a parameter down",
            &[NOT_SUPPORTED, "A module parameter or a setting is out of range."],
            WHAT_CHANGED,
        ),
        Errno::EOPNOTSUPP => of_host(
            "means that this function or kernel lacks the feature",
            &[NOT_SUPPORTED],
            WHAT_CHANGED,
        ),
        Errno::EPERM | Errno::EACCES => of_host(
            "means that this function may not do it, or that firmware does not have the command",
            &[
                "It is a virtual function, or a host function that a BlueField restricts.",
                NOT_SUPPORTED,
            ],
            WHAT_CHANGED,
        ),
        Errno::EREMOTEIO => of_host(
            "means that firmware refused a command; its status is not printed here",
            &[NOT_SUPPORTED],
            EARLIER_LINES,
        ),
        Errno::ENOLINK | Errno::ENXIO if is_mlx5 => of_card(
            "means that the driver already held the device to be broken, and sent nothing",
            &["The card failed, was reset or left the bus earlier."],
        ),
        Errno::ENXIO => of_card(
            "is what this driver makes of firmware in the wrong state",
            &["Firmware kept state from an earlier driver."],
        ),
        Errno::EIO => of_card(
            "means that firmware reported an internal error or a wrong state, or that the card was being reset",
            &["Firmware has failed.", "The card left the bus, or another function reset it."],
        ),
        Errno::EBADR | Errno::ENOMSG | Errno::EFAULT if is_mlx5 => of_card(
            "means that the card handed the command back as malformed, without running it",
            &[
                "The command was corrupted on its way to the card.",
                "The driver built it wrongly for this firmware.",
            ],
        ),
        Errno::ENODEV => of_card(
            "means that the device is gone, or lacks something that the driver needs",
            &[
                "A BAR or a capability is missing.",
                "The card does not answer, or is being removed.",
            ],
        ),
        Errno::EINTR => of_host(
            "means that a signal ended the wait",
            &["The loading process was killed, as udev does after its deadline."],
            "Load the driver again by hand, and let it take its time.",
        ),
        _ => return None,
    })
}
