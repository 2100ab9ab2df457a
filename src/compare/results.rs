//! Compares two JSON results. It walks the documents, so what later releases add is compared too.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::json::{Json, MAX_OPEN_MEMBERS};
use super::{Listing, pair};

/// What belongs to the host, the moment, the wording or one board, and not to a card's behaviour.
const INCIDENTAL: [&str; 29] = [
    "part_number",
    "serial_number",
    "soak",
    "left_to_reset",
    "sensors",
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
    "placement",
];
/// What tells one element of an array from the others.
const IDENTIFYING: [&str; 5] = ["name", "code", "mode", "vector", "steered_to"];
/// For each side, if it lacks capabilities that the other has.
const OLDER: [&str; 2] = [
    "A is from a release that names fewer capabilities; those that it lacks were not compared.",
    "B is from a release that names fewer capabilities; those that it lacks were not compared.",
];
/// A result has about ten levels.
const MAX_DEPTH: usize = 32;

pub(super) struct Stored<'a> {
    document: Json<'a>,
    address: String,
    simulated: bool,
    /// A scenario names each step `ADDRESS: NAME`, and the address is no part of the card.
    device_numbers: HashMap<String, usize>,
}

pub(super) fn load(bytes: &[u8]) -> Result<Stored<'_>, String> {
    let content = str::from_utf8(bytes).map_err(|error| error.to_string())?;
    let document = Json::parse(content).map_err(|error| error.to_string())?;
    let top = document.members(MAX_OPEN_MEMBERS)?;
    if !top.leaf("schema").is_u64() {
        return Err("it has no `schema`".to_owned());
    }
    let device = top.within("device")?;
    let mut simulated =
        device.leaf("simulated") == true || top.within("diff")?.leaf("simulated") == true;
    let mut device_numbers = HashMap::new();
    for ((_, listed), number) in top.within("devices")?.0.into_iter().zip(1..) {
        let listed = listed.members(MAX_OPEN_MEMBERS)?;
        simulated |= listed.leaf("simulated") == true;
        device_numbers.insert(text(listed.leaf("address")), number);
    }
    let address = device.leaf("address").as_str().unwrap_or_default().to_owned();
    Ok(Stored { document, address, simulated, device_numbers })
}

pub(super) fn compare(a: &Stored<'_>, b: &Stored<'_>, listing: &mut Listing) -> Result<(), String> {
    listing.introduce(&a.address, &b.address, a.simulated || b.simulated);
    let mut walk =
        Walk { sides: [a, b], path: String::new(), run_ends: 0, listing, is_older: [false; 2] };
    walk.compare([Some(a.document), Some(b.document)], MAX_DEPTH, MAX_OPEN_MEMBERS)?;
    let older = OLDER.into_iter().zip(walk.is_older).filter(|side| side.1);
    walk.listing.caveats.extend(older.map(|side| side.0.to_owned()));
    Ok(())
}

/// Goes through both documents in step.
struct Walk<'a> {
    sides: [&'a Stored<'a>; 2],
    path: String,
    /// How much of the path names one of a scenario's runs.
    run_ends: usize,
    listing: &'a mut Listing,
    is_older: [bool; 2],
}

