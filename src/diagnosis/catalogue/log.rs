//! Findings that a log or a paste can give.

super::catalogue! { LOG_ENTRIES:
    APP_ASYNC_EVENT = "app.async-event", Error, InOrder,
        "An application got an asynchronous error of its device, a port, a QP or a CQ. A warning for a port.";
    APP_CALL_FAILED = "app.call-failed", Error, InOrder,
        "A verbs or DEVX call of an application failed, other than a registration.";
    APP_NO_DEVICE = "app.no-device", Error, InOrder,
        "An application found no RDMA device, or none for its PCI function. A note if it goes on without one.";
    CMD_NO_SLOT = "cmd.no-slot", Error, InOrder,
        "The kernel's driver found no free command slot, so firmware never saw the command.";
    DRIVER_HEALTH_REPORTER = "driver.health-reporter", Error, InOrder,
        "A reporter of `devlink health` is in error. A warning if it has only counted errors.";
    DRIVER_PARAMETER = "driver.parameter-ignored", Note, InOrder,
        "The driver ignores or corrects a module parameter.";
    DRIVER_OWNERSHIP_TAKEN = "driver.ownership-taken", Error, InOrder,
        "mlx4 found the card's ownership semaphore taken: left so by an earlier driver, or held by another function.";
    DRIVER_STEP_FAILED = "driver.step-failed", Error, InOrder,
        "A kernel driver says that a step failed; the finding has what the step needs and what its errno means. A warning if the driver went on.";
    EQ_OVERRUN = "eq.overrun", Error, InOrder,
        "An event or CQ filled up before software had read it.";
    FW_DISABLED = "fw.function-disabled", Error, InOrder,
        "Firmware disabled or reset the function under its driver.";
    FW_FLASH_RECOVERY = "fw.flash-recovery", Error, InOrder,
        "The card shows its flash recovery id: it runs no firmware.";
    FW_OLD = "fw.old", Note, InOrder,
        "The driver knows of newer firmware.";
    FW_TEMPERATURE = "fw.high-temperature", Warning, InOrder,
        "The card warns of its temperature.";
    IRQ_ALLOCATION = "irq.allocation-failed", Error, InOrder,
        "The kernel did not give the driver the interrupt vectors that it asked for.";
    IRQ_MSIX_OFF = "irq.msix-off", Warning, InOrder,
        "`lspci` shows MSI-X masked as a whole under a driver. A note if it is merely disabled.";
    IRQ_STRAY_VECTOR = "irq.stray-vector", Note, InOrder,
        "A CPU took an interrupt on a vector without a handler, and no adapter missed one at the time.";
    IRQ_BLOCKED = "irq.blocked", Error, Root,
        "The IOMMU refused the card's interrupt.";
    IRQ_UNHANDLED = "irq.unhandled", Error, InOrder,
        "The kernel disabled the card's interrupt line, on which no driver claimed the interrupts.";
    KERNEL_CRASH = "kernel.crash", Error, InOrder,
        "The kernel oopsed in the adapter's driver or during its bring-up. A warning for a mere warning or hang, and a note if nothing ties it to an adapter.";
    LOG_BINARY = "log.binary-data", Warning, InOrder,
        "Part of the log is compressed or binary data, which was not read.";
    LOG_LEFT_OUT = "log.truncated", Warning, InOrder,
        "The log holds more distinct problems than are kept.";
    LOG_OTHER_DEVICE = "log.other-device", Note, InOrder,
        "A fault in the log belongs to a device that is no Mellanox adapter.";
    LOG_SOFTWARE_ROCE = "log.software-roce", Warning, InOrder,
        "The trouble is in `rdma_rxe`, which is software: no adapter firmware is involved. An error for an oops.";
    LOG_UNRECOGNISED = "log.unrecognised", Warning, InOrder,
        "An adapter's line reports a failure in words that hcadiag does not know. A note if the kernel logged it as mere information.";
    MEMORY_CORRUPTED = "memory.corrupted", Error, InOrder,
        "Host memory was overwritten while an adapter was brought up, or in its driver. Stray DMA is among the suspects.";
    MKEY_LIMIT = "mkey.limit", Error, InOrder,
        "Firmware refused another MKey. A result in `mkey fill`, an error in a log.";
    MKEY_LOCATION = "mkey.location", Note, InOrder,
        "Where a listed card keeps its MKeys, beside a failed registration. It claims no cause.";
    MKEY_REGISTRATION = "mkey.registration-failed", Error, InOrder,
        "An application could not register memory, and the log does not show who refused. The suspects are ranked by errno. A warning where prose merely mentions it.";
    NET_TIMEOUT = "net.transmit-timeout", Error, InOrder,
        "A send queue of the network interface stopped completing.";
    PCI_BUS_ERROR = "pci.bus-error", Error, InOrder,
        "The kernel logged a PCIe error at the card or above it. A warning if it was corrected. At a port with unknown devices behind it, a warning, or a note if corrected.";
    PCI_HOT_REMOVED = "pci.hot-removed", Warning, InOrder,
        "The platform took the card off the bus by design, since no cable is plugged in.";
    PCI_SLOW_RESET = "pci.slow-reset", Note, InOrder,
        "The function needed more than a second to answer after a reset.";
    PCI_SLOT_POWER = "pci.slot-power", Warning, InOrder,
        "The slot advertises less power than the card may need.";
    PORT_CABLE = "port.cable", Warning, InOrder,
        "The card rejects a cable or a module.";
    PORT_INACTIVE = "port.inactive", Warning, InOrder,
        "A port has a link and no subnet manager. A note for a listed port without a link, and an error if an application needed the port.";
    SRIOV_FAILED = "sriov.failed", Error, InOrder,
        "Virtual functions could not be enabled: for want of address space or bus numbers, or by firmware's settings.";
}
