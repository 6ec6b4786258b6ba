/*
 * Loops over an event device, a crypto device and vhost. It takes an order and a number of rounds on each line of its input,
 * runs those on lcore 1, and answers with the packets that they have moved:
 *
 *   events   enqueues 8 events, dequeues them, and polls once in vain
 *   single   the same, with one event
 *   crypto   the same as `events`, through a crypto device
 *   ipsec    receives 8 packets on port 0, passes them through the crypto device, and sends them
 *   relay    sends 8 packets that the main lcore has received and enqueued beforehand, for at most 30 rounds
 *   consume  dequeues 8 events that the main lcore has made beforehand, and passes them on to a second stage
 *   vhost    has a virtio port send 8 packets, dequeues them from vhost, polls once in vain, and sends them back
 *   full     offers vhost 8 packets for the virtio port, which never takes them, and answers with those that did not fit
 *   starve   has the virtio port receive while its mempool is empty, and answers with its failed allocations
 *   restart  stops the event and the crypto device, and starts them again
 */

#include <unistd.h>

#include <rte_bus_vdev.h>
#include <rte_cryptodev.h>
#include <rte_eventdev.h>
#include <rte_service.h>
#include <rte_vhost.h>

#include "port.h"

enum { BURST = 8, EVENT_PORT = 1, PAIR = 1, TO_GUEST = 0, FROM_GUEST = 1 };

static struct rte_mempool *packet_pool, *operation_pool;
static void *crypto_session;
static uint32_t scheduler;
static volatile int vhost = -1;
static uint16_t virtio_port;
static char order[16];
static unsigned long rounds, moved;

static void start_events(void)
{
	const struct rte_event_dev_config configuration = {
		.nb_event_queues = 1, .nb_event_ports = 2, .nb_events_limit = 256, .nb_event_queue_flows = 16,
		.nb_event_port_dequeue_depth = 32, .nb_event_port_enqueue_depth = 32,
	};
	struct rte_event_port_conf port;

	RTE_VERIFY(rte_vdev_init("event_sw0", NULL) == 0 && rte_event_dev_configure(0, &configuration) == 0);
	RTE_VERIFY(rte_event_queue_setup(0, 0, NULL) == 0 && rte_event_port_default_conf_get(0, 0, &port) == 0);
	port.new_event_threshold = configuration.nb_events_limit;
	RTE_VERIFY(rte_event_port_setup(0, 0, &port) == 0 && rte_event_port_setup(0, EVENT_PORT, &port) == 0);
	RTE_VERIFY(rte_event_port_link(0, EVENT_PORT, NULL, NULL, 0) == 1 && rte_event_dev_service_id_get(0, &scheduler) == 0);
	rte_service_runstate_set(scheduler, 1);
	rte_service_set_runstate_mapped_check(scheduler, 0);
	RTE_VERIFY(rte_event_dev_start(0) == 0);
}

static void pass_events(uint16_t count)
{
	struct rte_event events[BURST];

	for (int event = 0; event < count; event++)
		events[event] = (struct rte_event){ .op = RTE_EVENT_OP_NEW, .sched_type = RTE_SCHED_TYPE_ATOMIC };
	RTE_VERIFY(rte_event_enqueue_new_burst(0, 0, events, count) == count);
	rte_service_run_iter_on_app_lcore(scheduler, 1);
	RTE_VERIFY(rte_event_dequeue_burst(0, EVENT_PORT, events, count, 0) == count);
	RTE_VERIFY(rte_event_dequeue_burst(0, EVENT_PORT, events, count, 0) == 0);
	moved += count;
}

