//! `hcadiag irq` on healthy models, held to the guest kernel's record of what it took.

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::Value;

use super::Test;
use crate::guest::{Guest, Machine};
use crate::lab::Lab;
use crate::report::Report;

pub(super) const TESTS: &[Test] = &[
    Test::always("each_cpu", each_cpu),
    Test::always("logged_routes", logged_routes),
    Test::with_all("every_vector", every_vector),
    Test::with_all("shared_line_of_an_infinihost", shared_line_of_an_infinihost),
];

const CARDS: [&str; 3] = ["cx4lx", "sinai", "cx3"];

fn boot(lab: &Lab) -> Result<Guest> {
    let mut guest = lab.boot(&Machine { cpus: 2, ..Machine::with(CARDS) })?;
    guest.bind_to_vfio()?;
    guest.record_interrupts()?;
    Ok(guest)
}

fn each_cpu(lab: &Lab) -> Result<()> {
    let mut guest = boot(lab)?;
    for device in guest.devices.clone() {
        reaches_each_cpu(&mut guest, &device)?;
    }
    guest.finish()
}

/// The guest has two CPUs, and records its interrupts.
pub(super) fn reaches_each_cpu(guest: &mut Guest, device: &str) -> Result<()> {
    let report = confirmed(guest, device, "--mode msix --vectors 0,1 --cpus 0,1 --require-all")?;
    for (vector, cpu) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let mut rows = report.list("/irq/vectors").iter();
        let tested = rows.any(|row| row["vector"] == vector && row["cpu"] == cpu);
        ensure!(tested, "vector {vector} never reached CPU {cpu}:\n{report}");
    }
    Ok(())
}

/// A row logs more than a pipe holds, so hcadiag stays within it while awk looks at `/proc`.
const WATCH_ROUTES: &str = r#"
cat >look <<'END'
grep -F "vfio-msix[$2]($1)" /proc/interrupts | while read irq rest; do
    files=/proc/irq/${irq%:}
    echo "kernel $irq $rest allowed $(cat $files/smp_affinity_list) effective $(cat $files/effective_affinity_list)"
done
END
watch() {
    hcadiag irq $1 -v --mode msix --vectors 0,1 --cpus 0,1 --count 500 --require-all 2>&1 | awk -v device=$1 '
        / route / { print; seen = 0 }
        / interrupts? on MSI-X vector / && ++seen == 5 { fflush(); system("sh look " device " " $NF) }
        /^Verdict/ { print }'
}"#;

fn logged_routes(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine { cpus: 2, ..Machine::with(CARDS) })?;
    guest.bind_to_vfio()?;
    for device in guest.devices.clone() {
        let log = guest.ok(&format!("{WATCH_ROUTES}\nwatch {device}"))?;
        routes_equal_the_kernels(&log).with_context(|| format!("in this log:\n{log}"))?;
    }
    guest.finish()
}

fn routes_equal_the_kernels(log: &str) -> Result<()> {
    let logged = Regex::new(
        r"route (\w+): EQ \d+ to MSI-X vector (\d+), host IRQ (\d+) \((\S+)\), (remapped|not remapped), CPU (\S+) \(affinity (\S+)\)",
    )?;
    let kernels = Regex::new(
        r"kernel (\d+): +(\d+) +(\d+) +(\S+) .*vfio-msix\[(\d+)\].* allowed (\S+) effective (\S+)",
    )?;
    let (mut last, mut at_first, mut compared) = (None, None, Vec::new());
    for line in log.lines() {
        if let Some(route) = logged.captures(line) {
            let [change, vector, irq, chip, remapping, cpu, affinity] = route.extract().1;
            let original = *at_first.get_or_insert(affinity);
            ensure!(change != "restored" || affinity == original, "{line}");
            ensure!((remapping == "remapped") == chip.starts_with("IR-"), "{line}");
            last = Some([vector, irq, chip, cpu, affinity]);
        } else if let Some(row) = kernels.captures(line) {
            let [irq, on_0, on_1, chip, vector, allowed, effective] = row.extract().1;
            ensure!(last == Some([vector, irq, chip, effective, allowed]), "{line} after {last:?}");
            ensure!(if effective == "0" { on_0 } else { on_1 } != "0", "none arrived: {line}");
            compared.push([vector, effective]);
        }
    }
    ensure!(compared == [["0", "0"], ["0", "1"], ["1", "0"], ["1", "1"]], "only {compared:?}");
    ensure!(last.map(|[.., affinity]| affinity) == at_first, "the affinity was not restored");
    ensure!(log.contains("Verdict: passed"), "the run failed");
    Ok(())
}

fn every_vector(lab: &Lab) -> Result<()> {
    let mut guest = boot(lab)?;
    // The cards' MSI-X table sizes, as lspci shows them on real ones.
    let expected = [(64, 0), (32, 1), (128, 1)];
    for (device, expected) in guest.devices.clone().iter().zip(expected) {
        let report = confirmed(&mut guest, device, "--count 3 --require-all")?;
        let rows =
            |mode| report.list("/irq/vectors").iter().filter(|row| row["mode"] == mode).count();
        ensure!((rows("msix"), rows("intx")) == expected, "expected {expected:?} rows:\n{report}");
    }
    guest.finish()
}

/// Root ports four slots apart share a line, which `ib_mthca` takes for the last card.
fn shared_line_of_an_infinihost(lab: &Lab) -> Result<()> {
    let mut guest = lab.boot(&Machine::with(["sinai", "sinai:irq-drop", "cx4", "cx4", "sinai"]))?;
    guest.ok("to-vfio $DEV0 $DEV1; modprobe ib_mthca msi_x=0")?;
    let line = |guest: &mut Guest, options: &str| -> Result<Value> {
        let report =
            Report::in_guest(guest, &format!("irq $DEV0 --count 1 {options}"))?.exits(0)?;
        let row = report.list("/irq/vectors").iter().find(|row| row["mode"] == "intx");
        row.cloned().with_context(|| format!("no row for INTx:\n{report}"))
    };
    let unasked = line(&mut guest, "")?;
    let names_the_cure = unasked["reason"].to_string().contains("vfio_pci.nointxmask=1");
    ensure!(unasked["sent"] == 0 && unasked["status"] == "untested" && names_the_cure, "{unasked}");
    let asked = line(&mut guest, "--mode intx")?;
    ensure!(asked["status"] == "passed", "{asked}");
    let lost =
        Report::in_guest(&mut guest, "irq $DEV1 --mode intx")?.blames("irq.not-delivered")?;
    let advice = lost.json["findings"][0]["next"].to_string();
    ensure!(advice.contains("vfio_pci.nointxmask=1"), "VFIO's masking is not doubted:\n{lost}");
    guest.ok("rmmod ib_mthca")?;
    guest.finish()
}

/// Runs `irq`; every row must pass, and the kernel must have taken that interrupt on that CPU.
fn confirmed(guest: &mut Guest, device: &str, options: &str) -> Result<Report> {
    let report = Report::in_guest(guest, &format!("irq {device} {options}"))?.clean()?;
    let taken = guest.interrupts_taken()?;
    for row in report.list("/irq/vectors") {
        let handler = match row["mode"].as_str().context("a row has no mode")? {
            "intx" => format!("vfio-intx({device})"),
            mode => format!("vfio-{mode}[{}]({device})", row["vector"]),
        };
        let is_real = taken.iter().any(|irq| {
            irq.handler == handler && row["host_irq"] == irq.host_irq && row["cpu"] == irq.cpu
        });
        ensure!(row["status"] == "passed" && is_real, "{row}, but the kernel took {taken:?}");
    }
    Ok(report)
}
