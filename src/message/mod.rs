//! The bytes of any command, as named fields.

mod hex_text;
mod queue_entry;

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use hw_defs::adapters::Family;
use hw_defs::mlx5::{
    self, CapabilityType, Register, access_register_in, manage_pages_in, manage_pages_out,
};
use hw_defs::{Field, Layout, hcr};

pub(crate) use hex_text::parse_hex;
pub(crate) use queue_entry::DumpedEntry;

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
/// Fields that hold text. Any other is shown in hex, however much it looks like text.
const TEXT: [&str; 6] =
    ["VSD", "VSD_CONTD_PSID", "DRIVER_VERSION", "VERSION_STRING", "BOARD_ID", "TOPSPIN_BOARD_ID"];
/// Of a list of addresses, only the first is shown.
const ADDRESS_BITS: usize = 64;
/// Unnamed words past this offset are compared as one value, so that they cost little memory.
const MAX_BYTES_BY_WORD: usize = 64 << 10;
/// The header that every mlx5 message has, which a trace line already shows.
const HEADER: [&str; 4] = ["OPCODE", "OP_MOD", "STATUS", "SYNDROME"];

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

/// A field and where it lies.
struct Placed {
    name: String,
    field: Field,
    incidental: bool,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Hex,
    Text,
    /// Addresses up to the end of the message.
    List,
}

/// The fields that are known, in order.
pub(crate) fn decode(message: &Message<'_>, side: Side) -> Vec<DecodedField> {
    let bytes = message.bytes(side);
    let decoded = |Placed { name, field, form, .. }| {
        let value = match form {
            Form::List => {
                let first = Field::new(field.offset, ADDRESS_BITS).get(bytes);
                match message.list_length(side, field) {
                    0 => "0".to_owned(),
                    1 => format!("{first:#x}"),
                    length => format!("{first:#x} and {} more", length - 1),
                }
            }
            _ => value(field, form, bytes),
        };
        DecodedField { name, value }
    };
    message.fields(side).into_iter().map(decoded).collect()
}

