/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * Each thread puts its own hooks in and takes them out, at the top of its main loop, so nothing here needs the barrier.
 *
 * VPP may sleep between the top of its loop and the first node. So a burst starts at that node, and the top of the loop ends
 * one only if no node has run since the last time.
 */

#include <stdio.h>

#include "graph.h"

/* A rehearsed burst has so many nodes, which gives a round as many readings as the library's budget takes it to have. */
#define REHEARSED_NODES 3

static void find_cells(struct worker *worker)
{
	worker->unsampled = pmuscope_plugin_is_inline(worker->probe) ? pmuscope_plugin_cells(worker->probe) : NULL;
}

/* Charges what has happened since the last node, and opens the next burst. */
static void next_burst(struct worker *worker)
{
	const uint32_t packets = worker->packets;

	worker->packets = 0;
	if (worker->unsampled && pmuscope_plugin_next_burst_inline(worker->probe, packets)) {
		worker_lap(worker, worker->loop_node, packets, packets == 0);
		return;
	}
	pmuscope_plugin_next_burst(worker->probe, worker->loop_node, packets, packets == 0);
	find_cells(worker);
}

void worker_start_pass(struct worker *worker)
{
	const uint32_t waiting = host_waiting_packets(worker);

	worker->is_between_passes = false;
	next_burst(worker);
	worker->packets = waiting;
}

void worker_after_new_node(struct worker *worker, uint32_t index, uint32_t packets, bool has_frame)
{
	worker_charge(worker, index, add_node(index) - 1, packets, has_frame);
}

/* The wait is no packet's cost, so it is an idle lap in a burst of its own. */
void worker_at_barrier(struct worker *worker, bool is_leaving)
{
	if (!worker->is_hooked)
		return;
	if (is_leaving)
		worker_lap(worker, barrier_node, 0, true);
	else
		next_burst(worker);
}

static void rehearse_burst(void *context, int rest, int first)
{
	struct worker *worker = context;

	worker->loop_node = rest;
	worker->packets = 1;
	host_rehearse_loop(worker);
	for (int node = 0; node < REHEARSED_NODES; node++)
		host_rehearse_node(worker, FIRST_TRIAL_INDEX + first);
}

/* A scope is a guest's, such as the DPDK plug-in's. */
static void rehearse_scope(void *context, int node)
{
	const struct worker *worker = context;

	pmuscope_plugin_enter(worker->probe, node);
	pmuscope_plugin_leave(worker->probe, node, 1, false);
}

static void rehearse(struct pmuscope_probe *probe, int node, uint32_t rounds, int kind)
{
	struct worker worker = { .probe = probe, .is_hooked = true, .is_rehearsal = true, .loop_node = node + 2 };

	if (kind == PMUSCOPE_UNHOOKED_ROUNDS)
		return;
	find_cells(&worker);
	if (kind == PMUSCOPE_NESTED_ROUNDS) {
		pmuscope_plugin_rounds(node, rounds, kind, &worker, rehearse_burst, rehearse_scope);
		return;
	}
	/* Nearly every node follows another, and not the start of a burst, so the one that is measured does too. */
	for (; rounds > 0; rounds--) {
		worker.packets = 1;
		host_rehearse_loop(&worker);
		host_rehearse_node(&worker, FIRST_TRIAL_INDEX + node + 3);
		host_rehearse_node(&worker, FIRST_TRIAL_INDEX + node);
	}
}

static bool has_probe(struct worker *worker)
{
	char reason[512];

	if (worker->probe || worker->is_refused)
		return worker->probe;
	worker->probe = pmuscope_plugin_probe_open(&plugin, worker->name, rehearse);
	worker->is_refused = !worker->probe;
	if (worker->is_refused) {
		snprintf(reason, sizeof(reason), "%s is not counted: %s", worker->name, pmuscope_last_error());
		session_leave_note(reason, "see the limits in the reference");
	}
	return worker->probe;
}

/* The `begin` takes up the start or the stop that has brought the thread here. */
static __attribute__((noinline)) void follow_session(struct worker *worker)
{
	if (!has_probe(worker))
		return;
	worker->is_hooked = !worker->is_hooked;
	host_hook(worker, worker->is_hooked);
	worker->loop_node = loop_node;
	worker->packets = 0;
	worker->is_between_passes = true;
	pmuscope_begin(worker->probe);
	find_cells(worker);
}

void worker_at_loop_top(struct worker *worker)
{
	if (RARELY(worker->is_hooked != __atomic_load_n(&is_counting, __ATOMIC_RELAXED)) && !worker->is_rehearsal)
		follow_session(worker);
	else if (!worker->is_between_passes)
		worker->is_between_passes = true;
	else if (worker->is_hooked)
		next_burst(worker);
}
