//! The RDMA errors of NCCL, UCX, Mooncake, libfabric, Open MPI, SPDK, perftest and DPDK, in the
//! spellings of their old and new sources, and those that many other programs share.

use std::sync::LazyLock;

use hw_defs::adapters::Family;
use regex::bytes::Regex;

use super::{Hit, LogFormat, Parsed, Scope, Text};
use crate::base::Errno;
use crate::observation::{
    Application, AsyncEvent, ErrorCompletion, Logged, Verb, VerbsFailure, WcStatus,
};
use crate::sources::kernel_log::event::{Learned, LogEvent, Subject};
use crate::sources::kernel_log::message::family_of;
use crate::sources::kernel_log::regex;

const ANY: Scope = Scope::Any;
const MLX5: Scope = Scope::Implies(Family::Mlx5);
const RETRIES_EXCEEDED: WcStatus = WcStatus(12);
const RNR_RETRIES_EXCEEDED: WcStatus = WcStatus(13);

#[rustfmt::skip]
pub(super) const FORMATS: &[LogFormat] = &[
    (ANY, r"net/ib : no device found", |_| failed(Some("NCCL"), VerbsFailure::NoDevice { has_fallback: true })),
    // Libraries try what may fail, and say so at these levels.
    (ANY, r"\bucx (?:debug|trace|info)\b|\bnccl (?:info|trace)\b|\*debug\*|<(?:info|debug)>", |_| Some(LogEvent::Routine)),

    // Error completions. NCCL and Open MPI print the vendor's code in decimal.
    (ANY, r"got completion (?:from peer (\S+) )?with (?:error|status)=(?:\w+\()?{d}\)?,? opcode.{0,90}?vendor[\s_]err=\d+", |hit| {
        let event = completion(hit, "NCCL", WcStatus(hit.number(2)?))?;
        Some(hit.text(1).into_iter().fold(event, |event, peer| event.because(format!("The peer is {peer}."))))
    }),
    (MLX5, r"\(synd {x} vend {x} hw_synd[\d\s/]{0,12}\)?(?: \w+ qp {x})?", |hit| {
        by_syndrome("UCX", hit.hex(1)?, hit.hex(2), hit.hex(3))
    }),
    (ANY, r"(?:send|receive) completion with error(?: on qp \w+)?: ([a-z\s]{8,45})", |hit| completion(hit, "UCX", WcStatus::from_words(hit.word(1)?)?)),
    (ANY, r"failed status(?: {d}|-[a-z\s]{1,45}\({d}\)): wr_id \S+ syndrom \w+", |hit| {
        completion(hit, "perftest", WcStatus(hit.number(1).or(hit.number(2))?))
    }),
    (ANY, r"error polling .{0,20}with status [a-z\s]{1,50}status number {d}(?:.{0,80}?vendor error \d+)?", |hit| {
        completion(hit, "Open MPI", WcStatus(hit.number(1)?))
    }),
    (ANY, r"infiniband retry count between two mpi", |hit| completion(hit, "Open MPI", RETRIES_EXCEEDED)),
    (ANY, r"openfabrics .?receiver not ready.? retry count", |hit| completion(hit, "Open MPI", RNR_RETRIES_EXCEEDED)),
    (ANY, r"prov_err: ([a-z\s]{8,45})", |hit| completion(hit, "libfabric", WcStatus::from_words(hit.word(1)?)?)),
    (ANY, r"process failed for slice \([^)]*\): ([a-z\s]{8,45})", |hit| completion(hit, "Mooncake", WcStatus::from_words(hit.word(1)?)?)),
    (ANY, r"(?:wc error,|error on cq|cq error)[^:]*?(?:status: )?\(\d+\): ([a-z\s]{8,45})", |hit| {
        completion(hit, "SPDK", WcStatus::from_words(hit.word(1)?)?)
    }),
    (MLX5, r"unexpected cqe error syndrome {x} cqn=\d+ [sr]qn={d}", |hit| by_syndrome("DPDK", hit.hex(1)?, None, hit.number(2))),
    (Scope::Implies(Family::Mlx4), r"0x\w+ cqe error - vendor syndrome: {x} syndrome: {x}", |hit| by_syndrome("DPDK", hit.hex(2)?, hit.hex(1), None)),
    // The kernel's line on a user's QP, which has no tag.
    (MLX5, r"\w/\d: qp {d} error: ([a-z\s]{8,45})\({x}", |hit| {
        let error = ErrorCompletion::of_status(WcStatus::from_words(hit.word(2)?)?, hit.hex(3));
        Some(LogEvent::logged(Logged::Completion(ErrorCompletion { qpn: hit.number(1), ..error })))
    }),
    (ANY, r"bad completion with status: 0x{x}", |hit| completion(hit, ErrorCompletion::UNNAMED_PROGRAM, WcStatus(hit.hex(1)?))),
    (ANY, r"(?:transport|rnr) retry counter exceeded|local (?:protection|length|qp operation) error|remote (?:access|operation|invalid request) error", |hit| {
        completion(hit, program(hit).unwrap_or(ErrorCompletion::UNNAMED_PROGRAM), WcStatus::from_words(hit.word(0)?)?)
    }),
    (ANY, r"\bucx diag\b", |_| Some(LogEvent::Routine)),

    // Registrations.
    (ANY, r"(?:ibv_(?:exp_)?reg_(?:dmabuf_)?mr\w*|fi_mr_reg\w*|mlx5dv_devx_umem_reg\w*) (?:\([^)]*\))?(?: ?(failed|error\b)|:)", |hit| {
        let errno = errno_after(hit);
        (hit.has(1) || errno.is_some()).then(|| registration(hit, errno))
    }),
    (ANY, r"failure in mem_reg: addr=|failed registering memory, this might|allocate some locked memory|failed to register (?:address 0x|user buffer|memory(?:: addr| region \(chunk))", |hit| {
        Some(registration(hit, None))
    }),
    (ANY, r"failed to register memory 0x\w+|couldn't (?:allocate|register) mr\b|fail(?:ed)? to (?:create|register) (?:an )?mr\b", |hit| {
        is_applications(hit).then(|| registration(hit, errno_after(hit)))
    }),
    (ANY, r"rlimit_memlock is \d+ bytes|allow registering part of your physical memory", |hit| failed(program(hit), VerbsFailure::LowLimit)),

    // Other calls.
    (ANY, r"(?:ibv|rdma|mlx5dv)_(?:exp_|devx_)?(open_device|alloc_uar|alloc_pd|create_cq|create_qp|modify_qp|create_ah)(?:_ex)? (?:\([^)]*\))?(?:[\w\s=]{0,60}?(failed)|:)", |hit| {
        let errno = errno_after(hit);
        (hit.has(2) || errno.is_some()).then_some(())?;
        failed(program(hit), VerbsFailure::Call(verb(hit.word(1)?)?, errno))
    }),
    (ANY, r"(?:couldn't|unable to|failed to) (get context|allocate pd|create (?:cq|completion queue|(?:\w+ )?qp(?:air)?)|modify qp)\b", |hit| {
        is_applications(hit).then_some(())?;
        failed(program(hit), VerbsFailure::Call(verb(hit.word(1)?)?, errno_after(hit).or_else(|| errno_in(hit.words()))))
    }),
    (MLX5, r"devx.{0,80}?syndrome=\(?{x}", |hit| failed(program(hit), VerbsFailure::Devx { syndrome: hit.hex(1)? })),

    // Devices, ports and events.
    (ANY, r"probe pci driver: \w+ \(([0-9a-f]{4}):([0-9a-f]{4})\) device: (?<device>{a})", |hit| {
        Some(LogEvent::Learned(Learned::Ids { vendor: hit.hex(1)?, device: hit.hex(2)? }))
    }),
    (MLX5, r"(?:verbs device matches pci device|verbs device not found:) (?<device>{a})", |_| failed(Some("DPDK"), VerbsFailure::NoVerbsForFunction)),
    (MLX5, r"mlx5\w*: .{0,40}probe of pci device (?<device>{a}) aborted after encountering an error|mlx5_common: failed to load driver", |hit| {
        failed(Some("DPDK"), VerbsFailure::Call(Verb::Probe, errno_after(hit)))
    }),
    (ANY, r"no ib devices found|did not detect devices|ib device \S+ (?:wasn't|not) found|failed to get ib devices list|no available rnic|ucx warn network devices? .{0,80}not available", |hit| {
        failed(program(hit), VerbsFailure::NoDevice { has_fallback: false })
    }),
    (ANY, r"error initializing an openfabrics device|no userspace device-specific driver found", |hit| {
        failed(program(hit), VerbsFailure::NoDevice { has_fallback: true })
    }),
    (ANY, r"port number \d+ state is (?:down|init|armed)|there are no active ports detected", |hit| failed(program(hit), VerbsFailure::PortNotActive)),
    (ANY, r"async (?:\w+ )?event.{0,60}?(local catastrophic|port|cq|local work queue catastrophic|invalid request local work queue|local access violation work queue) error", async_event),

    // Prose.
    (ANY, r"ibv_reg_mr\b.{0,80}?\b(?:fail|enomem|returns? null)|\bfail.{0,60}ibv_reg_mr", |hit| match errno_in(hit.words()) {
        None => failed(None, VerbsFailure::RegistrationMentioned),
        errno => Some(registration(hit, errno)),
    }),
];

