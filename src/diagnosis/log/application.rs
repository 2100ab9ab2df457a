//! Rules for what an application says has failed. It sees an errno, and not who gave it.

use super::advice::with_suspects;
use crate::base::Errno;
use crate::diagnosis::{Context, catalogue};
use crate::observation::{Application, AsyncEvent, Verb, VerbsFailure};
use crate::results::{Finding, Severity};

const MEMLOCK: &str = "The limit on locked memory (`ulimit -l`) is too low for the process.";
const READ_MEMLOCK: &str = "`ulimit -l` shows the limit, or for a running job /proc/PID/limits. A container, a systemd unit and a batch system each set their own; it should be unlimited.";
const KERNELS_SIDE: &str =
    "`dmesg | hcadiag explain` on that node shows whether firmware refused a command.";

pub(super) fn failed(application: &Application, context: &Context<'_>) -> Finding {
    let who = application.program.unwrap_or("An application");
    match application.failure {
        VerbsFailure::Registration { errno, is_gpu_memory } => {
            registration(who, errno, is_gpu_memory, context)
        }
        VerbsFailure::RegistrationMentioned => catalogue::MKEY_REGISTRATION
            .finding("The text mentions a failing registration of memory")
            .severity(Severity::Warning)
            .evidence("It gives no errno, so nothing here shows the cause.")
            .next("Paste the application's own error with its errno, `ulimit -l`, and `dmesg` from that time."),
        VerbsFailure::Call(verb, errno) => call(who, verb, errno),
        VerbsFailure::Devx { syndrome: 0 } => catalogue::APP_CALL_FAILED
            .finding(format!("{who} could not send firmware a command through DEVX"))
            .evidence("Its syndrome is 0, so it was probably the kernel that refused.")
            .suspect("The kernel or this function does not allow the command, or the process lacks a privilege.")
            .suspect(MEMLOCK)
            .next("Run it once as root, and once without DEVX (in UCX, `UCX_IB_MLX5_DEVX=n`)."),
        VerbsFailure::Devx { syndrome } => catalogue::APP_CALL_FAILED
            .finding(format!("{who} sent firmware a command through DEVX, and it failed with syndrome {syndrome:#x}"))
            .evidence("The syndrome names the check that failed, in a table that only the vendor has. The kernel need not log it.")
            .suspect("The program asks for something that this firmware, or this function with its privileges, does not support.")
            .suspect("A resource of the function is used up.")
            .next("Compare the program's, rdma-core's and firmware's versions with its release notes, and run it once without DEVX (in UCX, `UCX_IB_MLX5_DEVX=n`)."),
        VerbsFailure::NoDevice { has_fallback } => catalogue::APP_NO_DEVICE
            .finding(format!("{who} found no RDMA device{}", if has_fallback { ", and goes on without one" } else { "" }))
            .severity(if has_fallback { Severity::Note } else { Severity::Error })
            .suspect("The RDMA driver (mlx5_ib, mlx4_ib or ib_mthca), ib_uverbs or rdma-core's provider is not there.")
            .suspect("A container has no /dev/infiniband, or the program was given another device's name.")
            .suspect("The driver's probe failed.")
            .next("`ibv_devinfo` where the program runs, and `lspci -k -d 15b3:` on the host, show how far the device gets.")
            .next("`dmesg | hcadiag explain` shows a failed probe."),
        VerbsFailure::NoVerbsForFunction => catalogue::APP_NO_DEVICE
            .finding(format!("{who} finds no verbs device for this function"))
            .evidence("Unlike DPDK's other drivers, those for Mellanox work through the kernel's driver, and not through VFIO.")
            .suspect("The function is bound to vfio-pci or to nothing, and not to mlx5_core (for ConnectX-3, mlx4_core).")
            .suspect("mlx5_ib or ib_uverbs is not loaded, or the RDMA device is in another namespace.")
            .next("`lspci -k -d 15b3:` shows each function's driver, and `ibv_devices` the verbs devices."),
        VerbsFailure::PortNotActive => catalogue::PORT_INACTIVE
            .finding(format!("{who} needs a port that is not active"))
            .severity(Severity::Error)
            .suspect("The port has no link, or the program picked another port than the cabled one.")
            .suspect("On InfiniBand, no subnet manager runs.")
            .next("`ibstat` tells them apart: a port is Down without a link, and Initializing without a subnet manager."),
        VerbsFailure::LowLimit => catalogue::HOST_MEMLOCK
            .finding(format!("{who} warns that only little memory can be registered"))
            .severity(Severity::Warning)
            .suspect(MEMLOCK)
            .suspect("On mlx4 and mthca, the translation table (MTT) is too small; `log_mtts_per_seg` sizes it.")
            .next(READ_MEMLOCK),
        VerbsFailure::Event(event) => async_event(who, event),
    }
}

fn with_errno(errno: Option<Errno>) -> String {
    errno.and_then(Errno::name).map(|name| format!(": {name}")).unwrap_or_default()
}

