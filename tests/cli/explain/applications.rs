//! The RDMA errors of applications, alone and beside the kernel's lines.

use super::{MLX5, assert_explains, explain};

const KEYS_REFUSED: &str = "mlx5_cmd_out_err:800:(pid 9): CREATE_MKEY(0x200) op_mod(0x0) failed, status limits exceeded(0x8), syndrome (0x1)";

fn ucx_registration(error: &str) -> String {
    format!(
        "[1700000000.000001] [n1:7:0] ib_md.c:293 UCX  ERROR ibv_reg_mr(address=0x7f00, length=8192, access=0xf) failed: {error}\n"
    )
}

#[test]
fn each_programs_line_gives_its_finding() {
    #[rustfmt::skip]
    let cases: &[(&str, &str, &[&str])] = &[
        ("n1:7:9 [0] transport/net_ib.cu:788 NCCL WARN NET/IB : Got completion with error 12, opcode 1, len 0, vendor err 129",
            "error cqe.error -", &["NCCL", "RETRY_EXC_ERR", "0x81", "peer", "fabric"]),
        ("n1:7:9 [0] ib_plugin.c:1615 NCCL WARN NET/IB : Got completion from peer 192.0.2.7<4711> with error 5, opcode 0, len 9, vendor err 249 (Recv)",
            "error cqe.error -", &["WR_FLUSH_ERR", "0xf9", "192.0.2.7", "first error"]),
        ("NCCL WARN NET/IB: Got completion from peer 192.0.2.7<4711> with status=IBV_WC_LOC_PROT_ERR(4) opcode=IBV_WC_SEND(0) reqSize=8 vendor_err=81 req_type=Send hca mlx5_bond_2",
            "error cqe.error mlx5_bond_2", &["local protection", "0x51", "ACS"]),
        ("NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory", "error mkey.registration-failed -", &["NCCL", "ENOMEM"]),
        ("NCCL WARN Call to ibv_create_cq failed with error Cannot allocate memory", "error app.call-failed -", &["create a CQ: ENOMEM", "ulimit -l"]),
        ("NCCL WARN Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_3:1, curr state INIT, next state RTR",
            "error app.call-failed mlx5_3", &["connect a QP: ETIMEDOUT", "GID"]),
        ("NCCL WARN NET/IB : mlx5_4:1 Got async error event: port error", "warning app.async-event mlx5_4", &["PORT_ERR"]),
        ("NCCL WARN NET/IB : mlx5_4:1 async fatal event: local catastrophic error", "error app.async-event mlx5_4", &["DEVICE_FATAL"]),
        ("n1:7:7 [0] NCCL INFO NET/IB : No device found.", "note app.no-device -", &["goes on"]),
        ("[n1:7:0:7] ib_mlx5_log.c:171  Transport retry count exceeded on mlx5_2:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)\n[n1:7:0:7] ib_mlx5_log.c:171  RC QP 0x2c1 wqe[0]: SEND",
            "error cqe.error mlx5_2", &["UCX", "retries exhausted", "0x81", "no fault of its own"]),
        ("rc_verbs_iface.c:125 UCX  ERROR send completion with error: remote access error [qpn 0x5 wrid 0x1 vendor_err 0x88]", "error cqe.error -", &["REM_ACCESS_ERR", "0x88"]),
        ("ib_mlx5.c:700 UCX  ERROR mlx5dv_devx_alloc_uar(device=mlx5_1, flags=0x0) type=WC failed: Cannot allocate memory", "error app.call-failed mlx5_1", &["PF_LOG_BAR_SIZE"]),
        ("UCX  ERROR mlx5dv_devx_obj_create(QP) failed on mlx5_0, syndrome 0x5d668c: Remote I/O error", "error app.call-failed mlx5_0", &["DEVX", "0x5d668c"]),
        ("E0101 10:00:00.000001 7 rdma_context.cpp:200] Failed to register memory 0x7f00: Bad address [14]", "error mkey.registration-failed -", &["Mooncake", "EFAULT"]),
        ("E0101 10:00:00.000001 7 worker_pool.cpp:280] Worker: Process failed for slice (opcode: 1, source_addr: 0x1, length: 8, local_nic: mlx5_1, peer_nic: 192.0.2.7:1@mlx5_7, retry_cnt: 0): transport retry counter exceeded",
            "error cqe.error mlx5_1", &["Mooncake", "status 12"]),
        ("libfabric:7:1700000000::ofi_rxm:cq:rxm_handle_comp_error():1700<warn> fi_cq_readerr: err: Input/output error (5), prov_err: RNR retry counter exceeded (13)",
            "error cqe.error -", &["libfabric", "no receive buffers"]),
        ("libfabric:7:verbs:fabric:vrb_get_qp_cap():500<warn> ibv_create_qp: Invalid argument (22)", "error app.call-failed -", &["libfabric", "QP: EINVAL"]),
        ("fi_mr_reg failed, ret is:-12", "error mkey.registration-failed -", &["ENOMEM"]),
        ("[[1,1],0][btl_openib_component.c:3500:handle_wc] from n1 to: n2 error polling LP CQ with status RETRY EXCEEDED ERROR status number 12 for wr_id 1a opcode 128  vendor error 129 qp_idx 0\n\nThe InfiniBand retry count between two MPI processes has been\nexceeded.",
            "error cqe.error -", &["Open MPI", "0x81"]),
        ("The OpenFabrics (openib) BTL failed to initialize while trying to\nallocate some locked memory.", "error mkey.registration-failed -", &["Open MPI", "ulimit -l"]),
        ("[2024-01-01 10:00:00.000001] rdma.c:3900:nvmf_rdma_log_wc_status: *ERROR*: Error on CQ 0x1, (qp state 2 ibv_state 6) request 0x9, type DATA, status: (10): remote access error",
            "error cqe.error -", &["SPDK", "status 10"]),
        ("nvme_rdma.c:2000:nvme_rdma_qpair_process_completions: *ERROR*: CQ error on Queue Pair 0x1, Response Index 3 (12): transport retry counter exceeded", "error cqe.error -", &["SPDK", "status 12"]),
        ("common.c:60:rdma_mem_notify: *ERROR*: ibv_reg_mr() failed", "error mkey.registration-failed -", &["SPDK"]),
        (" Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81\nscnt=128, ccnt=0", "error cqe.error -", &["perftest", "0x81 (129 in decimal)"]),
        (" Failed status-local protection error (4): wr_id 0 syndrom 0x52", "error cqe.error -", &["perftest", "0x52"]),
        ("Couldn't allocate MR with error=14\nfailed to create mr\nFailed to create MR", "error mkey.registration-failed -", &["EFAULT"]),
        ("Failed to modify QP 135 to RTR", "error app.call-failed -", &["connect a QP"]),
        (" Port number 1 state is Down", "error port.inactive -", &["ibstat"]),
        (" Did not detect devices", "error app.no-device -", &["ibv_devinfo"]),
        ("EAL: Probe PCI driver: net_mlx5 (15b3:101e) device: 0000:3b:00.4 (socket 0)\nnet_mlx5: no Verbs device matches PCI device 0000:3b:00.4, are kernel drivers loaded?",
            "error app.no-device 0000:3b:00.4", &["DPDK", "vfio-pci", "mlx5_core"]),
        ("Unexpected CQE error syndrome 0x04 CQN = 1030 SQN = 4200 wqe_counter = 1 wq_ci = 2 cq_ci = 0", "error cqe.error -", &["DPDK", "QP 0x1068", "local protection"]),
        ("mlx5_net: probe of PCI device 0000:3b:00.4 aborted after encountering an error: Permission denied\nmlx5_common: Failed to load driver mlx5_eth",
            "error app.call-failed 0000:3b:00.4", &["DPDK", "EACCES"]),
        ("We get a local length error.\n[ 9.5] mlx5_bond_1/1: QP 255 error: local length error (0x8e 0x0 0x0)", "error cqe.error mlx5_bond_1", &["QP 0xff", "0x8e"]),
        ("E0101 10:00:00.000001 7 rdma_context.cpp:200] Failed to register memory 0x7f00: Numerical result out of range [34]", "error mkey.registration-failed -", &["ERANGE"]),
        ("libibverbs: Warning: RLIMIT_MEMLOCK is 32768 bytes.", "warning host.memlock -", &["ulimit -l"]),
    ];
    for (text, heading, mentions) in cases {
        assert_explains(text, &[heading], mentions);
    }
}

