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
	/* Whether the wrapper has ever been put there. */
	bool was_wrapped;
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
/* DPDK's record of each device, which is internal. Every release starts it with the two burst functions. */
static char *devices;
static size_t device_size;
static __typeof__(&rte_eth_dev_is_valid_port) is_valid_port;
static __typeof__(&rte_eth_dev_info_get) get_info;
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
	devices = find_symbol("rte_eth_devices");
	is_valid_port = FIND(rte_eth_dev_is_valid_port);
	get_info = FIND(rte_eth_dev_info_get);
	if (table && devices && is_valid_port && get_info && symbol_size(table) % sizeof(*table) == 0)
		table_ports = symbol_size(table) / sizeof(*table);
	if (table_ports)
		device_size = symbol_size(devices) / table_ports;
	else
		note("link DPDK's ethdev library whole, and export its symbols", "no port is counted: ethdev is out of reach");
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

/* It fails if the port has gone. */
static bool update_lanes(enum direction direction, unsigned int port)
{
	void **queues = (direction == RX ? &table[port].rxq : &table[port].txq)->data;
	struct side *side = &sides[direction][port];
	struct rte_eth_dev_info info;
	unsigned int count;

	if (!is_valid_port(port) || get_info(port, &info) != 0)
		return false;
	count = !queues ? 0 : direction == RX ? info.nb_rx_queues : info.nb_tx_queues;
	STORE(side->is_stale, false);
	if (!side->lanes)
		side->lanes = calloc(QUEUES, sizeof(*side->lanes));
	for (unsigned int id = 0; side->lanes && id < QUEUES; id++) {
		void *queue = id < count ? LOAD(queues[id]) : NULL;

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
	return true;
}

/* DPDK gives a stopped port one stand-in for both of its lists of callbacks. */
static bool is_started(unsigned int port)
{
	return ACQUIRE(table[port].rxq.clbk) != ACQUIRE(table[port].txq.clbk);
}

static void follow_side(enum direction direction, unsigned int port, bool is_wanted, bool is_announced)
{
	burst_fn *place = direction == RX ? &table[port].rx_pkt_burst : &table[port].tx_pkt_burst;
	burst_fn found = ACQUIRE(*place), wrapper = wrappers[direction][port];
	burst_fn *devices_own = (burst_fn *)(devices + port * device_size);
	struct side *side = &sides[direction][port];

	if (found == wrapper && !is_wanted)
		__atomic_compare_exchange_n(place, &found, drivers[direction][port], false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
	if (!is_wanted || !found || !is_started(port))
		return;
	if (found == wrapper) {
		if (LOAD(side->is_stale))
			update_lanes(direction, port);
		return;
	}
	/* It may call the wrapper that it has replaced, which must then not call it. */
	if (side->was_wrapped && found != LOAD(devices_own[direction]) && found != drivers[direction][port]) {
		note("restart the port", "something else has replaced a burst function of port %u, so packets may be missing",
		     port);
		return;
	}
	if (!update_lanes(direction, port))
		return;
	side->was_wrapped = true;
	STORE(drivers[direction][port], found);
	if (__atomic_compare_exchange_n(place, &found, wrapper, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED) && !is_announced)
		note("`pmuscope reset` starts whole totals",
		     "port %u got new burst functions unannounced, so its packets until that was noticed are missing", port);
}

/* `is_announced`: a change needs no note, as it has only just been made or a note covers it. */
void ports_follow(bool is_wanted, bool is_announced)
{
	for (unsigned int port = 0; port < RTE_MIN(table_ports, (unsigned int)PORTS); port++) {
		follow_side(RX, port, is_wanted, is_announced);
		follow_side(TX, port, is_wanted, is_announced);
	}
	for (unsigned int port = PORTS; is_wanted && is_announced && port < table_ports; port++)
		if (is_started(port))
			note("use lower port numbers", "ports from %d on are not counted, and are part of `app`", PORTS);
}
