//! Folds what one machine's log says in different episodes: of several devices, or by the kernel,
//! an application and a tool.

use hw_defs::mlx5::CqeSyndrome;

use super::Folded;
use super::role::{Role, role, syndrome_of, takes_device_down};
use crate::base::{Errno, PciAddress};
use crate::observation::{
    Application, AsyncEvent, ErrorCompletion, FailedStep, Health, HostFact, Logged, Observation,
    Observed, Pcie, Reach, Stage, Topic, Verb, VerbsFailure,
};

/// An application's error may be pasted above a whole dmesg, and its clock is not the kernel's.
const SAME_PASTE: Reach = Reach { seconds: 600.0, lines: 5000 };
/// Two command timeouts, or the lines of a bring-up.
const SOON: Reach = Reach { seconds: 130.0, lines: 40 };
const MAX_DETAILS: usize = 12;
const MAX_LINES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Link {
    /// It is the same failure, seen on another device.
    Same,
    Follows,
}

/// `problems` are in the log's order, and few.
pub(crate) fn fold_across(mut problems: Vec<Folded>) -> Vec<Folded> {
    for link in [Link::Same, Link::Follows] {
        let mut at = 0;
        while at < problems.len() {
            let effect = &problems[at].cause;
            let causes = problems.iter().map(|it| &it.cause).enumerate();
            let fitting = causes.filter(|&(index, cause)| match link {
                Link::Same => index < at && is_same(cause, effect),
                Link::Follows => index != at && explains(cause, effect),
            });
            match fitting.min_by_key(|(_, it)| it.position.line.abs_diff(effect.position.line)) {
                Some((index, _)) => {
                    let effect = problems.remove(at);
                    absorb(&mut problems[index - usize::from(index > at)], effect, link);
                }
                None => at += 1,
            }
        }
    }
    problems
}

fn absorb(into: &mut Folded, Folded { cause: effect, consequences }: Folded, link: Link) {
    let cause = &mut into.cause;
    let is_applications = role(&effect.what) == Role::Application;
    if cause.device.is_none() && is_applications {
        cause.device.clone_from(&effect.device);
    }
    let mut details = Vec::new();
    if link == Link::Same {
        cause.count = cause.count.saturating_add(effect.count);
        cause.lines.extend(effect.lines.iter().take(MAX_LINES.saturating_sub(cause.lines.len())));
        cause.lines.sort_unstable();
        let other = effect.device.filter(|other| Some(other) != cause.device.as_ref());
        cause.other_devices.extend(other.into_iter().chain(effect.other_devices));
    } else {
        if is_applications && role(&cause.what) != Role::Application {
            details.push("The application's error is tied to this by its kind, and by standing in the same log.".to_owned());
        }
        if is_applications || topic(&effect) == Some(Topic::StrayVector) {
            details.extend(effect.details.iter().take(2).cloned());
        }
        if topic(&effect) == Some(Topic::StrayVector) {
            details.push("A CPU got an interrupt on a vector without a handler at that time. If it was the card's, the card did raise it, and it reached the wrong CPU or vector.".to_owned());
        }
        into.consequences.push(effect);
    }
    for detail in details {
        if cause.details.len() < MAX_DETAILS && !cause.details.contains(&detail) {
            cause.details.push(detail);
        }
    }
    into.consequences.extend(consequences);
}

/// Whether one cause outside any single function shows on both.
fn is_same(first: &Observed, second: &Observed) -> bool {
    let (Observation::Logged(one), Observation::Logged(other)) = (&first.what, &second.what) else {
        return false;
    };
    match (one, other) {
        (Logged::StepFailed(one), Logged::StepFailed(other)) => {
            [one, other].iter().all(|it| it.stage == Some(Stage::Vectors))
                && one.errno == other.errno
        }
        (Logged::Application(one), Logged::Application(other)) => {
            match (one.failure, other.failure) {
                (
                    VerbsFailure::Registration { errno, .. },
                    VerbsFailure::Registration { errno: same, .. },
                ) => errno == same,
                (one, other) => one == other,
            }
        }
        (Logged::Completion(one), Logged::Completion(other)) => {
            one.program.is_some()
                && (one.program, one.syndrome, one.status)
                    == (other.program, other.syndrome, other.status)
        }
        (Logged::BeyondAri { .. }, Logged::BeyondAri { .. }) => bus(first) == bus(second),
        (Logged::RegisterRefused(one), Logged::RegisterRefused(other)) => one == other,
        _ => false,
    }
}

