//! A command, put together from fields by name, or from bytes.

use hw_defs::adapters::Family;
use hw_defs::hcr::{self, GoWord, MAILBOX_BYTES};
use hw_defs::mlx5::{self, CMD_INLINE_BYTES, CmdIn, Register, RegisterMethod};
use hw_defs::{Field, Overflow, Structure, mlx4, mthca};
use zerocopy::IntoBytes;

use super::layout::{self, ADDRESS_BITS, Form, NamedField, find, usual_bytes};
use super::{Side, parse_hex};
use crate::base::{UsageError, nearest, units};
use crate::observation::Command;

/// The longest mlx5 message that is sent or taken for a user.
pub(crate) const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// Room for a reply whose layout is not known, and for any register.
const UNKNOWN_BYTES: usize = 1024;

/// A command as numbers and bytes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RawCommand {
    /// Its opcode.
    pub opcode: u16,
    /// Its opcode modifier.
    pub modifier: u16,
    /// mthca and mlx4: the input modifier.
    pub input_modifier: u32,
    /// mthca and mlx4: the input parameter, where `input` is empty.
    pub immediate: u64,
    /// mlx5: the whole message, over which opcode and modifier are written. mthca and mlx4: the
    /// input mailbox.
    pub input: Vec<u8>,
    /// The size of the reply. On mthca and mlx4, 0 asks for the output parameter.
    pub output_bytes: usize,
}

impl RawCommand {
    /// The command of this name, with these fields, named as `hcadiag trace` prints them.
    pub fn by_name(family: Family, name: &str, fields: &[(&str, u64)]) -> Result<Self, UsageError> {
        let mut draft = Draft::new(parse_command(family, name).map_err(UsageError)?);
        let fields =
            Vec::from_iter(fields.iter().map(|&(name, value)| (name, Value::Number(value))));
        draft.set_fields(&fields).and_then(|()| draft.finish()).map_err(UsageError)
    }

    /// A typed command, for a batch or to append a list to its input.
    pub fn of<C: hw_defs::Command>(command: &C) -> Self {
        let encoded = command.encode();
        Self {
            opcode: encoded.opcode,
            modifier: encoded.modifier,
            input_modifier: encoded.input_modifier,
            immediate: encoded.immediate,
            input: encoded.input.to_vec(),
            output_bytes: if encoded.has_immediate_output { 0 } else { size_of::<C::Output>() },
        }
    }

    /// Says why, if this family's command interface cannot hold it.
    pub(crate) fn fits(&self, family: Family) -> Result<(), String> {
        let (what, max) = match family {
            Family::Mlx5 => ("a message", MAX_MESSAGE_BYTES),
            Family::Mthca | Family::Mlx4 => {
                let word = GoWord::default().with_opcode(self.opcode);
                let word = word.and_then(|word| word.with_op_modifier(self.modifier));
                word.map_err(|overflow| overflow.to_string())?;
                ("a mailbox", MAILBOX_BYTES)
            }
        };
        match self.input.len().max(self.output_bytes) {
            bytes if bytes > max => Err(format!("{what} has at most {max} bytes, not {bytes}")),
            _ => Ok(()),
        }
    }
}

/// What is given for a field.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Value<'a> {
    Number(u64),
    /// As it was typed: a number, bytes in hex, text or a register's name, as its field takes.
    Typed(&'a str),
}

impl Value<'_> {
    pub(crate) fn number(self) -> Result<u64, String> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Typed(text) => units::parse_number(text),
        }
    }

    fn fitted<T: TryFrom<u64>>(self, name: &'static str) -> Result<Option<T>, String> {
        Overflow::fit(name, self.number()?).map(Some).map_err(|overflow| overflow.to_string())
    }

    pub(crate) fn bytes(self) -> Result<Vec<u8>, String> {
        match self {
            Self::Number(number) => Ok(number.to_be_bytes().to_vec()),
            Self::Typed(text) => parse_hex(text),
        }
    }
}

