/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* A thread gets its probe in its first call of a wrapper, unless the application has opened one there. */

#include <stdio.h>
#include <stdlib.h>

#include "plugin.h"

#define NO_LANES { { [0 ... PORTS] = &no_lane }, { [0 ... PORTS] = &no_lane } }

static struct worker newcomer = { .needs_probe = true, .lanes = NO_LANES };
static struct worker uncounted = { .lanes = NO_LANES };
__thread struct worker *self = &newcomer;

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static struct worker *list;
static pthread_key_t ending;
static int app;

void worker_rest(void)
{
	struct worker *worker = self;

	if (!worker->looping)
		return;
	/* The last burst is charged, and the time from here to the next is nobody's. */
	worker->resting = next_burst(worker);
}

static void close_own_probe(void)
{
	struct worker *worker = self;

	worker_rest();
	if (worker->own)
		pmuscope_probe_close(worker->own);
	worker->own = worker->resting = NULL;
}

static void end(void *ended)
{
	struct worker **link = &list;

	close_own_probe();
	self = &uncounted;
	pthread_mutex_lock(&list_lock);
	while (*link != ended)
		link = &(*link)->next;
	*link = (*link)->next;
	pthread_mutex_unlock(&list_lock);
	free(ended);
}

/* The application may open a probe as soon as there is a session. */
bool workers_prepare(void)
{
	return pthread_key_create(&ending, end) == 0;
}

bool workers_init(void)
{
	app = pmuscope_node(session, "app");
	return app >= 0;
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

struct worker *worker_with_probe(void)
{
	static bool has_checked;
	struct worker *worker = own_worker();
	const unsigned int *lcore;
	char name[32] = "thread";

	if (worker == &uncounted)
		return worker;
	STORE(worker->needs_probe, false);
	worker->app = app;
	worker->app_cell = pmuscope_plugin_cell(app, false);
	lcore = find_symbol(RTE_STR(per_lcore__lcore_id));
	if (lcore && *lcore != LCORE_ID_ANY)
		snprintf(name, sizeof(name), "lcore-%u", *lcore);
	worker->resting = worker->own = pmuscope_plugin_probe_open(session, name, rehearse);
	if (!worker->own)
		note("see the limits in the reference", "some threads are not counted: %s", pmuscope_last_error());
	else if (!__atomic_exchange_n(&has_checked, true, __ATOMIC_RELAXED) && pmuscope_plugin_check(session) < 0)
		say("%s", pmuscope_last_error());
	return worker;
}

/* A probe that is opened from inside a driver or a graph node is left to itself. */
static bool is_outside_wrappers(const struct worker *worker)
{
	return worker != &uncounted && (worker->looping || worker->resting || (!worker->own && !worker->enclosing));
}

void worker_opening(void)
{
	if (!is_outside_wrappers(own_worker()))
		return;
	close_own_probe();
	STORE(self->needs_probe, true);
}

void worker_opened(struct pmuscope_probe *probe)
{
	if (!is_outside_wrappers(self))
		return;
	STORE(self->needs_probe, false);
	STORE(self->enclosing, probe);
}

void worker_closing(struct pmuscope_probe *probe)
{
	pthread_mutex_lock(&list_lock);
	for (struct worker *worker = list; worker; worker = worker->next) {
		if (LOAD(worker->enclosing) == probe) {
			STORE(worker->enclosing, NULL);
			STORE(worker->needs_probe, true);
		}
	}
	pthread_mutex_unlock(&list_lock);
}
