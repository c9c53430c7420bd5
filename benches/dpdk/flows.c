/* rte_hash as a table of flows, keyed by their two addresses. A new flow takes the place of the oldest. */
#include <string.h>

#include <rte_errno.h>
#include <rte_hash_crc.h>

#include "peer.h"

#define BULK RTE_HASH_LOOKUP_BULK_MAX

static const void *key_of(const struct packet *packet)
{
	return &packet->src;
}

static uint64_t load(const void *key)
{
	uint64_t pair;
	memcpy(&pair, key, sizeof pair);
	return pair;
}

static hash_sig_t signature(const void *key)
{
	return rte_hash_crc_8byte(load(key), 0);
}

/* For keys of this length rte_hash would call memcmp. */
static int differ(const void *one, const void *other, size_t length __rte_unused)
{
	return load(one) != load(other);
}

static void add(struct flows *flows, const void *key, hash_sig_t own, size_t age)
{
	if (rte_hash_add_key_with_hash(flows->hash, key, own) < 0)
		fail("rte_hash has no room for a flow");
	flows->keys[age] = load(key);
}

struct flows learn_flows(const struct packet *known, size_t count)
{
	/* A cuckoo table slows down, and then refuses keys, as it nears its size. */
	struct rte_hash_parameters parameters = {
		.name = "flows",
		.entries = count + count / 4 + BULK,
		.key_len = sizeof(uint64_t),
		.hash_func = rte_hash_crc,
		.socket_id = heap_socket(),
	};
	struct flows flows = { rte_hash_create(&parameters), allocate(count, sizeof(uint64_t)), count, 0 };
	if (!flows.hash)
		fail("rte_hash_create: %s", rte_strerror(rte_errno));
	rte_hash_set_cmp_func(flows.hash, differ);
	for (size_t flow = 0; flow < count; flow++)
		add(&flows, key_of(&known[flow]), signature(key_of(&known[flow])), flow);
	return flows;
}

struct bulk {
	const void *keys[BULK];
	hash_sig_t signatures[BULK];
	int32_t positions[BULK];
	size_t count;
};

static void push(struct bulk *bulk, const void *key)
{
	bulk->keys[bulk->count] = key;
	bulk->signatures[bulk->count++] = signature(key);
}

static void look_up(const struct flows *flows, struct bulk *bulk)
{
	rte_hash_lookup_with_hash_bulk(flows->hash, bulk->keys, bulk->signatures, bulk->count, bulk->positions);
}

/* rte_hash deletes one key at a time. A bulk look-up first lets the cache misses of all of them overlap. */
static void forget_oldest(struct flows *flows, size_t count)
{
	struct bulk old;
	old.count = 0;
	for (size_t age = flows->oldest; old.count < count; age = age + 1 < flows->count ? age + 1 : 0)
		push(&old, &flows->keys[age]);
	look_up(flows, &old);
	for (size_t at = 0; at < count; at++)
		rte_hash_del_key_with_hash(flows->hash, old.keys[at], old.signatures[at]);
}

size_t track(struct flows *flows, const struct packet *packets, size_t count)
{
	size_t found = count;
	for (size_t first = 0; first < count; first += BULK) {
		struct bulk bulk;
		bulk.count = 0;
		while (bulk.count < BULK && first + bulk.count < count)
			push(&bulk, key_of(&packets[first + bulk.count]));
		look_up(flows, &bulk);
		size_t missed = 0;
		for (size_t at = 0; at < bulk.count; at++)
			missed += bulk.positions[at] < 0;
		if (missed == 0)
			continue;
		found -= missed;
		forget_oldest(flows, missed);
		for (size_t at = 0; at < bulk.count; at++) {
			if (bulk.positions[at] >= 0)
				continue;
			add(flows, bulk.keys[at], bulk.signatures[at], flows->oldest);
			flows->oldest = flows->oldest + 1 < flows->count ? flows->oldest + 1 : 0;
		}
	}
	return found;
}
