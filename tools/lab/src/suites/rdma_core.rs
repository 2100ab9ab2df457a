//! rdma-core's VFIO provider, unmodified, on the mlx5 models.

use anyhow::{Result, ensure};

use super::Test;
use crate::guest::Machine;
use crate::guest_programs;
use crate::lab::Lab;

pub(super) const TESTS: &[Test] =
    &[Test::always("creates_a_key", creates_a_key), Test::with_all("lends_pages", lends_pages)];

fn creates_a_key(lab: &Lab) -> Result<()> {
    let programs = vec![guest_programs::rdma_client(lab)?];
    let cards = ["cx4lx", "cx4", "cx6dx", "cx6dx-vf"];
    let mut guest = lab.boot(&Machine { programs, ..Machine::with(cards) })?;
    guest.bind_to_vfio()?;
    for device in guest.devices.clone() {
        let output = guest.run(&format!("rdma-client {device} key"))?.exits(0)?;
        ensure!(output.stdout.ends_with("destroyed it\n"), "{output}");
    }
    guest.finish()
}

/// More keys than the first pages hold, so that another driver meets the model's page requests.
fn lends_pages(lab: &Lab) -> Result<()> {
    let programs = vec![guest_programs::rdma_client(lab)?];
    let mut guest = lab.boot(&Machine { programs, ..Machine::with(["cx4lx"]) })?;
    guest.bind_to_vfio()?;
    guest.ok("rdma-client $DEV0 hold 40000")?;
    guest.finish()
}