/// What shows which program has printed a line.
const PROGRAMS: [(&str, &[&str]); 7] = [
    ("NCCL", &["nccl"]),
    ("UCX", &["ucx "]),
    (
        "Mooncake",
        &["rdma_context.cpp", "rdma_transport.cpp", "rdma_endpoint.cpp", "worker_pool.cpp"],
    ),
    ("libfabric", &["libfabric:", "fi_mr_reg"]),
    (
        "Open MPI",
        &["openfabrics", "openib", "some locked memory", "your physical memory", "no active ports"],
    ),
    ("SPDK", &["*error*"]),
    ("DPDK", &["mlx5_common:", "mlx5_net:", "common_mlx5:", "net_mlx", "mlx5_pci:"]),
];

/// The words of `strerror` for what verbs return.
const ERRNO_WORDS: [(&str, Errno); 15] = [
    ("cannot allocate memory", Errno::ENOMEM),
    ("out of memory", Errno::ENOMEM),
    ("bad address", Errno::EFAULT),
    ("resource temporarily unavailable", Errno::EAGAIN),
    ("invalid argument", Errno::EINVAL),
    ("operation not permitted", Errno::EPERM),
    ("permission denied", Errno::EACCES),
    ("operation not supported", Errno::EOPNOTSUPP),
    ("input/output error", Errno::EIO),
    ("remote i/o error", Errno::EREMOTEIO),
    ("no such device", Errno::ENODEV),
    ("no space left on device", Errno::ENOSPC),
    ("device or resource busy", Errno::EBUSY),
    ("connection timed out", Errno::ETIMEDOUT),
    ("network is unreachable", Errno::ENETUNREACH),
];

