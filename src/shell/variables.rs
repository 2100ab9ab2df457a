//! The answers that the user has kept by name.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::answer::lookup;
use crate::base::{nearest, units};
use crate::card::DmaBuffer;
use crate::message::Value;
use crate::results::ShellAnswer;

const MAX_VARIABLES: usize = 1 << 16;

/// What `dma` gave. While a script is only checked there is no memory behind it.
#[derive(Clone)]
pub(super) struct Buffer {
    pub(super) bytes: usize,
    pub(super) memory: Option<Rc<DmaBuffer>>,
}

/// By name, in lower case.
#[derive(Default)]
pub(super) struct Variables(BTreeMap<String, (ShellAnswer, Option<Buffer>)>);

impl Variables {
    pub(super) fn demand_room(&self, name: &str) -> Result<(), String> {
        match self.0.len() < MAX_VARIABLES || self.0.contains_key(&name.to_ascii_lowercase()) {
            true => Ok(()),
            false => Err(format!("there are {MAX_VARIABLES} variables already; use a name again")),
        }
    }

    /// Keeps an answer's numbers.
    pub(super) fn set(&mut self, name: &str, answer: &ShellAnswer, buffer: Option<Buffer>) {
        let numbers = answer.fields.iter().flatten().filter(|(_, value)| value.is_number());
        let fields = Some(numbers.map(|(name, value)| (name.clone(), value.clone())).collect());
        let &ShellAnswer { status, syndrome, count, .. } = answer;
        let kept = ShellAnswer { status, syndrome, count, fields, ..ShellAnswer::default() };
        self.0.insert(name.to_ascii_lowercase(), (kept, buffer));
    }

    pub(super) fn unset(&mut self, name: &str) {
        self.0.remove(&name.to_ascii_lowercase());
    }

    /// Teardown has unmapped them.
    pub(super) fn forget_buffers(&mut self) {
        self.0.retain(|_, (_, buffer)| buffer.is_none());
    }

    /// Each as `$name.field`.
    pub(super) fn paths(&self) -> impl Iterator<Item = String> {
        self.0.iter().flat_map(|(name, (answer, _))| {
            answer.fields.iter().flatten().map(move |(field, _)| format!("${name}.{field}"))
        })
    }

    /// A word, with `$name.field` or `$name.field+N` filled in.
    pub(super) fn value<'a>(&self, word: &'a str) -> Result<Value<'a>, String> {
        let Some(reference) = word.strip_prefix('$') else { return Ok(Value::Typed(word)) };
        let (reference, addend) = reference.split_once('+').unwrap_or((reference, "0"));
        let (name, path) = reference.split_once('.').unzip();
        let name = name.unwrap_or(reference);
        let (answer, buffer) = self.get(name)?;
        let mut names = answer.fields.iter().flatten().map(|(name, _)| name.as_str());
        let path = match (path, names.next(), names.next()) {
            (Some(path), ..) => path,
            _ if buffer.is_some() => "iova",
            (None, Some(only), None) => only,
            (None, first, _) => {
                return Err(format!(
                    "name a field of ${name}, such as ${name}.{}",
                    first.unwrap_or("status")
                ));
            }
        };
        let number = lookup(answer, &format!("${name}"), path)?.as_u64().unwrap_or_default();
        let sum = number.checked_add(units::parse_size(addend)?);
        sum.map(Value::Number).ok_or_else(|| format!("{word} does not fit in 64 bits"))
    }

    /// A number or a size, typed or in a variable.
    pub(super) fn number(&self, word: &str) -> Result<u64, String> {
        match self.value(word)? {
            Value::Number(number) => Ok(number),
            Value::Typed(text) => units::parse_size(text),
        }
    }

    pub(super) fn buffer(&self, word: &str) -> Result<Buffer, String> {
        let name = word.strip_prefix('$').unwrap_or(word);
        self.get(name)?
            .1
            .clone()
            .ok_or_else(|| format!("${name} is no buffer; `{name} = dma 4K` makes one"))
    }

    fn get(&self, name: &str) -> Result<&(ShellAnswer, Option<Buffer>), String> {
        let name = name.to_ascii_lowercase();
        self.0.get(&name).ok_or_else(|| match nearest(&name, self.0.keys().map(String::as_str)) {
            Some(near) => format!("${name} is not set; the nearest is ${near}"),
            None => format!("${name} is not set"),
        })
    }
}
