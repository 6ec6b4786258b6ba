/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * A plug-in that links DPDK's libraries aborts a static application, and one with unresolved symbols kills any other
 * program that it is preloaded into. So it asks for each at run time.
 */

#include <link.h>

#include "plugin.h"

bool is_ours(void *address)
{
	Dl_info theirs, ours;

	return dladdr(address, &theirs) && dladdr(&session, &ours) && theirs.dli_fbase == ours.dli_fbase;
}

/*
 * `first` is RTLD_DEFAULT, or RTLD_NEXT for DPDK's own version of a function that the plug-in stands in for. Failing
 * that, every library is searched, as DPDK may be inside one that was loaded with RTLD_LOCAL.
 */
void *find_symbol(void *first, const char *name)
{
	void *address = dlsym(first, name);

	for (struct link_map *map = _r_debug.r_map; map && !address; map = map->l_next) {
		void *library = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);

		if (!library)
			continue;
		address = dlsym(library, name);
		dlclose(library);
		if (is_ours(address))
			address = NULL;
	}
	return address;
}

size_t symbol_size(void *address)
{
	const ElfW(Sym) *symbol = NULL;
	Dl_info info;

	return dladdr1(address, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol ? symbol->st_size : 0;
}
