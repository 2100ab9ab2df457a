//! Shared receive queues and XRC domains. They are kept and checked, but nothing is ever received.

use std::ops::Range;

use hw_defs::mlx5::{
    AllocXrcdOut, CreateRmpIn, CreateRmpOut, CreateXrcSrqIn, CreateXrcSrqOut, DeallocXrcdIn,
    DestroyRmpIn, DestroyXrcSrqIn, QP_SHARED_RECEIVE_QUEUE, Qpc, RMP_READY, Status,
    WQE_SEGMENT_BYTES, cmd_hca_cap,
};

use super::completions::{check_record, owns_record};
use super::function::Function;
use super::queue_buffer::{PageList, QueueBuffer};
use super::refusal::{Outcome, Stop, parameter, refuse, unused};

/// Zero is no object's number, so a context that leaves it there names none.
const FIRST_XRCD: u64 = 5;
const FIRST_SRQ: u64 = 0x40;
const OTHER_KIND: Stop = refuse(Status::BAD_RES_ERR, "it names a shared queue of the other kind");

pub(super) struct Xrcd;

/// An RMP or an XRC SRQ. They share their numbers, as `mlx5_ib` keeps both in one table.
pub(super) struct SharedQueue {
    pub domain: u32,
    xrc: Option<Xrc>,
    record: u64,
    pub buffer: QueueBuffer,
}

/// What only an XRC SRQ has.
#[derive(Clone, Copy)]
struct Xrc {
    xrcd: u32,
    completions: u32,
}

/// What both commands say of a new queue.
struct Request<'a> {
    domain: u32,
    xrc: Option<Xrc>,
    record: u64,
    log_entries: u8,
    entry_bytes: u64,
    list: PageList<'a>,
}

/// The objects of this file that a queue pair names, and so keeps in use.
#[derive(Clone, Copy)]
pub(super) struct SharedReceive {
    xrcd: Option<u32>,
    rmp: Option<u32>,
}

impl SharedQueue {
    pub fn completes_to(&self, queue: u32) -> bool {
        self.xrc.is_some_and(|xrc| xrc.completions == queue)
    }

    pub fn owns(&self, iovas: &Range<u64>) -> bool {
        self.buffer.owns(iovas) || owns_record(iovas, self.record)
    }
}

impl Function {
    pub fn alloc_xrcd(&mut self) -> Outcome<AllocXrcdOut> {
        parameter(self.capabilities.has(cmd_hca_cap::XRC), "the card has no XRC")?;
        let end = self.capabilities.power(cmd_hca_cap::LOG_MAX_XRCD);
        Ok(AllocXrcdOut::new().with_xrcd(self.xrc_domains.insert(FIRST_XRCD..end, Xrcd)?)?)
    }

    pub fn dealloc_xrcd(&mut self, input: &DeallocXrcdIn) -> Outcome {
        let number = input.xrcd();
        let is_used = (self.shared_queues.values().filter_map(|queue| Some(queue.xrc?.xrcd)))
            .chain(self.queue_pairs.values().filter_map(|pair| pair.shared.xrcd))
            .any(|xrcd| xrcd == number);
        unused(!is_used, "the XRC domain still has queues")?;
        self.xrc_domains.remove(number).map(drop)
    }

    pub fn create_xrc_srq(
        &mut self,
        (input, pas): (&CreateXrcSrqIn, &[u8]),
    ) -> Outcome<CreateXrcSrqOut> {
        let context = input.xrc_srqc();
        parameter(!input.xrc_srq_umem_valid(), "there is no such user memory")?;
        self.xrc_domains.get(context.xrcd())?;
        self.completion_queues.get(context.cqn())?;
        let number = self.create_shared_queue(Request {
            domain: context.pd(),
            xrc: Some(Xrc { xrcd: context.xrcd(), completions: context.cqn() }),
            record: context.dbr_addr(),
            log_entries: context.log_xrc_srq_size(),
            entry_bytes: (WQE_SEGMENT_BYTES as u64) << context.log_rq_stride(),
            list: PageList {
                log_page_size: context.log_page_size(),
                page_offset: context.page_offset(),
                pas,
            },
        })?;
        Ok(CreateXrcSrqOut::new().with_xrc_srqn(number)?)
    }

    pub fn create_rmp(&mut self, (input, pas): (&CreateRmpIn, &[u8])) -> Outcome<CreateRmpOut> {
        parameter(u64::from(input.rmpc().state()) == RMP_READY, "a new pool must be ready")?;
        let queue = input.rmpc().wq();
        let number = self.create_shared_queue(Request {
            domain: queue.pd(),
            xrc: None,
            record: queue.dbr_addr(),
            log_entries: queue.log_wq_sz(),
            entry_bytes: 1 << queue.log_wq_stride(),
            list: PageList {
                log_page_size: queue.log_wq_pg_sz(),
                page_offset: queue.page_offset(),
                pas,
            },
        })?;
        Ok(CreateRmpOut::new().with_rmpn(number)?)
    }

    fn create_shared_queue(&mut self, request: Request) -> Outcome<u32> {
        let Request { domain, xrc, record, log_entries, entry_bytes, list } = request;
        self.domains.get(domain)?;
        check_record(record)?;
        let fits = u64::from(log_entries) <= self.capabilities.get(cmd_hca_cap::LOG_MAX_SRQ_SZ);
        parameter(fits, "the queue is too large")?;
        parameter(entry_bytes >= WQE_SEGMENT_BYTES as u64, "an entry is less than a segment")?;
        let buffer = self.queue_buffer(list, entry_bytes << log_entries)?;
        let end = self.capabilities.power(cmd_hca_cap::LOG_MAX_SRQ);
        self.shared_queues.insert(FIRST_SRQ..end, SharedQueue { domain, xrc, record, buffer })
    }

    pub fn destroy_xrc_srq(&mut self, input: &DestroyXrcSrqIn) -> Outcome {
        self.shared_queues.get(input.xrc_srqn())?.xrc.ok_or(OTHER_KIND)?;
        self.shared_queues.remove(input.xrc_srqn()).map(drop)
    }

    pub fn destroy_rmp(&mut self, input: &DestroyRmpIn) -> Outcome {
        let number = self.existing_rmp(input.rmpn())?;
        let is_used = self.queue_pairs.values().any(|pair| pair.shared.rmp == Some(number));
        unused(!is_used, "a queue pair still names it")?;
        self.shared_queues.remove(number).map(drop)
    }

    fn existing_rmp(&self, number: u32) -> Outcome<u32> {
        self.shared_queues.get(number)?.xrc.map_or(Ok(number), |_| Err(OTHER_KIND))
    }

    /// `mlx5_ib` gives every queue pair an XRC domain and an RMP, and other drivers give neither.
    pub fn shared_receive_of(&self, context: &Qpc) -> Outcome<SharedReceive> {
        let (xrcd, rmp) = (context.xrcd(), context.srqn_rmpn_xrqn());
        let names_rmp = rmp != 0 || u64::from(context.rq_type()) == QP_SHARED_RECEIVE_QUEUE;
        Ok(SharedReceive {
            xrcd: (xrcd != 0).then(|| self.xrc_domains.get(xrcd).map(|_| xrcd)).transpose()?,
            rmp: names_rmp.then(|| self.existing_rmp(rmp)).transpose()?,
        })
    }
}
