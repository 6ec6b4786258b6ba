/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The --trace flags on the EAL's command line.
 *
 * DPDK acts on them for its own tracepoints. Users of its PMU library write lib.pmu.read and e= there too, and those are
 * ours, so the session follows each pattern that concerns it.
 */

#include <argz.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin.h"

/* The tracepoints that every session has, or will have once a port is started. */
static const char *const our_tracepoints[] = { "lib.pmu.read", "node.app", "node.rx.0.0", "node.tx.0.0" };
/* None of DPDK's own tracepoints starts with one of these. */
static const char *const our_starts[] = { "e=", "node", "mark" };
/* The flags that say where and how a trace is kept. */
static const char *const settings[] = { "--trace-dir", "--trace-bufsz", "--trace-mode" };

/* The command line during the attach, as words that each end in a NUL. */
static char *words;
static size_t words_size;

static bool starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

/* Whether a pattern names events, or can match one of our tracepoints. */
static bool concerns_us(const char *pattern)
{
	for (const char *alternative = pattern; alternative;) {
		alternative += strspn(alternative, "^");
		while (starts_with(alternative, ".*"))
			alternative += 2;
		for (size_t index = 0; index < RTE_DIM(our_starts); index++)
			if (starts_with(alternative, our_starts[index]))
				return true;
		alternative = strstr(alternative, "\\|");
		if (alternative)
			alternative += 2;
	}
	/* A library that lacks this call is about to refuse us. */
	if (!pmuscope_plugin_trace_matches)
		return false;
	for (size_t index = 0; index < RTE_DIM(our_tracepoints); index++)
		if (pmuscope_plugin_trace_matches(pattern, our_tracepoints[index]))
			return true;
	return false;
}

/* The value of the next such flag, or NULL if there is none before a `--`. `last` is its last value, or NULL at first. */
static const char *next_value(const char *flag, const char *last)
{
	for (const char *word = last; (word = argz_next(words, words_size, word)) && strcmp(word, "--") != 0;) {
		if (strcmp(word, flag) == 0)
			return argz_next(words, words_size, word);
		if (starts_with(word, flag) && word[strlen(flag)] == '=')
			return word + strlen(flag) + 1;
	}
	return NULL;
}

/* Turns a pattern's tracepoints on, and says so. A failure leaves the session counting. */
static void follow_pattern(const char *pattern)
{
	const char *fix = "give the tracing flags to `pmuscope run`";
	char *dir;

	if (pmuscope_trace_regexp(session, pattern, true) >= 0 && pmuscope_plugin_trace_dir(session, &dir) == 0) {
		say("following the EAL's --trace `%s` too, into %s", pattern, dir);
		free(dir);
	} else {
		const char *error = pmuscope_last_error();
		const int length = strcspn(error, "\n");

		say("cannot follow the EAL's --trace `%s`: %.*s (fix: %s)", pattern, length, error, fix);
		note(fix, "cannot follow the EAL's --trace `%s`: %.*s", pattern, length, error);
	}
}

/* The EAL reorders `argv` and overwrites its `--`, and the kernel's copy stays as it was typed. */
static void read_own_command_line(void)
{
	FILE *file = fopen("/proc/self/cmdline", "re");
	char *word = NULL;
	size_t size = 0;

	if (!file)
		return;
	while (getdelim(&word, &size, '\0', file) > 0)
		argz_add(&words, &words_size, word);
	free(word);
	fclose(file);
}

int attach_with_trace_flags(int argc, char **argv)
{
	const char *options[2 * RTE_DIM(settings) + 1] = { NULL }, **option = options;
	bool has_pattern = false;
	int result;

	if (!argv)
		read_own_command_line();
	for (int index = 0; argv && index < argc && argv[index]; index++)
		argz_add(&words, &words_size, argv[index]);
	for (const char *value = NULL; (value = next_value("--trace", value));)
		has_pattern |= concerns_us(value);
	for (size_t index = 0; has_pattern && index < RTE_DIM(settings); index++) {
		for (const char *value = NULL; (value = next_value(settings[index], value));) {
			option[0] = settings[index];
			option[1] = value;
		}
		if (option[0])
			option += 2;
	}
	result = pmuscope_plugin_attach(PMUSCOPE_PLUGIN_VERSION, &plugin, options, &session);
	/* DPDK itself refuses a setting that is not valid. */
	if (result == -EINVAL && options[0])
		result = pmuscope_plugin_attach(PMUSCOPE_PLUGIN_VERSION, &plugin, NULL, &session);
	for (const char *value = NULL; result == 0 && (value = next_value("--trace", value));)
		if (concerns_us(value))
			follow_pattern(value);
	free(words);
	return result;
}