#[test]
fn what_a_sound_job_prints_is_no_failure() {
    let text = "\
n1:7:7 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/RoCE [RO]; OOB eth0:192.0.2.7<0>
[1700000000.000001] [n1:7:0] ib_md.c:293 UCX  DEBUG ibv_reg_mr(address=0x1, length=8, access=0x4f) failed: Operation not supported
[1700000000.000002] [n1:7:0] ib_md.c:900 UCX  DIAG  ibv_open_device(mlx5_2) failed: Permission denied
export UCX_NET_DEVICES=mlx5_0:1
[ 12.5] infiniband bnxt_re0: Failed to create QP
[ 12.6] ib0: failed to modify QP to RTR: -22
";
    let report = assert_explains(text, &[], &[]);
    assert_eq!(
        Vec::from_iter(report.devices.iter().flatten().map(|it| &*it.address)),
        ["mlx5_0", "mlx5_1"]
    );
}

#[test]
fn a_registrations_errno_ranks_its_causes() {
    for (error, first_suspect, resets) in [
        ("Bad address", "GPU memory", false),
        ("Cannot allocate memory", "ulimit -l", true),
        ("Resource temporarily unavailable", "Firmware", true),
        ("Operation not permitted", "ulimit -l", false),
    ] {
        let finding = explain(ucx_registration(error)).findings.remove(0);
        assert!(finding.suspects[0].contains(first_suspect), "{finding:?}");
        assert_eq!(
            finding.next.iter().any(|next| next.contains("mkey fill")),
            resets,
            "{finding:?}"
        );
    }
}

