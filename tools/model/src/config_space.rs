//! PCI config space, laid out as the card file says.

use hw_defs::pci::{self, deposit, express, extract, header, msi, msix, power, vpd};

use crate::IrqMode;
use crate::card::{Capabilities, Pci};

/// 512 bytes, as a payload or read request code.
const SIZE_512: u32 = 2;

/// Bytes, and which of their bits the host may change.
pub(crate) struct ConfigSpace {
    bytes: Vec<u8>,
    writable: Vec<u8>,
    at_power_on: Vec<u8>,
    capabilities: Capabilities,
    bars: Vec<u16>,
}

impl ConfigSpace {
    pub(crate) fn new(card: &Pci) -> Self {
        let mut space = Self {
            bytes: vec![0; pci::CONFIG_BYTES],
            writable: vec![0; pci::CONFIG_BYTES],
            at_power_on: Vec::new(),
            capabilities: card.capabilities.clone(),
            bars: Vec::new(),
        };
        space.define_header(card);
        space.define_bars(card);
        space.link_capabilities();
        space.define_capabilities(card);
        space.at_power_on = space.bytes.clone();
        space
    }

    /// Reads any bytes. Past the end they are all ones.
    pub(crate) fn read(&self, offset: u64, data: &mut [u8]) {
        for (index, byte) in data.iter_mut().enumerate() {
            let at = usize::try_from(offset).ok().and_then(|offset| offset.checked_add(index));
            *byte = at.and_then(|at| self.bytes.get(at)).copied().unwrap_or(0xff);
        }
    }

    /// Writes the bits that allow it.
    pub(crate) fn write(&mut self, offset: u64, data: &[u8]) {
        let start = usize::try_from(offset).unwrap_or(usize::MAX);
        let targets = self.bytes.iter_mut().zip(&self.writable).skip(start);
        for ((byte, mask), new) in targets.zip(data) {
            *byte = *byte & !mask | new & mask;
        }
        if let Some(at) = self.capabilities.vpd.map(|at| at + vpd::ADDRESS)
            && (start..start.saturating_add(data.len())).contains(&usize::from(at + 1))
        {
            // The data is only an end tag, so every access is done at once.
            self.set(at, &(self.word(at) ^ vpd::ADDRESS_FLAG).to_le_bytes()[..2]);
        }
    }

    /// Returns everything to its value at power-on.
    pub(crate) fn wipe(&mut self) {
        self.bytes.clone_from(&self.at_power_on);
    }

    /// Whether every BAR has an address.
    pub(crate) fn bars_assigned(&self) -> bool {
        self.bars.iter().all(|&bar| {
            let bar = usize::from(bar)..usize::from(bar) + size_of::<u64>();
            self.bytes[bar.clone()] != self.at_power_on[bar]
        })
    }

    pub(crate) fn decodes_memory(&self) -> bool {
        let asleep = self.flag(self.capabilities.power, power::CONTROL, power::CONTROL_STATE);
        self.command(pci::COMMAND_MEMORY) && !asleep
    }

    pub(crate) fn is_bus_master(&self) -> bool {
        self.command(pci::COMMAND_MASTER)
    }

    pub(crate) fn intx_disabled(&self) -> bool {
        self.command(pci::COMMAND_INTX_DISABLE)
    }

    pub(crate) fn show_intx_level(&mut self, level: bool) {
        let interrupt = if level { pci::STATUS_INTERRUPT } else { 0 };
        let status = self.word(pci::STATUS) as u16 & !pci::STATUS_INTERRUPT | interrupt;
        self.set(pci::STATUS, &status.to_le_bytes());
    }

    pub(crate) fn irq_mode(&self) -> IrqMode {
        if self.flag(self.capabilities.msix, msix::FLAGS, msix::FLAGS_ENABLE) {
            IrqMode::Msix
        } else if self.flag(self.capabilities.msi, msi::FLAGS, msi::FLAGS_ENABLE) {
            IrqMode::Msi
        } else {
            IrqMode::Intx
        }
    }

    pub(crate) fn msix_masked(&self) -> bool {
        self.flag(self.capabilities.msix, msix::FLAGS, msix::FLAGS_MASK_ALL)
    }

