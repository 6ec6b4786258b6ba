/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * Preloaded into a dynamic application, the plug-in stands in for a few of DPDK's functions, and so misses no packet.
 * Loaded with -d, or in a static application, nothing calls those. It then attaches late, and has to keep looking.
 */

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_graph.h>
#include <rte_launch.h>
#include <rte_version.h>

#include "plugin.h"

/* How often to look for ports and graphs when late, and otherwise for a driver that has changed its functions. */
#define LATE_MILLISECONDS 10
#define PROMPT_MILLISECONDS 250

/* The front forwards to a stand-in whose name is in the table in front/front.h. */
#define STAND_IN __attribute__((visibility("hidden")))
/* Calls DPDK's own. A program that only looks whether it has DPDK finds the stand-in, and there may be none. */
#define REAL(failure, name, ...) \
	({ \
		static __typeof__(&name) real; \
		if (!LOAD(real)) \
			STORE(real, (__typeof__(&name))find_symbol(RTLD_NEXT, #name)); \
		LOAD(real) ? LOAD(real)(__VA_ARGS__) : (failure); \
	})
/* Calls DPDK's own function that changes ports or graphs. Updates wait meanwhile, and one is made straight after. */
#define REAL_CHANGE(...) \
	({ \
		const bool is_followed = begin_change(); \
		const __auto_type result = REAL(__VA_ARGS__); \
		if (is_followed) \
			end_change(); \
		result; \
	})

struct pmuscope_session *session;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool has_tried, is_late, is_wanted, is_eal_running, is_eal_watched;
/* The process that attached, until it has detached. A forked child is another. */
static pid_t attached;
/* Calls under way that will announce their changes. */
static unsigned int changing;

void say(const char *format, ...)
{
	char line[1024], *fix;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	/* The library gives the fix a line of its own. */
	fix = strchr(line, '\n');
	if (fix)
		fprintf(stderr, "pmuscope: %.*s (%s)\n", (int)(fix - line), line, fix + strspn(fix, "\n "));
	else
		fprintf(stderr, "pmuscope: %s\n", line);
}

void add_note(enum pmuscope_lasts lasts, const char *fix, const char *format, ...)
{
	char reason[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	pmuscope_plugin_note(session, lasts, reason, fix);
}

static void note_lateness(void)
{
	note_for_epoch("`pmuscope reset` starts whole totals, and `pmuscope run` on a dynamic application misses none",
		       "the plug-in attached late, so the first packets after a port or a graph starts are missing");
}

static bool is_attached(void)
{
	return ACQUIRE(attached) == getpid();
}

void set_eal_running(bool is_running)
{
	const pid_t owner = ACQUIRE(attached);

	/* A forked child makes no updates, and may have inherited the lock from a thread that it does not have. */
	if (owner && owner != getpid())
		return;
	pthread_mutex_lock(&lock);
	is_eal_running = is_running;
	pthread_mutex_unlock(&lock);
}

static void update(bool is_announced)
{
	bool has_wrapped = false;

	if (!is_attached())
		return;
	if (is_announced || !changing)
		has_wrapped |= ports_follow(is_wanted, is_announced || is_late);
	if (is_eal_running && !changing)
		has_wrapped |= graphs_follow(is_wanted, is_announced || is_late);
	/* A start puts the wrappers in before its epoch begins, so that epoch does not get the note. */
	if (has_wrapped && is_late)
		note_lateness();
	note_refused_workers();
}

static void follow(bool is_counting)
{
	bool has_changed;

	pthread_mutex_lock(&lock);
	has_changed = is_counting != is_wanted;
	is_wanted = is_counting;
	update(has_changed);
	pthread_mutex_unlock(&lock);
}

static bool begin_change(void)
{
	if (!is_attached())
		return false;
	pthread_mutex_lock(&lock);
	changing++;
	pthread_mutex_unlock(&lock);
	return true;
}

/* The caller's errno is DPDK's to set. */
static void end_change(void)
{
	const int error = errno;

	pthread_mutex_lock(&lock);
	changing--;
	update(true);
	pthread_mutex_unlock(&lock);
	errno = error;
}

static void say_line(const char *line)
{
	say("%s", line);
}

/* In a forked child this finds a probe that counts nothing. */
static struct pmuscope_probe *probe_of_thread(void)
{
	return ACQUIRE(attached) ? worker_probe() : NULL;
}

const struct pmuscope_plugin plugin = {
	.name = "dpdk", .say = say_line, .opening = worker_opening, .closing = worker_closing, .probe = probe_of_thread,
};

/* `argv` is what rte_eal_init has been given, or NULL if the plug-in is too late to see that. */
static void attach(int argc, char **argv)
{
	const bool late = !argv;

	if (__atomic_exchange_n(&has_tried, true, __ATOMIC_RELAXED))
		return;
	is_late = late;
	if (!workers_prepare() || attach_with_trace_flags(argc, argv) < 0 || !workers_init() || !ports_init()) {
		say("counting nothing: %s", pmuscope_last_error());
		return;
	}
	eal_init();
	graphs_init(late, is_eal_watched);
	telemetry_init();
	if (late) {
		say("attached late, so the first packets after a port or a graph starts are not counted");
		note_lateness();
	}
	STORE(attached, getpid());
	pmuscope_plugin_follow(session, follow, late ? LATE_MILLISECONDS : PROMPT_MILLISECONDS);
}

/* The wrappers stay in, and turn off. DPDK's memory may be gone by now. */
__attribute__((destructor)) static void detach(void)
{
	pid_t own = getpid();

	if (!__atomic_compare_exchange_n(&attached, &own, 0, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
		return;
	/* No thread may be left holding a lock of DPDK's, which would stay held for the processes that share it. */
	set_eal_running(false);
	worker_rest();
	if (pmuscope_plugin_detach(&plugin) < 0)
		say("%s", pmuscope_last_error());
}

static void *await_eal(__rte_unused void *nothing)
{
	__typeof__(&rte_lcore_count) lcores = FIND(rte_lcore_count);

	while (lcores && lcores() == 0 && !LOAD(has_tried))
		usleep(1000 * LATE_MILLISECONDS);
	attach(0, NULL);
	return NULL;
}

/* On a thread, since a session starts one and waits for it, which would hang under the lock that dlopen holds. */
static void attach_late(void)
{
	sigset_t all, before;
	pthread_t thread;

	if (LOAD(has_tried))
		return;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	if (pthread_create(&thread, NULL, await_eal, NULL) == 0)
		pthread_detach(thread);
	else
		say("counting nothing: cannot start a thread");
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* The front calls this from its constructor. */
__attribute__((visibility("hidden"))) void load_late(void)
{
	is_eal_watched = has_graph_library() && eal_watch();
	attach_late();
	/* A daemon forks before it starts DPDK. */
	pthread_atfork(NULL, NULL, attach_late);
}

/* Before DPDK pins this thread, so that the control thread may use any of the process's CPUs. */
STAND_IN int rte_eal_init(int argc, char **argv)
{
	bool is_followed;
	int result;

	attach(argc, argv);
	is_followed = begin_change();
	result = REAL(-1, rte_eal_init, argc, argv);
	if (result >= 0)
		set_eal_running(true);
	if (is_followed)
		end_change();
	return result;
}

STAND_IN int rte_eal_cleanup(void)
{
	detach();
	return REAL(-ENOSYS, rte_eal_cleanup);
}

STAND_IN int rte_eth_dev_start(uint16_t port)
{
	return REAL_CHANGE(-ENOSYS, rte_eth_dev_start, port);
}

STAND_IN rte_graph_t rte_graph_create(const char *name, struct rte_graph_param *parameters)
{
	return REAL_CHANGE(RTE_GRAPH_ID_INVALID, rte_graph_create, name, parameters);
}

#if RTE_VERSION >= RTE_VERSION_NUM(23, 7, 0, 0)
STAND_IN rte_graph_t rte_graph_clone(rte_graph_t id, const char *name, struct rte_graph_param *parameters)
{
	return REAL_CHANGE(RTE_GRAPH_ID_INVALID, rte_graph_clone, id, name, parameters);
}
#endif

/* No graph is touched meanwhile. */
STAND_IN int rte_graph_destroy(rte_graph_t id)
{
	return REAL_CHANGE(-ENOSYS, rte_graph_destroy, id);
}

struct launch {
	lcore_function_t *function;
	void *argument;
};

static int run_and_rest(void *address)
{
	const struct launch launch = *(struct launch *)address;
	int result;

	free(address);
	result = launch.function(launch.argument);
	worker_rest();
	return result;
}

/* An lcore sleeps between two launches, which is not the application's work. */
STAND_IN int rte_eal_remote_launch(lcore_function_t *function, void *argument, unsigned int lcore)
{
	struct launch *launch = is_attached() ? malloc(sizeof(*launch)) : NULL;
	int result;

	if (launch)
		*launch = (struct launch){ function, argument };
	result = REAL(-ENOSYS, rte_eal_remote_launch, launch ? run_and_rest : function, launch ? launch : argument, lcore);
	if (result == -EBUSY)
		free(launch);
	return result;
}

/* This may have run the function on the main lcore too. */
STAND_IN int rte_eal_mp_remote_launch(lcore_function_t *function, void *argument, enum rte_rmt_call_main_t call_main)
{
	const int result = REAL(-ENOSYS, rte_eal_mp_remote_launch, function, argument, call_main);

	worker_rest();
	return result;
}