fn registration(
    who: &str,
    errno: Option<Errno>,
    is_gpu_memory: bool,
    context: &Context<'_>,
) -> Finding {
    const GPU: &str = "It is GPU memory, and GPUDirect RDMA does not work: nvidia-peermem is not loaded, dma-buf is not used, or the GPU has neither.";
    const UNPINNABLE: &str = "The buffer cannot be pinned: part of it is unmapped, read-only, a device's or a file's, or its huge pages have run out.";
    const TABLES: &str = "The card's key table or translation table (MTT) is full, as under a registration cache without a bound; on mlx4, `log_mtts_per_seg` sizes the second.";
    const HOST: &str = "The host could not allocate memory for the pages or for those tables.";
    const TRY_HOST_MEMORY: &str = "Run once with a buffer in host memory. If that works, see `lsmod | grep peermem`, and whether the GPU supports GPUDirect RDMA.";
    let (evidence, suspects, next): (_, &[_], &[_]) = match errno {
        Some(Errno::EFAULT) => (
            "EFAULT comes from pinning the buffer, before the card is asked. No limit and no full table gives it.",
            &[GPU, UNPINNABLE],
            &[
                TRY_HOST_MEMORY,
                "For host memory, compare the address and length with /proc/PID/maps.",
            ],
        ),
        Some(Errno::ENOMEM) => (
            "ENOMEM is what the kernel says at the memlock limit, and what it makes of firmware's \"limits exceeded\".",
            &[MEMLOCK, TABLES, HOST],
            &[READ_MEMLOCK, KERNELS_SIDE],
        ),
        Some(Errno::EAGAIN) => (
            "EAGAIN is what mlx5 makes of firmware's \"no resources\". The memlock limit does not give it.",
            &[
                "Firmware has no resources for another key: too many are live, or it did not get the pages for them.",
                "The driver found no free command slot.",
            ],
            &[
                KERNELS_SIDE,
                "`rdma resource show` counts the live regions; bound the application's registration cache.",
            ],
        ),
        Some(Errno::EPERM) => (
            "EPERM is what the kernel says to a process that may lock no memory at all.",
            &["The limit on locked memory (`ulimit -l`) is 0."],
            &[READ_MEMLOCK],
        ),
        Some(Errno::EINVAL | Errno::EOPNOTSUPP) => (
            "The kernel or the library turned the request itself down.",
            &[
                "Its length is 0 or too large, or its access flags do not go together or are not supported (on-demand paging, relaxed ordering, dma-buf).",
                GPU,
                UNPINNABLE,
            ],
            &["Compare the length and the flags with `ibv_devinfo -v`.", TRY_HOST_MEMORY],
        ),
        Some(Errno::EIO | Errno::EREMOTEIO | Errno::ETIMEDOUT) => (
            "That errno comes from a command that failed, or from a device that is being reset.",
            &["Firmware refused the key, or has failed."],
            &[KERNELS_SIDE],
        ),
        _ if is_gpu_memory => {
            ("Nothing here shows who refused.", &[GPU, MEMLOCK], &[TRY_HOST_MEMORY, READ_MEMLOCK])
        }
        _ => (
            "Nothing here shows who refused; any cause that the application names is its guess.",
            &[MEMLOCK, GPU, TABLES, HOST],
            &[READ_MEMLOCK, KERNELS_SIDE],
        ),
    };
    let memory = if is_gpu_memory { "GPU memory" } else { "memory" };
    let finding = catalogue::MKEY_REGISTRATION
        .finding(format!("{who} could not register {memory}{}", with_errno(errno)))
        .evidence(evidence);
    let mut finding = with_suspects(finding, suspects);
    finding.next.extend(next.iter().map(|&next| next.to_owned()));
    if suspects.contains(&TABLES) || errno == Some(Errno::EAGAIN) {
        finding = finding.next(context.resetting(format!(
            "If neither shows the cause, `hcadiag mkey fill {}` finds how many regions fit, and which limit ends it; give it the application's `--size`.",
            context.argument()
        )));
    }
    finding
}