fn program(hit: &Hit<'_>) -> Option<&'static str> {
    let known =
        PROGRAMS.iter().find(|(_, marks)| marks.iter().any(|mark| hit.words().contains(mark)));
    known.map(|known| known.0)
}

/// Other vendors' kernel drivers use the same plain words, after a stamp or their own name.
fn is_applications(hit: &Hit<'_>) -> bool {
    let before = hit.lower(0..hit.groups.get_match().start());
    program(hit).is_some() || !(hit.message.is_stamped || before.contains(": "))
}

fn first_group<'a>(pattern: &Regex, text: &'a str) -> Option<&'a str> {
    Some(&text[pattern.captures(text.as_bytes())?.get(1)?.range()])
}

/// The errno that directly follows the match: in words, by name or as a number.
fn errno_after(hit: &Hit<'_>) -> Option<Errno> {
    static BETWEEN: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^(?:[\s:,.=(\[]|(?:with|error|errno|err|ret|is|rc)\b)*"));
    let after = hit.start + hit.groups.get_match().end();
    let rest = hit.message.lower(after..hit.message.range.end);
    let skipped = BETWEEN.find(rest.as_bytes())?.end();
    let rest = &rest[skipped..];
    let by_words = ERRNO_WORDS.iter().find(|(words, _)| rest.starts_with(words)).map(|it| it.1);
    // A number or a name on the next line is another message's.
    let word = rest.split([' ', ',', ')', ']', '.']).next().filter(|_| after + skipped < hit.end);
    // -1 is only a call's way to fail.
    let by_number =
        || word?.parse::<i16>().ok().filter(|&it| it != -1).map(|it| Errno(-i32::from(it).abs()));
    // glog ends a line with the number in brackets.
    let by_glog = || {
        Some(Errno(-i32::from(
            hit.words().trim_end().strip_suffix(']')?.rsplit_once(" [")?.1.parse::<u8>().ok()?,
        )))
    };
    by_words
        .or_else(|| Errno::from_name(word?))
        .or_else(by_number)
        .or_else(by_glog)
        .filter(|it| it.name().is_some())
}

/// An errno anywhere in a sentence.
fn errno_in(text: &str) -> Option<Errno> {
    let by_words = ERRNO_WORDS.iter().find(|(words, _)| text.contains(words)).map(|it| it.1);
    by_words.or_else(|| text.split(|c: char| !c.is_ascii_alphanumeric()).find_map(Errno::from_name))
}

fn failed(program: Option<&'static str>, failure: VerbsFailure) -> Option<LogEvent> {
    Some(LogEvent::logged(Logged::Application(Application { program, failure })))
}

fn completion(hit: &Hit<'_>, program: &'static str, status: WcStatus) -> Option<LogEvent> {
    static VENDOR: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?:vendor[\s_]?err(?:or)?|syndrome?)[\s:=]*(0x[0-9a-f]+|\d+)"));
    let vendor = first_group(&VENDOR, hit.words()).and_then(|code| match code.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => code.parse().ok(),
    });
    let error =
        ErrorCompletion { program: Some(program), ..ErrorCompletion::of_status(status, vendor) };
    (status.0 != 0).then(|| LogEvent::logged(Logged::Completion(error)))
}

