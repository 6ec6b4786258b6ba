/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* What the plug-in offers the front. This file cannot include DPDK's headers, as it declares their names in its own way. */

#include <string.h>

#include "front/front.h"

#pragma GCC visibility push(hidden)

/* attach.c */
void load_late(void);

/* The address of a weak function is NULL if no other file defines it. */
#define DECLARE(name, failure) __attribute__((weak)) void name(void);
EACH_STAND_IN(DECLARE)

#pragma GCC visibility pop

#define ENTRY(name, failure) { #name, name },

static const struct {
	const char *name;
	void *function;
} stand_ins[] = { EACH_STAND_IN(ENTRY) };

static void *find_stand_in(const char *name)
{
	for (size_t index = 0; index < sizeof(stand_ins) / sizeof(*stand_ins); index++)
		if (strcmp(stand_ins[index].name, name) == 0)
			return stand_ins[index].function;
	return NULL;
}

const struct release_plugin pmuscope_dpdk_plugin = { .find_stand_in = find_stand_in, .load_late = load_late };
