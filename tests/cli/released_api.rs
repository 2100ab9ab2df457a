//! All that the library offered in its first release. It only has to compile, so nothing here is
//! ever changed.

use std::collections::BTreeMap;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use hcadiag::results::*;
use hcadiag::*;

/// Holds each field to its type.
macro_rules! fields {
    ($($name:ident { $($field:ident: $type:ty),* })*) => {$(
        const _: fn(&mut $name) = |it| { $(let _: &mut $type = &mut it.$field;)* };
        const _: fn(&$name) -> String = |it| format!("{:?}", Clone::clone(it));
    )*};
}

fields! {
    Capability { name: String, current: u64, maximum: Option<u64> }
    CheckPlan { until: Option<String> }
    ChurnPlan { keys: KeyOptions, cycles: u64, duration: Option<Duration>, live: u64 }
    CommandPlan { opcode: String, modifier: Option<u16>, input_modifier: Option<u32>, immediate:
        Option<u64>, register: Option<String>, input: Vec<u8>, output_bytes: Option<usize>,
        repeat: Option<u64>, completion: Completion, until: Option<String>, force: bool }
    CommandResult { name: String, opcode: u16, modifier: u16, count: u64, status: Option<u8>,
        syndrome: Option<u32>, immediate: Option<u64>, output: String, fields:
        Vec<DecodedField>, latency: Option<Latency>, per_second: Option<f64> }
    ComparedValue { name: String, a: Option<String>, b: Option<String>, timing: bool }
    Comparison { a: String, b: String, simulated: bool, differences: u64, rows:
        Vec<ComparedValue> }
    DecodedField { name: String, value: String }
    DeviceInfo { address: String, family: Option<String>, name: Option<String>, firmware:
        Option<String>, pending_firmware: Option<String>, psid: Option<String>, link:
        Option<Link>, reset: Option<bool>, pci_id: Option<String>, driver:
        Option<String>, iommu_group: Option<u32>, interfaces: Vec<String>, rdma_devices:
        Vec<String>, numa_node: Option<u32>, ready: Option<bool>, blocked_by: Vec<String>,
        simulated: bool }
    FastregPlan { cycles: u64, fence: Option<Fence> }
    FastregResult { cycles: u64, work_requests: u64, fence: Fence, advised_fence: Fence,
        loopback: bool, writes_verified: u64, failed_cycle: Option<u64>, per_second: f64 }
    FillPlan { keys: KeyOptions, max: Option<u64>, expect_at_least: Option<u64> }
    Finding { code: String, severity: Severity, summary: String, evidence: Vec<String>, next:
        Vec<String>, suspects: Vec<String>, consequences: Vec<String>, device: Option<String>,
        count: u64, lines: Vec<u64>, file: Option<String> }
    IcmChunk { owner: String, icm_address: Option<u64>, iova: u64, bytes: u64 }
    IcmMap { total_bytes: u64, tables: Vec<IcmTable>, chunks: Vec<IcmChunk> }
    IcmTable { name: String, offset: u64, bytes: u64, entries: u64, entry_bytes: u64 }
    IrqPlan { modes: Vec<IrqMode>, vectors: Vec<u32>, cpus: Vec<u32>, count: u64, require_all:
        bool }
    IrqResult { vectors: Vec<IrqRow> }
    IrqRow { mode: IrqMode, vector: u32, sent: u64, received: u64, status: IrqStatus, reason:
        Option<String>, eq: Option<u32>, host_irq: Option<u32>, chip: Option<String>, remapped:
        Option<bool>, steered_to: Option<u32>, cpu: Option<u32>, host_count: Option<u64>,
        latency: Option<Latency> }
    KeyOptions { kind: KeyKind, size: Option<u64>, depth: Option<usize>, completion: Completion
        }
    KeyResult { created: u64, destroyed: u64, peak_live: u64, advertised: u64, stopped_by:
        Option<StoppedBy>, status: Option<u8>, syndrome: Option<u32>, refilled: Option<u64>,
        cycles: Option<u64>, depth: usize, per_second: Option<f64>, bytes_per_key: Option<f64>,
        latency: Option<Latency>, samples: Vec<KeySample> }
    KeySample { created: u64, lent_bytes: u64, latency: Latency }
    Latency { p50_us: f64, p99_us: f64, max_us: f64 }
    Link { speed_gts: f32, width: u32, max_speed_gts: f32, max_width: u32 }
    LogSummary { file: String, lines: u64, adapter_lines: u64, unrecognised: u64,
        unrecognised_lines: Vec<UnrecognisedLine>, adapters: Vec<LoggedAdapter>, bounds:
        Vec<String> }
    LoggedAdapter { address: String, facts: BTreeMap<String, String>, icm: Option<IcmMap> }
    OpcodeSummary { name: String, count: u64, failed: u64, latency: Option<Latency> }
    Options { timeout: Option<Duration>, irq_timeout: Option<Duration>, memory: Option<u64>,
        profile: Profile, faults: Vec<String>, bind: bool, shared_card: bool, cancel: Cancel,
        trace: Option<TraceFile> }
    PageLedger { boot: u64, init: u64, asked: u64, given: u64, denied: u64, returned: u64 }
    Report { schema: u32, run: RunInfo, device: Option<DeviceInfo>, devices:
        Option<Vec<DeviceInfo>>, steps: Vec<Step>, findings: Vec<Finding>, verdict: Verdict,
        capabilities: Vec<Capability>, icm: Option<IcmMap>, pages: Option<PageLedger>, logs:
        Vec<LogSummary>, irq: Option<IrqResult>, mkey: Option<KeyResult>, command:
        Option<CommandResult>, trace: Option<TraceSummary>, diff: Option<Comparison>, fastreg:
        Option<FastregResult>, runs: Vec<Report>, scenario_step: Option<ScenarioStep> }
    RunInfo { tool: String, command: String, host: String, kernel: String, started: String }
    ScenarioStep { name: String, line: u64, runs: u64, failures: u64, shown: u64 }
    Step { name: String, status: StepStatus, duration_us: u64, detail: String }
    TraceEvent { time_us: u64, summary: String, input: Vec<DecodedField>, output:
        Vec<DecodedField> }
    TraceSummary { complete: bool, commands: u64, mappings: u64, interrupts: u64, unfinished:
        Vec<String>, opcodes: Vec<OpcodeSummary>, events: Vec<TraceEvent>, unlisted: u64 }
    UnrecognisedLine { line: u64, device: Option<String>, text: String }
    Verdict { exit_status: u8, summary: String, caveats: Vec<String> }
}

