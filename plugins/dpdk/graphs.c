/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * Each node of an rte_graph is a scope, with the packets that its function returns. A walk polls all of its source nodes
 * and then works on their packets, so its first source begins a burst. The walk itself is `app`.
 *
 * A graph is a memzone, and is touched only from inside rte_memzone_walk, which holds the lock that rte_memzone_free
 * needs. The graph library's own functions are of no use here: they read its list without its lock, and in a secondary
 * process rte_graph_lookup rewrites every node.
 *
 * Each wrapper stands for one of the application's functions for good. So the application may keep a wrapper, put it back
 * or call it from a replacement, and whatever is found in a node can be wrapped.
 */

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include <rte_graph_worker.h>
#include <rte_memzone.h>

#include "plugin.h"

/* In place of the session's number for a node, until the session has been asked for one. An error is any other below 0. */
#define UNNAMED INT_MIN

struct graph_node {
	/* False if the graph has not had this node. */
	bool is_known;
	int node;
	bool is_source;
	char name[RTE_NODE_NAMESIZE];
};

/*
 * What the wrapper knows of the graph at an address. Ids are no key, as DPDK can give two graphs the same one. A record
 * is never freed, since a worker may be searching the list. Once its memzone has gone, it is reused for another graph.
 */
struct graph {
	/* NULL while the record is spare. */
	struct rte_graph *address;
	/* By DPDK's id for the node. */
	struct graph_node *nodes;
	rte_node_t count;
	struct graph *next;
	/* The last pass has seen its memzone. */
	bool is_present;
};

/*
 * What one pass over the memzones is to do, and what it has found. The application spins if it needs the memzones' lock
 * meanwhile, so naming nodes and adding notes, which may wait for the session, are left until afterwards.
 */
struct pass {
	bool is_wanted;
	enum occasion occasion;
	/* Whether `is_shared` has been found out during this pass. */
	bool knows_if_shared;
	bool is_shared;
	bool has_wrapped;
	bool found_other_layout, found_missed, found_uncounted;
};

#define WRAPPERS 512

/* The function that each wrapper stands for. */
static rte_node_process_t functions[WRAPPERS];
static unsigned int function_count;
static struct graph *graphs;
/* NULL if graphs are not followed. */
static __typeof__(&rte_memzone_walk) walk_memzones;
/* Nothing says when a graph is being created, so the plug-in leaves it alone until the application has walked it. */
static bool must_await_walk;

void graphs_init(bool is_late, bool is_eal_watched)
{
	if (!FIND(rte_graph_lookup))
		return;
	if (is_late && !(is_eal_watched && rte_graph_has_stats_feature())) {
		note("link DPDK dynamically, and start the application with `pmuscope run`",
		     "a late plug-in cannot safely follow this DPDK's graphs, so their nodes are part of `app`");
		return;
	}
	must_await_walk = is_late;
	walk_memzones = FIND(rte_memzone_walk);
}

static struct graph *graph_at(const struct rte_graph *address)
{
	struct graph *graph = ACQUIRE(graphs);

	while (graph && LOAD(graph->address) != address)
		graph = graph->next;
	return graph;
}

static __rte_always_inline uint16_t in_scope(struct pmuscope_probe *probe, const struct graph_node *known,
					     struct rte_graph *graph, struct rte_node *node, void **objects,
					     uint16_t count, rte_node_process_t function)
{
	pmuscope_enter(probe, known->node);
	count = function(graph, node, objects, count);
	if (known->is_source && count == 0)
		pmuscope_leave_idle(probe, known->node);
	else
		pmuscope_leave(probe, known->node, count);
	return count;
}

/* Whether a source node is the first of a walk: it has begun the last burst too, or other nodes have run since that began. */
static __rte_always_inline bool starts_walk(const struct worker *worker, const struct rte_node *source)
{
	/* Half of the room for packets is left for this source's. */
	return source == worker->first_source || (uint32_t)worker->burst >= BURST_CALL / 2;
}

