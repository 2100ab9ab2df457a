//! Why an IOMMU refused a request.

/// The reasons of Intel VT-d, AMD-Vi and Arm's SMMU for a DMA fault, by what they point at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DmaReason {
    /// The IOMMU has no entry for the requester.
    NotAttached,
    AddressTooWide,
    NotMapped,
    /// Intel's legacy mode does not tell a page that is not mapped from one that lacks the right.
    NotWritable,
    NotReadable,
    Permission,
    BadTables,
    /// A request of Address Translation Services, or of another type that is not enabled.
    Ats,
    Pasid,
    InterruptRange,
}

impl DmaReason {
    /// From `dma_remap_fault_reasons` and `dma_remap_sm_fault_reasons` in Linux's `dmar.c`.
    pub(crate) fn of_intel(reason: u8) -> Option<Self> {
        Some(match reason {
            0x01 | 0x02 | 0x39 | 0x41 | 0x51 | 0x59 => Self::NotAttached,
            0x04 | 0x74 | 0x80 | 0x83 | 0x84 => Self::AddressTooWide,
            0x05 => Self::NotWritable,
            0x06 => Self::NotReadable,
            0x71 | 0x79 => Self::NotMapped,
            0x75..=0x77 | 0x81 | 0x82 | 0x85 | 0x86 => Self::Permission,
            0x03 | 0x07..=0x0c | 0x30 | 0x38 | 0x3a | 0x40 | 0x42 | 0x43 | 0x48 | 0x50 | 0x52 => {
                Self::BadTables
            }
            0x58 | 0x5a | 0x5b | 0x70 | 0x72 | 0x73 | 0x78 | 0x7a..=0x7c | 0x90 => Self::BadTables,
            0x0d | 0x32 | 0x44 | 0x47 => Self::Ats,
            0x31 | 0x45 | 0x46 | 0x5c | 0x5d => Self::Pasid,
            0x87 => Self::InterruptRange,
            _ => return None,
        })
    }

    /// From the event numbers of the SMMUv3 architecture.
    pub(crate) fn of_smmu(event: u8) -> Option<Self> {
        Some(match event {
            0x02 | 0x04 | 0x06 => Self::NotAttached,
            0x03 | 0x09..=0x0b => Self::BadTables,
            0x05 | 0x07 => Self::Ats,
            0x08 => Self::Pasid,
            0x10 => Self::NotMapped,
            0x11 => Self::AddressTooWide,
            0x12 | 0x13 => Self::Permission,
            _ => return None,
        })
    }
}

/// Why interrupt remapping refused a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RemapReason {
    MalformedMessage,
    IndexTooLarge,
    EntryAbsent,
    BadTable,
    CompatibilityFormat,
    WrongRequester,
}

impl RemapReason {
    /// From `irq_remap_fault_reasons` in Linux's `dmar.c`.
    pub(crate) fn of_intel(reason: u8) -> Option<Self> {
        Some(match reason {
            0x20 => Self::MalformedMessage,
            0x21 => Self::IndexTooLarge,
            0x22 => Self::EntryAbsent,
            0x23 | 0x24 => Self::BadTable,
            0x25 => Self::CompatibilityFormat,
            0x26 => Self::WrongRequester,
            _ => return None,
        })
    }
}
