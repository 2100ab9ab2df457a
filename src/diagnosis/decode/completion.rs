//! The rule for an error completion that one line tells of, and the suspects of every syndrome.

use hw_defs::mlx5::{CqeSyndrome, WqeOpcode};

use crate::diagnosis::{Context, catalogue};
use crate::observation::ErrorCompletion;
use crate::results::{Finding, Severity};

const USUAL: &str = "is the usual one with this status, and adds nothing to it";
/// The vendor's table is not public. This is what reports show of a syndrome with a vendor code.
const VENDOR_CODES: [(CqeSyndrome, u32, &str); 7] = [
    (CqeSyndrome::TRANSPORT_RETRY_EXC_ERR, 0x81, USUAL),
    (CqeSyndrome::REMOTE_ACCESS_ERR, 0x88, USUAL),
    (CqeSyndrome::REMOTE_INVAL_REQ_ERR, 0x8a, USUAL),
    (CqeSyndrome::WR_FLUSH_ERR, 0xf9, USUAL),
    (
        CqeSyndrome::LOCAL_PROT_ERR,
        0x51,
        "has no public decode; reports show it where the card's DMA was refused, by the IOMMU or by ACS on the way to a GPU",
    ),
    (CqeSyndrome::LOCAL_PROT_ERR, 0x52, "has been reported for access through a key that is free"),
    (CqeSyndrome::MW_BIND_ERR, 0x78, "has been reported for failed UMR work requests"),
];

pub(in crate::diagnosis) fn completion(error: &ErrorCompletion, context: &Context<'_>) -> Finding {
    let names = error.status.and_then(|status| status.names());
    let meaning = names.map(|names| names.1).or(error.syndrome.and_then(|it| it.meaning()));
    let numbers = [
        error.status.map(|status| format!("status {}", status.0)),
        error
            .syndrome
            .filter(|_| error.status.is_none())
            .map(|it| format!("syndrome {:#04x}", it.0)),
        error.vendor.map(|vendor| format!("vendor syndrome {vendor:#04x}")),
    ];
    let numbers = Vec::from_iter(numbers.into_iter().flatten()).join(", ");
    let what = match numbers.is_empty() {
        true => "its dump is missing".to_owned(),
        false => format!("{} ({numbers})", meaning.unwrap_or("unknown error")),
    };
    let mut finding = catalogue::CQE_ERROR.finding(format!(
        "A work request{}{} ended in an error completion: {what}",
        error.program.map(|program| format!(" of {program}")).unwrap_or_default(),
        error.qpn.map(|qpn| format!(" on QP {qpn:#x}")).unwrap_or_default(),
    ));
    if let Some((status, (name, _))) = error.status.zip(names) {
        finding = finding.evidence(format!("Status {} is IBV_WC_{name}.", status.0));
    }
    if let Some(vendor) = error.vendor {
        let known =
            VENDOR_CODES.iter().find(|row| (Some(row.0), row.1) == (error.syndrome, vendor));
        finding = finding.evidence(format!(
            "Vendor syndrome {vendor:#04x} ({vendor} in decimal) {}.",
            known.map_or("is unknown: only the vendor has the table", |row| row.2)
        ));
    }
    // A driver flushes a queue whenever it closes one.
    if error.is_flush() && error.program.is_none() {
        finding = finding.severity(Severity::Warning);
    }
    match error.syndrome {
        Some(syndrome) => {
            let finding = with_suspects(finding, syndrome, None, error.program == Some("NCCL"));
            with_advice(finding, syndrome, None, context)
        }
        None => {
            finding.next("Explain the lines around it, and `dmesg` of both ends from that time.")
        }
    }
}

