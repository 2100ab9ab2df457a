//! The lab's own guests: what the other suites take for granted.

use anyhow::{Result, ensure};

use super::Test;
use crate::guest::{Iommu, Machine};
use crate::lab::Lab;

pub(super) const TESTS: &[Test] =
    &[Test::with_all("shell", shell), Test::with_all("crash_is_a_failure", crash_is_a_failure)];

fn shell(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine { iommu: Iommu::None, ..Machine::default() })?;
    let output = guest.run("printf 'a\\r\\nb'; echo c >&2; exit 7")?.exits(7)?;
    ensure!(output.stdout == "a\r\nb" && output.stderr == "c\n", "{output}");
    ensure!(guest.ok("false; true").is_err(), "a failed command passed");
    let user = guest.run_as_user("echo \"$(id -u)\" 'it is'")?;
    ensure!(user.stdout == "1000 it is\n", "{user}");
    guest.finish()
}

fn crash_is_a_failure(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::default())?;
    let error = guest.run("echo c >/proc/sysrq-trigger").err().map(|error| error.to_string());
    ensure!(error.as_ref().is_some_and(|error| error.contains("Kernel panic")), "{error:?}");
    Ok(())
}
