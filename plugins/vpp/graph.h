/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The VPP plug-in: a node for each graph node that runs, on each thread.
 *
 *   workers.c  each thread's probe, and its bursts
 *   nodes.c    the session's node for each of VPP's, under the name that it has now
 *   session.c  opens, steers and closes the session
 *
 * Those files and this one include nothing of VPP's, so that a test can be their host. These are VPP's side:
 *
 *   load.c     checks VPP's release, and registers the rest
 *   hooks.c    the callbacks from VPP's main loop
 *   cli.c      the commands
 *   stats.c    the totals in VPP's stats segment
 *   stack.c    a stack for the calls that take a snapshot
 *
 * A pass of VPP's main loop is a burst. Nodes do not nest, so each is a lap, and the dispatcher's work before a node is in
 * that node, as it is in VPP's own clocks. What lies between two passes is the node `main-loop`.
 */

#ifndef GRAPH_H
#define GRAPH_H

#include <pmuscope/plugin.h>

#pragma GCC visibility push(hidden)

#define ALWAYS_INLINE static inline __attribute__((__always_inline__))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

/* VPP's indices below this have a place in `node_numbers`. The last few are those of a rehearsal's nodes. */
#define NODE_INDICES (1u << 20)
#define TRIAL_NODES 4
#define FIRST_TRIAL_INDEX (NODE_INDICES - TRIAL_NODES)
/* The longest name of a node, with its NUL. */
#define NAME_BYTES 65

/* One of VPP's threads. Only that thread changes it. */
struct worker {
	/* The cells to add to while the burst under way is counted inline. Otherwise this is NULL. */
	struct pmuscope_cells *unsampled;
	struct pmuscope_probe *probe;
	/* The packets that have come into the burst under way, from input nodes or from another thread. */
	uint32_t packets;
	/* Whether the main loop has come round since a node last ran. */
	bool is_between_passes;
	bool is_hooked;
	/* Whether the worker is only a rehearsal's, and so stays hooked. */
	bool is_rehearsal;
	/* Whether the session has refused the thread a probe. */
	bool is_refused;
	/* The session's node for what lies between two passes. */
	uint32_t loop_node;
	char name[NAME_BYTES];
};

/* ---- What the host provides ---- */

/* Has `worker_before_node` and `worker_after_node` called on the calling thread, or no longer. */
void host_hook(struct worker *, bool is_wanted);
/* The packets in the frames that are waiting as a pass starts, which is those that other threads have handed over. */
uint32_t host_waiting_packets(struct worker *);
/* A node's name, which has no NUL. It lasts until the calling thread next comes to the barrier. */
const char *host_node_name(uint32_t index, size_t *length);
/* Runs `pmuscope_plugin_rounds`' work through the host's real hooks, for a worker that only a rehearsal has. */
void host_rehearse_loop(struct worker *);
void host_rehearse_node(struct worker *, uint32_t index);

/* ---- session.c ---- */

extern const struct pmuscope_plugin plugin;
/* NULL if there is none, and `why_no_session` then says why. */
extern struct pmuscope_session *session;
extern char why_no_session[];
extern bool is_counting;
/* This grows with each command and each rename. While counting is off, the totals change at no other time. */
extern uint32_t session_changes;
/* Opens the session with the words of a startup.conf's section, or stopped if there is none. Returns any complaint. */
const char *session_open(const char *options);
/* A worker must not wait for the session's lock, so it leaves a note for the main thread to add. */
void session_leave_note(const char *reason, const char *fix);
/* The main thread adds the note that has been left, and follows the nodes' names. */
void session_catch_up(void);
void session_close(void);
/*
 * Carries out a command, and calls `wait` for as long as that takes. It returns NULL, or why nothing has changed. The
 * caller frees that.
 */
char *session_steer(enum pmuscope_command, const char *options, void (*wait)(void));

/* ---- nodes.c ---- */

/* For each of VPP's indices, one more than the id of its node. It is 0 until the node has run. */
extern uint32_t node_numbers[NODE_INDICES];
extern uint32_t loop_node, barrier_node;
/* VPP's index of the input node by which packets come back from asynchronous crypto. They have entered the thread already. */
extern uint32_t returning_index;
bool nodes_init(void);
/* Gives a node its number. Any of VPP's threads may call these two. */
uint32_t add_node(uint32_t index);
void follow_renames(void);

/* ---- workers.c ---- */

void worker_at_loop_top(struct worker *);
void worker_at_barrier(struct worker *, bool is_leaving);
void worker_start_pass(struct worker *);
void worker_after_new_node(struct worker *, uint32_t index, uint32_t packets, bool has_frame);

ALWAYS_INLINE void worker_before_node(struct worker *worker)
{
	if (RARELY(worker->is_between_passes))
		worker_start_pass(worker);
}

ALWAYS_INLINE void worker_lap(struct worker *worker, uint64_t node, uint32_t packets, bool is_idle)
{
	struct pmuscope_cells *unsampled = worker->unsampled;

	if (unsampled)
		pmuscope_plugin_add(is_idle ? &unsampled[node].idle : &unsampled[node].busy, packets);
	else
		pmuscope_plugin_lap(worker->probe, node, packets, is_idle);
}

/* A call that was given no frame is a poll, and is idle if it has found no packet. */
ALWAYS_INLINE void worker_charge(struct worker *worker, uint32_t index, uint64_t node, uint32_t packets, bool has_frame)
{
	if (__builtin_expect(has_frame, 1)) {
		worker_lap(worker, node, packets, false);
	} else {
		if (index != returning_index)
			worker->packets += packets;
		worker_lap(worker, node, packets, packets == 0);
	}
}

ALWAYS_INLINE void worker_after_node(struct worker *worker, uint32_t index, uint32_t packets, bool has_frame)
{
	uint64_t number;

	if (RARELY(index >= NODE_INDICES || !(number = __atomic_load_n(&node_numbers[index], __ATOMIC_RELAXED))))
		worker_after_new_node(worker, index, packets, has_frame);
	else
		worker_charge(worker, index, number - 1, packets, has_frame);
}

#pragma GCC visibility pop

#endif
