//! The bytes of any command, as named fields.

mod encode;
mod eqe;
mod health;
mod hex_text;
mod layout;
mod queue_entry;
pub(crate) mod register;
mod statement;

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use hw_defs::adapters::Family;
use hw_defs::mlx5::{self, AccessRegisterIn, CmdIn, ManagePagesIn, ManagePagesOut, QueryHcaCapIn};
use hw_defs::{Field, Structure};

pub use encode::RawCommand;
pub(crate) use encode::{Draft, MAX_MESSAGE_BYTES, Value, command_names, parse_command};
pub(crate) use eqe::decode_eqe;
pub(crate) use health::decode_health;
pub(crate) use hex_text::parse_hex;
pub(crate) use layout::{ADDRESS_BITS, Form, NamedField, find};
pub(crate) use queue_entry::DumpedEntry;
pub(crate) use statement::statement;

use crate::observation::Command;
use crate::results::DecodedField;

/// Fields that hold an address or a token, which differ from run to run and from host to host. An
/// mlx5 key is such a token: which one a command gets depends on the order of completions.
const INCIDENTAL: [&str; 20] = [
    "PAS",
    "KLM_PAS_MTT",
    "BSF0_KLM0_PAS_MTT0_1",
    "BSF1_KLM1_PAS_MTT2_3",
    "DBR_ADDR",
    "START_ADDR",
    "SW_OWNER_ID",
    "MKEY_INDEX",
    "MKEY_7_0",
    "PAGE",
    "ENTRY",
    "START",
    "END",
    "CLEAR_INTERRUPT",
    "ERROR_BUFFER",
    "EQ_ARM",
    "EQ_SET_CI",
    "COMMAND_DOORBELL_BASE",
    "COMM_CHANNEL",
    "CLOCK",
];
/// Unnamed words past this offset are compared as one value, so that they cost little memory.
const MAX_BYTES_BY_WORD: usize = 64 << 10;

/// A command with its bytes: whole messages on mlx5, mailboxes on the older cards.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) command: Command,
    pub(crate) input: &'a [u8],
    pub(crate) output: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Input,
    Output,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Input { "input" } else { "output" })
    }
}

/// The fields that are known, in order, less the header that a trace line shows already.
pub(crate) fn decode(message: &Message<'_>, side: Side) -> Vec<DecodedField> {
    let bytes = message.bytes(side);
    let decoded = |named: NamedField| {
        let value = match named.form {
            Form::List => {
                let first = Field::new(named.field.offset, ADDRESS_BITS).get(bytes);
                match message.list_length(side, named.field) {
                    0 => "0".to_owned(),
                    1 => format!("{first:#x}"),
                    length => format!("{first:#x} and {} more", length - 1),
                }
            }
            _ => value(named, bytes),
        };
        DecodedField { name: named.to_string(), value }
    };
    message
        .fields(side)
        .into_iter()
        .filter(|named| named.form != Form::Header)
        .map(decoded)
        .collect()
}

/// All that can be compared between two runs: the known fields less addresses and tokens, then
/// each word that has a bit set outside every known field.
pub(crate) fn comparable(message: &Message<'_>, side: Side) -> Vec<DecodedField> {
    let bytes = message.bytes(side);
    let (mut rest, mut decoded) = (bytes.to_vec(), Vec::new());
    for named in message.fields(side) {
        if named.field.width > 64 {
            named.field.bytes_mut(&mut rest).fill(0)
        } else {
            named.field.set(&mut rest, 0)
        }
        // A capability may bear the name of a token.
        let is_incidental = INCIDENTAL.contains(&named.name) && named.field.width > 1;
        if named.form != Form::Header && !is_incidental {
            decoded.push(DecodedField { name: named.to_string(), value: value(named, bytes) });
        }
    }
    let (near, far) = rest.split_at(rest.len().min(MAX_BYTES_BY_WORD));
    let words = near.chunks(4).enumerate().filter(|(_, word)| word.iter().any(|&byte| byte != 0));
    decoded.extend(words.map(|(index, word)| DecodedField {
        name: format!("word at {:#x}", index * 4),
        value: format!("0x{}", hex::encode(word)),
    }));
    if let Some(last) = far.iter().rposition(|&byte| byte != 0) {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&far[..=last]);
        let name = format!("words from {MAX_BYTES_BY_WORD:#x}");
        decoded.push(DecodedField { name, value: format!("hash {hash:#x}") });
    }
    decoded
}

