/*
 * A pipeline of three lcores and two rings: lcore 1 receives on port 0, lcore 2 only moves packets from one ring to the
 * next, and lcore 3 sends them. It takes an order and a number on each line of its input, and answers with a number:
 *
 *   forward  passes so many bursts of 32 through the stages, and answers with the packets that were sent
 *   leave    puts so many packets into the first ring, and leaves them there
 *   stats    reads port 0's statistics so many times, and answers with its missed packets
 *   reset    resets those statistics
 *   cycle    stops and starts port 0 so many times
 *   stop     stops port 0
 */

#include <sched.h>

#include <rte_eal.h>
#include <rte_ring.h>

#include "port.h"

enum { BURST = 32, RING = 256 };

static struct rte_ring *first, *second;
static unsigned long number, sent;

/* The lcores share a CPU, so a stage that waits lets the others run. */
static void put(struct rte_ring *ring, struct rte_mbuf **packets)
{
	while (rte_ring_enqueue_bulk(ring, (void **)packets, BURST, NULL) == 0)
		sched_yield();
}

static void take(struct rte_ring *ring, struct rte_mbuf **packets)
{
	while (rte_ring_dequeue_bulk(ring, (void **)packets, BURST, NULL) == 0)
		sched_yield();
}

static int stage(void *nothing)
{
	struct rte_mbuf *packets[BURST];

	for (unsigned long burst = 0; burst < number; burst++) {
		if (rte_lcore_id() == 1) {
			RTE_VERIFY(rte_eth_rx_burst(0, 0, packets, BURST) == BURST);
			put(first, packets);
		} else if (rte_lcore_id() == 2) {
			take(first, packets);
			put(second, packets);
		} else {
			take(second, packets);
			sent += rte_eth_tx_burst(0, 0, packets, BURST);
		}
	}
	return 0;
}

static unsigned long obey(const char *order)
{
	struct rte_eth_stats stats = { 0 };

	if (strcmp(order, "forward") == 0) {
		sent = 0;
		for (unsigned int lcore = 1; lcore <= 3; lcore++)
			RTE_VERIFY(rte_eal_remote_launch(stage, NULL, lcore) == 0);
		rte_eal_mp_wait_lcore();
		return sent;
	}
	for (unsigned long round = 0; round < number; round++) {
		if (strcmp(order, "leave") == 0)
			RTE_VERIFY(rte_ring_enqueue(first, rte_pktmbuf_alloc(rte_mempool_lookup("pool"))) == 0);
		else if (strcmp(order, "stats") == 0)
			RTE_VERIFY(rte_eth_stats_get(0, &stats) == 0);
		else if (strcmp(order, "reset") == 0)
			RTE_VERIFY(rte_eth_stats_reset(0) == 0);
		else if (strcmp(order, "cycle") == 0)
			RTE_VERIFY(rte_eth_dev_stop(0) == 0 && rte_eth_dev_start(0) == 0);
		else
			RTE_VERIFY(strcmp(order, "stop") == 0 && rte_eth_dev_stop(0) == 0);
	}
	return stats.imissed;
}

int main(int argc, char **argv)
{
	char order[16];

	if (rte_eal_init(argc, argv) < 0)
		return 1;
	start_port(0);
	first = rte_ring_create("first", RING, SOCKET_ID_ANY, 0);
	second = rte_ring_create("second", RING, SOCKET_ID_ANY, 0);
	while (scanf("%15s %lu", order, &number) == 2) {
		printf("%lu\n", obey(order));
		fflush(stdout);
	}
	return rte_eal_cleanup();
}
