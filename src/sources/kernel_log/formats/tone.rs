//! Whether a message reports a failure, by its level and its words alone.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::sources::kernel_log::event::Tone;
use crate::sources::kernel_log::message::Level;
use crate::sources::kernel_log::regex;

/// Words that mean a failure.
const FAILURE: &str = r"\b(?:fail|errors?\b|err\b|errno|time ?out|timed out|abort|fatal|cannot|can.t|can not|couldn.t|did not|didn.t|could not|unable|invalid|corrupt|bad\b|denied|refus|reject|not respon|not ready|not found|not enough|overrun|overflow|panic|stuck|hung|hang|exceed|crash|dead\b|bug\b|fault|out of memory|no space|no memory|lost\b|unhandled|unrecover|compromis|illegal|unexpected|mismatch|wrong|access violation|exhausted|insufficient|out of (?:sync|bounds)|too (?:small|big|large|many)|is full|full \()|_(?:fault|error)\s";

/// Errors of the drivers that have none of these, or read like a notice.
const WITHOUT_SUCH_WORDS: &str = "blueflame is not|dmfs high rate (?:mode not|steer mode differ)|unknown pf context\
    |vf reset is not supported|region is null|^vf \\d+ does not support|max number of \\d+ rates\
    |support is for fdb|rate limiting is not|^max ksm list|maximum number of vectors";

/// How the drivers' other errors say that something was turned down, or is not as it should be.
const COMPLAINT: &str = "\\b(?:unsupported|unknown|unrecognized|incorrect|oversized|unprivileged|missing\
    |(?:not|\\w+n.t) (?:supported|support|recognized|permitted|allowed|exist|found|belong|fit|match|resizable|specified)\
    |supports? (?:only|neither)|only supports?|supported (?:only|for \\w+ only)|only (?:\\d|with|udp)|must |should be in\
    |(?:bigger|higher|lower|smaller|more vf.s .{0,30}) than|(?:out of|not in) range|not in (?:\\[|link speed)|rq is not set\
    |below limit|limited to|no such|is null\
    |already (?:exists?\\b|found|in resize|enabled, but)|is (?:enforced|enabled) on this|(?:mad_ifc|_mgm) returned|returned reg status\
    |zero (?:mgid|ds)|no amgm entries|srq \\w+ full|no online cpus|reports 0 qps|still has \\d+ rules|have been used\
    |w/o bwc|before all counters|different domain|requires autoneg|block changing|non-signature|non-linear headers\
    |passed producer|mtu:\\d+ > max|available vfs|log2_uar_bar|block \\d+ is ro|trying to set \\w+_comm_id|default completion callback\
    |cqn=0x\\w+ event=|(?:vendor_err_synd|syndrome)=)";

/// What healthy cards say in such words, of a feature that they lack or a setting that was adjusted.
const NOTICE: &str = "counters are not supported|does not support resize cq|minimum bw share|hca-attached memory\
    |flashing isn.t|(?:offload|offloads|offloading) (?:not|aren.t|are not) supported|not supported (?:for|by) qos\
    |per vf not supported|ha mode|acl is not supported|teardown is not supported|lso not supported|ktls is not\
    |^disabling |falling back|switching to default|loop back prevention|termination table is not\
    |fw query isn.t|caps query isn.t|cq moderation is not|should be used in conjunction|map clock to user\
    |keep fcs is not|fw update is not supported in slave|macsec not supported due|swp checksum|missing synce\
    |flow level support is missing|not supported in (?:slave|switchdev) mode|striding rq is not|post action is missing\
    |using uplink|firmware level support is missing|, skipping";

/// What has a word of failure in it, and says that there was none.
const ALL_IS_WELL: &str =
    r"\b(?:errors?|err|errno|ret|status)[\s=:(]*(?:0x)?0\b|\bno errors?\b|panic handler";

/// How a message reads that no format knows.
pub(super) fn of(lower: &str, level: Option<Level>) -> Tone {
    static SUCCESSES: LazyLock<Regex> = LazyLock::new(|| regex(ALL_IS_WELL));
    static FAILURES: LazyLock<Regex> =
        LazyLock::new(|| regex(&format!("{FAILURE}|{WITHOUT_SUCH_WORDS}")));
    static COMPLAINTS: LazyLock<Regex> = LazyLock::new(|| regex(COMPLAINT));
    static NOTICES: LazyLock<Regex> = LazyLock::new(|| regex(NOTICE));
    let lower = lower.as_bytes();
    let fails = || FAILURES.is_match(&SUCCESSES.replace_all(lower, b""));
    match level {
        Some(Level::Error) => Tone::Failure,
        Some(Level::Information) if fails() => Tone::Minor,
        Some(Level::Information | Level::Debug) => Tone::Calm,
        _ if fails() || (COMPLAINTS.is_match(lower) && !NOTICES.is_match(lower)) => Tone::Failure,
        _ => Tone::Calm,
    }
}
