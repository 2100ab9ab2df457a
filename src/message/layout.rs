//! The named fields of a command's input and output: one list, for decoding and for encoding.

use std::fmt;

use hw_defs::adapters::Family;
use hw_defs::hcr::{MAILBOX_BYTES, MailboxSchemas, MapEntry};
use hw_defs::mlx5::{
    AccessRegisterIn, MCQI_INFO_VERSION, McqiReg, McqiVersion, MpcntReg, Opcode, PciePerfCounters,
    QueryHcaCapIn, mcqi_reg, mpcnt_reg,
};
use hw_defs::{Field, Kind, Member, Schema, Structure};

use super::Side;
use crate::base::{nearest, units};
use crate::observation::Command;

/// Each entry of a list is an address.
pub(crate) const ADDRESS_BITS: usize = 64;
/// What every mlx5 message starts with.
const HEADER: [&str; 4] = ["OPCODE", "OP_MOD", "STATUS", "SYNDROME"];

/// A field, and where it lies in its message. It shows as Linux names it, such as `mkc.pd`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NamedField {
    within: Within,
    /// In upper case.
    pub(crate) name: &'static str,
    pub(crate) field: Field,
    pub(crate) form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Within {
    Message,
    /// The name of a structure, and that of the member that holds it.
    Structure(&'static str, &'static str),
    /// An entry of MAP_FA, MAP_ICM_AUX or MAP_ICM.
    Chunk(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Header,
    Hex,
    Text,
    /// Addresses up to the end of the message.
    List,
}

impl fmt::Display for NamedField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.within {
            Within::Message => {}
            Within::Structure(name, _) => write!(f, "{name}.")?,
            Within::Chunk(index) => write!(f, "chunk[{index}].")?,
        }
        f.write_str(&self.name.to_ascii_lowercase())
    }
}

impl NamedField {
    fn is_within(&self, typed: &str) -> bool {
        match self.within {
            Within::Message => false,
            Within::Structure(name, member) => {
                [name, member].iter().any(|known| known.eq_ignore_ascii_case(typed))
            }
            Within::Chunk(index) => split_index(typed)
                .is_some_and(|(name, typed)| name.eq_ignore_ascii_case("chunk") && typed == index),
        }
    }

    /// The 64 bits that `[index]` names in a list or a block.
    fn element(self, index: usize) -> Result<Self, String> {
        let count = self.field.width / ADDRESS_BITS;
        if index >= count {
            return Err(format!("{self} has {} of 64 bits", units::counted(count as u64, "word")));
        }
        let field = Field::new(self.field.offset, ADDRESS_BITS).nth(index);
        Ok(Self { field, form: Form::Hex, ..self })
    }
}

/// Splits `pas[3]`.
fn split_index(typed: &str) -> Option<(&str, usize)> {
    let (name, index) = typed.strip_suffix(']')?.split_once('[')?;
    Some((name, units::parse_within(index).ok()?))
}

/// The field of `owner` that `path` names: whole, or by a tail that only one field has.
pub(crate) fn find(
    fields: &[NamedField],
    owner: impl fmt::Display,
    path: &str,
) -> Result<NamedField, String> {
    let mut segments = path.rsplit('.');
    let (last, outer) = (segments.next().unwrap_or_default(), segments.next());
    let (name, index) = split_index(last).map_or((last, None), |(name, index)| (name, Some(index)));
    let is_outermost = |typed: &str| fields.iter().any(|named| named.is_within(typed));
    let is_meant = |named: &&NamedField| {
        named.name.eq_ignore_ascii_case(name) && outer.is_none_or(|outer| named.is_within(outer))
    };
    let mut meant = Vec::from_iter(fields.iter().filter(is_meant));
    if !segments.all(is_outermost) {
        meant.clear();
    }
    if meant.iter().any(|named| named.within == Within::Message) {
        meant.retain(|named| named.within == Within::Message);
    }
    match meant[..] {
        [only] => index.map_or(Ok(*only), |index| only.element(index)),
        [first, second, ..] => {
            Err(format!("{path} is ambiguous in {owner}: write {first} or {second}"))
        }
        [] => Err(unknown(fields, &owner, path)),
    }
}

