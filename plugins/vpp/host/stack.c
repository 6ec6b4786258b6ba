/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* A snapshot takes about 20 KB of stack, and the process nodes that ask for one have 32 KB. */

#include "host.h"

uword on_large_stack(uword (*function)(uword), void *argument)
{
	static _Alignas(CLIB_CACHE_LINE_BYTES) u8 stack[256 << 10];

	return clib_calljmp(function, pointer_to_uword(argument), stack + sizeof(stack));
}
