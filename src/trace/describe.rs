//! An event in words, for `trace` and for the log.

use std::time::Duration;

use hw_defs::adapters::Family;
use hw_defs::{Structure, hcr, mlx4, mlx5, pci};

use super::format::{
    Access, CutBy, Event, Exchange, HealthReport, HealthState, IcmAction, IcmMapping, PageAction,
    PageReport, Register, RouteChange, RouteReport, Space, StepReport,
};
use crate::base::units;
use crate::message::{self, Side};
use crate::observation::{Command, Route};
use crate::results::StepStatus;

impl Event {
    pub(crate) fn describe(&self, family: Family) -> String {
        match self {
            Self::Start(start) => format!("a run on {} starts", start.device),
            Self::Adapter { .. } => "the adapter is identified".to_owned(),
            Self::Submit { sequence, opcode } => {
                format!("#{sequence} {} submitted", Command { family, opcode: *opcode })
            }
            Self::Command(exchange) => exchange.describe(family),
            Self::Map { purpose, iova, bytes } => {
                format!("DMA map {iova:#x}, {} for {purpose}", units::size(*bytes))
            }
            Self::Unmap { purpose, iova, bytes } => {
                format!("DMA unmap {iova:#x}, {} of {purpose}", units::size(*bytes))
            }
            &Self::Interrupt { mode, vector, count } => {
                format!("{} on {}", units::counted(count, "interrupt"), Route { mode, vector })
            }
            Self::Eqe { eq, name, fields, .. } => {
                let set = fields.iter().filter(|field| !field.is_zero());
                let set = String::from_iter(set.map(|it| format!(" {}={}", it.name, it.value)));
                format!("event {name} on EQ {eq}{}{set}", if set.is_empty() { "" } else { ":" })
            }
            Self::Step(step) => step.describe(),
            Self::Icm(mapping) => mapping.describe(),
            Self::Pages(pages) => pages.describe(),
            Self::Route(route) => route.describe(),
            Self::Health(health) => health.describe(family),
            Self::Register(register) => register.describe(family),
            Self::Omitted { reads } => {
                format!("{} not recorded", units::counted(*reads, "more register read"))
            }
            Self::Failure { step, opcode, .. } => {
                let step = step.as_ref().map(|step| format!(" in step {step}"));
                let command = opcode.map(|opcode| format!(" at {}", Command { family, opcode }));
                format!("failure{}{}", step.unwrap_or_default(), command.unwrap_or_default())
            }
            Self::Finding(it) => format!("{} {}: {}", it.severity.name(), it.code, it.summary),
            Self::End => "the run ends".to_owned(),
            Self::Unknown => "an event that this version does not know".to_owned(),
        }
    }
}

impl StepReport {
    fn describe(&self) -> String {
        let status = match self.status {
            None => "starts",
            Some(StepStatus::Passed) => "passed",
            Some(StepStatus::Failed) => "FAILED",
            Some(StepStatus::Skipped) => "skipped",
        };
        let colon = if self.detail.is_empty() { "" } else { ": " };
        format!("step {} {status}{colon}{}", self.name, self.detail)
    }
}

impl IcmMapping {
    /// The size is exact, so that it can be set beside the kernel's.
    fn describe(&self) -> String {
        let action = match self.action {
            IcmAction::Map => "map",
            IcmAction::Unmap => "unmap",
        };
        let address = self.icm_address.map(|at| format!(" at {at:#x}")).unwrap_or_default();
        let (kib, chunks) = (self.bytes / 1024, units::counted(self.chunks, "chunk"));
        format!(
            "ICM {action} {}{address}: {kib} KiB in {chunks}, IOVA {:#x}",
            self.table, self.iova
        )
    }
}

impl PageReport {
    fn describe(&self) -> String {
        let pages = units::counted(self.pages, "page");
        let what = match self.action {
            PageAction::AskedForBoot => format!("firmware asks for {pages} to boot"),
            PageAction::AskedForInit => format!("firmware asks for {pages} to initialize"),
            PageAction::Asked => format!("firmware asks for {pages}"),
            PageAction::Offered => format!("firmware offers {pages} back"),
            PageAction::Given => format!("gave {pages}"),
            PageAction::Returned => format!("got {pages} back"),
            PageAction::Refused => format!("firmware refused the {pages}"),
            PageAction::DeniedByPolicy => format!("denied {pages}, as the user chose"),
            PageAction::DeniedByBudget => format!("denied {pages}, which exceed the budget"),
            PageAction::DeniedByHost => format!("denied {pages}, which the host refused"),
            PageAction::DeniedToOtherFunction => format!("denied {pages} to another function"),
            PageAction::Unanswered => format!("left the event about {pages} unanswered"),
        };
        format!("pages of function {}: {what}; firmware holds {}", self.function, self.held)
    }
}

impl RouteReport {
    fn describe(&self) -> String {
        let change = match self.change {
            RouteChange::Created => "created",
            RouteChange::Enabled => "enabled",
            RouteChange::Steered => "steered",
            RouteChange::Moved => "moved",
            RouteChange::Restored => "restored",
        };
        let (start, vector) = (format!("route {change}: EQ {} to", self.eq), self.vector);
        let Some(mode) = self.mode else {
            return format!("{start} vector {vector}, which is not enabled");
        };
        let known = |value: Option<String>| value.unwrap_or_else(|| "unknown".to_owned());
        let chip = self.chip.as_ref().map(|chip| format!(" ({chip})")).unwrap_or_default();
        let remapped = match self.remapped {
            Some(true) => "remapped",
            Some(false) => "not remapped",
            None => "remapping unknown",
        };
        let affinity = self.affinity.as_ref().map(|list| format!(" (affinity {list})"));
        format!(
            "{start} {}, host IRQ {}{chip}, {remapped}, CPU {}{}",
            Route { mode, vector },
            known(self.host_irq.map(|irq| irq.to_string())),
            known(self.effective_affinity.clone()),
            affinity.unwrap_or_default()
        )
    }
}

