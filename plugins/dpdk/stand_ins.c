/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* The functions of DPDK's that a preloaded plug-in stands in for, but for vhost's bursts. Each calls DPDK's own. */

#include <stdlib.h>

#include <rte_bus_vdev.h>
#include <rte_cryptodev.h>
#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_eventdev.h>
#include <rte_graph.h>
#include <rte_launch.h>
#include <rte_version.h>
#include <rte_vhost.h>
#include <rte_vhost_async.h>

#include "plugin.h"

/* Calls a function that changes devices or graphs. Updates wait meanwhile, and one is made straight after. */
#define REAL_CHANGE(...) \
	({ \
		const bool is_followed = begin_change(); \
		const __auto_type result = REAL(__VA_ARGS__); \
		if (is_followed) \
			end_change(); \
		result; \
	})
/* Calls a function that must not run beside a reading of a port's statistics. */
#define REAL_PORT_CALL(...) \
	({ \
		const bool is_held = begin_port_call(); \
		const int result = REAL(-ENOSYS, __VA_ARGS__); \
		if (is_held) \
			end_port_call(); \
		result; \
	})

/* A graph has been created since the last launch. */
static bool has_new_graph;

/* Before DPDK pins this thread, so that the control thread may use any of the process's CPUs. */
STAND_IN int rte_eal_init(int argc, char **argv)
{
	bool is_followed;
	int result;

	attach(argc, argv);
	is_followed = begin_change();
	result = REAL(-1, rte_eal_init, argc, argv);
	if (result >= 0)
		set_eal_running(true);
	if (is_followed)
		end_change();
	return result;
}

STAND_IN int rte_eal_cleanup(void)
{
	bool is_held;

	losses_read_all();
	look_for_rings_too();
	/* This waits for a reading that is under way, and no other starts once the plug-in has detached. */
	is_held = begin_port_call();
	detach();
	if (is_held)
		end_port_call();
	return REAL(-ENOSYS, rte_eal_cleanup);
}

/* ---- Devices that start ---- */

STAND_IN int rte_eth_dev_start(uint16_t port)
{
	const bool is_followed = begin_change();
	const int result = REAL_PORT_CALL(rte_eth_dev_start, port);

	if (is_followed)
		end_change();
	losses_read(port, HAS_STARTED);
	return result;
}

STAND_IN int rte_event_dev_start(uint8_t device)
{
	return REAL_CHANGE(-ENOSYS, rte_event_dev_start, device);
}

STAND_IN int rte_cryptodev_start(uint8_t device)
{
	return REAL_CHANGE(-ENOSYS, rte_cryptodev_start, device);
}

/* ---- Calls that end a port's statistics, before which those are read for the last time ---- */

STAND_IN int rte_eth_dev_stop(uint16_t port)
{
	losses_read(port, WILL_END);
	return REAL_PORT_CALL(rte_eth_dev_stop, port);
}

STAND_IN int rte_eth_dev_close(uint16_t port)
{
	losses_read(port, WILL_END);
	return REAL_PORT_CALL(rte_eth_dev_close, port);
}

STAND_IN int rte_eth_dev_reset(uint16_t port)
{
	losses_read(port, WILL_END);
	return REAL_PORT_CALL(rte_eth_dev_reset, port);
}

STAND_IN int rte_dev_remove(struct rte_device *device)
{
	losses_read_all();
	return REAL_PORT_CALL(rte_dev_remove, device);
}

STAND_IN int rte_eal_hotplug_remove(const char *bus, const char *device)
{
	losses_read_all();
	return REAL_PORT_CALL(rte_eal_hotplug_remove, bus, device);
}

STAND_IN int rte_vdev_uninit(const char *name)
{
	losses_read_all();
	return REAL_PORT_CALL(rte_vdev_uninit, name);
}

STAND_IN int rte_eth_stats_reset(uint16_t port)
{
	int result;

	losses_read(port, WILL_END);
	result = REAL_PORT_CALL(rte_eth_stats_reset, port);
	losses_read(port, WAS_RESET);
	return result;
}

STAND_IN int rte_eth_xstats_reset(uint16_t port)
{
	int result;

	losses_read(port, WILL_END);
	result = REAL_PORT_CALL(rte_eth_xstats_reset, port);
	losses_read(port, WAS_RESET);
	return result;
}

/* ---- Calls that read the same counters, or may replace a started port's queues ---- */

STAND_IN int rte_eth_stats_get(uint16_t port, struct rte_eth_stats *stats)
{
	const int result = REAL_PORT_CALL(rte_eth_stats_get, port, stats);

	if (result == 0)
		losses_seen(port, stats);
	return result;
}