/* What is known of a node, or NULL if the application has given it a wrapper before a pass has come to it. */
static __rte_always_inline const struct graph_node *known_node(struct worker *worker, const struct rte_graph *graph,
							       const struct rte_node *node)
{
	const struct graph *ours = LOAD(worker->last_graph);
	const struct graph_node *known;

	if (unlikely(!ours || LOAD(ours->address) != graph)) {
		ours = graph_at(graph);
		if (!ours)
			return NULL;
		STORE(worker->last_graph, ours);
	}
	if (unlikely(node->id >= ACQUIRE(ours->count)))
		return NULL;
	known = &ACQUIRE(ours->nodes)[node->id];
	return likely(known->is_known && known->node >= 0) ? known : NULL;
}

static __rte_noinline uint16_t process(struct rte_graph *graph, struct rte_node *node, void **objects, uint16_t count,
				       rte_node_process_t function)
{
	struct worker *worker = unlikely(LOAD(self->needs_probe)) ? worker_with_probe() : self;
	const struct graph_node *known = known_node(worker, graph, node);
	struct pmuscope_probe *probe = worker->enclosing;

	if (unlikely(!known))
		return function(graph, node, objects, count);
	if (unlikely(probe)) {
		const void *outer = worker->running_node;

		if (outer == node)
			return function(graph, node, objects, count);
		worker->running_node = node;
		worker->depth++;
		count = in_scope(probe, known, graph, node, objects, count, function);
		worker->depth--;
		worker->running_node = outer;
		return count;
	}
	stop_counting_inline(worker);
	if (unlikely(!worker->looping && !worker->resting))
		return function(graph, node, objects, count);

	if ((known->is_source && starts_walk(worker, node)) || !worker->looping || worker->burst & BURST_SENDS_ONLY) {
		worker->first_source = node;
		probe = next_burst(worker);
		worker->burst = 0;
	} else {
		probe = worker->looping;
		worker->looping = NULL;
	}
	worker->enclosing = probe;
	worker->running_node = node;
	count = in_scope(probe, known, graph, node, objects, count, function);
	worker->running_node = worker->enclosing = NULL;
	worker->looping = probe;
	/* Counting the polls ends a burst whose first source has gone with its graph. */
	worker->burst += known->is_source ? count + BURST_EMPTY_SEND : BURST_CALL;
	return count;
}

#define DEFINE(index) \
	static uint16_t process_##index(struct rte_graph *graph, struct rte_node *node, void **objects, uint16_t count) \
	{ \
		return process(graph, node, objects, count, functions[index]); \
	}
#define WRAPPER(index) process_##index,
#define EACH_WRAPPER(X) EACH_OF_256(X) SIXTY_FOUR(X, 04) SIXTY_FOUR(X, 05) SIXTY_FOUR(X, 06) SIXTY_FOUR(X, 07)

EACH_WRAPPER(DEFINE)

static const rte_node_process_t node_wrappers[WRAPPERS] = { EACH_WRAPPER(WRAPPER) };

/* The function that a wrapper stands for, or NULL if this is no wrapper. */
static rte_node_process_t function_behind(rte_node_process_t wrapper)
{
	for (unsigned int index = 0; index < function_count; index++)
		if (node_wrappers[index] == wrapper)
			return functions[index];
	return NULL;
}

/* Returns NULL if all the wrappers stand for other functions. */
static rte_node_process_t wrapper_for(rte_node_process_t function)
{
	for (unsigned int index = 0; index < function_count; index++)
		if (functions[index] == function)
			return node_wrappers[index];
	if (function_count == WRAPPERS)
		return NULL;
	functions[function_count] = function;
	return node_wrappers[function_count++];
}

/* The node at an offset in a graph's memzone, or NULL if there is none, as in a graph that is still being filled in. */
static struct rte_node *node_at(const struct rte_memzone *zone, rte_graph_off_t offset)
{
	struct rte_node *node = RTE_PTR_ADD(zone->addr, offset);

