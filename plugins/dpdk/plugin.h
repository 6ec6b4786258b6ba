/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The DPDK plug-in: nodes for an application that has none.
 *
 *   front/       a library of its own, which loads the plug-in that was built for the application's release
 *   entry.c      what the plug-in offers the front
 *   attach.c     opens and closes the session, and stands in for a few of DPDK's functions
 *   symbols.c    looks DPDK's symbols up, as the plug-in links none
 *   eal.c        finds out whether the EAL is running, and whether other processes share it
 *   ports.c      puts the wrappers into each port's burst functions, and takes them out
 *   bursts.c     those wrappers
 *   graphs.c     the same for the nodes of an rte_graph
 *   workers.c    each thread's probe
 *   telemetry.c  the /pmu commands on DPDK's socket
 *   trace.c      the --trace flags on the EAL's command line
 */

#ifndef PLUGIN_H
#define PLUGIN_H

#include <dlfcn.h>
#include <pthread.h>

#include <rte_ethdev.h>

#include <pmuscope/plugin.h>

#pragma GCC visibility push(hidden)

/* As the kernel's READ_ONCE. gcc spends an instruction on the address of an atomic load. */
#define LOAD(place) (*(volatile __typeof__(place) *)&(place))
#define ACQUIRE(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

/* A wrapper is told only the queue, so each port has its own. There is one more for rehearsals. */
#define PORTS 64
#define TRIAL_PORT PORTS

enum direction { RX, TX, DIRECTIONS };

typedef uint16_t (*burst_fn)(void *queue, struct rte_mbuf **packets, uint16_t count);

/* One queue of a port, in one direction. */
struct lane {
	void *queue;
	/* How many bytes into a probe's cells its node's are. */
	size_t cell;
	/* The lane that its thread went to from here, the last time. */
	struct lane *next;
	int node;
};

/*
 * A burst so far, in one word that a receive resets. From the lowest bit: the packets that it received, how often it has sent
 * something or run a graph node, and how often it has been asked to send nothing or has polled a source node. Those are no work.
 */
#define BURST_CALL (1ull << 16)
#define BURST_EMPTY_SEND (1ull << 48)
#define BURST_PACKETS(burst) ((uint16_t)(burst))
#define BURST_IS_IDLE(burst) ((uint32_t)(burst) == 0)
/* A thread that makes this many calls of either kind without receiving is taken to never receive. */
#define BURST_MOST_CALLS 1024
#define BURST_SENDS_ONLY (BURST_MOST_CALLS * (BURST_CALL | BURST_EMPTY_SEND))

/*
 * One thread. At most one of `unsampled`, `looping`, `enclosing` and `resting` is set, and none is while a driver runs.
 * The first four fields are loaded in pairs.
 */
struct worker {
	/* The wrappers make the bursts, and add the one under way to these cells themselves. */
	struct pmuscope_cells *unsampled;
	uint64_t burst;
	/* The probe that has those cells, and the ones of `app` among them. */
	struct pmuscope_probe *unsampled_probe;
	struct pmuscope_cells *app_cells;
	/* The wrappers make this probe's bursts, by calling the library. */
	struct pmuscope_probe *looping;
	unsigned int app;
	/* Somebody else makes them, and the wrappers are scopes: it is the application's probe, or a graph node is running. */
	struct pmuscope_probe *enclosing;
	/* No burst is under way. */
	struct pmuscope_probe *resting;
	struct pmuscope_probe *own;
	/* How many wrappers are using `enclosing`. */
	unsigned int depth;
	/* The application has opened or closed a probe, or the thread is new. */
	bool needs_probe;
	/* The session has refused the thread a probe. This is under the same lock as the next two. */
	bool is_refused;
	/* The application's probe, and whether that has been left to this thread to close. Both are under a lock. */
	bool must_close;
	struct pmuscope_probe *borrowed;
	const struct graph *last_graph;
	/* The graph node that has begun the burst. It is only compared. */
	const void *first_source;
	struct worker *next;
	/* The last lane that the thread used on each port. */
	struct lane *lanes[DIRECTIONS][PORTS + 1];
};

/* attach.c */
extern const struct pmuscope_plugin plugin;
extern struct pmuscope_session *session;
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* While the cause of an epoch's note lasts, raise it again in each update, so that the next epoch has it too. */
void add_note(enum pmuscope_lasts, const char *fix, const char *format, ...) __attribute__((format(printf, 3, 4)));
#define note(...) add_note(PMUSCOPE_FOR_SESSION, __VA_ARGS__)
#define note_for_epoch(...) add_note(PMUSCOPE_FOR_EPOCH, __VA_ARGS__)
/* DPDK's memory and locks are used only while the EAL runs. This waits for an update that is under way. */
void set_eal_running(bool);

/* symbols.c */
void *find_symbol(void *first, const char *name);
size_t symbol_size(void *address);
#define FIND(name) ((__typeof__(&name))find_symbol(RTLD_DEFAULT, #name))

/* eal.c */
void eal_init(void);
bool eal_watch(void);
bool eal_is_shared(void);

/*
 * ports.c. The follow functions of this file and of graphs.c are called under attach.c's lock, and say whether they
 * have put a wrapper in. `is_announced`: a change needs no note, as it has only just been made or a note covers it.
 */
extern burst_fn drivers[DIRECTIONS][PORTS + 1];
extern struct lane no_lane;
bool ports_init(void);
bool ports_follow(bool is_wanted, bool is_announced);
struct lane *find_lane(enum direction, unsigned int port, void *queue);

/* bursts.c */
extern const burst_fn wrappers[DIRECTIONS][PORTS + 1];
void rehearse(struct pmuscope_probe *, int node, uint32_t rounds, int kind);

/* graphs.c */
bool has_graph_library(void);
void graphs_init(bool is_late, bool is_eal_watched);
bool graphs_follow(bool is_wanted, bool is_announced);

/* workers.c. A thread that has none yet shares one in which nothing is set. */
extern __thread struct worker *self __attribute__((tls_model("initial-exec")));
bool workers_prepare(void);
bool workers_init(void);
void note_refused_workers(void);
struct worker *worker_with_probe(void);
struct pmuscope_probe *worker_probe(void);
void worker_rest(void);
void worker_opening(void);
bool worker_closing(struct pmuscope_probe *);

/* telemetry.c */
void telemetry_init(void);

/* trace.c. `argv` is what rte_eal_init has been given, or NULL for the process's own command line. */
int attach_with_trace_flags(int argc, char **argv);

/* Has the rest of the burst under way go through the library. Whatever looks at `looping` calls this first. */
static __rte_always_inline void stop_counting_inline(struct worker *worker)
{
	if (unlikely(worker->unsampled)) {
		worker->looping = worker->unsampled_probe;
		worker->unsampled = NULL;
	}
}

/* Ends the burst under way, if there is one, and begins the next. Until `looping` is set again, no wrapper counts. */
static __rte_always_inline struct pmuscope_probe *next_burst(struct worker *worker)
{
	struct pmuscope_probe *probe = worker->looping;

	if (unlikely(!probe)) {
		probe = worker->resting;
		worker->resting = NULL;
		pmuscope_begin(probe);
		return probe;
	}
	worker->looping = NULL;
	pmuscope_plugin_next_burst(probe, worker->app, BURST_PACKETS(worker->burst), BURST_IS_IDLE(worker->burst));
	return probe;
}

#pragma GCC visibility pop

#endif
