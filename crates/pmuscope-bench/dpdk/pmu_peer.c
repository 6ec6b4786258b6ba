/* Prints what DPDK's own rte_pmu_read costs in instructions, with the events that our reads are measured with. */

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include <rte_eal.h>
#include <rte_pmu.h>
#include <rte_version.h>

#include "cost.h"

#define INSTRUCTIONS 1
#define ROUNDS 10000

#define READ(index) __asm__ volatile("" : : "r"(rte_pmu_read(index)))

static const char *const events[] = { "cpu_cycles", "inst_retired", "stall_frontend", "stall_backend" };

/* A read that fails returns early, and would look cheap. So the library first has to count a loop of known length. */
static void check_that_it_counts(void)
{
	const uint64_t before = rte_pmu_read(INSTRUCTIONS);
	uint64_t rounds = ROUNDS, counted;

	__asm__ volatile("1: subs %0, %0, #1\nb.ne 1b" : "+r"(rounds) : : "cc");
	counted = rte_pmu_read(INSTRUCTIONS) - before;
	if (counted < 2 * ROUNDS || counted > 3 * ROUNDS)
		errx(1, "rte_pmu_read counted %lu instructions in a loop of %d", counted, 2 * ROUNDS);
}

static void print_row(const char *name, uint64_t cost)
{
	char title[64];

	snprintf(title, sizeof(title), "%s, %s", rte_version(), name);
	printf("%-48s%12lu\n", title, cost);
}

/* The arguments are the EAL's. The library works only on an lcore. */
int main(int argc, char **argv)
{
	int error;

	if (rte_eal_init(argc, argv) < 0 || rte_pmu_init() < 0)
		errx(1, "cannot start DPDK's PMU library");
	for (int index = 0; index < (int)RTE_DIM(events); index++) {
		if (rte_pmu_add_event(events[index]) != index)
			errx(1, "cannot add %s", events[index]);
	}
	/* The first read would do this, and would hide a failure. */
	error = -__rte_pmu_enable_group(&rte_pmu.event_groups[rte_lcore_id()]);
	/* The library asks for 64-bit counters, which user space may not read where the kernel has to chain two. */
	if (error == EOPNOTSUPP) {
		printf("%s reads only 0: the kernel refuses its 64-bit events on this PMU\n", rte_version());
		return rte_eal_cleanup();
	}
	if (error)
		errx(1, "cannot open the events: %s", strerror(error));
	check_that_it_counts();
	print_row("read one counter", COST(READ(INSTRUCTIONS)));
	print_row("read four", COST(READ(0); READ(1); READ(2); READ(3)));
	rte_pmu_fini();
	return rte_eal_cleanup();
}
