/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * Each port's missed packets and failed allocations, from rte_eth_stats_get.
 *
 * That calls the driver, which has no lock. A port that is being stopped could crash the caller, and many drivers clear a
 * register as they read it, so two readers would spoil each other's totals. The stand-ins therefore hold a gate for every
 * call of the application's that matters, and the statistics are read only when none of those is under way.
 */

#include <stdio.h>

#include "plugin.h"

struct port_losses {
	char name[8];
	/* The driver's counters at the last reading. The application may set those to zero. */
	uint64_t last[2];
	uint64_t totals[2];
	bool has_failed;
};

/* The application's calls share the gate, and may nest. A reading has it alone, and never waits for it. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static struct port_losses ports[PORTS];
static bool is_late, is_wanted;

void losses_init(bool late)
{
	is_late = late;
}

bool begin_port_call(void)
{
	/* This fails in a call that a driver makes during a reading, as a bond does for its members. */
	return is_attached() && pthread_rwlock_rdlock(&gate) == 0;
}

void end_port_call(void)
{
	pthread_rwlock_unlock(&gate);
}

static void take_reading(unsigned int port, bool is_added)
{
	struct port_losses *losses = &ports[port];
	struct rte_eth_stats stats;

	losses->has_failed = REAL(-ENOSYS, rte_eth_stats_get, port, &stats) < 0;
	if (losses->has_failed)
		return;
	for (unsigned int value = 0; value < RTE_DIM(losses->totals); value++) {
		const uint64_t now = value == 0 ? stats.imissed : stats.rx_nombuf, last = losses->last[value];

		if (is_added)
			STORE(losses->totals[value], losses->totals[value] + (now >= last ? now - last : now));
		losses->last[value] = now;
	}
}

static void read_if_safe(unsigned int port, bool is_added)
{
	if (port >= PORTS || !LOAD(is_wanted) || is_late || !is_attached() || pthread_rwlock_trywrlock(&gate) != 0)
		return;
	if (port_is_started(port) && eal_is_primary())
		take_reading(port, is_added);
	pthread_rwlock_unlock(&gate);
}

void losses_read(unsigned int port)
{
	read_if_safe(port, true);
}

/* Takes the driver's counters as they are, after the application has reset them. */
void losses_skip(unsigned int port)
{
	read_if_safe(port, false);
}

void losses_read_all(void)
{
	for (unsigned int port = 0; port < PORTS; port++)
		if (port_is_started(port))
			losses_read(port);
}

void losses_follow(bool is_counting)
{
	STORE(is_wanted, is_counting);
}

unsigned int losses_list(struct pmuscope_resource *resources)
{
	unsigned int count = 0;

	for (unsigned int port = 0; port < PORTS; port++) {
		struct pmuscope_resource *resource = &resources[count];
		struct port_losses *losses = &ports[port];

		if (!port_device(port))
			continue;
		snprintf(losses->name, sizeof(losses->name), "%u", port);
		*resource = (struct pmuscope_resource){
			.kind = PMUSCOPE_PORT,
			.name = losses->name,
			.device = port_device(port),
			.values = { LOAD(losses->totals[0]), LOAD(losses->totals[1]) },
		};
		if (is_late) {
			resource->reason = "a late plug-in cannot read a port's statistics safely, as it is not told of a stop";
			resource->fix = "link DPDK dynamically, and start the application with `pmuscope run`";
		} else if (!eal_is_primary()) {
			resource->reason = "a secondary process cannot read a port's statistics safely";
			resource->fix = "start the primary with `pmuscope run`, and look there";
		} else if (LOAD(losses->has_failed)) {
			resource->reason = "the port's driver gives no statistics";
		}
		count++;
	}
	return count;
}