pub(super) fn with_suspects(
    finding: Finding,
    syndrome: CqeSyndrome,
    hardware: Option<u8>,
    uses_gpus: bool,
) -> Finding {
    const BAD_KEY: &str =
        "The request's key is invalid, or does not cover its buffer with that access.";
    const UNMAPPED: &str = "The buffer is no longer mapped for the card's DMA.";
    const ACS: &str = "For GPU memory: ACS on a PCIe switch, or the IOMMU, blocks the card's direct access to the GPU.";
    let suspects: &[&str] = match syndrome {
        CqeSyndrome::MW_BIND_ERR if hardware == Some(0x0f) => {
            &["Software registers more pages than it created the key for."]
        }
        CqeSyndrome::MW_BIND_ERR => &[
            "The key was not free: it was registered again before its invalidation had ended.",
            "The fence between requests on the key is too weak.",
            "A bug in firmware.",
        ],
        CqeSyndrome::LOCAL_PROT_ERR if uses_gpus => &[ACS, BAD_KEY, UNMAPPED],
        CqeSyndrome::LOCAL_PROT_ERR => &[BAD_KEY, UNMAPPED, ACS],
        CqeSyndrome::LOCAL_LENGTH_ERR => {
            &["The message is longer than its buffer, or than the port allows."]
        }
        CqeSyndrome::LOCAL_QP_OP_ERR => {
            &["The work request is malformed, or was overwritten in its queue."]
        }
        CqeSyndrome::LOCAL_ACCESS_ERR => {
            &["The peer wrote with immediate data through a key that does not allow it here."]
        }
        CqeSyndrome::BAD_RESP_ERR => {
            &["The peer answered with a packet that does not fit the request."]
        }
        CqeSyndrome::WR_FLUSH_ERR => {
            &["An earlier error, or software, put the QP in the error state."]
        }
        CqeSyndrome::REMOTE_ACCESS_ERR => &[
            "The peer refused the remote key: it is stale, or does not cover that range or access.",
        ],
        CqeSyndrome::REMOTE_INVAL_REQ_ERR
        | CqeSyndrome::REMOTE_OP_ERR
        | CqeSyndrome::REMOTE_ABORTED_ERR => {
            &["The request failed at the peer, whose log has the cause."]
        }
        CqeSyndrome::TRANSPORT_RETRY_EXC_ERR => &[
            "The peer or its QP is gone, as when its process has died.",
            "The fabric loses packets, or the path is wrong: a link that flaps, or on RoCE the GID index, the MTU or flow control.",
        ],
        CqeSyndrome::RNR_RETRY_EXC_ERR => &["The peer posts no receive buffers."],
        _ => &[],
    };
    suspects.iter().fold(finding, |finding, &cause| finding.suspect(cause))
}

pub(super) fn with_advice(
    finding: Finding,
    syndrome: CqeSyndrome,
    request: Option<WqeOpcode>,
    context: &Context<'_>,
) -> Finding {
    let fastreg = || {
        context.resetting(format!(
            "`hcadiag mkey fastreg {}` registers and invalidates with no other software: a failure there points at firmware.",
            context.argument()
        ))
    };
    match syndrome {
        CqeSyndrome::WR_FLUSH_ERR => finding
            .next("Look for the first error completion, on this node and on its peer: a flush only follows from it."),
        _ if syndrome == CqeSyndrome::MW_BIND_ERR || request == Some(WqeOpcode::UMR) => finding
            .next("Compare with another kernel: the protocol's driver builds these requests.")
            .next(fastreg()),
        CqeSyndrome::TRANSPORT_RETRY_EXC_ERR => finding
            .evidence("This card sent the request and got no acknowledgement, which is no fault of its own.")
            .next("Read the peer's log from that time, and see with `ibstat` on both ends whether the ports are active.")
            .next("`ib_write_bw` between the same two ports tests the path without the application."),
        CqeSyndrome::LOCAL_PROT_ERR => finding
            .next("Look for IOMMU faults in `dmesg`. For GPU memory, run once through host memory (in NCCL, `NCCL_NET_GDR_LEVEL=0`): if that works, `lspci -vvv | grep ACSCtl` shows where ACS is on.")
            .next("Check that the buffer stays registered until its request has completed."),
        CqeSyndrome::LOCAL_LENGTH_ERR | CqeSyndrome::LOCAL_QP_OP_ERR => finding
            .next("Compare the request with its buffers and the QP's limits, and both ends' versions and settings."),
        _ => finding.next("Read the peer's log from that time, and compare both ends' versions and settings."),
    }
}
