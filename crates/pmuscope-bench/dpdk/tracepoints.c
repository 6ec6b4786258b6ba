/* For each line of its input, times 20,000 calls of the tracepoint that it names, and prints the nanoseconds per call. */

#include <string.h>
#include <time.h>

#include <rte_eal.h>
#include <rte_trace_point.h>

#include <pmuscope.h>

/* DPDK registers these, and does not install all that their header includes. */
RTE_TRACE_POINT(rte_eal_trace_generic_u64, RTE_TRACE_POINT_ARGS(uint64_t in), rte_trace_point_emit_u64(in);)
RTE_TRACE_POINT(rte_eal_trace_generic_u32, RTE_TRACE_POINT_ARGS(uint32_t in), rte_trace_point_emit_u32(in);)

#define CALLS 20000

#define TIME(name, call) \
	if (strcmp(line, name "\n") == 0) { \
		const double start = nanoseconds(); \
		for (uint64_t value = 0; value < CALLS; value++) { \
			call; \
			rte_compiler_barrier(); \
		} \
		printf("%f\n", (nanoseconds() - start) / CALLS); \
	}

static double nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv)
{
	struct pmuscope_session *session;
	struct pmuscope_probe *probe;
	char line[32];
	int mark, off;

	if (rte_eal_init(argc, argv) < 0 || pmuscope_session_open("--trace mark.m", &session) < 0)
		return 1;
	mark = pmuscope_mark_id(session, "m");
	off = pmuscope_mark_id(session, "off");
	probe = pmuscope_probe_open(session, "worker");
	while (fgets(line, sizeof(line), stdin)) {
		TIME("dpdk", rte_eal_trace_generic_u64(value));
		TIME("dpdk off", rte_eal_trace_generic_u32(value));
		TIME("c", pmuscope_mark(probe, mark, value));
		TIME("c off", pmuscope_mark(probe, off, value));
		fflush(stdout);
	}
	return pmuscope_session_close(session);
}
