//! The mlx5 definitions of `hw-defs`, against the Linux headers of a Debian package.

mod claims;
mod database;
mod linux;

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};
use hw_defs::mlx5::{cmd_hca_cap, cmd_hca_cap_2, err_cqe, mkc, roce_cap};
use hw_defs::{Field, Layout};
use regex::Regex;

use self::claims::{Claim, NOT_IN_HEADERS};
pub(super) use self::database::{attribute, fields_of};
pub(super) use self::linux::kernel_compiler;
use super::Test;
use crate::kernel::Kernel;
use crate::lab::{Lab, workspace};

pub(super) const TESTS: &[Test] = &[
    Test::always("agree_with_linux", agree_with_linux),
    Test::always("agree_with_mstflint", database::agree_with_mstflint),
    Test::always("nothing_is_left_out", nothing_is_left_out),
    Test::always("capabilities_are_complete", capabilities_are_complete),
    Test::always("mistakes_are_caught", mistakes_are_caught),
];

fn agree_with_linux(lab: &Lab) -> Result<()> {
    let claims = claims::all()?;
    let wrong = disagreements(lab, &claims)?;
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    let release = lab.kernel(Kernel::Stable)?.release;
    println!("       {} numbers agree with Linux {release}", claims.len());
    Ok(())
}

/// A line for each claim that the headers contradict. A name that they lack is an error.
fn disagreements(lab: &Lab, claims: &[Claim]) -> Result<Vec<String>> {
    let expressions: Vec<_> = claims.iter().map(|claim| claim.linux.as_str()).collect();
    let compared = claims.iter().zip(linux::evaluate(lab, &expressions)?);
    Ok(compared
        .filter(|(claim, linux)| u64::try_from(*linux) != Ok(claim.ours))
        .map(|(claim, linux)| format!("{}: {:#x}, Linux {linux:#x}", claim.subject, claim.ours))
        .collect())
}

/// Every layout, enumeration and lone field in the sources is compared, or is known not to be.
fn nothing_is_left_out(_: &Lab) -> Result<()> {
    let definition =
        Regex::new(r"pub mod (\w+) as |pub struct (\w+)\(\w+\) \{|pub const (\w+): Field\b")?;
    let mut defined = BTreeSet::new();
    for entry in fs::read_dir(workspace().join("hw-defs/src/mlx5"))? {
        let source = fs::read_to_string(entry?.path())?;
        defined.extend(definition.captures_iter(&source).map(|c| c.extract::<1>().1[0].to_owned()));
    }
    for known in NOT_IN_HEADERS.iter().chain(&["mkc", "Opcode", "mgir_reg", "mtcap_reg"]) {
        ensure!(defined.remove(*known), "found no definition of {known}");
    }
    let claims = claims::all()?;
    defined
        .retain(|name| !claims.iter().any(|claim| claim.subject.starts_with(&format!("{name} "))));
    ensure!(defined.is_empty(), "neither in mlx5::LAYOUTS nor in headers/claims.rs: {defined:?}");
    Ok(())
}

/// A bit that these layouts do not name is lost to `info` and to card files.
fn capabilities_are_complete(lab: &Lab) -> Result<()> {
    for layout in [cmd_hca_cap::LAYOUT, cmd_hca_cap_2::LAYOUT, roce_cap::LAYOUT] {
        let lacking = lacking(lab, &layout)?;
        ensure!(lacking.is_empty(), "{} lacks these fields of Linux: {lacking:?}", layout.name);
    }
    Ok(())
}

fn lacking(lab: &Lab, layout: &Layout) -> Result<Vec<String>> {
    let mut members = linux::named_members(lab, layout)?;
    members.retain(|member| !layout.fields.iter().any(|ours| ours.0.eq_ignore_ascii_case(member)));
    Ok(members)
}

/// The comparison can fail: on either kind of structure, and on a name that either side lacks.
fn mistakes_are_caught(lab: &Lab) -> Result<()> {
    const SHIFTED: Field = Field::new(mkc::PD.offset + 1, mkc::PD.width);
    const WIDENED: Field = Field::new(err_cqe::SYNDROME.offset, 16);
    let mut claims = claims::of_layout(&Layout { fields: &[("PD", SHIFTED)], ..mkc::LAYOUT })?;
    let cqe = Layout { bytes: 128, fields: &[("SYNDROME", WIDENED)], ..err_cqe::LAYOUT };
    claims.extend(claims::of_layout(&cqe)?);
    let wrong = disagreements(lab, &claims)?;
    let expected = [
        "mkc PD offset: 0x69, Linux 0x68",
        "err_cqe size in bits: 0x400, Linux 0x200",
        "err_cqe SYNDROME width: 0x10, Linux 0x8",
    ];
    ensure!(wrong == expected, "{wrong:#?}");

    let invented = Layout { fields: &[("INVENTED", mkc::PD)], ..mkc::LAYOUT };
    let error = disagreements(lab, &claims::of_layout(&invented)?).err();
    let error = error.context("a field that Linux lacks passed")?.to_string();
    ensure!(error.contains("invented"), "{error}");

    let shortened = Layout { fields: &roce_cap::LAYOUT.fields[1..], ..roce_cap::LAYOUT };
    let lacking = lacking(lab, &shortened)?;
    ensure!(lacking == ["roce_apm"], "{lacking:?}");
    Ok(())
}
