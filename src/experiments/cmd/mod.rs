//! `cmd`.

mod send;

use hw_defs::adapters::{Family, Product};
use hw_defs::hcr;
use hw_defs::mlx5::{self, Register, access_register_in, cmd_in};

use super::irq;
use crate::base::{UsageError, units};
use crate::card::session::{self, Experiment};
use crate::card::site::Impact;
use crate::card::{Bench, Options, Stopped, Target};
use crate::diagnosis::Flags;
use crate::driver::{self, Completion, RawCommand};
use crate::message::{self, Side};
use crate::observation::Command;
use crate::results::Report;

/// The longest mlx5 message that `cmd` sends or takes.
pub(crate) const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// Room for a reply whose layout is not known, and for any register.
const UNKNOWN_BYTES: usize = 1024;
/// A longer input is not spelled out in a report or its advice.
const MAX_QUOTED_INPUT: usize = 8192;

/// One raw firmware command.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CommandPlan {
    /// Its name in either case, or its number.
    pub opcode: String,
    /// The opcode modifier. By default that of `input` on mlx5, or else 0.
    pub modifier: Option<u16>,
    /// mthca and mlx4: the input modifier.
    pub input_modifier: Option<u32>,
    /// mthca and mlx4: the input parameter of a command that takes no mailbox.
    pub immediate: Option<u64>,
    /// mlx5: the register of ACCESS_REG, by name or number. It is read unless `modifier` is 0.
    pub register: Option<String>,
    /// mlx5: the whole message, whose opcode is filled in. mthca and mlx4: the input mailbox.
    pub input: Vec<u8>,
    /// The size of the reply, if not that of its known layout.
    pub output_bytes: Option<usize>,
    /// How often to send it, if more than once.
    pub repeat: Option<u64>,
    /// How the driver learns that it has ended.
    pub completion: Completion,
    /// The last bring-up step to run before it, if not all of them.
    pub until: Option<String>,
    /// Send it although it may leave something persistent.
    pub force: bool,
}

/// Brings the device up and sends one raw command.
pub fn cmd(target: &Target, options: &Options, plan: &CommandPlan) -> Result<Report, UsageError> {
    session::run(target, options, &mut Cmd { plan, prepared: Prepared::default() })
}

#[derive(Default)]
pub(crate) struct Prepared {
    command: Option<Command>,
    raw: RawCommand,
    output_bytes: usize,
    until: Option<&'static str>,
    is_harmless: bool,
}

impl CommandPlan {
    /// The command for this product, or why it cannot or may not be sent.
    pub(crate) fn prepare(&self, product: &Product) -> Result<Prepared, UsageError> {
        let family = product.family;
        let command = Command::parse(family, &self.opcode)
            .ok_or_else(|| UsageError(unknown_command(family, &self.opcode)))?;
        let (raw, output_bytes) = match family {
            Family::Mlx5 => self.mlx5_message(command),
            Family::Mthca | Family::Mlx4 => self.register_command(command),
        }
        .map_err(UsageError)?;
        let is_harmless = is_harmless(command, &raw);
        if !is_harmless && !self.force {
            return Err(UsageError(format!(
                "{command}, as given, is not known to leave nothing persistent: it might change flash, the port or other functions; \
                 add --force to send it"
            )));
        }
        let until = self
            .until
            .as_deref()
            .map(|name| session::find_step(name, driver::steps(product)))
            .transpose()?;
        if until.is_some() && self.completion == Completion::Irq {
            return Err(UsageError(
                "--completion irq needs the whole bring-up; leave out --until".to_owned(),
            ));
        }
        Ok(Prepared { command: Some(command), raw, output_bytes, until, is_harmless })
    }

