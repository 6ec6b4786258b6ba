/* What the test programs share. Each runs the case that its first argument names, and exits with 0 if that holds. */

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <pmuscope.h>

#define CHECK(condition) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "%s:%d: %s (last error: %s)\n", __FILE__, __LINE__, #condition, \
				pmuscope_last_error()); \
			exit(1); \
		} \
	} while (0)

/* The call fails with this errno, and the message has this in it. */
#define REFUSED(call, error, part) CHECK((call) == -(error) && strstr(pmuscope_last_error(), part))

#define CASE(name) \
	if (argc > 1 && strcmp(argv[1], #name) == 0) \
		return name(), 0

/* Runs 2 * rounds instructions. */
static inline __attribute__((always_inline)) void spin(uint64_t rounds)
{
#ifdef __aarch64__
	__asm__ volatile("1: subs %0, %0, #1\nb.ne 1b" : "+r"(rounds) : : "cc");
#else
	__asm__ volatile("1: dec %0\njnz 1b" : "+r"(rounds) : : "cc");
#endif
}

/* Takes so many page faults. */
static inline void touch(int pages)
{
	const long size = sysconf(_SC_PAGESIZE);
	volatile char *memory = mmap(NULL, (pages + 1) * size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise((void *)memory, (pages + 1) * size, MADV_NOHUGEPAGE);
	for (int page = 0; page < pages; page++)
		memory[page * size] = 1;
	munmap((void *)memory, (pages + 1) * size);
}

static inline void on_a_thread(void *(*function)(void *), void *argument)
{
	pthread_t thread;

	CHECK(pthread_create(&thread, NULL, function, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static inline void print_snapshot(struct pmuscope_session *session)
{
	char *json;

	CHECK(pmuscope_snapshot_json(session, &json) == 0);
	puts(json);
	free(json);
}