#[test]
fn the_layers_and_ranks_of_a_job_give_one_finding() {
    let upper = |device| {
        format!(
            "[1700000000.000002] [n1:7:0] ucp_mm.c:70 UCX  ERROR failed to register address 0x7f00 (cuda) length 8192 on md[4]={device}: Input/output error\n"
        )
    };
    let text = ["mlx5_0", "mlx5_1"]
        .map(|device| ucx_registration("Bad address") + &upper(device))
        .concat();
    let mentions = ["register GPU memory: EFAULT", "same shows on mlx5_1"];
    assert_explains(&text, &["error mkey.registration-failed mlx5_0"], &mentions);

    let nccl = |status, vendor| {
        format!(
            "NCCL WARN NET/IB : Got completion with error {status}, opcode 0, len 0, vendor err {vendor}\n"
        )
    };
    assert_explains(
        &(nccl(5, 249) + &nccl(12, 129)),
        &["error cqe.error -"],
        &["RETRY_EXC_ERR", "flushed"],
    );
}

#[test]
fn an_applications_line_is_tied_to_the_kernels_only_where_that_explains_it() {
    let kernel = format!("[ 900.5] {MLX5} {KEYS_REFUSED}\n");
    let (limit, own) = ("error mkey.limit 0000:01:00.0", "error mkey.registration-failed -");
    let no_memory = ucx_registration("Cannot allocate memory");
    for text in [no_memory.clone() + &kernel, kernel.clone() + &no_memory] {
        assert_explains(&text, &[limit], &["UCX could not register memory: ENOMEM"]);
    }
    assert_explains(&(kernel.clone() + &ucx_registration("Bad address")), &[limit, own], &[]);
    assert_explains(&(kernel + &"\n".repeat(6000) + &no_memory), &[limit, own], &[]);

    let zeros = "00000000 00000000 00000000 00000000\n".repeat(3);
    let dump = format!(
        "mlx5: n1: got completion with error:\n{zeros}00000000 00008813 08000100 000001d2\n"
    );
    let perftest = |status| format!("{dump} Failed status {status}: wr_id 0 syndrom 0x88\n");
    assert_explains(&perftest(10), &["error cqe.error -"], &["RDMA_WRITE", "of perftest"]);
    assert_explains(&perftest(12), &["error cqe.error -"; 2], &[]);
}