    fn mlx5_message(&self, command: Command) -> Result<(RawCommand, usize), String> {
        if self.input_modifier.is_some() || self.immediate.is_some() {
            return Err("--input-modifier and --immediate are for mthca and mlx4; an mlx5 command takes --input".to_owned());
        }
        let accesses_register = mlx5::Opcode(command.opcode) == mlx5::Opcode::ACCESS_REG;
        let mut input = self.input.clone();
        let named = cmd_in::OPCODE.get(&input);
        if named != 0 && named != u64::from(command.opcode) {
            return Err(format!(
                "the input is the whole message, and it starts with opcode {named:#x}, not with that of {command}"
            ));
        }
        let least = message::usual_bytes(command, Side::Input).unwrap_or(mlx5::CMD_INLINE_BYTES);
        let has_register_data = input.len() > least;
        input.resize(
            if accesses_register && !has_register_data {
                UNKNOWN_BYTES
            } else {
                input.len().max(least)
            },
            0,
        );
        let mut modifier = self.modifier;
        if let Some(name) = &self.register {
            if !accesses_register {
                return Err("--register is for ACCESS_REG".to_owned());
            }
            let id = Register::from_name(name)
                .map(|register| register.0)
                .or_else(|| units::parse_number(name).ok()?.try_into().ok());
            let id: u16 = id.ok_or_else(|| {
                format!("{name:?} is no register; give a name, such as MCAM, or a number")
            })?;
            access_register_in::REGISTER_ID.set(&mut input, id.into());
            modifier.get_or_insert(mlx5::ACCESS_REG_READ as u16);
        }
        let modifier = modifier.unwrap_or(cmd_in::OP_MOD.get(&input) as u16);
        cmd_in::OP_MOD.set(&mut input, modifier.into());
        let usual = if accesses_register {
            Some(input.len())
        } else {
            message::usual_bytes(command, Side::Output)
        };
        let output_bytes =
            self.output_bytes.or(usual).unwrap_or(UNKNOWN_BYTES).max(mlx5::CMD_INLINE_BYTES);
        let longest = input.len().max(output_bytes);
        if longest > MAX_MESSAGE_BYTES {
            return Err(format!("a message has at most {MAX_MESSAGE_BYTES} bytes, not {longest}"));
        }
        Ok((
            RawCommand { opcode: command.opcode, modifier, input, ..RawCommand::default() },
            output_bytes,
        ))
    }

    fn register_command(&self, command: Command) -> Result<(RawCommand, usize), String> {
        if self.register.is_some() {
            return Err("--register is for mlx5".to_owned());
        }
        if self.immediate.is_some() && !self.input.is_empty() {
            return Err("a command takes --immediate or an input mailbox, not both".to_owned());
        }
        let usual = hcr::Mailboxes::of(command.family, command.opcode)
            .output
            .map(|_| message::usual_bytes(command, Side::Output).unwrap_or(UNKNOWN_BYTES));
        let output_bytes = self.output_bytes.or(usual).unwrap_or(0);
        let modifier = self.modifier.unwrap_or(0);
        let input_modifier = self.input_modifier.unwrap_or(if command.name() == Some("NOP") {
            hcr::NOP_AT_ONCE
        } else {
            0
        });
        let (immediate, input) = (self.immediate.unwrap_or(0), self.input.clone());
        let raw = RawCommand { opcode: command.opcode, modifier, input_modifier, immediate, input };
        raw.fits_register(output_bytes).map_err(|why| why.to_string())?;
        Ok((raw, output_bytes))
    }
}

/// Says which family has a command of this name, and where this one keeps the same facts.
fn unknown_command(family: Family, name: &str) -> String {
    let refusal = format!("{name:?} is no {family} command");
    let Some(foreign) = Family::ALL.into_iter().find_map(|other| Command::parse(other, name))
    else {
        return format!("{refusal}; give a name as Linux has it, such as NOP, or a number");
    };
    let instead = match (family, foreign.name().unwrap_or_default()) {
        (Family::Mlx5, "QUERY_FW") => {
            "mlx5 keeps its firmware version in the init segment of BAR 0, which `hcadiag info` shows"
        }
        (Family::Mlx5, "QUERY_DEV_LIM" | "QUERY_DEV_CAP") => "mlx5 has QUERY_HCA_CAP",
        (Family::Mlx5, "SW2HW_MPT" | "HW2SW_MPT" | "QUERY_MPT") => {
            "mlx5 has CREATE_MKEY, DESTROY_MKEY and QUERY_MKEY"
        }
        (Family::Mlx4, "QUERY_HCA_CAP" | "QUERY_DEV_LIM") => "mlx4 has QUERY_DEV_CAP",
        (Family::Mthca, "QUERY_HCA_CAP" | "QUERY_DEV_CAP") => "mthca has QUERY_DEV_LIM",
        (_, "CREATE_MKEY" | "DESTROY_MKEY" | "QUERY_MKEY") => {
            "this card has SW2HW_MPT, HW2SW_MPT and QUERY_MPT"
        }
        _ => "`hcadiag check DEVICE -v` shows the commands that this card is sent",
    };
    format!("{refusal}, but an {} one; {instead}", foreign.family)
}

