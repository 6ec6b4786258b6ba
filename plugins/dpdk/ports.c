/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * Keeping the wrappers in rte_eth_fp_ops. DPDK rewrites a port's entry when it starts or stops, and some drivers do
 * so at other times.
 *
 * The application may stop or close a port at any moment, from this process or from its primary, and DPDK has no lock
 * for that. So nothing here calls a driver or ethdev. The two tables are static and belong to this process, and whatever
 * they point to is read with `peek`.
 */

#include <stdlib.h>
#include <string.h>

#include "plugin.h"

#define QUEUES RTE_MAX_QUEUES_PER_PORT
/* No driver has a queue at this address. */
#define NO_QUEUE ((void *)&no_lane)

/* Every release has the pointer to a device's data among this many words at the start of the device. */
#define DEVICE_WORDS 16

/* The start of struct rte_eth_dev_data, which is internal. */
struct device_data {
	char name[RTE_ETH_NAME_MAX_LEN];
	void **queues[DIRECTIONS];
	uint16_t counts[DIRECTIONS];
};

/* One direction of a port. */
struct side {
	/* By queue, and never freed. */
	struct lane *lanes;
	unsigned int count;
	/* A thread has used a queue that is not among them. */
	bool is_stale;
	/* Whether the wrapper has ever been put there. */
	bool was_wrapped;
	/* One of its queues came after the limit, and has no node of its own. */
	bool is_past_limit;
	/* The session has been told the device of each of its nodes. That takes long, and so waits until the wrappers are in. */
	bool is_described;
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
static struct side sides[DIRECTIONS][PORTS];
/* For a queue that has no node of its own. */
static struct lane others[DIRECTIONS];
static char device_names[PORTS][RTE_ETH_NAME_MAX_LEN];

static void name_lane(struct lane *lane, int node)
{
	*lane = (struct lane){ .queue = NO_QUEUE, .cell = node * sizeof(struct pmuscope_cells), .next = lane, .node = node };
}

void ports_init(void)
{
	table = find_symbol(RTLD_DEFAULT, "rte_eth_fp_ops");
	devices = find_symbol(RTLD_DEFAULT, "rte_eth_devices");
	if (table && devices && symbol_size(table) % sizeof(*table) == 0)
		table_ports = symbol_size(table) / sizeof(*table);
	if (table_ports)
		device_size = symbol_size(devices) / table_ports;
	else
		note("link DPDK's ethdev library whole, and export its symbols", "no port is counted: ethdev is out of reach");
	for (enum direction direction = RX; direction < DIRECTIONS; direction++)
		name_lane(&others[direction], other_node(direction));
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

/*
 * Copies a port's table of queues and its device's name, which are found through the device's data. Returns the table's
 * length, or 0 if it cannot.
 */
static unsigned int read_queues(enum direction direction, unsigned int port, void *queues[QUEUES])
{
	void **address = LOAD((direction == RX ? &table[port].rxq : &table[port].txq)->data);
	void **words = (void **)(devices + port * device_size);
	struct device_data data;

	for (unsigned int word = 0; address && word < DEVICE_WORDS; word++) {
		if (peek(&data, LOAD(words[word]), sizeof(data)) && data.queues[direction] == address) {
			const unsigned int count = RTE_MIN(data.counts[direction], QUEUES);

			memcpy(device_names[port], data.name, sizeof(data.name) - 1);
			return peek(queues, address, count * sizeof(*queues)) ? count : 0;
		}
	}
	return 0;
}

/* Says whether it has found any queue. A lane's queue is only ever compared, so one that has been freed is harmless. */
static bool update_lanes(enum direction direction, unsigned int port)
{
	static void *queues[QUEUES];
	struct side *side = &sides[direction][port];
	const unsigned int count = read_queues(direction, port, queues);

	STORE(side->is_stale, false);
	side->is_described = false;
	side->is_past_limit = false;
	if (!side->lanes)
		side->lanes = map_zeros(QUEUES * sizeof(*side->lanes));
	for (unsigned int id = 0; side->lanes && id < QUEUES; id++) {
		void *queue = id < count ? queues[id] : NULL;

		while (queue && side->count <= id) {
			const int node = new_queue_node(names[direction], port, side->count);

			name_lane(&side->lanes[side->count], node < 0 ? others[direction].node : node);
			STORE(side->count, side->count + 1);
		}
		if (id < side->count)
			STORE(side->lanes[id].queue, queue ? queue : NO_QUEUE);
		if (queue && side->lanes[id].node == others[direction].node)
			side->is_past_limit = true;
	}
	return count > 0;
}

static void describe_lanes(enum direction direction, unsigned int port)
{
	struct side *side = &sides[direction][port];

	if (side->is_described)
		return;
	side->is_described = true;
	for (unsigned int id = 0; id < side->count; id++)
		if (side->lanes[id].node != others[direction].node)
			pmuscope_plugin_describe(session, side->lanes[id].node, device_names[port], direction == TX);
}

/* DPDK gives a stopped port one stand-in for both of its lists of callbacks. */
bool port_is_started(unsigned int port)
{
	return port < table_ports && ACQUIRE(table[port].rxq.clbk) != ACQUIRE(table[port].txq.clbk);
}

const char *port_device(unsigned int port)
{
	return sides[RX][port].was_wrapped ? device_names[port] : NULL;
}

static bool follow_side(enum direction direction, unsigned int port, bool is_wanted, bool is_announced)
{
	burst_fn *place = direction == RX ? &table[port].rx_pkt_burst : &table[port].tx_pkt_burst;
	burst_fn found = ACQUIRE(*place), wrapper = wrappers[direction][port];
	burst_fn *devices_own = (burst_fn *)(devices + port * device_size);
	struct side *side = &sides[direction][port];

	if (found == wrapper && !is_wanted)
		__atomic_compare_exchange_n(place, &found, drivers[direction][port], false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
	if (!is_wanted || !found || !port_is_started(port) || found != ACQUIRE(*place))
		return false;
	if (found == wrapper) {
		if (LOAD(side->is_stale) && !update_lanes(direction, port) && port_is_started(port))
			note_for_epoch("leave the application two free descriptors",
				       "the queues of port %u cannot be read, so they share rx.other and tx.other", port);
		return false;
	}
	/* The replacement may call the wrapper that it has replaced, which must then not call the replacement. */
	if (side->was_wrapped && found != LOAD(devices_own[direction]) && found != drivers[direction][port]) {
		note_for_epoch("restart the port",
			       "something else has replaced a burst function of port %u, so packets may be missing", port);
		return false;
	}
	update_lanes(direction, port);
	side->was_wrapped = true;
	STORE(drivers[direction][port], found);
	if (!__atomic_compare_exchange_n(place, &found, wrapper, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
		return false;
	if (!is_announced)
		note_for_epoch("`pmuscope reset` starts whole totals",
			       "port %u got new burst functions unannounced, so its packets until that was noticed are missing",
			       port);
	return true;
}

bool ports_follow(bool is_wanted, bool is_announced)
{
	bool has_wrapped = false, is_past_limit = false;

	for (unsigned int port = 0; port < RTE_MIN(table_ports, (unsigned int)PORTS); port++) {
		for (enum direction direction = RX; direction < DIRECTIONS; direction++) {
			has_wrapped |= follow_side(direction, port, is_wanted, is_announced);
			is_past_limit |= sides[direction][port].is_past_limit && port_is_started(port);
		}
	}
	for (unsigned int port = 0; port < PORTS; port++)
		for (enum direction direction = RX; direction < DIRECTIONS; direction++)
			describe_lanes(direction, port);
	if (is_wanted && is_past_limit)
		queues_note_limit();
	for (unsigned int port = PORTS; is_wanted && port < table_ports; port++)
		if (port_is_started(port))
			note_for_epoch("use lower port numbers",
				       "ports from %d on are not counted, and are part of `app`", PORTS);
	return has_wrapped;
}