impl HealthReport {
    fn describe(&self, family: Family) -> String {
        let what = match (self.state, self.counter) {
            (HealthState::Good, _) => "firmware reports no error".to_owned(),
            (HealthState::Gone, _) => "the card reads all ones".to_owned(),
            (HealthState::Stalled, Some(at)) => format!("the counter has stopped at {at:#x}"),
            (HealthState::Stalled, None) => "the counter has stopped".to_owned(),
            (HealthState::Error, _) => message::decode_health(family, &self.buffer).0,
        };
        format!("health: {what}{}", if self.predates_run { ", from before this run" } else { "" })
    }
}

impl Register {
    fn describe(&self, family: Family) -> String {
        let access = match self.access {
            Access::Read => "read",
            Access::Write => "write",
        };
        let space = match self.space {
            Space::Bar(index) => format!("bar{index}"),
            Space::Config => "config".to_owned(),
        };
        let name = self.name(family).map(|name| format!(" ({})", name.to_ascii_lowercase()));
        let repeats = match self.repeats {
            0 => String::new(),
            repeats => format!(", {}", units::counted(repeats, "more time")),
        };
        let (name, width) = (name.unwrap_or_default(), 2 + 2 * usize::from(self.bytes));
        format!("{access} {space} {:#x}{name}: {:#0width$x}{repeats}", self.offset, self.value)
    }

    fn name(&self, family: Family) -> Option<&'static str> {
        const GO: u64 = hcr::BASE + hcr::register::GO.dword_offset() as u64;
        match (self.space, family, self.offset) {
            (Space::Config, _, offset) if offset == u64::from(pci::COMMAND) => Some("command"),
            (Space::Config, _, offset) if offset == u64::from(pci::CLASS_REVISION) => Some("class"),
            (Space::Bar(mlx5::REGISTER_BAR), Family::Mlx5, offset) => {
                let offset = usize::try_from(offset).ok()?;
                let mut members = mlx5::InitSeg::SCHEMA.members.iter();
                Some(members.find(|member| member.field.range().contains(&offset))?.name)
            }
            (Space::Bar(hcr::REGISTER_BAR), _, hcr::RESET) => Some("reset"),
            (Space::Bar(hcr::REGISTER_BAR), _, GO) => Some("go"),
            (Space::Bar(hcr::REGISTER_BAR), Family::Mlx4, mlx4::OWNER) => Some("owner"),
            (Space::Bar(hcr::REGISTER_BAR), Family::Mlx4, mlx4::RESET_SEMAPHORE) => {
                Some("semaphore")
            }
            _ => None,
        }
    }
}

impl Exchange {
    /// Such as `#4 MANAGE_PAGES`.
    pub(crate) fn title(&self, family: Family) -> String {
        format!("#{} {}", self.sequence, Command { family, opcode: self.opcode })
    }

    /// How much of a side a kernel log has, unless that is all of it.
    pub(crate) fn describe_cut(&self, side: Side) -> Option<String> {
        let shown = if side == Side::Input { self.input.len() } else { self.output.len() };
        Some(match self.cut(side)?.whole_bytes {
            Some(whole) => format!("cut short at {shown} of {whole} bytes"),
            None => "not in the log".to_owned(),
        })
    }

    fn describe(&self, family: Family) -> String {
        let parameters = [
            ("input modifier", self.input_modifier.map(u64::from)),
            ("parameter", self.immediate_input),
            ("result", self.immediate_output),
            ("syndrome", self.syndrome.map(u64::from)),
        ];
        let parameters: String = parameters
            .iter()
            .filter_map(|(name, value)| {
                Some(format!(", {name} {:#x}", value.filter(|&value| value != 0)?))
            })
            .collect();
        let modifier = match (self.input_cut, &self.input[..]) {
            (Some(_), []) => String::new(),
            _ => format!(" modifier {:#x}", self.modifier),
        };
        let outcome = match (self.delivery_status, self.status) {
            (Some(status), _) => format!("not delivered (delivery status {status:#x})"),
            (None, Some(status)) => format!("status {status:#x}"),
            (None, None) if self.output_cut.is_some() => "status unknown".to_owned(),
            (None, None) => "no answer".to_owned(),
        };
        let took = self.duration_ns.map(|nanos| units::duration(Duration::from_nanos(nanos)));
        let within = if self.noticed_late { "in at most" } else { "in" };
        let took = took.map(|took| format!(" {within} {took}")).unwrap_or_default();
        let cuts: String = [Side::Input, Side::Output]
            .into_iter()
            .filter_map(|side| Some(format!("; {side} {}", self.describe_cut(side)?)))
            .collect();
        format!("{}{modifier}: {outcome}{took}{parameters}{cuts}", self.title(family))
    }
}

impl CutBy {
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::EndOfRun => "no output had come when the log ended or the driver started again",
            Self::LostLines => "lines are missing from the log",
            Self::OtherDump => "the rows of two dumps at once cannot be told apart",
            Self::EarlyKernel => "this early kernel leaves out a dump's last mailboxes",
        }
    }
}
