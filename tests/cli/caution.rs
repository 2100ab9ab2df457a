//! What Linux does and iPXE leaves out. The models cannot demand it, so these tests do.
//!
//! The offsets are those of Linux's `mlx4/main.c`, `mlx4/reset.c`, `mlx4/fw.c` and `mthca_eq.c`.

use serde_json::Value;

use crate::support::hcadiag;

/// Every event of a `check`, register accesses included.
fn traced_check(card: &str) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace");
    let run = hcadiag(&format!("check model:{card} -vv --trace {}", path.display()));
    assert_eq!(run.status, 0, "{}", run.stdout);
    let trace = std::fs::read_to_string(path).unwrap();
    trace.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each use of a command, with its input. There is at least one.
fn commands<'a>(events: &'a [Value], name: &str) -> Vec<(&'a Value, Vec<u8>)> {
    let uses = events.iter().filter(|it| it["event"] == "command" && it["name"] == name);
    let input = |it: &Value| hex::decode(it["input"].as_str().unwrap()).unwrap();
    let uses = Vec::from_iter(uses.map(|it| (it, input(it))));
    assert!(!uses.is_empty(), "{name} was never sent");
    uses
}

fn accesses(event: &Value, access: &str, offset: u32) -> bool {
    event["access"] == access && event["bar"] == 0 && event["offset"] == offset
}

fn be64(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(*bytes.first_chunk().unwrap())
}

#[test]
fn mlx4_takes_both_semaphores_before_it_resets_the_card_or_commands_it() {
    for card in ["cx1", "cx3"] {
        let events = traced_check(card);
        let first = |access: &str, offset: u32, value: u32| {
            let is_it = |it: &Value| accesses(it, access, offset) && it["value"] == value;
            events.iter().position(is_it).unwrap_or_else(|| panic!("no {access} of {offset:#x}"))
        };
        let order = [
            first("read", 0x8_069c, 0),
            first("read", 0xf_03fc, 0),
            first("write", 0xf_0010, 1),
            events.iter().position(|it| it["event"] == "command").unwrap(),
        ];
        assert!(order.is_sorted(), "{card}: {order:?}");
        assert_ne!(be64(&commands(&events, "INIT_HCA")[0].1[0x90..]), 0, "no RDMARC table");
    }
}

#[test]
fn a_key_is_taken_back_with_the_modifier_for_no_output() {
    for card in ["sinai", "cx3"] {
        let events = traced_check(card);
        assert!(commands(&events, "HW2SW_MPT").iter().all(|(it, _)| it["modifier"] == 1), "{card}");
    }
}

#[test]
fn mthca_stays_within_its_icm_and_fills_in_its_contexts() {
    for card in ["sinai", "arbel"] {
        let events = traced_check(card);
        let size = commands(&events, "SET_ICM_SIZE")[0].0["immediate_input"].as_u64().unwrap();
        for (_, input) in commands(&events, "MAP_ICM") {
            for entry in input.chunks(16) {
                let bytes = 4096 << (be64(&entry[8..]) & 0xfff);
                assert!(be64(entry) + bytes <= size, "{card}: {entry:x?} lies past {size:#x}");
            }
        }
        for (_, context) in commands(&events, "SW2HW_MPT") {
            assert_eq!(context[0] >> 4, 0xf, "{card}: software does not own the new key");
        }
        for (command, context) in commands(&events, "SW2HW_EQ") {
            assert_ne!(command["input_modifier"], 0, "{card}: Linux leaves queue 0 to firmware");
            assert_eq!((context[0] & 0xf, context[2] & 0xf), (1, 9), "{card}: owner and state");
        }
    }
}

/// The registers are `cmdq_addr_l_sz` and `initializing` of `struct mlx5_init_seg`.
#[test]
fn mlx5_waits_for_firmware_to_take_its_queue_and_sets_all_of_its_capabilities() {
    let events = traced_check("cx4");
    let queue_given = events.iter().position(|it| accesses(it, "write", 0x14)).unwrap();
    let first_command = events.iter().position(|it| it["event"] == "command").unwrap();
    let mut between = events[queue_given..first_command].iter();
    let last_look = between.rfind(|it| accesses(it, "read", 0x1fc)).expect("it did not wait");
    assert_eq!(last_look["value"].as_u64().unwrap() >> 31, 0);
    assert!(commands(&events, "SET_HCA_CAP").iter().all(|(_, input)| input.len() == 0x1010));
}
