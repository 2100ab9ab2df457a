//! Current and maximum capabilities, and the commands that read and set them.

use hw_defs::mlx5::{
    CAP_MODIFIER_CURRENT, CapabilityType, PAGE_SHIFT, QueryHcaCapIn, cmd_hca_cap, cmd_hca_cap_2,
    query_hca_cap_in, query_hca_cap_out, roce_cap, set_hca_cap_in,
};
use hw_defs::{Field, Layout, Structure};

use super::refusal::{Outcome, parameter};
use super::section::CapabilityTables;
use super::{copy_what_fits, put};
use crate::card::{Flaw, lay_out, require};
use crate::number::nearest;

/// The largest host page that Linux has, 256 KiB.
const LARGEST_UAR_SHIFT: u64 = 18;

/// A group that the model keeps.
struct Group {
    name: &'static str,
    kind: CapabilityType,
    layout: Layout,
    /// The general capability that announces it.
    announced_by: Option<Field>,
    /// What Linux's `set_hca_cap` changes. Firmware ignores changes to the rest.
    writable: &'static [Field],
}

const GENERAL: usize = 0;
const ROCE: usize = 2;
const GROUPS: [Group; 3] = [
    Group {
        name: "general",
        kind: CapabilityType::GENERAL,
        layout: cmd_hca_cap::LAYOUT,
        announced_by: None,
        writable: &[
            cmd_hca_cap::PKEY_TABLE_SIZE,
            cmd_hca_cap::LOG_MAX_QP,
            cmd_hca_cap::CMDIF_CHECKSUM,
            cmd_hca_cap::UAR_4K,
            cmd_hca_cap::CACHE_LINE_128BYTE,
            cmd_hca_cap::RELEASE_ALL_PAGES,
            cmd_hca_cap::MKEY_BY_NAME,
        ],
    },
    Group {
        name: "general_2",
        kind: CapabilityType::GENERAL_2,
        layout: cmd_hca_cap_2::LAYOUT,
        announced_by: Some(cmd_hca_cap::HCA_CAP_2),
        writable: &[cmd_hca_cap_2::SW_VHCA_ID_VALID],
    },
    Group {
        name: "roce",
        kind: CapabilityType::ROCE,
        layout: roce_cap::LAYOUT,
        announced_by: Some(cmd_hca_cap::ROCE),
        writable: &[],
    },
];

/// One block for each of [`GROUPS`], which are all of a size.
type Blocks = [[u8; cmd_hca_cap::BYTES]; GROUPS.len()];

#[derive(Clone)]
pub(super) struct Capabilities {
    current: Blocks,
    maximum: Blocks,
}

impl Capabilities {
    pub fn new(current: &CapabilityTables, maximum: &CapabilityTables) -> Result<Self, Flaw> {
        let current = overlay([[0; _]; _], "mlx5.capabilities", current)?;
        let capabilities = Self { current, maximum: overlay(current, "mlx5.maximum", maximum)? };
        require(
            capabilities.uar_shift() <= LARGEST_UAR_SHIFT,
            "mlx5.capabilities.general.log_uar_page_sz",
            format_args!("must be at most {}", LARGEST_UAR_SHIFT - u64::from(PAGE_SHIFT)),
        )?;
        Ok(capabilities)
    }

    /// A current general capability.
    #[inline]
    pub fn get(&self, field: Field) -> u64 {
        field.get(&self.current[GENERAL])
    }

    #[inline]
    pub fn has(&self, field: Field) -> bool {
        self.get(field) != 0
    }

    /// The number whose logarithm a current general capability is.
    #[inline]
    pub fn power(&self, field: Field) -> u64 {
        1 << self.get(field).min(63)
    }

    pub fn has_roce(&self, field: Field) -> bool {
        self.has(cmd_hca_cap::ROCE) && field.is_set(&self.current[ROCE])
    }

    /// Log of the size of a doorbell page.
    pub fn uar_shift(&self) -> u64 {
        u64::from(PAGE_SHIFT) + self.get(cmd_hca_cap::LOG_UAR_PAGE_SZ)
    }

    /// A group that the model does not keep reads as zero: the card has none of its features.
    pub fn query(&self, input: &[u8], output: &mut [u8]) -> Outcome {
        parameter(!query_hca_cap_in::OTHER_FUNCTION.is_set(input), "no other function exists")?;
        let blocks = if CAP_MODIFIER_CURRENT.is_set(input) { &self.current } else { &self.maximum };
        if let Some(group) = self.group(input)? {
            put(query_hca_cap_out::CAPABILITY, output, &blocks[group]);
        }
        Ok(())
    }

    pub fn set(&mut self, input: &[u8]) -> Outcome {
        parameter(!set_hca_cap_in::OTHER_FUNCTION.is_set(input), "no other function exists")?;
        let group = self.group(input)?;
        let Some(group) = group else { return parameter(false, "that group cannot be set") };
        let mut whole = [0; set_hca_cap_in::BYTES];
        copy_what_fits(&mut whole, input);
        let wanted = set_hca_cap_in::CAPABILITY.bytes(&whole);
        let mut block = self.current[group];
        for field in GROUPS[group].writable {
            let value = field.get(wanted);
            // Linux writes back the current value of all that it leaves alone.
            let is_allowed = value <= field.get(&self.maximum[group]) || value == field.get(&block);
            parameter(is_allowed, "a value is above its maximum")?;
            field.set(&mut block, value);
        }
        if group == GENERAL {
            set_uar_page_size(&mut block, cmd_hca_cap::LOG_UAR_PAGE_SZ.get(wanted))?;
        }
        self.current[group] = block;
        Ok(())
    }

    /// The group that a command's modifier names, if the model keeps it.
    fn group(&self, input: &[u8]) -> Outcome<Option<usize>> {
        // SET_HCA_CAP starts as QUERY_HCA_CAP does.
        let kind = QueryHcaCapIn::copied_from(input).cap_type();
        let group = GROUPS.iter().position(|group| group.kind == kind);
        let announcement = group.and_then(|group| GROUPS[group].announced_by);
        let announced = announcement.is_none_or(|field| field.is_set(&self.maximum[GENERAL]));
        parameter(announced, "the card does not announce that group")?;
        Ok(group)
    }
}

/// Linux and rdma-core set this from the host's page size, without a look at the maximum.
fn set_uar_page_size(general: &mut [u8], log_pages: u64) -> Outcome {
    parameter(u64::from(PAGE_SHIFT) + log_pages <= LARGEST_UAR_SHIFT, "the UAR page is too large")?;
    cmd_hca_cap::LOG_UAR_PAGE_SZ.set(general, log_pages);
    if cmd_hca_cap::UAR_4K.is_set(general) {
        cmd_hca_cap::NUM_OF_UARS_PER_PAGE.set(general, 1 << log_pages);
    }
    Ok(())
}

/// `blocks`, with the values that the card file has under `[table]`.
fn overlay(mut blocks: Blocks, table: &str, groups: &CapabilityTables) -> Result<Blocks, Flaw> {
    for (name, fields) in groups {
        let (key, known) = (format!("{table}.{name}"), GROUPS.map(|group| group.name));
        let index = known.iter().position(|known| known == name);
        let index = index.ok_or_else(|| Flaw::unknown(&key, nearest(name, known)))?;
        lay_out(&mut blocks[index], &key, fields, &[GROUPS[index].layout])?;
    }
    Ok(blocks)
}
