//! `cmd`.

mod send;

use hw_defs::adapters::{Family, Product};
use serde::{Serialize, Serializer};

use super::irq;
use crate::base::{UsageError, units};
use crate::card::experiment::{self, Needs, Objection, Plan, find_step};
use crate::card::{Card, Effect, Options, Stopped, Target};
use crate::diagnosis::Flags;
use crate::driver::{self, Completion};
use crate::message::{self, Draft, RawCommand, Value};
use crate::observation::Command;
use crate::results::Report;

/// A longer input is not spelled out in a report or its advice.
const MAX_QUOTED_INPUT: usize = 8192;

/// Send one raw firmware command.
#[derive(Clone, Debug, Default, clap::Args, Serialize)]
#[command(after_help = "Examples:
  hcadiag cmd 0000:01:00.0 QUERY_HCA_CAP --modifier 1
  hcadiag cmd 0000:01:00.0 ACCESS_REG --register MCAM
  hcadiag cmd model:cx4lx QUERY_EQ eq_number=16
  hcadiag cmd model:sinai query_fw --until query-fw
  hcadiag cmd model:cx4lx NOP --repeat 100000")]
#[non_exhaustive]
pub struct CommandPlan {
    /// The command, by name in either case or by number.
    #[arg(index = 2)]
    pub opcode: String,
    /// Fields of its input, named as `trace` prints them.
    #[arg(index = 3, value_name = "FIELD=VALUE")]
    pub fields: Vec<String>,
    /// The opcode modifier. By default that of the input on mlx5, or else 0.
    #[arg(long, visible_alias = "op-mod", value_name = "N", value_parser = units::parse_within::<u16>)]
    pub modifier: Option<u16>,
    /// mthca and mlx4: the input modifier.
    #[arg(long, value_name = "N", value_parser = units::parse_within::<u32>)]
    pub input_modifier: Option<u32>,
    /// mthca and mlx4: the input parameter of a command that takes no mailbox.
    #[arg(long, value_name = "N", value_parser = units::parse_number)]
    #[serde(serialize_with = "in_hex")]
    pub immediate: Option<u64>,
    /// mlx5: the register of ACCESS_REG, by name or number. It is read unless the modifier is 0.
    #[arg(long, value_name = "NAME")]
    pub register: Option<String>,
    /// The input in hex, plain or as a dump: on mlx5 the whole message, whose opcode is filled in,
    /// and on mthca and mlx4 the mailbox.
    // Its type is spelled out, so that clap takes the bytes for one value.
    #[arg(long, value_name = "HEX", value_parser = message::parse_hex, default_value = "", hide_default_value = true)]
    #[serde(serialize_with = "hex::serialize")]
    pub input: std::vec::Vec<u8>,
    /// The size of the reply. By default that of its layout.
    #[arg(long = "output-size", value_name = "SIZE", value_parser = |text: &str| units::parse_size(text).map(units::to_usize))]
    pub output_bytes: Option<usize>,
    /// Send it this often, one at a time, and show the last reply.
    #[arg(long, value_name = "N", value_parser = units::parse_count)]
    pub repeat: Option<u64>,
    /// How to learn that it has ended.
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub completion: Completion,
    /// Bring the device up only as far as this step first.
    #[arg(long, value_name = "STEP")]
    pub until: Option<String>,
    /// Send it although it may leave something persistent.
    #[arg(long)]
    pub force: bool,
}

fn in_hex<S: Serializer>(value: &Option<u64>, to: S) -> Result<S::Ok, S::Error> {
    value.map(|value| format!("{value:#x}")).serialize(to)
}

/// Brings the device up and sends one raw command.
pub fn cmd(target: &Target, options: &Options, plan: &CommandPlan) -> Result<Report, UsageError> {
    experiment::run(target, options, plan)
}

impl CommandPlan {
    /// The command for this family, or why it cannot be sent.
    fn encode(&self, family: Family) -> Result<RawCommand, Objection> {
        let command = message::parse_command(family, &self.opcode);
        let mut draft = Draft {
            modifier: self.modifier,
            input_modifier: self.input_modifier,
            immediate: self.immediate,
            input: self.input.clone(),
            output_bytes: self.output_bytes,
            command: command.map_err(|why| Objection::to("opcode", why))?,
        };
        if family == Family::Mlx5 && (self.input_modifier.is_some() || self.immediate.is_some()) {
            let option = if self.immediate.is_some() { "immediate" } else { "input-modifier" };
            let why = "--input-modifier and --immediate are for mthca and mlx4; an mlx5 command takes --input";
            return Err(Objection::to(option, why));
        }
        if let Some(register) = &self.register {
            match family {
                _ if draft.accesses_register() => draft.set_register(Value::Typed(register)),
                Family::Mlx5 => Err("--register is for ACCESS_REG".to_owned()),
                _ => Err("--register is for mlx5".to_owned()),
            }
            .map_err(|why| Objection::to("register", why))?;
        }
        let fields = self.fields.iter().map(|field| match field.split_once('=') {
            Some((name, value)) => Ok((name.trim(), Value::Typed(value.trim()))),
            None => Err(format!("{field:?} is not FIELD=VALUE, such as pd=17")),
        });
        let set =
            fields.collect::<Result<Vec<_>, _>>().and_then(|fields| draft.set_fields(&fields));
        set.map_err(|why| Objection::to("fields", why))?;
        Ok(draft.finish()?)
    }
}

impl Plan for CommandPlan {
    fn command(&self) -> &'static str {
        "cmd"
    }

    fn flags(&self) -> Flags {
        let flags = Flags::default().positional(&self.fields).and(Flags::of(self));
        match self.input.len() {
            0..=MAX_QUOTED_INPUT => flags,
            _ => flags.without(&["--input"]).value("--input-file", ["FILE"]),
        }
    }

    fn validate(&self, product: &Product) -> Result<Needs, Objection> {
        let (family, raw) = (product.family, self.encode(product.family)?);
        let (command, effect) = (Command { family, opcode: raw.opcode }, Effect::of(family, &raw));
        effect.allow(command, self.force)?;
        let until =
            self.until.as_ref().map(|name| find_step(name, driver::steps(product))).transpose()?;
        if until.is_some() && self.completion == Completion::Irq {
            let why = "--completion irq needs the whole bring-up; leave out --until";
            return Err(Objection::to("completion", why));
        }
        Ok(Needs { until, impact: effect.impact(), raw_command: Some(command) })
    }

    fn force(&mut self) {
        self.force = true;
    }

    fn run(&self, card: &mut Card, report: &mut Report) -> Result<(), Stopped> {
        if self.completion == Completion::Irq {
            card.step("events", irq::complete_by_interrupt)?;
        }
        // It was validated for this card.
        let raw = self.encode(card.family()).map_err(|_| Stopped)?;
        let result = report.command.insert(Default::default());
        card.step("cmd", |card| send::send(card, &raw, self.repeat.unwrap_or(1).max(1), result))?;
        report.verdict.summary = format!("{} succeeded", result.name);
        Ok(())
    }
}