    pub(crate) fn msi_vectors_enabled(&self) -> u32 {
        let flags = self.capabilities.msi.map_or(0, |at| self.word(at + msi::FLAGS));
        1 << extract(flags, msi::FLAGS_LOG_ENABLED)
    }

    pub(crate) fn payload_bytes(&self) -> u64 {
        self.size(express::DEVICE_CONTROL_PAYLOAD)
    }

    pub(crate) fn read_request_bytes(&self) -> u64 {
        self.size(express::DEVICE_CONTROL_READ_REQUEST)
    }

    pub(crate) fn flr_requested(&self) -> bool {
        self.flag(self.capabilities.express, express::DEVICE_CONTROL, express::DEVICE_CONTROL_FLR)
    }

    fn define_header(&mut self, card: &Pci) {
        let command = pci::COMMAND_MEMORY
            | pci::COMMAND_MASTER
            | pci::COMMAND_INTX_DISABLE
            | header::COMMAND_ERROR_REPORTING;
        let class = deposit(card.class, header::CLASS) | u32::from(card.revision);
        self.define16(pci::VENDOR_ID, card.vendor_id.into(), 0);
        self.define16(pci::DEVICE_ID, card.device_id.into(), 0);
        self.define16(pci::COMMAND, 0, command.into());
        self.define16(pci::STATUS, pci::STATUS_CAPABILITY_LIST.into(), 0);
        self.set(pci::CLASS_REVISION, &class.to_le_bytes());
        self.allow(header::CACHE_LINE_SIZE, &[0xff]);
        let subsystem_vendor_id = card.subsystem_vendor_id.unwrap_or(card.vendor_id);
        self.define16(header::SUBSYSTEM_VENDOR_ID, subsystem_vendor_id.into(), 0);
        self.define16(header::SUBSYSTEM_ID, card.subsystem_id.into(), 0);
        self.allow(header::INTERRUPT_LINE, &[0xff]);
        self.set(pci::INTERRUPT_PIN, &[card.intx.into()]);
    }

    /// Every BAR is 64 bits wide. Of several, the first holds registers and is not prefetchable.
    fn define_bars(&mut self, card: &Pci) {
        for bar in (0..pci::BAR_COUNT).filter(|bar| card.bar_bytes(*bar) != 0) {
            let at = pci::BAR0 + u16::from(bar) * size_of::<u32>() as u16;
            let prefetchable = bar != 0 || card.bar2_bytes == 0;
            let flags =
                header::BAR_64_BIT | if prefetchable { header::BAR_PREFETCHABLE } else { 0 };
            self.set(at, &flags.to_le_bytes());
            self.allow(at, &card.bar_bytes(bar).wrapping_neg().to_le_bytes());
            self.bars.push(at);
        }
    }

    fn link_capabilities(&mut self) {
        let (mut next, mut next_extended) = (0, 0);
        let mut placed = self.capabilities.placed();
        placed.sort_by_key(|capability| std::cmp::Reverse(capability.offset));
        for capability in placed {
            if capability.is_extended {
                let first_word = u32::from(capability.id)
                    | deposit(1, header::EXTENDED_VERSION)
                    | deposit(next_extended, header::EXTENDED_NEXT);
                self.set(capability.offset, &first_word.to_le_bytes());
                next_extended = capability.offset.into();
            } else {
                self.set(capability.offset, &[capability.id as u8, next]);
                next = capability.offset as u8;
            }
        }
        self.set(pci::CAPABILITY_LIST, &[next]);
        if next_extended as usize > pci::LEGACY_CONFIG_BYTES {
            // The list must start at its fixed place, if only with an empty entry.
            let first_word = deposit(next_extended, header::EXTENDED_NEXT);
            self.set(pci::LEGACY_CONFIG_BYTES as u16, &first_word.to_le_bytes());
        }
    }