STAND_IN int rte_eth_xstats_get(uint16_t port, struct rte_eth_xstat *stats, unsigned int count)
{
	return REAL_PORT_CALL(rte_eth_xstats_get, port, stats, count);
}

STAND_IN int rte_eth_xstats_get_by_id(uint16_t port, const uint64_t *ids, uint64_t *values, unsigned int count)
{
	return REAL_PORT_CALL(rte_eth_xstats_get_by_id, port, ids, values, count);
}

STAND_IN int rte_eth_rx_queue_setup(uint16_t port, uint16_t queue, uint16_t size, unsigned int socket,
				    const struct rte_eth_rxconf *conf, struct rte_mempool *pool)
{
	return REAL_PORT_CALL(rte_eth_rx_queue_setup, port, queue, size, socket, conf, pool);
}

STAND_IN int rte_eth_tx_queue_setup(uint16_t port, uint16_t queue, uint16_t size, unsigned int socket,
				    const struct rte_eth_txconf *conf)
{
	return REAL_PORT_CALL(rte_eth_tx_queue_setup, port, queue, size, socket, conf);
}

STAND_IN int rte_eth_dev_set_mtu(uint16_t port, uint16_t mtu)
{
	return REAL_PORT_CALL(rte_eth_dev_set_mtu, port, mtu);
}

/* ---- Vhost, whose burst functions are in calls.c ---- */

/* An application asks this of each new device, whose number an earlier device may have had. */
STAND_IN int rte_vhost_get_ifname(int device, char *name, size_t size)
{
	const int result = REAL(-1, rte_vhost_get_ifname, device, name, size);

	if (result == 0 && size > 0 && is_attached())
		label_vhost(device, name);
	return result;
}

STAND_IN int rte_vhost_async_channel_register(int device, uint16_t queue)
{
	if (is_attached())
		note("place nodes around those calls", "vhost's asynchronous calls are not counted, and are part of `app`");
	return REAL(-1, rte_vhost_async_channel_register, device, queue);
}

/* ---- Graphs. An application may set a node's function between creating a graph and walking it. ---- */

STAND_IN rte_graph_t rte_graph_create(const char *name, struct rte_graph_param *parameters)
{
	STORE(has_new_graph, true);
	return REAL_CHANGE(RTE_GRAPH_ID_INVALID, rte_graph_create, name, parameters);
}

#if RTE_VERSION >= RTE_VERSION_NUM(23, 7, 0, 0)
STAND_IN rte_graph_t rte_graph_clone(rte_graph_t id, const char *name, struct rte_graph_param *parameters)
{
	STORE(has_new_graph, true);
	return REAL_CHANGE(RTE_GRAPH_ID_INVALID, rte_graph_clone, id, name, parameters);
}
#endif

/* No graph is touched meanwhile. */
STAND_IN int rte_graph_destroy(rte_graph_t id)
{
	return REAL_CHANGE(-ENOSYS, rte_graph_destroy, id);
}

/* A worker of grout's calls this just before it walks a new graph. */
STAND_IN struct rte_graph_cluster_stats *rte_graph_cluster_stats_create(const struct rte_graph_cluster_stats_param *wanted)
{
	look_again();
	return REAL(NULL, rte_graph_cluster_stats_create, wanted);
}

/* ---- Lcores ---- */

struct launch {
	lcore_function_t *function;
	void *argument;
};

static void look_for_new_graphs(void)
{
	if (__atomic_exchange_n(&has_new_graph, false, __ATOMIC_RELAXED))
		look_again();
}

static int run_and_rest(void *address)
{
	const struct launch launch = *(struct launch *)address;
	int result;

	free(address);
	result = launch.function(launch.argument);
	worker_rest();
	return result;
}

/* An lcore sleeps between two launches, which is not the application's work. The caller has left any loop of its own. */
STAND_IN int rte_eal_remote_launch(lcore_function_t *function, void *argument, unsigned int lcore)
{
	struct launch *launch = is_attached() ? malloc(sizeof(*launch)) : NULL;
	int result;

	if (launch)
		*launch = (struct launch){ function, argument };
	worker_rest();
	if (lcores_launching(lcore))
		look_for_rings_too();
	look_for_new_graphs();
	result = REAL(-ENOSYS, rte_eal_remote_launch, launch ? run_and_rest : function, launch ? launch : argument, lcore);
	if (result == -EBUSY)
		free(launch);
	return result;
}

/* This may run the function on the main lcore too, even if there is no other. */
STAND_IN int rte_eal_mp_remote_launch(lcore_function_t *function, void *argument, enum rte_rmt_call_main_t call_main)
{
	int result;

	look_for_new_graphs();
	result = REAL(-ENOSYS, rte_eal_mp_remote_launch, function, argument, call_main);
	worker_rest();
	return result;
}
