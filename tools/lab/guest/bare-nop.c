/*
 * The least that sends a NOP: it shows what QEMU and the model's server cost.
 *
 *   bare-nop ADDRESS GROUP N    prints the seconds that N NOPs took, polled one at a time
 *
 * It has no deadline and checks only the status, so it is for a model that is known to be sound.
 */
#include <endian.h>
#include <fcntl.h>
#include <linux/pci_regs.h>
#include <linux/vfio.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* From Linux's mlx5/device.h. Positions count 32-bit words. */
enum {
	SEGMENT_QUEUE_HIGH = 4,
	SEGMENT_QUEUE_LOW = 5,
	SEGMENT_DOORBELL = 6,
	SEGMENT_INITIALIZING = 127,
	ENTRY_TYPE = 0,
	ENTRY_INLEN = 1,
	ENTRY_IN = 4,
	ENTRY_OUT = 8,
	ENTRY_OUTLEN = 14,
	ENTRY_OWNER = 15,
	TYPE_PCI = 7,
	OP_ENABLE_HCA = 0x104,
	OP_DISABLE_HCA = 0x105,
	OP_NOP = 0x80d,
	PAGE = 4096,
	QUEUE_IOVA = 0x1000000,
};

static volatile uint32_t *segment, *entry;

static long require(long result, const char *call)
{
	if (result == -1) {
		perror(call);
		exit(1);
	}
	return result;
}

static void run(uint32_t opcode)
{
	entry[ENTRY_IN] = htobe32(opcode << 16);
	entry[ENTRY_OWNER] = htobe32(1);
	segment[SEGMENT_DOORBELL] = htobe32(1);
	while (entry[ENTRY_OWNER] & htobe32(1))
		;
	if (be32toh(entry[ENTRY_OWNER]) & 0xfe || be32toh(entry[ENTRY_OUT]) >> 24) {
		fprintf(stderr, "command %#x failed\n", opcode);
		exit(1);
	}
}

static void set_command(int device, uint16_t command)
{
	struct vfio_region_info config = { sizeof(config), .index = VFIO_PCI_CONFIG_REGION_INDEX };

	require(ioctl(device, VFIO_DEVICE_GET_REGION_INFO, &config), "config space");
	require(pwrite(device, &command, sizeof(command), config.offset + PCI_COMMAND), "COMMAND");
}

int main(int argc, char **argv)
{
	struct vfio_region_info bar = { sizeof(bar), .index = VFIO_PCI_BAR0_REGION_INDEX };
	struct vfio_iommu_type1_dma_map map = {
		sizeof(map), VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE, 0, QUEUE_IOVA, PAGE
	};
	struct timespec start, end;

	if (argc != 4) {
		fprintf(stderr, "usage: bare-nop ADDRESS GROUP N\n");
		return 2;
	}
	int container = require(open("/dev/vfio/vfio", O_RDWR), "container");
	int group = require(open(argv[2], O_RDWR), argv[2]);
	require(ioctl(group, VFIO_GROUP_SET_CONTAINER, &container), "set container");
	require(ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU), "set IOMMU");
	int device = require(ioctl(group, VFIO_GROUP_GET_DEVICE_FD, argv[1]), argv[1]);
	require(ioctl(device, VFIO_DEVICE_GET_REGION_INFO, &bar), "BAR0");
	set_command(device, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);

	int access = PROT_READ | PROT_WRITE;
	segment = (void *)require((long)mmap(0, PAGE, access, MAP_SHARED, device, bar.offset), "mmap");
	map.vaddr = require((long)mmap(0, PAGE, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), "mmap");
	require(ioctl(container, VFIO_IOMMU_MAP_DMA, &map), "map");
	entry = (void *)map.vaddr;
	entry[ENTRY_TYPE] = htobe32(TYPE_PCI << 24);
	entry[ENTRY_INLEN] = entry[ENTRY_OUTLEN] = htobe32(16);

	while (be32toh(segment[SEGMENT_INITIALIZING]) >> 31)
		;
	segment[SEGMENT_QUEUE_HIGH] = 0;
	segment[SEGMENT_QUEUE_LOW] = htobe32(QUEUE_IOVA);
	while (be32toh(segment[SEGMENT_INITIALIZING]) >> 31)
		;
	run(OP_ENABLE_HCA);
	clock_gettime(CLOCK_MONOTONIC, &start);
	for (long left = atol(argv[3]); left > 0; left--)
		run(OP_NOP);
	clock_gettime(CLOCK_MONOTONIC, &end);
	run(OP_DISABLE_HCA);
	set_command(device, PCI_COMMAND_MEMORY);
	printf("%f\n", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9);
	return 0;
}
