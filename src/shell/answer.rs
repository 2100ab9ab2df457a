//! The values of an answer, by name.

use hw_defs::adapters::Family;
use serde_json::{Map, Value};

use crate::base::nearest;
use crate::message::{ADDRESS_BITS, Form, Message, RawCommand, Side};
use crate::observation::Command;
use crate::results::ShellAnswer;

pub(super) type Fields = Map<String, Value>;

pub(super) fn fields<const N: usize>(numbers: [(&str, u64); N]) -> Fields {
    numbers.into_iter().map(|(name, number)| (name.to_owned(), number.into())).collect()
}

/// A command's reply, by field. One with no known layout is `output`, in hex.
pub(super) fn reply_fields(
    family: Family,
    raw: &RawCommand,
    output: &[u8],
    out_param: Option<u64>,
) -> Fields {
    let command = Command { family, opcode: raw.opcode };
    let known = Message { command, input: &raw.input, output }.fields(Side::Output);
    let has_more = known.iter().all(|it| it.form == Form::Header)
        && output.len() > hw_defs::mlx5::CMD_INLINE_BYTES;
    let mut fields = Fields::new();
    if has_more || (known.is_empty() && !output.is_empty()) {
        fields.insert("output".to_owned(), hex::encode(output).into());
    }
    for named in known.into_iter().filter(|named| named.form != Form::Header) {
        let value = match named.field.width {
            0..=ADDRESS_BITS => named.field.get(output).into(),
            _ => hex::encode(named.field.bytes(output)).into(),
        };
        fields.insert(named.to_string(), value);
    }
    fields.extend(out_param.map(|value| ("out_param".to_owned(), value.into())));
    fields
}

/// The value that `path` names, in either case: whole, or by a tail that only one field has.
/// `status`, `syndrome` and `count` are the answer's own, unless `output.` comes first.
pub(super) fn lookup(answer: &ShellAnswer, owner: &str, path: &str) -> Result<Value, String> {
    let path = path.to_ascii_lowercase();
    let own = [
        ("status", answer.status.map(u64::from)),
        ("syndrome", answer.status.map(|_| answer.syndrome.unwrap_or(0).into())),
        ("count", answer.count),
    ];
    if let Some((_, Some(value))) = own.iter().find(|(name, _)| *name == path) {
        return Ok((*value).into());
    }
    let (path, empty) = (path.strip_prefix("output.").unwrap_or(&path), Fields::new());
    let fields = answer.fields.as_ref().unwrap_or(&empty);
    if let Some(value) = fields.get(path) {
        return Ok(value.clone());
    }
    let is_tail =
        |name: &&String| name.strip_suffix(path).is_some_and(|outer| outer.ends_with('.'));
    match Vec::from_iter(fields.keys().filter(is_tail))[..] {
        [only] => Ok(fields[only].clone()),
        [first, second, ..] => {
            Err(format!("{path} is ambiguous in {owner}: write {first} or {second}"))
        }
        [] if answer.status.is_some_and(|status| status != 0) => {
            Err(format!("{owner} has no field {path}, since its command was refused"))
        }
        [] => {
            let tails = fields.keys().map(|name| match path.contains('.') {
                true => name.as_str(),
                false => name.rsplit('.').next().unwrap_or(name),
            });
            let own = own.iter().filter(|(_, value)| value.is_some()).map(|(name, _)| *name);
            let near =
                nearest(path, tails.chain(own)).map(|near| format!("; the nearest is {near}"));
            Err(format!("{owner} has no field {path}{}", near.unwrap_or_default()))
        }
    }
}
