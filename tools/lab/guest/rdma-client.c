/*
 * A client of rdma-core's VFIO provider for mlx5, which shares no code with hcadiag.
 *
 *   rdma-client ADDRESS key       opens, registers and deregisters memory, closes
 *   rdma-client ADDRESS nop N     prints the seconds that N NOPs took
 *   rdma-client ADDRESS mkey N    prints the seconds that creating and destroying N keys took
 *   rdma-client ADDRESS hold N    the same, but all N are live before any is destroyed
 */
#include <endian.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* From mlx5_ifc.h, which rdma-core does not install. Positions count 32-bit words. */
enum {
	OP_CREATE_MKEY = 0x200,
	OP_NOP = 0x80d,
	CREATE_MKEY_IN_WORDS = 68,
	MKC = 4,
	MKC_ACCESS = MKC + 0,
	MKC_QPN = MKC + 1,
	MKC_PD = MKC + 3,
	MKC_LOCAL_READ_WRITE = 3 << 10,
};
#define MKC_ANY_QP 0xffffff00u
#define MKC_LENGTH64 0x80000000u

static void require(int ok, const char *call)
{
	if (!ok) {
		perror(call);
		exit(1);
	}
}

/* For the calls that return their error number. */
static void succeed(int error, const char *call)
{
	if (error)
		errno = error;
	require(!error, call);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = ibv_alloc_pd(context);

	require(pd != NULL, "ibv_alloc_pd");
	return pd;
}

static void register_memory(struct ibv_context *context)
{
	static _Alignas(4096) char buffer[4 * 4096];
	struct ibv_pd *pd = alloc_pd(context);
	struct ibv_mr *mr = ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE);

	require(mr != NULL, "ibv_reg_mr");
	printf("created key %#x\n", mr->lkey);
	succeed(ibv_dereg_mr(mr), "ibv_dereg_mr");
	printf("destroyed it\n");
	succeed(ibv_dealloc_pd(pd), "ibv_dealloc_pd");
}

static void time_nops(struct ibv_context *context, long count)
{
	uint32_t in[4] = { htobe32((uint32_t)OP_NOP << 16) }, out[4];
	double start = now();

	while (count-- > 0) {
		succeed(mlx5dv_devx_general_cmd(context, in, sizeof(in), out, sizeof(out)), "NOP");
		succeed(be32toh(out[0]) >> 24 ? EIO : 0, "status of NOP");
	}
	printf("%f\n", now() - start);
}

/* Keys without a translation list: ibv_reg_mr would also map memory, which is not the same work. */
static void time_keys(struct ibv_context *context, long rounds, long live)
{
	struct mlx5dv_devx_obj **keys = calloc(live, sizeof(*keys));
	struct ibv_pd *pd = alloc_pd(context);
	struct mlx5dv_pd number = {};
	struct mlx5dv_obj object = { .pd = { .in = pd, .out = &number } };
	uint32_t in[CREATE_MKEY_IN_WORDS] = { htobe32(OP_CREATE_MKEY << 16) }, out[4];

	require(keys != NULL, "calloc");
	succeed(mlx5dv_init_obj(&object, MLX5DV_OBJ_PD), "mlx5dv_init_obj");
	in[MKC_ACCESS] = htobe32(MKC_LOCAL_READ_WRITE);
	in[MKC_QPN] = htobe32(MKC_ANY_QP);
	in[MKC_PD] = htobe32(MKC_LENGTH64 | number.pdn);

	double start = now();
	while (rounds-- > 0) {
		for (long i = 0; i < live; i++) {
			keys[i] = mlx5dv_devx_obj_create(context, in, sizeof(in), out, sizeof(out));
			require(keys[i] != NULL, "CREATE_MKEY");
			succeed(be32toh(out[0]) >> 24 ? EIO : 0, "status of CREATE_MKEY");
		}
		for (long i = 0; i < live; i++)
			succeed(mlx5dv_devx_obj_destroy(keys[i]), "DESTROY_MKEY");
	}
	printf("%f\n", now() - start);
	free(keys);
	succeed(ibv_dealloc_pd(pd), "ibv_dealloc_pd");
}

int main(int argc, char **argv)
{
	const char *mode = argc > 2 ? argv[2] : "";
	long count = argc == 4 ? atol(argv[3]) : 0;
	int counted = !strcmp(mode, "nop") || !strcmp(mode, "mkey") || !strcmp(mode, "hold");

	if (counted ? count < 1 : argc != 3 || strcmp(mode, "key")) {
		fprintf(stderr, "usage: rdma-client ADDRESS key | nop N | mkey N | hold N\n");
		return 2;
	}

	struct mlx5dv_vfio_context_attr attributes = { .pci_name = argv[1] };
	struct ibv_device **devices = mlx5dv_get_vfio_device_list(&attributes);
	require(devices != NULL, "mlx5dv_get_vfio_device_list");
	struct ibv_context *context = ibv_open_device(devices[0]);
	require(context != NULL, "ibv_open_device");

	if (!strcmp(mode, "key"))
		register_memory(context);
	else if (!strcmp(mode, "nop"))
		time_nops(context, count);
	else if (!strcmp(mode, "mkey"))
		time_keys(context, count, 1);
	else
		time_keys(context, 1, count);

	succeed(ibv_close_device(context), "ibv_close_device");
	ibv_free_device_list(devices);
	return 0;
}
