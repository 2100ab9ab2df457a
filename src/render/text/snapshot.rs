//! The text of `snapshot` and `reg`.

use super::Page;
use crate::results::{Fact, Report};

pub(crate) fn body(page: &mut Page, report: &Report) {
    facts(page, "State", report.snapshot.as_ref().map_or(&[], |snapshot| &snapshot.facts));
}

pub(super) fn facts(page: &mut Page, heading: &str, facts: &[Fact]) {
    if !facts.is_empty() {
        page.heading(heading);
        page.table(
            ["", "", ""],
            facts.iter().map(|it| [&it.name, &it.value, &it.detail].map(String::clone)),
        );
    }
}

pub(super) fn register(page: &mut Page, report: &Report) {
    let Some(register) = &report.register else { return };
    page.heading(format!("{} ({:#x})", register.name, register.id));
    if register.fields.is_empty() {
        super::cmd::hex_dump(page, &register.data);
    }
    let rows = register
        .fields
        .iter()
        .map(|it| [it.name.clone(), it.value.clone(), it.meaning.clone().unwrap_or_default()]);
    page.table(["", "", ""], rows);
}
