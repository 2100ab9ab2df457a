//! What the kernel logs about a device during a live run.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use hw_defs::adapters::Family;
use rustix::fs::{Mode, OFlags};

use super::event::Subject;
use super::reader::LogReader;
use crate::base::PciAddress;
use crate::observation::{Logged, Node, Observation, Observed};

/// Ends the reading even if the kernel logs faster than it is read.
const MAX_BYTES: u64 = 16 << 20;

/// The kernel's log from some moment on. It is empty where this user may not read it.
pub(crate) struct Watch(Option<File>);

impl Watch {
    pub(crate) fn start() -> Self {
        let open = || {
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let mut log = File::from(rustix::fs::open("/dev/kmsg", flags, Mode::empty())?);
            log.seek(SeekFrom::End(0)).map(|_| log)
        };
        Self(
            open()
                .inspect_err(|error| log::debug!("the kernel's log is not watched: {error}"))
                .ok(),
        )
    }

    /// The IOMMU faults and PCIe errors of one device since the start.
    pub(crate) fn finish(self, address: PciAddress) -> Vec<Observed> {
        self.0.map(|log| faults(&mut log.take(MAX_BYTES), address)).unwrap_or_default()
    }
}

fn faults(log: &mut dyn Read, address: PciAddress) -> Vec<Observed> {
    let mut reader = LogReader::default();
    // Which family it is makes no difference to these messages.
    reader.devices.add(Node::default(), &Subject::Address(address), Family::Mlx5);
    let device = Some(address.to_string());
    let nodes =
        super::read_with(reader, log, &|| false).map(|contents| contents.nodes).unwrap_or_default();
    let is_fault = |seen: &Observed| {
        use Logged::{DmaFault, InterruptBlocked, PcieError};
        seen.device == device
            && matches!(
                seen.what,
                Observation::Logged(DmaFault { .. } | InterruptBlocked(_) | PcieError { .. })
            )
    };
    nodes
        .into_iter()
        .flat_map(|node| node.folded)
        .flat_map(|folded| [folded.cause].into_iter().chain(folded.consequences))
        .filter(is_fault)
        .map(|seen| Observed { lines: Vec::new(), ..seen })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnosis::{Source, diagnose};
    use crate::observation::{Command, Stall};

    #[test]
    fn the_devices_own_fault_leads_and_takes_the_timeout_under_it() {
        let log = "\
3,901,5000000,-;DMAR: [DMA Read NO_PASID] Request device [00:02.0] fault addr 0x1000 [fault reason 0x06] PTE Read access is not set
3,902,5000100,-;DMAR: [DMA Write NO_PASID] Request device [01:00.0] fault addr 0x7000 [fault reason 0x05] PTE Write access is not set
6,903,5000200,-;vfio-pci 0001:01:00.0: resetting
 SUBSYSTEM=pci
";
        let stall = Stall::of(Command::parse(Family::Mlx5, "ENABLE_HCA").unwrap());
        let device = Some("0001:01:00.0".to_owned());
        let mut observed = vec![Observed { device, ..Observation::CommandTimedOut(stall).into() }];
        observed.extend(faults(&mut log.as_bytes(), "0001:01:00.0".parse().unwrap()));
        let [finding] = &diagnose(&observed, Source::Live)[..] else { panic!("{observed:?}") };
        assert_eq!(finding.code, "dma.unreachable");
        assert!(finding.summary.contains("0x7000"), "{finding:?}");
        assert_eq!(finding.consequences, ["ENABLE_HCA did not complete"]);
    }
}
