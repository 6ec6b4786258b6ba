/*
 * A mock of VPP's main loop, around the part of the VPP plug-in that knows nothing of VPP's headers. It has one thread, and
 * takes its steps as arguments. The first is the section of startup.conf, or "-" for none.
 */

#include "../../../../plugins/vpp/nodes.c"
#include "../../../../plugins/vpp/session.c"
#include "../../../../plugins/vpp/workers.c"
#include "check.h"

#define NODES 1100
#define PASSES 1000
enum { INPUT, LOOKUP, TX, SPARE_TX };

static struct worker thread = { .name = "vpp_main" };
static char names[NODES][128] = { "pg-input", "ip4-lookup", "pg0-tx", "pg1-tx" };
static bool has_callbacks;
static uint32_t handed_over;

void host_hook(__attribute__((unused)) struct worker *worker, bool is_wanted)
{
	has_callbacks = is_wanted;
}

uint32_t host_waiting_packets(__attribute__((unused)) struct worker *worker)
{
	return handed_over;
}

const char *host_node_name(uint32_t index, size_t *length)
{
	*length = strlen(names[index]);
	return names[index];
}

/* A node takes two instructions for each of its rounds. */
static __attribute__((noipa)) void dispatch(struct worker *worker, uint32_t index, uint32_t packets, bool has_frame, uint64_t rounds)
{
	if (has_callbacks || worker != &thread)
		worker_before_node(worker);
	spin(rounds);
	if (has_callbacks || worker != &thread)
		worker_after_node(worker, index, packets, has_frame);
}

void host_rehearse_loop(struct worker *worker) { worker_at_loop_top(worker); }
void host_rehearse_node(struct worker *worker, uint32_t index) { dispatch(worker, index, 1, true, 1); }

/* Of every four passes, one has 200 packets, two poll in vain, and one runs no node. */
static void forward(void)
{
	for (int pass = 0; pass < PASSES; pass++) {
		worker_at_loop_top(&thread);
		if (pass % 4 < 3)
			dispatch(&thread, INPUT, pass % 4 ? 0 : 200, false, 1);
		if (pass % 4 == 0) {
			dispatch(&thread, LOOKUP, 200, true, 1001);
			dispatch(&thread, TX, 150, true, 101);
			dispatch(&thread, SPARE_TX, 50, true, 101);
		}
	}
}

/* One pass, in which so many nodes get a frame that another thread has handed over. */
static void take_over(uint32_t nodes)
{
	worker_at_loop_top(&thread);
	handed_over = 7;
	for (uint32_t index = LOOKUP; index < LOOKUP + nodes; index++) {
		if (!names[index][0])
			sprintf(names[index], "node-%u", index);
		dispatch(&thread, index, 7, true, 1);
		handed_over = 0;
	}
}

static void wait_at_barrier(void)
{
	worker_at_barrier(&thread, false);
	spin(50000);
	worker_at_barrier(&thread, true);
}

static void come_round(void)
{
	worker_at_loop_top(&thread);
	usleep(100);
}

static void show(void)
{
	come_round();
	come_round();
	session_catch_up();
	print_snapshot(session);
}

static void steer(enum pmuscope_command command, const char *options)
{
	char *refusal = session_steer(command, options, come_round);

	come_round();
	printf("{\"is_refused\": %d, \"has_callbacks\": %d}\n", !!refusal, has_callbacks);
	free(refusal);
}

int main(int argc, char **argv)
{
	unsigned int number;
	char name[128];

	session_open(strcmp(argv[1], "-") == 0 ? NULL : argv[1]);
	for (char **step = argv + 2; step < argv + argc; step++) {
		if (strcmp(*step, "forward") == 0)
			forward();
		else if (sscanf(*step, "take-over %u", &number) == 1)
			take_over(number);
		else if (sscanf(*step, "rename %u %127s", &number, name) == 2)
			strcpy(names[number], name);
		else if (sscanf(*step, "returning %u", &returning_index) == 1)
			continue;
		else if (strcmp(*step, "barrier") == 0)
			wait_at_barrier();
		else if (strcmp(*step, "show") == 0)
			show();
		else if (strcmp(*step, "stop") == 0)
			steer(PMUSCOPE_STOP, NULL);
		else
			steer(PMUSCOPE_START, *step);
	}
	session_close();
	return 0;
}