/// A command of which only some parts are given yet.
#[derive(Clone, Debug)]
pub(crate) struct Draft {
    pub(crate) command: Command,
    pub(crate) modifier: Option<u16>,
    pub(crate) input_modifier: Option<u32>,
    pub(crate) immediate: Option<u64>,
    pub(crate) input: Vec<u8>,
    pub(crate) output_bytes: Option<usize>,
}

impl Draft {
    pub(crate) fn new(command: Command) -> Self {
        let (modifier, input_modifier, immediate, output_bytes) = (None, None, None, None);
        Self { command, modifier, input_modifier, immediate, input: Vec::new(), output_bytes }
    }

    /// Every field that can be given, with the unions as the parts so far select them.
    pub(crate) fn fields(&self) -> Vec<NamedField> {
        let room =
            if self.command.family == Family::Mlx5 { MAX_MESSAGE_BYTES } else { MAILBOX_BYTES };
        let header = CmdIn::new().with_op_mod(self.modifier.unwrap_or(0));
        let selectors = match self.modifier {
            Some(_) if !self.accesses_register() => header.as_bytes(),
            _ => &self.input,
        };
        layout::fields(self.command, Side::Input, selectors, room)
    }

    /// Sets fields by name. Their order does not matter: what selects a layout is set first.
    pub(crate) fn set_fields(&mut self, given: &[(&str, Value<'_>)]) -> Result<(), String> {
        let is = |name: &str, wanted: &str| name.eq_ignore_ascii_case(wanted);
        for (_, value) in given.iter().filter(|(name, _)| is(name, "input")) {
            self.input = value.bytes().map_err(|why| format!("input: {why}"))?;
        }
        let mut plain = Vec::with_capacity(given.len());
        for &(name, value) in given.iter().filter(|(name, _)| !is(name, "input")) {
            if !self.set_parameter(name, value)? {
                plain.push((name, value));
            }
        }
        let fields = if plain.is_empty() { Vec::new() } else { self.fields() };
        for (name, value) in plain {
            let named = find(&fields, self.command, name)?;
            self.set(named, value).map_err(|why| format!("{named}: {why}"))?;
        }
        Ok(())
    }

    /// Sets what is no plain field of the input, and says whether `name` is such a one.
    fn set_parameter(&mut self, name: &str, value: Value<'_>) -> Result<bool, String> {
        let is_mlx5 = self.command.family == Family::Mlx5;
        match name.to_ascii_lowercase().as_str() {
            "op_mod" | "op_modifier" | "modifier" => self.modifier = value.fitted("op_mod")?,
            "in_modifier" | "input_modifier" if !is_mlx5 => {
                self.input_modifier = value.fitted("in_modifier")?;
            }
            "in_param" | "immediate" if !is_mlx5 => self.immediate = Some(value.number()?),
            "output_size" => self.output_bytes = value.fitted("output_size")?,
            "register_id" if self.accesses_register() => self.set_register(value)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Names the register of ACCESS_REG, which is then read unless the modifier is given.
    pub(crate) fn set_register(&mut self, value: Value<'_>) -> Result<(), String> {
        let register = match value {
            Value::Typed(name) => Register::from_name(name)
                .or_else(|| units::parse_within(name).ok().map(Register))
                .ok_or_else(|| {
                    format!("{name:?} is no register; give a name, such as MCAM, or a number")
                })?,
            number => Register(number.fitted("register_id")?.unwrap_or_default()),
        };
        self.write(mlx5::access_register_in::REGISTER_ID, register.0.into());
        self.modifier.get_or_insert(RegisterMethod::READ.0);
        Ok(())
    }

    pub(crate) fn accesses_register(&self) -> bool {
        (self.command.family, self.command.opcode) == (Family::Mlx5, mlx5::Opcode::ACCESS_REG.0)
    }

    fn set(&mut self, named: NamedField, value: Value<'_>) -> Result<(), String> {
        let mut field = named.field;
        match (named.form, named.name) {
            (Form::List, _) => return Err(format!("it is a list; write {named}[0]")),
            // Linux sets its first word as a number, and QUERY_EQ gives only that one back.
            (_, "EVENT_BITMASK") if value.number().is_ok() => field.width = ADDRESS_BITS,
            _ => {}
        }
        if field.width <= ADDRESS_BITS {
            let number = Overflow::check("the field", field.width, value.number()?);
            self.write(field, number.map_err(|overflow| overflow.to_string())?);
            return Ok(());
        }
        let room = field.width / 8;
        let bytes = match (named.form, value) {
            (Form::Text, Value::Typed(text)) if text.len() <= room => text.as_bytes().to_vec(),
            (Form::Text, _) => return Err(format!("it takes text of at most {room} bytes")),
            _ => value.bytes().ok().filter(|bytes| bytes.len() == room).ok_or_else(|| {
                format!("give all its {room} bytes in hex, or 64 bits of them as {named}[0]")
            })?,
        };
        self.grow(field.range().end);
        field.bytes_mut(&mut self.input).fill(0);
        field.bytes_mut(&mut self.input)[..bytes.len()].copy_from_slice(&bytes);
        Ok(())
    }

    fn write(&mut self, field: Field, value: u64) {
        self.grow(field.range().end.max(usual_bytes(self.command, Side::Input).unwrap_or(0)));
        field.set(&mut self.input, value);
    }

    fn grow(&mut self, bytes: usize) {
        self.input.resize(self.input.len().max(bytes), 0);
    }

    /// Fills in the usual sizes and modifiers, and refuses what cannot be sent.
    pub(crate) fn finish(self) -> Result<RawCommand, String> {
        let family = self.command.family;
        let raw = match family {
            Family::Mlx5 => self.mlx5_message()?,
            Family::Mthca | Family::Mlx4 => self.register_command()?,
        };
        raw.fits(family).map(|()| raw)
    }

    fn mlx5_message(mut self) -> Result<RawCommand, String> {
        let (command, header) = (self.command, CmdIn::copied_from(&self.input));
        if ![0, command.opcode].contains(&header.opcode().0) {
            return Err(format!(
                "the input is the whole message, and it starts with opcode {:#x}, not with that of {command}",
                header.opcode().0
            ));
        }
        let least = usual_bytes(command, Side::Input).unwrap_or(CMD_INLINE_BYTES);
        let usual = if self.accesses_register() {
            let register = mlx5::AccessRegisterIn::copied_from(&self.input).register_id();
            let known = register.schema().map_or(0, |schema| schema.layout.bytes);
            let is_sized = known != 0 || self.input.len() > least;
            self.grow(if is_sized { least + known } else { UNKNOWN_BYTES });
            // MCQI answers with as many bytes more as are asked for.
            let data = mlx5::McqiReg::copied_from(&self.input[least..]).data_size();
            let more = if register == Register::MCQI { usize::from(data) } else { 0 };
            Some(self.input.len().max(least + known + more))
        } else {
            self.grow(least);
            usual_bytes(command, Side::Output)
        };
        let modifier = self.modifier.unwrap_or(header.op_mod());
        self.write(mlx5::cmd_in::OP_MOD, modifier.into());
        let output_bytes =
            self.output_bytes.or(usual).unwrap_or(UNKNOWN_BYTES).max(CMD_INLINE_BYTES);
        let (opcode, input) = (command.opcode, self.input);
        Ok(RawCommand { opcode, modifier, input, output_bytes, ..RawCommand::default() })
    }

    fn register_command(self) -> Result<RawCommand, String> {
        let Command { family, opcode } = self.command;
        if self.immediate.is_some() && !self.input.is_empty() {
            return Err("a command takes an immediate or an input mailbox, not both".to_owned());
        }
        let usual = hcr::Mailboxes::of(family, opcode)
            .output
            .map(|_| usual_bytes(self.command, Side::Output).unwrap_or(UNKNOWN_BYTES));
        let is_nop = opcode == hcr::cmd::NOP.opcode();
        Ok(RawCommand {
            opcode,
            modifier: self.modifier.unwrap_or(0),
            input_modifier: self.input_modifier.unwrap_or(if is_nop {
                hcr::NOP_AT_ONCE
            } else {
                0
            }),
            immediate: self.immediate.unwrap_or(0),
            input: self.input,
            output_bytes: self.output_bytes.or(usual).unwrap_or(0),
        })
    }
}

/// The names of a family's commands.
pub(crate) fn command_names(family: Family) -> Vec<&'static str> {
    match family {
        Family::Mlx5 => mlx5::Opcode::KNOWN.iter().map(|known| known.1).collect(),
        Family::Mlx4 => mlx4::Opcode::KNOWN.iter().map(|known| known.1).collect(),
        Family::Mthca => mthca::Opcode::KNOWN.iter().map(|known| known.1).collect(),
    }
}

/// Reads a command's name or number. Of another family's, it says where this one keeps the same.
pub(crate) fn parse_command(family: Family, name: &str) -> Result<Command, String> {
    if let Some(command) = Command::parse(family, name) {
        return Ok(command);
    }
    let refusal = format!("{name:?} is no {family} command");
    let Some(foreign) = Family::ALL.into_iter().find_map(|other| Command::parse(other, name))
    else {
        let near = nearest(&name.to_ascii_uppercase(), command_names(family)).unwrap_or("NOP");
        return Err(format!("{refusal}; the nearest is {near}, and a number will do too"));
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
    Err(format!("{refusal}, but an {} one; {instead}", foreign.family))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(family: Family, name: &str, fields: &[(&str, u64)]) -> Result<RawCommand, String> {
        RawCommand::by_name(family, name, fields).map_err(|error| error.to_string())
    }

    /// In `mlx5_ifc_create_eq_in_bits` the context is at 0x10, the mask at 0x58, the list at 0x110.
    #[test]
    fn fields_land_where_linux_has_them() {
        let fields =
            [("EQC.INTR", 3), ("log_eq_size", 6), ("event_bitmask", 0x400), ("pas[1]", 0xab000)];
        let input = encoded(Family::Mlx5, "create_eq", &fields).unwrap().input;
        let set = Vec::from_iter(input.iter().copied().enumerate().filter(|&(_, byte)| byte != 0));
        assert_eq!(set, [(0x1c, 6), (0x27, 3), (0x5e, 4), (0x11d, 0x0a), (0x11e, 0xb0)]);
        assert_eq!(input.len(), 0x120);
    }

    /// In `struct mthca_mpt_entry` the key is the third word and the PD the fourth.
    #[test]
    fn an_older_card_takes_its_mailbox_and_modifiers_by_name() {
        let fields = [("key", 0x20), ("pd", 7), ("in_modifier", 0x20)];
        let raw = encoded(Family::Mthca, "SW2HW_MPT", &fields).unwrap();
        assert_eq!((raw.opcode, raw.input_modifier, raw.input.len()), (0xd, 0x20, 64));
        assert_eq!(raw.input[8..16], [0, 0, 0, 0x20, 0, 0, 0, 7]);
    }

    #[test]
    fn a_wrong_name_or_value_is_refused() {
        for (name, field, why) in [
            ("CREATE_MKEY", ("pdd", 1), "CREATE_MKEY has no field pdd; the nearest is pd"),
            ("CREATE_MKEY", ("pd", 1 << 24), "mkc.pd: 0x1000000 does not fit the 24 bits"),
            (
                "CREATE_MKEY",
                ("eqc.pd", 1),
                "CREATE_MKEY has no field eqc.pd; the nearest is mkc.pd",
            ),
            ("CREATE_EQ", ("pas", 1), "pas: it is a list; write pas[0]"),
            ("CREATE_EQ", ("pas[200000]", 1), "pas has 131038 words"),
            (
                "CREATE_MKY",
                ("pd", 1),
                "\"CREATE_MKY\" is no mlx5 command; the nearest is CREATE_MKEY",
            ),
        ] {
            let error = encoded(Family::Mlx5, name, &[field]).unwrap_err();
            assert!(error.starts_with(why), "{error}");
        }
    }
}
