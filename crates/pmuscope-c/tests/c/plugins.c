/* The abilities of pmuscope/plugin.h, one case each. */

#include <semaphore.h>
#include <ucontext.h>

#include <pmuscope/plugin.h>

#include "check.h"

static const struct pmuscope_plugin host = { .name = "host" };
static struct pmuscope_session *session;
static sem_t finished;
static char outcome[512];
/* The page faults that each hook takes before it calls the library. */
static int hook_faults;

#define WORDS(...) (const char *[]){ __VA_ARGS__, NULL }
#define ATTACH(plugin, ...) CHECK(pmuscope_plugin_attach(PMUSCOPE_PLUGIN_VERSION, &plugin, WORDS(__VA_ARGS__), &session) == 0)

static void burst(void *probe, int rest, int first)
{
	if (hook_faults)
		touch(hook_faults);
	pmuscope_plugin_next_burst(probe, rest, 0, false);
	if (hook_faults)
		touch(hook_faults);
	pmuscope_plugin_lap(probe, first, 1, false);
}

static void scope(void *probe, int node)
{
	pmuscope_plugin_enter(probe, node);
	pmuscope_plugin_leave(probe, node, 1, false);
}

static void rehearse(struct pmuscope_probe *probe, int node, uint32_t rounds, int kind)
{
	if (kind != PMUSCOPE_UNHOOKED_ROUNDS)
		pmuscope_plugin_rounds(node, rounds, kind, probe, burst, scope);
}

static struct pmuscope_probe *open_probe(const struct pmuscope_plugin *plugin)
{
	struct pmuscope_probe *probe = pmuscope_plugin_probe_open(plugin, plugin->name, rehearse);

	CHECK(probe);
	return probe;
}

static void done(void *context, const char *error)
{
	snprintf(outcome, sizeof(outcome), "%s", error ? error : "");
	sem_post(context);
}

/* Steers, waits, and returns the error or "". */
static const char *steer(enum pmuscope_command command, const char *options)
{
	CHECK(pmuscope_plugin_steer(session, command, options, done, &finished) == 0 && sem_wait(&finished) == 0);
	return outcome;
}

static void call(struct pmuscope_probe *probe, int node, uint32_t packets)
{
	CHECK(node >= 0);
	pmuscope_begin(probe);
	pmuscope_plugin_lap(probe, node, packets, false);
}

static void print_reply(const char *request)
{
	static char reply[PMUSCOPE_REPLY_SIZE];

	CHECK(pmuscope_telemetry(session, request, reply, sizeof(reply)) > 0);
	puts(reply);
}

static void names(void)
{
	ATTACH(host, "-e", "ticks");
	struct pmuscope_probe *probe = open_probe(&host);
	const int first = pmuscope_node(session, "a-long-name-for-eth0"), gone = pmuscope_node(session, "gone");
	const int back = pmuscope_node(session, "back");

	call(probe, first, 5);
	call(probe, gone, 7);
	CHECK(pmuscope_plugin_rename(session, first, "wan") == 0 && pmuscope_node(session, "wan") == first);
	call(probe, first, 5);
	REFUSED(pmuscope_plugin_rename(session, first, "gone"), EINVAL, "another node is named `gone`");
	REFUSED(pmuscope_plugin_rename(session, first, "unattributed"), EINVAL, "choose another name");
	REFUSED(pmuscope_plugin_rename(session, 3, "x"), EINVAL, "no node with that id");
	REFUSED(pmuscope_plugin_retire(session, -1), EINVAL, "no node with that id");
	CHECK(pmuscope_plugin_retire(session, gone) == 0 && pmuscope_plugin_retire(session, back) == 0);
	CHECK(pmuscope_node(session, "back") == back && pmuscope_node(session, "early") == 3);
	print_snapshot(session);

	CHECK(!*steer(PMUSCOPE_RESET, NULL));
	REFUSED(pmuscope_plugin_retire(session, gone), EINVAL, "no node with that id");
	print_reply("/pmu/nodes");
	CHECK(pmuscope_node(session, "late") == gone);
	call(probe, gone, 1);
	print_snapshot(session);
}

static void churn(void)
{
	ATTACH(host, "-e", "ticks");
	for (int number = 0; number < 3000; number++) {
		char name[16];

		if (number % 500 == 0)
			CHECK(!*steer(PMUSCOPE_RESET, NULL));
		snprintf(name, sizeof(name), "if%d", number);
		CHECK(pmuscope_node(session, name) == number % 500 && pmuscope_plugin_retire(session, number % 500) == 0);
	}
}

