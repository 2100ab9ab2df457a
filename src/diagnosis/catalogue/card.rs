//! Findings about a card, its commands, its DMA and its interrupts.

super::catalogue! { CARD_ENTRIES:
    CMD_FAILED = "cmd.failed", Error, InOrder,
        "Firmware refused a command. The status is decoded, and the syndrome where it is known.";
    CMD_LEFT_TO_RESET = "cmd.left-to-reset", Warning, InOrder,
        "After a command that `cmd --force` sent, teardown found the card in a state that it does not know. The rest is left to the reset.";
    CMD_TIMEOUT = "cmd.timeout", Error, InOrder,
        "A command did not complete within its deadline.";
    CMD_NO_RESPONSE = "cmd.no-response", Error, InOrder,
        "Firmware is alive but has answered no command at all. Blocked DMA is the first suspect.";
    CQE_ERROR = "cqe.error", Error, InOrder,
        "A work request ended in an error completion, which is decoded field by field.";
    DMA_HIGH_ADDRESS = "dma.high-address", Error, Root,
        "The card works with low DMA addresses, and fails with high ones. It names the first address bit that fails, where a bit is the cause.";
    DMA_PLACEMENT_REFUSED = "dma.placement-refused", Error, InOrder,
        "The address of `--iova` lies outside the IOMMU's ranges, or in a PCI window of the host.";
    DMA_SCATTER = "dma.scatter", Error, Root,
        "The card works with contiguous memory, and fails when its pages are scattered.";
    DMA_SMALL_CHUNKS = "dma.small-chunks", Error, Root,
        "The card fails when the same contiguous memory is listed in small chunks.";
    DMA_STRAY_WRITE = "dma.stray-write", Error, Root,
        "The card wrote just outside memory that was mapped for it.";
    DMA_UNCONFIRMED = "dma.unconfirmed", Warning, InOrder,
        "A placement failed, but not twice, or the low one failed afterwards too. The failure has its own finding.";
    DMA_UNREACHABLE = "dma.unreachable", Error, Root,
        "The card's DMA does not reach host memory: the IOMMU faulted, or a successful command left its mailbox untouched before any DMA had worked.";
    DMA_UNTESTED = "dma.untested", Warning, InOrder,
        "This host could not give `dma` one of its placements, for the reason given.";
    EQ_NO_ENTRY = "eq.no-entry", Error, InOrder,
        "Commands complete, but the card writes no event for them, so it has no reason to interrupt.";
    FW_BAD_REPLY = "fw.bad-reply", Error, InOrder,
        "The card reported a size, count, index or address that cannot be right, or answered a query with nothing.";
    FW_FATAL = "fw.fatal", Error, InOrder,
        "Firmware reported an error in its health or catastrophic error buffer, which is decoded. It says so if the error is older than the run.";
    FW_HEALTH_EVENT = "fw.health-event", Warning, InOrder,
        "mlx5 firmware recorded something that it ranks below an error, and asks for no reset. A note below its severity \"warning\". An error in a live run, whose step fails on any syndrome.";
    FW_STALLED = "fw.stalled", Error, InOrder,
        "Firmware's health counter has stopped.";
    FW_STUCK_INITIALIZING = "fw.stuck-initializing", Error, InOrder,
        "Firmware never cleared its initializing bit.";
    ICM_PROFILE = "icm.profile-refused", Error, InOrder,
        "The profile does not fit the card. INIT_HCA was not sent.";
    IRQ_NOT_DELIVERED = "irq.not-delivered", Error, InOrder,
        "The card completed a command and wrote its event, but no interrupt arrived.";
    IRQ_STORM = "irq.storm", Error, InOrder,
        "Interrupts keep coming with no event behind them.";
    IRQ_UNTESTED = "irq.untested", Warning, InOrder,
        "An interrupt could not be tested, for the reason given. An error under `--require-all`, or when no interrupt could be raised at all.";
    IRQ_WRONG_CPU = "irq.wrong-cpu", Error, InOrder,
        "An interrupt was taken by a CPU outside its effective affinity.";
    IRQ_WRONG_VECTOR = "irq.wrong-vector", Error, InOrder,
        "An EQ's interrupt arrived on another vector than the queue names.";
    MEMORY_BUDGET = "memory.budget", Error, InOrder,
        "The card needs more memory than `--memory` allows.";
    MEMORY_REFUSED = "memory.refused", Error, InOrder,
        "The host would not allocate, pin or map memory that the card needs.";
    MODEL_VIOLATION = "model.violation", Error, InOrder,
        "A model caught its driver at something that a card would punish. It is a bug in hcadiag or in the model.";
    OUTPUT_LOST = "output.lost", Error, InOrder,
        "An output file could be opened but not written to its end. The run itself went on, and an older file was left as it was.";
    PAGES_NOT_RETURNED = "pages.not-returned", Error, InOrder,
        "Firmware kept pages that it had been given.";
    PCI_ACCESS_FAILED = "pci.access-failed", Error, InOrder,
        "A system call on the open device failed.";
    PCI_DEVICE_GONE = "pci.device-gone", Error, InOrder,
        "The card's registers read all ones: it no longer answers on PCI.";
    UNSUPPORTED = "driver.unsupported", Error, InOrder,
        "hcadiag will not do this on this function, for the reason given.";
}
