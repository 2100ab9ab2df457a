//! Tests of other suites, on the newest kernel of Debian's backports.

use anyhow::{Result, ensure};

use super::{Test, explain, mlx5_core, mlx5_ib, snapshot};
use crate::guest::Machine;
use crate::kernel::Kernel;
use crate::lab::Lab;

pub(super) const TESTS: &[Test] = &[
    Test::with_all("mlx5_core", |lab| mlx5_core::stays_healthy_and_unloads(lab, newer(lab)?)),
    Test::with_all("mlx5_ib", |lab| {
        mlx5_ib::registers_and_unloads(lab, Machine { kernel: newer(lab)?, ..Machine::default() })
    }),
    Test::with_all("check_with_bind", |lab| explain::after_check(lab, newer(lab)?)),
    Test::with_all("explain", |lab| explain::refusals(lab, newer(lab)?)),
    Test::with_all("snapshot", |lab| snapshot::names_the_cause(lab, newer(lab)?)),
];

/// Fails unless backports has a later Linux than the release, since the tests would then add nothing.
fn newer(lab: &Lab) -> Result<Kernel> {
    let version = |release: &str| -> Vec<u32> {
        release.split(['.', '+', '-']).take(2).flat_map(str::parse).collect()
    };
    let (stable, newest) = (lab.kernel(Kernel::Stable)?, lab.kernel(Kernel::Backports)?);
    let is_newer = version(&newest.release) > version(&stable.release);
    ensure!(is_newer, "{} is no newer than {}", newest.release, stable.release);
    println!("       Linux {}", newest.release);
    Ok(Kernel::Backports)
}
