/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * pmuscope's plug-in API: nodes for a host that has none, from hooks in that host's loop.
 *
 * A plug-in also uses pmuscope.h, whose rules hold here. All plug-ins of a process share one session, with each other and
 * with the application. Their functions may be called until the process ends, so link a plug-in with -z nodelete.
 */

#ifndef PMUSCOPE_PLUGIN_H
#define PMUSCOPE_PLUGIN_H

#include <stdbool.h>

#include <pmuscope.h>

#ifdef __cplusplus
extern "C" {
#endif

/* This changes whenever anything below does. A library refuses a plug-in that was built for another version. */
#define PMUSCOPE_PLUGIN_VERSION 8

/* A library of another version may lack a function. The plug-in must still load, so that it can be refused. */
#define PMUSCOPE_WEAK_ __attribute__((__weak__))

/* ---- Attaching ---- */

/* A plug-in, which is a static object. Every function may be NULL. */
struct pmuscope_plugin {
	const char *name;
	/* Logs one line for the user. */
	void (*say)(const char *line);

	/*
	 * The rest is for a guest: a plug-in that gives way on a thread where the application, or a plug-in that is no
	 * guest, opens a probe. It then borrows that probe, and its hooks become scopes in the other's bursts.
	 */

	/* Another probe is about to be opened on this thread, so the guest closes its own. */
	void (*opening)(void);
	/* A borrowed probe is being closed, on any thread. After false it stays open until the guest closes it too. */
	bool (*closing)(struct pmuscope_probe *probe);
	/* Gives the probe on which rte_pmu_trace_read fires on this thread, or NULL. */
	struct pmuscope_probe *(*probe)(void);
};

/*
 * Joins the process's session, or opens one with these options: a list of words that ends with NULL, or NULL itself. The
 * version is PMUSCOPE_PLUGIN_VERSION. After a failure the plug-in must make no other call, and its host runs on.
 *
 *   -ENOEXEC  the library has another version
 *   -EBUSY    a plug-in of this name has attached already
 *   -EINVAL   an option is wrong
 */
int pmuscope_plugin_attach(unsigned int version, const struct pmuscope_plugin *plugin, const char *const *options,
			   struct pmuscope_session **out);

/*
 * For a host with tracing flags of its own: whether a pattern of --trace is valid, and matches a tracepoint's name. This
 * call and the next may come before attaching, so check that the library has them.
 */
PMUSCOPE_WEAK_ bool pmuscope_plugin_trace_matches(const char *regex, const char *name);

/* For a host whose configuration has the options as one text: calls `each` for every word, as a shell would split them. */
PMUSCOPE_WEAK_ int pmuscope_plugin_split(const char *text, void (*each)(void *context, const char *word), void *context);

/*
 * The last plug-in to detach closes the session, as pmuscope_session_close would. That waits for the control thread, so
 * `follow` and `done` must not detach.
 */
PMUSCOPE_WEAK_ int pmuscope_plugin_detach(const struct pmuscope_plugin *plugin);

/*
 * ---- Steering ----
 *
 * A start or a reset holds the session's lock for up to tens of milliseconds. So that a worker never waits for it, leave
 * these to another thread: pmuscope_plugin_is_counting, pmuscope_plugin_note, and the calls under "Nodes" and "Threads
 * and resources". Adding a node and renaming one wait for that lock only in a session that has traced.
 */

/* Returns 1 if the session counts, and 0 if it is stopped. */
PMUSCOPE_WEAK_ int pmuscope_plugin_is_counting(struct pmuscope_session *session);

/*
 * Has `follow` told whether the session counts: now, and before and after each command. Before a start it is told true,
 * so that it can put its hooks in. Unless `milliseconds` is 0, the control thread also calls it at least that often. Calls
 * may overlap.
 */
PMUSCOPE_WEAK_ int pmuscope_plugin_follow(struct pmuscope_session *session, void (*follow)(bool is_counting),
					  unsigned int milliseconds);

enum pmuscope_command { PMUSCOPE_START, PMUSCOPE_STOP, PMUSCOPE_RESET };

/*
 * Leaves a command for the control thread, and returns at once. The options are those of `pmuscope start`, or NULL.
 * Unless this fails or `done` is NULL, that thread calls `done` once. `error` is NULL, or says why nothing has changed.
 */
PMUSCOPE_WEAK_ int pmuscope_plugin_steer(struct pmuscope_session *session, enum pmuscope_command command,
					 const char *options, void (*done)(void *context, const char *error),
					 void *context);

/* ---- Nodes. pmuscope_node adds one, on any thread and at any time. ---- */

/* Gives a node a name that no other has. The node keeps its id and its totals. */
PMUSCOPE_WEAK_ int pmuscope_plugin_rename(struct pmuscope_session *session, int node, const char *name);

/*
 * Says that no thread will use this id again. The node's rows stay until the next start or reset, and a new node may then
 * get the id. Until then, pmuscope_node with the same name brings the node back.
 */
PMUSCOPE_WEAK_ int pmuscope_plugin_retire(struct pmuscope_session *session, int node);

/* Sets `depth` on a node's rows, until the next start or reset. Call it from `follow`. */
PMUSCOPE_WEAK_ int pmuscope_plugin_set_depth(struct pmuscope_session *session, int node, uint32_t depth);

/* Labels a node's rows with a device, or with none. With `counts_drops`, their `dropped` is 0 until there is a drop. */
PMUSCOPE_WEAK_ int pmuscope_plugin_describe(struct pmuscope_session *session, int node, const char *device,
					    bool counts_drops);

/*
 * The name of the node for a stretch that may be waiting or work, as on a thread that spins on a queue which has no hook.
 * Every lap of it is idle, so that it is no cost. A thread that spends time there has no `busy` and no capacity.
 */
#define PMUSCOPE_WAIT_OR_WORK "wait_or_work"

/*
 * The name of the node for the last lap of each burst, in a host whose inputs cannot be told by their names. That lap's
 * packets are then the ones that have entered the thread.
 */
#define PMUSCOPE_MAIN_LOOP "main-loop"

/* ---- Threads and resources ---- */

/*
 * Gives a thread a row with the kernel's counts, in each epoch in which no probe of that name has a lap. Before the thread
 * ends, call this again with a tid of 0.
 */
PMUSCOPE_WEAK_ int pmuscope_plugin_watch(struct pmuscope_session *session, const char *name, uint32_t tid);

enum pmuscope_resource_kind { PMUSCOPE_PORT, PMUSCOPE_RING, PMUSCOPE_POOL };

struct pmuscope_resource {
	enum pmuscope_resource_kind kind;
	/* `device` may be NULL. */
	const char *name, *device;
	/*
	 * A port's missed packets and failed allocations, as totals that only grow. For a ring or a pool, the entries that are
	 * used now and all that it has.
	 */
	uint64_t values[2];
	/* Unless `reason` is NULL, the values are absent. */
	const char *reason, *fix;
};

/* Replaces all of this plug-in's resources, of which it may have 1,024. Call it from `follow`. */
PMUSCOPE_WEAK_ int pmuscope_plugin_set_resources(const struct pmuscope_plugin *plugin,
						 const struct pmuscope_resource *resources, size_t count);

/* ---- Results ---- */

/* An epoch ends at the next start or reset. */
enum pmuscope_lasts { PMUSCOPE_FOR_SESSION, PMUSCOPE_FOR_EPOCH };

/* Adds a note to the snapshots. Repeating it adds nothing. */
PMUSCOPE_WEAK_ int pmuscope_plugin_note(struct pmuscope_session *session, enum pmuscope_lasts lasts, const char *reason,
					const char *fix);

/* Gives -ENODEV, with the reason as the last error, if a thread's probe cannot count one of the events. */
PMUSCOPE_WEAK_ int pmuscope_plugin_check(struct pmuscope_session *session);

/* The table that `pmuscope show --per-queue` prints. The caller frees it with free(). */
PMUSCOPE_WEAK_ int pmuscope_plugin_table(struct pmuscope_session *session, char **out);

enum pmuscope_list { PMUSCOPE_BUNDLES, PMUSCOPE_SOURCES };

/* A table of what this host can count. It needs no session. The caller frees it with free(). */
PMUSCOPE_WEAK_ int pmuscope_plugin_list(enum pmuscope_list what, char **out);

/*
 * One number of one node on one thread. Its name is calls, packets, idle_calls, dropped, depth, or an event's. An event in
 * the node's idle polls has `idle_` before its name.
 */
struct pmuscope_count {
	const char *thread, *node, *name;
	uint64_t value;
	bool is_estimate;
};

/* Takes a snapshot, and calls `each` for every number that is not absent. The strings last for that call. */
PMUSCOPE_WEAK_ int pmuscope_plugin_counts(struct pmuscope_session *session,
					  void (*each)(void *context, const struct pmuscope_count *count), void *context);

/* For a host with telemetry of its own: calls `each` for every command that pmuscope_telemetry takes. */
PMUSCOPE_WEAK_ void pmuscope_plugin_commands(void (*each)(const char *name, const char *help));

/* Takes a telemetry reply entry by entry. `dict` adds a dict to another, and returns the new one. */
struct pmuscope_writer {
	void *(*dict)(void *dict, const char *key);
	void (*text)(void *dict, const char *key, const char *text);
	void (*number)(void *dict, const char *key, uint64_t number);
};

/* Carries out one of those commands, and writes the reply into `dict`. Any other request gives -EINVAL. */
PMUSCOPE_WEAK_ int pmuscope_plugin_answer(struct pmuscope_session *session, const char *request,
					  const struct pmuscope_writer *writer, void *dict);

/* The directory below which the trace is saved, or -ENOENT if nothing is traced. The caller frees it with free(). */
PMUSCOPE_WEAK_ int pmuscope_plugin_trace_dir(struct pmuscope_session *session, char **out);

/*
 * ---- Probes ----
 *
 * A plug-in's bursts have no gaps: it gives what lies between its hooks to a node of its own. pmuscope_begin opens the
 * first burst, and the first after a pause that is nobody's. pmuscope_plugin_next_burst opens the others.
 *
 * The calls that take a probe check nothing. It must be the calling thread's and not NULL, and a node must be one that
 * the session has given out.
 */

/* The library asks for rounds of each kind. Unhooked ones are the host's part of the nested ones, without the hooks. */
enum { PMUSCOPE_FLAT_ROUNDS, PMUSCOPE_NESTED_ROUNDS, PMUSCOPE_UNHOOKED_ROUNDS };

/*
 * Opens the calling thread's probe, or returns NULL. pmuscope_probe_close closes it.
 *
 * `rehearse` calls pmuscope_plugin_rounds, so that the library can measure the plug-in's real hooks. Their cost is then
 * subtracted from each node, and counts against a budget. It runs here, and may run inside any call that opens a burst.
 */
PMUSCOPE_WEAK_ struct pmuscope_probe *
pmuscope_plugin_probe_open(const struct pmuscope_plugin *plugin, const char *name,
			   void (*rehearse)(struct pmuscope_probe *probe, int node, uint32_t rounds, int kind));

/* For a guest: the last probe that another has opened on this thread and not closed, or NULL. */
PMUSCOPE_WEAK_ struct pmuscope_probe *pmuscope_plugin_borrow(const struct pmuscope_plugin *plugin);

/*
 * Runs a rehearsal's rounds, through two functions that drive the hooks around no work. `burst` ends the burst under way
 * with a lap of `rest`, opens the next, and laps `first`. `scope` enters a node and leaves it. No call is idle.
 */
PMUSCOPE_INLINE_ void pmuscope_plugin_rounds(int node, uint32_t rounds, int kind, void *context,
					     void (*burst)(void *context, int rest, int first),
					     void (*scope)(void *context, int node))
{
	if (kind == PMUSCOPE_FLAT_ROUNDS) {
		for (; rounds > 0; rounds--)
			burst(context, node + 2, node);
		return;
	}
	burst(context, node, node);
	for (; rounds > 0; rounds--) {
		scope(context, node + 1);
		burst(context, node + 2, node);
		scope(context, node + 1);
		scope(context, node + 1);
		burst(context, node + 3, node);
	}
}

/*
 * Ends the burst with a lap and opens the next, with one reading of the counters for both. The packets are the burst's size,
 * from which the thread's capacity follows, so give every burst's last lap to one node, with the packets that came in.
 */
PMUSCOPE_WEAK_ PMUSCOPE_HOT_ void pmuscope_plugin_next_burst(struct pmuscope_probe *probe, uint32_t node,
							     uint32_t packets, bool is_idle);

PMUSCOPE_INLINE_ void pmuscope_plugin_lap(struct pmuscope_probe *probe, uint64_t node, uint32_t packets, bool is_idle)
{
	if (probe->lap_)
		probe->lap_(probe, probe->first_node_ + 2 * node + is_idle, packets);
}

PMUSCOPE_INLINE_ void pmuscope_plugin_enter(struct pmuscope_probe *probe, uint64_t node)
{
	if (probe->enter_)
		probe->enter_(probe, probe->first_node_ + 2 * node);
}

PMUSCOPE_INLINE_ void pmuscope_plugin_leave(struct pmuscope_probe *probe, uint64_t node, uint32_t packets, bool is_idle)
{
	if (probe->leave_)
		probe->leave_(probe, probe->first_node_ + 2 * node + is_idle, packets);
}

/* ---- The inline path. A burst that is not sampled, traced or profiled only counts calls and packets, in the node's cells. ---- */

struct pmuscope_cell {
	uint64_t calls_, begun_, packets_, extra_;
};

struct pmuscope_cells {
	struct pmuscope_cell busy, idle;
};

/* More of a probe. In a forked child it is all zeros. */
struct pmuscope_plugin_probe_ {
	struct pmuscope_probe head_;
	/* The clock at the start of the burst, shifted up by 24 bits, and the bits of a burst that need the library. */
	uint64_t stamp_, unusual_;
	void *lead_;
	/* The bursts and the ticks of each size, or NULL while bursts are not timed. */
	uint64_t (*times_)[2];
	/* The bursts until the library has to be called. It is below 0 while every burst needs the library. */
	int64_t countdown_;
	uint64_t reserved_[4];
	struct pmuscope_cell *cells_;
	uint64_t first_cell_;
};

#define PMUSCOPE_MORE_(probe) PMUSCOPE_CAST_(struct pmuscope_plugin_probe_ *, PMUSCOPE_CAST_(void *, probe))

/* Whether the rest of the burst under way may be counted inline. The library's calls are right in any burst. */
PMUSCOPE_INLINE_ bool pmuscope_plugin_is_inline(struct pmuscope_probe *probe)
{
	return PMUSCOPE_MORE_(probe)->countdown_ > 1;
}

/* Times a burst of so many packets. After false nothing has changed, and the library has to do that. */
PMUSCOPE_INLINE_ bool pmuscope_plugin_time_(struct pmuscope_plugin_probe_ *more, uint64_t (*all)[2], uint32_t packets)
{
	uint64_t now = 0, stamp = more->stamp_, unusual = more->unusual_, burst, *times, bursts, ticks;

#if defined(__x86_64__)
	now = __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
	__asm__ volatile("mrs %0, cntvct_el0" : "=r"(now));
#else
	return false;
#endif
	PMUSCOPE_TOGETHER_(stamp, unusual);
	now <<= 24;
	burst = now - stamp + packets;
	if (__builtin_expect(!!(burst & unusual), 0))
		return false;
	more->stamp_ = now;
	times = all[PMUSCOPE_CAST_(uint16_t, burst)];
	/* Given the address in two parts, the compiler does not pair its loads. */
	__asm__("" : "+r"(times));
	bursts = times[0];
	ticks = times[1];
	PMUSCOPE_TOGETHER_(bursts, ticks);
	times[0] = bursts + 1;
	times[1] = ticks + (burst >> 24);
	return true;
}

/*
 * Opens the next burst, if both it and the one under way may be counted inline. The caller then adds the last lap, which has
 * these packets, to its cell. After false nothing has changed, and the caller needs pmuscope_plugin_next_burst. No scope may
 * be open.
 */
PMUSCOPE_INLINE_ bool pmuscope_plugin_next_burst_inline(struct pmuscope_probe *probe, uint32_t packets)
{
	struct pmuscope_plugin_probe_ *more = PMUSCOPE_MORE_(probe);
	uint64_t (*times)[2] = more->times_;
	int64_t next = more->countdown_;
	/* gcc would spend an instruction on the address of an atomic load. */
	const void *mail = *PMUSCOPE_CAST_(void *const volatile *, &probe->mail_);
	bool is_usual;

	/* The two pointers are equal only if both are NULL. */
#if defined(__aarch64__) && defined(__GCC_ASM_FLAG_OUTPUTS__)
	__asm__("subs %1, %1, #1; ccmp %2, %3, #0, gt" : "=@cceq"(is_usual), "+&r"(next) : "r"(mail), "r"(times));
#else
	is_usual = --next > 0 && mail == times;
#endif
	if (__builtin_expect(!is_usual, 0) && (next <= 0 || mail || !pmuscope_plugin_time_(more, times, packets)))
		return false;
	more->countdown_ = next;
	return true;
}

/*
 * The cells of the nodes, by id, for a burst that may be counted inline. They stay in place until the library next opens
 * a burst. A forked child must not use its parent's.
 */
PMUSCOPE_INLINE_ struct pmuscope_cells *pmuscope_plugin_cells(struct pmuscope_probe *probe)
{
	void *cells = PMUSCOPE_MORE_(probe)->cells_ + (probe->first_node_ - PMUSCOPE_MORE_(probe)->first_cell_);

	return PMUSCOPE_CAST_(struct pmuscope_cells *, cells);
}

/*
 * Adds a call to a cell. This is the library's sequence lock without its barriers, which would wait for the host's stores.
 * The cell has no totals, so the worst that a reader can see is the calls and the packets one burst apart.
 */
PMUSCOPE_INLINE_ void pmuscope_plugin_add(struct pmuscope_cell *cell, uint64_t packets)
{
	uint64_t calls = cell->begun_ + 1;

	packets += cell->packets_;
	PMUSCOPE_TOGETHER_(calls, packets);
	cell->begun_ = calls;
	cell->packets_ = packets;
	__asm__ volatile("" : : : "memory");
	cell->calls_ = calls;
}

/* Adds to the `dropped` of a node's busy cell. */
PMUSCOPE_INLINE_ void pmuscope_plugin_add_dropped(struct pmuscope_cell *cell, uint32_t packets)
{
	__atomic_store_n(&cell->extra_, (cell->extra_ + packets) | UINT64_C(1) << 63, __ATOMIC_RELAXED);
}

/* Adds to a node's `dropped`, in a burst of any kind. */
PMUSCOPE_INLINE_ void pmuscope_plugin_drop(struct pmuscope_probe *probe, uint64_t node, uint32_t packets)
{
	if (probe->lap_)
		pmuscope_plugin_add_dropped(&pmuscope_plugin_cells(probe)[node].busy, packets);
}

#ifdef __cplusplus
}
#endif

#endif /* PMUSCOPE_PLUGIN_H */
