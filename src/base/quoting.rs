//! Command lines, as a shell takes them.

use std::borrow::Cow;

pub(crate) fn for_shell(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Vec::from_iter(words.into_iter().map(|word| shell_word(word.as_ref()).into_owned())).join(" ")
}

fn shell_word(text: &str) -> Cow<'_, str> {
    match text.chars().all(|c| c.is_alphanumeric() || ":./_-+,@=".contains(c)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")).into(),
    }
}
