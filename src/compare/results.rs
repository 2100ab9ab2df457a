//! Compares two JSON results. It walks the documents, so what later releases add is compared too.

use std::collections::HashMap;

use serde_json::Value;

use super::{ComparedValue, Comparison, pair};

/// What belongs to the host, the moment or the wording, and not to the card.
const INCIDENTAL: [&str; 23] = [
    "schema",
    "run",
    "address",
    "simulated",
    "reset",
    "detail",
    "caveats",
    "evidence",
    "next",
    "suspects",
    "consequences",
    "lines",
    "chunks",
    "samples",
    "host_irq",
    "host_count",
    "chip",
    "remapped",
    "cpu",
    "reason",
    "events",
    "unlisted",
    "iova",
];
/// What tells one element of an array from the others.
const IDENTIFYING: [&str; 5] = ["name", "code", "mode", "vector", "steered_to"];

pub(super) struct Stored(Value);

pub(super) fn load(bytes: &[u8]) -> Result<Stored, String> {
    const KINDS: &str = "it is neither the output of --json nor a trace";
    let mut document: Value =
        serde_json::from_slice(bytes).map_err(|error| format!("{KINDS} ({error})"))?;
    if !document["schema"].is_u64() {
        return Err(KINDS.to_owned());
    }
    number_the_devices(&mut document);
    Ok(Stored(document))
}

/// A scenario names each step `ADDRESS: NAME`, and the address is no part of the card.
fn number_the_devices(document: &mut Value) {
    let devices = document["devices"].as_array().into_iter().flatten();
    let numbers: HashMap<String, usize> =
        devices.map(|device| text(&device["address"])).zip(1..).collect();
    for step in document.get_mut("steps").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some((address, name)) = step["name"].as_str().and_then(|name| name.split_once(": "))
            && let Some(number) = numbers.get(address)
        {
            step["name"] = format!("device {number}: {name}").into();
        }
    }
}

pub(super) fn compare(Stored(a): &Stored, Stored(b): &Stored) -> Comparison {
    let device =
        |document: &Value| document["device"]["address"].as_str().unwrap_or_default().to_owned();
    let simulated = [a, b].iter().any(|document| {
        let devices = document["devices"].as_array().into_iter().flatten();
        devices.chain([&document["device"], &document["diff"]]).any(|it| it["simulated"] == true)
    });
    let mut comparison =
        Comparison { a: device(a), b: device(b), simulated, ..Comparison::default() };
    let [a, b] = [a, b].map(|document| {
        let mut values = Vec::new();
        flatten(document, "", &mut values);
        values
    });
    for (name, a, b) in pair(a, b) {
        let timing = name.ends_with("_us") || name.ends_with("per_second");
        comparison.add(ComparedValue { name, a, b, timing });
    }
    comparison
}

fn flatten(value: &Value, path: &str, values: &mut Vec<(String, String)>) {
    let below =
        |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    match value {
        Value::Object(members) => {
            for (name, member) in members {
                // A finding's device is an address, and the verdict only words the rest.
                let restates = (name == "device" && member.is_string())
                    || (name == "summary" && path.ends_with("verdict"));
                let is_label = path.ends_with(']') && IDENTIFYING.contains(&name.as_str());
                if !INCIDENTAL.contains(&name.as_str()) && !restates && !is_label {
                    flatten(member, &below(name), values);
                }
            }
        }
        Value::Array(elements) => {
            let mut seen: HashMap<String, usize> = HashMap::new();
            for (index, element) in elements.iter().enumerate() {
                let label: Vec<String> =
                    IDENTIFYING.iter().filter_map(|name| element.get(name)).map(text).collect();
                let label = if label.is_empty() { index.to_string() } else { label.join(" ") };
                let nth = *seen.entry(label.clone()).and_modify(|count| *count += 1).or_insert(1);
                let again = if nth > 1 { format!(" #{nth}") } else { String::new() };
                flatten(element, &format!("{path}[{label}{again}]"), values);
            }
        }
        leaf => values.push((path.to_owned(), text(leaf))),
    }
}

fn text(leaf: &Value) -> String {
    match leaf {
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => {
            format!("{:.1}", number.as_f64().unwrap_or_default())
        }
        other => other.to_string(),
    }
}