static void traced_names(void)
{
	char *dir;

	ATTACH(host, "-e", "ticks", "--trace", "node.wan", "--trace-dir", "traces");
	const int node = pmuscope_node(session, "lan"), other = pmuscope_node(session, "wan0");
	struct pmuscope_probe *probe = open_probe(&host);

	CHECK(pmuscope_plugin_trace_matches("node.wan", "node.wan1") && !pmuscope_plugin_trace_matches("\\(", "("));
	CHECK(pmuscope_plugin_trace_dir(session, &dir) == 0 && dir[0] == '/' && strstr(dir, "/traces"));
	free(dir);
	call(probe, node, 1);
	CHECK(pmuscope_plugin_rename(session, node, "wan1") == 0 && pmuscope_plugin_rename(session, other, "lan") == 0);
	call(probe, node, 1);
	call(probe, node, 1);
	call(probe, other, 1);
	print_reply("/pmu/trace_save");
}

static sem_t may_start, ticked;
static char told[16];

static void hold_start(bool is_counting)
{
	if (is_counting && strlen(told) == 1)
		sem_wait(&may_start);
	strcat(told, is_counting ? "1" : "0");
}

static void steering(void)
{
	ATTACH(host, "-e", "ticks", "--off");
	CHECK(pmuscope_plugin_follow(session, hold_start, 0) == 0 && strcmp(told, "0") == 0);

	/* The start cannot go on until this thread lets it, so a call that waited for it would never return. */
	CHECK(pmuscope_plugin_steer(session, PMUSCOPE_START, "--sample 4", done, &finished) == 0);
	CHECK(pmuscope_plugin_is_counting(session) == 0);
	sem_post(&may_start);
	sem_wait(&finished);
	CHECK(!*outcome && pmuscope_plugin_is_counting(session) == 1 && strcmp(told, "011") == 0);

	CHECK(!*steer(PMUSCOPE_STOP, NULL) && strcmp(told, "01110") == 0);
	CHECK(strstr(steer(PMUSCOPE_START, "--smaple 4"), "did you mean `--sample`"));
	CHECK(strstr(steer(PMUSCOPE_START, "-b none"), "no bundle is named"));
	CHECK(strstr(steer(PMUSCOPE_RESET, "now"), "takes no parameters"));
	CHECK(pmuscope_plugin_is_counting(session) == 0 && told[strlen(told) - 1] == '0');
	REFUSED(pmuscope_plugin_steer(session, 3, NULL, done, &finished), EINVAL, "no such value");
	print_snapshot(session);

	CHECK(pmuscope_plugin_detach(&host) == 0);
	REFUSED(pmuscope_plugin_steer(session, PMUSCOPE_START, NULL, done, &finished), ENODEV, "it is closed");
}

static void tick(bool is_counting)
{
	CHECK(is_counting);
	sem_post(&ticked);
}

static void period(void)
{
	ATTACH(host, "-e", "ticks");
	CHECK(pmuscope_plugin_follow(session, tick, 1) == 0);
	for (int calls = 0; calls < 20; calls++)
		sem_wait(&ticked);
}

static void shorter_period(void)
{
	ATTACH(host, "-e", "ticks");
	CHECK(pmuscope_plugin_follow(session, tick, 3600 * 1000) == 0);
	/* The second call is the control thread's, which then sets its timer. */
	sem_wait(&ticked);
	sem_wait(&ticked);
	CHECK(pmuscope_plugin_follow(session, tick, 1) == 0);
	for (int calls = 0; calls < 20; calls++)
		sem_wait(&ticked);
}

static bool has_hooks;

/* A whole start goes by during the first call, before that call takes effect. */
static void follow_slowly(bool is_counting)
{
	static bool has_steered;

	if (!has_steered) {
		has_steered = true;
		CHECK(!*steer(PMUSCOPE_START, NULL));
	}
	has_hooks = is_counting;
}

static void overtaken(void)
{
	ATTACH(host, "-e", "ticks", "--off");
	CHECK(pmuscope_plugin_follow(session, follow_slowly, 0) == 0 && has_hooks);
	CHECK(pmuscope_plugin_detach(&host) == 0 && pmuscope_plugin_is_counting(session) == 0);
}

static void print_count(void *context, const struct pmuscope_count *count)
{
	fprintf(context, "[\"%s\", \"%s\", \"%s\", %lu, %d]\n", count->thread, count->node, count->name,
		(unsigned long)count->value, count->is_estimate);
}

