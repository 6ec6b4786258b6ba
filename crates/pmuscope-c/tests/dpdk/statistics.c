/*
 * A mock of a NIC's statistics, as no virtual device misses packets on demand. It is a library that comes before DPDK's.
 * The port has missed as many packets as the file `missed` has bytes, less those at the last reset. The mock aborts if two of
 * its calls overlap or if it is read while the port is stopped, either of which could harm a real driver.
 * The variable DRIVER gives the driver another name.
 */

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <rte_ethdev.h>

static bool is_busy, is_stopped;
static uint64_t at_reset;

static void enter(void)
{
	RTE_VERIFY(!__atomic_exchange_n(&is_busy, true, __ATOMIC_ACQUIRE));
	usleep(500);
}

static int leave(int result)
{
	__atomic_store_n(&is_busy, false, __ATOMIC_RELEASE);
	return result;
}

static uint64_t missed(void)
{
	struct stat file;

	return stat("missed", &file) == 0 ? file.st_size : 0;
}

static int call_dpdk(const char *name, uint16_t port, bool stops)
{
	int (*real)(uint16_t) = dlsym(RTLD_NEXT, name);

	enter();
	is_stopped = stops;
	return leave(real(port));
}

int rte_eth_stats_get(uint16_t port, struct rte_eth_stats *stats)
{
	enter();
	RTE_VERIFY(!is_stopped);
	*stats = (struct rte_eth_stats){ .imissed = missed() - at_reset };
	return leave(0);
}

int rte_eth_dev_info_get(uint16_t port, struct rte_eth_dev_info *info)
{
	const int result = ((__typeof__(&rte_eth_dev_info_get))dlsym(RTLD_NEXT, __func__))(port, info);

	if (getenv("DRIVER"))
		info->driver_name = getenv("DRIVER");
	return result;
}

int rte_eth_stats_reset(uint16_t port)
{
	enter();
	at_reset = missed();
	return leave(0);
}

int rte_eth_dev_stop(uint16_t port)
{
	return call_dpdk("rte_eth_dev_stop", port, true);
}

int rte_eth_dev_start(uint16_t port)
{
	return call_dpdk("rte_eth_dev_start", port, false);
}
