//! The programs and scripts of `examples/`, through `/dev/vfio`.

use std::fs;

use anyhow::{Result, ensure};

use super::Test;
use crate::guest::Machine;
use crate::lab::{Lab, workspace};
use crate::report::Report;

pub(super) const TESTS: &[Test] =
    &[Test::always("held_card", held_card), Test::always("scripts", scripts)];

fn held_card(lab: &Lab) -> Result<()> {
    let programs = vec![lab.example("double_free")?];
    let mut guest = lab.boot(&Machine { programs, ..Machine::with(["cx4lx"]) })?;
    guest.bind_to_vfio()?;
    let said = guest.ok("double_free $DEV0")?;
    ensure!(said.contains("DESTROY_MKEY was refused with status 0x5"), "{said}");
    guest.finish()
}

fn scripts(lab: &Lab) -> Result<()> {
    const MLX5: &[&str] = &["double-free", "eq-by-hand"];
    let cases = [
        ("cx4lx", MLX5),
        ("cx4lx-recorded", MLX5),
        ("sinai", &["mkey-by-hand-mthca"]),
        ("cx3", &["mkey-by-hand-mlx4"]),
    ];
    let mut guest = lab.boot(&Machine::with(cases.map(|(card, _)| card)))?;
    guest.bind_to_vfio()?;
    for (index, (_, names)) in cases.into_iter().enumerate() {
        for name in names {
            let script = fs::read_to_string(workspace().join(format!("examples/{name}.hca")))?;
            guest.ok(&format!("cat > /tmp/{name}.hca <<'SCRIPT'\n{script}SCRIPT\n"))?;
            let report =
                Report::in_guest(&mut guest, &format!("shell $DEV{index} /tmp/{name}.hca"))?
                    .clean()?;
            let statuses = report.list("/shell").iter().filter_map(|it| it["status"].as_u64());
            let refusals = Vec::from_iter(statuses.filter(|&status| status != 0));
            ensure!(
                refusals == if *name == "double-free" { &[5, 0xf][..] } else { &[] },
                "{report}"
            );
        }
    }
    guest.finish()
}
