//! The statuses of all families, by kind.

use hw_defs::adapters::Family;
use hw_defs::{hcr, mlx5};

/// What a status says about where to look. The families number these alike, but not all.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Complaint {
    Internal,
    Unsupported,
    Input,
    State,
    Object,
    Exhausted,
    Flash,
    CardMemory,
    Icm,
    Other,
}

impl Complaint {
    pub(crate) fn of(family: Family, status: u8) -> Self {
        use hcr::Status as Old;
        use mlx5::Status as New;
        match family {
            Family::Mlx5 => match New(status) {
                New::INT_ERR => Self::Internal,
                New::BAD_OP_ERR => Self::Unsupported,
                New::BAD_PARAM_ERR | New::BAD_INP_LEN_ERR | New::BAD_OUTP_LEN_ERR => Self::Input,
                New::BAD_SYS_STATE_ERR | New::NOT_READY => Self::State,
                New::BAD_RES_ERR
                | New::RES_BUSY
                | New::BAD_RES_STATE_ERR
                | New::IX_ERR
                | New::BAD_QP_STATE_ERR => Self::Object,
                New::LIM_ERR | New::NO_RES_ERR => Self::Exhausted,
                _ => Self::Other,
            },
            Family::Mthca | Family::Mlx4 => match Old(status) {
                Old::INTERNAL_ERR => Self::Internal,
                Old::BAD_OP | Old::MULTI_FUNC_REQ => Self::Unsupported,
                Old::BAD_PARAM | Old::BAD_SEG_PARAM | Old::BAD_SIZE => Self::Input,
                Old::BAD_SYS_STATE => Self::State,
                Old::BAD_RESOURCE
                | Old::RESOURCE_BUSY
                | Old::BAD_RES_STATE
                | Old::BAD_INDEX
                | Old::BAD_QP_STATE
                | Old::REG_BOUND => Self::Object,
                Old::EXCEED_LIM => Self::Exhausted,
                Old::BAD_NVMEM => Self::Flash,
                Old::DDR_MEM_ERR => Self::CardMemory,
                Old::ICM_ERROR => Self::Icm,
                _ => Self::Other,
            },
        }
    }
}
