/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * Each node of an rte_graph is a scope, with the packets that its function returns. A source node begins a burst, and
 * the walk itself is `app`.
 */

#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include <rte_graph_worker.h>

#include "plugin.h"

#define MAX_GRAPH_ID 1024

struct graph_node {
	rte_node_process_t process;
	int node;
	bool is_source;
};

/*
 * What the wrapper knows of the graph at an address. Ids are no key, as DPDK can give two graphs the same one. It is
 * never freed, since a worker may be in the wrapper.
 */
struct graph {
	struct rte_graph *address;
	/* By DPDK's id for the node. */
	struct graph_node *nodes;
	rte_node_t count;
	struct graph *next;
	/* Empty once it has been destroyed. */
	char name[RTE_GRAPH_NAMESIZE];
	/* One of the places where the wrapper has been put. */
	rte_node_process_t *witness;
	bool is_wrapped;
};

static struct graph *graphs;
static __typeof__(&rte_graph_lookup) lookup;
static __typeof__(&rte_graph_max_count) max_count;
static __typeof__(&rte_graph_id_to_name) id_to_name;

void graphs_init(void)
{
	lookup = FIND(rte_graph_lookup);
	max_count = FIND(rte_graph_max_count);
	id_to_name = FIND(rte_graph_id_to_name);
}

static struct graph *graph_at(const struct rte_graph *address)
{
	struct graph *graph = ACQUIRE(graphs);

	while (graph && graph->address != address)
		graph = graph->next;
	return graph;
}

static __rte_always_inline uint16_t in_scope(struct pmuscope_probe *probe, const struct graph_node *known,
					     struct rte_graph *graph, struct rte_node *node, void **objects,
					     uint16_t count)
{
	pmuscope_enter(probe, known->node);
	count = known->process(graph, node, objects, count);
	if (known->is_source && count == 0)
		pmuscope_leave_idle(probe, known->node);
	else
		pmuscope_leave(probe, known->node, count);
	return count;
}

static uint16_t process(struct rte_graph *graph, struct rte_node *node, void **objects, uint16_t count)
{
	struct worker *worker = unlikely(LOAD(self->needs_probe)) ? worker_with_probe() : self;
	struct pmuscope_probe *probe = worker->enclosing;
	const struct graph *ours = LOAD(worker->last_graph);
	const struct graph_node *known;

	if (unlikely(!ours || ours->address != graph)) {
		ours = graph_at(graph);
		STORE(worker->last_graph, ours);
	}
	known = &ACQUIRE(ours->nodes)[node->id];
	if (unlikely(probe)) {
		worker->depth++;
		count = in_scope(probe, known, graph, node, objects, count);
		worker->depth--;
		return count;
	}
	if (unlikely(!worker->looping && !worker->resting))
		return known->process(graph, node, objects, count);

	if (known->is_source || !worker->looping || worker->burst & BURST_SENDS_ONLY) {
		probe = next_burst(worker);
		worker->burst = 0;
	} else {
		probe = &worker->looping->head;
		worker->looping = NULL;
	}
	worker->enclosing = probe;
	count = in_scope(probe, known, graph, node, objects, count);
	worker->enclosing = NULL;
	worker->looping = (struct pmuscope_plugin_probe *)probe;
	worker->burst += known->is_source ? (uint64_t)count << BURST_PACKETS_SHIFT : 1;
	return count;
}

static bool is_source(const struct rte_graph *graph, const struct rte_node *node)
{
	for (int32_t position = graph->head; position < 0; position++)
		if (graph->cir_start[position] == node->off)
			return true;
	return false;
}

static void wrap(struct graph *graph)
{
	rte_node_t position, count = 0;
	struct rte_node *node;
	rte_graph_off_t offset;

	graph->witness = NULL;
	rte_graph_foreach_node(position, offset, graph->address, node) {
		if (graph->address->fence != RTE_GRAPH_FENCE || node->fence != RTE_GRAPH_FENCE) {
			note("build the plug-in against the application's DPDK", "graphs are laid out otherwise, and are part of `app`");
			return;
		}
		count = RTE_MAX(count, node->id + 1);
	}
	if (count > graph->count) {
		struct graph_node *nodes = calloc(count, sizeof(*nodes));

		if (!nodes)
			return;
		if (graph->nodes)
			memcpy(nodes, graph->nodes, graph->count * sizeof(*nodes));
		STORE(graph->nodes, nodes);
		graph->count = count;
	}
	rte_graph_foreach_node(position, offset, graph->address, node) {
		rte_node_process_t found = LOAD(node->process);
		const int id = pmuscope_node(session, node->name);

		if (id < 0)
			note("use fewer nodes, or other names", "some graph nodes are not counted, and are part of `app`");
		if (id < 0)
			continue;
		graph->witness = &node->process;
		if (found == process)
			continue;
		graph->nodes[node->id] = (struct graph_node){ found, id, is_source(graph->address, node) };
		__atomic_compare_exchange_n(&node->process, &found, process, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
	}
}

static void unwrap(const struct graph *graph)
{
	struct rte_node *node;
	rte_graph_off_t offset;
	rte_node_t position;

	rte_graph_foreach_node(position, offset, graph->address, node)
		if (LOAD(node->process) == process)
			STORE(node->process, graph->nodes[node->id].process);
}

void graph_created(const char *name)
{
	struct rte_graph *address = lookup && name ? lookup(name) : NULL;
	struct graph *graph = graph_at(address);

	if (address && !graph && (graph = calloc(1, sizeof(*graph)))) {
		graph->address = address;
		graph->next = graphs;
		STORE(graphs, graph);
	}
	if (!graph)
		return;
	for (struct graph *earlier = graphs; earlier; earlier = earlier->next)
		if (strcmp(earlier->name, name) == 0)
			earlier->name[0] = '\0';
	snprintf(graph->name, sizeof(graph->name), "%s", name);
	graph->is_wrapped = false;
}

/* It does not fault on memory that DPDK has unmapped, as it does with all of it at its end. */
static bool peek(void *address, void *word)
{
	const struct iovec to = { word, sizeof(void *) }, from = { address, sizeof(void *) };

	return process_vm_readv(getpid(), &to, 1, &from, 1, 0) > 0;
}

/* Whether the graph of this name is one that is known, and not a new one in its place. */
static bool is_known(const char *name)
{
	const struct graph *graph = graphs;
	rte_node_process_t found;

	while (graph && strcmp(graph->name, name) != 0)
		graph = graph->next;
	return graph && (!graph->is_wrapped || !graph->witness || !peek(graph->witness, &found) || found == process);
}

/* The ids have gaps where graphs have been destroyed. */
static void search(void)
{
	unsigned int left = max_count();

	for (unsigned int id = 0; left > 0 && id < MAX_GRAPH_ID; id++) {
		const char *name = id_to_name(id);

		left -= name != NULL;
		if (name && !is_known(name))
			graph_created(name);
	}
	if (left > 0)
		note("start it with `pmuscope run`", "a late plug-in could not find %u of the graphs by id", left);
}

void graphs_follow(bool is_wanted, bool must_search)
{
	if (!lookup || !max_count || !id_to_name)
		return;
	if (must_search && is_wanted)
		search();
	for (struct graph *graph = graphs; graph; graph = graph->next) {
		void *word;

		if (graph->is_wrapped == is_wanted || !graph->name[0])
			continue;
		if ((peek(graph->address, &word) || errno != EFAULT) && lookup(graph->name) == graph->address)
			is_wanted ? wrap(graph) : unwrap(graph);
		else
			graph->name[0] = '\0';
		graph->is_wrapped = is_wanted;
	}
}
