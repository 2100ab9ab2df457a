//! The text of `cmd`.

use super::Page;
use crate::results::Report;

const HEX_DIGITS_PER_LINE: usize = 32;

pub(crate) fn body(page: &mut Page, report: &Report) {
    let Some(command) = report.command.as_ref().filter(|command| command.count > 0) else { return };
    page.heading(format!(
        "{} ({:#x}), modifier {:#x}",
        command.name, command.opcode, command.modifier
    ));
    let facts = [
        ("status", command.status.map(|status| format!("{status:#x}"))),
        ("syndrome", command.syndrome.map(|syndrome| format!("{syndrome:#x}"))),
        ("result", command.immediate.map(|value| format!("{value:#x}"))),
        ("latency", command.latency.map(|latency| latency.to_string())),
        (
            "rate",
            command
                .per_second
                .filter(|_| command.count > 1)
                .map(|rate| format!("{rate:.0} a second")),
        ),
    ];
    page.facts(facts);
    page.gap();
    hex_dump(page, &command.output);
    page.gap();
    page.table(
        ["", ""],
        command.fields.iter().map(|field| [field.name.clone(), field.value.clone()]),
    );
}

/// As `hexdump` does, it shows a run of equal lines as one and a star.
pub(super) fn hex_dump(page: &mut Page, hex: &str) {
    let lines: Vec<&[u8]> = hex.as_bytes().chunks(HEX_DIGITS_PER_LINE).collect();
    let mut offset = 0;
    for run in lines.chunk_by(|a, b| a == b) {
        let words: Vec<_> = run[0].chunks(8).map(String::from_utf8_lossy).collect();
        page.line(format!("  {offset:04x}: {}", words.join(" ")));
        offset += run.len() * run[0].len() / 2;
        if run.len() > 1 {
            page.line(format!("  *     the same up to {offset:04x}"));
        }
    }
}
