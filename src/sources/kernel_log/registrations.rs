//! Joins the lines in which each layer of an application reports one failed registration. The
//! first has the errno, and those after it the device and the kind of memory.

use super::event::{Item, LogEvent, Subject};
use super::ties::ADJACENT_LINES;
use crate::observation::VerbsFailure::Registration;

pub(super) fn join(items: &mut [Item]) {
    let mut first: Option<usize> = None;
    for index in 0..items.len() {
        let (before, [item, ..]) = items.split_at_mut(index) else { break };
        let Some(&mut Registration { errno, is_gpu_memory: on_gpu }) = item.event.verbs_failure()
        else {
            continue;
        };
        let is_echo = |first: &&mut Item| {
            errno.is_none()
                && first.quote != item.quote
                && first.position.node == item.position.node
                && item.position.line.saturating_sub(first.position.line) <= ADJACENT_LINES
        };
        let Some(earlier) = first.map(|first| &mut before[first]).filter(is_echo) else {
            first = Some(index);
            continue;
        };
        if let Some(Registration { is_gpu_memory, .. }) = earlier.event.verbs_failure() {
            *is_gpu_memory |= on_gpu;
        }
        if earlier.subject == Subject::Unnamed {
            (earlier.subject, earlier.family) = (item.subject.clone(), item.family);
        }
        (item.subject, item.family) = (earlier.subject.clone(), earlier.family);
        item.event = LogEvent::Detail;
    }
}
