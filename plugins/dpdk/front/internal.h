/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* What the front's files share. */

#ifndef INTERNAL_H
#define INTERNAL_H

#include <dlfcn.h>
#include <stdbool.h>

#include "front.h"

#pragma GCC visibility push(hidden)

/* lookup.c */
bool is_in_front(void *address);

/* release.c. The first call loads the plug-in. The result is NULL if there is none for the application's release. */
const struct release_plugin *release_plugin(void);

#pragma GCC visibility pop

#endif
