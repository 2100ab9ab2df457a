//! The faults of Intel VT-d, AMD-Vi and Arm's SMMU.

use super::{Hit, LogFormat, Scope};
use crate::observation::{DmaReason, Logged, RemapReason};
use crate::sources::kernel_log::event::LogEvent;

const ANY: Scope = Scope::Any;
/// Flags of an AMD-Vi event, from its specification.
const AMD_INTERRUPT: u16 = 0x008;
const AMD_PRESENT: u16 = 0x010;
const AMD_WRITE: u16 = 0x020;
const AMD_PERMISSION: u16 = 0x040;
const AMD_RESERVED_BITS: u16 = 0x080;
const AMD_TRANSLATION_REQUEST: u16 = 0x100;

#[rustfmt::skip]
pub(super) const FORMATS: &[LogFormat] = &[
    (ANY, r"\[dma (read|write)[\w\s]*\] request device \[(?:0x)?(?<requester>\w\w:(?:0x)?\w\w\.\d)\] (?:pasid \w+ )?fault addr {x}(?: (?:dmar: )?\[fault reason (\w+)\][a-z\s-]*)?", |hit| {
        dma_fault(Some(hit.word(1)? == "write"), hit.hex(3), intel_reason(hit, 4).and_then(DmaReason::of_intel))
    }),
    (ANY, r"intr-remap\]?:? request device \[\[?(?:0x)?(?<requester>\w\w:(?:0x)?\w\w\.\d)\] fault index \w+(?: (?:intr-remap: )?\[fault reason (\w+)\][a-z\s-]*)?", |hit| {
        Some(LogEvent::logged(Logged::InterruptBlocked(intel_reason(hit, 2).and_then(RemapReason::of_intel))))
    }),
    (ANY, r"\[fault reason (\w+)\]", |hit| {
        let reason = intel_reason(hit, 1)?;
        Some(LogEvent::FaultReason(DmaReason::of_intel(reason), RemapReason::of_intel(reason)))
    }),
    (ANY, r"event logged \[(io_page_fault|illegal_dev_table_entry|invalid_device_request|(?:dev|page)_tab_hardware_error) (?:device=(?:(?<device>{a})|(?<requester>\w\w:\w\w\.\d)) )?(?:(?:domain|pasid)=\w+ )?address={x}(?: flags={x})?", amd_event),
    (ANY, r"event logged \[\w+ device=(?:(?<device>{a})|(?<requester>\w\w:\w\w\.\d))[^\]]{0,100}\]?", |hit| hit.step(None, None)),
    (ANY, r"event: ([fc]_\w+) client: (?<device>{a})(?: sid: \w+ ssid: \w+)?(?: iova: {x})?", |hit| {
        dma_fault(None, hit.hex(3), smmu_reason(hit.word(1)?))
    }),
    (ANY, r"smmu\S*\s\S+ event 0x\w\w received", |_| Some(LogEvent::SmmuHeading)),
    (ANY, r"smmu\S*\s\S+: 0x([0-9a-f]{16})\b", |hit| Some(LogEvent::SmmuWord(hit.hex(1)?))),
    (ANY, r"unhandled context fault: fsr={x}, iova={x}, fsynr=\w+,(?: cbfrsynra=0x(?<stream>[0-9a-f]+))?", |hit| {
        dma_fault(None, hit.hex(2), hit.hex(1).and_then(smmu_v2_reason))
    }),
    (ANY, r"blocked unknown stream id 0x(?<stream>[0-9a-f]+)", |_| dma_fault(None, None, Some(DmaReason::NotAttached))),
];

fn dma_fault(
    write: Option<bool>,
    address: Option<u64>,
    reason: Option<DmaReason>,
) -> Option<LogEvent> {
    Some(LogEvent::logged(Logged::DmaFault { write, address, reason }))
}

/// Linux printed it in decimal before 5.14.
fn intel_reason(hit: &Hit<'_>, group: usize) -> Option<u8> {
    match hit.word(group)?.strip_prefix("0x") {
        Some(digits) => u8::from_str_radix(digits, 16).ok(),
        None => hit.number(group),
    }
}

fn amd_event(hit: &Hit<'_>) -> Option<LogEvent> {
    let flags: Option<u16> = hit.hex(5);
    let has = |flag| flags.is_some_and(|flags| flags & flag != 0);
    if has(AMD_INTERRUPT) {
        return Some(LogEvent::logged(Logged::InterruptBlocked(None)));
    }
    let reason = match hit.word(1)? {
        "invalid_device_request" => Some(DmaReason::Ats),
        "io_page_fault" if has(AMD_TRANSLATION_REQUEST) => Some(DmaReason::Ats),
        "io_page_fault" if has(AMD_RESERVED_BITS) => Some(DmaReason::BadTables),
        "io_page_fault" if has(AMD_PRESENT) && has(AMD_PERMISSION) => Some(DmaReason::Permission),
        "io_page_fault" => flags.filter(|_| !has(AMD_PRESENT)).map(|_| DmaReason::NotMapped),
        _ => Some(DmaReason::BadTables),
    };
    // The write flag is valid only for a page that is present, so its absence says nothing.
    dma_fault(has(AMD_WRITE).then_some(true), hit.hex(4), reason)
}

fn smmu_reason(event: &str) -> Option<DmaReason> {
    Some(match event {
        "c_bad_streamid" | "c_bad_ste" | "f_stream_disabled" => DmaReason::NotAttached,
        "f_ste_fetch" | "f_cd_fetch" | "c_bad_cd" | "f_walk_eabt" => DmaReason::BadTables,
        "f_bad_ats_treq" | "f_transl_forbidden" => DmaReason::Ats,
        "c_bad_substreamid" => DmaReason::Pasid,
        "f_translation" => DmaReason::NotMapped,
        "f_addr_size" => DmaReason::AddressTooWide,
        "f_access" | "f_permission" => DmaReason::Permission,
        _ => return None,
    })
}

/// By the bits of the fault status register, `ARM_SMMU_CB_FSR_*` in `arm-smmu.h`.
fn smmu_v2_reason(status: u32) -> Option<DmaReason> {
    use DmaReason::*;
    let bits =
        [(1, NotMapped), (2, Permission), (3, Permission), (4, BadTables), (7, AddressTooWide)];
    bits.into_iter().find(|(bit, _)| status & (1 << bit) != 0).map(|(_, reason)| reason)
}