fn explains(cause: &Observed, effect: &Observed) -> bool {
    let is_own = cause.device == effect.device;
    let is_earlier = cause.order < effect.order
        && effect.position.seconds_since(&cause.position).is_none_or(|gap| gap >= 0.0);
    let is_soon = cause.position.is_near(&effect.position, SOON);
    match &effect.what {
        _ if role(&effect.what) == Role::Application => {
            may_be_one_device(cause, effect)
                && is_in_same_paste(cause, effect)
                && explains_application(cause, effect)
        }
        // mlx5 answers ENOLINK for as long as it holds a device to be broken, and a reload
        // that fails at once has not got over what came before it.
        Observation::Logged(Logged::StepFailed(step)) if role(&effect.what) == Role::Step => {
            is_own
                && is_earlier
                && takes_device_down(&cause.what)
                && (is_soon || step.errno == Some(Errno::ENOLINK))
        }
        Observation::Logged(Logged::Reported { topic: Topic::StrayVector, .. }) => {
            is_soon
                && (role(&cause.what) == Role::Silence
                    || topic(cause) == Some(Topic::MissedCompletions))
        }
        Observation::Logged(Logged::Reported { topic: Topic::SlowReset, .. }) => {
            is_own && topic(cause) == Some(Topic::NoReturnFromReset)
        }
        Observation::Logged(Logged::Reporter { name, .. }) => {
            is_own && name.starts_with("fw") && matches!(cause.what, Observation::Unhealthy { .. })
        }
        Observation::Host(HostFact::Pcie(Pcie::LinkDegraded { .. })) => {
            is_own && topic(cause) == Some(Topic::NarrowLink)
        }
        Observation::Host(HostFact::Pcie(Pcie::NoAri { .. })) => is_without_ari(cause, effect),
        Observation::CommandTimedOut(_) | Observation::Unhealthy { health: Health::Gone, .. } => {
            is_without_ari(cause, effect) && address(effect).is_some_and(|it| it.device > 0)
        }
        _ => false,
    }
}

fn explains_application(cause: &Observed, effect: &Observed) -> bool {
    let refused = match &cause.what {
        Observation::CommandFailed(failure) => Some(failure.command),
        Observation::Logged(Logged::StepFailed(step)) if step.fatal => step.command,
        _ => None,
    };
    let was_refused = |names: &[&str]| {
        refused.and_then(|command| command.name()).is_some_and(|name| names.contains(&name))
    };
    let has_no_pages = matches!(topic(cause), Some(Topic::PagesRefused | Topic::OutOfMemory));
    let is_down = takes_device_down(&cause.what) && cause.device.is_some();
    let failure = match &effect.what {
        Observation::Logged(Logged::Completion(error)) => {
            return is_same_completion(&cause.what, error)
                || (is_down && (error.is_flush() || cause.device == effect.device));
        }
        Observation::Logged(Logged::Application(Application { failure, .. })) => *failure,
        _ => return false,
    };
    let registration = match &cause.what {
        Observation::Logged(Logged::Application(Application {
            failure: VerbsFailure::Registration { errno, .. },
            ..
        })) => Some(*errno),
        _ => None,
    };
    let is_dpdks = matches!(&cause.what, Observation::Logged(Logged::Application(it)) if it.program == Some("DPDK"));
    let is_out_of_keys = was_refused(&["CREATE_MKEY", "SW2HW_MPT"])
        || has_no_pages
        || matches!(
            &cause.what,
            Observation::Logged(Logged::StepFailed(FailedStep {
                stage: Some(Stage::CommandSlot),
                ..
            }))
        );
    match failure {
        // Pinning fails before any command is sent.
        VerbsFailure::Registration { errno: Some(Errno::EFAULT | Errno::EPERM), .. } => false,
        VerbsFailure::Registration { errno, .. } => {
            is_out_of_keys || is_down || (errno.is_none() && registration.flatten().is_some())
        }
        VerbsFailure::RegistrationMentioned => is_out_of_keys || registration.is_some(),
        VerbsFailure::LowLimit => matches!(registration, Some(None | Some(Errno::ENOMEM))),
        // DPDK gives up after whatever step has failed.
        VerbsFailure::Call(Verb::Probe, _) => {
            is_down
                || (is_dpdks
                    && cause.order < effect.order
                    && cause.position.is_near(&effect.position, SOON))
        }
        VerbsFailure::Call(verb, _) => is_down || has_no_pages || was_refused(commands_of(verb)),
        VerbsFailure::Devx { syndrome } => {
            matches!(cause.what, Observation::CommandFailed(it) if it.syndrome == Some(syndrome))
        }
        VerbsFailure::Event(AsyncEvent::DeviceFatal) => is_down,
        VerbsFailure::Event(AsyncEvent::CqError) => topic(cause) == Some(Topic::QueueOverrun),
        VerbsFailure::NoDevice { .. } | VerbsFailure::NoVerbsForFunction => is_down,
        VerbsFailure::PortNotActive | VerbsFailure::Event(_) => false,
    }
}