fn call(who: &str, verb: Verb, errno: Option<Errno>) -> Finding {
    const NO_UAR: &str = "The BAR has no doorbell page (UAR) left, so that ALLOC_UAR fails; PF_LOG_BAR_SIZE in mlxconfig sizes it.";
    const GID: &str = "On RoCE, the GID index is wrong, or there is no route or neighbour entry for the peer's address.";
    const READ_GIDS: &str = "`ibv_devinfo -v` lists each port's GIDs; ping the peer from the address of the one in use.";
    const LIMITS: &str =
        "`ibv_devinfo -v` has the function's limits, and `rdma resource show` what is in use.";
    let action = match verb {
        Verb::Probe => "probe the function",
        Verb::OpenDevice => "open the device",
        Verb::AllocUar => "allocate a doorbell page (UAR)",
        Verb::AllocPd => "allocate a PD",
        Verb::CreateCq => "create a CQ",
        Verb::CreateQp => "create a QP",
        Verb::ModifyQp => "connect a QP",
        Verb::CreateAh => "create an address handle",
    };
    let (suspects, next): (&[_], &[_]) = match (verb, errno) {
        (_, Some(Errno::EIO | Errno::EREMOTEIO)) => (
            &["Firmware refused the command, or the device has failed or is being reset."],
            &[KERNELS_SIDE],
        ),
        (Verb::Probe, _) => (
            &[
                "The process lacks a privilege, huge pages or /dev/infiniband, as in a container.",
                "A device argument asks for what this function or rdma-core does not support.",
            ],
            &[
                "The driver's line just before says which step failed, and `--log-level='pmd.*mlx5*:debug'` says more.",
                KERNELS_SIDE,
            ],
        ),
        (Verb::ModifyQp | Verb::CreateAh, Some(Errno::ETIMEDOUT | Errno::ENETUNREACH)) => {
            (&[GID, "The peer's port is down, or on another network."], &[READ_GIDS])
        }
        (Verb::ModifyQp | Verb::CreateAh, _) => (
            &[GID, "The two ends differ in link layer, RoCE version or MTU."],
            &[READ_GIDS, KERNELS_SIDE],
        ),
        (Verb::OpenDevice | Verb::AllocUar, Some(Errno::ENOMEM | Errno::EAGAIN))
        | (Verb::AllocUar, None) => (
            &[NO_UAR, "A cgroup limits the RDMA handles, or the host is short of memory."],
            &[KERNELS_SIDE, "`rdma resource show ctx` counts the open contexts."],
        ),
        (Verb::OpenDevice, _) => (
            &[
                "The process may not open /dev/infiniband/uverbs*, or a container lacks it.",
                "rdma-core's provider does not match the kernel's driver.",
                NO_UAR,
            ],
            &["Run `ibv_devinfo` as the same user, in the same container.", KERNELS_SIDE],
        ),
        (_, Some(Errno::EINVAL | Errno::EOPNOTSUPP)) => (
            &["It asks for a size, a type or a feature that this function does not have."],
            &[LIMITS, KERNELS_SIDE],
        ),
        (_, Some(Errno::EPERM | Errno::EACCES)) => (
            &["It needs a privilege, such as CAP_NET_RAW for a raw packet QP.", MEMLOCK],
            &["Run it once as root.", READ_MEMLOCK],
        ),
        _ => (
            &[MEMLOCK, "The function has no more such objects, or the host no memory for them."],
            &[READ_MEMLOCK, LIMITS, KERNELS_SIDE],
        ),
    };
    let finding = catalogue::APP_CALL_FAILED
        .finding(format!("{who} could not {action}{}", with_errno(errno)));
    next.iter().fold(with_suspects(finding, suspects), |finding, &next| finding.next(next))
}

fn async_event(who: &str, event: AsyncEvent) -> Finding {
    const PEERS_LOG: &str = "Read the peer's log from that time: its request failed too.";
    let (what, suspect, next) = match event {
        AsyncEvent::DeviceFatal => (
            "its device has failed (IBV_EVENT_DEVICE_FATAL)",
            "Firmware failed, the card left the bus, or its driver was reset or unloaded.",
            "`dmesg | hcadiag explain` on that node has the cause.",
        ),
        AsyncEvent::PortError => (
            "a port went down (IBV_EVENT_PORT_ERR)",
            "The link dropped: a cable, a module or the switch.",
            "`ibstat` shows the port now, and its counters (`perfquery`, `ethtool -S`) how often the link went down.",
        ),
        AsyncEvent::CqError => (
            "a CQ overran or could not be written (IBV_EVENT_CQ_ERR)",
            "The CQ is too small for the work outstanding on it.",
            "Compare the CQ's size with its queues'; `dmesg` has any IOMMU fault.",
        ),
        AsyncEvent::QpFatal => (
            "a work queue has failed (IBV_EVENT_QP_FATAL)",
            "Its CQ overran, or the card could not read the queue or a buffer.",
            "Look for an error completion just before, and in `dmesg` for IOMMU faults.",
        ),
        AsyncEvent::QpRequestError => (
            "the peer sent an invalid request (IBV_EVENT_QP_REQ_ERR)",
            "The two ends disagree on the QP's rights, its MTU or its outstanding reads.",
            PEERS_LOG,
        ),
        AsyncEvent::QpAccessError => (
            "the peer's access was refused (IBV_EVENT_QP_ACCESS_ERR)",
            "The peer used a key that is stale, or does not cover that range or access.",
            PEERS_LOG,
        ),
    };
    catalogue::APP_ASYNC_EVENT
        .finding(format!("{who} was told that {what}"))
        .severity(if event == AsyncEvent::PortError { Severity::Warning } else { Severity::Error })
        .suspect(suspect)
        .next(next)
}
