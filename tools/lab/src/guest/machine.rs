//! What a guest is made of, and how QEMU is told.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::kernel::Kernel;

/// The guest's IOMMU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Iommu {
    /// Intel's, with interrupt remapping.
    #[default]
    Intel,
    /// Intel's, without interrupt remapping.
    IntelNoRemapping,
    /// AMD's, with interrupt remapping.
    Amd,
    /// virtio-iommu, which is the one for arm64.
    Virtio,
    /// No IOMMU.
    None,
}

/// A model, with the faults that its server alone is told of.
#[derive(Clone, Debug)]
pub(crate) struct Card {
    pub(crate) name: String,
    pub(crate) faults: Vec<String>,
}

impl FromStr for Card {
    type Err = std::convert::Infallible;

    /// Reads `CARD` or `CARD:FAULT+FAULT…`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, faults) = text.split_once(':').unwrap_or((text, ""));
        let faults = faults.split_terminator('+').map(str::to_owned).collect();
        Ok(Self { name: name.to_owned(), faults })
    }
}

/// A guest before it boots. The default has the release's kernel, one x86 CPU, an Intel IOMMU and no card.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct Machine {
    /// A model to plug in, as CARD or CARD:FAULT+FAULT; the first is $DEV0, the next $DEV1
    #[arg(long = "card", value_name = "CARD")]
    pub(crate) cards: Vec<Card>,
    /// The kernel, and with it the architecture
    #[arg(long, value_enum, default_value_t)]
    pub(crate) kernel: Kernel,
    /// The IOMMU; on arm64 the default is virtio
    #[arg(long, value_enum, default_value_t)]
    #[arg(default_value_ifs = [("kernel", "arm64", "virtio"), ("kernel", "arm64-16k", "virtio")])]
    pub(crate) iommu: Iommu,
    /// The number of CPUs
    #[arg(long, default_value_t = 1)]
    pub(crate) cpus: u8,
    /// Put a serial port, which has a driver, in the first card's IOMMU group, at 0000:01:02.0
    #[arg(long)]
    pub(crate) shared_group: bool,
    /// Make the first two cards functions 0 and 1 of one slot, in one IOMMU group
    #[arg(long, conflicts_with = "shared_group")]
    pub(crate) two_ports: bool,
    /// Leave out the 64-bit PCI window, which on x86 otherwise takes the addresses from 4 to 36 GiB
    #[arg(long)]
    pub(crate) no_high_window: bool,
    /// More for the kernel's command line
    #[arg(long, value_name = "PARAMETERS", default_value = "", hide_default_value = true)]
    pub(crate) append: String,
    /// A program of this machine to copy to the guest's /bin
    #[arg(long = "program", value_name = "FILE")]
    pub(crate) programs: Vec<PathBuf>,
    /// Add mstflint's mstmcra, mstreg and mstmget_temp
    #[arg(long)]
    pub(crate) mstflint: bool,
    /// Add ibv_devinfo, and rdma-core's providers for mlx5 and mthca
    #[arg(long)]
    pub(crate) verbs: bool,
    /// Have each model's server log its refusals, resets, keys, work requests and gateway accesses
    #[arg(long)]
    pub(crate) verbose_servers: bool,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            cards: Vec::new(),
            kernel: Kernel::default(),
            iommu: Iommu::default(),
            cpus: 1,
            shared_group: false,
            two_ports: false,
            no_high_window: false,
            append: String::new(),
            programs: Vec::new(),
            mstflint: false,
            verbs: false,
            verbose_servers: false,
        }
    }
}

/// The guest's RAM, by which mlx4 sizes its tables.
const MEMORY: &str = "2G";

impl Machine {
    /// A machine with these cards, each as `CARD` or `CARD:FAULT+FAULT…`.
    pub(crate) fn with<S: AsRef<str>>(cards: impl IntoIterator<Item = S>) -> Self {
        let cards = cards.into_iter().flat_map(|card| card.as_ref().parse()).collect();
        Self { cards, ..Self::default() }
    }

    /// Fails if its architecture lacks something that it asks for.
    pub(super) fn check(&self) -> Result<()> {
        let is_arm64 = self.kernel.is_arm64();
        ensure!(
            self.iommu == Iommu::None || (self.iommu == Iommu::Virtio) == is_arm64,
            "virtio-iommu is for arm64 guests, and the other IOMMUs are for x86"
        );
        ensure!(
            !is_arm64 || (self.programs.is_empty() && !self.mstflint && !self.verbs),
            "an arm64 guest cannot run this machine's programs"
        );
        Ok(())
    }

