/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* VPP's side of the plug-in. graph.h lists the files. */

#ifndef HOST_H
#define HOST_H

#include <vlib/vlib.h>

#include "../graph.h"

#pragma GCC visibility push(hidden)

/* The main thread calls each of these once, while the workers wait at their first barrier. */
void hooks_init(void);
void cli_init(vlib_main_t *);
void stats_init(void);

/* Only the main thread may call this, with a function that does not suspend. */
uword on_large_stack(uword (*function)(uword), void *argument);

/* The index of the thread that has the probe with this name, or ~0. */
u32 thread_named(const char *name);

#pragma GCC visibility pop

#endif
