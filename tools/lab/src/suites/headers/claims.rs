//! What `hw-defs` says of mlx5, each number beside the C expression that must equal it.

use anyhow::{Context, Result};
use hw_defs::mlx5::*;
use hw_defs::{Field, Layout};

pub(super) struct Claim {
    /// What it is about, starting with the item's name in `hw-defs`.
    pub(super) subject: String,
    pub(super) ours: u64,
    pub(super) linux: String,
}

impl Claim {
    fn new(subject: impl Into<String>, ours: u64, linux: impl Into<String>) -> Self {
        Self { subject: subject.into(), ours, linux: linux.into() }
    }
}

/// What Linux has only in its driver's code, as bare shifts or private names, or not at all.
pub(super) const NOT_IN_HEADERS: &[&str] = &[
    "CAP_MODIFIER_TYPE",
    "CQE_QPN",
    "CQE_SOLICITED",
    "CQE_WQE_OPCODE",
    "CQ_DOORBELL_INDEX",
    "CQ_DOORBELL_NUMBER",
    "CQ_RECORD_CONSUMER",
    "DeliveryStatus",
    "EQ_DOORBELL_INDEX",
    "EQ_DOORBELL_NUMBER",
    "FIRST_EVENT_MASK",
    "HOST_IS_BIG_ENDIAN",
    "NIC_STATE",
    "PAGE_REQUEST_EMBEDDED_CPU",
    "QP_RECORD_SEND",
    "VERSION_MAJOR",
    "VERSION_MINOR",
    "VERSION_SUBMINOR",
    "WQE_DOORBELL",
    "reg_host_endianness",
];

pub(super) fn all() -> Result<Vec<Claim>> {
    let mut claims = Vec::new();
    for layout in LAYOUTS {
        claims.extend(of_layout(layout)?);
    }
    claims.extend(enumerations().into_iter().chain(parts_of_words()).chain(constants()));
    Ok(claims)
}

/// The size of `layout`, and the offset and width of each field.
pub(super) fn of_layout(layout: &Layout) -> Result<Vec<Claim>> {
    let name = layout.name;
    let (_, tag) = layout.source.split_once(':').with_context(|| format!("{name}: no source"))?;
    // mlx5_ifc.h spends a byte on each bit.
    let bits = if tag.starts_with("mlx5_ifc_") { 1 } else { 8 };
    let size = layout.bytes * 8;
    let whole = format!("{bits} * sizeof(struct {tag})");
    let mut claims = vec![Claim::new(format!("{name} size in bits"), size as u64, whole)];
    for (field, Field { offset, width }) in layout.fields {
        let member = field.to_lowercase();
        // A trailing array is defined by its first element.
        let element = if *offset == size { "[0]" } else { "" };
        claims.push(Claim::new(
            format!("{name} {field} offset"),
            *offset as u64,
            format!("{bits} * offsetof(struct {tag}, {member})"),
        ));
        claims.push(Claim::new(
            format!("{name} {field} width"),
            *width as u64,
            format!("{bits} * sizeof(((struct {tag} *)0)->{member}{element})"),
        ));
    }
    Ok(claims)
}

fn enumerations() -> Vec<Claim> {
    let mut claims = Vec::new();
    macro_rules! values {
        ($($type:ident: $linux:expr;)*) => {$(
            for (value, name, _) in $type::KNOWN {
                let subject = format!("{} {name}", stringify!($type));
                claims.push(Claim::new(subject, value.0.into(), $linux(name)));
            }
        )*};
    }
    let prefixed = |prefix| move |name| format!("MLX5_{prefix}_{name}");
    values! {
        Opcode: opcode_name;
        Status: prefixed("CMD_STAT");
        HealthSyndrome: prefixed("INITIAL_SEG_HEALTH_SYNDROME");
        EventType: prefixed("EVENT_TYPE");
        CapabilityType: prefixed("CAP");
        Register: prefixed("REG");
        WqeOpcode: prefixed("OPCODE");
        CqeOpcode: prefixed("CQE");
        CqeSyndrome: prefixed("CQE_SYNDROME");
        PageStage: prefixed("QUERY_PAGES_IN_OP_MOD");
        PageOperation: page_operation_name;
        TeardownProfile: prefixed("TEARDOWN_HCA_IN_PROFILE");
        RegisterMethod: prefixed("ACCESS_REGISTER_IN_OP_MOD");
        PortType: prefixed("CAP_PORT_TYPE");
        UmrFence: prefixed("CAP_UMR_FENCE");
        AccessMode: prefixed("MKC_ACCESS_MODE");
        ServiceType: prefixed("QP_ST");
        FenceMode: |name| format!("MLX5_FENCE_MODE_{name} >> 5");
    }
    // `database.rs` has it.
    claims.retain(|claim| claim.subject != "Register MGIR");
    claims
}

fn opcode_name(name: &str) -> String {
    match name {
        "TO_ERR_QP" => "MLX5_CMD_OP_2ERR_QP".to_owned(),
        "TO_RST_QP" => "MLX5_CMD_OP_2RST_QP".to_owned(),
        "QUERY_VUID" => "MLX5_CMD_OPCODE_QUERY_VUID".to_owned(),
        _ => format!("MLX5_CMD_OP_{name}"),
    }
}

