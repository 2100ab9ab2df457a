//! The rule for an mlx5 error completion.

use hw_defs::Structure;
use hw_defs::mlx5::{CqeOpcode, CqeSyndrome, ErrCqe};

use super::completion;
use crate::diagnosis::{Context, Source, catalogue, fastreg};
use crate::observation::FastregCycle;
use crate::results::{Finding, Severity};

/// What is public on a syndrome, a vendor syndrome and a hardware syndrome. It takes all three.
const KNOWN: [(CqeSyndrome, u8, u8, &str); 6] = [
    (
        CqeSyndrome::MW_BIND_ERR,
        0x78,
        0x0f,
        "The vendor decoded these syndromes on linux-rdma in 2017: the UMR has more translation entries than the key holds.",
    ),
    (
        CqeSyndrome::MW_BIND_ERR,
        0x78,
        0x08,
        "These syndromes have no public decode. The vendor's decode of 0x78 (too many translation entries) is for hardware syndrome 0x0f, and does not apply.",
    ),
    (
        CqeSyndrome::LOCAL_PROT_ERR,
        0x52,
        0x93,
        "The vendor decoded these syndromes on linux-rdma in 2017: access through a key that is free.",
    ),
    (
        CqeSyndrome::LOCAL_PROT_ERR,
        0x32,
        0x93,
        "These syndromes have no public decode. Reports show them with a wrong UMR fence, and with a PD violation.",
    ),
    (CqeSyndrome::LOCAL_PROT_ERR, 0x51, 0x02, BESIDE_IOMMU_FAULTS),
    (CqeSyndrome::LOCAL_PROT_ERR, 0x56, 0xa9, BESIDE_IOMMU_FAULTS),
];
const BESIDE_IOMMU_FAULTS: &str =
    "These syndromes have no public decode. Reports show them beside IOMMU faults.";

pub(in crate::diagnosis) fn error_cqe(
    cqe: &[u8; 64],
    cycle: Option<FastregCycle>,
    context: &Context<'_>,
) -> Finding {
    let cqe = ErrCqe::copied_from(cqe);
    let syndromes = cqe.syndromes();
    let syndrome = CqeSyndrome(syndromes.syndrome());
    let (vendor, hardware) = (syndromes.vendor_error_syndrome(), syndromes.hw_error_syndrome());
    let (opcode, qpn) = (cqe.opcode(), cqe.qpn());
    // A responder's completion has no opcode of a request.
    let request = (opcode == CqeOpcode::REQ_ERR).then(|| cqe.wqe_opcode());

    let mut finding = catalogue::CQE_ERROR
        .finding(format!(
            "{} on QP {qpn:#x} failed{}: {} (syndrome {:#04x}, vendor syndrome {vendor:#04x})",
            request.map_or("A receive".to_owned(), |request| format!("Work request {request}")),
            cycle.map(|cycle| format!(" in cycle {}", cycle.number)).unwrap_or_default(),
            syndrome.meaning().unwrap_or("unknown error"),
            syndrome.0,
        ))
        .evidence(named("CQE opcode", opcode.0, opcode.name().zip(opcode.meaning())))
        .evidence(named("Syndrome", syndrome.0, syndrome.name().zip(syndrome.meaning())));
    if syndrome == CqeSyndrome::MW_BIND_ERR {
        finding = finding.evidence("Verbs calls it a memory window bind error; a failed registration or invalidation gets it too.");
    }
    let known = KNOWN.iter().find(|row| (row.0, row.1, row.2) == (syndrome, vendor, hardware));
    finding = finding
        .evidence(format!(
            "Vendor syndrome {vendor:#04x}, hardware syndrome {hardware:#04x} of type {}.",
            syndromes.hw_syndrome_type()
        ))
        .evidence(
            known.map_or("What these two mean is unknown: only the vendor has the table.", |row| {
                row.3
            }),
        );
    if let Some(request) = request {
        finding =
            finding.evidence(named("WQE opcode", request.0, request.name().zip(request.meaning())));
    }
    finding = finding.evidence(format!(
        "QP {qpn:#x} ({qpn}), WQE counter {:#x}, SRQ number or user index {:#x}, signature {:#04x}, format {}, solicited {}, owner {}.",
        cqe.wqe_counter(),
        cqe.srqn(),
        cqe.signature(),
        cqe.format(),
        u8::from(cqe.solicited()),
        u8::from(cqe.owner()),
    ));
    if syndrome == CqeSyndrome::WR_FLUSH_ERR && context.source == Source::Log {
        finding = finding.severity(Severity::Warning);
    }
    match cycle {
        Some(cycle) => in_own_loop(finding, syndrome, cycle, context),
        None => {
            let finding = completion::with_suspects(finding, syndrome, Some(hardware), false);
            completion::with_advice(finding, syndrome, request, context)
        }
    }
}

/// In `mkey fastreg` there is no other software, and the QP's peer is itself.
fn in_own_loop(
    finding: Finding,
    syndrome: CqeSyndrome,
    cycle: FastregCycle,
    context: &Context<'_>,
) -> Finding {
    if syndrome != CqeSyndrome::TRANSPORT_RETRY_EXC_ERR {
        let finding = finding
            .evidence("No other software and no other card took part.")
            .suspect("The card or its firmware mishandles the request, or hcadiag builds it wrongly for this firmware.");
        return fastreg::with_fence(finding, cycle, context);
    }
    finding
        .evidence("The QP is connected to itself, so there is no peer and no fabric: the card did not loop the write back.")
        .suspect("The port's link is down, and this card loops packets back only with a link. hcadiag does not bring the port up.")
        .suspect("Firmware advertises forced loopback and does not do it.")
        .next("Give the port a link, with a cable to a live port or a loopback plug, and run again.")
        .next(format!(
            "`hcadiag mkey churn {}` tests keys with no traffic.",
            context.argument()
        ))
}

fn named(field: &str, value: u8, names: Option<(&str, &str)>) -> String {
    match names {
        Some((name, meaning)) => format!("{field} {value:#04x} is {name}: {meaning}."),
        None => format!("{field} {value:#04x} is unknown."),
    }
}
