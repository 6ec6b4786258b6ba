/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The front, libpmuscope-dpdk.so, is the file that `pmuscope run` preloads and that the EAL's -d names. The tables that a
 * plug-in patches change from one release of DPDK to the next, so the front loads the plug-in that was built for the
 * application's release. The front itself is built without DPDK's headers.
 *
 *   release.c  finds the application's release, and loads the plug-in for it
 *   forward.c  takes the place of a few of DPDK's functions, and passes each call on
 *   lookup.c   looks DPDK's symbols up
 *
 * This header has what the front and a plug-in know of each other.
 */

#ifndef FRONT_H
#define FRONT_H

/*
 * The functions of DPDK's that a plug-in may stand in for, by defining one of the same name. Each takes at most six
 * arguments, all of them integers or pointers. The number is what a call returns if the process has no such function.
 */
#define EACH_STAND_IN(X) \
	X(rte_eal_init, -1) \
	X(rte_eal_cleanup, -ENOSYS) \
	X(rte_eal_remote_launch, -ENOSYS) \
	X(rte_eal_mp_remote_launch, -ENOSYS) \
	X(rte_eth_dev_start, -ENOSYS) \
	X(rte_eth_dev_stop, -ENOSYS) \
	X(rte_eth_dev_close, -ENOSYS) \
	X(rte_eth_dev_reset, -ENOSYS) \
	X(rte_eth_dev_set_mtu, -ENOSYS) \
	X(rte_eth_rx_queue_setup, -ENOSYS) \
	X(rte_eth_tx_queue_setup, -ENOSYS) \
	X(rte_eth_stats_get, -ENOSYS) \
	X(rte_eth_stats_reset, -ENOSYS) \
	X(rte_eth_xstats_get, -ENOSYS) \
	X(rte_eth_xstats_get_by_id, -ENOSYS) \
	X(rte_eth_xstats_reset, -ENOSYS) \
	X(rte_dev_remove, -ENOSYS) \
	X(rte_eal_hotplug_remove, -ENOSYS) \
	X(rte_vdev_uninit, -ENOSYS) \
	X(rte_event_dev_start, -ENOSYS) \
	X(rte_cryptodev_start, -ENOSYS) \
	X(rte_graph_create, UINT16_MAX) \
	X(rte_graph_clone, UINT16_MAX) \
	X(rte_graph_destroy, -ENOSYS) \
	X(rte_graph_cluster_stats_create, 0) \
	X(rte_vhost_get_ifname, -1) \
	X(rte_vhost_async_channel_register, -1) \
	X(rte_vhost_dequeue_burst, 0) \
	X(rte_vhost_enqueue_burst, 0)

#define EXPORTED __attribute__((visibility("default")))

/* A plug-in from an earlier installation may meet a later front, so a change to this structure needs a new symbol. */
struct release_plugin {
	/* Returns the plug-in's stand-in for a function of DPDK's, or NULL if it has none. */
	void *(*find_stand_in)(const char *name);
	/* The front calls this from its constructor if the application's calls will not reach the stand-ins. */
	void (*load_late)(void);
};

/* The one symbol that a plug-in exports. */
EXPORTED extern const struct release_plugin pmuscope_dpdk_plugin;

/* `first` is RTLD_DEFAULT, or RTLD_NEXT for DPDK's own version of a function that has a stand-in. */
EXPORTED void *pmuscope_dpdk_find_symbol(void *first, const char *name);

#endif