static void values(void)
{
	ATTACH(host, "-e", "ticks", "--sample", "3");
	struct pmuscope_probe *probe = open_probe(&host);
	const int tx = pmuscope_node(session, "tx"), calm = pmuscope_node(session, "calm"), plain = pmuscope_node(session, "plain");

	for (int round = 0; round < 100; round++) {
		call(probe, tx, 30);
		pmuscope_plugin_drop(probe, tx, 2);
		call(probe, calm, 1);
		pmuscope_plugin_drop(probe, calm, 0);
		call(probe, plain, 1);
	}
	CHECK(pmuscope_plugin_set_depth(session, tx, 900) == 0 && pmuscope_plugin_set_depth(session, tx, 17) == 0);
	REFUSED(pmuscope_plugin_set_depth(session, 1024, 1), EINVAL, "no node with that id");
	print_snapshot(session);
	print_reply("/pmu/stats");
	CHECK(pmuscope_plugin_counts(session, print_count, stdout) == 0);

	CHECK(!*steer(PMUSCOPE_STOP, NULL));
	call(probe, tx, 30);
	pmuscope_plugin_drop(probe, tx, 2);
	CHECK(!*steer(PMUSCOPE_START, NULL));
	call(probe, tx, 30);
	print_snapshot(session);
}

static void notes(void)
{
	ATTACH(host, "-e", "ticks");
	for (int repeat = 0; repeat < 2; repeat++) {
		CHECK(pmuscope_plugin_note(session, PMUSCOPE_FOR_SESSION, "the host is old", "upgrade it") == 0);
		CHECK(pmuscope_plugin_note(session, PMUSCOPE_FOR_EPOCH, "a port came late", NULL) == 0);
	}
	REFUSED(pmuscope_plugin_note(session, PMUSCOPE_FOR_EPOCH, NULL, NULL), EINVAL, "the reason is NULL");
	print_snapshot(session);
	CHECK(!*steer(PMUSCOPE_RESET, NULL));
	print_snapshot(session);
}

static void calibration(void)
{
	hook_faults = 1;
	ATTACH(host, "-e", "page-faults");
	struct pmuscope_probe *probe = open_probe(&host);
	const int rest = pmuscope_node(session, "rest"), first = pmuscope_node(session, "first");

	CHECK(pmuscope_plugin_check(session) == 0);
	pmuscope_begin(probe);
	for (int round = 0; round < 10; round++) {
		touch(3);
		burst(probe, rest, first);
	}
	print_snapshot(session);
}

static struct pmuscope_probe *guests_own, *closing_probe;
static int starts_seen[2];

static void give_way(void)
{
	pmuscope_probe_close(guests_own);
	guests_own = NULL;
}

static bool keep_open(struct pmuscope_probe *probe)
{
	closing_probe = probe;
	return false;
}

static void say(const char *line) { printf("\"%s\"\n", line); }
static void follow_host(bool is_counting) { starts_seen[0] += is_counting; }
static void follow_guest(bool is_counting) { starts_seen[1] += is_counting; }

static void two_plugins(void)
{
	static const struct pmuscope_plugin guest = { .name = "guest", .say = say, .opening = give_way, .closing = keep_open };
	static const struct pmuscope_plugin copy = { .name = "guest" }, late = { .name = "late" };
	struct pmuscope_session *first, *other;

	ATTACH(guest, "-e", "ticks", "--output", "both.json");
	first = session;
	ATTACH(host, "--name", "second");
	CHECK(session == first && pmuscope_session_open(NULL, &other) == 0 && other == first);
	REFUSED(pmuscope_plugin_attach(PMUSCOPE_PLUGIN_VERSION, &copy, NULL, &other), EBUSY, "the plug-in `guest`");
	REFUSED(pmuscope_plugin_detach(&copy), EINVAL, "has not attached");
	CHECK(pmuscope_plugin_follow(session, follow_host, 0) == 0 && pmuscope_plugin_follow(session, follow_guest, 0) == 0);
	CHECK(!*steer(PMUSCOPE_START, NULL) && starts_seen[0] == 3 && starts_seen[1] == 3);

	const int input = pmuscope_node(session, "input"), driver = pmuscope_node(session, "driver");

	guests_own = open_probe(&guest);
	CHECK(!pmuscope_plugin_borrow(&guest));
	call(guests_own, driver, 4);
	struct pmuscope_probe *probe = open_probe(&host);

	CHECK(!guests_own && pmuscope_plugin_borrow(&guest) == probe);
	for (int round = 0; round < 10; round++) {
		pmuscope_begin(probe);
		scope(probe, driver);
		pmuscope_plugin_lap(probe, input, 32, false);
	}

	/* The guest may go on until it has closed the probe too. */
	pmuscope_probe_close(probe);
	CHECK(closing_probe == probe && !pmuscope_plugin_borrow(&guest));
	scope(probe, driver);
	pmuscope_probe_close(probe);

	CHECK(pmuscope_plugin_detach(&host) == 0 && pmuscope_session_close(session) == 0 && access("both.json", F_OK) != 0);
	CHECK(pmuscope_plugin_detach(&guest) == 0 && access("both.json", F_OK) == 0);
	REFUSED(pmuscope_plugin_attach(PMUSCOPE_PLUGIN_VERSION, &late, NULL, &other), EBADF, "has been closed");
	print_snapshot(session);
}

