/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* The session, which is named `vpp` and is an ordinary one to every other command. */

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

struct pmuscope_session *session;
char why_no_session[MESSAGE_BYTES] = "VPP's main loop has not started";
bool is_counting;

static void say(const char *line)
{
	fprintf(stderr, "pmuscope: %s\n", line);
}

const struct pmuscope_plugin plugin = { .name = "vpp", .say = say };

static void follow(bool counts)
{
	__atomic_store_n(&is_counting, counts, __ATOMIC_RELAXED);
}

/*
 * The control thread inherits its CPUs from this one, which VPP has pinned to one core. Those of the first process are the
 * ones that are not isolated, or a container's. The library then keeps that thread off the workers'.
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

static int attach_with(const char *options)
{
	const char *words[MAX_WORDS + 1] = { "--name", "vpp" };
	char *copy = strdup(options), *rest = copy, *word;
	int count = 2, result;

	while (copy && count < MAX_WORDS && (word = strsep(&rest, " \t\r\n")))
		if (*word)
			words[count++] = word;
	result = attach(words);
	free(copy);
	return result;
}

void session_open(const char *options)
{
	char refusal[MESSAGE_BYTES] = "";
	int result = attach_with(options ? options : "--off");

	if (result < 0 && options) {
		snprintf(refusal, sizeof(refusal), "the pmuscope section of startup.conf is ignored: %s", pmuscope_last_error());
		say(refusal);
		result = attach_with("--off");
	}
	if (result < 0 || !nodes_init() || pmuscope_plugin_follow(session, follow, 0) < 0) {
		snprintf(why_no_session, sizeof(why_no_session), "%s", pmuscope_last_error());
		say(why_no_session);
		session = NULL;
	} else if (refusal[0]) {
		pmuscope_plugin_note(session, PMUSCOPE_FOR_SESSION, refusal, "mend the section, or use `pmuscope start`");
	}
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
