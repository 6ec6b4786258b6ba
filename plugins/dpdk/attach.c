/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * Preloaded into a dynamic application, the plug-in stands in for a few of DPDK's functions, and so misses no packet.
 * Loaded with -d, or in a static application, nothing calls those. It then attaches late, and has to keep looking.
 */

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "plugin.h"

/* How often to look for ports and graphs when late, and otherwise for a driver that has changed its functions. */
#define LATE_MILLISECONDS 10
#define PROMPT_MILLISECONDS 250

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

bool is_attached(void)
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

void *map_zeros(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

int64_t milliseconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* A late plug-in makes many more updates than readings are worth. */
static bool is_reading_due(void)
{
	const int64_t now = milliseconds_now();
	static int64_t last;

	if (is_late && now - last < PROMPT_MILLISECONDS)
		return false;
	last = now;
	return true;
}

static void report_resources(void)
{
	static struct pmuscope_resource resources[PORTS + MAX_RINGS];
	unsigned int count = losses_list(resources);

	count += rings_list(resources + count);
	pmuscope_plugin_set_resources(&plugin, resources, count);
}

/* `is_due`: the rings are to be looked for. That takes a lock of DPDK's, and so is never asked of a worker. */
static void update(enum occasion occasion, bool is_due)
{
	const bool is_announced = occasion != UNANNOUNCED, may_use_memory = is_eal_running && !changing;
	bool has_wrapped = false;

	if (!is_attached())
		return;
	lcores_follow();
	STORE(is_vhost_wanted, is_wanted);
	if (is_announced || !changing) {
		has_wrapped |= ports_follow(is_wanted, is_announced || is_late);
		has_wrapped |= devices_follow(is_wanted, is_announced || is_late);
	}
	if (may_use_memory)
		has_wrapped |= graphs_follow(is_wanted, occasion);
	if (is_wanted && may_use_memory && (is_due || (has_wrapped && is_late)))
		rings_follow();
	/* A start puts the wrappers in before its epoch begins, so that epoch does not get the note. */
	if (has_wrapped && is_late)
		note_lateness();
	queues_follow();
	note_refused_workers();
}

static void follow(bool is_counting)
{
	bool has_changed, is_due;

	losses_follow(is_counting);
	pthread_mutex_lock(&lock);
	has_changed = is_counting != is_wanted;
	is_wanted = is_counting;
	is_due = is_reading_due() || has_changed;
	update(has_changed ? BEFORE_START : UNANNOUNCED, is_due);
	if (is_counting && is_due && is_attached())
		report_resources();
	pthread_mutex_unlock(&lock);
}

/* The caller's errno is the application's. */
static void look(bool is_due)
{
	const int error = errno;

	if (!is_attached())
		return;
	pthread_mutex_lock(&lock);
	update(UNANNOUNCED, is_due);
	pthread_mutex_unlock(&lock);
	errno = error;
}

void look_again(void)
{
	look(false);
}

void look_for_rings_too(void)
{
	look(true);
}

bool begin_change(void)
{
	if (!is_attached())
		return false;
	pthread_mutex_lock(&lock);
	changing++;
	pthread_mutex_unlock(&lock);
	return true;
}

/* The caller's errno is DPDK's to set. */
void end_change(void)
{
	const int error = errno;

	pthread_mutex_lock(&lock);
	changing--;
	update(AFTER_CHANGE, true);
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

void attach(int argc, char **argv)
{
	const bool late = !argv;

	if (__atomic_exchange_n(&has_tried, true, __ATOMIC_RELAXED))
		return;
	is_late = late;
	if (!workers_prepare() || attach_with_trace_flags(argc, argv) < 0 || !workers_init() || !queues_init()) {
		say("counting nothing: %s", pmuscope_last_error());
		return;
	}
	if (!late)
		is_eal_watched = eal_watch();
	eal_init();
	ports_init();
	devices_init(late);
	losses_init(late);
	rings_init();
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
__attribute__((destructor)) void detach(void)
{
	pid_t own = getpid();

	if (!__atomic_compare_exchange_n(&attached, &own, 0, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
		return;
	/* No thread may be left holding a lock of DPDK's, which would stay held for the processes that share it. */
	set_eal_running(false);
	pthread_mutex_lock(&lock);
	report_resources();
	pthread_mutex_unlock(&lock);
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
	is_eal_watched = eal_watch();
	attach_late();
	/* A daemon forks before it starts DPDK. */
	pthread_atfork(NULL, NULL, attach_late);
}
