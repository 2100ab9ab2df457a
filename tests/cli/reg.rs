//! `reg`, and the registers in `info` and in a failed run.

use serde_json::Value;

use crate::support::{hcadiag, in_parallel};

const REGISTERS: [&str; 11] =
    ["MGIR", "MTCAP", "MTMP", "MPEIN", "MPCNT", "MCIA", "PMAOS", "PMLP", "PAOS", "PTYS", "DTOR"];

fn field(arguments: &str, name: &str) -> Value {
    let run = hcadiag(&format!("reg {arguments} --json"));
    let fields = run.json()["register"]["fields"].as_array().expect(&run.stdout).clone();
    let found = fields.into_iter().find(|it| it["name"] == name).expect(&run.stdout);
    found.get("meaning").unwrap_or(&found["value"]).clone()
}

fn sensor(report: &Value, name: &str) -> Value {
    report["sensors"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["value"]
        .clone()
}

#[test]
fn both_ways_give_the_same_bytes() {
    in_parallel(&REGISTERS, |name| {
        let [queue, gateway] = ["", "--gateway"]
            .map(|way| hcadiag(&format!("reg model:cx6dx {name} {way} --json")).json());
        assert!(queue["register"]["fields"].as_array().is_some_and(|it| it.len() > 1), "{queue}");
        assert_eq!(queue["register"]["fields"], gateway["register"]["fields"]);
        assert_eq!([&queue["register"]["gateway"], &gateway["register"]["gateway"]], [false, true]);
    });
}

/// The firmware, PSID, link and timeout are those of the card's file.
#[test]
fn fields_come_with_their_units() {
    for (arguments, name, shown) in [
        ("model:cx4lx mtmp", "temperature", "45.5 °C"),
        ("model:cx4lx 0x9020", "extended_sub_minor", "1016"),
        ("model:cx4lx MGIR", "psid", "\"MT_2420110034\""),
        ("model:cx4lx MPEIN", "link_speed_active", "8 GT/s"),
        ("model:cx6dx MPEIN", "link_speed_active", "16 GT/s"),
        ("model:cx4lx MPCNT", "crc_error_tlp", "0x0"),
        ("model:cx4lx PTYS", "eth_proto_capability", "10G, 25G"),
        ("model:cx4 PTYS --gateway", "proto_mask", "InfiniBand"),
        ("model:cx4lx PAOS LOCAL_PORT=1", "oper_status", "down"),
        ("model:cx6dx DTOR", "tear_down_to", "10 s"),
    ] {
        assert_eq!(field(arguments, name), shown, "{arguments}");
    }
    let vendor = field("model:cx4lx MCIA device_address=20 size=9", "dwords");
    assert!(vendor.as_str().unwrap().starts_with(&hex::encode("SIMULATED\0")), "{vendor}");
}

#[test]
fn the_gateway_works_where_the_command_queue_does_not() {
    for fault in ["dma-dead", "init-stuck", "cmd-hang=ENABLE_HCA"] {
        assert_eq!(
            field(&format!("model:cx4lx MTMP --gateway --fault {fault}"), "temperature"),
            "45.5 °C"
        );
    }
}

#[test]
fn what_cannot_be_read_is_told_apart() {
    for (arguments, status, code) in [
        ("model:cx4lx 0x1234", 1, "reg.refused"),
        ("model:cx4lx MTMP sensor_index=9 --gateway", 1, "reg.refused"),
        ("model:cx4lx MTMP --gateway --fault fw-stall --timeout 100ms", 1, "gateway.failed"),
        ("model:cx6dx-vf MTMP --gateway", 3, "gateway.failed"),
        ("model:cx4lx 0x1234 --gateway --bytes 4K", 3, "gateway.failed"),
        ("ffff:ff:1f.7 MTMP --gateway", 3, "host.no-device"),
    ] {
        let run = hcadiag(&format!("reg {arguments} --json"));
        assert_eq!((run.status, run.codes()), (status, vec![code.to_owned()]), "{arguments}");
    }
}

#[test]
fn nothing_that_clears_or_resets_can_be_asked_for() {
    for (arguments, words) in [
        ("model:cx4lx MPCNT clr=1", "only reads"),
        ("model:cx4lx MTMP mtr=1 --gateway", "only reads"),
        ("model:cx4lx MCC", "flash update"),
        ("model:cx4lx MTMP sensor_index=4096", "12 bits"),
        ("model:cx4lx MTPM", "the nearest is"),
        ("model:cx4lx MTMP --bytes 4", "32 to"),
        ("model:cx3 MTMP", "mlx5"),
    ] {
        let run = hcadiag(&format!("reg {arguments}"));
        assert!(run.status == 2 && run.stderr.contains(words), "{arguments}: {}", run.stderr);
    }
}

#[test]
fn info_has_the_sensors_of_a_function_that_offers_them() {
    let report = hcadiag("info model:cx4lx --json").json();
    let shown = ["temperature", "PCIe errors", "module"].map(|name| sensor(&report, name));
    assert_eq!(shown, ["45.5 °C", "rx 0, tx 0, DLLP CRC 0, TLP CRC 0", "plugged"]);
    let without = hcadiag("info model:cx6dx-vf --json");
    assert_eq!(
        (without.status, without.codes(), &without.json()["sensors"]),
        (0, vec![], &Value::Null)
    );
}

#[test]
fn a_check_that_fails_asks_the_gateway_if_it_may() {
    let check =
        |arguments: &str| hcadiag(&format!("check model:cx4lx --timeout 200ms {arguments} --json"));
    let stuck = check("--fault init-stuck --gateway");
    assert_eq!(
        (stuck.codes(), sensor(&stuck.json(), "temperature")),
        (vec!["fw.stuck-initializing".to_owned()], "45.5 °C".into())
    );
    let fatal = check("--fault fw-fatal=INIT_HCA --gateway");
    assert_eq!(
        (fatal.codes(), sensor(&fatal.json(), "chip")),
        (vec!["fw.fatal".to_owned()], "0x20b".into())
    );
    assert!(fatal.stdout.contains("did not answer ICMD"), "{}", fatal.stdout);
    for silent in ["--fault init-stuck", "--gateway"] {
        assert_eq!(check(silent).json()["sensors"], Value::Null);
    }
}
