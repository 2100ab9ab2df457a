use hw_defs::pci;
use proptest::prelude::*;

use super::*;
use crate::testing::seeded;
use crate::{FAULTS, Faults};

/// `MLX4_CMD_NOP` and `MLX4_CMD_QUERY_FW` in `include/linux/mlx4/cmd.h`.
const NOP: u16 = 0x31;
const QUERY_FW: u16 = 0x4;

fn fates<const N: usize>(faults: &[&str], opcodes: [u16; N]) -> [Fate; N] {
    let mut host = host(faults);
    opcodes.map(|opcode| host.device.hw.begin_command(opcode))
}

#[test]
fn an_opcode_is_a_name_in_any_case_or_a_number() {
    for fault in ["fw-fatal=NOP", "FW_FATAL = nop", "fw-fatal=0x31", "fw-fatal=49"] {
        assert_eq!(fates(&[fault], [QUERY_FW, NOP, NOP]), [Fate::Run, Fate::Fatal, Fate::Fatal]);
    }
}

#[test]
fn a_rule_for_the_nth_use_strikes_once_and_outranks_one_for_every_use() {
    let (late, fail) =
        (Fate::Late(Duration::from_millis(1500)), Fate::Fail { status: 8, syndrome: 0x5a });
    let faults = ["cmd-late=nop:1.5s", "cmd-fail=nop@2:8:0x5a", "cmd-hang=query_fw@1:go-stays"];
    assert_eq!(
        fates(&faults, [NOP, QUERY_FW, NOP, NOP, QUERY_FW]),
        [late, Fate::Hang { go_clears: false }, fail, late, Fate::Run]
    );
}

#[test]
fn a_mistake_is_named_with_its_cure() {
    for (fault, expected) in [
        ("irq-dorp", "the nearest is `irq-drop`"),
        ("cmd-hang", "OPCODE is missing; write it as cmd-hang=OPCODE"),
        ("cmd-hang=QUERY_FV", "no command `QUERY_FV` (the nearest is QUERY_FW)"),
        ("cmd-hang=NOP@0", "N must be a number from 1"),
        ("cmd-late=NOP:5", "like 200ms or 2s"),
        ("cmd-late=NOP:-1s", "like 200ms or 2s"),
        ("cmd-fail=NOP:0", "STATUS 0 means success"),
        ("cmd-fail=NOP:256", "STATUS must be a number up to 0xff"),
        ("irq-drop=128", "below 128"),
        ("irq-swap=1:1", "must differ"),
        ("irq-storm=1", "an argument too many"),
        ("mkey-leak=0", "from 1"),
        ("page-hoard", "mlx4 cards such as toy cannot have it"),
    ] {
        let error = Faults::parse(&card(), &[fault]).unwrap_err().to_string();
        assert!(error.contains(expected) && error.contains(fault), "{error}");
    }
}

#[test]
fn a_card_that_is_gone_reads_all_ones_until_the_host_resets_it() {
    let mut host = host(&["gone=NOP@2"]);
    for _ in 0..2 {
        host.write64(0, GIVE_PAGE, Host::IOVA);
        host.write64(0, DOORBELL, Host::IOVA);
        assert_eq!(host.read(0, SCRATCH), 0);
        host.write64(0, DOORBELL, Host::IOVA);
        assert_eq!([host.read(0, SCRATCH), host.config(pci::VENDOR_ID)], [u32::MAX; 2]);
        host.device.reset();
        host.restore_config();
    }
}

#[test]
fn dead_dma_reaches_no_memory_and_is_not_the_drivers_fault() {
    let mut host = host(&["dma-dead"]);
    let mut data = [0; 4];
    assert_eq!(host.device.hw.dma_write(Host::IOVA, &[1; 4]), Ok(()));
    assert!(host.device.hw.dma_read(Host::IOVA, &mut data).is_err());
    assert_eq!(
        (data, host.load(Host::IOVA, 4), host.violations()),
        ([0xff; 4], vec![0; 4], vec![])
    );
}

#[test]
fn garbling_spoils_some_replies_and_registers_and_repeats_with_its_seed() {
    let run = |seed: u64| {
        let mut host = host(&[&format!("garble={seed}")]);
        let registers = Vec::from_iter((0..4096).map(|n| host.read(0, SCRATCH + n * 4)));
        (0..4096).for_each(|n| host.write64(0, DOORBELL, Host::IOVA + n * 8));
        (registers, host.load(Host::IOVA, 4096 * 8))
    };
    let (registers, replies) = run(1);
    assert!(registers.contains(&0) && registers.iter().any(|value| *value != 0));
    assert!(replies.contains(&0xff) && replies.iter().any(|byte| *byte != 0xff));
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_arguments_give_a_fault_or_a_printable_error(
        kind in 0..FAULTS.len(),
        arguments in "((NOP|0x|[0-9]{1,21}|1e308|inf|s|µs|.)[:@]?){0,4}",
    ) {
        match Faults::parse(&card(), &[format!("{}={arguments}", FAULTS[kind].name)]) {
            Ok(faults) => prop_assert_ne!(faults, Faults::default()),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
