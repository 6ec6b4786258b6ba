/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* Choosing the plug-in. Beside PREFIX/lib/libpmuscope-dpdk.so, each is PREFIX/lib/pmuscope/libpmuscope-dpdk-YY.MM.so. */

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "internal.h"

#define NOTHING "pmuscope: counting nothing: "
#define BUILD_ONE " (fix: cargo xtask dist --prefix %s --dpdk PC, where PC is the application's libdpdk.pc)\n"

static const struct release_plugin *chosen;

/* Fills in a name such as 24.11, and says whether the process has a DPDK that tells it. */
static bool find_release(char *release, size_t size)
{
	unsigned int (*year)(void) = pmuscope_dpdk_find_symbol(RTLD_DEFAULT, "rte_version_year");
	unsigned int (*month)(void) = pmuscope_dpdk_find_symbol(RTLD_DEFAULT, "rte_version_month");

	if (!year || !month)
		return false;
	snprintf(release, size, "%u.%02u", year(), month());
	return true;
}

static void load_plugin(const char *release, char *lib)
{
	void *library;
	char *path;

	if (asprintf(&path, "%s/pmuscope/libpmuscope-dpdk-%s.so", lib, release) < 0) {
		fprintf(stderr, NOTHING "out of memory\n");
		return;
	}
	if (access(path, F_OK) < 0 && errno == ENOENT) {
		fprintf(stderr, NOTHING "there is no plug-in for DPDK %s" BUILD_ONE, release, dirname(lib));
	} else {
		library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
		if (library)
			chosen = dlsym(library, "pmuscope_dpdk_plugin");
		if (!chosen)
			fprintf(stderr, NOTHING "cannot load the plug-in for DPDK %s: %s" BUILD_ONE, release, dlerror(),
				dirname(lib));
	}
	free(path);
}

static void choose(void)
{
	char release[32], own_path[PATH_MAX];
	Dl_info own;

	if (!find_release(release, sizeof(release)))
		fprintf(stderr, NOTHING "the application does not export rte_version_year and rte_version_month (fix: use "
					"DPDK 22.11 or later, and link it with -Wl,--export-dynamic)\n");
	else if (!dladdr(choose, &own) || !realpath(own.dli_fname, own_path))
		fprintf(stderr, NOTHING "cannot find the directory that libpmuscope-dpdk.so was loaded from: %m\n");
	else
		load_plugin(release, dirname(own_path));
}

const struct release_plugin *release_plugin(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const int error = errno;

	pthread_once(&once, choose);
	errno = error;
	return chosen;
}

/*
 * A daemon may give up its right to read the plug-in before it starts DPDK, so the plug-in is loaded now if DPDK is here.
 * In a wrapper such as taskset it never is. In a program that loads DPDK later, the first forwarded call loads the plug-in.
 */
__attribute__((constructor)) static void load(void)
{
	/* Under -d, and in a static application, DPDK's own function comes before the front's. */
	const bool is_late = !is_in_front(dlsym(RTLD_DEFAULT, "rte_eal_init"));
	const struct release_plugin *plugin;

	if (is_late || dlsym(RTLD_DEFAULT, "rte_version_year")) {
		plugin = release_plugin();
		if (plugin && is_late)
			plugin->load_late();
	}
	/* The second call frees a failed lookup's message. VPP replaces malloc as it starts, and aborts if that is left to it. */
	dlerror();
	dlerror();
}
