/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The DPDK plug-in: nodes for an application that has none.
 *
 *   front/       a library of its own, which loads the plug-in that was built for the application's release
 *   entry.c      what the plug-in offers the front
 *   attach.c     opens and closes the session, and keeps everything below up to date
 *   stand_ins.c  stands in for the functions of DPDK's that change what there is to count
 *   symbols.c    looks DPDK's symbols up, as the plug-in links none
 *   peek.c       reads memory that the application may have freed
 *   eal.c        finds out whether the EAL is running, and whether other processes share it
 *   lcores.c     finds each lcore's thread, so that it has a row even if it reaches no wrapper
 *   ports.c      puts the wrappers into each port's burst functions, and takes them out
 *   bursts.c     those wrappers
 *   devices.c    the same for event and crypto devices
 *   calls.c      their wrappers, and vhost's
 *   queues.c     the nodes of those wrappers
 *   graphs.c     the wrappers for the nodes of an rte_graph
 *   losses.c     each port's missed packets and failed allocations
 *   rings.c      how full the rings and the mempools are
 *   workers.c    each thread's probe
 *   telemetry.c  the /pmu commands on DPDK's socket
 *   trace.c      the --trace flags on the EAL's command line
 */

#ifndef PLUGIN_H
#define PLUGIN_H

#include <dlfcn.h>
#include <pthread.h>
#include <sys/uio.h>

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
 * Where a burst's packets come from. A call begins a burst if its origin is that of the burst under way, or an earlier one
 * in this list. So a thread that dequeues what it has received itself counts those packets once. The last has a bit of its own.
 */
enum origin { FROM_PORT, FROM_EVENTS, FROM_CRYPTO, FROM_NOWHERE = 4 };

/*
 * A burst so far, in one word that a receive resets. From the lowest bit: the packets that it received, how often it has sent
 * something or run a graph node, its origin, and how often it has made a call that was no work, such as sending nothing.
 */
#define BURST_CALL (1ull << 16)
#define BURST_FROM(origin) ((uint64_t)(origin) << 40)
#define BURST_EMPTY_SEND (1ull << 48)
#define BURST_ORIGIN(burst) ((burst) >> 40 & 7)
#define BURST_PACKETS(burst) ((uint16_t)(burst))
#define BURST_IS_IDLE(burst) ((uint32_t)(burst) == 0)
/* A thread that makes this many calls of either kind without receiving is taken to never receive. */
#define BURST_MOST_CALLS 1024
#define BURST_SENDS_ONLY (BURST_MOST_CALLS * (BURST_CALL | BURST_EMPTY_SEND))

/* The kinds of node that calls.c counts. */
enum call_kind { EVENT_DEQUEUE, EVENT_ENQUEUE, CRYPTO_DEQUEUE, CRYPTO_ENQUEUE, VHOST_RX, VHOST_TX, CALL_KINDS };

/* A queue of one of those kinds whose node a thread has looked up. */
struct known_queue {
	uintptr_t queue;
	/* The kind, plus the `queues_generation` in which this was right. */
	uint32_t tag;
	uint32_t node;
};

#define KNOWN_QUEUE_BITS 8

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
	/* What an unsampled transmit needs after the driver. Keeping these in registers would cost it more. */
	struct pmuscope_cells *unsampled_again;
	uint32_t sending_cell, offered;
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
	/* The thread has polled for packets since it last rested. */
	bool is_polling;
	/* The session has refused the thread a probe. This is under the same lock as the next two. */
	bool is_refused;
	/* The application's probe, and whether that has been left to this thread to close. Both are under a lock. */
	bool must_close;
	struct pmuscope_probe *borrowed;
	const struct graph *last_graph;
	/* The graph node that has begun the burst, and the one that is running. Both are only compared. */
	const void *first_source, *running_node;
	struct worker *next;
	/* The last lane that the thread used on each port. */
	struct lane *lanes[DIRECTIONS][PORTS + 1];
	struct known_queue known_queues[1 << KNOWN_QUEUE_BITS];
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
bool is_attached(void);
/* `argv` is what rte_eal_init has been given, or NULL if the plug-in is too late to see that. */
void attach(int argc, char **argv);
void detach(void);
/* Updates wait from the first call to the second, which makes one. After false, the second is not to be called. */
bool begin_change(void);
void end_change(void);
/* These make an update, as the application may be about to use something new. The second is not for a worker to call. */
void look_again(void);
void look_for_rings_too(void);
int64_t milliseconds_now(void);
/* Memory that is never freed, or NULL. malloc would give the control thread an arena of 64 MB, which mlockall has to lock. */
void *map_zeros(size_t size);

/* Why an update is being made. */
enum occasion { UNANNOUNCED, AFTER_CHANGE, BEFORE_START };

/* symbols.c */
void *find_symbol(void *first, const char *name);
size_t symbol_size(void *address);
#define FIND(name) ((__typeof__(&name))find_symbol(RTLD_DEFAULT, #name))

