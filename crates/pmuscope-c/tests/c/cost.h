/* What a statement costs in instructions, the kernel's included, by the method of the Rust benchmark. */

#include <err.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint64_t instructions(void)
{
	static int oracle = -1;
	uint64_t count;

	if (oracle < 0) {
		struct perf_event_attr attr = { .size = sizeof(attr), .config = PERF_COUNT_HW_INSTRUCTIONS };

		oracle = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	}
	if (read(oracle, &count, sizeof(count)) != sizeof(count))
		errx(1, "cannot count instructions");
	return count;
}

/* The difference between 200 calls and 100, less the loop's 2 each. The barrier keeps checks inside the loop. */
#define COST(...) \
	({ \
		uint64_t least[2] = { UINT64_MAX, UINT64_MAX }; \
		for (int try = 0; try < 10; try++) { \
			uint64_t before = instructions(), calls = 100 + try % 2 * 100, count; \
			__asm__("" : "+r"(calls)); \
			do { \
				__VA_ARGS__; \
				__asm__ volatile("" : : : "memory"); \
			} while (--calls); \
			count = instructions() - before; \
			least[try % 2] = count < least[try % 2] ? count : least[try % 2]; \
		} \
		(least[1] - least[0] + 50) / 100 - 2; \
	})
