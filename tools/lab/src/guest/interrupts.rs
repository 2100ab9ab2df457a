//! The guest kernel's own record of VFIO interrupts.
//!
//! A vector leaves `/proc/interrupts` when its device is closed, so a whole run is traced instead.

use anyhow::Result;
use regex::Regex;

use super::Guest;

const TRACING: &str = "/sys/kernel/debug/tracing";

/// One call of vfio-pci's interrupt handler.
#[derive(Debug)]
pub(crate) struct Interrupt {
    pub(crate) cpu: u64,
    pub(crate) host_irq: u64,
    /// Such as `vfio-msix[3](0000:01:00.0)` or `vfio-intx(0000:01:00.0)`.
    pub(crate) handler: String,
}

impl Guest {
    /// Starts the record.
    pub(crate) fn record_interrupts(&mut self) -> Result<()> {
        let event = format!("{TRACING}/events/irq/irq_handler_entry");
        self.ok(&format!("echo 'name ~ \"vfio*\"' >{event}/filter; echo 1 >{event}/enable"))
            .map(drop)
    }

    /// Each distinct interrupt that was taken since the last call.
    pub(crate) fn interrupts_taken(&mut self) -> Result<Vec<Interrupt>> {
        let distinct = r"sed -n 's/.* \[\([0-9]*\)\] .* irq=/\1 /p'";
        let trace =
            self.ok(&format!("{distinct} {TRACING}/trace | sort -u; : >{TRACING}/trace"))?;
        let entry = Regex::new(r"(\d+) (\d+) name=(\S+)")?;
        let entries = entry.captures_iter(&trace).map(|entry| entry.extract().1);
        entries
            .map(|[cpu, irq, handler]| {
                Ok(Interrupt { cpu: cpu.parse()?, host_irq: irq.parse()?, handler: handler.into() })
            })
            .collect()
    }
}
