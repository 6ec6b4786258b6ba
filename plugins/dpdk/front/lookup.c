/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * A library that links DPDK's aborts a static application, and one with unresolved symbols kills any other program that it
 * is preloaded into. So the front and the plug-ins ask for each symbol at run time.
 */

#include <link.h>
#include <stddef.h>

#include "internal.h"

bool is_in_front(void *address)
{
	Dl_info theirs, ours;

	return dladdr(address, &theirs) && dladdr(is_in_front, &ours) && theirs.dli_fbase == ours.dli_fbase;
}

/*
 * RTLD_NEXT starts after the library that calls dlsym, which is why a plug-in has the front make the call. If that finds
 * nothing, every library is searched, as DPDK may be inside one that was loaded with RTLD_LOCAL.
 */
void *pmuscope_dpdk_find_symbol(void *first, const char *name)
{
	void *address = dlsym(first, name);

	for (struct link_map *map = _r_debug.r_map; map && !address; map = map->l_next) {
		void *library = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);

		if (!library)
			continue;
		address = dlsym(library, name);
		dlclose(library);
		if (is_in_front(address))
			address = NULL;
	}
	return address;
}