fn page_operation_name(name: &str) -> String {
    let name = match name {
        "CANT_GIVE" => "ALLOCATION_FAIL",
        "GIVE" => "ALLOCATION_SUCCESS",
        _ => "HCA_RETURN_PAGES",
    };
    format!("MLX5_MANAGE_PAGES_IN_OP_MOD_{name}")
}

/// Fields that Linux reaches by mask: the bits of each within its member.
fn parts_of_words() -> Vec<Claim> {
    let mask = |part: Field, member: Field| {
        let mut buffer = [0; 64];
        part.set(&mut buffer, u64::MAX);
        member.get(&buffer)
    };
    macro_rules! masks {
        ($($part:ident in $member:expr => $linux:expr;)*) => {
            vec![$(Claim::new(concat!(stringify!($part), " mask"), mask($part, $member), $linux)),*]
        };
    }
    // The bits of `op_own` that change what an accessor returns.
    let read_by = |accessor: &str| {
        let bit = |n| format!("!!{accessor}(&(struct mlx5_cqe64){{ .op_own = 1 << {n} }}) << {n}");
        (0..8).map(bit).collect::<Vec<_>>().join(" | ")
    };
    let fences = FenceMode::KNOWN.iter().map(|(_, name, _)| format!("MLX5_FENCE_MODE_{name}"));
    let mut claims = masks! {
        CAP_MODIFIER_CURRENT in query_hca_cap_in::OP_MOD => "HCA_CAP_OPMOD_GET_CUR";
        WQE_INDEX in wqe_ctrl_seg::OPMOD_IDX_OPCODE => "MLX5_WQE_CTRL_WQE_INDEX_MASK";
        WQE_OPCODE in wqe_ctrl_seg::OPMOD_IDX_OPCODE => "MLX5_WQE_CTRL_OPCODE_MASK";
        WQE_QPN in wqe_ctrl_seg::QPN_DS => "MLX5_WQE_CTRL_QPN_MASK";
        WQE_SEGMENTS in wqe_ctrl_seg::QPN_DS => "MLX5_WQE_CTRL_DS_MASK";
        WQE_FENCE in wqe_ctrl_seg::FM_CE_SE => fences.collect::<Vec<_>>().join(" | ");
        WQE_SIGNALED in wqe_ctrl_seg::FM_CE_SE => "MLX5_WQE_CTRL_CQ_UPDATE";
        WQE_DATA_IS_INLINE in wqe_data_seg::BYTE_COUNT => "MLX5_INLINE_SEG";
        UMR_INLINE in wqe_umr_ctrl_seg::FLAGS => "MLX5_UMR_INLINE";
        UMR_CHECK_FREE in wqe_umr_ctrl_seg::FLAGS => "MLX5_UMR_CHECK_FREE";
        UMR_CHECK_NOT_FREE in wqe_umr_ctrl_seg::FLAGS => "MLX5_UMR_CHECK_NOT_FREE";
        UMR_OFFSET_ENABLED in wqe_umr_ctrl_seg::FLAGS => "MLX5_UMR_TRANSLATION_OFFSET_EN";
        WQE_DATA_BYTES in wqe_data_seg::BYTE_COUNT => "MLX5_INLINE_SEG - 1";
        CQ_DOORBELL_SOLICITED in Field::new(0, 32) => "MLX5_CQ_DB_REQ_NOT_SOL";
        CQE_OPCODE in cqe64::OP_OWN => read_by("get_cqe_opcode");
        CQE_FORMAT in cqe64::OP_OWN => read_by("mlx5_get_cqe_format");
        CQE_OWNER in cqe64::OP_OWN => "MLX5_CQE_OWNER_MASK";
    };
    claims.push(Claim::new(
        "CQE_SYNDROMES offset of the syndrome",
        CQE_SYNDROMES.at(cqe_error_syndrome::SYNDROME).offset as u64,
        "8 * offsetof(struct mlx5_err_cqe, syndrome)",
    ));
    claims
}