	if (offset < sizeof(struct rte_graph) || offset + sizeof(*node) > zone->len || LOAD(node->fence) != RTE_GRAPH_FENCE)
		return NULL;
	return node;
}

static bool holds_graph(const struct rte_memzone *zone)
{
	const struct rte_graph *graph = zone->addr;

	/* An external heap may be a device's memory, or not be mapped in this process. */
	if (zone->socket_id >= RTE_MAX_NUMA_NODES || zone->len < sizeof(*graph))
		return false;
	return LOAD(graph->fence) == RTE_GRAPH_FENCE && strncmp(graph->name, zone->name, sizeof(zone->name)) == 0;
}

/* Returns one more than the highest id among a graph's nodes, or 0 if the graph is not ready to be wrapped. */
static rte_node_t count_ids(const struct rte_memzone *zone, struct pass *pass)
{
	const struct rte_graph *graph = zone->addr;
	rte_graph_off_t offset = graph->nodes_start;
	bool has_been_walked = false;
	rte_node_t count = 0;

	for (rte_node_t left = graph->nb_nodes; left > 0; left--) {
		const struct rte_node *node = node_at(zone, offset);

		if (!node) {
			pass->found_other_layout = !must_await_walk;
			return 0;
		}
		has_been_walked |= LOAD(node->total_calls) > 0;
		count = RTE_MAX(count, node->id + 1);
		offset = node->next;
	}
	return has_been_walked || !must_await_walk ? count : 0;
}

/* The record for a graph, with room for this many ids, or NULL for want of memory. */
static struct graph *record_for(struct rte_graph *address, rte_node_t count)
{
	struct graph *graph = graph_at(address);

	if (!graph)
		graph = graph_at(NULL);
	if (!graph) {
		graph = map_zeros(sizeof(*graph));
		if (!graph)
			return NULL;
		graph->next = graphs;
		STORE(graphs, graph);
	}
	STORE(graph->address, address);
	graph->is_present = true;
	if (count > graph->count) {
		/* The old array is not freed, as a worker may be reading it. Doubling bounds what that wastes. */
		const rte_node_t room = RTE_MAX(count, 2 * graph->count);
		struct graph_node *nodes = map_zeros(room * sizeof(*nodes));

		if (!nodes)
			return NULL;
		if (graph->nodes)
			memcpy(nodes, graph->nodes, graph->count * sizeof(*nodes));
		STORE(graph->nodes, nodes);
		STORE(graph->count, room);
	}
	return graph;
}

static bool is_source(const struct rte_graph *graph, const struct rte_node *node)
{
	for (int32_t position = graph->head; position < 0; position++)
		if (graph->cir_start[position] == node->off)
			return true;
	return false;
}

/*
 * A secondary process takes the memzones' lock as it starts, after it has made its socket. So one that this check misses
 * cannot look a graph up until the pass is over, and its lookup then replaces the wrappers.
 */
static bool may_wrap(struct pass *pass)
{
	if (!pass->knows_if_shared)
		pass->is_shared = eal_is_shared();
	pass->knows_if_shared = true;
	return !pass->is_shared;
}