/* The front forwards to a stand-in whose name is in the table in front/front.h. */
#define STAND_IN __attribute__((visibility("hidden")))
/* Calls DPDK's own. A program that only looks whether it has DPDK finds the stand-in, and there may be none. */
#define REAL(failure, name, ...) \
	({ \
		static __typeof__(&name) real; \
		if (unlikely(!LOAD(real))) \
			STORE(real, (__typeof__(&name))find_symbol(RTLD_NEXT, #name)); \
		likely(LOAD(real)) ? LOAD(real)(__VA_ARGS__) : (failure); \
	})

/* peek.c. The second function copies the parts one after another. */
bool peek(void *copy, const void *address, size_t size);
bool peek_parts(void *copy, const struct iovec *parts, unsigned int count);

/* eal.c */
void eal_init(void);
bool eal_is_primary(void);
bool eal_watch(void);
bool eal_is_shared(void);

/* lcores.c. `lcores_launching` says whether this is the lcore's first launch. */
void lcores_find(void);
bool lcores_launching(unsigned int lcore);
void lcores_follow(void);

/*
 * ports.c. The follow functions of all files are called under attach.c's lock. Those that have wrappers say whether they
 * have put one in. `is_announced`: a change needs no note, as it has only just been made or a note covers it.
 */
extern burst_fn drivers[DIRECTIONS][PORTS + 1];
extern struct lane no_lane;
void ports_init(void);
bool ports_follow(bool is_wanted, bool is_announced);
bool port_is_started(unsigned int port);
/* The name of a port's device, or NULL if the port has never been wrapped. */
const char *port_device(unsigned int port);
struct lane *find_lane(enum direction, unsigned int port, void *queue);

/* devices.c. A hook is what one wrapper stands for. Once given out, it never changes. */
typedef uint16_t (*device_fn)(void *queue, void *objects, uint64_t third, uint64_t fourth);
struct hook {
	device_fn driver;
	enum call_kind kind;
	uint8_t device;
};
#define HOOKS 256
extern struct hook hooks[HOOKS];
void devices_init(bool is_late);
bool devices_follow(bool is_wanted, bool is_announced);
/* The node for a queue on which the calling thread is about to call this hook's driver. */
unsigned int device_node(const struct hook *, void *queue);

/* calls.c */
extern const device_fn device_wrappers[HOOKS];
extern bool is_vhost_wanted;

/* queues.c. The generation changes whenever a queue may have got the address of another. */
extern uint32_t queues_generation;
bool queues_init(void);
void queues_note_limit(void);
void queues_follow(void);
/* A new node such as rx.0.1, or a negative number past the limit. */
int new_queue_node(const char *kind, unsigned int device, unsigned int queue);
/* The node for queues that have none of their own: rx.other or tx.other. */
int other_node(enum direction);
/* Finds or adds a queue's node. `label` gives the device's name, and is NULL for vhost. */
unsigned int queue_node(enum call_kind, unsigned int device, unsigned int queue, const char *(*label)(unsigned int));
/* Gives a vhost device's nodes the name of its socket. */
void label_vhost(unsigned int device, const char *name);

/* losses.c. `losses_list` returns how many resources it has filled in, which is at most PORTS. */
enum port_event { HAS_STARTED, IS_RUNNING, WILL_END, WAS_RESET };
void losses_init(bool is_late);
void losses_follow(bool is_counting);
/* These three are for the application's threads. The last takes a reading that the application has made. */
void losses_read(unsigned int port, enum port_event);
void losses_read_all(void);
void losses_seen(unsigned int port, const struct rte_eth_stats *);
/* No port's statistics are read from the first call to the second. After false, the second is not to be called. */
bool begin_port_call(void);
void end_port_call(void);
unsigned int losses_list(struct pmuscope_resource *);

/* rings.c. `rings_list` returns how many resources it has filled in, which is at most MAX_RINGS. */
#define MAX_RINGS 256
extern bool may_have_rings;
void rings_init(void);
void rings_follow(void);
unsigned int rings_list(struct pmuscope_resource *);

/* bursts.c */
extern const burst_fn wrappers[DIRECTIONS][PORTS + 1];
void rehearse(struct pmuscope_probe *, int node, uint32_t rounds, int kind);

/* graphs.c */
void graphs_init(bool is_late, bool is_eal_watched);
bool graphs_follow(bool is_wanted, enum occasion);

/* workers.c. A thread that has none yet shares one in which nothing is set. */
extern __thread struct worker *self __attribute__((tls_model("initial-exec")));
bool workers_prepare(void);
bool workers_init(void);
void note_refused_workers(void);
struct worker *worker_with_probe(void);
struct pmuscope_probe *worker_probe(void);
void worker_rest(void);
void worker_polls(struct worker *);
void end_sending_burst(struct worker *, struct pmuscope_probe *);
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
	if (unlikely(worker->burst & BURST_FROM(FROM_NOWHERE)))
		end_sending_burst(worker, probe);
	else
		pmuscope_plugin_next_burst(probe, worker->app, BURST_PACKETS(worker->burst), BURST_IS_IDLE(worker->burst));
	return probe;
}

/* The start of a burst that a transmit has begun. Each further transmit begins another. */
static __rte_always_inline uint64_t sending_burst(uint64_t moved, bool is_idle)
{
	return moved | BURST_FROM(FROM_NOWHERE) | BURST_MOST_CALLS * (is_idle ? BURST_EMPTY_SEND : BURST_CALL);
}

/* Hands the rest of a burst to the wrappers, which count it inline if they may. */
static __rte_always_inline void resume_loop(struct worker *worker, struct pmuscope_probe *probe)
{
	if (!pmuscope_plugin_is_inline(probe) || worker->burst & BURST_SENDS_ONLY) {
		worker->looping = probe;
		return;
	}
	worker->unsampled = worker->unsampled_again = pmuscope_plugin_cells(probe);
	worker->unsampled_probe = probe;
	worker->app_cells = &worker->unsampled[worker->app];
}

/* Adds a burst that has been counted inline to `app`. */
static __rte_always_inline void add_to_app(struct pmuscope_cells *app_cells, uint64_t burst)
{
	if (likely(!BURST_IS_IDLE(burst)))
		pmuscope_plugin_add(&app_cells->busy, BURST_PACKETS(burst));
	else
		pmuscope_plugin_add(&app_cells->idle, 0);
}

/* Each of these gives X the numbers from 0 in octal: 64 of them after a prefix, or 256. */
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n) \
	EIGHT(X, n##0) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define EACH_OF_256(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03)

#pragma GCC visibility pop

#endif
