/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * Keeping the wrappers in rte_eth_fp_ops. DPDK rewrites a port's entry when it starts or stops, and some drivers do
 * so at other times.
 */

#include <stdio.h>
#include <stdlib.h>

#include "plugin.h"

#define QUEUES RTE_MAX_QUEUES_PER_PORT
/* The rest of the session's nodes are left for graphs and for the application. */
#define MAX_QUEUE_NODES 768
/* No driver has a queue at this address. */
#define NO_QUEUE ((void *)&no_lane)

/* One direction of a port. */
struct side {
	/* By queue, and never freed. */
	struct lane *lanes;
	unsigned int count;
	/* A thread has used a queue that is not among them. */
	bool is_stale;
	/* What was in DPDK's table when the port was last found to be stopped. */
	burst_fn stopped;
	void **stopped_queues;
};

static uint16_t trial_driver(__rte_unused void *queue, __rte_unused struct rte_mbuf **packets, uint16_t count)
{
	return count;
}

burst_fn drivers[DIRECTIONS][PORTS + 1] = { { [TRIAL_PORT] = trial_driver }, { [TRIAL_PORT] = trial_driver } };
struct lane no_lane = { .queue = NO_QUEUE, .next = &no_lane };

static const char *const names[DIRECTIONS] = { "rx", "tx" };
static struct rte_eth_fp_ops *table;
static unsigned int table_ports;
static struct side sides[DIRECTIONS][PORTS];
/* For a queue that has no node of its own. */
static struct lane others[DIRECTIONS];
static unsigned int queue_nodes;

static void name_lane(struct lane *lane, int node)
{
	*lane = (struct lane){ .queue = NO_QUEUE, .cell = pmuscope_plugin_cell(node, false), .next = lane, .node = node };
}

bool ports_init(void)
{
	table = find_symbol("rte_eth_fp_ops");
	table_ports = table ? symbol_size(table) / sizeof(*table) : 0;
	for (enum direction direction = RX; direction < DIRECTIONS; direction++) {
		const int node = pmuscope_node(session, direction == RX ? "rx.other" : "tx.other");

		if (node < 0)
			return false;
		name_lane(&others[direction], node);
	}
	return true;
}

struct lane *find_lane(enum direction direction, unsigned int port, void *queue)
{
	struct side *side = &sides[direction][port];

	for (unsigned int id = 0, count = ACQUIRE(side->count); id < count; id++)
		if (ACQUIRE(side->lanes[id].queue) == queue)
			return &side->lanes[id];
	STORE(side->is_stale, true);
	return &others[direction];
}

static void update_lanes(enum direction direction, unsigned int port, void **queues)
{
	struct side *side = &sides[direction][port];

	STORE(side->is_stale, false);
	if (!side->lanes)
		side->lanes = calloc(QUEUES, sizeof(*side->lanes));
	for (unsigned int id = 0; side->lanes && id < QUEUES; id++) {
		void *queue = LOAD(queues[id]);

		while (queue && side->count <= id) {
			char name[32];
			int node = -1;

			snprintf(name, sizeof(name), "%s.%u.%u", names[direction], port, side->count);
			if (queue_nodes++ < MAX_QUEUE_NODES)
				node = pmuscope_node(session, name);
			if (node < 0)
				note("use fewer queues", "queues past the first %d share rx.other and tx.other", MAX_QUEUE_NODES);
			name_lane(&side->lanes[side->count], node < 0 ? others[direction].node : node);
			STORE(side->count, side->count + 1);
		}
		if (id < side->count)
			STORE(side->lanes[id].queue, queue ? queue : NO_QUEUE);
	}
}

/* DPDK gives a stopped port one stand-in for all its queues. */
static bool is_stopped(burst_fn driver, void **queues)
{
	return !driver || !queues || (LOAD(queues[0]) && LOAD(queues[0]) == LOAD(queues[QUEUES - 1]));
}

static void follow_side(enum direction direction, unsigned int port, bool is_wanted, bool is_announced)
{
	burst_fn *place = direction == RX ? &table[port].rx_pkt_burst : &table[port].tx_pkt_burst;
	burst_fn found = ACQUIRE(*place), wrapper = wrappers[direction][port];
	void **queues = LOAD((direction == RX ? &table[port].rxq : &table[port].txq)->data);
	struct side *side = &sides[direction][port];

	if (found == wrapper) {
		if (!is_wanted)
			__atomic_compare_exchange_n(place, &found, drivers[direction][port], false, __ATOMIC_RELEASE,
						    __ATOMIC_RELAXED);
		else if (LOAD(side->is_stale))
			update_lanes(direction, port, queues);
		return;
	}
	/* The queues are looked at only after a change, since DPDK unmaps them at its end. */
	if (!is_wanted || (!is_announced && found == side->stopped && queues == side->stopped_queues))
		return;
	if (is_stopped(found, queues)) {
		side->stopped = found;
		side->stopped_queues = queues;
		return;
	}
	side->stopped = NULL;
	update_lanes(direction, port, queues);
	STORE(drivers[direction][port], found);
	if (__atomic_compare_exchange_n(place, &found, wrapper, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED) && !is_announced)
		note("`pmuscope reset` starts whole totals",
		     "port %u got new burst functions unannounced, so its packets until that was noticed are missing", port);
}

/* `is_announced`: whatever has changed has only just done so. */
void ports_follow(bool is_wanted, bool is_announced)
{
	for (unsigned int port = 0; port < RTE_MIN(table_ports, (unsigned int)PORTS); port++) {
		follow_side(RX, port, is_wanted, is_announced);
		follow_side(TX, port, is_wanted, is_announced);
	}
	for (unsigned int port = PORTS; is_wanted && is_announced && port < table_ports; port++)
		if (!is_stopped(table[port].rx_pkt_burst, table[port].rxq.data))
			note("use lower port numbers", "ports from %d on are not counted, and are part of `app`", PORTS);
}