static void wrap(const struct rte_graph *graph, struct rte_node *node, struct graph_node *known, struct pass *pass)
{
	rte_node_process_t found = LOAD(node->process), wrapper;

	if (!known->is_known || strncmp(known->name, node->name, sizeof(known->name) - 1) != 0) {
		*known = (struct graph_node){ .is_known = true, .node = UNNAMED, .is_source = is_source(graph, node) };
		memcpy(known->name, node->name, sizeof(known->name) - 1);
		return;
	}
	if (function_behind(found) || !may_wrap(pass))
		return;
	wrapper = known->node < 0 ? NULL : wrapper_for(found);
	if (!wrapper) {
		pass->found_uncounted = true;
		return;
	}
	known->is_source = is_source(graph, node);
	if (!__atomic_compare_exchange_n(&node->process, &found, wrapper, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
		return;
	pass->has_wrapped = true;
	pass->found_missed |= rte_graph_has_stats_feature() ? LOAD(node->total_calls) > 0 : pass->occasion == UNANNOUNCED;
}

/* The application or a secondary process may be storing its own function meanwhile, which has to stay. */
static void unwrap(struct rte_node *node)
{
	rte_node_process_t found = LOAD(node->process), function = function_behind(found);

	if (function)
		__atomic_compare_exchange_n(&node->process, &found, function, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}

static void visit_memzone(const struct rte_memzone *zone, void *argument)
{
	struct rte_graph *address = zone->addr;
	struct graph *graph = graph_at(address);
	struct pass *pass = argument;
	rte_graph_off_t offset;
	rte_node_t count;

	if (graph)
		graph->is_present = true;
	if (!holds_graph(zone) || (count = count_ids(zone, pass)) == 0)
		return;
	graph = record_for(address, count);
	if (!graph) {
		pass->found_uncounted = true;
		return;
	}
	offset = address->nodes_start;
	for (rte_node_t left = address->nb_nodes; left > 0; left--) {
		struct rte_node *node = node_at(zone, offset);

		if (!node || node->id >= graph->count)
			return;
		if (pass->is_wanted)
			wrap(address, node, &graph->nodes[node->id], pass);
		else
			unwrap(node);
		offset = node->next;
	}
}

static void run_pass(struct pass *pass)
{
	for (struct graph *graph = graphs; graph; graph = graph->next)
		graph->is_present = false;
	pass->knows_if_shared = false;
	walk_memzones(visit_memzone, pass);
	for (struct graph *graph = graphs; graph; graph = graph->next) {
		if (graph->is_present || !graph->address)
			continue;
		STORE(graph->address, NULL);
		for (rte_node_t id = 0; id < graph->count; id++)
			graph->nodes[id].is_known = false;
	}
}

/* Asks the session for the number of each node that a pass has found, and says whether there were any. */
static bool name_nodes(void)
{
	bool has_named = false;

	for (struct graph *graph = graphs; graph; graph = graph->next) {
		for (rte_node_t id = 0; id < graph->count; id++) {
			struct graph_node *known = &graph->nodes[id];

			if (known->node == UNNAMED) {
				known->node = pmuscope_node(session, known->name);
				has_named = true;
			}
		}
	}
	return has_named;
}

/* A late plug-in has a note of its own on the calls that it has missed. */
static void add_notes(const struct pass *pass)
{
	if (pass->found_missed && pass->occasion != BEFORE_START && !must_await_walk)
		note_for_epoch("`pmuscope reset` starts whole totals",
			       "some graph nodes were found without their wrappers, and were part of `app` until then");
	if (pass->is_shared)
		note_for_epoch("walk the graphs in a primary process, and start counting before a secondary attaches",
			       "another process may share the graphs, so no more of their nodes are wrapped, and some may be "
			       "part of `app`");
	if (pass->found_other_layout)
		note_for_epoch("build the plug-in against the application's DPDK",
			       "graphs are laid out otherwise, and are part of `app`");
	if (pass->found_uncounted)
		note_for_epoch("use fewer nodes, or other names", "some graph nodes are not counted, and are part of `app`");
}

bool graphs_follow(bool is_wanted, enum occasion occasion)
{
	static bool may_be_wrapped;
	struct pass pass = { .is_wanted = is_wanted, .occasion = occasion };

	if (!walk_memzones)
		return false;
	if (!is_wanted) {
		if (may_be_wrapped)
			run_pass(&pass);
		may_be_wrapped = false;
		return false;
	}
	/*
	 * Another process cannot call this one's wrapper, and nothing says which process walks a graph, so no node is wrapped
	 * while there is one. No pass is made either: if this process were killed during it, the memzones' lock would stay
	 * held for the other.
	 */
	pass.is_shared = eal_is_shared();
	if (!pass.is_shared) {
		do
			run_pass(&pass);
		while (name_nodes());
	}
	may_be_wrapped |= pass.has_wrapped;
	add_notes(&pass);
	return pass.has_wrapped;
}