/// The provider or the kernel dumps the completion that the application then reports, and after
/// any error the rest of the queue is flushed.
fn is_same_completion(cause: &Observation, error: &ErrorCompletion) -> bool {
    let is_bare = |it: &ErrorCompletion| it.program == Some(ErrorCompletion::UNNAMED_PROGRAM);
    let (syndrome, says_more) = match cause {
        Observation::ErrorCqe { cqe, .. } => (Some(syndrome_of(cqe)), true),
        Observation::Logged(Logged::Completion(it)) => {
            (it.syndrome, it.program.is_none() || (is_bare(error) && !is_bare(it)))
        }
        Observation::Logged(Logged::DmaFault { .. }) => (Some(CqeSyndrome::LOCAL_PROT_ERR), true),
        _ => return false,
    };
    let is_real_error = syndrome.is_some_and(|it| it != CqeSyndrome::WR_FLUSH_ERR);
    is_real_error && (error.is_flush() || (says_more && syndrome == error.syndrome))
}

fn commands_of(verb: Verb) -> &'static [&'static str] {
    match verb {
        Verb::OpenDevice => &["ALLOC_UAR", "ALLOC_TRANSPORT_DOMAIN", "CREATE_UCTX"],
        Verb::AllocUar => &["ALLOC_UAR"],
        Verb::AllocPd => &["ALLOC_PD"],
        Verb::CreateCq => &["CREATE_CQ", "SW2HW_CQ"],
        Verb::CreateQp => &["CREATE_QP", "CREATE_DCT", "ALLOC_UAR"],
        Verb::ModifyQp => &["RST2INIT_QP", "INIT2RTR_QP", "RTR2RTS_QP"],
        Verb::CreateAh | Verb::Probe => &[],
    }
}

fn topic(seen: &Observed) -> Option<Topic> {
    match seen.what {
        Observation::Logged(Logged::Reported { topic, .. }) => Some(topic),
        _ => None,
    }
}

fn address(seen: &Observed) -> Option<PciAddress> {
    seen.device.as_deref()?.parse().ok()
}

fn bus(seen: &Observed) -> Option<(u32, u8)> {
    address(seen).map(|address| (address.domain, address.bus))
}

fn is_without_ari(cause: &Observed, effect: &Observed) -> bool {
    matches!(cause.what, Observation::Logged(Logged::BeyondAri { .. })) && bus(cause) == bus(effect)
}

/// An application knows a device by its RDMA name, and the kernel mostly by its address.
fn may_be_one_device(one: &Observed, other: &Observed) -> bool {
    let families_agree = one.family.zip(other.family).is_none_or(|(one, other)| one == other);
    let is_named_alike = address(one).is_some() == address(other).is_some();
    let labels_agree = one.device.as_ref().zip(other.device.as_ref()).is_none_or(|(a, b)| a == b);
    families_agree && (labels_agree || !is_named_alike)
}

fn is_in_same_paste(one: &Observed, other: &Observed) -> bool {
    one.position.line.abs_diff(other.position.line) <= SAME_PASTE.lines
        || one.position.is_near(&other.position, SAME_PASTE)
}