fn value(NamedField { field, form, .. }: NamedField, bytes: &[u8]) -> String {
    if field.width <= 64 {
        return format!("{:#x}", field.get(bytes));
    }
    let block = field.bytes(bytes);
    let used = &block[..block.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    match str::from_utf8(used) {
        Ok("") => "0".to_owned(),
        Ok(text) if form == Form::Text && text.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
            format!("{text:?}")
        }
        _ => hex::encode(block),
    }
}

impl Message<'_> {
    /// What an mlx5 command is about, where one opcode serves several ends.
    pub(crate) fn subject(&self) -> Option<String> {
        use mlx5::Opcode;
        let named = |name: Option<&str>, number| name.map_or(format!("{number:#x}"), str::to_owned);
        let query = QueryHcaCapIn::copied_from(self.input);
        let group = || named(query.cap_type().name(), query.cap_type().0);
        Some(match Opcode(self.command.opcode) {
            _ if self.input.is_empty() => return None,
            Opcode::QUERY_HCA_CAP if query.current() => format!("{}, current", group()),
            Opcode::QUERY_HCA_CAP => format!("{}, maximum", group()),
            Opcode::SET_HCA_CAP => group(),
            Opcode::ACCESS_REG => {
                let register = AccessRegisterIn::copied_from(self.input).register_id();
                named(register.name(), register.0)
            }
            Opcode::QUERY_PAGES | Opcode::MANAGE_PAGES => {
                format!("modifier {}", CmdIn::copied_from(self.input).op_mod())
            }
            _ => return None,
        })
    }

    pub(crate) fn bytes(&self, side: Side) -> &[u8] {
        if side == Side::Input { self.input } else { self.output }
    }

    /// How many entries of a list are in use. Its room may be padded, or hold an earlier command's.
    fn list_length(&self, side: Side, list: Field) -> u64 {
        let Command { family, opcode } = self.command;
        match side {
            _ if (family, opcode) != (Family::Mlx5, mlx5::Opcode::MANAGE_PAGES.0) => {
                let mut entries = list.bytes(self.bytes(side)).chunks(ADDRESS_BITS / 8);
                let last = entries.rposition(|entry| entry.iter().any(|&byte| byte != 0));
                last.map_or(0, |last| last as u64 + 1)
            }
            Side::Input => ManagePagesIn::copied_from(self.input).input_num_entries().into(),
            Side::Output => ManagePagesOut::copied_from(self.output).output_num_entries().into(),
        }
    }

    /// The fields of a side, as far as its bytes reach.
    pub(crate) fn fields(&self, side: Side) -> Vec<NamedField> {
        layout::fields(self.command, side, self.input, self.bytes(side).len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_mkey(input: &[u8]) -> Message<'_> {
        Message { command: Command { family: Family::Mlx5, opcode: 0x200 }, input, output: &[] }
    }

    /// In `mlx5_ifc_create_mkey_in_bits` the context starts at byte 0x10 and the list at 0x110.
    #[test]
    fn addresses_are_shown_but_not_compared() {
        let mut first = vec![0; 0x120];
        first[0x1f] = 17;
        let pd = DecodedField { name: "mkc.pd".to_owned(), value: "0x11".to_owned() };
        assert!(decode(&create_mkey(&first), Side::Input).contains(&pd));

        let mut second = first.clone();
        (second[0x27], second[0x11e]) = (1, 0x10);
        let [shown, compared] = [decode, comparable].map(|read| {
            read(&create_mkey(&first), Side::Input) == read(&create_mkey(&second), Side::Input)
        });
        assert_eq!((shown, compared), (false, true));
    }

    #[test]
    fn a_bit_outside_every_field_is_compared() {
        let mut input = vec![0; 0x110];
        input[0x103] = 1;
        let last = comparable(&create_mkey(&input), Side::Input).pop().unwrap();
        assert_eq!((last.name.as_str(), last.value.as_str()), ("word at 0x100", "0x00000001"));
    }
}