impl<'a> Walk<'a> {
    fn compare(
        &mut self,
        values: [Option<Json<'a>>; 2],
        levels: usize,
        room: usize,
    ) -> Result<(), String> {
        if values[0] == values[1] && !self.listing.lists_the_same() {
            return Ok(());
        }
        let is_code = [".syndrome", ".status"].iter().any(|name| self.path.ends_with(name));
        let [a, b] = values.map(|value| {
            let leaf = value?.leaf()?;
            Some(
                leaf.as_u64()
                    .filter(|_| is_code)
                    .map_or_else(|| text(leaf), |code| format!("{code:#x}")),
            )
        });
        if a.is_some() || b.is_some() {
            let timing = self.path.ends_with("_us") || self.path.ends_with("per_second");
            let what = self.path[self.run_ends..].trim_start_matches('.');
            // A scenario lists each device once more, beside the runs on it.
            let listed = what.strip_prefix("devices[").and_then(|it| it.split_once(']'));
            let listed = listed.map(|(_, member)| format!("device{member}"));
            self.listing.add(&self.path, listed.as_deref().unwrap_or(what), [a, b], timing);
        }
        let levels =
            levels.checked_sub(1).ok_or_else(|| format!("it has more than {MAX_DEPTH} levels"))?;
        let [a, b] = [0, 1].map(|side| self.children(self.sides[side], values[side], room));
        let (mut a, mut b) = (a?, b?);
        if self.path.rsplit('.').next() == Some("capabilities") {
            self.is_older[0] |= drop_newer(&mut b, &a);
            self.is_older[1] |= drop_newer(&mut a, &b);
        }
        let (room, length) = (room - a.len().max(b.len()), self.path.len());
        for (step, a, b) in pair(a, b) {
            self.path.push_str(if length == 0 { step.trim_start_matches('.') } else { &step });
            let outer = self.run_ends;
            if self.path[..length] == *"runs" {
                self.run_ends = self.path.len();
            }
            self.compare([a, b], levels, room)?;
            self.run_ends = outer;
            self.path.truncate(length);
        }
        Ok(())
    }

    /// What is compared within a value, each with what it adds to the path.
    fn children(
        &self,
        stored: &Stored<'_>,
        value: Option<Json<'a>>,
        room: usize,
    ) -> Result<Vec<(String, Json<'a>)>, String> {
        let Some(value) = value else { return Ok(Vec::new()) };
        let members = value.members(room)?.0.into_iter();
        if value.is_object() {
            let compared = members.filter(|(name, member)| self.is_compared(name, *member));
            return Ok(compared.map(|(name, member)| (format!(".{name}"), member)).collect());
        }
        let mut seen: HashMap<String, usize> = HashMap::new();
        let label = |(index, (_, element)): (usize, (_, Json<'a>))| {
            let label = self.label(stored, element)?.unwrap_or_else(|| index.to_string());
            let nth = *seen.entry(label.clone()).and_modify(|count| *count += 1).or_insert(1);
            let again = if nth > 1 { format!(" #{nth}") } else { String::new() };
            Ok((format!("[{label}{again}]"), element))
        };
        members.enumerate().map(label).collect()
    }

    fn is_compared(&self, name: &str, member: Json<'_>) -> bool {
        // A finding's device is an address, and the verdict only words the rest.
        let restates = (name == "device" && member.leaf().is_some_and(|leaf| leaf.is_string()))
            || (name == "summary" && self.path.ends_with("verdict"));
        let is_label = self.path.ends_with(']') && IDENTIFYING.contains(&name);
        !INCIDENTAL.contains(&name) && !restates && !is_label
    }

    fn label(&self, stored: &Stored<'_>, element: Json<'_>) -> Result<Option<String>, String> {
        let members = element.members(MAX_OPEN_MEMBERS)?;
        if self.path == "runs" {
            let address = text(members.within("device")?.leaf("address"));
            let step = members.within("scenario_step")?.leaf("name");
            let numbered = stored.device_numbers.get(&address).zip(step.as_str());
            return Ok(numbered.map(|(device, step)| format!("device {device}: {step}")));
        }
        let parts = IDENTIFYING.iter().filter_map(|name| members.get(name)?.leaf()).map(text);
        let Some(label) = parts.reduce(|label, part| format!("{label} {part}")) else {
            return Ok(None);
        };
        let step = label.split_once(": ").filter(|_| self.path == "steps");
        let numbered = step.and_then(|(address, name)| {
            Some(format!("device {}: {name}", stored.device_numbers.get(address)?))
        });
        Ok(numbered.or(Some(label)))
    }
}

/// Cuts `newer` down to the capabilities of `older`, and says whether any went. A release lists all
/// that it knows of a family, and later ones only add. So an empty list (bring-up failed) or one
/// with names of its own (another family) is not older, and what it lacks is a difference.
fn drop_newer(newer: &mut Vec<(String, Json<'_>)>, older: &[(String, Json<'_>)]) -> bool {
    let known: HashSet<&String> = older.iter().map(|(name, _)| name).collect();
    let shared = newer.iter().filter(|(name, _)| known.contains(name)).count();
    let is_older = shared == known.len() && (1..newer.len()).contains(&shared);
    if is_older {
        newer.retain(|(name, _)| known.contains(name));
    }
    is_older
}

fn text(leaf: Value) -> String {
    match leaf {
        Value::String(text) => text,
        Value::Number(number) if number.is_f64() => {
            format!("{:.1}", number.as_f64().unwrap_or_default())
        }
        other => other.to_string(),
    }
}
