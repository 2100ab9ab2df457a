//! Sentences for what the mlx5 driver tells.

use std::fmt;

use hw_defs::mlx5::{CMD_INTERFACE_REV, PAGE_BYTES};

use crate::base::units::{counted, duration, size};
use crate::observation::{Mlx5Absurdity, Mlx5Limit, Mlx5Limitation, Mlx5Object, Mlx5Outcome};

impl fmt::Display for Mlx5Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Uar => "UAR",
            Self::Pd => "PD",
            Self::Mkey => "MKey index",
            Self::Eq => "EQ",
            Self::Cq => "CQ",
            Self::Qp => "QP",
        })
    }
}

impl fmt::Display for Mlx5Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::FirmwareReady { ref version } => {
                write!(f, "firmware {} is ready", version.as_deref().unwrap_or("of no version"))
            }
            Self::CommandQueue { slots, iova, timeout } => {
                write!(f, "{slots} slots at {iova:#x}; a command may take {}", duration(timeout))
            }
            Self::Enabled { is_virtual: true } => f.write_str("virtual function enabled"),
            Self::Enabled { is_virtual: false } => f.write_str("physical function enabled"),
            Self::Issi(issi) => write!(f, "ISSI {issi}"),
            Self::IssiRefused(status) => {
                write!(f, "ISSI 0, as QUERY_ISSI was refused with status {status:#x}")
            }
            Self::PagesGiven(0) => f.write_str("firmware asks for none"),
            Self::PagesGiven(pages) => {
                write!(f, "{} given ({})", counted(pages, "page"), size(pages * PAGE_BYTES as u64))
            }
            Self::CapabilitiesSet { uar_page_bytes } => {
                write!(f, "UAR pages of {}", size(uar_page_bytes))
            }
            Self::Initialized { advertised_mkeys } => {
                write!(f, "running; advertises {}", counted(advertised_mkeys, "key"))
            }
            Self::Psid(Some(ref psid)) => write!(f, "PSID {psid}"),
            Self::Psid(None) => f.write_str("no PSID"),
            Self::Object(object, number) => write!(f, "{object} {number}"),
            Self::PageEq(Some(eqn)) => write!(f, "EQ {eqn} takes page requests, polled"),
            Self::PageEq(None) => {
                f.write_str("not needed: this function asks for no pages at run time")
            }
            Self::MkeyVerified { mkey, pd } => write!(f, "key {mkey:#x} in PD {pd}"),
            Self::Settled => f.write_str("no command is in flight"),
            Self::UserObjects { destroyed, left: 0 } => {
                write!(f, "{} of yours destroyed, newest first", counted(destroyed, "object"))
            }
            Self::UserObjects { destroyed, left } => {
                write!(f, "{destroyed} destroyed, and {left} left to TEARDOWN_HCA")
            }
            Self::TornDown => f.write_str("stopped"),
            Self::PagesReclaimed(pages) => {
                write!(f, "{} returned; firmware holds none", counted(pages, "page"))
            }
            Self::Disabled => f.write_str("function disabled"),
        }
    }
}

impl fmt::Display for Mlx5Absurdity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CommandQueue { log_slots, log_stride } => write!(
                f,
                "a command queue of 2^{log_slots} slots of 2^{log_stride} bytes is not 2 to 32 \
                 entries in one page"
            ),
            Self::NegativePages(pages) => write!(f, "it asked for {pages} pages to start with"),
            Self::TooManyPagesReturned { returned, asked } => {
                write!(f, "it returned {returned} pages when asked for {asked}")
            }
            Self::ForeignPage(page) => {
                write!(f, "it returned {page:#x}, which is no page that it held")
            }
            Self::UarOutsideBar { index, offset } => {
                write!(f, "UAR {index} would lie at {offset:#x}, which is no UAR page of BAR 0")
            }
            Self::TinyMkeyLimit(bytes) => {
                write!(f, "log_max_mrw_sz says that no key covers more than {}", size(bytes))
            }
            Self::MkeyDiffers { mkey, field, found, asked } => {
                write!(f, "key {mkey:#x} has {field} {found:#x}, and was made with {asked:#x}")
            }
            Self::UnexpectedCqe { opcode, index, expected } => write!(
                f,
                "a completion of the kind {opcode} came for work request {index}, when {expected} \
                 was due"
            ),
        }
    }
}

impl fmt::Display for Mlx5Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ports => "port",
            Self::EqEntries => "entries in an EQ",
            Self::CqEntries => "entries in a CQ",
            Self::SqBlocks => "blocks in a send queue",
            Self::WqeBytes => "bytes in a work request",
            Self::MkeyPages => "pages in a key's list",
            Self::MkeyBytes => "bytes in a key",
            Self::MessageBytes => "bytes in a message",
        })
    }
}

impl fmt::Display for Mlx5Limitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::CommandInterfaceRevision(revision) => write!(
                f,
                "its command interface has revision {revision}, and only {CMD_INTERFACE_REV} is known"
            ),
            Self::Issi(offered) => {
                write!(f, "firmware offers neither ISSI 0 nor 1, but the set {offered:#x}")
            }
            Self::TooFew { what, needed, allowed } => write!(
                f,
                "hcadiag needs at least {needed} {what}, and this function allows {allowed}"
            ),
            Self::NoEqLeft => f.write_str("hcadiag needs more EQs than this function allows"),
            Self::NoSlotLeft => f.write_str("no command slot is left: firmware holds them all"),
            Self::Intx => f.write_str(
                "Linux never drives mlx5 on INTx, and its headers disagree on how to clear it",
            ),
            Self::MkeyTooLarge { asked, max } => write!(
                f,
                "a key of 4 KiB pages covers at most {} on this card, not {}",
                size(max),
                size(asked)
            ),
            Self::NoUmrPageSize => f.write_str(
                "no work request may set a key's page size on this function, so Linux offers no \
                 fast registration on it either; `mkey churn` registers keys by command",
            ),
        }
    }
}
