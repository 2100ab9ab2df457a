//! Numbers, sizes and durations, as people write and read them.

use std::time::Duration;

const KIB: u64 = 1024;
const SIZE_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
/// Keeps deadline arithmetic far from overflow.
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

/// Reads `4096`, `1_000_000` or `0x1000`.
pub(crate) fn parse_number(text: &str) -> Result<u64, String> {
    let digits = text.trim().replace('_', "").to_ascii_lowercase();
    match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    }
    .map_err(|_| format!("{text:?} is not a whole number, such as 4096 or 0x1000"))
}

/// Reads a number that fits `T`.
pub(crate) fn parse_within<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    T::try_from(parse_number(text)?)
        .map_err(|_| format!("{text} does not fit in {} bits", size_of::<T>() * 8))
}

/// Reads a number above zero.
pub(crate) fn parse_count(text: &str) -> Result<u64, String> {
    match parse_number(text)? {
        0 => Err("it must be at least 1".to_owned()),
        count => Ok(count),
    }
}

/// Reads `20` or `20%`.
pub(crate) fn parse_percent(text: &str) -> Result<u64, String> {
    parse_number(text.trim().trim_end_matches('%'))
        .map_err(|_| format!("{text:?} is not a whole percentage, such as 20"))
}

/// Reads `4096`, `4K`, `1MiB` or `0x1000`. Every unit is a power of 1024.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    let with_unit = || {
        let lower = text.trim().to_ascii_lowercase();
        let (number, unit) = lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic())?);
        let power = match unit {
            "b" => 0,
            "k" | "kb" | "kib" => 1,
            "m" | "mb" | "mib" => 2,
            "g" | "gb" | "gib" => 3,
            "t" | "tb" | "tib" => 4,
            _ => return None,
        };
        parse_number(number).ok()?.checked_mul(KIB.pow(power))
    };
    parse_number(text)
        .ok()
        .or_else(with_unit)
        .ok_or_else(|| format!("{text:?} is not a size, such as 4096, 4K, 1MiB or 0x1000"))
}

/// Reads `200ms` or `2s`. A duration is more than nothing.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = text.trim().to_lowercase().parse::<jiff::SignedDuration>().ok();
    match parsed.and_then(|signed| Duration::try_from(signed).ok()) {
        Some(duration) if !duration.is_zero() && duration <= MAX_DURATION => Ok(duration),
        Some(_) => Err(format!("{text:?} must be longer than zero and at most a year")),
        None => Err(format!("{text:?} is not a duration with a unit, such as 200ms or 2s")),
    }
}

/// Reads a list of vectors or CPUs, such as `0,4-7`, and gives each once, ascending.
pub(crate) fn parse_list(text: &str) -> Result<Vec<u32>, String> {
    // Linux has at most 8192 CPUs, and MSI-X 2048 vectors.
    const HIGHEST: u64 = 8191;
    let mut members = std::collections::BTreeSet::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (parse_number(first), parse_number(last)) {
            (Ok(first), Ok(last)) if first <= last && last <= HIGHEST => {
                members.extend(first as u32..=last as u32)
            }
            _ => {
                return Err(format!(
                    "{text:?} is not a list of numbers up to {HIGHEST}, such as 0,4-7"
                ));
            }
        }
    }
    Ok(members.into_iter().collect())
}

/// `bytes` in the largest unit that it fills, such as `1.5 MiB`.
pub(crate) fn size(bytes: u64) -> String {
    let power = (bytes.checked_ilog(KIB).unwrap_or(0) as usize).min(SIZE_UNITS.len() - 1);
    let (unit, name) = (KIB.pow(power as u32), SIZE_UNITS[power]);
    if bytes.is_multiple_of(unit) {
        format!("{} {name}", bytes / unit)
    } else {
        format!("{:.1} {name}", bytes as f64 / unit as f64)
    }
}

/// A duration to about three digits, such as `1.2 ms`.
pub(crate) fn duration(duration: Duration) -> String {
    let (value, unit) = match duration.as_micros() {
        0..1_000 => (duration.as_secs_f64() * 1e6, "µs"),
        1_000..1_000_000 => (duration.as_secs_f64() * 1e3, "ms"),
        _ => (duration.as_secs_f64(), "s"),
    };
    let digits = format!("{value:.*}", usize::from(value < 100.0));
    format!("{} {unit}", digits.trim_end_matches(".0"))
}

/// The same for microseconds, as JSON gives latencies.
pub(crate) fn duration_of_micros(micros: f64) -> String {
    duration(Duration::try_from_secs_f64(micros / 1e6).unwrap_or_default())
}

/// Whole microseconds, as JSON gives times.
pub(crate) fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)
}

/// `1 key`, `2 keys`.
pub(crate) fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// `text` with control characters escaped, since a card or a log may have supplied it.
pub(crate) fn printable(text: &str) -> String {
    let reorders = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    // XML cannot hold U+FFFE and U+FFFF at all, and HTML none of Unicode's noncharacters.
    let is_noncharacter =
        |c: char| matches!(c, '\u{fdd0}'..='\u{fdef}') || u32::from(c) & 0xfffe == 0xfffe;
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || reorders(character) || is_noncharacter(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// A size or count for indexing. One that the host cannot address becomes one that nothing holds.
#[inline]
pub(crate) fn to_usize(value: u64) -> usize {
    usize::try_from(value).unwrap_or(usize::MAX)
}

/// The count whose log a card gives, or the largest that there is.
#[inline]
pub(crate) fn from_log(log: impl Into<u32>) -> u64 {
    1u64.checked_shl(log.into()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_in_every_documented_form() {
        for (text, bytes) in
            [("4096", 4096), ("4K", 4096), ("1MiB", 1 << 20), ("0x1B", 27), ("2 gb", 2 << 30)]
        {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "K", "-1", "1.5G", "4X", "99999999999T"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit_and_a_sane_length() {
        assert_eq!(parse_duration("200ms"), Ok(Duration::from_millis(200)));
        assert_eq!(parse_duration("1.5S"), Ok(Duration::from_millis(1500)));
        for text in ["2", "0s", "-1s", "99999999h", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn lists_read_as_the_kernel_writes_them() {
        assert_eq!(parse_list("4-6,0,5\n"), Ok(vec![0, 4, 5, 6]));
        for text in ["", "3-1", "1,,2", "0-99999999999"] {
            assert!(parse_list(text).is_err(), "{text}");
        }
    }

    #[test]
    fn figures_print_short() {
        assert_eq!([0, 4096, 1536 << 10].map(size), ["0 B", "4 KiB", "1.5 MiB"]);
        let times = [40, 1240, 200_000, 60_000_000].map(Duration::from_micros);
        assert_eq!(times.map(duration), ["40 µs", "1.2 ms", "200 ms", "60 s"]);
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("a\x1b[2J\u{9b}µ"), "a\\u{1b}[2J\\u{9b}µ");
    }
}
