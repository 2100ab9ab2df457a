//! Observations of the host around a function.

use std::fmt;
use std::ops::RangeInclusive;

use crate::base::PciAddress;
use crate::results::Link;

/// Something about the host that keeps a function from being used, or is worth knowing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HostFact {
    Access(Access),
    Sharing(Sharing),
    Pcie(Pcie),
}

/// Whether a function can be opened through VFIO.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Access {
    Absent,
    NotAdapter {
        vendor_id: u16,
        device_id: u16,
    },
    /// `table` is the ACPI table by which firmware announces an IOMMU, if there is one.
    NoIommu {
        table: Option<&'static str>,
        noiommu_mode: bool,
    },
    /// `tolerated` if VFIO has been told to go ahead regardless.
    NoInterruptRemapping {
        tolerated: bool,
    },
    /// vfio-pci is not loaded. `installed` is unknown without the kernel's list of modules.
    NoVfioPci {
        installed: Option<bool>,
    },
    /// VFIO lacks the module through which it programs the IOMMU.
    NoType1,
    /// `needs_whole_card` if another function of the card blocks its group.
    WrongDriver {
        function: Peer,
        needs_whole_card: bool,
    },
    /// `is_of_the_card` if the member is another physical function of the same card.
    GroupBlocked {
        group: u32,
        member: Peer,
        is_of_the_card: bool,
    },
    /// The host's firmware wants these mapped one to one. `is_refused` if this kernel insists.
    DirectRegions {
        regions: Vec<RangeInclusive<u64>>,
        is_refused: bool,
    },
    NoNode(String),
    NoPermission {
        node: String,
        uid: u32,
    },
    /// `shell` is this process's parent.
    Memlock {
        limit: u64,
        need: Need,
        uid: u32,
        shell: Option<i32>,
    },
    OpenFailed(String),
}

/// How many bytes a card has to be given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    Unknown,
    /// Cards of its kind take this much to start.
    Expected(u64),
    /// A run met the limit when it asked for this much.
    Met(u64),
}

/// Who else uses a function or its card, and changes of its driver.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Sharing {
    /// Another hcadiag holds the function's lock.
    Locked,
    /// The function or its group is open through VFIO.
    Busy(Vec<Use>),
    /// Detaching its driver would cut these off.
    InUse(Vec<Use>),
    /// Other functions of the card are active. `refused` if the run would disturb them.
    Siblings {
        active: Vec<Peer>,
        reached_by_reset: Vec<PciAddress>,
        refused: bool,
    },
    /// It is a virtual function, and this machine does not show its physical function.
    HiddenParent {
        refused: bool,
    },
    /// Processes reach the card's registers past its driver; `is_own` if through this function.
    ToolAtWork {
        uses: Vec<Use>,
        is_own: bool,
    },
    /// The module of its driver is in the middle of loading or unloading.
    DriverBusy {
        driver: String,
        is_loading: bool,
    },
    /// The kernel asked for the open function back.
    Requested,
    /// This process may not change the function's driver.
    CannotRebind(String),
    /// `rollback` says why the earlier state could not be restored, if it could not.
    BindFailed {
        reason: String,
        rollback: Option<String>,
    },
    ReleaseFailed(String),
    /// It is on vfio-pci, and there is no record of what came before.
    BoundByOthers,
}

impl Sharing {
    /// Whether the rest of the card forbids the run.
    pub(crate) fn forbids_the_run(&self) -> bool {
        matches!(self, Self::Siblings { refused: true, .. } | Self::HiddenParent { refused: true })
    }
}

/// The function's place on the bus.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Pcie {
    /// Config space reads all ones.
    Unresponsive,
    BarUnassigned(u8),
    PowerState(String),
    /// The host has no reset for it.
    NoReset,
    /// The host has these ways to reset it, and none worked at opening.
    ResetFailed {
        methods: Vec<String>,
        has_own_reset: bool,
    },
    /// `port` is the link of the port above.
    LinkDegraded {
        link: Link,
        port: Option<Link>,
    },
    /// `read_bytes` is the function's maximum read request.
    PayloadMismatch {
        bytes: u32,
        read_bytes: u32,
        bridge: PciAddress,
        bridge_bytes: u32,
    },
    /// The function assumes a boundary of 128 bytes, and its root port uses 64.
    BoundaryMismatch {
        function: PciAddress,
        root_port: PciAddress,
        is_locked_down: bool,
    },
    /// These switch ports above it pass a request for a neighbour's address straight to it.
    NoAcs(Vec<PciAddress>),
    NoAri {
        bridge: PciAddress,
        has_virtual_functions: bool,
    },
    SharedIntx {
        irq: u32,
        others: Vec<String>,
        is_infinihost: bool,
    },
    /// The counters of `reporter` that are not zero.
    AerCounts {
        reporter: PciAddress,
        counts: Vec<(String, u64)>,
        uncorrectable: bool,
    },
    /// The kernel signalled this many uncorrectable errors while the function was open.
    ErrorsSignalled(u64),
}

/// A PCI function, with its driver and what depends on that driver.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Peer {
    pub(crate) address: PciAddress,
    pub(crate) driver: Option<String>,
    pub(crate) uses: Vec<Use>,
}

/// A reason not to take a function from its driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    Up(String),
    Enslaved {
        interface: String,
        upper: String,
    },
    Routed(String),
    ActivePort {
        rdma_device: String,
        port: String,
    },
    Process {
        pid: u32,
        name: String,
        node: String,
    },
    VirtualFunctions(usize),
    Subfunction(String),
    /// A disk, a console or the like, which the kernel may use with no process holding it.
    Provides(String),
    /// It is open through VFIO, in a process that cannot be seen.
    Open,
    /// It cannot be told, for this reason.
    Unknown(String),
}

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Up(interface) => write!(f, "interface {interface} is up"),
            Self::Enslaved { interface, upper } => {
                write!(f, "interface {interface} is enslaved to {upper}")
            }
            Self::Routed(interface) => write!(f, "a route leads through {interface}"),
            Self::ActivePort { rdma_device, port } => {
                write!(f, "port {port} of {rdma_device} is active")
            }
            Self::Process { pid, name, node } => {
                write!(f, "process {pid} ({name}) has {node} open")
            }
            Self::VirtualFunctions(1) => f.write_str("1 virtual function is enabled"),
            Self::VirtualFunctions(count) => write!(f, "{count} virtual functions are enabled"),
            Self::Subfunction(name) => write!(f, "subfunction {name} exists"),
            Self::Provides(node) => write!(f, "it provides {node}"),
            Self::Open => f.write_str("it is open through VFIO"),
            Self::Unknown(reason) => write!(f, "its use cannot be told: {reason}"),
        }
    }
}

macro_rules! into_observed {
    ($($kind:ident),*) => {
        $(impl From<$kind> for super::Observed {
            fn from(fact: $kind) -> Self {
                super::Observation::Host(HostFact::$kind(fact)).into()
            }
        })*
    };
}
into_observed!(Access, Sharing, Pcie);
