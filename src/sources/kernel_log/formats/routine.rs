//! What the drivers, and the PCI core in their name, say when all is well.
//!
//! Each pattern matches a whole message, so that no failure passes for beginning like one of them.
//! They are written as the other formats are, and `#` stands for any number.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::sources::kernel_log::event::LogEvent;
use crate::sources::kernel_log::message::Level;
use crate::sources::kernel_log::regex;

/// A function's or an interface's name may come first, and a port.
const BEFORE: &str = r"(?:[\w.-]+:(?:\d+:)? )?(?:port \d+: )?";

/// A bring-up has succeeded.
const READY: &[&str] = &[
    r"(?:\S+ )?link (?:up|down)",
    r"(?:\S+ )?renamed from \S+(?: \(while up\))?",
    r"strdrq\(#\) rqsz\(#\) strdsz\(#\) rxcqecmprss\(#(?: \w+)?\)",
    r"port: # link (?:active|down|init|armed)",
];

/// What is logged as an error, and is none.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    r"module verification failed: signature and/or required key missing - tainting kernel",
    r"can't disable aspm; os doesn't have aspm control", r"invalid vpd tag 0x00.{0,60}",
    r"(?:pf is not ready|slave is currently in the middle of flr) - deferring probe",
    r"start|end", r"(?:suspend|resume|mlx4_pci_resume) was called", r"device was reset successfully",
    r"vf reset is not needed", r"memory key throughput optimization activated",
];

