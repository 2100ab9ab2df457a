//! PCI config space, laid out as the card file says.

use hw_defs::pci::{
    self, DeviceControl, LinkStatus, MsiFlags, MsixFlags, PowerControl, VpdAddress, deposit,
    express, header, msi, msix, power, vpd,
};
use hw_defs::{Overflow, Word};

use crate::IrqMode;
use crate::card::{Capabilities, Pci};

/// 512 bytes, as a payload or read request code.
const SIZE_512: u32 = 2;
/// Where the header starts.
const HEADER: u16 = 0;

/// Bytes, and which of their bits the host may change.
pub(crate) struct ConfigSpace {
    bytes: Vec<u8>,
    writable: Vec<u8>,
    at_power_on: Vec<u8>,
    capabilities: Capabilities,
    bars: Vec<u16>,
    vpd: Vec<u8>,
}

impl ConfigSpace {
    /// `card` has passed its validation.
    pub(crate) fn new(card: &Pci) -> Self {
        let mut space = Self {
            bytes: vec![0; pci::CONFIG_BYTES],
            writable: vec![0; pci::CONFIG_BYTES],
            at_power_on: Vec::new(),
            capabilities: card.capabilities.clone(),
            bars: Vec::new(),
            vpd: Vec::new(),
        };
        space.define_header(card);
        space.define_bars(card);
        let defined = space.link_capabilities().and_then(|()| space.define_capabilities(card));
        defined.expect("the values of a valid card fit their registers");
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
        if let Some(at) = self.capabilities.vpd
            && (start..start.saturating_add(data.len()))
                .contains(&usize::from(at + VpdAddress::OFFSET + 1))
        {
            // Every access is done at once, and a write changes nothing.
            let address: VpdAddress = self.word(at);
            let start = usize::from(u16::from(address.with_flag(false)));
            let data: [u8; 4] = std::array::from_fn(|nth| *self.vpd.get(start + nth).unwrap_or(&0));
            self.set(at + vpd::DATA, &data);
            self.set_word(at, address.with_flag(!address.flag()));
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
        let asleep = self.word_of::<PowerControl>(self.capabilities.power).state() != 0;
        self.command().memory() && !asleep
    }

    #[inline]
    pub(crate) fn is_bus_master(&self) -> bool {
        self.command().master()
    }

    pub(crate) fn intx_disabled(&self) -> bool {
        self.command().intx_disable()
    }

    pub(crate) fn show_intx_level(&mut self, level: bool) {
        self.set_word(HEADER, self.word::<pci::Status>(HEADER).with_interrupt(level));
    }

    pub(crate) fn irq_mode(&self) -> IrqMode {
        if self.msix_flags().enable() {
            IrqMode::Msix
        } else if self.msi_flags().enable() {
            IrqMode::Msi
        } else {
            IrqMode::Intx
        }
    }

    pub(crate) fn msix_masked(&self) -> bool {
        self.msix_flags().mask_all()
    }

    pub(crate) fn msi_vectors_enabled(&self) -> u32 {
        1 << self.msi_flags().log_enabled()
    }

    pub(crate) fn payload_bytes(&self) -> u64 {
        express::size_in_bytes(self.device_control().payload().into()).into()
    }

    pub(crate) fn read_request_bytes(&self) -> u64 {
        express::size_in_bytes(self.device_control().read_request().into()).into()
    }

    pub(crate) fn flr_requested(&self) -> bool {
        self.device_control().flr()
    }

    fn define_header(&mut self, card: &Pci) {
        let command = pci::COMMAND_MEMORY
            | pci::COMMAND_MASTER
            | pci::COMMAND_INTX_DISABLE
            | header::COMMAND_ERROR_REPORTING;
        let class = deposit(card.class, header::CLASS) | u32::from(card.revision);
        self.define16(pci::VENDOR_ID, card.vendor_id, 0);
        self.define16(pci::DEVICE_ID, card.device_id, 0);
        self.define16(pci::COMMAND, 0, command);
        self.define16(pci::STATUS, pci::STATUS_CAPABILITY_LIST, 0);
        self.set(pci::CLASS_REVISION, &class.to_le_bytes());
        self.allow(header::CACHE_LINE_SIZE, &[0xff]);
        let subsystem_vendor_id = card.subsystem_vendor_id.unwrap_or(card.vendor_id);
        self.define16(header::SUBSYSTEM_VENDOR_ID, subsystem_vendor_id, 0);
        self.define16(header::SUBSYSTEM_ID, card.subsystem_id, 0);
        self.allow(header::INTERRUPT_LINE, &[0xff]);
        self.set(pci::INTERRUPT_PIN, &[card.intx.into()]);
    }

    /// Every BAR is 64 bits wide. Of several, the first holds registers and is not prefetchable.
    fn define_bars(&mut self, card: &Pci) {
        const BAR_REGISTER_BYTES: u16 = 4;
        for bar in (0..pci::BAR_COUNT).filter(|bar| card.bar_bytes(*bar) != 0) {
            let at = pci::BAR0 + u16::from(bar) * BAR_REGISTER_BYTES;
            let prefetchable = bar != 0 || card.bar2_bytes == 0;
            let flags =
                header::BAR_64_BIT | if prefetchable { header::BAR_PREFETCHABLE } else { 0 };
            self.set(at, &flags.to_le_bytes());
            self.allow(at, &card.bar_bytes(bar).wrapping_neg().to_le_bytes());
            self.bars.push(at);
        }
    }

    fn link_capabilities(&mut self) -> Result<(), Overflow> {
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
                self.set(capability.offset, &[Overflow::fit("id", capability.id)?, next]);
                next = Overflow::fit("next", capability.offset)?;
            }
        }
        self.set(pci::CAPABILITY_LIST, &[next]);
        if next_extended as usize > pci::LEGACY_CONFIG_BYTES {
            // The list must start at its fixed place, if only with an empty entry.
            let first_word = deposit(next_extended, header::EXTENDED_NEXT);
            self.set(Overflow::fit("offset", pci::LEGACY_CONFIG_BYTES)?, &first_word.to_le_bytes());
        }
        Ok(())
    }

    fn define_capabilities(&mut self, card: &Pci) -> Result<(), Overflow> {
        let offsets = &card.capabilities;
        if let Some(at) = offsets.power {
            const VERSION: u16 = 3;
            self.define16(at + power::CAPABILITIES, VERSION, 0);
            let control = PowerControl::default().with_no_soft_reset(true);
            let writable = Overflow::fit("control", power::CONTROL_STATE)?;
            self.define16(at + power::CONTROL, control.into(), writable);
        }
        if let Some(at) = offsets.vpd {
            self.define16(at + vpd::ADDRESS, 0, u16::MAX);
            self.vpd = card.vpd()?;
        }
        if let Some(at) = offsets.vendor {
            const LENGTH: u16 = 2;
            self.set(at + LENGTH, &[Capabilities::VENDOR_BYTES]);
        }
        if let Some(at) = offsets.msi {
            let log_vectors = card.vectors(IrqMode::Msi).ilog2();
            let flags = MsiFlags::default().with_address_64(true).with_log_capable(log_vectors)?;
            let writable = Overflow::fit("flags", msi::FLAGS_ENABLE | msi::FLAGS_LOG_ENABLED)?;
            self.define16(at + msi::FLAGS, flags.into(), writable);
            self.allow(at + msi::ADDRESS, &u64::MAX.to_le_bytes());
            self.allow(at + msi::DATA, &u16::MAX.to_le_bytes());
        }
        if let Some(at) = offsets.msix {
            let flags =
                MsixFlags::default().with_table_size(card.msix.vectors.saturating_sub(1))?;
            let writable = MsixFlags::default().with_enable(true).with_mask_all(true);
            self.define16(at + msix::FLAGS, flags.into(), writable.into());
            self.set(at + msix::TABLE, &card.msix.table.to_le_bytes());
            self.set(at + msix::PENDING, &card.msix.pending.to_le_bytes());
        }
        offsets.express.map_or(Ok(()), |at| self.define_express(at, card))
    }

    fn define_express(&mut self, at: u16, card: &Pci) -> Result<(), Overflow> {
        let flr_capable = if card.flr { express::DEVICE_CAPABILITIES_FLR } else { 0 };
        let control = DeviceControl::default().with_read_request(SIZE_512)?;
        let writable = DeviceControl::from(u16::MAX).with_flr(card.flr);
        let link =
            LinkStatus::default().with_speed(card.link.generation)?.with_width(card.link.width)?;
        self.define16(at + express::FLAGS, card.capabilities.express_version(), 0);
        self.set(at + express::DEVICE_CAPABILITIES, &(flr_capable | SIZE_512).to_le_bytes());
        self.define16(at + express::DEVICE_CONTROL, control.into(), writable.into());
        self.define16(at + express::LINK_CAPABILITIES, link.into(), 0);
        self.define16(at + express::LINK_CONTROL, 0, u8::MAX.into());
        self.set_word(at, link);
        if card.capabilities.express_version() >= 2 {
            let speeds = deposit((1 << card.link.generation) - 1, express::LINK_SPEEDS);
            self.set(at + express::LINK_CAPABILITIES_2, &speeds.to_le_bytes());
        }
        Ok(())
    }

    fn define16(&mut self, at: u16, value: u16, writable: u16) {
        self.set(at, &value.to_le_bytes());
        self.allow(at, &writable.to_le_bytes());
    }

    fn set(&mut self, at: u16, value: &[u8]) {
        self.bytes[at.into()..][..value.len()].copy_from_slice(value);
    }

    fn allow(&mut self, at: u16, mask: &[u8]) {
        self.writable[at.into()..][..mask.len()].copy_from_slice(mask);
    }

    /// A register of the header or the capability that starts at `start`.
    fn word<W: Word<Raw = u16>>(&self, start: u16) -> W {
        let at = usize::from(start + W::OFFSET);
        u16::from_le_bytes([self.bytes[at], self.bytes[at + 1]]).into()
    }

    fn set_word<W: Word<Raw = u16>>(&mut self, start: u16, word: W) {
        self.set(start + W::OFFSET, &u16::to_le_bytes(word.into()));
    }

    /// A register of a capability, which is zero if the function lacks it.
    fn word_of<W: Word<Raw = u16> + Default>(&self, capability: Option<u16>) -> W {
        capability.map_or_else(W::default, |start| self.word(start))
    }

    fn command(&self) -> pci::Command {
        self.word(HEADER)
    }

    fn msi_flags(&self) -> MsiFlags {
        self.word_of(self.capabilities.msi)
    }

    fn msix_flags(&self) -> MsixFlags {
        self.word_of(self.capabilities.msix)
    }

    fn device_control(&self) -> DeviceControl {
        self.word_of(self.capabilities.express)
    }
}
