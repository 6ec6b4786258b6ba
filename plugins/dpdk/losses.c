/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * Each port's missed packets and failed allocations, from rte_eth_stats_get.
 *
 * That calls the driver, which has no lock. A port that is being stopped could crash the caller, and many drivers clear a
 * register as they read it, so two readers would spoil each other's totals. The stand-ins therefore hold a gate for every
 * call of the application's that matters, and the statistics are read only when none of those is under way.
 *
 * The gate is not enough for a driver that asks its device through a mailbox, as a virtual function's does: any other
 * request would fail meanwhile. So the control thread polls only the drivers below. For the others, the totals follow the
 * application's own readings, and are read on its thread as it starts or stops the port. The same goes for every driver while
 * there is a secondary process, which can detach a port with no call that the stand-ins see.
 */

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "plugin.h"

/* How long a reading on the application's thread waits for the gate. That thread may itself be holding it. */
#define WAIT_NANOSECONDS 20000000
/* Totals that are older than this are not shown. Open vSwitch reads its ports every five seconds. */
#define STALE_MILLISECONDS 6000

/* These drivers' statistics come from registers or from memory, and they never reset a port by themselves. */
static const char *const polled_drivers[] = {
	"mlx5_auxiliary", "mlx5_pci", "net_af_packet", "net_af_xdp", "net_e1000_em", "net_e1000_igb", "net_i40e",
	"net_ice", "net_ixgbe", "net_ixgbe_vf", "net_memif", "net_mlx4", "net_null", "net_pcap", "net_ring", "net_tap",
	"net_vhost", "net_virtio", "net_virtio_user",
};

struct losses {
	uint64_t missed, alloc_failures;
};

struct port_losses {
	char name[8];
	/* The driver's counters at the last reading. The application may set those to zero. */
	struct losses last;
	struct losses totals;
	bool has_polled_driver, has_failed;
	/* The application's last reading was below the one before. */
	bool has_fallen;
	/* The time until which the totals may be shown. */
	int64_t fresh_until;
};

/* The application's calls share the gate, and may nest. A reading of the plug-in's has it alone. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static struct port_losses ports[PORTS];
static bool is_late, is_wanted, is_shared;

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

/* A counter that has fallen has started again from zero. */
static uint64_t growth(uint64_t now, uint64_t last)
{
	return now >= last ? now - last : now;
}

/* The caller has the gate alone. */
static void add_reading(struct port_losses *port, const struct rte_eth_stats *stats)
{
	STORE(port->totals.missed, port->totals.missed + growth(stats->imissed, port->last.missed));
	STORE(port->totals.alloc_failures, port->totals.alloc_failures + growth(stats->rx_nombuf, port->last.alloc_failures));
	port->last = (struct losses){ stats->imissed, stats->rx_nombuf };
}

static bool may_read(unsigned int port)
{
	return port < PORTS && LOAD(is_wanted) && !is_late && is_attached() && eal_is_primary();
}

static bool is_polled(unsigned int port)
{
	return LOAD(ports[port].has_polled_driver) && !LOAD(is_shared);
}

/* The caller has the gate alone, and this releases it. */
static void read_and_release(unsigned int port, enum port_event event)
{
	struct port_losses *own = &ports[port];
	struct rte_eth_stats stats;

	if (port_is_started(port)) {
		STORE(own->has_failed, REAL(-ENOSYS, rte_eth_stats_get, port, &stats) < 0);
		if (!own->has_failed && event == WAS_RESET)
			own->last = (struct losses){ stats.imissed, stats.rx_nombuf };
		else if (!own->has_failed)
			add_reading(own, &stats);
		STORE(own->fresh_until, event == HAS_STARTED ? 0 : milliseconds_now() + STALE_MILLISECONDS);
	}
	pthread_rwlock_unlock(&gate);
}

static bool has_polled_driver(unsigned int port)
{
	__typeof__(&rte_eth_dev_info_get) get_info = FIND(rte_eth_dev_info_get);
	struct rte_eth_dev_info info;

	if (!get_info || get_info(port, &info) < 0 || !info.driver_name)
		return false;
	for (unsigned int driver = 0; driver < RTE_DIM(polled_drivers); driver++)
		if (strcmp(polled_drivers[driver], info.driver_name) == 0)
			return true;
	return false;
}

void losses_read(unsigned int port, enum port_event event)
{
	const int error = errno;
	struct timespec deadline;

	if (event == HAS_STARTED && port < PORTS && is_attached() && port_is_started(port))
		STORE(ports[port].has_polled_driver, has_polled_driver(port));
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_nsec += WAIT_NANOSECONDS;
	deadline.tv_sec += deadline.tv_nsec / 1000000000;
	deadline.tv_nsec %= 1000000000;
	if (may_read(port) && port_is_started(port) && pthread_rwlock_timedwrlock(&gate, &deadline) == 0)
		read_and_release(port, event);
	errno = error;
}

void losses_read_all(void)
{
	for (unsigned int port = 0; port < PORTS; port++)
		losses_read(port, WILL_END);
}

/* Another thread may have brought in a later reading first, so only the second fall in a row is taken for a reset. */
void losses_seen(unsigned int port, const struct rte_eth_stats *stats)
{
	struct port_losses *own;
	bool has_fallen;

	if (!may_read(port) || is_polled(port) || pthread_rwlock_trywrlock(&gate) != 0)
		return;
	own = &ports[port];
	has_fallen = stats->imissed < own->last.missed || stats->rx_nombuf < own->last.alloc_failures;
	own->has_fallen = has_fallen && !own->has_fallen;
	if (!own->has_fallen)
		add_reading(own, stats);
	STORE(own->fresh_until, milliseconds_now() + STALE_MILLISECONDS);
	pthread_rwlock_unlock(&gate);
}

void losses_follow(bool is_counting)
{
	STORE(is_wanted, is_counting);
	if (!may_read(0))
		return;
	STORE(is_shared, eal_is_shared());
	for (unsigned int port = 0; port < PORTS; port++)
		if (is_polled(port) && pthread_rwlock_trywrlock(&gate) == 0)
			read_and_release(port, IS_RUNNING);
}

/* A port that has stopped was read as it did. */
static bool is_stale(unsigned int port)
{
	return !is_polled(port) && port_is_started(port) && milliseconds_now() > LOAD(ports[port].fresh_until);
}

unsigned int losses_list(struct pmuscope_resource *resources)
{
	unsigned int count = 0;

	for (unsigned int port = 0; port < PORTS; port++) {
		struct pmuscope_resource *resource = &resources[count];
		struct port_losses *own = &ports[port];

		if (!port_device(port))
			continue;
		snprintf(own->name, sizeof(own->name), "%u", port);
		*resource = (struct pmuscope_resource){
			.kind = PMUSCOPE_PORT,
			.name = own->name,
			.device = port_device(port),
			.values = { LOAD(own->totals.missed), LOAD(own->totals.alloc_failures) },
		};
		if (is_late) {
			resource->reason = "a late plug-in cannot read a port's statistics safely, as it is not told of a stop";
			resource->fix = "link DPDK dynamically, and start the application with `pmuscope run`";
		} else if (!eal_is_primary()) {
			resource->reason = "a secondary process cannot read a port's statistics safely";
			resource->fix = "start the primary with `pmuscope run`, and look there";
		} else if (LOAD(own->has_failed)) {
			resource->reason = "the port's driver gives no statistics";
		} else if (is_stale(port)) {
			resource->reason = "the port may not be safe to poll, and the application has not read its statistics lately";
			resource->fix = "have it read them, as DPDK's telemetry does for /ethdev/stats";
		}
		count++;
	}
	return count;
}