/// All that can be compared between two runs: the known fields less addresses and tokens, then
/// each word that has a bit set outside every known field.
pub(crate) fn comparable(message: &Message<'_>, side: Side) -> Vec<DecodedField> {
    let bytes = message.bytes(side);
    let (mut rest, mut decoded) = (bytes.to_vec(), Vec::new());
    let header = message
        .layouts(side)
        .into_iter()
        .flat_map(|layout| layout.fields)
        .filter(|field| HEADER.contains(&field.0));
    header.for_each(|(_, field)| field.set(&mut rest, 0));
    for Placed { name, field, incidental, form } in message.fields(side) {
        if field.width > 64 {
            field.bytes_mut(&mut rest).fill(0)
        } else {
            field.set(&mut rest, 0)
        }
        if !incidental {
            decoded.push(DecodedField { name, value: value(field, form, bytes) });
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

/// The size of a side by its layouts, if the command has that side and they are known.
pub(crate) fn usual_bytes(command: Command, side: Side) -> Option<usize> {
    Message { command, input: &[], output: &[] }
        .layouts(side)
        .iter()
        .map(|layout| layout.bytes)
        .max()
}

fn value(field: Field, form: Form, bytes: &[u8]) -> String {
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
        let modifier = mlx5::cmd_in::OP_MOD.get(self.input);
        let group = mlx5::CAP_MODIFIER_TYPE.get(self.input) as u16;
        let group = || named(CapabilityType(group).name(), group);
        Some(match Opcode(self.command.opcode) {
            _ if self.input.is_empty() => return None,
            Opcode::QUERY_HCA_CAP if mlx5::CAP_MODIFIER_CURRENT.is_set(self.input) => {
                format!("{}, current", group())
            }
            Opcode::QUERY_HCA_CAP => format!("{}, maximum", group()),
            Opcode::SET_HCA_CAP => group(),
            Opcode::ACCESS_REG => {
                let register = access_register_in::REGISTER_ID.get(self.input) as u16;
                named(Register(register).name(), register)
            }
            Opcode::QUERY_PAGES | Opcode::MANAGE_PAGES => format!("modifier {modifier}"),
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
            Side::Input => manage_pages_in::INPUT_NUM_ENTRIES.get(self.input),
            Side::Output => manage_pages_out::OUTPUT_NUM_ENTRIES.get(self.output),
        }
    }

    /// Layouts that overlay one another.
    fn layouts(&self, side: Side) -> Vec<Layout> {
        let Command { family, opcode } = self.command;
        if family == Family::Mlx5 {
            let (input, output) = mlx5::Opcode(opcode).layouts().unzip();
            return Vec::from_iter(if side == Side::Input { input } else { output });
        }
        let mailboxes = hcr::Mailboxes::of(family, opcode);
        if side == Side::Input { mailboxes.input } else { mailboxes.output }
            .unwrap_or_default()
            .to_vec()
    }

    fn fields(&self, side: Side) -> Vec<Placed> {
        let bits = self.bytes(side).len() * 8;
        let mut fields = Vec::new();
        for layout in self.layouts(side) {
            if layout.name == hcr::map_entry::LAYOUT.name {
                let entries =
                    (0..bits.min(hcr::MAILBOX_BYTES * 8)).step_by(layout.bytes * 8).enumerate();
                entries.for_each(|(index, offset)| {
                    self.place(&mut fields, &layout, &format!("chunk[{index}]."), offset, bits)
                });
            } else {
                self.place(&mut fields, &layout, "", 0, bits);
            }
        }
        fields.sort_by_key(|placed| placed.field.offset);
        fields
    }

    fn place(
        &self,
        fields: &mut Vec<Placed>,
        layout: &Layout,
        prefix: &str,
        base: usize,
        bits: usize,
    ) {
        for &(name, field) in layout.fields {
            let offset = base + field.offset;
            if offset >= bits
                || (base == 0 && self.command.family == Family::Mlx5 && HEADER.contains(&name))
            {
                continue;
            }
            if let Some(inner) = self.nested(name) {
                self.place(fields, &inner, &format!("{}.", inner.name), offset, bits);
                continue;
            }
            // What starts at the end of its structure is an array that fills the message.
            let is_array = field.offset == layout.bytes * 8;
            if is_array && !INCIDENTAL.contains(&name) || name == "CAPABILITY" {
                continue;
            }
            let field = Field::new(offset, if is_array { bits - offset } else { field.width });
            fields.push(Placed {
                name: format!("{prefix}{}", name.to_lowercase()),
                field,
                // The capability that announces a token has the token's name.
                incidental: INCIDENTAL.contains(&name) && field.width > 1,
                form: match name {
                    _ if is_array => Form::List,
                    _ if TEXT.contains(&name) => Form::Text,
                    _ => Form::Hex,
                },
            });
        }
    }

    /// The structure that a field of an mlx5 message holds.
    fn nested(&self, name: &str) -> Option<Layout> {
        Some(match name {
            "MEMORY_KEY_MKEY_ENTRY" => mlx5::mkc::LAYOUT,
            "EQ_CONTEXT_ENTRY" => mlx5::eqc::LAYOUT,
            "CQ_CONTEXT" => mlx5::cqc::LAYOUT,
            "QPC" => mlx5::qpc::LAYOUT,
            "PRIMARY_ADDRESS_PATH" => mlx5::ads::LAYOUT,
            "QUERY_ADAPTER_STRUCT" => mlx5::query_adapter_param_block::LAYOUT,
            "NIC_VPORT_CONTEXT" => mlx5::nic_vport_context::LAYOUT,
            "CAPABILITY" => match CapabilityType(mlx5::CAP_MODIFIER_TYPE.get(self.input) as u16) {
                CapabilityType::GENERAL => mlx5::cmd_hca_cap::LAYOUT,
                CapabilityType::GENERAL_2 => mlx5::cmd_hca_cap_2::LAYOUT,
                CapabilityType::ROCE => mlx5::roce_cap::LAYOUT,
                _ => return None,
            },
            "REGISTER_DATA" => {
                match Register(access_register_in::REGISTER_ID.get(self.input) as u16) {
                    Register::MCAM => mlx5::mcam_reg::LAYOUT,
                    Register::MCQS => mlx5::mcqs_reg::LAYOUT,
                    Register::MCQI => mlx5::mcqi_reg::LAYOUT,
                    Register::DTOR => mlx5::dtor_reg::LAYOUT,
                    _ => return None,
                }
            }
            _ => return None,
        })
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
