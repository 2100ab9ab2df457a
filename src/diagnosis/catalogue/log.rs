//! Findings that a kernel log can give.

super::catalogue! { LOG_ENTRIES:
    DRIVER_OWNERSHIP_TAKEN = "driver.ownership-taken", Error, InOrder,
        "mlx4 found the card's ownership semaphore taken: left so by an earlier driver, or held by another function.";
    DRIVER_STEP_FAILED = "driver.step-failed", Error, InOrder,
        "A kernel driver says that a step failed, and the log does not show why. A warning if the driver went on.";
    EQ_OVERRUN = "eq.overrun", Error, InOrder,
        "An event or CQ filled up before software had read it.";
    FW_DISABLED = "fw.function-disabled", Error, InOrder,
        "Firmware disabled or reset the function under its driver.";
    FW_OLD = "fw.old", Note, InOrder,
        "The driver knows of newer firmware.";
    FW_TEMPERATURE = "fw.high-temperature", Warning, InOrder,
        "The card warns of its temperature.";
    IRQ_BLOCKED = "irq.blocked", Error, Root,
        "The IOMMU refused the card's interrupt.";
    IRQ_UNHANDLED = "irq.unhandled", Error, InOrder,
        "The kernel disabled the card's interrupt line, on which no driver claimed the interrupts.";
    KERNEL_CRASH = "kernel.crash", Error, InOrder,
        "The kernel oopsed in the adapter's driver or during its bring-up. A warning for a mere warning or hang, and a note if nothing ties it to an adapter.";
    LOG_LEFT_OUT = "log.truncated", Warning, InOrder,
        "The log holds more distinct problems than are kept.";
    LOG_OTHER_DEVICE = "log.other-device", Note, InOrder,
        "A fault in the log belongs to a device that is no Mellanox adapter.";
    LOG_SOFTWARE_ROCE = "log.software-roce", Warning, InOrder,
        "The trouble is in `rdma_rxe`, which is software: no adapter firmware is involved. An error for an oops.";
    LOG_UNRECOGNISED = "log.unrecognised", Warning, InOrder,
        "An adapter's line reports a failure in words that hcadiag does not know.";
    MEMORY_CORRUPTED = "memory.corrupted", Error, InOrder,
        "Host memory was overwritten while an adapter was brought up, or in its driver. Stray DMA is among the suspects.";
    MKEY_LIMIT = "mkey.limit", Error, InOrder,
        "Firmware refused another MKey. A result in `mkey fill`, an error in a log.";
    MKEY_REGISTRATION = "mkey.registration-failed", Error, InOrder,
        "An application could not register memory, and the log does not show who refused.";
    NET_TIMEOUT = "net.transmit-timeout", Error, InOrder,
        "A send queue of the network interface stopped completing.";
    PCI_BUS_ERROR = "pci.bus-error", Error, InOrder,
        "The kernel logged a PCIe error at the card or above it. A warning if it was corrected. At a port with unknown devices behind it, a warning, or a note if corrected.";
    PCI_SLOT_POWER = "pci.slot-power", Warning, InOrder,
        "The slot advertises less power than the card may need.";
    PORT_CABLE = "port.cable", Warning, InOrder,
        "The card rejects a cable or a module.";
}
