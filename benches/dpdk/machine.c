/* The clock, and DPDK's start on huge pages and without any device. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <rte_malloc.h>

#include "peer.h"

#define POOL "/proc/sys/vm/nr_hugepages"
#define POOL_FREE "/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"
#define HEAP "transparent"
#define HUGE_PAGE ((size_t)2 << 20)

static int socket_id;

void fail(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	exit(1);
}

double thread_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

/* The number after `label` on the first line that has one, or -1. */
static long read_number(const char *path, const char *label)
{
	long number = -1;
	char line[256];
	FILE *file = fopen(path, "r");
	if (!file)
		return -1;
	while (number < 0 && fgets(line, sizeof line, file))
		if (strncmp(line, label, strlen(label)) == 0)
			number = atol(line + strlen(label));
	fclose(file);
	return number;
}

static bool resize_pool(long pages)
{
	FILE *file = fopen(POOL, "w");
	if (!file)
		return false;
	fprintf(file, "%ld\n", pages);
	return fclose(file) == 0;
}

static bool start_eal(size_t mib, bool reserved)
{
	char cores[32], size[32];
	snprintf(cores, sizeof cores, "0@%d", sched_getcpu());
	snprintf(size, sizeof size, "%zu", mib);
	char *arguments[] = { "peer", "--no-pci", "--no-telemetry", "--iova-mode=va", "--log-level=error",
			      "--force-max-simd-bitwidth=512", "--lcores", cores, "-m", size,
			      reserved ? "--in-memory" : "--no-shconf", "--no-huge" };
	rte_openlog_stream(stderr);
	return rte_eal_init(RTE_DIM(arguments) - reserved, arguments) >= 0;
}

/* DPDK's own memory under --no-huge is shared, which most kernels keep on small pages. So it gets another heap. */
static const char *add_transparent_heap(size_t bytes)
{
	char *base = mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (base == MAP_FAILED)
		fail("cannot map %zu MiB: %s", bytes >> 20, strerror(errno));
	base = RTE_PTR_ALIGN_CEIL(base, HUGE_PAGE);
	madvise(base, bytes, MADV_HUGEPAGE);
	if (rte_malloc_heap_create(HEAP) || rte_malloc_heap_memory_add(HEAP, base, bytes, NULL, 0, HUGE_PAGE))
		fail("cannot add a heap: %s", rte_strerror(rte_errno));
	socket_id = rte_malloc_heap_get_socket(HEAP);
	return read_number("/proc/self/smaps_rollup", "AnonHugePages:") > 0 ? "transparent huge" : "small";
}

/*
 * The kernel's pool is larger only while DPDK starts, and signals wait until it is put back. The pages that DPDK has
 * taken by then are surplus, which the kernel frees however this process ends.
 */
const char *start_dpdk(size_t mib, bool may_reserve)
{
	sigset_t all, usual;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &usual);
	long pages = (mib + 1) / 2, before = read_number(POOL, "");
	bool grown = may_reserve && read_number(POOL_FREE, "") < pages && before >= 0 && resize_pool(before + pages);
	bool reserved = may_reserve && read_number(POOL_FREE, "") >= pages;
	bool started = start_eal(reserved ? (size_t)pages * 2 : 64, reserved);
	if (grown && !resize_pool(before))
		fail("cannot put %s back to %ld", POOL, before);
	sigprocmask(SIG_SETMASK, &usual, NULL);
	if (!started)
		fail("DPDK did not start: %s", rte_strerror(rte_errno));
	socket_id = rte_socket_id();
	return reserved ? "reserved huge" : add_transparent_heap(pages * HUGE_PAGE);
}

int heap_socket(void)
{
	return socket_id;
}

size_t heap_used(void)
{
	struct rte_malloc_socket_stats stats;
	if (rte_malloc_get_socket_stats(socket_id, &stats))
		fail("DPDK has no heap %d", socket_id);
	return stats.heap_allocsz_bytes;
}

void *allocate(size_t count, size_t size)
{
	void *memory = rte_calloc_socket(NULL, RTE_MAX(count, (size_t)1), size, RTE_CACHE_LINE_SIZE, socket_id);
	if (!memory)
		fail("DPDK's heap has no room for %zu items of %zu bytes", count, size);
	return memory;
}

void *read_records(const char *path, size_t size, size_t *count)
{
	FILE *file = fopen(path, "rb");
	long bytes = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
	if (bytes < 0)
		fail("%s: %s", path, strerror(errno));
	if (bytes == 0 || bytes % size != 0)
		fail("%s: its %ld bytes are not one or more records of %zu", path, bytes, size);
	*count = bytes / size;
	void *records = allocate(*count, size);
	rewind(file);
	if (fread(records, size, *count, file) != *count)
		fail("%s: cannot read it to the end", path);
	fclose(file);
	return records;
}
