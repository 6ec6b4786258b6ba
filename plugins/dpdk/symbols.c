/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* The plug-in links none of DPDK's libraries, and has the front look each symbol up. */

#include <link.h>

#include "front/front.h"
#include "plugin.h"

/* `first` is RTLD_DEFAULT, or RTLD_NEXT for DPDK's own version of a function that the plug-in stands in for. */
void *find_symbol(void *first, const char *name)
{
	return pmuscope_dpdk_find_symbol(first, name);
}

/*
 * The size of a table. This asks about its second byte, because a marker of no size such as __bss_start may have the same
 * address as its first, and dladdr1 may then give the marker.
 */
size_t symbol_size(void *address)
{
	const ElfW(Sym) *symbol = NULL;
	Dl_info info;

	return dladdr1((char *)address + 1, &info, (void **)&symbol, RTLD_DL_SYMENT) && symbol ? symbol->st_size : 0;
}