fn by_syndrome(
    program: &'static str,
    syndrome: u8,
    vendor: Option<u32>,
    qpn: Option<u32>,
) -> Option<LogEvent> {
    let error = ErrorCompletion {
        program: Some(program),
        qpn,
        ..ErrorCompletion::of_syndrome(syndrome, vendor)
    };
    Some(LogEvent::logged(Logged::Completion(error)))
}

fn registration(hit: &Hit<'_>, errno: Option<Errno>) -> LogEvent {
    static LENGTH: LazyLock<Regex> = LazyLock::new(|| regex(r"\blength[\s=]*(\d+)"));
    /// UCX's memory types from 1 on are those of GPUs.
    static ON_GPU: LazyLock<Regex> =
        LazyLock::new(|| regex(r"mem_type bit 0x(?:[248]|10)\b|\((?:cuda|rocm|ze-device)"));
    let is_gpu_memory = ON_GPU.is_match(hit.words().as_bytes());
    let failure = VerbsFailure::Registration { errno, is_gpu_memory };
    let event =
        LogEvent::logged(Logged::Application(Application { program: program(hit), failure }));
    match first_group(&LENGTH, hit.words()).and_then(|bytes| bytes.parse::<u64>().ok()) {
        Some(bytes) => event.because(format!(
            "Its {bytes} bytes take {} translation (MTT) entries of 4 KiB.",
            bytes.div_ceil(hw_defs::hcr::PAGE_BYTES)
        )),
        None => event,
    }
}

/// By a function's name, or by the words for what it does.
fn verb(words: &str) -> Option<Verb> {
    let has = |word| words.contains(word);
    Some(match words {
        _ if has("modify") => Verb::ModifyQp,
        _ if has("open") || has("context") => Verb::OpenDevice,
        _ if has("uar") => Verb::AllocUar,
        _ if has("qp") => Verb::CreateQp,
        _ if has("cq") || has("completion") => Verb::CreateCq,
        _ if has("pd") => Verb::AllocPd,
        _ if has("ah") => Verb::CreateAh,
        _ => return None,
    })
}

/// By the words of `ibv_event_type_str`.
fn async_event(hit: &Hit<'_>) -> Option<LogEvent> {
    let event = match hit.word(1)?.replace(' ', "").as_str() {
        "localcatastrophic" => AsyncEvent::DeviceFatal,
        "port" => AsyncEvent::PortError,
        "cq" => AsyncEvent::CqError,
        "localworkqueuecatastrophic" => AsyncEvent::QpFatal,
        "invalidrequestlocalworkqueue" => AsyncEvent::QpRequestError,
        _ => AsyncEvent::QpAccessError,
    };
    failed(program(hit), VerbsFailure::Event(event))
}

/// An application names its RDMA device anywhere in its line, and its own before its peer's.
pub(super) fn name_device(parsed: &mut Parsed, text: &Text<'_>) {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"\b(mlx[45]_(?:bond_)?\d{1,4}|mthca\d{1,4}|(?:roce|ib)p\d{1,4}s\d{1,3}(?:f\d)?)\b")
    });
    let is_about_absence =
        matches!(parsed.event.verbs_failure(), Some(VerbsFailure::NoDevice { .. }));
    let words = text.message.lower(text.start..parsed.range.end.max(text.own_end));
    let name = first_group(&NAME, words).filter(|_| parsed.event.is_trouble() && !is_about_absence);
    if let (None, Some(name)) = (&parsed.subject, name) {
        parsed.family = family_of(name).or(parsed.family);
        parsed.subject = Some(Subject::Name(name.to_owned()));
    }
}
