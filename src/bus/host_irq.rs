//! The host's side of an interrupt: its number, chip, counts and affinity, from `/proc`.

use std::{fs, io};

use crate::base::units;

/// One row of `/proc/interrupts`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HostIrq {
    pub(crate) number: u32,
    pub(crate) chip: String,
    /// Each online CPU, with the interrupts that it has taken.
    counts: Vec<(u32, u64)>,
}

impl HostIrq {
    /// The files that list the CPUs which it may go to, and those that it does go to.
    pub(super) const AFFINITY: &str = "smp_affinity_list";
    pub(super) const EFFECTIVE_AFFINITY: &str = "effective_affinity_list";

    /// The row whose handlers include `name`, as it stands now.
    pub(crate) fn read(name: &str) -> Option<Self> {
        Self::find(&fs::read_to_string("/proc/interrupts").ok()?, name)
    }

    fn find(table: &str, name: &str) -> Option<Self> {
        let mut lines = table.lines();
        let cpus =
            lines.next()?.split_whitespace().map(|title| title.strip_prefix("CPU")?.parse().ok());
        let mut words = lines.find(|line| line.contains(name))?.split_whitespace();
        let number = words.next()?.strip_suffix(':')?.parse().ok()?;
        let counts =
            cpus.map(|cpu| Some((cpu?, words.next()?.parse().ok()?))).collect::<Option<_>>()?;
        Some(Self { number, chip: words.next()?.to_owned(), counts })
    }

    /// Whether it passes through a remapping table. Only x86 and Arm's ITS show that in the name.
    pub(crate) fn is_remapped(&self) -> Option<bool> {
        let remapped = self.chip.starts_with("IR-") || self.chip.starts_with("ITS");
        (remapped || cfg!(target_arch = "x86_64")).then_some(remapped)
    }

    /// Each CPU that has taken some since `earlier`, with how many.
    pub(crate) fn taken_since(&self, earlier: &Self) -> Vec<(u32, u64)> {
        let before =
            |cpu| earlier.counts.iter().find(|count| count.0 == cpu).map_or(0, |count| count.1);
        let taken =
            self.counts.iter().map(|&(cpu, count)| (cpu, count.saturating_sub(before(cpu))));
        taken.filter(|&(_, count)| count > 0).collect()
    }

    /// The CPUs to which the kernel has really pointed it.
    pub(crate) fn effective_affinity(&self) -> io::Result<Vec<u32>> {
        units::parse_list(&self.file(Self::EFFECTIVE_AFFINITY)?).map_err(io::Error::other)
    }

    pub(super) fn file(&self, name: &str) -> io::Result<String> {
        Ok(fs::read_to_string(self.path(name))?.trim().to_owned())
    }

    fn path(&self, name: &str) -> String {
        format!("/proc/irq/{}/{name}", self.number)
    }

    /// Points it at one CPU until the result is dropped.
    pub(crate) fn steer(&self, cpu: u32) -> io::Result<Steering> {
        let path = self.path(Self::AFFINITY);
        let original = fs::read_to_string(&path)?;
        fs::write(&path, cpu.to_string())?;
        Ok(Steering { path, original })
    }
}

/// Restores an interrupt's affinity.
pub(crate) struct Steering {
    path: String,
    original: String,
}

impl Drop for Steering {
    fn drop(&mut self) {
        if let Err(error) = fs::write(&self.path, &self.original) {
            log::warn!("could not restore {} to {}: {error}", self.path, self.original.trim());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::HostIrq;

    const TABLE: &str = "           CPU0       CPU2
 16:          0          4  IO-APIC   16-fasteoi   i801_smbus, vfio-intx(0000:01:00.0)
 26:          7          0  IR-PCI-MSIX-0000:01:00.0    1-edge      vfio-msix[1](0000:01:00.0)
NMI:          0          0   Non-maskable interrupts
";

    #[test]
    fn a_row_is_found_by_its_handler() {
        let message = HostIrq::find(TABLE, "vfio-msix[1](0000:01:00.0)").unwrap();
        assert_eq!((message.number, message.is_remapped()), (26, Some(true)));
        let line = HostIrq::find(TABLE, "vfio-intx(0000:01:00.0)").unwrap();
        assert_eq!((line.number, line.chip.as_str()), (16, "IO-APIC"));
        assert_eq!(HostIrq::find(TABLE, "vfio-msix[0](0000:01:00.0)"), None);
    }

    #[test]
    fn counts_go_by_cpu_number_and_not_by_column() {
        let before = HostIrq::find(TABLE, "vfio-intx").unwrap();
        let after = HostIrq::find(&TABLE.replace(" 4 ", " 9 "), "vfio-intx").unwrap();
        assert_eq!(after.taken_since(&before), [(2, 5)]);
    }
}
