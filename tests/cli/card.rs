//! The library's open `Card`.

use std::time::Duration;

use hcadiag::hw_defs::adapters::Family;
use hcadiag::hw_defs::{hcr, mlx5};
use hcadiag::{
    Card, CardError, CheckPlan, FillPlan, IrqMode, OpenError, Options, PagePolicy, RawCommand,
    Report, TraceFile,
};

use crate::support::{Run, hcadiag};

fn open(card: &str, options: &Options) -> Card {
    Card::open(&format!("model:{card}").parse().unwrap(), options).unwrap()
}

fn up(card: &str) -> Card {
    let mut card = open(card, &Options::default());
    card.bring_up().unwrap();
    card
}

fn with_fault(fault: &str) -> Options {
    let mut options = Options::default();
    (options.faults, options.timeout) = (vec![fault.to_owned()], Some(Duration::from_millis(300)));
    options
}

fn codes(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.code.as_str()).collect()
}

fn create_mkey(card: &mut Card) -> RawCommand {
    let pd = card.exec(&mlx5::AllocPdIn::new()).unwrap().pd();
    let fields = [("pd", pd.into()), ("lr", 1), ("length64", 1), ("qpn", 0xff_ffff)];
    RawCommand::by_name(Family::Mlx5, "create_mkey", &fields).unwrap()
}

/// `cargo test` builds the examples beside the binary.
#[test]
fn the_example_sees_a_second_destruction_refused_and_closes_clean() {
    let binary = std::path::Path::new(env!("CARGO_BIN_EXE_hcadiag"));
    let mut example = std::process::Command::new(binary.with_file_name("examples/double_free"));
    let run = Run::from(example.arg("model:cx4lx").output().expect("build the examples first"));
    assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
    // MLX5_CMD_STAT_BAD_RES_ERR of Linux's device.h.
    assert!(run.stdout.contains("the second DESTROY_MKEY was refused with status 0x5"));
}

