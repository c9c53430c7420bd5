/*
 * usage: peer reserved|transparent HEAP_MIB RULES PACKETS [FLOWS]
 *
 * The first two give the kind of huge pages to try first, and how much of them.
 *
 * It builds its tables, and prints a line of JSON about them. Then each line of input, "FIRST COUNT PASSES", times that
 * many passes over those packets, and is answered by a line of JSON. So its rounds can alternate with Weir's.
 *
 * The clock is the thread's processor time. It covers rte_acl_classify on keys and pointers that lie ready in memory.
 * With FLOWS it also covers each packet's hash and bulk look-up, and on a miss one deletion and one insertion.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rte_malloc.h>
#include <rte_version.h>

#include "peer.h"

/* The packets on which rte_acl's settings are tried. */
#define SAMPLE 131072

static struct traffic read_traffic(const char *path)
{
	struct traffic traffic;
	traffic.packets = read_records(path, sizeof(struct packet), &traffic.count);
	traffic.pointers = allocate(traffic.count, sizeof *traffic.pointers);
	traffic.rules = allocate(traffic.count, sizeof *traffic.rules);
	for (size_t at = 0; at < traffic.count; at++)
		traffic.pointers[at] = (const uint8_t *)&traffic.packets[at];
	return traffic;
}

/* As `checksum` in crates/contest/src/work.rs. */
static uint64_t checksum(struct traffic traffic)
{
	uint64_t sum = 0;
	for (size_t at = 0; at < traffic.count; at++)
		sum = sum * 0x100000001b3 + traffic.rules[at];
	return sum;
}

static void time_round(const struct acl *acl, struct flows *flows, struct traffic traffic, size_t passes)
{
	size_t found = 0, step = RTE_MAX(acl->burst, (uint32_t)RTE_HASH_LOOKUP_BULK_MAX);
	double start = thread_ns();
	for (size_t pass = 0; pass < passes; pass++) {
		for (size_t first = 0; first < traffic.count; first += step) {
			struct traffic burst = part(traffic, first, step);
			classify(acl, burst);
			if (flows->hash)
				found += track(flows, burst.packets, burst.count);
		}
	}
	double ns = (thread_ns() - start) / passes / traffic.count;
	printf("{\"ns_per_packet\":%.3f,\"checksum\":%" PRIu64 ",\"flows_found\":%zu}\n", ns, checksum(traffic), found);
}

int main(int argc, char **argv)
{
	if (argc < 5 || argc > 6 || atol(argv[2]) <= 0)
		fail("usage: %s reserved|transparent HEAP_MIB RULES PACKETS [FLOWS]", argv[0]);
	setlinebuf(stdout);
	const char *pages = start_dpdk(atol(argv[2]), strcmp(argv[1], "reserved") == 0);
	size_t count;
	const struct rule *rules = read_records(argv[3], sizeof *rules, &count);
	struct traffic traffic = read_traffic(argv[4]);
	struct acl acl = fastest_acl(rules, count, part(traffic, 0, SAMPLE));

	struct flows flows = { 0 };
	size_t before = heap_used();
	if (argc == 6) {
		struct packet *known = read_records(argv[5], sizeof *known, &count);
		flows = learn_flows(known, count);
		rte_free(known);
	}
	printf("{\"version\":\"%s\",\"pages\":\"%s\",\"code\":\"%s\",\"burst\":%" PRIu32 ",\"least_build_ms\":%.3f,"
	       "\"build_ms\":%.3f,\"acl_bytes\":%zu,\"flow_bytes\":%zu}\n",
	       rte_version(), pages, acl.code, acl.burst, acl.least_build_ns / 1e6, acl.build_ns / 1e6, acl.bytes,
	       heap_used() - before);

	size_t first, passes;
	while (scanf("%zu %zu %zu", &first, &count, &passes) == 3) {
		if (first >= traffic.count || count == 0 || count > traffic.count - first || passes == 0)
			fail("cannot make %zu passes over %zu packets from %zu", passes, count, first);
		time_round(&acl, &flows, part(traffic, first, count), passes);
	}
	if (!feof(stdin))
		fail("a line of input is not FIRST COUNT PASSES");
	return 0;
}
