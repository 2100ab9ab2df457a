/*
 * A kernel module that has the first RDMA device's driver post fast registrations, which no
 * program can. It does all as it is loaded, and fails to load if any step fails.
 */
#include <linux/delay.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

/* As in `hcadiag mkey fastreg`: two pages at this address, and a write across their boundary. */
#define PAGES 2
#define START_ADDRESS 0x10000000
#define WRITE_BYTES 64
#define ACCESS (IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE)

static int outcome = -ENODEV;

/* The port has no link, so the peer that this names is never reached. */
static int connect_qp(struct ib_qp *qp)
{
	static const int masks[] = {
		[IB_QPS_INIT] = IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS,
		[IB_QPS_RTR] = IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
			       IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER,
		[IB_QPS_RTS] = IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_SQ_PSN |
			       IB_QP_MAX_QP_RD_ATOMIC,
	};
	struct ib_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = ACCESS,
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .type = RDMA_AH_ATTR_TYPE_IB, .port_num = 1, .ib.dlid = 1 },
	};
	int err = 0;

	for (attr.qp_state = IB_QPS_INIT; !err && attr.qp_state <= IB_QPS_RTS; attr.qp_state++)
		err = ib_modify_qp(qp, &attr, IB_QP_STATE | masks[attr.qp_state]);
	return err;
}

/* Posts a chain. Each request's `wr_id` is the status with which it must complete. */
static int post(struct ib_qp *qp, const struct ib_send_wr *chain)
{
	int err = ib_post_send(qp, chain, NULL);

	for (; !err && chain; chain = chain->next) {
		struct ib_wc wc;
		int tries = 1000;

		while (ib_poll_cq(qp->send_cq, 1, &wc) < 1) {
			if (!--tries)
				return -ETIMEDOUT;
			msleep(10);
		}
		if (wc.status != chain->wr_id) {
			pr_err("request %d ended with status %d\n", chain->opcode, wc.status);
			err = -EIO;
		}
	}
	return err;
}

static int run_cycles(struct ib_qp *qp, struct ib_mr *mr, u64 source)
{
	struct ib_sge data = { source, WRITE_BYTES, qp->pd->local_dma_lkey };
	struct ib_rdma_wr write = {
		.wr = { .opcode = IB_WR_RDMA_WRITE, .sg_list = &data, .num_sge = 1 },
		.remote_addr = START_ADDRESS + PAGE_SIZE - WRITE_BYTES / 2,
		.rkey = mr->rkey,
	};
	struct ib_reg_wr reg = { .wr.opcode = IB_WR_REG_MR, .mr = mr, .key = mr->rkey, .access = ACCESS };
	struct ib_send_wr invalidate = { .opcode = IB_WR_LOCAL_INV, .ex.invalidate_rkey = mr->rkey };
	int err = connect_qp(qp) ?: post(qp, &reg.wr) ?: post(qp, &invalidate);

	/* The second cycle has a write, which finds no peer and so ends the queue pair. */
	reg.wr.next = &write.wr;
	write.wr.wr_id = IB_WC_RETRY_EXC_ERR;
	invalidate.wr_id = IB_WC_WR_FLUSH_ERR;
	return err ?: post(qp, &reg.wr) ?: post(qp, &invalidate);
}

static int with_pages(struct ib_qp *qp, struct ib_mr *mr)
{
	struct page *pages = alloc_pages(GFP_KERNEL, order_base_2(PAGES));
	struct scatterlist list;
	int err = -ENOMEM;

	if (!pages)
		return err;
	sg_init_one(&list, page_address(pages), PAGES * PAGE_SIZE);
	if (ib_dma_map_sg(qp->device, &list, 1, DMA_BIDIRECTIONAL)) {
		if (ib_map_mr_sg(mr, &list, 1, NULL, PAGE_SIZE) == 1) {
			mr->iova = START_ADDRESS;
			err = run_cycles(qp, mr, sg_dma_address(&list));
		}
		ib_dma_unmap_sg(qp->device, &list, 1, DMA_BIDIRECTIONAL);
	}
	__free_pages(pages, order_base_2(PAGES));
	return err;
}

static int with_queue_pair(struct ib_pd *pd, struct ib_cq *cq)
{
	struct ib_qp_init_attr attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 8, .max_send_sge = 1 },
		.sq_sig_type = IB_SIGNAL_ALL_WR,
		.qp_type = IB_QPT_RC,
	};
	struct ib_qp *qp = ib_create_qp(pd, &attr);
	struct ib_mr *mr;
	int err;

	if (IS_ERR(qp))
		return PTR_ERR(qp);
	mr = ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, PAGES);
	err = PTR_ERR_OR_ZERO(mr) ?: with_pages(qp, mr);
	if (!IS_ERR(mr))
		ib_dereg_mr(mr);
	ib_destroy_qp(qp);
	return err;
}

static int add_device(struct ib_device *device)
{
	struct ib_cq_init_attr attr = { .cqe = 8 };
	struct ib_pd *pd = ib_alloc_pd(device, 0);
	struct ib_cq *cq = ib_create_cq(device, NULL, NULL, NULL, &attr);

	outcome = PTR_ERR_OR_ZERO(pd) ?: PTR_ERR_OR_ZERO(cq) ?: with_queue_pair(pd, cq);
	if (!IS_ERR(cq))
		ib_destroy_cq(cq);
	if (!IS_ERR(pd))
		ib_dealloc_pd(pd);
	return 0;
}

static int start(void)
{
	static struct ib_client client = { .name = KBUILD_MODNAME, .add = add_device };
	int err = ib_register_client(&client);

	if (!err)
		ib_unregister_client(&client);
	return err ?: outcome;
}

/* The kernel's build would generate this. Without its versions the kernel is tainted, and goes on. */
struct module __this_module __section(".gnu.linkonce.this_module") = {
	.name = KBUILD_MODNAME,
	.init = start,
};
MODULE_LICENSE("Dual MIT/GPL");
