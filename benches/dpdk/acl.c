/* rte_acl, with the build, the vector code and the burst size that are fastest on the packets at hand. */
#include <math.h>
#include <stdio.h>

#include <rte_errno.h>

#include "peer.h"

enum { PROTO, SRC, DST, SPORT, DPORT, FIELDS };

#define FIELD(index, kind, input, member) \
	{ .type = RTE_ACL_FIELD_TYPE_##kind, .size = sizeof(((struct packet *)0)->member), \
	  .field_index = index, .input_index = input, .offset = offsetof(struct packet, member) }

RTE_ACL_RULE_DEF(acl_rule, FIELDS);

static const struct {
	enum rte_acl_classify_alg id;
	const char *name;
} CODES[] = {
	{ RTE_ACL_CLASSIFY_AVX512X32, "AVX-512 x32" }, { RTE_ACL_CLASSIFY_AVX512X16, "AVX-512 x16" },
	{ RTE_ACL_CLASSIFY_AVX2, "AVX2" },	       { RTE_ACL_CLASSIFY_SSE, "SSE" },
	{ RTE_ACL_CLASSIFY_NEON, "NEON" },	       { RTE_ACL_CLASSIFY_SCALAR, "scalar" },
};
static const uint32_t BURSTS[] = { 32, 64, 128, 256 };
/* With no limit on its size, rte_acl builds quickly. With one, it takes longer to make as few tries as will fit. */
static const size_t SIZE_LIMITS[] = { 0, (size_t)1 << 30 };
#define TRIALS 5

void classify(const struct acl *acl, struct traffic traffic)
{
	for (size_t first = 0; first < traffic.count; first += acl->burst) {
		struct traffic burst = part(traffic, first, acl->burst);
		rte_acl_classify(acl->context, burst.pointers, burst.rules, burst.count, 1);
	}
}

/* The context is null if rte_acl refuses the rules. */
static struct acl build(const struct rule *rules, size_t count, size_t size_limit)
{
	char name[RTE_ACL_NAMESIZE];
	snprintf(name, sizeof name, "acl %zu", size_limit);
	struct rte_acl_param parameters = { name, heap_socket(), sizeof(struct acl_rule), count };
	struct acl acl = { .context = rte_acl_create(&parameters) };
	if (!acl.context)
		fail("rte_acl_create: %s", rte_strerror(rte_errno));
	for (size_t index = 0; index < count; index++) {
		const struct rule *own = &rules[index];
		struct acl_rule rule = {
			.data = { .category_mask = 1, .priority = count - index, .userdata = index + 1 },
			.field = {
				[PROTO] = { .value.u8 = own->proto, .mask_range.u8 = own->proto_mask },
				[SRC] = { .value.u32 = own->src, .mask_range.u32 = own->src_length },
				[DST] = { .value.u32 = own->dst, .mask_range.u32 = own->dst_length },
				[SPORT] = { .value.u16 = own->sport[0], .mask_range.u16 = own->sport[1] },
				[DPORT] = { .value.u16 = own->dport[0], .mask_range.u16 = own->dport[1] },
			},
		};
		if (rte_acl_add_rules(acl.context, (struct rte_acl_rule *)&rule, 1))
			fail("rte_acl refuses rule %zu", index + 1);
	}
	struct rte_acl_config config = {
		.num_categories = 1,
		.num_fields = FIELDS,
		.defs = { FIELD(PROTO, BITMASK, 0, proto), FIELD(SRC, MASK, 1, src), FIELD(DST, MASK, 2, dst),
			  FIELD(SPORT, RANGE, 3, sport), FIELD(DPORT, RANGE, 3, dport) },
		.max_size = size_limit,
	};
	size_t before = heap_used();
	double start = thread_ns();
	int error = rte_acl_build(acl.context, &config);
	acl.build_ns = thread_ns() - start;
	acl.bytes = heap_used() - before;
	if (error) {
		rte_acl_free(acl.context);
		acl.context = NULL;
	}
	return acl;
}

/* The settings take turns, so that a disturbance does not fall on all the trials of one. */
struct acl fastest_acl(const struct rule *rules, size_t count, struct traffic sample)
{
	struct acl builds[RTE_DIM(SIZE_LIMITS)], best = { 0 };
	size_t built = 0, best_code = 0;
	double best_ns = INFINITY, least_build_ns = INFINITY;
	for (size_t limit = 0; limit < RTE_DIM(SIZE_LIMITS); limit++) {
		builds[built] = build(rules, count, SIZE_LIMITS[limit]);
		if (builds[built].context)
			least_build_ns = fmin(least_build_ns, builds[built++].build_ns);
	}
	if (built == 0)
		fail("rte_acl cannot build these %zu rules", count);
	for (size_t turn = 0; turn < TRIALS * built * RTE_DIM(CODES); turn++) {
		struct acl acl = builds[turn / RTE_DIM(CODES) % built];
		size_t code = turn % RTE_DIM(CODES);
		if (rte_acl_set_ctx_classify(acl.context, CODES[code].id))
			continue;
		for (size_t burst = 0; burst < RTE_DIM(BURSTS); burst++) {
			acl.burst = BURSTS[burst];
			double start = thread_ns();
			classify(&acl, sample);
			double ns = thread_ns() - start;
			if (ns < best_ns)
				best = acl, best_code = code, best_ns = ns;
		}
	}
	rte_acl_set_ctx_classify(best.context, CODES[best_code].id);
	best.code = CODES[best_code].name;
	best.least_build_ns = least_build_ns;
	return best;
}
