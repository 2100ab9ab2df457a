//! The registers that Linux lacks, against mstflint's database. That is XML with a tag on each line.

use anyhow::{Result, ensure};
use hw_defs::mlx5::{Register, mgir_reg, mtcap_reg};
use hw_defs::{Field, Layout};

use crate::lab::Lab;

pub(super) fn agree_with_mstflint(lab: &Lab) -> Result<()> {
    let database = std::fs::read_to_string(lab.parts().register_database()?)?;
    ensure!(database.contains(&format!("MGIR={:#x}", Register::MGIR.0)), "MGIR has another id");
    let wrong =
        [mgir_reg::LAYOUT, mtcap_reg::LAYOUT].map(|it| disagreements(&database, &it)).concat();
    ensure!(wrong.is_empty(), "the database has these elsewhere, or not at all: {wrong:?}");
    const SHIFTED: Field = Field::new(mgir_reg::UPTIME.offset + 1, mgir_reg::UPTIME.width);
    let mistaken = Layout { bytes: 4, fields: &[("UPTIME", SHIFTED)], ..mgir_reg::LAYOUT };
    ensure!(disagreements(&database, &mistaken) == ["its size", "UPTIME"], "a mistake passed");
    Ok(())
}

fn disagreements(database: &str, layout: &Layout) -> Vec<&'static str> {
    let node = layout.source.trim_start_matches("mstflint:");
    let size = database
        .lines()
        .find(|line| line.contains(&format!("<node name=\"{node}\"")))
        .and_then(|line| bits(line, "size"));
    let theirs = flattened(database, node, 0);
    let differs = |(name, field): &&(&str, Field)| !theirs.contains(&(name.to_lowercase(), *field));
    let size = (size != Some(layout.bytes * 8)).then_some("its size");
    size.into_iter().chain(layout.fields.iter().filter(differs).map(|(name, _)| *name)).collect()
}

/// The database counts a dword's bits from its low end, and Linux from its high end.
fn flattened(database: &str, node: &str, base: usize) -> Vec<(String, Field)> {
    let fields = fields_of(database, node).filter_map(|line| {
        let (offset, width) = (bits(line, "offset")?, bits(line, "size")?);
        let start = base + offset / 32 * 32 + if width < 32 { 32 - offset % 32 - width } else { 0 };
        Some(match attribute(line, "subnode").filter(|&inner| inner != "uint64") {
            Some(inner) => flattened(database, inner, start),
            None => vec![(attribute(line, "name")?.to_owned(), Field::new(start, width))],
        })
    });
    fields.flatten().collect()
}

pub(in crate::suites) fn fields_of<'a>(
    database: &'a str,
    node: &str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let start = database.find(&format!("<node name=\"{node}\"")).unwrap_or(database.len());
    database[start..]
        .lines()
        .take_while(|line| !line.contains("</node>"))
        .filter(|line| line.contains("<field "))
}

pub(in crate::suites) fn attribute<'a>(tag: &'a str, name: &str) -> Option<&'a str> {
    tag.split_once(&format!(" {name}=\""))?.1.split('"').next()
}

/// Reads `0xBYTES.BITS`.
fn bits(tag: &str, name: &str) -> Option<usize> {
    let text = attribute(tag, name)?;
    let (bytes, bits) = text.split_once('.').unwrap_or((text, "0"));
    Some(
        usize::from_str_radix(bytes.strip_prefix("0x")?, 16).ok()? * 8
            + bits.parse::<usize>().ok()?,
    )
}
