/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* The session, which is named `vpp` and is an ordinary one to every other command. */

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "graph.h"

#define MAX_WORDS 256
#define MESSAGE_BYTES 1024

struct outcome {
	bool is_done;
	/* The control thread must stay away from malloc, so it copies its message here. */
	char error[MESSAGE_BYTES];
};

struct words {
	char *list[MAX_WORDS + 1];
	int count;
};

/* The note that a worker has left. Its reason is empty if there is none. */
static struct {
	pthread_mutex_t lock;
	char reason[MESSAGE_BYTES];
	const char *fix;
} left = { .lock = PTHREAD_MUTEX_INITIALIZER };

struct pmuscope_session *session;
char why_no_session[MESSAGE_BYTES] = "VPP's main loop has not started";
bool is_counting;
uint32_t session_changes;

static void say(const char *line)
{
	fprintf(stderr, "pmuscope: %s\n", line);
}

const struct pmuscope_plugin plugin = { .name = "vpp", .say = say };

static void follow(bool counts)
{
	__atomic_store_n(&is_counting, counts, __ATOMIC_RELAXED);
	__atomic_add_fetch(&session_changes, 1, __ATOMIC_RELAXED);
}

/*
 * The control thread inherits its CPUs from the main thread, which VPP has pinned to one core. So the main thread borrows the
 * affinity of pid 1, which has the CPUs that are not isolated. The library then keeps the control thread off the workers'.
 */
static int attach(const char *const *words)
{
	cpu_set_t own, wider;
	const bool is_widened = sched_getaffinity(0, sizeof(own), &own) == 0 &&
				sched_getaffinity(1, sizeof(wider), &wider) == 0 &&
				sched_setaffinity(0, sizeof(wider), &wider) == 0;
	const int result = pmuscope_plugin_attach(PMUSCOPE_PLUGIN_VERSION, &plugin, words, &session);

	if (is_widened)
		sched_setaffinity(0, sizeof(own), &own);
	return result;
}

static void add_word(void *context, const char *word)
{
	struct words *words = context;

	if (words->count < MAX_WORDS)
		words->list[words->count++] = strdup(word);
}

static int attach_with(const char *options)
{
	struct words words = { .count = 0 };
	int result;

	add_word(&words, "--name=vpp");
	/* A library that lacks this call is of another version, and says so when it is attached to. */
	result = pmuscope_plugin_split ? pmuscope_plugin_split(options, add_word, &words) : 0;
	if (result == 0)
		result = attach((const char *const *)words.list);
	while (words.count > 0)
		free(words.list[--words.count]);
	return result;
}

const char *session_open(const char *options)
{
	static char refusal[MESSAGE_BYTES];
	int result = attach_with(options ? options : "--off");

	if (result < 0 && options) {
		snprintf(refusal, sizeof(refusal), "the pmuscope section of startup.conf is ignored: %s", pmuscope_last_error());
		result = attach_with("--off");
	}
	if (result < 0 || !nodes_init() || pmuscope_plugin_follow(session, follow, 0) < 0) {
		snprintf(why_no_session, sizeof(why_no_session), "%s", pmuscope_last_error());
		session = NULL;
		return why_no_session;
	}
	if (!refusal[0])
		return NULL;
	/* The second line of the library's message is its own fix, which lists every option. */
	refusal[strcspn(refusal, "\n")] = 0;
	pmuscope_plugin_note(session, PMUSCOPE_FOR_SESSION, refusal, "mend the section, or use `pmuscope start`");
	return refusal;
}

void session_leave_note(const char *reason, const char *fix)
{
	pthread_mutex_lock(&left.lock);
	snprintf(left.reason, sizeof(left.reason), "%s", reason);
	left.fix = fix;
	pthread_mutex_unlock(&left.lock);
}

void session_catch_up(void)
{
	char reason[MESSAGE_BYTES];
	const char *fix;

	pthread_mutex_lock(&left.lock);
	strcpy(reason, left.reason);
	fix = left.fix;
	left.reason[0] = 0;
	pthread_mutex_unlock(&left.lock);
	if (reason[0])
		pmuscope_plugin_note(session, PMUSCOPE_FOR_SESSION, reason, fix);
	follow_renames();
}

void session_close(void)
{
	if (session && pmuscope_plugin_detach(&plugin) < 0)
		say(pmuscope_last_error());
}

static void done(void *context, const char *error)
{
	struct outcome *outcome = context;

	snprintf(outcome->error, sizeof(outcome->error), "%s", error ? error : "");
	__atomic_store_n(&outcome->is_done, true, __ATOMIC_RELEASE);
}

char *session_steer(enum pmuscope_command command, const char *options, void (*wait)(void))
{
	struct outcome outcome = { .is_done = false };

	if (!session)
		return strdup(why_no_session);
	if (pmuscope_plugin_steer(session, command, options, done, &outcome) < 0)
		return strdup(pmuscope_last_error());
	while (!__atomic_load_n(&outcome.is_done, __ATOMIC_ACQUIRE))
		wait();
	return outcome.error[0] ? strdup(outcome.error) : NULL;
}
