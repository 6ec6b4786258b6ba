/* Prints what each call costs in instructions, as JSON, by the method of the Rust benchmark. */

#include <pmuscope/compat/rte_pmu.h>

#include "check.h"
#include "cost.h"

#define FOUR "cycles,instructions,stall_frontend,stall_backend"

#define PRINT_COST(name, ...) printf("[\"C: %s\", %lu]\n", name, COST(__VA_ARGS__))

static __attribute__((noinline)) void laps(const char *options, const char *lap, const char *scope)
{
	struct pmuscope_session *session;
	struct pmuscope_probe *probe;
	int node;

	CHECK(pmuscope_session_open(options, &session) == 0 && (node = pmuscope_node(session, "node")) >= 0);
	probe = pmuscope_probe_open(session, "worker");
	pmuscope_begin(probe);
	PRINT_COST(lap, pmuscope_lap(probe, node, 32));
	PRINT_COST(scope, pmuscope_enter(probe, node); pmuscope_leave(probe, node, 32));
	pmuscope_probe_close(probe);
	pmuscope_session_close(session);
}

int main(void)
{
	struct pmuscope_counters *counters;
	uint64_t value;

	laps("-e " FOUR, "`pmuscope_lap`", "`pmuscope_enter` and `pmuscope_leave`");
	laps("--off", "`pmuscope_lap`, counting off", "a scope, counting off");

	CHECK(pmuscope_counters_open(FOUR, &counters) == 0);
	PRINT_COST("`pmuscope_counters_read`", pmuscope_counters_read(counters, 1, &value));
	pmuscope_counters_close(counters);

	CHECK(rte_pmu_init() == 0 && rte_pmu_add_event("cpu_cycles") == 0 && rte_pmu_add_event("inst_retired") == 1);
	CHECK(rte_pmu_add_event("stall_frontend") == 2 && rte_pmu_add_event("stall_backend") == 3 && rte_pmu_read(1));
	PRINT_COST("`rte_pmu_read`", __asm__ volatile("" : : "r"(rte_pmu_read(1))));
	rte_pmu_fini();
	return 0;
}
