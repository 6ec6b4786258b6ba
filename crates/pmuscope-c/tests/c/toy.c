/*
 * A toy host with a plug-in. The host dispatches a list of nodes in a loop, and takes its commands as arguments: "run",
 * "show", "stop", "reset", and any other word as the options of a start.
 */

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pmuscope/plugin.h>

static struct { const char *name; uint32_t packets; int id; } nodes[] = { { "input", 32, -1 }, { "route", 30, -1 }, { "poll", 0, -1 } };
static const struct pmuscope_plugin plugin = { .name = "toy" };
static struct pmuscope_session *session;
static bool is_hooked;
static int inline_laps;

/* The hook between two passes. */
static void between(struct pmuscope_probe *probe, int rest)
{
	if (pmuscope_plugin_next_burst_inline(probe, 0))
		pmuscope_plugin_add(&pmuscope_plugin_cells(probe)[rest].busy, 0);
	else
		pmuscope_plugin_next_burst(probe, rest, 0, false);
}

/* The hook after each node. */
static void after(struct pmuscope_probe *probe, int node, uint32_t packets)
{
	if (pmuscope_plugin_is_inline(probe)) {
		struct pmuscope_cells *cells = &pmuscope_plugin_cells(probe)[node];

		pmuscope_plugin_add(packets ? &cells->busy : &cells->idle, packets);
		inline_laps++;
	} else {
		pmuscope_plugin_lap(probe, node, packets, packets == 0);
	}
}

static void burst(void *probe, int rest, int first) { between(probe, rest); after(probe, first, 1); }
static void scope(void *probe, int node) { pmuscope_plugin_enter(probe, node); pmuscope_plugin_leave(probe, node, 1, false); }
static void follow(bool is_counting) { __atomic_store_n(&is_hooked, is_counting, __ATOMIC_RELAXED); }
static void done(void *finished, const char *error) { puts(error ? error : "done"); sem_post(finished); }

static void rehearse(struct pmuscope_probe *probe, int node, uint32_t rounds, int kind)
{
	if (kind != PMUSCOPE_UNHOOKED_ROUNDS)
		pmuscope_plugin_rounds(node, rounds, kind, probe, burst, scope);
}

static void run(struct pmuscope_probe *probe)
{
	const int dispatch = pmuscope_node(session, "dispatch");

	pmuscope_begin(probe);
	inline_laps = 0;
	for (int pass = 0; pass < 1000 && __atomic_load_n(&is_hooked, __ATOMIC_RELAXED); pass++) {
		for (int node = 0; node < 3; node++) {
			if (nodes[node].id < 0)
				nodes[node].id = pmuscope_node(session, nodes[node].name);
			after(probe, nodes[node].id, nodes[node].packets);
		}
		between(probe, dispatch);
	}
	printf("inline %d\n", inline_laps);
}

int main(int argc, char **argv)
{
	struct pmuscope_probe *probe;
	sem_t finished;
	char *table;

	if (pmuscope_plugin_attach(PMUSCOPE_PLUGIN_VERSION, &plugin, (const char *[]){ "-e", "ticks", NULL }, &session) < 0 ||
	    pmuscope_plugin_follow(session, follow, 0) < 0 || !(probe = pmuscope_plugin_probe_open(&plugin, "main", rehearse)))
		return puts(pmuscope_last_error()), 1;
	sem_init(&finished, 0, 0);
	for (int word = 1; word < argc; word++) {
		const int command = !strcmp(argv[word], "stop") ? PMUSCOPE_STOP : !strcmp(argv[word], "reset") ? PMUSCOPE_RESET : PMUSCOPE_START;

		if (!strcmp(argv[word], "run"))
			run(probe);
		else if (!strcmp(argv[word], "show") && pmuscope_plugin_table(session, &table) == 0)
			puts(table), free(table);
		else if (pmuscope_plugin_steer(session, command, command == PMUSCOPE_START ? argv[word] : NULL, done, &finished) == 0)
			sem_wait(&finished);
	}
	pmuscope_probe_close(probe);
	return pmuscope_plugin_detach(&plugin) < 0;
}
