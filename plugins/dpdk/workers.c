/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* A thread gets its probe in its first call of a wrapper, unless the application has opened one there. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin.h"

#define NO_LANES { { [0 ... PORTS] = &no_lane }, { [0 ... PORTS] = &no_lane } }

static struct worker newcomer = { .needs_probe = true, .lanes = NO_LANES };
static struct worker uncounted = { .lanes = NO_LANES };
__thread struct worker *self = &newcomer;

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct worker *list;
static pthread_key_t ending;
static int app, wait_or_work;
/* How many workers have `is_polling` set. */
static unsigned int pollers;
/* Why a thread was last refused a probe, under the list's lock. */
static char refusal[256];

void worker_polls(struct worker *worker)
{
	worker->is_polling = true;
	__atomic_add_fetch(&pollers, 1, __ATOMIC_RELAXED);
}

static void stop_polling(struct worker *worker)
{
	if (worker->is_polling)
		__atomic_sub_fetch(&pollers, 1, __ATOMIC_RELAXED);
	worker->is_polling = false;
}

void worker_rest(void)
{
	struct worker *worker = self;

	stop_counting_inline(worker);
	if (!worker->looping)
		return;
	/* The last burst is charged, and the time from here to the next is nobody's. */
	worker->resting = next_burst(worker);
	stop_polling(worker);
}

/*
 * A thread that only sends either makes its packets or takes them from a queue that has no wrapper, and then it also
 * waits for them. It is taken to make them only where there is no ring, and no other thread that polls.
 */
void end_sending_burst(struct worker *worker, struct pmuscope_probe *probe)
{
	if (LOAD(may_have_rings) || LOAD(pollers) > worker->is_polling)
		pmuscope_plugin_next_burst(probe, wait_or_work, 0, true);
	else
		pmuscope_plugin_next_burst(probe, worker->app, BURST_PACKETS(worker->burst), BURST_IS_IDLE(worker->burst));
}

static void close_own_probe(void)
{
	struct worker *worker = self;

	worker_rest();
	if (worker->own)
		pmuscope_probe_close(worker->own);
	worker->own = worker->resting = NULL;
}

/* Lets go of the application's probe. */
static void give_back(struct worker *worker)
{
	struct pmuscope_probe *closed;

	pthread_mutex_lock(&list_lock);
	closed = worker->must_close ? worker->borrowed : NULL;
	worker->enclosing = worker->borrowed = NULL;
	worker->must_close = false;
	pthread_mutex_unlock(&list_lock);
	if (closed)
		pmuscope_probe_close(closed);
}

static void end(void *ended)
{
	struct worker **link = &list;

	close_own_probe();
	give_back(ended);
	stop_polling(ended);
	self = &uncounted;
	pthread_mutex_lock(&list_lock);
	while (*link != ended)
		link = &(*link)->next;
	*link = (*link)->next;
	pthread_mutex_unlock(&list_lock);
	free(ended);
}

static void start_child(void)
{
	/* The cells are the parent's. A receive finds that out from the probe, but a transmit does not look. */
	stop_counting_inline(self);
	pthread_mutex_init(&list_lock, NULL);
}

/* The application may open a probe as soon as there is a session. */
bool workers_prepare(void)
{
	return pthread_key_create(&ending, end) == 0 && pthread_atfork(NULL, NULL, start_child) == 0;
}

bool workers_init(void)
{
	app = pmuscope_node(session, "app");
	wait_or_work = pmuscope_node(session, PMUSCOPE_WAIT_OR_WORK);
	return app >= 0 && wait_or_work >= 0;
}

static struct worker *own_worker(void)
{
	struct worker *worker = self;

