//! Every fault, with its syntax.

use hw_defs::adapters::Family;

use super::parse::Arguments;
use super::{Effect, Fate, Faults, IrqDrop};

/// A fault that a model offers.
#[derive(Debug)]
pub struct FaultKind {
    /// Its name.
    pub name: &'static str,
    /// What follows the name; brackets mark what may be left out.
    pub(crate) arguments: &'static str,
    /// The families that have it.
    pub families: &'static [Family],
    /// What the card then does.
    pub effect: &'static str,
    pub(super) add: fn(&mut Faults, &mut Arguments<'_>) -> Result<(), String>,
}

impl FaultKind {
    /// How it is written.
    pub fn syntax(&self) -> String {
        format!("{}{}", self.name, self.arguments)
    }
}

const ALL: &[Family] = &Family::ALL;
const MLX5: &[Family] = &[Family::Mlx5];

fn set<T>(setting: &mut T, value: T) -> Result<(), String> {
    *setting = value;
    Ok(())
}

fn push<T>(list: &mut Vec<T>, value: T) -> Result<(), String> {
    list.push(value);
    Ok(())
}

/// Every fault. An OPCODE is a name or a number; OPCODE@N means its Nth use alone.
pub const FAULTS: &[FaultKind] = &[
    FaultKind {
        name: "irq-drop",
        arguments: "[=VECTOR]",
        families: ALL,
        effect: "writes the event, raises nothing",
        add: |faults, args| {
            let lost = args.optional(Arguments::vector)?.map_or(IrqDrop::All, IrqDrop::Vector);
            push(&mut faults.irq_drops, lost)
        },
    },
    FaultKind {
        name: "msix-drop",
        arguments: "",
        families: ALL,
        effect: "loses MSI-X only",
        add: |faults, _| push(&mut faults.irq_drops, IrqDrop::Msix),
    },
    FaultKind {
        name: "irq-swap",
        arguments: "=A:B",
        families: ALL,
        effect: "raises vector B for vector A",
        add: |faults, args| match (args.vector()?, args.vector()?) {
            (from, to) if from == to => Err("A and B must differ".into()),
            swap => push(&mut faults.irq_swaps, swap),
        },
    },
    FaultKind {
        name: "irq-storm",
        arguments: "",
        families: ALL,
        effect: "never stops raising its latest interrupt",
        add: |faults, _| set(&mut faults.irq_storm, true),
    },
    FaultKind {
        name: "eqe-drop",
        arguments: "",
        families: ALL,
        effect: "completes commands, writes no event",
        add: |faults, _| set(&mut faults.eqe_drop, true),
    },
    FaultKind {
        name: "cmd-hang",
        arguments: "=OPCODE[:go-stays]",
        families: ALL,
        effect: "never completes it; go-stays also leaves the go bit set (mthca, mlx4)",
        add: |faults, args| {
            let command = args.command()?;
            let go_clears = args.optional(Arguments::go_stays)?.is_none();
            push(&mut faults.commands, command.with(Effect::Command(Fate::Hang { go_clears })))
        },
    },
    FaultKind {
        name: "cmd-late",
        arguments: "=OPCODE:DURATION",
        families: ALL,
        effect: "completes it that late",
        add: |faults, args| {
            let rule = args.command()?.with(Effect::Command(Fate::Late(args.duration()?)));
            push(&mut faults.commands, rule)
        },
    },
    FaultKind {
        name: "cmd-fail",
        arguments: "=OPCODE:STATUS[:SYNDROME]",
        families: ALL,
        effect: "refuses it; only mlx5 has a syndrome",
        add: |faults, args| {
            let (command, status) = (args.command()?, args.status()?);
            let syndrome = args.optional(|args| args.number("SYNDROME", u32::MAX))?.unwrap_or(0);
            let fate = Fate::Fail { status, syndrome };
            push(&mut faults.commands, command.with(Effect::Command(fate)))
        },
    },
    FaultKind {
        name: "cmd-skip",
        arguments: "=OPCODE",
        families: ALL,
        effect: "reports success for it, and neither does nor writes anything",
        add: |faults, args| {
            let fate = Fate::Fail { status: 0, syndrome: 0 };
            push(&mut faults.commands, args.command()?.with(Effect::Command(fate)))
        },
    },
    FaultKind {
        name: "init-stuck",
        arguments: "",
        families: MLX5,
        effect: "stays initializing",
        add: |faults, _| set(&mut faults.init_stuck, true),
    },
    FaultKind {
        name: "fw-stall",
        arguments: "",
        families: MLX5,
        effect: "stops its health counter and all commands",
        add: |faults, _| set(&mut faults.fw_stall, true),
    },
    FaultKind {
        name: "fw-stale",
        arguments: "",
        families: MLX5,
        effect: "starts with an error in its health buffer and a stopped counter, and answers every command",
        add: |faults, _| set(&mut faults.fw_stale, true),
    },
    FaultKind {
        name: "fw-error",
        arguments: "=OPCODE",
        families: MLX5,
        effect: "fills its health buffer there, and goes on",
        add: |faults, args| {
            push(&mut faults.commands, args.command()?.with(Effect::Command(Fate::Survive)))
        },
    },
    FaultKind {
        name: "fw-fatal",
        arguments: "=OPCODE",
        families: ALL,
        effect: "fills its health or catastrophic buffer there",
        add: |faults, args| {
            push(&mut faults.commands, args.command()?.with(Effect::Command(Fate::Fatal)))
        },
    },
    FaultKind {
        name: "fw-reset-request",
        arguments: "=OPCODE",
        families: MLX5,
        effect: "as fw-fatal, and asks its driver for a reset",
        add: |faults, args| {
            faults.asks_for_reset = true;
            push(&mut faults.commands, args.command()?.with(Effect::Command(Fate::Fatal)))
        },
    },
    FaultKind {
        name: "gone",
        arguments: "=OPCODE",
        families: ALL,
        effect: "reads all ones from there on",
        add: |faults, args| push(&mut faults.commands, args.command()?.with(Effect::Gone)),
    },
    FaultKind {
        name: "dma-dead",
        arguments: "",
        families: ALL,
        effect: "is alive, but its DMA goes nowhere",
        add: |faults, _| set(&mut faults.dma_dead, true),
    },
    FaultKind {
        name: "dma-stray",
        arguments: "",
        families: ALL,
        effect: "at INIT_HCA, writes 64 bytes past its firmware area or boot pages",
        add: |faults, args| {
            args.need_firmware_area()?;
            set(&mut faults.dma_stray, true)
        },
    },
    FaultKind {
        name: "dma-bits",
        arguments: "=N",
        families: ALL,
        effect: "drops the address bits from N up",
        add: |faults, args| set(&mut faults.dma_bits, Some(args.address_bit()?)),
    },
    FaultKind {
        name: "dma-contiguous",
        arguments: "",
        families: ALL,
        effect: "takes the pages of its firmware area, or its boot and init pages, to follow one another",
        add: |faults, args| {
            args.need_firmware_area()?;
            set(&mut faults.dma_contiguous, true)
        },
    },
    FaultKind {
        name: "page-hoard",
        arguments: "",
        families: MLX5,
        effect: "returns no pages",
        add: |faults, args| {
            args.need_own_pages()?;
            set(&mut faults.page_hoard, true)
        },
    },
    FaultKind {
        name: "page-eagain",
        arguments: "",
        families: MLX5,
        effect: "asks for the pages that a command needs, and refuses commands until it has them",
        add: |faults, args| {
            args.need_own_pages()?;
            set(&mut faults.page_eagain, true)
        },
    },
    FaultKind {
        name: "page-release",
        arguments: "=N",
        families: MLX5,
        effect: "once it is up, takes N more pages and offers them back, anew after each partial take",
        add: |faults, args| {
            args.need_own_pages()?;
            set(&mut faults.page_release, args.page_count()?)
        },
    },
    FaultKind {
        name: "mkey-limit",
        arguments: "=N",
        families: ALL,
        effect: "has room for N of the user's keys",
        add: |faults, args| set(&mut faults.mkey_limit, Some(args.number("N", u64::MAX)?)),
    },
    FaultKind {
        name: "mkey-leak",
        arguments: "=N",
        families: ALL,
        effect: "frees nothing at every Nth destroyed key",
        add: |faults, args| set(&mut faults.mkey_leak, Some(args.ordinal()?)),
    },
    FaultKind {
        name: "umr-error",
        arguments: "=N",
        families: MLX5,
        effect: "answers the Nth work request with an error CQE",
        add: |faults, args| set(&mut faults.umr_error, Some(args.ordinal()?)),
    },
    FaultKind {
        name: "garble",
        arguments: "=SEED",
        families: ALL,
        effect: "corrupts some replies, events and registers, as the seed decides",
        add: |faults, args| set(&mut faults.garble, Some(args.number("SEED", u64::MAX)?)),
    },
    FaultKind {
        name: "every",
        arguments: "=N:FAULT",
        families: ALL,
        effect: "has that fault at every Nth start from reset, and counts on through resets",
        add: Faults::add_recurring,
    },
];
