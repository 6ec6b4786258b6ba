/* Prints what each call costs in instructions, as JSON, by the method of the Rust benchmark. */

#include <signal.h>
#include <stdbool.h>

#include <pmuscope/compat/rte_pmu.h>

#include "check.h"
#include "cost.h"

#define FOUR "cycles,instructions,stall_frontend,stall_backend"

#define PRINT_COST(name, ...) printf("[\"C: %s\", %lu]\n", name, COST(__VA_ARGS__))

/* Starts a profile of this process, and stops its command once that has reached the worker, as the guest has one CPU. */
static pid_t start_profile(const char *command)
{
	const struct timespec rest = { .tv_nsec = 300000000 };
	char pid[16];
	pid_t child;

	snprintf(pid, sizeof(pid), "%d", getpid());
	child = fork();
	if (child == 0) {
		execl(command, command, "profile", pid, "-F", "1", "-e", "cpu-clock", "--seconds", "600", NULL);
		_exit(1);
	}
	for (bool has_claims = false; !has_claims;) {
		FILE *maps = fopen("/proc/self/maps", "r");
		char line[512];

		while (fgets(line, sizeof(line), maps))
			has_claims |= strstr(line, "pmuscope-claims") != NULL;
		fclose(maps);
		nanosleep(&rest, NULL);
		CHECK(waitpid(child, NULL, WNOHANG) == 0);
	}
	kill(child, SIGSTOP);
	return child;
}

/* `command` is pmuscope's path, if a profile is to run meanwhile. */
static __attribute__((noinline)) void laps(const char *options, const char *command, const char *lap, const char *scope)
{
	pid_t profiler;
	struct pmuscope_session *session;
	struct pmuscope_probe *probe;
	int node;

	CHECK(pmuscope_session_open(options, &session) == 0 && (node = pmuscope_node(session, "node")) >= 0);
	probe = pmuscope_probe_open(session, "worker");
	pmuscope_begin(probe);
	profiler = command ? start_profile(command) : 0;
	pmuscope_begin(probe);
	PRINT_COST(lap, pmuscope_lap(probe, node, 32));
	PRINT_COST(scope, pmuscope_enter(probe, node); pmuscope_leave(probe, node, 32));
	if (profiler)
		CHECK(kill(profiler, SIGKILL) == 0 && waitpid(profiler, NULL, 0) == profiler);
	pmuscope_probe_close(probe);
	pmuscope_session_close(session);
}

/* The argument is the path of the command. */
int main(int argc, char **argv)
{
	struct pmuscope_counters *counters;
	uint64_t value;

	CHECK(argc == 2);
	laps("-e " FOUR, NULL, "`pmuscope_lap`", "`pmuscope_enter` and `pmuscope_leave`");
	laps("-e " FOUR, argv[1], "`pmuscope_lap`, while a profile runs", "a scope, while a profile runs");
	laps("--off", NULL, "`pmuscope_lap`, counting off", "a scope, counting off");

	CHECK(pmuscope_counters_open(FOUR, &counters) == 0);
	PRINT_COST("`pmuscope_counters_read`", pmuscope_counters_read(counters, 1, &value));
	pmuscope_counters_close(counters);

	CHECK(rte_pmu_init() == 0 && rte_pmu_add_event("cpu_cycles") == 0 && rte_pmu_add_event("inst_retired") == 1);
	CHECK(rte_pmu_add_event("stall_frontend") == 2 && rte_pmu_add_event("stall_backend") == 3 && rte_pmu_read(1));
	PRINT_COST("`rte_pmu_read`", __asm__ volatile("" : : "r"(rte_pmu_read(1))));
	rte_pmu_fini();
	return 0;
}