static void refusals(void)
{
	static const struct pmuscope_plugin nameless;
	char *dir;

	REFUSED(pmuscope_plugin_attach(PMUSCOPE_PLUGIN_VERSION + 1, &host, NULL, &session), ENOEXEC, "plugins was built for version");
	REFUSED(pmuscope_plugin_attach(PMUSCOPE_PLUGIN_VERSION, NULL, NULL, &session), EINVAL, "the plug-in is NULL");
	REFUSED(pmuscope_plugin_attach(PMUSCOPE_PLUGIN_VERSION, &nameless, NULL, &session), EINVAL, "name is NULL");
	REFUSED(pmuscope_plugin_attach(PMUSCOPE_PLUGIN_VERSION, &host, WORDS("--sample", "0"), &session), EINVAL, "--sample is `0`");
	CHECK(!session && !pmuscope_plugin_probe_open(&host, "w", rehearse) && strstr(pmuscope_last_error(), "has not attached"));

	ATTACH(host, "-e", "ticks");
	CHECK(!pmuscope_plugin_probe_open(&host, "w", NULL) && strstr(pmuscope_last_error(), "the rehearsal is NULL"));
	REFUSED(pmuscope_plugin_follow(session, NULL, 0), EINVAL, "the function is NULL");
	REFUSED(pmuscope_plugin_counts(session, NULL, NULL), EINVAL, "the function is NULL");
	REFUSED(pmuscope_plugin_table(session, NULL), EINVAL, "is NULL");
	REFUSED(pmuscope_plugin_answer(session, "/pmu/info", NULL, NULL), EINVAL, "is NULL");
	REFUSED(pmuscope_plugin_trace_dir(session, &dir), ENOENT, "nothing is traced");
}

static void count_one(void *counts, const struct pmuscope_count *count)
{
	*(int *)counts += strcmp(count->name, "packets") == 0 && count->value == 32;
}

static void command_line(void)
{
	char *table;
	int counts = 0;

	CHECK(pmuscope_plugin_table(session, &table) == 0 && strstr(table, "input"));
	free(table);
	CHECK(pmuscope_plugin_counts(session, count_one, &counts) == 0 && counts == 1);
	CHECK(!*steer(PMUSCOPE_START, "-b inst-and-clock --histogram"));
}

/* VPP runs its command line on stacks of this size. */
static void small_stack(void)
{
	const size_t guard = 1 << 20, size = 32 << 10;
	char *memory = mmap(NULL, guard + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	ucontext_t outer, inner;

	ATTACH(host, "--histogram");
	call(open_probe(&host), pmuscope_node(session, "input"), 32);
	CHECK(mprotect(memory + guard, size, PROT_READ | PROT_WRITE) == 0 && getcontext(&inner) == 0);
	inner.uc_stack = (stack_t){ .ss_sp = memory + guard, .ss_size = size };
	inner.uc_link = &outer;
	makecontext(&inner, command_line, 0);
	CHECK(swapcontext(&outer, &inner) == 0);
}

int main(int argc, char **argv)
{
	sem_init(&finished, 0, 0);
	sem_init(&may_start, 0, 0);
	sem_init(&ticked, 0, 0);
	CASE(names);
	CASE(churn);
	CASE(traced_names);
	CASE(steering);
	CASE(period);
	CASE(shorter_period);
	CASE(overtaken);
	CASE(values);
	CASE(notes);
	CASE(calibration);
	CASE(two_plugins);
	CASE(refusals);
	CASE(small_stack);
	return 2;
}
