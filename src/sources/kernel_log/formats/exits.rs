//! The failure exits of the three drivers' probe, interrupt, SR-IOV and page paths that name no
//! command, and those of the PCI core on their behalf.

use hw_defs::adapters::Family;

use super::{Hit, LogFormat, Scope, last_errno};
use crate::observation::Stage::*;
use crate::observation::{FailedStep, Topic};
use crate::sources::kernel_log::event::LogEvent;

const ADAPTER: Scope = Scope::Adapter;
const MLX5: Scope = Scope::Of(Family::Mlx5);
const OLDER: Scope = Scope::Older;

#[rustfmt::skip]
pub(super) const FORMATS: &[LogFormat] = &[
    // The function's place on the bus.
    (ADAPTER, r"cannot enable pci device|can't enable device|can not re-enable device|mlx5_pci_enable_device failed", |hit| hit.exit(EnableDevice, true)),
    (ADAPTER, r"(?:couldn't get|cannot obtain) pci resources", |hit| hit.exit(ClaimBars, true)),
    (Scope::Any, r"^bar \d: can't reserve \[", |hit| hit.exit(ClaimBars, false)),
    (ADAPTER, r"failed mapping initialization segment|couldn't map (?:hca reset|interrupt clear|eq arm|eq ci|ecr) register|couldn't map (?:kernel access region|eq doorbell|command register)", |hit| {
        hit.exit(MapRegisters, true)
    }),
    (OLDER, r"couldn't map catastrophic error region|failed to map internal error buffer", |hit| hit.exit(MapRegisters, false)),
    (ADAPTER, r"can't set (?:consistent )?pci dma mask|failed setting dma capabilities mask", |hit| hit.exit(DmaMask, true)),
    (ADAPTER, r"couldn't set 64-bit (?:consistent )?pci dma mask", |hit| hit.exit(DmaMask, false)),
    (OLDER, r"couldn't (?:save|restore|locate) hca|couldn't (?:set pci-x max read count|write pci express read request)|failed to read vendor id", |hit| {
        hit.exit(ConfigSpace, true)
    }),

    // The host's memory, and what firmware is given of it.
    (ADAPTER, r"couldn't allocate (?:fw area|aux memory|memory to save)|device struct alloc failed|devlink alloc failed|failed to allocate (?:memory for|(?:cpu )?rmap)|failed to create command workqueue|failed allocating block|failed initializing (?:cmdif sw structs|timeouts)", |hit| {
        hit.exit(HostMemory, !hit.words().contains("cpu rmap"))
    }),
    (OLDER, r"failed to map \w+ context memory", |hit| hit.exit(ContextMemory, true)),
    (OLDER, r"failed to (?:initialize [a-z\s]{1,30}table|allocate driver access region|create driver pd|allocate default counters|init (?:vhcr )?command interface)", |hit| {
        hit.exit(Table, true)
    }),
    (MLX5, r"failed to allocate (?:boot|init) pages", |hit| hit.exit(FirmwarePages, true)),
    (MLX5, r"func_id 0x\w+, npages -?\d+, err -\d+|failed reclaiming pages|(?:give|reclaim) fail -\d+|reclaim_pages err \(|failed to (?:track allocated page|allocate pages request)|vzalloc failed|^page not found|alloc 4k bug", |hit| {
        hit.exit(FirmwarePages, false)
    }),
    (Scope::Implies(Family::Mlx5), r"fw pages counter is {d} after reclaiming", |hit| {
        Some(LogEvent::topic(Topic::PagesKept, format!(" ({} are left)", hit.word(1)?)))
    }),
    (MLX5, r"flow (?:table|group) \d+ wasn't destroyed", |hit| hit.exit(LeakedObject, false)),

    // What the card says of itself, and what the user asks of it.
    (MLX5, r"failed to allocate command entry", |hit| hit.exit(CommandSlot, true)),
    (MLX5, r"firmware reports too many outstanding commands|command queue size overflow|invalid command queue address", |hit| hit.exit(CommandInterface, true)),
    (OLDER, r"hca minimum page size of|hca has \d+ ports, but|hca reported uar (?:region )?size|uar page size is larger|unknown (?:hca global capabilities|pf context behaviour)|slave driver version is not supported|only \d+ uar pages", |hit| {
        hit.exit(Limits, true)
    }),
    (OLDER, r"only same port types supported|(?:num_vfs|probe_vf) module parameter cannot|trying to configure vfs on port 2|^bad (?:msi_x|num_mac|log_mtts_per_seg): |mlx4_log_num_mgm_entry_size \(\S+ not in legal", |hit| {
        hit.exit(Parameter, true)
    }),
    (ADAPTER, r"unknown parameter \S.{0,60}ignored|invalid module parameter prof_sel|obsolete module param|invalid value \S+ for \w+ in module parameter|invalid fmr_reserved_mtts|^corrected \w+ to \d|^\(must be smaller than num_mtt|bad log_mtts_per_seg \(", |_| {
        Some(LogEvent::topic(Topic::IgnoredParameter, ""))
    }),
    (ADAPTER, r"disagrees about version of symbol|unknown symbol \w+", |hit| {
        let text = "symbols that are unknown, or of another version".to_owned();
        Some(LogEvent::Step(FailedStep { text, stage: Some(ModuleMismatch), fatal: true, errno: last_errno(hit.words()), ..FailedStep::default() }))
    }),

    (OLDER, r"dmfs high rate (?:mode not supported|steer mode differ)|optimized steering validation failed|(?:hca frequency is 0|failed to map internal clock).{1,3}timestamping|failed to override log_pg_sz|fail to get physical port id|failed to query config_dev|failed to get port \d+ default ib capabilities|couldn't init hint cpumask|can't allocate counter from old pf", |hit| {
        hit.exit(OptionalFeature, false)
    }),

    // Interrupts.
    (ADAPTER, r"failed to (?:alloc irqs|request irq(?:\. err=-\d+)?|alloc xa entry for irq|(?:enable|allocate) msi-?x)|enable msi-?x failed|didn't find a matching irq|maximum number of vectors is allocated|no online cpus in req_mask|intx is not supported in multi-function", |hit| {
        hit.exit(Vectors, true)
    }),
    (MLX5, r"error {d} while trying to test write-combining support", |hit| hit.step(None, hit.errno(1))),

    // SR-IOV.
    (ADAPTER, r"not enough mmio resources for sr-iov|sr-iov: iov bars not allocated", |hit| hit.exit(VfAddressSpace, true)),
    (ADAPTER, r"can't enable \d+ vfs \(bus \w+ out of range|sr-iov: bus number out of range", |hit| hit.exit(VfBusNumbers, true)),
    (ADAPTER, r"pci_enable_sriov failed|failed to enable sr-iov|from pcibios_sriov_enable", |hit| hit.exit(PciSriov, true)),
    (MLX5, r"failed to enable (?:eswitch sriov|vf \d+)|mlx5_device_enable_sriov failed|failed to set msi-x vector counts vf", |hit| hit.exit(VfSetup, true)),
    (ADAPTER, r"requested more vf's \(\d+\)|requested vfs \(\d+\) > available|requested \d+ vfs, but fw|invalid sriov state", |hit| hit.exit(VfCount, true)),
    (ADAPTER, r"sr-iov was already enabled, but|\d+ vfs already enabled\. disable|\d+ vfs requested; only", |hit| hit.exit(VfCount, false)),
    (OLDER, r"pf is not responsive|^communication channel is offline\.|communication channel isn't sync|fail to send reset over", |hit| hit.exit(PhysicalFunction, true)),

    // Recovery, and steps that only send commands: their errno is all that they have to say.
    (MLX5, r"health recovery failed", |hit| hit.exit(Recovery, true)),
    (MLX5, r"failed to (?:init(?:ialize)? (?:eq|irq table|events|fw reset events|flow steering|eswitch|sriov|rate limiting|l2 table|fpga device|vhca event notifier|sf (?:hw )?table|embedded cpu)|alloc (?:flow steering|completion eqs)|read dtor|set hca defaults|start pages and async eqs|query issi err)|(?:sw objs init|sriov init|sf table create|fpga device start) failed", |hit| {
        by_errno(hit, true)
    }),
    (MLX5, r"failed to (?:init (?:fw tracer|resource dump)|register devcom|allocate sw_vhca_id|(?:en|dis)able external host pf|disable vf|restore vf|enable \w+ eq|destroy comp eq|create sysfs entry for irq)|mlx5_(?:crdump_enable|hwmon_dev_register) failed|mlx5_(?:query_hca_caps_light|devlink_param_reg) err|mlx5_cmd_alloc_uar\(\) failed|device\[\d+\] \(\S+\) failed to load|modify vport context failed|query_hca_cap : type", |hit| {
        by_errno(hit, false)
    }),
    (OLDER, r"mlx4_(?:load_one|restart_one_up) failed|failed to register device|failed to arm comm channel eq|reset failed \(-", |hit| by_errno(hit, true)),
];

fn by_errno(hit: &Hit<'_>, fatal: bool) -> Option<LogEvent> {
    let errno = last_errno(hit.words());
    Some(LogEvent::Step(FailedStep { text: hit.quote(), errno, fatal, ..FailedStep::default() }))
}
