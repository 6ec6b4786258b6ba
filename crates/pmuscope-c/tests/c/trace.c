/* Tracing from C. The options are in the variable PMUSCOPE. */

#include <pmuscope/compat/rte_pmu.h>

#include "check.h"

static void with_a_probe(void)
{
	struct pmuscope_session *session;
	struct pmuscope_probe *probe;
	int kept, other;

	CHECK(pmuscope_session_open("-e ticks", &session) == 0 && (probe = pmuscope_probe_open(session, "w")));
	CHECK((kept = pmuscope_mark_id(session, "kept")) == 0 && (other = pmuscope_mark_id(session, "other")) == 1);
	REFUSED(pmuscope_trace_save(session), EIO, "traces nothing");
	REFUSED(pmuscope_trace_regexp(session, "[", 1), EINVAL, "--trace");
	REFUSED(pmuscope_trace_pattern(session, NULL, 1), EINVAL, "NULL");
	REFUSED(pmuscope_mark_id(NULL, "m"), EINVAL, "NULL");
	pmuscope_mark(probe, kept, 1);
	CHECK(pmuscope_trace_regexp(session, "mark\\|read", 1) == 3 && pmuscope_trace_pattern(session, "*.other", 0) == 1);

	pmuscope_begin(probe);
	pmuscope_mark(probe, kept, 2);
	(pmuscope_mark)(probe, kept, UINT64_MAX);
	for (int id = -2000; id < 2000; id++)
		if (id != kept)
			pmuscope_mark(probe, id, 3), (pmuscope_mark)(probe, id, 3);
	pmuscope_mark(NULL, kept, 4), (pmuscope_mark)(NULL, kept, 4);
	CHECK(pmuscope_trace_read(probe, 0) == 1 && pmuscope_trace_read(probe, 1) == 0 && !(pmuscope_trace_read)(NULL, 0));
	rte_pmu_trace_read(0);
	CHECK(pmuscope_trace_save(session) == 0 && pmuscope_session_close(session) == 0);
	pmuscope_mark(probe, kept, 5);
	pmuscope_probe_close(probe);
	rte_pmu_trace_read(0);
}

static void *read_three_times(void *nothing)
{
	for (int read = 0; read < 3; read++) {
		touch(10);
		rte_pmu_trace_read(1);
	}
	return nothing;
}

static void as_for_dpdk(void)
{
	CHECK(rte_pmu_init() == 0 && rte_pmu_add_event("emulation-faults") == 0 && rte_pmu_add_event("page-faults") == 1);
	on_a_thread(read_three_times, NULL);
	rte_pmu_trace_read(0);
}

int main(int argc, char **argv)
{
	CASE(with_a_probe);
	CASE(as_for_dpdk);
	return 2;
}
