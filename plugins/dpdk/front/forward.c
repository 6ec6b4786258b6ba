/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The functions that take the place of DPDK's when the front is preloaded. Each passes its call on to the plug-in's
 * stand-in, or to DPDK's own function if there is no stand-in. Some are called for every burst, so after its first call
 * each is one indirect jump.
 */

#include <errno.h>
#include <stddef.h>
#include <stdint.h>

#include "internal.h"

/* On x86-64 and on arm64, six integers or pointers go in registers, and a function ignores those that it does not take. */
#define PARAMETERS long a, long b, long c, long d, long e, long f
#define ARGUMENTS a, b, c, d, e, f

typedef long (*any_function)(PARAMETERS);

/* Returns NULL if DPDK has no such function here. A program that only looks whether it has DPDK finds the front's. */
static any_function find_target(const char *name)
{
	void *real = pmuscope_dpdk_find_symbol(RTLD_NEXT, name), *stand_in = NULL;
	const struct release_plugin *plugin;

	if (!real)
		return NULL;
	plugin = release_plugin();
	if (plugin)
		stand_in = plugin->find_stand_in(name);
	return stand_in ? stand_in : real;
}

#define FORWARD(name, failure) \
	static long first_##name(PARAMETERS); \
	static any_function target_##name = first_##name; \
	static long first_##name(PARAMETERS) \
	{ \
		const any_function target = find_target(#name); \
		if (!target) \
			return failure; \
		__atomic_store_n(&target_##name, target, __ATOMIC_RELEASE); \
		return target(ARGUMENTS); \
	} \
	EXPORTED long name(PARAMETERS) \
	{ \
		return __atomic_load_n(&target_##name, __ATOMIC_RELAXED)(ARGUMENTS); \
	}

EACH_STAND_IN(FORWARD)
