/*
 * Hosts of a plug-in that never close their session. Each case forwards 3,200 packets, prints its pid, and waits for a
 * signal or for the end of its input. The options are in PMUSCOPE.
 */

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <pmuscope/plugin.h>

#include "check.h"

#define NOBODY 65534

static const struct pmuscope_plugin plugin = { .name = "watched" };
static volatile sig_atomic_t has_had_sigchld;

static void attach(void)
{
	struct pmuscope_session *session;
	struct pmuscope_probe *probe;
	int node;

	CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) == 0);
	CHECK(pmuscope_plugin_attach(PMUSCOPE_PLUGIN_VERSION, &plugin, NULL, &session) == 0);
	node = pmuscope_node(session, "work");
	probe = pmuscope_probe_open(session, "w");
	for (int burst = 0; burst < 100; burst++) {
		pmuscope_begin(probe);
		pmuscope_lap(probe, node, 32);
	}
}

static void wait_for_test(void)
{
	char byte;

	dprintf(1, "%d\n", getpid());
	while (read(0, &byte, 1) != 0)
		continue;
}

static void has_no_handler(void)
{
	/* A shell starts a background job with SIGINT ignored, and nohup does the same to SIGHUP. */
	signal(SIGINT, SIG_DFL);
	signal(SIGHUP, SIG_DFL);
	attach();
	wait_for_test();
}

static void handle_with(void (*handler)(int))
{
	signal(SIGTERM, handler);
	signal(SIGABRT, handler);
	attach();
	wait_for_test();
}

static void raise_again(int number)
{
	signal(number, SIG_DFL);
	raise(number);
}

static void exit_with_zero(int number)
{
	(void)number;
	_exit(0);
}

static void exit_as_a_shell_reports(int number)
{
	_exit(128 + number);
}

static void run_another_program(int number)
{
	(void)number;
	execl("/bin/cat", "cat", NULL);
}

static void raises_again(void)
{
	handle_with(raise_again);
}

static void exits_with_zero(void)
{
	handle_with(exit_with_zero);
}

static void exits_with_the_signal(void)
{
	handle_with(exit_as_a_shell_reports);
}

static void execs(void)
{
	handle_with(run_another_program);
}

static void closes_its_descriptors(void)
{
	attach();
	for (int fd = 3; fd < 1024; fd++)
		close(fd);
	wait_for_test();
}

static void drops_root(void)
{
	attach();
	CHECK(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
	wait_for_test();
}

/* As `ovs-vswitchd --monitor` does. The monitor exits with the number of the signal that has ended the daemon. */
static void has_a_monitor(void)
{
	const pid_t daemon = fork();
	int status;

	if (daemon == 0) {
		CHECK(setsid() > 0);
		raises_again();
		exit(0);
	}
	CHECK(wait(&status) == daemon && WIFSIGNALED(status));
	exit(WTERMSIG(status));
}

static void note_sigchld(int number)
{
	(void)number;
	has_had_sigchld = 1;
}

/* A pipe that was open at the attach ends when its writer closes it, and there is no child of any kind. */
static void sees_no_other_process(void)
{
	int ends[2];
	char byte;

	signal(SIGCHLD, note_sigchld);
	CHECK(pipe2(ends, O_NONBLOCK) == 0);
	attach();
	CHECK(close(ends[1]) == 0 && read(ends[0], &byte, 1) == 0);
	CHECK(waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD && !has_had_sigchld);
	wait_for_test();
}

static void adopts_orphans(void)
{
	CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
	sees_no_other_process();
}

static void kill_on(unsigned int call)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog filter = { sizeof(steps) / sizeof(steps[0]), steps };

	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static void may_not_exec(void)
{
	kill_on(SYS_execve);
	sees_no_other_process();
}

static void may_not_create_a_memfd(void)
{
	kill_on(SYS_memfd_create);
	sees_no_other_process();
}

int main(int argc, char **argv)
{
	CASE(has_no_handler);
	CASE(raises_again);
	CASE(exits_with_zero);
	CASE(exits_with_the_signal);
	CASE(execs);
	CASE(closes_its_descriptors);
	CASE(drops_root);
	CASE(has_a_monitor);
	CASE(sees_no_other_process);
	CASE(adopts_orphans);
	CASE(may_not_exec);
	CASE(may_not_create_a_memfd);
	return 2;
}