static void start_crypto(void)
{
	struct rte_cryptodev_config configuration = { .socket_id = 0, .nb_queue_pairs = 2 };
	struct rte_crypto_sym_xform transform = { .type = RTE_CRYPTO_SYM_XFORM_CIPHER, .cipher.algo = RTE_CRYPTO_CIPHER_NULL };
	struct rte_cryptodev_qp_conf pair = { .nb_descriptors = 64 };

	RTE_VERIFY(rte_vdev_init("crypto_null0", NULL) == 0 && rte_cryptodev_configure(0, &configuration) == 0);
	pair.mp_session =
		rte_cryptodev_sym_session_pool_create("sessions", 4, rte_cryptodev_sym_get_private_session_size(0), 0, 0, 0);
	operation_pool = rte_crypto_op_pool_create("operations", RTE_CRYPTO_OP_TYPE_SYMMETRIC, 63, 0, 0, 0);
	RTE_VERIFY(rte_cryptodev_queue_pair_setup(0, 0, &pair, 0) == 0 && rte_cryptodev_queue_pair_setup(0, PAIR, &pair, 0) == 0);
	crypto_session = rte_cryptodev_sym_session_create(0, &transform, pair.mp_session);
	RTE_VERIFY(crypto_session && rte_cryptodev_start(0) == 0);
}

static void pass_operations(void)
{
	struct rte_crypto_op *operations[BURST];

	RTE_VERIFY(rte_crypto_op_bulk_alloc(operation_pool, RTE_CRYPTO_OP_TYPE_SYMMETRIC, operations, BURST) == BURST);
	for (int operation = 0; operation < BURST; operation++)
		rte_crypto_op_attach_sym_session(operations[operation], crypto_session);
	RTE_VERIFY(rte_cryptodev_enqueue_burst(0, PAIR, operations, BURST) == BURST);
	moved += rte_cryptodev_dequeue_burst(0, PAIR, operations, BURST);
	RTE_VERIFY(rte_cryptodev_dequeue_burst(0, PAIR, operations, BURST) == 0);
	rte_mempool_put_bulk(operation_pool, (void **)operations, BURST);
}

static void forward_through_crypto(void)
{
	struct rte_mbuf *packets[BURST];

	RTE_VERIFY(rte_eth_rx_burst(0, 0, packets, BURST) == BURST);
	pass_operations();
	RTE_VERIFY(rte_eth_tx_burst(0, 0, packets, BURST) == BURST);
}

static void receive_as_events(void)
{
	struct rte_mbuf *packets[BURST];
	struct rte_event events[BURST];

	RTE_VERIFY(rte_eth_rx_burst(0, 0, packets, BURST) == BURST);
	for (int event = 0; event < BURST; event++)
		events[event] = (struct rte_event){ .sched_type = RTE_SCHED_TYPE_ATOMIC, .mbuf = packets[event] };
	RTE_VERIFY(rte_event_enqueue_new_burst(0, 0, events, BURST) == BURST);
	rte_service_run_iter_on_app_lcore(scheduler, 1);
}

static void enqueue_events(uint8_t port)
{
	const struct rte_event events[BURST] = { [0 ... BURST - 1] = { .sched_type = RTE_SCHED_TYPE_ATOMIC } };

	RTE_VERIFY(rte_event_enqueue_new_burst(0, port, events, BURST) == BURST);
	rte_service_run_iter_on_app_lcore(scheduler, 1);
}

static void await_events(struct rte_event *events)
{
	while (rte_event_dequeue_burst(0, EVENT_PORT, events, BURST, 0) == 0)
		rte_service_run_iter_on_app_lcore(scheduler, 1);
}

static void consume_events(void)
{
	struct rte_event events[BURST];

	await_events(events);
	enqueue_events(EVENT_PORT);
	await_events(events);
	moved += BURST;
}

static void send_events(void)
{
	struct rte_event events[BURST];

	await_events(events);
	for (int event = 0; event < BURST; event++)
		moved += rte_eth_tx_burst(0, 0, &events[event].mbuf, 1);
}

static int new_device(int id)
{
	char name[64];

	RTE_VERIFY(rte_vhost_get_ifname(id, name, sizeof(name)) == 0);
	vhost = id;
	return 0;
}