#[test]
fn a_panic_tears_the_card_down_on_the_thread_that_it_was_sent_to() {
    let folder = tempfile::tempdir().unwrap();
    let (mut options, path) = (Options::default(), folder.path().join("t.jsonl"));
    options.trace = Some(TraceFile::create(&path).unwrap());
    let mut card = open("cx4lx", &options);
    let thread = std::thread::spawn(move || {
        card.bring_up().unwrap();
        let _buffer = card.dma_alloc(4096).unwrap();
        panic!("the user's own");
    });
    assert!(thread.join().is_err());
    drop(options);
    let trace = std::fs::read_to_string(path).unwrap();
    assert!(trace.contains("DISABLE_HCA"));
    assert_eq!(
        trace.matches(r#""event":"map""#).count(),
        trace.matches(r#""event":"unmap""#).count()
    );
}

#[test]
fn every_family_comes_up_in_stages_runs_experiments_and_starts_again() {
    for name in ["cx4lx", "sinai", "tavor", "cx3"] {
        let mut card = open(name, &Options::default());
        assert!(matches!(card.exec_raw(&RawCommand::default()), Err(CardError::Usage(_))));
        card.bring_up_to(card.bring_up_steps()[2]).unwrap();
        let mut fill = FillPlan::default();
        fill.max = Some(40);
        assert_eq!(card.run(&fill).unwrap().mkey.as_ref().unwrap().created, 40);
        card.restart().unwrap();
        card.run(&CheckPlan::default()).unwrap();
        card.health().unwrap();
        let report = card.close();
        assert!(report.passed() && report.findings.is_empty(), "{name}: {:?}", report.findings);
        assert_eq!(report.steps.iter().filter(|step| step.name == "init-hca").count(), 2);
    }
}

#[test]
fn a_typed_command_is_held_to_its_family_and_to_consent() {
    let mut card = up("sinai");
    let shown = hcadiag("info model:sinai --json").json()["device"]["firmware"].clone();
    let fw = card.exec(&hcr::cmd::QUERY_FW.call()).unwrap();
    assert_eq!(shown, format!("{}.{}.{}", fw.major(), fw.minor(), fw.subminor()));
    assert!(matches!(card.exec(&mlx5::NopIn::new()), Err(CardError::Usage(_))));
    assert!(matches!(card.exec(&hcr::cmd::CLOSE_HCA.call()), Err(CardError::Usage(_))));
    card.force(true);
    card.exec(&hcr::cmd::CLOSE_HCA.call()).unwrap();
    assert_eq!(codes(&card.close()), [""; 0]);
}

#[test]
fn a_batch_of_more_than_the_queue_holds_is_answered_in_order() {
    let mut card = up("cx4lx");
    let mut batch = vec![create_mkey(&mut card); 100];
    batch[70] = RawCommand::of(&mlx5::DestroyMkeyIn::new().with_mkey_index(0x12_3456).unwrap());
    let replies = card.exec_batch(&batch).unwrap();
    let refused = replies.iter().enumerate().filter(|(_, reply)| reply.refusal.is_some());
    assert_eq!(Vec::from_iter(refused.map(|(place, _)| place)), [70]);
    let made = replies.iter().filter_map(|reply| reply.field("mkey_index"));
    assert_eq!(made.collect::<std::collections::HashSet<_>>().len(), 99);
    assert_eq!(codes(&card.close()), [""; 0]);
}

#[test]
fn an_interrupt_is_routed_and_counted_on_its_own_vector() {
    for name in ["cx4lx", "sinai", "cx3"] {
        let mut card = up(name);
        card.route_interrupt(IrqMode::Msix, 2).unwrap();
        card.exec_raw(&RawCommand::by_name(card.family(), "NOP", &[]).unwrap()).unwrap();
        assert!(card.wait_for_interrupt(2, Duration::from_secs(30)).unwrap() > 0, "{name}");
        assert_eq!(card.wait_for_interrupt(1, Duration::ZERO).unwrap(), 0);
        assert!(matches!(card.route_interrupt(IrqMode::Msix, u32::MAX), Err(CardError::Usage(_))));
        assert_eq!(codes(&card.close()), [""; 0]);
    }
}

#[test]
fn pages_that_are_denied_or_late_are_never_held_against_firmware() {
    let mut card = up("cx4lx");
    let create = create_mkey(&mut card);
    card.set_page_policy(PagePolicy::Deny).unwrap();
    let refusal = (0..100_000).find_map(|_| card.exec_raw(&create).unwrap().refusal);
    // MLX5_CMD_STAT_NO_RES_ERR.
    assert_eq!(refusal.unwrap().status, 0xf);
    assert_eq!(codes(&card.close()), [""; 0]);

    let mut options = Options::default();
    options.timeout = Some(Duration::from_secs(1));
    let mut card = open("cx4lx", &options);
    card.bring_up().unwrap();
    let create = create_mkey(&mut card);
    card.set_page_policy(PagePolicy::Delay(Duration::from_secs(3600))).unwrap();
    assert!((0..100_000).any(|_| card.exec_raw(&create).is_err()));
    assert_eq!(codes(&card.close()), ["user.pages-withheld"]);
}

#[test]
fn a_failure_is_an_error_and_a_finding() {
    let mut card = open("cx4lx", &with_fault("cmd-hang=INIT_HCA"));
    let Err(CardError::Failed(findings)) = card.bring_up() else { panic!("it came up") };
    assert_eq!(findings[0].code, "cmd.timeout");
    assert!(matches!(card.bring_up(), Err(CardError::Usage(_))));
    assert_eq!(codes(&card.close()), ["cmd.timeout"]);
    let unknown = Card::open(&"model:cx4lx".parse().unwrap(), &with_fault("no-such-fault"));
    assert!(matches!(unknown, Err(OpenError::Usage(_))));
}

#[test]
fn a_buffer_is_aligned_and_has_bounds() {
    let mut card = up("cx4lx");
    let (buffer, mut read) = (card.dma_alloc(16384).unwrap(), [0; 2]);
    assert!(buffer.iova().is_multiple_of(16384));
    buffer.write(16382, &[1, 2]).unwrap();
    buffer.read(16382, &mut read).unwrap();
    assert_eq!(read, [1, 2]);
    assert!(buffer.write(16383, &[1, 2]).is_err() && card.dma_alloc(usize::MAX).is_err());
    assert_eq!(codes(&card.close()), [""; 0]);
}
