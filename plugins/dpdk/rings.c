/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * How full the rings and the mempools are. Each is a memzone, and is found by a walk over those.
 *
 * The walk holds a lock that other processes share, so the list stays as it is while there is a secondary, for the reason
 * that graphs.c gives. Anything on the list may have been freed, and so is read with `peek` and known by its name.
 */

#include <string.h>

#include <rte_mempool.h>
#include <rte_memzone.h>
#include <rte_ring.h>

#include "plugin.h"

/* These rings hold the free entries of a mempool or of a hash table, and are no queues. */
#define POOL_RING RTE_RING_MZ_PREFIX RTE_MEMPOOL_MZ_PREFIX
#define HASH_RING RTE_RING_MZ_PREFIX "HT_"

struct zone {
	enum pmuscope_resource_kind kind;
	const void *address;
	char name[RTE_MEMZONE_NAMESIZE];
};

/* Whether a thread may be taking its packets from a ring. Until a walk has shown otherwise, it may. */
bool may_have_rings = true;

static __typeof__(&rte_memzone_walk) walk_memzones;
static struct zone zones[MAX_RINGS];
static unsigned int zone_count;

/* What a walk has found, beside the zones. */
struct walk {
	bool has_rings, has_too_many;
};

void rings_init(void)
{
	walk_memzones = FIND(rte_memzone_walk);
}

static bool starts_with(const char *name, const char *prefix)
{
	return strncmp(name, prefix, strlen(prefix)) == 0;
}

static void add_zone(const struct rte_memzone *memzone, void *argument)
{
	const bool is_ring = starts_with(memzone->name, RTE_RING_MZ_PREFIX);
	const char *name = memzone->name + strlen(is_ring ? RTE_RING_MZ_PREFIX : RTE_MEMPOOL_MZ_PREFIX);
	struct walk *walk = argument;

	if (is_ring && (starts_with(memzone->name, POOL_RING) || starts_with(memzone->name, HASH_RING)))
		return;
	/* The memzones that hold a mempool's objects have the same prefix, and do not start with their own name. */
	if (!is_ring && (!starts_with(memzone->name, RTE_MEMPOOL_MZ_PREFIX) || memzone->socket_id >= RTE_MAX_NUMA_NODES ||
			 memzone->len < sizeof(struct rte_mempool) || strcmp(memzone->addr, name) != 0))
		return;
	walk->has_rings |= is_ring;
	if (zone_count == MAX_RINGS) {
		walk->has_too_many = true;
		return;
	}
	zones[zone_count] = (struct zone){ is_ring ? PMUSCOPE_RING : PMUSCOPE_POOL, memzone->addr, "" };
	strcpy(zones[zone_count++].name, name);
}

void rings_follow(void)
{
	struct walk walk = { 0 };

	if (!walk_memzones || eal_is_shared()) {
		STORE(may_have_rings, true);
		if (zone_count == 0)
			note_for_epoch("look at the primary, and start counting there before a secondary attaches",
				       "rings and mempools are not shown, as another process shares them");
		return;
	}
	zone_count = 0;
	walk_memzones(add_zone, &walk);
	/* The workers read this, so its cache line is left alone. */
	if (may_have_rings != walk.has_rings)
		STORE(may_have_rings, walk.has_rings);
	if (walk.has_too_many)
		note_for_epoch("use fewer of them", "rings and mempools past the first %d are not shown", MAX_RINGS);
}

/* The two tails are copied a moment apart, so the consumer's may seem to be ahead. */
static uint32_t entries_in(const struct rte_ring *copy)
{
	const int32_t entries = copy->prod.tail - copy->cons.tail;

	return entries < 0 ? 0 : RTE_MIN((uint32_t)entries, copy->capacity);
}

/* This and `read_pool` say whether the zone still holds what it did. */
static bool read_ring(const struct zone *zone, struct pmuscope_resource *resource)
{
	struct rte_ring ring;

	if (!peek(&ring, zone->address, sizeof(ring)) || strncmp(ring.name, zone->name, sizeof(ring.name)) != 0)
		return false;
	resource->values[0] = entries_in(&ring);
	resource->values[1] = ring.capacity;
	return true;
}

/* The free objects in the lcores' caches. */
static uint64_t objects_in_caches(const struct rte_mempool *copy)
{
	struct iovec parts[RTE_MAX_LCORE];
	uint32_t lengths[RTE_MAX_LCORE];
	uint64_t objects = 0;

	if (copy->cache_size == 0)
		return 0;
	for (unsigned int lcore = 0; lcore < RTE_MAX_LCORE; lcore++)
		parts[lcore] = (struct iovec){ &copy->local_cache[lcore].len, sizeof(*lengths) };
	if (!peek_parts(lengths, parts, RTE_MAX_LCORE))
		return 0;
	for (unsigned int lcore = 0; lcore < RTE_MAX_LCORE; lcore++)
		objects += lengths[lcore];
	return objects;
}

static bool read_pool(const struct zone *zone, struct pmuscope_resource *resource)
{
	struct rte_mempool pool;
	struct rte_ring ring;
	uint64_t free_objects;

	if (!peek(&pool, zone->address, sizeof(pool)) || strncmp(pool.name, zone->name, sizeof(pool.name)) != 0 ||
	    pool.populated_size == 0)
		return false;
	if (!peek(&ring, pool.pool_data, sizeof(ring)) || !starts_with(ring.name, RTE_MEMPOOL_MZ_PREFIX) ||
	    ring.capacity < pool.size) {
		resource->reason = "the mempool keeps its free objects in no ring, and only its driver can count them";
		resource->fix = "ask DPDK's telemetry for /mempool/info";
		return true;
	}
	free_objects = entries_in(&ring) + objects_in_caches(&pool);
	resource->values[0] = pool.populated_size - RTE_MIN(free_objects, (uint64_t)pool.populated_size);
	resource->values[1] = pool.populated_size;
	return true;
}

unsigned int rings_list(struct pmuscope_resource *resources)
{
	unsigned int count = 0;

	for (const struct zone *zone = zones; zone < zones + zone_count; zone++) {
		resources[count] = (struct pmuscope_resource){ .kind = zone->kind, .name = zone->name };
		if (zone->kind == PMUSCOPE_RING ? read_ring(zone, &resources[count]) : read_pool(zone, &resources[count]))
			count++;
	}
	return count;
}
