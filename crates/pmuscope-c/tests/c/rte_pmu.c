/* The compatibility header, against each defect that DPDK's own library has. */

#include <dlfcn.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <pmuscope/compat/rte_pmu.h>

#include "check.h"

#define SOURCE "/sys/bus/event_source/devices/cpu"

static int opens, refusals_from = -1;
static struct perf_event_attr last_attr;

/* Takes the place of the C library's, to see what the kernel is asked for, and to refuse it. */
long syscall(long number, ...)
{
	long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	va_list list;
	long word[6];

	va_start(list, number);
	for (int index = 0; index < 6; index++)
		word[index] = va_arg(list, long);
	va_end(list);
	if (number == SYS_perf_event_open) {
		memcpy(&last_attr, (void *)word[0], PERF_ATTR_SIZE_VER1);
		if (opens++ >= refusals_from && refusals_from >= 0)
			return errno = EACCES, -1;
	}
	return real(number, word[0], word[1], word[2], word[3], word[4], word[5]);
}

/* What an event counts over 50 page faults. */
static uint64_t over_faults(int index)
{
	uint64_t before;

	touch(1);
	rte_pmu_read(index);
	before = rte_pmu_read(index);
	touch(50);
	return rte_pmu_read(index) - before;
}

/* valgrind takes page faults of its own. */
static int counts_faults(int index)
{
	const uint64_t count = over_faults(index);

	return count == 50 || (getenv("UNDER_VALGRIND") && count > 50);
}

static int descriptors(void)
{
	int count = 0;

	for (int descriptor = 0; descriptor < 256; descriptor++)
		count += fcntl(descriptor, F_GETFD) >= 0;
	return count;
}

static void failed_open_closes_nothing(void)
{
	const int before = descriptors();

	CHECK(fcntl(0, F_GETFD) >= 0 && rte_pmu_init() == 0);
	CHECK(rte_pmu_add_event("page-faults") == 0 && rte_pmu_add_event("minor-faults") == 1);
	refusals_from = opens;
	CHECK(rte_pmu_read(1) == 0 && opens > refusals_from);
	rte_pmu_fini();
	CHECK(fcntl(0, F_GETFD) >= 0 && descriptors() == before);
}

static void failure_is_told_and_not_retried(void)
{
	int tried;

	CHECK(rte_pmu_init() == 0 && rte_pmu_add_event("page-faults") == 0);
	refusals_from = opens;
	REFUSED(rte_pmu_add_event("minor-faults"), ENODEV, "minor-faults");
	CHECK(rte_pmu_read(0) == 0 && strstr(pmuscope_last_error(), "cannot count `page-faults`"));
	tried = opens;
	for (int read = 0; read < 1000; read++)
		CHECK(rte_pmu_read(0) == 0 && rte_pmu_read(5) == 0 && rte_pmu_read(-1) == 0);
	CHECK(opens == tried);
	rte_pmu_fini();
}

static void event_added_after_a_read(void)
{
	uint64_t earlier;

	CHECK(rte_pmu_init() == 0 && rte_pmu_add_event("page-faults") == 0 && counts_faults(0));
	earlier = rte_pmu_read(0);
	CHECK(rte_pmu_read(1) == 0 && rte_pmu_add_event("minor-faults") == 1 && counts_faults(1));
	CHECK(rte_pmu_read(0) >= earlier + 50);
	rte_pmu_fini();
}

static pthread_barrier_t barrier;

static void *outlives_a_fini(void *nothing)
{
	CHECK(counts_faults(0));
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	CHECK(over_faults(0) == 0 && counts_faults(1));
	return nothing;
}

