/*
 * Registers COUNT memory regions on an RDMA device, or as many as it takes, and keeps them until
 * it is killed.
 */
#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char page[4096] __attribute__((aligned(4096)));

static struct ibv_context *open_device(const char *name)
{
	for (struct ibv_device **device = ibv_get_device_list(NULL); device && *device; device++)
		if (!strcmp(ibv_get_device_name(*device), name))
			return ibv_open_device(*device);
	errno = ENODEV;
	return NULL;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: hold-regions DEVICE COUNT");
	struct ibv_context *context = open_device(argv[1]);
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	int wanted = atoi(argv[2]), held = 0;

	if (!pd)
		err(1, "%s", argv[1]);
	while (held < wanted && ibv_reg_mr(pd, page, sizeof page, IBV_ACCESS_LOCAL_WRITE))
		held++;
	printf("held %d: %s\n", held, held < wanted ? strerror(errno) : "all");
	fflush(stdout);
	return pause();
}