    /// The index of a card's bus, and its function. Only a second port has no bus of its own.
    fn place(&self, card: usize) -> (usize, usize) {
        match card {
            1 if self.two_ports => (0, 1),
            2.. if self.two_ports => (card - 1, 0),
            _ => (card, 0),
        }
    }

    /// The PCI address of each card.
    pub(super) fn addresses(&self) -> Vec<String> {
        let slot = |index| u8::from(self.shared_group && index == 0);
        let address = |index| {
            let (bus, function) = self.place(index);
            format!("0000:{:02x}:{:02x}.{function}", bus + 1, slot(index))
        };
        (0..self.cards.len()).map(address).collect()
    }

    /// QEMU's arguments for the hardware, given each card's socket.
    pub(super) fn hardware(&self, sockets: &[&Path]) -> Vec<String> {
        let fixed = format!(
            "{} -accel tcg -smp {} -m {MEMORY} -nodefaults -display none -no-reboot \
             -machine memory-backend=ram -object memory-backend-memfd,id=ram,size={MEMORY},share=on",
            self.board(),
            self.cpus,
        );
        let mut devices = Vec::from_iter(self.iommu_device().map(str::to_owned));
        for (nth, socket) in sockets.iter().enumerate() {
            let (index, function) = self.place(nth);
            let bus = format!("bus{index}");
            let place = format!("id={bus},addr={:#x}", index + 4);
            let mut card = json!({
                "driver": "vfio-user-pci",
                "bus": bus,
                "socket": { "type": "unix", "path": socket.to_string_lossy() },
                // A busy machine can keep a server waiting for longer than the default allows.
                "x-msg-timeout": 60_000,
            });
            if self.shared_group && index == 0 {
                // Conventional PCI has no requester ids, so all behind the bridge is one group.
                devices.push(format!("pcie-pci-bridge,{place}"));
                devices.push(format!("pci-serial,bus={bus},addr=2"));
                card["addr"] = json!("1");
            } else if self.two_ports && index == 0 {
                // This root port has no ACS, so all below it is one group.
                devices.extend(
                    (function == 0).then(|| format!("ioh3420,{place},chassis=1,hotplug=off")),
                );
                card["addr"] = json!(format!("0.{function}"));
                card["multifunction"] = json!(true);
            } else {
                devices.push(format!("pcie-root-port,{place},chassis={},hotplug=off", index + 1));
            }
            devices.push(card.to_string());
        }
        let devices = devices.into_iter().flat_map(|device| ["-device".to_owned(), device]);
        fixed.split_whitespace().map(str::to_owned).chain(devices).collect()
    }

    /// QEMU's arguments for the CPU and the board.
    fn board(&self) -> String {
        let (board, without_high_window) = match self.kernel.is_arm64() {
            true => ("-cpu neoverse-n1 -machine virt,gic-version=3", "-machine highmem-mmio=off"),
            // With ACPI hot plug, a root port never shows its link as active, and a bus reset fails.
            false => (
                "-cpu max -machine q35,kernel-irqchip=split,sata=off,smbus=off,i8042=off \
                 -global ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off",
                "-global q35-pcihost.pci-hole64-size=0",
            ),
        };
        format!("{board} {}", if self.no_high_window { without_high_window } else { "" })
    }

    fn iommu_device(&self) -> Option<&'static str> {
        match self.iommu {
            Iommu::Intel => Some("intel-iommu,intremap=on,caching-mode=on"),
            Iommu::IntelNoRemapping => Some("intel-iommu,intremap=off,caching-mode=on"),
            Iommu::Amd => Some("amd-iommu,intremap=on,dma-remap=on"),
            // QEMU's SMMUv3 cannot tell a vfio-user device of its mappings.
            Iommu::Virtio => Some("virtio-iommu-pci"),
            Iommu::None => None,
        }
    }

    /// The kernel's command line; it hands the `DEVn` to the first process as its environment.
    pub(super) fn kernel_parameters(&self) -> String {
        let addresses = self.addresses().into_iter().enumerate();
        let devices: String = addresses.map(|(n, address)| format!(" DEV{n}={address}")).collect();
        let console = if self.kernel.is_arm64() { "ttyAMA0" } else { "ttyS0" };
        // Without oops=panic a crashed driver hangs the guest. The last three only save time.
        format!(
            "console={console} quiet panic=-1 oops=panic log_buf_len=4M intel_iommu=on \
             no_timer_check mitigations=off cryptomgr.notests init_on_alloc=0{devices} {}",
            self.append
        )
    }
}
