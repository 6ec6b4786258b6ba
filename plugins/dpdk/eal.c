/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* What the plug-in has to know before it uses DPDK's memory: whether that is there, and who else has it mapped. */

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_version.h>

#include "plugin.h"

/* Each secondary process binds a socket in the EAL's runtime directory, with a name that starts so. */
#define SECONDARY_SOCKET "mp_socket_"

#define HAS_KNOWN_BUS (RTE_VERSION >= RTE_VERSION_NUM(22, 11, 0, 0) && RTE_VERSION < RTE_VERSION_NUM(26, 7, 0, 0))

/* struct rte_bus in those releases. DPDK does not install its header by default. */
struct bus {
	void *links[2];
	const char *name;
	int (*scan)(void);
	int (*probe)(void);
	void *(*find_device)(const void *start, void *compare, const void *data);
	void *optional[11];
	int (*cleanup)(void);
};

static __typeof__(&rte_eal_process_type) process_type;
static __typeof__(&rte_eal_get_runtime_dir) runtime_dir;

void eal_init(void)
{
	process_type = FIND(rte_eal_process_type);
	runtime_dir = FIND(rte_eal_get_runtime_dir);
}

static int scan(void)
{
	return 0;
}

/* An application may probe the buses again, while its lcores are at work. */
static int probe(void)
{
	static bool has_probed;

	if (!has_probed)
		lcores_find();
	has_probed = true;
	set_eal_running(true);
	return 0;
}

static void *find_device(__rte_unused const void *start, __rte_unused void *compare, __rte_unused const void *data)
{
	return NULL;
}

static int cleanup(void)
{
	set_eal_running(false);
	return 0;
}

/*
 * Registers a bus with no devices, which is the one way to be called from inside the EAL: rte_eal_init probes each bus once
 * its memory and its lcores are ready, and rte_eal_cleanup cleans each up before it unmaps that memory and the locks in it.
 * DPDK's list of buses has no lock, so this must come before rte_eal_init or from a library that it loads.
 */
bool eal_watch(void)
{
	static struct bus bus = {
		.name = "pmuscope", .scan = scan, .probe = probe, .find_device = find_device, .cleanup = cleanup,
	};
	void (*register_bus)(struct bus *) = find_symbol(RTLD_DEFAULT, "rte_bus_register");

	if (!HAS_KNOWN_BUS || !register_bus)
		return false;
	register_bus(&bus);
	return true;
}

/* A process that is killed leaves its socket's file behind, which then refuses connections. Nothing is sent. */
static bool may_be_bound(const char *dir, const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	bool is_dead;
	int client;

	if (snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s", dir, name) >= (int)sizeof(address.sun_path))
		return true;
	client = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (client < 0)
		return true;
	is_dead = connect(client, (struct sockaddr *)&address, sizeof(address)) < 0 &&
		  (errno == ECONNREFUSED || errno == ENOENT);
	close(client);
	return !is_dead;
}

bool eal_is_primary(void)
{
	return process_type && process_type() == RTE_PROC_PRIMARY;
}

/*
 * Whether this process is a secondary, or has one. When it cannot tell, the answer is yes.
 *
 * opendir would call malloc, which the control thread must not, for the reason that `map_zeros` gives.
 */
bool eal_is_shared(void)
{
	_Alignas(struct dirent64) char entries[2048];
	bool is_shared = false;
	ssize_t size = 0;
	int dir;

	if (!runtime_dir || !eal_is_primary())
		return true;
	dir = open(runtime_dir(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0)
		return errno != ENOENT;
	while (!is_shared && (size = getdents64(dir, entries, sizeof(entries))) > 0) {
		for (ssize_t offset = 0; offset < size && !is_shared;) {
			const struct dirent64 *entry = (const void *)(entries + offset);

			if (strncmp(entry->d_name, SECONDARY_SOCKET, strlen(SECONDARY_SOCKET)) == 0)
				is_shared = may_be_bound(runtime_dir(), entry->d_name);
			offset += entry->d_reclen;
		}
	}
	close(dir);
	return is_shared || size < 0;
}