static void start_vhost(void)
{
	static const struct rte_vhost_device_ops operations = { .new_device = new_device };

	packet_pool = rte_pktmbuf_pool_create("packets", 1023, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
	unlink("vhost.sock");
	RTE_VERIFY(rte_vhost_driver_register("vhost.sock", 0) == 0);
	RTE_VERIFY(rte_vhost_driver_callback_register("vhost.sock", &operations) == 0);
	RTE_VERIFY(rte_vhost_driver_start("vhost.sock") == 0 && rte_vdev_init("net_virtio_user0", "path=vhost.sock") == 0);
	RTE_VERIFY(rte_eth_dev_get_port_by_name("net_virtio_user0", &virtio_port) == 0);
	start_port(virtio_port);
	while (vhost < 0)
		usleep(1000);
}

static void make_packets(struct rte_mbuf **packets)
{
	RTE_VERIFY(rte_pktmbuf_alloc_bulk(packet_pool, packets, BURST) == 0);
	for (int packet = 0; packet < BURST; packet++)
		memset(rte_pktmbuf_append(packets[packet], 60), 0, 60);
}

/* Returns how many packets did not fit. */
static uint16_t offer_guest(struct rte_mbuf **packets)
{
	const uint16_t taken = rte_vhost_enqueue_burst(vhost, TO_GUEST, packets, BURST);

	rte_pktmbuf_free_bulk(packets, BURST);
	return BURST - taken;
}

static void pass_vhost(void)
{
	struct rte_mbuf *packets[BURST], *none[BURST];

	make_packets(packets);
	RTE_VERIFY(rte_eth_tx_burst(virtio_port, 0, packets, BURST) == BURST);
	RTE_VERIFY(rte_vhost_dequeue_burst(vhost, FROM_GUEST, packet_pool, packets, BURST) == BURST);
	RTE_VERIFY(rte_vhost_dequeue_burst(vhost, FROM_GUEST, packet_pool, none, BURST) == 0);
	RTE_VERIFY(offer_guest(packets) == 0 && rte_eth_rx_burst(virtio_port, 0, packets, BURST) == BURST);
	rte_pktmbuf_free_bulk(packets, BURST);
	moved += BURST;
}

static void fill_guest(void)
{
	struct rte_mbuf *packets[BURST];

	make_packets(packets);
	moved += offer_guest(packets);
}

/* The buffers are never freed. */
static void starve(void)
{
	struct rte_mbuf *packets[BURST];
	struct rte_eth_stats stats;

	while (rte_pktmbuf_alloc(rte_mempool_lookup("pool")))
		;
	rte_eth_rx_burst(virtio_port, 0, packets, BURST);
	RTE_VERIFY(rte_eth_stats_get(virtio_port, &stats) == 0);
	moved = stats.rx_nombuf;
}

static void pass_burst_of_events(void)
{
	pass_events(BURST);
}

static void pass_single_event(void)
{
	pass_events(1);
}

static void restart(void)
{
	rte_event_dev_stop(0);
	rte_cryptodev_stop(0);
	RTE_VERIFY(rte_event_dev_start(0) == 0 && rte_cryptodev_start(0) == 0);
}

static const struct {
	const char *name;
	void (*round)(void);
} orders[] = {
	{ "events", pass_burst_of_events }, { "single", pass_single_event }, { "crypto", pass_operations },
	{ "ipsec", forward_through_crypto }, { "vhost", pass_vhost }, { "full", fill_guest },
	{ "starve", starve }, { "restart", restart }, { "relay", send_events }, { "consume", consume_events },
};

static int obey(void *nothing)
{
	unsigned int known = 0;

	while (strcmp(orders[known].name, order) != 0)
		RTE_VERIFY(++known < RTE_DIM(orders));
	for (unsigned long round = 0; round < rounds; round++)
		orders[known].round();
	return 0;
}

int main(int argc, char **argv)
{
	if (rte_eal_init(argc, argv) < 0)
		return 1;
	if (rte_eth_dev_count_avail() > 0)
		start_port(0);
	start_events();
	start_crypto();
	while (scanf("%15s %lu", order, &rounds) == 2) {
		if (strcmp(order, "vhost") == 0 && vhost < 0)
			start_vhost();
		for (unsigned long round = 0; round < rounds; round++) {
			if (strcmp(order, "relay") == 0)
				receive_as_events();
			else if (strcmp(order, "consume") == 0)
				enqueue_events(0);
		}
		moved = 0;
		RTE_VERIFY(rte_eal_remote_launch(obey, NULL, 1) == 0 && rte_eal_wait_lcore(1) == 0);
		printf("%lu\n", moved);
		fflush(stdout);
	}
	return 0;
}