	if (worker != &newcomer)
		return worker;
	worker = aligned_alloc(RTE_CACHE_LINE_SIZE, RTE_CACHE_LINE_ROUNDUP(sizeof(*worker)));
	if (!worker)
		return self = &uncounted;
	*worker = (struct worker){ .needs_probe = true, .lanes = NO_LANES };
	pthread_setspecific(ending, worker);
	pthread_mutex_lock(&list_lock);
	worker->next = list;
	list = worker;
	pthread_mutex_unlock(&list_lock);
	return self = worker;
}

/* Whether no wrapper further up the thread's stack is using a probe. */
static bool is_outside_wrappers(const struct worker *worker)
{
	if (worker == &uncounted || worker->depth > 0)
		return false;
	return !worker->own || worker->unsampled || worker->looping || worker->resting;
}

void note_refused_workers(void)
{
	char reason[sizeof(refusal)];
	bool has_refused = false;

	pthread_mutex_lock(&list_lock);
	for (const struct worker *worker = list; worker; worker = worker->next)
		has_refused |= worker->is_refused && !worker->borrowed;
	memcpy(reason, refusal, sizeof(reason));
	pthread_mutex_unlock(&list_lock);
	if (has_refused)
		note_for_epoch("see the limits in the reference", "some threads are not counted: %s", reason);
}

static void open_own_probe(struct worker *worker)
{
	static bool has_checked;
	const unsigned int *lcore = find_symbol(RTLD_DEFAULT, "per_lcore__lcore_id");
	char name[32] = "thread";

	if (lcore && *lcore != LCORE_ID_ANY)
		snprintf(name, sizeof(name), "lcore-%u", *lcore);
	worker->app = app;
	worker->resting = worker->own = pmuscope_plugin_probe_open(&plugin, name, rehearse);
	pthread_mutex_lock(&list_lock);
	worker->is_refused = !worker->own;
	if (worker->is_refused)
		snprintf(refusal, sizeof(refusal), "%s", pmuscope_last_error());
	pthread_mutex_unlock(&list_lock);
	if (!worker->own)
		note_refused_workers();
	else if (!__atomic_exchange_n(&has_checked, true, __ATOMIC_RELAXED) && pmuscope_plugin_check(session) < 0)
		say("%s", pmuscope_last_error());
}

struct worker *worker_with_probe(void)
{
	struct worker *worker = own_worker();

	if (!is_outside_wrappers(worker))
		return worker;
	STORE(worker->needs_probe, false);
	give_back(worker);
	pthread_mutex_lock(&list_lock);
	worker->enclosing = worker->borrowed = pmuscope_plugin_borrow(&plugin);
	pthread_mutex_unlock(&list_lock);
	if (worker->borrowed)
		close_own_probe();
	else if (!worker->own)
		open_own_probe(worker);
	return worker;
}

/* The probe in which the calling thread's tracepoints go, so that the thread does not get a second one. */
struct pmuscope_probe *worker_probe(void)
{
	struct worker *worker = unlikely(LOAD(self->needs_probe)) ? worker_with_probe() : self;

	/* A thread that moves no packets has no other chance to follow `pmuscope start`. */
	if (worker->resting)
		pmuscope_begin(worker->resting);
	return worker->borrowed ? worker->borrowed : worker->own;
}

void worker_opening(void)
{
	struct worker *worker = own_worker();

	if (is_outside_wrappers(worker))
		close_own_probe();
	if (worker != &uncounted)
		STORE(worker->needs_probe, true);
}

/* A thread that has finished with its probe may still be in a wrapper, and then it has to close it itself. */
bool worker_closing(struct pmuscope_probe *probe)
{
	struct worker *worker;
	bool is_free;

	pthread_mutex_lock(&list_lock);
	for (worker = list; worker && worker->borrowed != probe;)
		worker = worker->next;
	is_free = !worker || (worker == self && worker->depth == 0);
	if (worker && is_free)
		worker->enclosing = worker->borrowed = NULL;
	if (worker) {
		worker->must_close = !is_free;
		STORE(worker->needs_probe, true);
	}
	pthread_mutex_unlock(&list_lock);
	return is_free;
}