fn constants() -> Vec<Claim> {
    macro_rules! constants {
        ($($ours:expr => $linux:ident;)*) => {
            vec![$(Claim::new(stringify!($ours), $ours as u64, stringify!($linux))),*]
        };
    }
    constants! {
        PAGE_SHIFT => MLX5_ADAPTER_PAGE_SHIFT;
        MAX_COMMANDS => MLX5_MAX_COMMANDS;
        CMD_TYPE_PCI => MLX5_PCI_CMD_XPORT;
        MAILBOX_DATA_BYTES => MLX5_CMD_DATA_BLOCK_SIZE;
        FW_RESET_SUPPORTED_OFFSET => MLX5_FW_RESET_SUPPORTED_OFFSET;
        PTYS_IB => MLX5_PTYS_IB;
        PTYS_EN => MLX5_PTYS_EN;
        SPARE_EQES => MLX5_NUM_SPARE_EQE;
        UAR_CQ_ARM => MLX5_CQ_DOORBELL;
        UAR_SEND_DOORBELL => MLX5_BF_OFFSET;
        NIC_INTERFACE_FULL_DRIVER => MLX5_INITIAL_SEG_NIC_INTERFACE_FULL_DRIVER;
        NIC_INTERFACE_DISABLED => MLX5_INITIAL_SEG_NIC_INTERFACE_DISABLED;
        NIC_INTERFACE_SW_RESET => MLX5_INITIAL_SEG_NIC_INTERFACE_SW_RESET;
        QUERY_PAGES_BOOT => MLX5_QUERY_PAGES_IN_OP_MOD_BOOT_PAGES;
        QUERY_PAGES_INIT => MLX5_QUERY_PAGES_IN_OP_MOD_INIT_PAGES;
        QUERY_PAGES_REGULAR => MLX5_QUERY_PAGES_IN_OP_MOD_REGULAR_PAGES;
        MANAGE_PAGES_CANNOT_GIVE => MLX5_MANAGE_PAGES_IN_OP_MOD_ALLOCATION_FAIL;
        MANAGE_PAGES_GIVE => MLX5_MANAGE_PAGES_IN_OP_MOD_ALLOCATION_SUCCESS;
        MANAGE_PAGES_TAKE => MLX5_MANAGE_PAGES_IN_OP_MOD_HCA_RETURN_PAGES;
        TEARDOWN_GRACEFUL => MLX5_TEARDOWN_HCA_IN_PROFILE_GRACEFUL_CLOSE;
        TEARDOWN_FORCE => MLX5_TEARDOWN_HCA_IN_PROFILE_FORCE_CLOSE;
        TEARDOWN_PREPARE_FAST => MLX5_TEARDOWN_HCA_IN_PROFILE_PREPARE_FAST_TEARDOWN;
        QUEUE_ARMED => MLX5_EQC_ST_ARMED;
        QUEUE_FIRED => MLX5_EQC_ST_FIRED;
        EQ_WRITE_FAILURE => MLX5_EQC_STATUS_EQ_WRITE_FAILURE;
        CQ_OVERFLOW => MLX5_CQC_STATUS_CQ_OVERFLOW;
        CQ_ERROR_OVERRUN => MLX5_CQ_ERROR_SYNDROME_CQ_OVERRUN;
        ACCESS_REG_WRITE => MLX5_ACCESS_REGISTER_IN_OP_MOD_WRITE;
        ACCESS_REG_READ => MLX5_ACCESS_REGISTER_IN_OP_MOD_READ;
        PORT_TYPE_IB => MLX5_CAP_PORT_TYPE_IB;
        PORT_TYPE_ETHERNET => MLX5_CAP_PORT_TYPE_ETH;
        UMR_FENCE_STRONG => MLX5_CAP_UMR_FENCE_STRONG;
        UMR_FENCE_SMALL => MLX5_CAP_UMR_FENCE_SMALL;
        UMR_FENCE_NONE => MLX5_CAP_UMR_FENCE_NONE;
        ACCESS_MODE_PA => MLX5_MKC_ACCESS_MODE_PA;
        ACCESS_MODE_MTT => MLX5_MKC_ACCESS_MODE_MTT;
        QP_SERVICE_RC => MLX5_QP_ST_RC;
        QP_SERVICE_UMR => MLX5_QP_ST_REG_UMR;
        QP_PM_MIGRATED => MLX5_QP_PM_MIGRATED;
        QP_NO_RECEIVE_QUEUE => MLX5_ZERO_LEN_RQ;
        QP_SHARED_RECEIVE_QUEUE => MLX5_SRQ_RQ;
        RMP_READY => MLX5_RMPC_STATE_RDY;
        MIN_PKEY_TABLE_SIZE => MLX5_MIN_PKEY_TABLE_SIZE;
        TIMESTAMP_DEFAULT => MLX5_TIMESTAMP_FORMAT_DEFAULT;
        WQE_BLOCK_BYTES => MLX5_SEND_WQE_BB;
        WQE_SEGMENT_BYTES => MLX5_SEND_WQE_DS;
        mkey_mask::LEN => MLX5_MKEY_MASK_LEN;
        mkey_mask::PAGE_SIZE => MLX5_MKEY_MASK_PAGE_SIZE;
        mkey_mask::START_ADDR => MLX5_MKEY_MASK_START_ADDR;
        mkey_mask::PD => MLX5_MKEY_MASK_PD;
        mkey_mask::EN_RINVAL => MLX5_MKEY_MASK_EN_RINVAL;
        mkey_mask::KEY => MLX5_MKEY_MASK_KEY;
        mkey_mask::QPN => MLX5_MKEY_MASK_QPN;
        mkey_mask::LR => MLX5_MKEY_MASK_LR;
        mkey_mask::LW => MLX5_MKEY_MASK_LW;
        mkey_mask::RR => MLX5_MKEY_MASK_RR;
        mkey_mask::RW => MLX5_MKEY_MASK_RW;
        mkey_mask::A => MLX5_MKEY_MASK_A;
        mkey_mask::SMALL_FENCE => MLX5_MKEY_MASK_SMALL_FENCE;
        mkey_mask::FREE => MLX5_MKEY_MASK_FREE;
    }
}
