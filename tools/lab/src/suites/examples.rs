//! The programs of `examples/`, through `/dev/vfio`.

use anyhow::{Result, ensure};

use super::Test;
use crate::guest::Machine;
use crate::lab::Lab;

pub(super) const TESTS: &[Test] = &[Test::always("held_card", held_card)];

fn held_card(lab: &Lab) -> Result<()> {
    let programs = vec![lab.example("double_free")?];
    let mut guest = lab.boot(&Machine { programs, ..Machine::with(["cx4lx"]) })?;
    guest.bind_to_vfio()?;
    let said = guest.ok("double_free $DEV0")?;
    ensure!(said.contains("DESTROY_MKEY was refused with status 0x5"), "{said}");
    guest.finish()
}
