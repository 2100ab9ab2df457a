/* Registers COUNT memory regions on the first RDMA device, an mthca, and keeps them until it is killed. */
#include <err.h>
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Room for any answer, with the driver's own part of it. */
static uint32_t answer[16];
static char page[4096] __attribute__((aligned(4096)));

static void command(int device, uint32_t verb, const void *request, size_t bytes)
{
	/* The driver's own part of the request stays zero. */
	struct {
		struct ib_uverbs_cmd_hdr header;
		char request[64];
	} message = { { verb, sizeof message / 4, sizeof answer / 4 } };

	memcpy(message.request, request, bytes);
	if (write(device, &message, sizeof message) < 0)
		err(1, "verb %u", verb);
}

int main(int argc, char **argv)
{
	struct ib_uverbs_get_context context = { .response = (uintptr_t)answer };
	struct ib_uverbs_alloc_pd pd = { .response = (uintptr_t)answer };
	struct ib_uverbs_reg_mr region = { .response = (uintptr_t)answer, .length = sizeof page };
	int device = open("/dev/infiniband/uverbs0", O_RDWR);

	if (argc != 2 || device < 0)
		errx(2, "usage: hold-regions COUNT, with ib_uverbs loaded");
	command(device, IB_USER_VERBS_CMD_GET_CONTEXT, &context, sizeof context);
	command(device, IB_USER_VERBS_CMD_ALLOC_PD, &pd, sizeof pd);
	region.pd_handle = answer[0];
	region.start = region.hca_va = (uintptr_t)page;
	for (int left = atoi(argv[1]); left > 0; left--)
		command(device, IB_USER_VERBS_CMD_REG_MR, &region, sizeof region);
	puts("held");
	fflush(stdout);
	return pause();
}
