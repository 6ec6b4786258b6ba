/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * Having the session watch each lcore that runs: the main one, each that has been launched, and each thread that has
 * registered itself. DPDK does not give an lcore's thread id, so each lcore is asked for its own.
 */

#include <stdio.h>
#include <unistd.h>

#include <rte_launch.h>
#include <rte_lcore.h>

#include "plugin.h"

struct lcore {
	/* 0 if no thread is this lcore. */
	pid_t tid;
	bool has_run, is_watched;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct lcore lcores[RTE_MAX_LCORE];
static __typeof__(&rte_eal_get_lcore_state) state_of;
/* DPDK first calls the callbacks for the EAL's own lcores, on the thread that is adding them. */
static bool has_callbacks;

static void watch(unsigned int lcore, pid_t tid)
{
	char name[32];

	snprintf(name, sizeof(name), "lcore-%u", lcore);
	pmuscope_plugin_watch(session, name, tid);
	STORE(lcores[lcore].is_watched, tid != 0);
}

void lcores_follow(void)
{
	pthread_mutex_lock(&lock);
	for (unsigned int id = 0; id < RTE_MAX_LCORE; id++) {
		const pid_t tid = ACQUIRE(lcores[id].tid);

		if (tid && !lcores[id].is_watched && (LOAD(lcores[id].has_run) || state_of(id) == RUNNING))
			watch(id, tid);
	}
	pthread_mutex_unlock(&lock);
}

bool lcores_launching(unsigned int lcore)
{
	if (lcore >= RTE_MAX_LCORE || !ACQUIRE(lcores[lcore].tid))
		return false;
	return !__atomic_exchange_n(&lcores[lcore].has_run, true, __ATOMIC_RELAXED);
}

static int registered(unsigned int lcore, __rte_unused void *nothing)
{
	if (!ACQUIRE(has_callbacks))
		return 0;
	STORE(lcores[lcore].has_run, true);
	STORE(lcores[lcore].tid, gettid());
	if (is_attached())
		lcores_follow();
	return 0;
}

static void unregistered(unsigned int lcore, __rte_unused void *nothing)
{
	STORE(lcores[lcore].tid, 0);
	if (!is_attached())
		return;
	pthread_mutex_lock(&lock);
	if (lcores[lcore].is_watched)
		watch(lcore, 0);
	pthread_mutex_unlock(&lock);
}

static int give_tid(void *tid)
{
	*(pid_t *)tid = gettid();
	return 0;
}

/* The main lcore calls this inside rte_eal_init, when all the other lcores are waiting. */
void lcores_find(void)
{
	__typeof__(&rte_get_main_lcore) main_lcore = FIND(rte_get_main_lcore);
	__typeof__(&rte_eal_lcore_role) role_of = FIND(rte_eal_lcore_role);
	__typeof__(&rte_eal_remote_launch) launch = FIND(rte_eal_remote_launch);
	__typeof__(&rte_eal_wait_lcore) wait_for = FIND(rte_eal_wait_lcore);
	__typeof__(&rte_lcore_callback_register) add_callbacks = FIND(rte_lcore_callback_register);

	state_of = FIND(rte_eal_get_lcore_state);
	if (!main_lcore || !role_of || !launch || !wait_for || !add_callbacks || !state_of)
		return;
	for (unsigned int id = 0; id < RTE_MAX_LCORE; id++) {
		pid_t tid = 0;

		if (id == main_lcore()) {
			STORE(lcores[id].has_run, true);
			tid = gettid();
		} else if ((role_of(id) == ROLE_RTE || role_of(id) == ROLE_SERVICE) && launch(give_tid, &tid, id) == 0) {
			wait_for(id);
		}
		STORE(lcores[id].tid, tid);
	}
	add_callbacks("pmuscope", registered, unregistered, NULL);
	STORE(has_callbacks, true);
}
