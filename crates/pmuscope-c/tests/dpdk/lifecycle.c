/*
 * A primary or secondary process with a graph of two nodes, which forwards on port 0. It takes an order on each line of
 * its input, and answers with a number:
 *
 *   create    creates the graph, in place of the one that it had created
 *   lookup    takes the graph that another process has created
 *   walk      walks it 1,000 times, and prints the packets that those forwarded
 *   wrapped   prints how many of its nodes have a function that is not this program's
 *   chain     puts a function of its own around the first node's, as another tool would
 *   unchain   puts back the function that `chain` found, and prints how often its own was called since the last time
 *   launch    creates the graph, sets the first node's function, and has lcore 1 walk it as `walk` does
 *   measure   the same on this lcore, which first makes statistics for the graph, as grout's workers do
 *   rebuild   creates the graph 200 times, has lcore 1 walk each for a moment, and prints how many were wrapped
 *   replug    adds, starts, closes and removes port 1 200 times, and prints how many times it was wrapped
 *   close     stops and closes port 0
 *   share     lets secondary processes attach
 *   cleanup   calls rte_eal_cleanup, and goes on running
 */

#include <dlfcn.h>
#include <limits.h>
#include <unistd.h>

#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_graph_worker.h>

#include "port.h"

enum { BURST = 32, WALKS = 1000, ROUNDS = 200, MOST_TRIES = 30000 };

static rte_graph_t id = RTE_GRAPH_ID_INVALID;
static struct rte_graph *graph;
static unsigned long forwarded, chained_calls;
static volatile bool must_stop;
static rte_node_process_t chained;

static uint16_t input(struct rte_graph *graph, struct rte_node *node, void **objects, uint16_t count)
{
	struct rte_mbuf *packets[BURST];

	count = rte_eth_rx_burst(0, 0, packets, BURST);
	rte_node_enqueue(graph, node, 0, (void **)packets, count);
	return count;
}

static uint16_t output(struct rte_graph *graph, struct rte_node *node, void **objects, uint16_t count)
{
	forwarded += rte_eth_tx_burst(0, 0, (struct rte_mbuf **)objects, count);
	return count;
}

static uint16_t chain(struct rte_graph *graph, struct rte_node *node, void **objects, uint16_t count)
{
	chained_calls++;
	return chained(graph, node, objects, count);
}

static struct rte_node_register input_node = {
	.name = "input", .flags = RTE_NODE_SOURCE_F, .process = input, .nb_edges = 1, .next_nodes = { "output" },
};
static struct rte_node_register output_node = { .name = "output", .process = output };
RTE_NODE_REGISTER(input_node);
RTE_NODE_REGISTER(output_node);

static void create(const char *name)
{
	const char *patterns[] = { "input", "output" };
	struct rte_graph_param parameters = { .socket_id = SOCKET_ID_ANY, .nb_node_patterns = 2, .node_patterns = patterns };

	RTE_VERIFY(id == RTE_GRAPH_ID_INVALID || rte_graph_destroy(id) == 0);
	id = rte_graph_create(name, &parameters);
	RTE_VERIFY(id != RTE_GRAPH_ID_INVALID);
	graph = rte_graph_lookup(name);
}

static unsigned long walk(void)
{
	forwarded = 0;
	for (int walk = 0; walk < WALKS; walk++)
		rte_graph_walk(graph);
	return forwarded;
}

static int walk_on_lcore(void *nothing)
{
	return walk();
}

static unsigned long walk_with_other_input(bool is_launched)
{
	const char *name = "graph";
	const struct rte_graph_cluster_stats_param wanted = {
		.socket_id = SOCKET_ID_ANY, .f = stderr, .nb_graph_patterns = 1, .graph_patterns = &name,
	};

	create(name);
	chained = input;
	rte_graph_node_get_by_name(name, "input")->process = chain;
	if (is_launched) {
		RTE_VERIFY(rte_eal_remote_launch(walk_on_lcore, NULL, 1) == 0);
		return rte_eal_wait_lcore(1);
	}
	rte_graph_cluster_stats_destroy(rte_graph_cluster_stats_create(&wanted));
	return walk();
}

static unsigned long unchain(void)
{
	rte_graph_node_get_by_name("graph", "input")->process = chained;
	return __atomic_exchange_n(&chained_calls, 0, __ATOMIC_RELAXED);
}

static unsigned int wrapped_nodes(void)
{
	unsigned int wrapped = 0;
	struct rte_node *node;
	rte_graph_off_t offset;
	rte_node_t position;

	rte_graph_foreach_node(position, offset, graph, node)
		wrapped += node->process != input && node->process != output && node->process != chain;
	return wrapped;
}

