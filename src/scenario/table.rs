//! A table of a scenario file, read key by key. Values read as they do on the command line.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use hcadiag_model::document::{self, Mistake};

pub(super) type Value<'a> = &'a Spanned<DeValue<'a>>;

/// A value, and the byte of the file at which it stands.
#[derive(Clone, Debug)]
pub(super) struct Placed<T> {
    pub(super) at: usize,
    pub(super) value: T,
}

/// The keys that have been asked for are the valid ones.
pub(super) struct Table<'a> {
    pub(super) at: usize,
    entries: &'a DeTable<'a>,
    valid: Vec<String>,
}

impl<'a> Table<'a> {
    pub(super) fn new(entries: &'a DeTable<'a>, at: usize) -> Self {
        Self { at, entries, valid: Vec::new() }
    }

    pub(super) fn of(value: Value<'a>, example: &str) -> Result<Self, Mistake> {
        match value.get_ref().as_table() {
            Some(entries) => Ok(Self::new(entries, value.span().start)),
            None => Err(mistake(value, format!("this must be a table; write {example}"))),
        }
    }

    pub(super) fn value(&mut self, key: &str) -> Option<Value<'a>> {
        self.valid.push(key.to_owned());
        self.entries.get(key)
    }

    pub(super) fn get<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Mistake> {
        Ok(self.placed(key, parse)?.map(|placed| placed.value))
    }

    pub(super) fn placed<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<Placed<T>>, Mistake> {
        self.value(key).map(|value| scalar(key, value, parse)).transpose()
    }

    /// An array, or one value for an array of one.
    pub(super) fn list<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<Placed<T>>, Mistake> {
        let items = self.value(key).map(items).unwrap_or_default();
        items.into_iter().map(|item| scalar(key, item, &parse)).collect()
    }

    /// As [`Table::list`], without the places.
    pub(super) fn values<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, Mistake> {
        Ok(self.list(key, parse)?.into_iter().map(|placed| placed.value).collect())
    }

    /// Refuses a table that has both keys.
    pub(super) fn exclusive(&self, one: &str, other: &str) -> Result<(), Mistake> {
        match self.entries.get(one).and(self.entries.get(other)) {
            Some(value) => Err(mistake(value, format!("give `{one}` or `{other}`, not both"))),
            None => Ok(()),
        }
    }

    /// For a key that is required and absent. A misspelling of it is the likelier mistake.
    pub(super) fn missing(&self, key: &str, example: &str) -> Mistake {
        const MAX_TYPOS: usize = 2;
        let misspelt = self.unknown().find(|typed| {
            strsim::damerau_levenshtein(&typed.value.chars().take(64).collect::<String>(), key)
                <= MAX_TYPOS
        });
        match misspelt {
            Some(Placed { at, value }) => {
                Mistake { at, reason: document::unknown_key(value, [key]) }
            }
            None => Mistake { at: self.at, reason: format!("`{key}` is missing; add {example}") },
        }
    }

    /// Refuses the first key that nobody has asked for.
    pub(super) fn finish(&self) -> Result<(), Mistake> {
        match self.unknown().min_by_key(|key| key.at) {
            Some(Placed { at, value }) => Err(Mistake {
                at,
                reason: document::unknown_key(value, self.valid.iter().map(String::as_str)),
            }),
            None => Ok(()),
        }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        self.entries.iter().map(|(key, value)| (&**key.get_ref(), value))
    }

    fn unknown(&self) -> impl Iterator<Item = Placed<&str>> {
        let keys = self.entries.keys();
        keys.map(|key| Placed { at: key.span().start, value: &**key.get_ref() })
            .filter(|key| !self.valid.iter().any(|valid| valid == key.value))
    }
}

pub(super) fn mistake(value: Value<'_>, reason: String) -> Mistake {
    Mistake { at: value.span().start, reason }
}

pub(super) fn items(value: Value<'_>) -> Vec<Value<'_>> {
    value.get_ref().as_array().map_or(vec![value], |array| array.iter().collect())
}

/// Reads one value, quoted or not.
pub(super) fn scalar<T>(
    key: &str,
    value: Value<'_>,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Placed<T>, Mistake> {
    let parsed = match value.get_ref() {
        DeValue::String(text) => parse(text.trim()),
        DeValue::Boolean(flag) => parse(&flag.to_string()),
        DeValue::Float(number) => parse(number.as_str()),
        DeValue::Integer(number) => match u64::from_str_radix(number.as_str(), number.radix()) {
            Ok(number) => parse(&number.to_string()),
            Err(_) => Err(format!("a number must be from 0 to {}", u64::MAX)),
        },
        other => {
            Err(format!("it takes one number or text, and this is of type {}", other.type_str()))
        }
    };
    match parsed {
        Ok(parsed) => Ok(Placed { at: value.span().start, value: parsed }),
        Err(reason) => Err(mistake(value, format!("`{key}`: {reason}"))),
    }
}

pub(super) fn text(text: &str) -> Result<String, String> {
    Ok(text.to_owned())
}

pub(super) fn flag(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| format!("{text:?} is neither true nor false"))
}

/// The one of `words` that `text` is, in either case.
pub(super) fn word(text: &str, words: &[&'static str]) -> Result<&'static str, String> {
    let found = words.iter().find(|word| word.eq_ignore_ascii_case(text));
    found.copied().ok_or_else(|| none_of(text, words))
}

pub(super) fn none_of(text: &str, words: &[&str]) -> String {
    let nearest = document::nearest(text, words.iter().copied()).unwrap_or_default();
    format!("{text:?} is none of {}; the nearest is {nearest:?}", words.join(", "))
}
