//! The names of `--ignore`.

/// What else `firmware` stands for: a burnt version, and that in an older card's trace.
const VERSIONS: [&str; 4] =
    ["pending_firmware", "query_fw.out.major", "query_fw.out.minor", "query_fw.out.subminor"];

/// A name covers the rows that have it, whole, somewhere in their own.
pub(super) struct Ignored {
    pub(super) name: String,
    patterns: Vec<String>,
    pub(super) has_matched: bool,
}

impl Ignored {
    pub(super) fn new(name: &str) -> Self {
        let also = if name.trim().eq_ignore_ascii_case("firmware") { &VERSIONS[..] } else { &[] };
        let patterns = [name].iter().chain(also).map(|name| parts(name, false)).collect();
        Self { name: name.to_owned(), patterns, has_matched: false }
    }
}

/// Whether any of `all` covers the row.
pub(super) fn covers(all: &mut [Ignored], row: &str) -> bool {
    let mut is_covered = false;
    // A trace's rows are words, and a result's are a path whose labels may have several.
    let own = if all.is_empty() {
        String::new()
    } else {
        parts(row, row.starts_with('#') || row.ends_with(" p50_us"))
    };
    for ignored in all.iter_mut().filter(|it| it.patterns.iter().any(|name| own.contains(name))) {
        (ignored.has_matched, is_covered) = (true, true);
    }
    is_covered
}

/// Each part between dots, so that only whole ones match.
fn parts(name: &str, by_word: bool) -> String {
    let plain = name.trim().to_lowercase().replace('-', "_").replace(": ", ".");
    let parts = plain.split(|c| matches!(c, '.' | '[' | ']') || (by_word && c == ' '));
    format!(".{}.", Vec::from_iter(parts.filter(|part| !part.is_empty())).join("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_covers_whole_parts_only() {
        for (name, row, is_covered) in [
            ("firmware", "runs[device 1: check].device.firmware", true),
            ("Firmware", "device.pending_firmware", true),
            ("firmware", "runs[device 1: firmware starts].pages.given", false),
            ("firmware", "#3 QUERY_FW out.subminor", true),
            ("firmware", "#3 QUERY_FW out.pages", false),
            ("LOG-MAX-QP", "capabilities[log_max_qp].current", true),
            ("log_max_qp", "capabilities[log_max_qp_sz].current", false),
            ("log_max_qp", "#9 QUERY_HCA_CAP out.cmd_hca_cap.log_max_qp", true),
            ("mkey.created", "runs[device 2: keys].mkey.created", true),
            ("many keys", "runs[device 2: many keys].mkey.created", true),
            ("", "device.firmware", false),
        ] {
            assert_eq!(covers(&mut [Ignored::new(name)], row), is_covered, "{name} in {row}");
        }
    }
}