static int walk_until_stopped(void *nothing)
{
	do
		rte_graph_walk(graph);
	while (!must_stop);
	return 0;
}

/* The lifetimes are spread over the late plug-in's period of 10 ms. Every tenth lasts until the plug-in has come. */
static bool let_live(int round, bool (*is_wrapped)(void))
{
	usleep(round * 7919 % 11000);
	for (int tries = 0; round % 10 == 0 && !is_wrapped(); tries++) {
		if (tries == MOST_TRIES)
			rte_panic("round %d was never wrapped\n", round);
		usleep(1000);
	}
	return is_wrapped();
}

static bool is_graph_wrapped(void)
{
	return wrapped_nodes() == 2;
}

static unsigned int rebuild(void)
{
	unsigned int wrapped = 0;

	for (int round = 0; round < ROUNDS; round++) {
		char name[16];

		/* Each of the first half has a name of its own, and the rest share one. */
		snprintf(name, sizeof(name), "graph-%d", RTE_MIN(round, ROUNDS / 2));
		create(name);
		must_stop = false;
		RTE_VERIFY(rte_eal_remote_launch(walk_until_stopped, NULL, 1) == 0);
		wrapped += let_live(round, is_graph_wrapped);
		must_stop = true;
		rte_eal_wait_lcore(1);
	}
	return wrapped;
}

static bool is_port_wrapped(void)
{
	Dl_info info;

	return dladdr(rte_eth_fp_ops[1].rx_pkt_burst, &info) && strstr(info.dli_fname, "libpmuscope-dpdk");
}

static void close_port(uint16_t port)
{
	RTE_VERIFY(rte_eth_dev_stop(port) == 0 && rte_eth_dev_close(port) == 0);
}

static unsigned int replug(void)
{
	unsigned int wrapped = 0;

	for (int round = 0; round < ROUNDS; round++) {
		RTE_VERIFY(rte_eal_hotplug_add("vdev", "net_null1", "") == 0);
		start_port(1);
		wrapped += let_live(round, is_port_wrapped);
		close_port(1);
		RTE_VERIFY(rte_eal_hotplug_remove("vdev", "net_null1") == 0);
	}
	return wrapped;
}

/*
 * Under --no-huge the EAL's memory is one memfd, of which it tells no secondary. This lists that as the one huge page, in
 * the file from which a secondary maps them.
 */
static void share(void)
{
	const struct rte_memseg_list *list = rte_mem_virt2memseg_list(rte_mempool_lookup("pool"));
	struct {
		void *first_address, *address;
		uint64_t physical_address;
		size_t size;
		int socket, file;
		char path[PATH_MAX];
	} page = { .address = list->base_va, .size = list->len };
	char path[PATH_MAX];
	FILE *file;

	snprintf(page.path, sizeof(page.path), "/proc/%d/fd/%d", getpid(),
		 rte_memseg_get_fd(rte_mem_virt2memseg(list->base_va, list)));
	snprintf(path, sizeof(path), "%s/hugepage_data", rte_eal_get_runtime_dir());
	file = fopen(path, "w");
	RTE_VERIFY(file && fwrite(&page, sizeof(page), 1, file) == 1 && fclose(file) == 0);
}

static unsigned long obey(const char *order)
{
	if (strcmp(order, "walk") == 0)
		return walk();
	if (strcmp(order, "wrapped") == 0)
		return wrapped_nodes();
	if (strcmp(order, "rebuild") == 0)
		return rebuild();
	if (strcmp(order, "replug") == 0)
		return replug();
	if (strcmp(order, "unchain") == 0)
		return unchain();
	if (strcmp(order, "launch") == 0 || strcmp(order, "measure") == 0)
		return walk_with_other_input(strcmp(order, "launch") == 0);

	if (strcmp(order, "create") == 0) {
		create("graph");
	} else if (strcmp(order, "lookup") == 0) {
		graph = rte_graph_lookup("graph");
	} else if (strcmp(order, "chain") == 0) {
		struct rte_node *node = rte_graph_node_get_by_name("graph", "input");

		chained = node->process;
		node->process = chain;
	} else if (strcmp(order, "close") == 0) {
		close_port(0);
	} else if (strcmp(order, "share") == 0) {
		share();
	} else {
		RTE_VERIFY(strcmp(order, "cleanup") == 0 && rte_eal_cleanup() == 0);
	}
	return 0;
}

int main(int argc, char **argv)
{
	char order[16];

	if (rte_eal_init(argc, argv) < 0)
		return 1;
	if (rte_eal_process_type() == RTE_PROC_PRIMARY)
		start_port(0);
	while (scanf("%15s", order) == 1) {
		printf("%lu\n", obey(order));
		fflush(stdout);
	}
	return 0;
}