type Run = Result<Report, UsageError>;

const _: fn(&Target, &Options, &CheckPlan) -> Run = check;
const _: fn(&Target, &Options, &ChurnPlan) -> Run = churn;
const _: fn(&Target, &Options, &CommandPlan) -> Run = cmd;
const _: fn(&Target, &Options, &FastregPlan) -> Run = fastreg;
const _: fn(&Target, &Options, &FillPlan) -> Run = fill;
const _: fn(&Target, &Options, &IrqPlan) -> Run = irq;
const _: [fn(&Target, &Options) -> Run; 2] = [icm, info];
type NamedInput = (String, io::Result<io::Empty>);
const _: fn(Vec<NamedInput>, &Cancel) -> Run = explain;
const _: fn(Option<PciAddress>) -> Report = doctor;
const _: fn() -> Report = list;
const _: fn() -> ExitCode = run_command_line;
const _: fn(String) -> Result<Scenario, UsageError> = Scenario::load;
const _: fn(&mut Scenario) = Scenario::force;
const _: fn(&Scenario, &[Target], &Options) -> Run = Scenario::run;
const _: fn(String) -> io::Result<TraceFile> = TraceFile::create;
const _: fn(&Cancel, u8) = Cancel::request;
const _: fn(&Cancel) -> Option<u8> = Cancel::signal;
const _: fn(&Report) -> bool = Report::passed;

const _: [StepStatus; 3] = [StepStatus::Passed, StepStatus::Failed, StepStatus::Skipped];
const _: [IrqStatus; 3] = [IrqStatus::Passed, IrqStatus::Failed, IrqStatus::Untested];
const _: [StoppedBy; 5] =
    [StoppedBy::Firmware, StoppedBy::Memory, StoppedBy::Table, StoppedBy::Max, StoppedBy::Signal];
const _: [Fence; 3] = [Fence::None, Fence::Small, Fence::Strong];
const _: [KeyKind; 2] = [KeyKind::Plain, KeyKind::Cache];
const _: [Completion; 2] = [Completion::Poll, Completion::Irq];
const _: [Severity; 3] = [Severity::Error, Severity::Warning, Severity::Note];
const _: [IrqMode; 3] = [IrqMode::Msix, IrqMode::Msi, IrqMode::Intx];

#[test]
fn the_released_types_parse_default_and_cross_threads() {
    fn shared<T: Send + Sync + std::fmt::Debug>(_: Option<T>) {}
    fn error<T: std::error::Error>(_: Option<T>) {}
    fn caught<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    caught::<Scenario>();
    shared::<(Scenario, TraceFile, Target, Profile, Cancel)>(None);
    shared(Some(<(
        Options,
        CheckPlan,
        ChurnPlan,
        CommandPlan,
        FastregPlan,
        FillPlan,
        IrqPlan,
        KeyOptions,
        Report,
    )>::default()));
    error::<UsageError>(None);
    let address: Result<PciAddress, BadAddress> = "01:00.0".parse();
    assert_eq!(Target::Pci(address.unwrap()).to_string(), "0000:01:00.0");
    assert_eq!("model:cx3".parse::<Target>().unwrap(), Target::Model("cx3".to_owned()));
    assert_ne!("mpt=64".parse::<Profile>().unwrap(), Profile::default());
    assert_eq!((IrqPlan::default().count, ChurnPlan::default().live), (100, 64));
}
