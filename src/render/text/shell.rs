//! The text of `shell`.

use std::time::Duration;

use serde_json::Value;

use super::{BAD, BOLD, GOOD, PLAIN, Page};
use crate::base::units;
use crate::results::{Report, ShellAnswer};

pub(crate) fn body(page: &mut Page, report: &Report) {
    page.gap();
    for it in &report.shell {
        page.spans(&[(PLAIN, &format!("{:>4}  ", it.line)), (BOLD, &it.statement)]);
        // The report has the steps and the findings in their own places.
        answer(page, it, "        ");
    }
}

/// One answer, as a terminal shows it.
pub(crate) fn answer_alone(it: &ShellAnswer) -> String {
    let mut page = Page::default();
    answer(&mut page, it, "");
    it.findings.iter().for_each(|finding| super::finding(&mut page, finding, false));
    page.into_text()
}

/// Fields that are zero are left out, unless there are few.
fn answer(page: &mut Page, it: &ShellAnswer, indent: &str) {
    const FEW: usize = 4;
    if let Some(status) = it.status {
        let facts = [
            it.syndrome.map(|syndrome| format!(", syndrome {syndrome:#x}")),
            it.count.map(|count| format!(", {count} succeeded")),
            it.duration_ns
                .map(|nanos| format!(", {}", units::duration(Duration::from_nanos(nanos)))),
            (it.expected == Some(true)).then(|| ", as expected".to_owned()),
        ];
        let style = if it.ok || it.expected == Some(true) { GOOD } else { BAD };
        let facts = String::from_iter(facts.into_iter().flatten());
        page.spans(&[(PLAIN, indent), (style, &format!("status {status:#x}")), (PLAIN, &facts)]);
    } else if let Some(count) = it.count {
        page.line(format!("{indent}{count} succeeded"));
    }
    it.text.iter().for_each(|line| page.line(format!("{indent}{line}")));
    let fields = it.fields.as_ref().filter(|_| it.text.is_empty());
    for (name, value) in fields.into_iter().flatten() {
        let shown = match (value.as_u64(), value.as_str().unwrap_or_default()) {
            (Some(number @ 0..10), _) => number.to_string(),
            (Some(number), _) => format!("{number:#x} ({number})"),
            (None, hex) => hex.to_owned(),
        };
        if !is_zero(value) || fields.is_some_and(|fields| fields.len() <= FEW) {
            page.line(format!("{indent}{name} = {shown}"));
        }
    }
    if let Some(error) = it.error.as_ref().filter(|_| it.findings.is_empty() || !indent.is_empty())
    {
        page.spans(&[(PLAIN, indent), (BAD, "error"), (PLAIN, &format!(": {error}"))]);
    }
}

fn is_zero(value: &Value) -> bool {
    value.as_u64() == Some(0)
        || value.as_str().is_some_and(|hex| hex.bytes().all(|digit| digit == b'0'))
}
