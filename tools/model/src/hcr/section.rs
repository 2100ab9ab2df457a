//! The `[mthca]` and `[mlx4]` sections of a card file: firmware's replies, field by field.

use hw_defs::hcr::{Limits, PAGE_BYTES, QueryAdapter, QueryFw, limits, query_adapter, query_fw};
use hw_defs::{Layout, Structure};
use serde::{Deserialize, Serialize};

use crate::Card;
use crate::card::{Fields, Flaw, lay_out, require};

/// What an InfiniHost, or a ConnectX up to ConnectX-3, says of itself.
///
/// Any value that fits its field is accepted, however absurd: drivers are tested against such.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Section {
    /// Auxiliary pages that SET_ICM_SIZE asks for beyond eight bytes for each page of ICM.
    pub(crate) aux_base_pages: u64,
    /// The reply to QUERY_FW, without the version.
    pub(crate) query_fw: Fields,
    /// The reply to QUERY_DEV_LIM or QUERY_DEV_CAP.
    pub limits: Fields,
    /// The reply to QUERY_ADAPTER, without the board id.
    pub(crate) query_adapter: Fields,
    /// mthca: the reply to QUERY_DDR or ENABLE_LAM. Empty if the card has no memory.
    #[serde(skip_serializing_if = "Fields::is_empty")]
    pub(crate) query_ddr: Fields,
    /// mlx4: the reply to QUERY_PORT, for every port.
    #[serde(skip_serializing_if = "Fields::is_empty")]
    pub(crate) query_port: Fields,
}

impl Section {
    /// The auxiliary pages that so much ICM takes, beside the card's `aux_base_pages`.
    pub fn aux_pages_for_tables(icm_bytes: u64) -> u64 {
        /// One page table entry.
        const BYTES_PER_PAGE: u64 = 8;
        (icm_bytes.div_ceil(PAGE_BYTES) * BYTES_PER_PAGE).div_ceil(PAGE_BYTES)
    }
}

/// The reply that the card file has under `[table]`.
pub(crate) fn encode<T: Structure>(
    table: &str,
    fields: &Fields,
    layouts: &[Layout],
) -> Result<T, Flaw> {
    let mut reply = T::new_zeroed();
    lay_out(reply.as_mut_bytes(), table, fields, layouts).map(|()| reply)
}

/// The replies that both families give, which also set how the model behaves.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub(crate) query_fw: QueryFw,
    pub(crate) limits: Limits,
    pub(crate) query_adapter: QueryAdapter,
    pub(crate) aux_base_pages: u64,
    pub(crate) device_id: u16,
    pub(crate) vectors: u32,
}

impl Identity {
    /// The layouts are the family's additions to QUERY_FW and to the limits.
    pub(crate) fn new(
        card: &Card,
        section: &Section,
        [own_fw, own_limits]: [Layout; 2],
    ) -> Result<Self, Flaw> {
        let family = card.family;
        for part in ["major", "minor", "subminor"] {
            let (key, rule) =
                (format!("{family}.query_fw.{part}"), "comes from `firmware`; remove it");
            require(!section.query_fw.contains_key(part), &key, rule)?;
        }
        let table = |name| format!("{family}.{name}");
        let mut query_fw: QueryFw =
            encode(&table("query_fw"), &section.query_fw, &[query_fw::LAYOUT, own_fw])?;
        query_fw.set_major(card.firmware.major);
        query_fw.set_minor(card.firmware.minor);
        query_fw.set_subminor(card.firmware.sub);

        let mut query_adapter: QueryAdapter =
            encode(&table("query_adapter"), &section.query_adapter, &[query_adapter::LAYOUT])?;
        let board_id = query_adapter.board_id_mut();
        board_id.iter_mut().zip(card.psid.bytes()).for_each(|(stored, byte)| *stored = byte);
        board_id.chunks_mut(4).for_each(<[u8]>::reverse);

        Ok(Self {
            query_fw,
            limits: encode(&table("limits"), &section.limits, &[limits::LAYOUT, own_limits])?,
            query_adapter,
            aux_base_pages: section.aux_base_pages,
            device_id: card.pci.device_id,
            vectors: card.pci.msix.vectors,
        })
    }
}

/// Two to the `log`, as far as that fits.
pub(crate) fn power_of_two(log: impl Into<u64>) -> u64 {
    1 << log.into().min(63)
}
