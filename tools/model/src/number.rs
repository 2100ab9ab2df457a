//! Numbers, durations and names as people type them.

use std::time::Duration;

/// A decimal number, or a hexadecimal one after `0x`, that fits `T`.
pub(crate) fn parse_number<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let text = text.trim().replace('_', "").to_ascii_lowercase();
    let value = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    T::try_from(value.ok()?).ok()
}

/// A number with a unit, such as `200ms` or `1.5s`.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    text.trim().to_lowercase().parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}

/// The candidate that `typed` most resembles.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const MAX_NAME_CHARS: usize = 64;
    let typed: String = typed.to_ascii_lowercase().chars().take(MAX_NAME_CHARS).collect();
    candidates
        .into_iter()
        .min_by_key(|name| strsim::damerau_levenshtein(&typed, &name.to_ascii_lowercase()))
}
