//! What a statement expects of its answer.

use hw_defs::adapters::Family;
use hw_defs::{hcr, mlx5};

use super::answer::lookup;
use super::variables::Variables;
use crate::message::Value;
use crate::results::ShellAnswer;

pub(super) struct Expectation<'a> {
    path: &'a str,
    relation: Relation,
    wanted: Wanted,
}

#[derive(Clone, Copy, PartialEq)]
enum Relation {
    Is,
    IsNot,
    AtLeast,
    AtMost,
}

enum Wanted {
    Number(u64),
    Hex(String),
}

impl<'a> Expectation<'a> {
    /// `shape` is the answer that `owner` gives when it succeeds, with any values.
    pub(super) fn new(
        (name, value): (&'a str, &str),
        (owner, shape): (&str, &ShellAnswer),
        family: Family,
        variables: &Variables,
    ) -> Result<Self, String> {
        let relations = [('!', Relation::IsNot), ('>', Relation::AtLeast), ('<', Relation::AtMost)];
        let marked =
            relations.into_iter().find_map(|(mark, it)| Some((name.strip_suffix(mark)?, it)));
        let (path, relation) = marked.unwrap_or((name, Relation::Is));
        let named = match family {
            _ if !path.eq_ignore_ascii_case("status") => None,
            Family::Mlx5 => mlx5::Status::from_name(value).map(|status| status.0),
            Family::Mthca | Family::Mlx4 => hcr::Status::from_name(value).map(|status| status.0),
        };
        let value =
            named.map_or_else(|| variables.value(value), |it| Ok(Value::Number(it.into())))?;
        let wanted = match (lookup(shape, owner, path)?.is_string(), relation) {
            (true, Relation::Is | Relation::IsNot) => Wanted::Hex(hex::encode(value.bytes()?)),
            (true, _) => return Err(format!("{path} is bytes, which are only equal or not")),
            (false, _) => Wanted::Number(value.number()?),
        };
        Ok(Self { path, relation, wanted })
    }

    /// Whether it judges a refusal, which then stops no script by itself.
    pub(super) fn is_about_refusal(&self) -> bool {
        ["status", "syndrome"].iter().any(|name| self.path.eq_ignore_ascii_case(name))
    }

    /// Says what came instead, unless it is met.
    pub(super) fn judge(&self, owner: &str, answer: &ShellAnswer) -> Result<(), String> {
        let got = lookup(answer, owner, self.path)?;
        let (order, wanted, got) =
            match (&self.wanted, got.as_u64(), got.as_str().unwrap_or_default()) {
                (Wanted::Number(wanted), got, _) => {
                    let got = got.unwrap_or_default();
                    (got.cmp(wanted), format!("{wanted:#x}"), format!("{got:#x}"))
                }
                (Wanted::Hex(wanted), _, got) => (got.cmp(wanted), wanted.clone(), got.to_owned()),
            };
        let (is_met, words) = match self.relation {
            Relation::Is => (order.is_eq(), ""),
            Relation::IsNot => (order.is_ne(), "other than "),
            Relation::AtLeast => (order.is_ge(), "at least "),
            Relation::AtMost => (order.is_le(), "at most "),
        };
        match is_met {
            true => Ok(()),
            false => Err(format!("expected {} to be {words}{wanted}, and got {got}", self.path)),
        }
    }
}