#[rustfmt::skip]
const ROUTINE: &[&str] = &[
    // The PCI core, the IOMMU and VFIO.
    r"enabling (?:device \(# -> #\)|extended tags|bus mastering)", r"pci int [a-d] (?:disabled|-> [\w\s(),>\[\]-]{1,60})",
    r"setting latency timer to #", r"irq # for msi/msi-x", r"(?:adding to|removing from) iommu group #",
    r"using (?:iommu (?:direct|dma) mapping|(?:64|32)-bit (?:dma )?(?:iommu bypass|direct dma at offset #|dma via iommu))",
    r"(?:vf ?(?:\(n\))? )?(?:bar ?\d+|rom|reg 0x\w+)(?: space)?:? (?:assigned |releasing )?\[(?:mem|io)[\w\s-]{1,70}\](?:: (?:assigned|releasing|contains bar # for # vfs)| \(contains bar# for # vfs\))?",
    r"pme\x23 (?:supported from(?: d\w+)+|enabled|disabled)", r"supports(?: d\d)+", r"max payload size set to # \(was #, max #\)",
    r"disabling aspm on pre-1\.1 pcie device.{0,60}", r"vfio_e?cap_init: (?:\S+ )?hiding e?cap #@#", r"vgaarb: [\w\s=+:,]{1,90}",
    r"masking broken intx support", r"\w+\+#/# took # usecs", r"resetting|reset done", r"(?:entered|left) (?:promiscuous|allmulticast) mode",
    r"loading out-of-tree module taints kernel", r"ptm (?:is not supported by pcie|enabled.{0,40})",
    // mlx5.
    r"mellanox [\w\s/-]{1,50}driver(?: -)?(?: v?[\d.-]+)?(?: \([\w\s,]{1,30}\))?",
    r"missing \w+ capability", r"rate limit: # rates are supported, range: #mbps to #mbps",
    r"total vports #, (?:l2 table size\(#\), )?per vport: max uc\(#\) max mc\(#\)",
    r"(?:enable|disable|unload vfs): mode\(\w+\), nvfs\(#\),(?: necvfs\(#\),)? active vports\(#\)", r"cleanup",
    r"e-switch (?:enable|disable) sriov: nvfs\(#\) mode \(#\)|sriov enabled: active vports\(#\)|disable sriov: active vports\(#\) mode\(#\)",
    r"supported tc (?:chains and prios offload|offload range - chains: #, prios: #)", r"ipsec esp acceleration enabled",
    r"flow counters bulk query buffer size increased, bulk_\w+\(#\)", r"pcie slot power capability was not advertised",
    r"(?:modify )?lag map(?: active ports)?:?(?:,? (?:port )?\d+(?::\d+)?)*", r"shared_fdb:# mode:\w+", r"operation mode is single fdb",
    r"shutdown was called", r"(?:fwtracer: )?ownership granted and active", r"assigned random mac address [0-9a-f:]{17}",
    r"successfully (?:un)?registered panic handler for port #", r"query issi is not supported by fw, issi is 0",
    r"log_max_qp value in current profile is #, changing it to hca capability limit \(#\)", r"interface is (?:up|down)(?:, nop)?",
    r"skipping wait for vf pages stage", r"health recovery succeeded", r"live patch updated firmware version: [\d.]+",
    r"wait vital counter value # after # iterations", r"mlx5_pci_(?:resume|slot_reset) (?:was called|device state=# pci_status: #\. enter)",
    r"pci sync fw update reset ack\. device reset is expected", r"pci link up|firmware responds to pci config cycles again",
    r"sync reset(?: now\. device is going to reset| unload\. function is forced down| unload done, device reset expected|, got reset action\. rst_state=#)",
    r"dropping c-tag vlan stripping offload due to s-tag vlan", r"s-tagged traffic will be dropped while c-tag vlan stripping is enabled",
    r"disabling [\w\s-]{1,30}, not supported (?:in switchdev mode|in legacy rq|when cqe compress is active)", r"disabling rx cqe compression",
    r"recovered # eqes on cmd_eq", r"done with all pending requests", r"self test (?:begin\.|out: status flags\(#\))",
    r"events were lost", r"turn (?:on|off) [\w\s-]{1,30}",
    // Its debug output on commands and pages.
    r"dump command (?:data )?[\w\s]{1,60}\(#\) (?:input|output)", r"(?:cmd\[#\]: )?(?:command block:|start dump|end dump|#:(?: #){4})",
    r"cmd\[#\]: dump command [\w\s]{1,60}\(#\) (?:input|output)", r"writing # to command doorbell", r"eqn #, eqe type \w+",
    r"(?:err 0|command completed\. ret 0x0), delivery status no errors\((?:0x)?0\)", r"err 0(?:, status 0)?",
    r"page request for func #, npages #(?:, release_all #)?", r"requested # (?:boot|init) pages for func_id #",
    r"npages #, ec_function #, func_id #(?:, err 0)?", r"func #, npages #, outlen #", r"allocated completion eqn #",
    r"allocated uar (?:index #, mmaped at #|page: index #, total bfregs #)", r"descriptor at dma #",
    r"current pkey table size # setting new size #", r"failed to get param\.(?: using default\.)? err=#(?:, id=#)?",
    r"enabling pci atomics failed", r"not enough?t? irqs for sfs\. sf may run at lower performance", r"port_module_event is not set",
    r"(?:force|fast) teardown (?:firmware support=#|is not supported in the firmware)",
    // mthca and mlx4.
    r"dmfs high rate steer mode is: [\w\s]{1,30}", r"pcie link (?:speed|width) is [\w./]+, device supports [\w./]+",
    r"pcie bw is different than device's capability", r"using # [rt]x rings", r"(?:initializing|activating) port(?:: #)?",
    r"frag:# - size:# prefix:#(?: align:#)? stride:#", r"steering mode #", r"close port called", r"(?:registered phc clock|removed phc)",
    r"(?:en|dis)abling sr-iov(?: with # vfs)?", r"detected virtual function - running in slave mode", r"sending (?:reset|vhcr0)",
    r"received reset from slave:#", r"vf (?:is sending reset request to firmware|reset succeed)", r"old device ets support detected",
    r"consider upgrading device fw", r"64b eqes/cqes supported by the device but not enabled", r"timestamping is not supported in slave mode",
    r"hca minimum page size:#", r"counter index # for port # allocated #", r"default counter index # for port #", r"multi-function enabled",
    r"initializing demux service for # qp1 clients", r"operating in qp1 tunnel mode", r"udp rss is not supported on this device",
    r"mlx4_shutdown was called", r"if you have problems, try updating your hca fw", r"trying again (?:without msi-x|with msi-x disabled)",
    r"added snapshot # to devlink region [\w-]+", r"(?:devlink snapshot disabled|fw doesn't support health buffer access), skipping",
    // Their debug output.
    r"(?:(?:max|reserved|num sys) [\w/\s]{1,20}|entry size|local ca ack delay|port width cap): #(?:, [\w/\s]{1,20}: #)*",
    r"max icm size # mb", r"base mm extensions: (?:no|yes \(flags #, max pbl #, rsvd l_key #\)|flags #, rsvd l_key #)",
    r"blueflame (?:available \(reg size #, regs/page #\)|not available)", r"(?:dev_cap )?flags:(?: #)?",
    r"fw size # kb(?: \(start #, end #\))?", r"fw supports commands through doorbells", r"mapped doorbell page for posting fw commands",
    r"clear int @? #(?:, bar #|, eq arm @? #, eq set ci @? #)", r"mapped (?:# chunks/# kb at #|page at # to #) for icm",
    r"unmapping # pages at # from icm", r"# kb of hca context requires # kb aux memory", r"allocated eq # with # entries",
    r"hca-attached memory is hidden|no hca-attached memory \(running in memfree mode\)", r"(?:setting|clearing) mask # for eqn #",
    r"(?:internal clock|communication vector) bar:# offset:#", r"port change to (?:active|down) for port #",
    r"steering mode is: [\w\s]{1,30}(?:, oper_log_mgm_entry_size=#, modparam log_num_mgm_entry_size=#)?",
    r"tunneling offload mode is: \w+", r"dmfs high rate steer qpn (?:base|range): #", r"uar_page_shift=#", r"effective reserved_uars=#",
    r"bus: #, device: #, function: #, physical function: #, max eqs: #, reserved eqs: #, reserved uars: #",
    r"(?:rc|uc|ud|xrc) transport|ipoib checksum offload|[pq]_key violation counter|recoverable error events support",
    r"failed to map blue flame area",
];

fn whole(patterns: &[&str]) -> Regex {
    let any = patterns.join("|").replace('#', "-?(?:0x)?[0-9a-f]+");
    regex(&super::expand(&format!(r"^{BEFORE}(?:{any})\.?$")))
}

/// The event, if these lower-case words are the whole of a routine message.
pub(super) fn read(words: &str, level: Option<Level>) -> Option<LogEvent> {
    static IS_HARMLESS: LazyLock<Regex> = LazyLock::new(|| whole(HARMLESS));
    static IS_READY: LazyLock<Regex> = LazyLock::new(|| whole(READY));
    static IS_ROUTINE: LazyLock<Regex> = LazyLock::new(|| whole(ROUTINE));
    match words.as_bytes() {
        words if IS_HARMLESS.is_match(words) => Some(LogEvent::Routine),
        _ if level == Some(Level::Error) => None,
        words if IS_READY.is_match(words) => Some(LogEvent::Ready),
        words => IS_ROUTINE.is_match(words).then_some(LogEvent::Routine),
    }
}
