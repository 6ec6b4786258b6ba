/*
 * Sends UDP packets to 198.18.1.1 on port 0. Each line of input is a rate and a time in seconds. Each line of output is the rate
 * that the port took, and the share of the tries in which it had no room.
 */

#include <stdio.h>
#include <string.h>

#include <rte_cycles.h>
#include <rte_ethdev.h>

#define BURST 32
/* A packet that is this many behind is dropped, as a NIC's buffer would. */
#define BACKLOG 1024

static const uint8_t frame[60] = {
	2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 8, 0,
	0x45, 0, 0, 46, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, 1, 198, 18, 1, 1,
	0, 9, 0, 9, 0, 26,
};

static struct rte_mempool *start_port(void)
{
	struct rte_mempool *pool = rte_pktmbuf_pool_create("pool", 1023, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	struct rte_eth_conf configuration = { 0 };

	if (!pool || rte_eth_dev_configure(0, 1, 1, &configuration) || rte_eth_rx_queue_setup(0, 0, 128, SOCKET_ID_ANY, NULL, pool) ||
	    rte_eth_tx_queue_setup(0, 0, 128, SOCKET_ID_ANY, NULL) || rte_eth_dev_start(0))
		rte_exit(1, "cannot start port 0\n");
	return pool;
}

static void send_for(struct rte_mbuf **packets, double rate, double seconds)
{
	const uint64_t start = rte_rdtsc(), end = start + seconds * rte_get_tsc_hz();
	const double per_tick = rate / rte_get_tsc_hz();
	uint64_t gone = 0, sent = 0, tries = 0, refusals = 0;

	for (uint64_t now = start; now < end; now = rte_rdtsc()) {
		const uint64_t due = (uint64_t)((now - start) * per_tick) - gone;
		const uint16_t count = RTE_MIN(due, (uint64_t)BURST);
		uint16_t taken;

		if (count == 0)
			continue;
		/* The same packets are sent again and again, so the driver must not free them. */
		for (uint16_t packet = 0; packet < count; packet++)
			rte_mbuf_refcnt_set(packets[packet], 2);
		taken = rte_eth_tx_burst(0, 0, packets, count);
		gone += taken + (due > BACKLOG ? due - BACKLOG : 0);
		sent += taken;
		tries++;
		refusals += taken < count;
	}
	printf("%f %f\n", sent / seconds, (double)refusals / RTE_MAX(tries, 1u));
	fflush(stdout);
}

int main(int argc, char **argv)
{
	struct rte_mbuf *packets[BURST];
	double rate, seconds;

	if (rte_eal_init(argc, argv) < 0 || rte_pktmbuf_alloc_bulk(start_port(), packets, BURST) < 0)
		return 1;
	for (int packet = 0; packet < BURST; packet++)
		memcpy(rte_pktmbuf_append(packets[packet], sizeof(frame)), frame, sizeof(frame));
	while (scanf("%lf %lf", &rate, &seconds) == 2)
		send_for(packets, rate, seconds);
	return 0;
}