fn unknown(fields: &[NamedField], owner: &dyn fmt::Display, path: &str) -> String {
    let name = |named: &NamedField| match path.contains('.') {
        true => named.to_string(),
        false => named.name.to_ascii_lowercase(),
    };
    let names = Vec::from_iter(fields.iter().map(name));
    match nearest(&path.to_ascii_lowercase(), names.iter().map(String::as_str)) {
        Some(near) => format!("{owner} has no field {path}; the nearest is {near}"),
        None => format!("{owner} has no field {path}: no layout is known for it"),
    }
}

/// The fields that start within `bytes`, in order. `input` says what each union holds.
pub(super) fn fields(command: Command, side: Side, input: &[u8], bytes: usize) -> Vec<NamedField> {
    let Some(schema) = schema(command, side) else { return Vec::new() };
    let mut walk = Walk { command, input, bits: bytes * 8, found: Vec::new() };
    if schema.layout.name == MapEntry::SCHEMA.layout.name {
        for index in 0..bytes.min(MAILBOX_BYTES).div_ceil(size_of::<MapEntry>()) {
            walk.structure(schema, Within::Chunk(index), index * size_of::<MapEntry>() * 8);
        }
    } else {
        walk.structure(schema, Within::Message, 0);
    }
    walk.found.sort_by_key(|named| named.field.offset);
    walk.found
}

/// The size of a side by its layout, if the command has that side and it is known.
pub(crate) fn usual_bytes(command: Command, side: Side) -> Option<usize> {
    schema(command, side).map(|schema| schema.layout.bytes)
}

fn schema(Command { family, opcode }: Command, side: Side) -> Option<&'static Schema> {
    let (input, output) = match family {
        Family::Mlx5 => Opcode(opcode).schemas().unzip(),
        Family::Mthca | Family::Mlx4 => {
            let mailboxes = MailboxSchemas::of(family, opcode);
            (mailboxes.input, mailboxes.output)
        }
    };
    if side == Side::Input { input } else { output }
}

struct Walk<'a> {
    command: Command,
    input: &'a [u8],
    bits: usize,
    found: Vec<NamedField>,
}

impl Walk<'_> {
    fn structure(&mut self, schema: &Schema, within: Within, base: usize) {
        if let Some(overlaid) = schema.base {
            self.structure(overlaid, within, base);
        }
        let is_mlx5_message = within == Within::Message && self.command.family == Family::Mlx5;
        for &Member { name, field, kind, .. } in schema.members {
            let offset = base + field.offset;
            let (form, width) = match kind {
                _ if offset >= self.bits => continue,
                Kind::Struct(_) | Kind::Union => {
                    if let Some(inner) = self.inner(kind, within) {
                        self.structure(inner, Within::Structure(inner.layout.name, name), offset);
                    }
                    continue;
                }
                Kind::List => (Form::List, self.bits - offset),
                Kind::Text => (Form::Text, field.width),
                _ if is_mlx5_message && HEADER.contains(&name) => (Form::Header, field.width),
                _ => (Form::Hex, field.width),
            };
            self.found.push(NamedField { within, name, field: Field::new(offset, width), form });
        }
    }

    fn inner(&self, kind: Kind, within: Within) -> Option<&'static Schema> {
        let register = self.input.get(size_of::<AccessRegisterIn>()..).unwrap_or_default();
        match (kind, Opcode(self.command.opcode)) {
            (Kind::Struct(inner), _) => Some(inner),
            _ if matches!(within, Within::Structure(name, _) if name == mcqi_reg::LAYOUT.name) => {
                let is_version =
                    u64::from(McqiReg::copied_from(register).info_type()) == MCQI_INFO_VERSION;
                is_version.then_some(McqiVersion::SCHEMA)
            }
            _ if matches!(within, Within::Structure(name, _) if name == mpcnt_reg::LAYOUT.name) => {
                (MpcntReg::copied_from(register).grp() == 0).then_some(PciePerfCounters::SCHEMA)
            }
            _ if within != Within::Message => None,
            (_, Opcode::ACCESS_REG) => {
                AccessRegisterIn::copied_from(self.input).register_id().schema()
            }
            // SET_HCA_CAP names its group in the same bits.
            _ => QueryHcaCapIn::copied_from(self.input).cap_type().schema(),
        }
    }
}