/// Whether the command only reads, or makes what this function's next reset undoes.
fn is_harmless(command: Command, raw: &RawCommand) -> bool {
    let Some(name) = command.name() else { return false };
    match (command.family, name) {
        (Family::Mlx5, "ACCESS_REG") => {
            let register = Register(access_register_in::REGISTER_ID.get(&raw.input) as u16);
            // Nothing says that a read of the flash update registers leaves an update alone.
            u64::from(raw.modifier) == mlx5::ACCESS_REG_READ
                && register.name().is_some()
                && ![Register::MCC, Register::MCDA].contains(&register)
        }
        (
            Family::Mlx5,
            "ALLOC_PD" | "DEALLOC_PD" | "ALLOC_UAR" | "DEALLOC_UAR" | "CREATE_MKEY"
            | "DESTROY_MKEY",
        ) => true,
        (
            Family::Mthca | Family::Mlx4,
            "READ_MTT" | "READ_MGM" | "READ_MCG" | "MGID_HASH" | "SYNC_TPT" | "HW_HEALTH_CHECK",
        ) => true,
        _ => command.only_reads(),
    }
}

struct Cmd<'a> {
    plan: &'a CommandPlan,
    prepared: Prepared,
}

impl Experiment for Cmd<'_> {
    fn command(&self) -> &'static str {
        "cmd"
    }

    fn validate(&mut self, product: &Product) -> Result<(), UsageError> {
        self.prepared = self.plan.prepare(product)?;
        Ok(())
    }

    fn raw_command(&self) -> Option<Command> {
        self.prepared.command
    }

    fn flags(&self) -> Flags {
        let plan = self.plan;
        let is_quoted = (1..=MAX_QUOTED_INPUT).contains(&plan.input.len());
        Flags::default()
            .value("--modifier", plan.modifier)
            .value("--input-modifier", plan.input_modifier)
            .value("--immediate", plan.immediate.map(|value| format!("{value:#x}")))
            .value("--register", &plan.register)
            .value("--input", is_quoted.then(|| hex::encode(&plan.input)))
            .value("--input-file", (plan.input.len() > MAX_QUOTED_INPUT).then_some("FILE"))
            .value("--output-size", plan.output_bytes)
            .value("--repeat", plan.repeat)
            .choice(
                "--completion",
                Some(plan.completion).filter(|&how| how != Completion::default()),
            )
            .value("--until", self.prepared.until)
            .switch("--force", plan.force)
    }

    fn impact(&self) -> Impact {
        if self.prepared.is_harmless { Impact::Contained } else { Impact::WholeCard }
    }

    fn until(&self) -> Option<&str> {
        self.prepared.until
    }

    fn run(&mut self, bench: &mut Bench, _: &Options, report: &mut Report) -> Result<(), Stopped> {
        if self.plan.completion == Completion::Irq {
            bench.step("events", irq::complete_by_interrupt)?;
        }
        let (Prepared { raw, output_bytes, .. }, repeat) =
            (&self.prepared, self.plan.repeat.unwrap_or(1).max(1));
        let result = report.command.insert(Default::default());
        let mut is_unfollowed = false;
        bench.step("cmd", |bench| {
            send::send(bench, raw, *output_bytes, repeat, result, &mut is_unfollowed)
        })?;
        bench.disturbed_by =
            self.prepared.command.filter(|_| is_unfollowed && !self.prepared.is_harmless);
        report.verdict.summary = format!("{} succeeded", result.name);
        Ok(())
    }
}
