//! What a driver learns about its card.

use crate::base::units;
use crate::results::{Capability, IcmMap, PageLedger};

/// Everything is absent until the step that learns it has run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    pub(crate) firmware: Option<String>,
    pub(crate) pending_firmware: Option<String>,
    pub(crate) psid: Option<String>,
    pub(crate) capabilities: Vec<Capability>,
    /// The older cards.
    pub(crate) icm: Option<IcmMap>,
    /// mlx5.
    pub(crate) pages: Option<PageLedger>,
}

/// The PSID in bytes that firmware has padded with zeros, if it gave one.
pub(super) fn psid(padded: &[u8]) -> Option<String> {
    let text = padded.split(|&byte| byte == 0).next().unwrap_or_default();
    Some(units::printable(String::from_utf8_lossy(text).trim())).filter(|psid| !psid.is_empty())
}

/// What mlx5 firmware has now, and how it came by it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PageUse {
    pub(crate) held: u64,
    /// How often it has asked for more while it ran, and for how many the last time.
    pub(crate) requests: u64,
    pub(crate) last_request: u64,
}

/// The replies in which firmware describes its card, as they came.
#[derive(Clone, Debug)]
pub(crate) enum Replies {
    Mlx5(Vec<CapabilityGroup>),
    Hcr(HcrReplies),
}

/// One group of mlx5 capabilities, before the driver changed any.
#[derive(Clone, Debug)]
pub(crate) struct CapabilityGroup {
    pub(crate) kind: hw_defs::mlx5::CapabilityType,
    pub(crate) current: Vec<u8>,
    pub(crate) maximum: Vec<u8>,
}

/// Of an mthca or mlx4 card. A reply that the card does not give is empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct HcrReplies {
    pub(crate) firmware: Vec<u8>,
    pub(crate) limits: Vec<u8>,
    pub(crate) adapter: Vec<u8>,
    /// mthca: to QUERY_DDR or ENABLE_LAM.
    pub(crate) memory: Vec<u8>,
    /// mlx4: to QUERY_PORT, of the first port.
    pub(crate) port: Vec<u8>,
    /// To SET_ICM_SIZE.
    pub(crate) aux_pages: Option<u64>,
}