    fn define_capabilities(&mut self, card: &Pci) {
        let places = &card.capabilities;
        if let Some(at) = places.power {
            const VERSION: u32 = 3;
            self.define16(at + power::CAPABILITIES, VERSION, 0);
            self.define16(at + power::CONTROL, power::CONTROL_NO_SOFT_RESET, power::CONTROL_STATE);
        }
        if let Some(at) = places.vpd {
            self.define16(at + vpd::ADDRESS, 0, u16::MAX.into());
            self.set(at + vpd::DATA, &vpd::END_TAG.to_le_bytes());
        }
        if let Some(at) = places.vendor {
            const LENGTH: u16 = 2;
            self.set(at + LENGTH, &[Capabilities::VENDOR_BYTES as u8]);
        }
        if let Some(at) = places.msi {
            let log_vectors = card.vectors(IrqMode::Msi).ilog2();
            let flags = msi::FLAGS_64_BIT | deposit(log_vectors, msi::FLAGS_LOG_CAPABLE);
            self.define16(at + msi::FLAGS, flags, msi::FLAGS_ENABLE | msi::FLAGS_LOG_ENABLED);
            self.allow(at + msi::ADDRESS, &u64::MAX.to_le_bytes());
            self.allow(at + msi::DATA, &u16::MAX.to_le_bytes());
        }
        if let Some(at) = places.msix {
            let size = deposit(card.msix.vectors.saturating_sub(1), msix::FLAGS_TABLE_SIZE);
            self.define16(at + msix::FLAGS, size, msix::FLAGS_ENABLE | msix::FLAGS_MASK_ALL);
            self.set(at + msix::TABLE, &card.msix.table.to_le_bytes());
            self.set(at + msix::PENDING, &card.msix.pending.to_le_bytes());
        }
        if let Some(at) = places.express {
            self.define_express(at, card);
        }
    }

    fn define_express(&mut self, at: u16, card: &Pci) {
        let (flr_capable, flr) = match card.flr {
            true => (express::DEVICE_CAPABILITIES_FLR, express::DEVICE_CONTROL_FLR),
            false => (0, 0),
        };
        let link = deposit(card.link.generation.into(), express::LINK_SPEED)
            | deposit(card.link.width.into(), express::LINK_WIDTH);
        self.define16(at + express::FLAGS, card.capabilities.express_version(), 0);
        self.set(at + express::DEVICE_CAPABILITIES, &(flr_capable | SIZE_512).to_le_bytes());
        self.define16(
            at + express::DEVICE_CONTROL,
            deposit(SIZE_512, express::DEVICE_CONTROL_READ_REQUEST),
            !express::DEVICE_CONTROL_FLR | flr,
        );
        self.set(at + express::LINK_CAPABILITIES, &link.to_le_bytes());
        self.define16(at + express::LINK_CONTROL, 0, u8::MAX.into());
        self.define16(at + express::LINK_STATUS, link, 0);
        if card.capabilities.express_version() >= 2 {
            let speeds = deposit((1 << card.link.generation) - 1, express::LINK_SPEEDS);
            self.define16(at + express::LINK_CAPABILITIES_2, speeds, 0);
        }
    }

    fn define16(&mut self, at: u16, value: u32, writable: u32) {
        self.set(at, &(value as u16).to_le_bytes());
        self.allow(at, &(writable as u16).to_le_bytes());
    }

    fn set(&mut self, at: u16, value: &[u8]) {
        self.bytes[at.into()..][..value.len()].copy_from_slice(value);
    }

    fn allow(&mut self, at: u16, mask: &[u8]) {
        self.writable[at.into()..][..mask.len()].copy_from_slice(mask);
    }

    fn word(&self, at: u16) -> u32 {
        let at = usize::from(at);
        u16::from_le_bytes([self.bytes[at], self.bytes[at + 1]]).into()
    }

    fn size(&self, mask: u32) -> u64 {
        let at = self.capabilities.express;
        let control = at.map_or(0, |at| self.word(at + express::DEVICE_CONTROL));
        express::size_in_bytes(extract(control, mask)).into()
    }

    fn command(&self, bit: u16) -> bool {
        self.word(pci::COMMAND) & u32::from(bit) != 0
    }

    fn flag(&self, capability: Option<u16>, register: u16, mask: u32) -> bool {
        capability.is_some_and(|at| self.word(at + register) & mask != 0)
    }
}
