//! A command as the statement of the shell that sends it.

use hw_defs::adapters::Family;

use super::encode::{Draft, RawCommand, Value};
use super::layout::{ADDRESS_BITS, Form};
use super::{Message, Side};
use crate::observation::Command;

/// Of a list of addresses no more than these are spelled out.
const MAX_ADDRESSES: usize = 4;
/// An input with bits outside its known fields is given in hex, up to this length.
const MAX_HEX_BYTES: usize = 1024;
const ADDRESS_FIELDS: [&str; 2] = ["DBR_ADDR", "PAGE"];

/// The statement, and whether it holds IOVAs, which mean nothing in another run.
pub(crate) fn statement(family: Family, raw: &RawCommand) -> (String, bool) {
    let command = Command { family, opcode: raw.opcode };
    let parameters = [
        ("op_mod", raw.modifier.into()),
        ("in_modifier", raw.input_modifier.into()),
        ("in_param", if raw.input.is_empty() { raw.immediate } else { 0 }),
    ];
    let nonzero = parameters.into_iter().filter(|(_, value)| *value != 0);
    let parameters =
        Vec::from_iter(nonzero.map(|(name, value)| (name.to_owned(), format!("{value:#x}"))));
    let (mut fields, has_addresses) = nonzero_fields(command, &raw.input);
    if !has_addresses && !gives_the_input(command, &[&parameters[..], &fields].concat(), raw) {
        fields = vec![(
            "input".to_owned(),
            hex::encode(&raw.input[..raw.input.len().min(MAX_HEX_BYTES)]),
        )];
    }
    let name = command.name().map_or_else(|| format!("{:#x}", raw.opcode), str::to_owned);
    let words = parameters.iter().chain(&fields).map(|(name, value)| format!(" {name}={value}"));
    (name + &String::from_iter(words), has_addresses)
}

fn nonzero_fields(command: Command, input: &[u8]) -> (Vec<(String, String)>, bool) {
    let (mut fields, mut addresses) = (Vec::new(), 0);
    for named in (Message { command, input, output: &[] }).fields(Side::Input) {
        let words = named.field.bytes(input).as_chunks().0.iter().copied().map(u64::from_be_bytes);
        let is_address = named.form == Form::List || ADDRESS_FIELDS.contains(&named.name);
        let values = match named.form {
            Form::Header => continue,
            Form::Hex if named.field.width <= ADDRESS_BITS => vec![(None, named.field.get(input))],
            _ => words.enumerate().map(|(index, word)| (Some(index), word)).collect(),
        };
        for (index, value) in values.into_iter().filter(|(_, value)| *value != 0) {
            addresses += usize::from(is_address);
            if is_address && addresses > MAX_ADDRESSES {
                return (fields, true);
            }
            let index = index.map(|index| format!("[{index}]")).unwrap_or_default();
            fields.push((format!("{named}{index}"), format!("{value:#x}")));
        }
    }
    (fields, addresses > 0)
}

/// Whether these fields encode to the same input, but for the opcode and for zeros at its end.
fn gives_the_input(command: Command, fields: &[(String, String)], raw: &RawCommand) -> bool {
    let fields =
        Vec::from_iter(fields.iter().map(|(name, value)| (name.as_str(), Value::Typed(value))));
    let mut draft = Draft::new(command);
    let header = if command.family == Family::Mlx5 { size_of::<u16>() } else { 0 };
    let used = |input: &[u8]| {
        let end = input.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        input.get(header..end).unwrap_or_default().to_vec()
    };
    draft
        .set_fields(&fields)
        .and_then(|()| draft.finish())
        .is_ok_and(|again| used(&again.input) == used(&raw.input))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `mlx5_ifc_destroy_mkey_in_bits` the index is bytes 9 to 11, and the last word is reserved.
    #[test]
    fn a_statement_names_fields_unless_a_reserved_bit_is_set() {
        let mut input = vec![2, 2, 0, 0, 0, 0, 0, 0, 0, 0x12, 0x34, 0x56, 0, 0, 0, 0];
        let of = |input: &[u8]| {
            statement(
                Family::Mlx5,
                &RawCommand { opcode: 0x202, input: input.to_vec(), ..Default::default() },
            )
            .0
        };
        assert_eq!(of(&input), "DESTROY_MKEY mkey_index=0x123456");
        input[15] = 1;
        assert_eq!(of(&input), "DESTROY_MKEY input=02020000000000000012345600000001");
    }
}
