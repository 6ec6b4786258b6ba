/*
 * A loop whose functions have known shares, until stdin ends. Its arguments are "laps", "scopes" or "alone", and the session's
 * options. Each node spends a quarter of its time in one function and three quarters in another:
 *
 *   parse   3 parse_only, 1 shared
 *   route   1 route_only, 3 shared
 *   an empty poll of parse: poll_only
 *
 * SLOW triples route_only, FAULTS adds `fault` to route, and CALLS adds `call_kernel` to that. REOPEN has the probe closed and
 * opened again now and then.
 */

#include <stdbool.h>
#include <sys/syscall.h>

#include "check.h"

#define KEPT static __attribute__((noipa, aligned(64)))

KEPT void parse_only(uint64_t rounds) { spin(rounds); }
KEPT void route_only(uint64_t rounds) { spin(rounds); }
KEPT void poll_only(uint64_t rounds) { spin(rounds); }
KEPT void shared(uint64_t rounds) { spin(rounds); }
KEPT void fault(void) { touch(8); }

KEPT void call_kernel(void)
{
	static char zeros[1 << 20];
	static int file;

	file = file ?: open("/dev/zero", O_RDONLY);
	CHECK(read(file, zeros, sizeof(zeros)) > 0);
}

static bool is_slow, has_faults, has_calls;

KEPT void parse_packets(uint64_t rounds)
{
	parse_only(3 * rounds);
	shared(rounds);
}

KEPT void route_packets(uint64_t rounds)
{
	route_only(is_slow ? 3 * rounds : rounds);
	shared(3 * rounds);
	if (has_faults)
		fault();
	if (has_calls)
		call_kernel();
}

static void *await_end(void *nothing)
{
	while (getchar() != EOF)
		;
	exit(0);
	return nothing;
}

int main(int argc, char **argv)
{
	struct pmuscope_session *session = NULL;
	struct pmuscope_probe *probe = NULL;
	int parse = 0, route = 0;
	bool has_scopes;
	pthread_t thread;

	CHECK(argc == 3);
	has_scopes = strcmp(argv[1], "scopes") == 0;
	is_slow = getenv("SLOW"), has_faults = getenv("FAULTS"), has_calls = getenv("CALLS");
	if (strcmp(argv[1], "alone") != 0) {
		CHECK(pmuscope_session_open(argv[2], &session) == 0);
		parse = pmuscope_node(session, "parse");
		route = pmuscope_node(session, "route");
		probe = pmuscope_probe_open(session, "worker");
	}
	CHECK(pthread_create(&thread, NULL, await_end, NULL) == 0);
	for (uint64_t burst = 0;; burst++) {
		/* Bursts differ in length, so that the samples cannot keep step with them. */
		const uint64_t rounds = 10000 + rand() % 20000;

		if (probe)
			pmuscope_begin(probe);
		if (burst % 3 == 2) {
			poll_only(4 * rounds);
			if (probe)
				pmuscope_idle(probe, parse);
		} else if (has_scopes) {
			/* A scope cuts into the lap, which has its work on both sides. */
			parse_packets(rounds / 2);
			pmuscope_enter(probe, route);
			route_packets(rounds);
			pmuscope_leave(probe, route, 32);
			parse_packets(rounds / 2);
			pmuscope_lap(probe, parse, 32);
		} else {
			parse_packets(rounds);
			if (probe)
				pmuscope_lap(probe, parse, 32);
			route_packets(rounds);
			if (probe)
				pmuscope_lap(probe, route, 32);
		}
		if (burst % 1000 == 999 && getenv("REOPEN")) {
			pmuscope_probe_close(probe);
			probe = pmuscope_probe_open(session, "worker");
		}
		if (burst == 3) {
			puts("ready");
			fflush(stdout);
		}
	}
}
