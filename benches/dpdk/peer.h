/* The DPDK peer. crates/contest/src/dpdk writes its files, starts it and reads its answers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <rte_acl.h>
#include <rte_hash.h>

/* A record of the rules file, in the host's byte order. Earlier rules win. */
struct rule {
	uint32_t src, dst;
	uint16_t sport[2], dport[2];
	uint8_t src_length, dst_length, proto, proto_mask;
};

/* A record of the packets file and of the flows file, in network byte order: the input of rte_acl as it is. */
struct packet {
	uint8_t proto, unused[3];
	uint32_t src, dst;
	uint16_t sport, dport;
};

struct acl {
	struct rte_acl_ctx *context;
	const char *code;
	uint32_t burst;
	/* Of the quickest build, and of the build that is used. */
	double least_build_ns, build_ns;
	size_t bytes;
};

struct flows {
	struct rte_hash *hash;
	/* The keys by age, as a ring. */
	uint64_t *keys;
	size_t count, oldest;
};

/* Packets, with the pointer to each that rte_acl wants, and room for the number of each one's rule. */
struct traffic {
	const struct packet *packets;
	const uint8_t **pointers;
	uint32_t *rules;
	size_t count;
};

/* machine.c */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
double thread_ns(void);
/* Starts DPDK with that much memory, and returns the kind of its pages. */
const char *start_dpdk(size_t mib, bool may_reserve);
int heap_socket(void);
size_t heap_used(void);
void *allocate(size_t count, size_t size);
void *read_records(const char *path, size_t size, size_t *count);

/* acl.c */
struct acl fastest_acl(const struct rule *rules, size_t count, struct traffic sample);
void classify(const struct acl *acl, struct traffic traffic);

/* flows.c */
struct flows learn_flows(const struct packet *known, size_t count);
/* Returns how many of the packets' flows were in the table. */
size_t track(struct flows *flows, const struct packet *packets, size_t count);

static inline struct traffic part(struct traffic all, size_t first, size_t most)
{
	return (struct traffic){ all.packets + first, all.pointers + first, all.rules + first,
				 RTE_MIN(most, all.count - first) };
}