static void init_after_fini(void)
{
	const int before = descriptors();
	pthread_t thread;

	REFUSED(rte_pmu_add_event("page-faults"), ENODEV, "rte_pmu_init");
	CHECK(rte_pmu_init() == 0 && rte_pmu_add_event("page-faults") == 0 && counts_faults(0));
	pthread_barrier_init(&barrier, NULL, 2);
	pthread_create(&thread, NULL, outlives_a_fini, NULL);
	pthread_barrier_wait(&barrier);
	rte_pmu_fini();
	rte_pmu_fini();
	CHECK(rte_pmu_read(0) == 0);
	CHECK(rte_pmu_init() == 0 && rte_pmu_add_event("emulation-faults") == 0 && rte_pmu_add_event("page-faults") == 1);
	CHECK(rte_pmu_init() == 0 && counts_faults(1));
	pthread_barrier_wait(&barrier);
	pthread_join(thread, NULL);
	rte_pmu_fini();
	CHECK(descriptors() == before);
}

static void eight_events(void)
{
	const char *names[RTE_MAX_NUM_GROUP_EVENTS] = { "ticks",	    "task-clock",	"cpu-clock",	"major-faults",
							"alignment-faults", "emulation-faults", "minor-faults", "page-faults" };

	CHECK(rte_pmu_init() == 0);
	for (int index = 0; index < 8; index++)
		CHECK(rte_pmu_add_event(names[index]) == index);
	REFUSED(rte_pmu_add_event("faults"), ENOSPC, "8");
	REFUSED(rte_pmu_add_event(NULL), EINVAL, "NULL");
	CHECK(rte_pmu_add_event("cpu-clock") == 2 && counts_faults(7) && counts_faults(6) && over_faults(0) > 0);
	rte_pmu_fini();
}

static void put(const char *path, const char *text)
{
	FILE *file = fopen(path, "w");

	CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

/* In a mount namespace of our own, makes sysfs show a PMU with AMD's split format. Its events are software events. */
static const struct perf_event_attr *attr_for_alias(const char *terms)
{
	CHECK(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
	CHECK(mount("none", "/sys/bus/event_source/devices", "tmpfs", 0, NULL) == 0);
	CHECK(mkdir(SOURCE, 0755) == 0 && mkdir(SOURCE "/format", 0755) == 0 && mkdir(SOURCE "/events", 0755) == 0);
	put(SOURCE "/type", "1\n");
	put(SOURCE "/format/event", "config:0-7\n");
	put(SOURCE "/format/split", "config1:0-7,32-35\n");
	put(SOURCE "/format/flag", "config1:18\n");
	put(SOURCE "/format/wide", "config2:0-63\n");
	put(SOURCE "/events/alias", terms);
	CHECK(rte_pmu_init() == 0 && rte_pmu_add_event("alias") == 0 && counts_faults(0));
	rte_pmu_fini();
	return &last_attr;
}

static void split_format(void)
{
	CHECK(attr_for_alias("event=0x2,split=0x1c7\n")->config1 == 0x1000000c7);
}

static void wide_value(void)
{
	CHECK(attr_for_alias("event=0x2,wide=0x8000003fbc004001\n")->config2 == 0x8000003fbc004001);
}

static void alias_ends_in_a_flag(void)
{
	CHECK(attr_for_alias("event=0x2,flag\n")->config1 == 1 << 18);
}

/* Prints the count of a loop of a million instructions. */
static void known_loop(void)
{
	uint64_t before;

	CHECK(rte_pmu_init() == 0 && rte_pmu_add_event("cpu_cycles") == 0 && rte_pmu_add_event("inst_retired") == 1);
	rte_pmu_read(1);
	before = rte_pmu_read(1);
	spin(500000);
	printf("%lu\n", rte_pmu_read(1) - before);
	rte_pmu_fini();
}

int main(int argc, char **argv)
{
	CASE(failed_open_closes_nothing);
	CASE(failure_is_told_and_not_retried);
	CASE(event_added_after_a_read);
	CASE(init_after_fini);
	CASE(eight_events);
	CASE(split_format);
	CASE(wide_value);
	CASE(alias_ends_in_a_flag);
	CASE(known_loop);
	return 2;
}
