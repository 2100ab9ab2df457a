//! All that firmware knows of one PCI function.

use std::cell::Cell;
use std::ops::Range;

use hw_defs::mlx5::{CqArmWord, Eqe, EqePageReq, EventType, HealthSyndrome};

use super::capabilities::Capabilities;
use super::completions::CompletionQueue;
use super::events::{EventQueues, Overrun};
use super::health::Health;
use super::key_table::MkeyTable;
use super::objects::{Pd, Uar};
use super::pages::Pages;
use super::queue_pairs::QueuePair;
use super::section::Profile;
use super::shared_receive::{SharedQueue, Xrcd};
use super::table::ObjectTable;
use crate::hardware::Hardware;

/// How far a driver has brought the function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Disabled,
    /// After ENABLE_HCA, and again after TEARDOWN_HCA.
    Enabled,
    /// After INIT_HCA.
    Running,
}

pub(super) struct Function {
    pub profile: Profile,
    pub phase: Phase,
    pub health: Health,
    /// Whether a fault has struck a command. From then on the driver cannot know the card's state,
    /// so a command out of order is still refused, but is not held against it.
    pub was_misled: bool,
    pub issi: u16,
    pub capabilities: Capabilities,
    pub roce_is_on: bool,
    /// The InfiniBand speeds that a driver has allowed through PTYS, if it has chosen any.
    pub ib_proto_admin: Cell<Option<u16>>,
    pub pages: Pages,
    pub uars: ObjectTable<Uar>,
    pub domains: ObjectTable<Pd>,
    pub events: EventQueues,
    pub keys: MkeyTable,
    pub completion_queues: ObjectTable<CompletionQueue>,
    pub queue_pairs: ObjectTable<QueuePair>,
    pub xrc_domains: ObjectTable<Xrcd>,
    pub shared_queues: ObjectTable<SharedQueue>,
    /// Queue pairs whose doorbell has been rung since they last ran.
    pub rung_queue_pairs: Vec<u32>,
    /// The first word of a CQ doorbell, kept until the second names the queue.
    pub cq_arm_request: CqArmWord,
    /// UMR work requests so far, for `umr-error`.
    pub umr_count: u64,
}

impl Function {
    pub fn new(profile: Profile) -> Self {
        let capabilities = profile.capabilities.clone();
        Self {
            phase: Phase::Disabled,
            health: Health::new(&profile),
            was_misled: false,
            issi: 0,
            roce_is_on: false,
            ib_proto_admin: Cell::new(None),
            pages: Pages::new(&profile),
            uars: ObjectTable::default(),
            domains: ObjectTable::default(),
            events: EventQueues::default(),
            keys: MkeyTable::new(),
            completion_queues: ObjectTable::default(),
            queue_pairs: ObjectTable::default(),
            xrc_domains: ObjectTable::default(),
            shared_queues: ObjectTable::default(),
            rung_queue_pairs: Vec::new(),
            cq_arm_request: CqArmWord::default(),
            umr_count: 0,
            capabilities,
            profile,
        }
    }

    /// Writes an event to the queue that has asked for its kind, if one has.
    pub fn post_event(&mut self, hw: &mut Hardware, event: Eqe) {
        if let Some(number) = self.events.listener(event.event_type()) {
            self.post_event_to(hw, number, event);
        }
    }

    pub fn post_event_to(&mut self, hw: &mut Hardware, number: u32, event: Eqe) {
        if let Err(Overrun) = self.events.post(hw, number, event) {
            self.health.report(&self.profile, HealthSyndrome::ASYNCHRONOUS_EQ_BUF_OVERRUN);
        }
    }

    /// Asks for the pages that commands wait for, or offers those that firmware can spare.
    pub fn request_pages(&mut self, hw: &mut Hardware) {
        if self.events.listener(EventType::PAGE_REQUEST).is_some()
            && let Some(count) = self.pages.next_request(hw.faults.page_hoard)
        {
            let data = EqePageReq::new().with_num_pages(count);
            self.post_event(
                hw,
                Eqe::new().with_event_type(EventType::PAGE_REQUEST).with_req_pages(data),
            );
        }
    }

    /// The objects that the driver has made and not destroyed, in words.
    pub fn leftovers(&self) -> String {
        let counts = [
            ("UAR", self.uars.values().count() as u64),
            ("PD", self.domains.values().count() as u64),
            ("XRCD", self.xrc_domains.values().count() as u64),
            ("MKey", self.domains.values().map(|domain| domain.keys).sum()),
            ("EQ", self.events.buffers().count() as u64),
            ("CQ", self.completion_queues.values().count() as u64),
            ("SRQ", self.shared_queues.values().count() as u64),
            ("QP", self.queue_pairs.values().count() as u64),
        ];
        let left = counts.iter().filter(|(_, count)| *count != 0);
        let left = Vec::from_iter(left.map(|(kind, count)| format!("{count} {kind}")));
        if left.is_empty() { "no object".to_owned() } else { left.join(", ") }
    }

    pub fn owner_of(&self, iovas: &Range<u64>) -> Option<&'static str> {
        if self.pages.owns(iovas) {
            Some("a firmware page")
        } else if self.events.buffers().any(|buffer| buffer.owns(iovas)) {
            Some("an event queue")
        } else if self.completion_queues.values().any(|queue| queue.owns(iovas)) {
            Some("a completion queue")
        } else if self.shared_queues.values().any(|queue| queue.owns(iovas)) {
            Some("a shared receive queue")
        } else {
            self.queue_pairs.values().any(|pair| pair.owns(iovas)).then_some("a queue pair")
        }
    }
}
