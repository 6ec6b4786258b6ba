/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* Copying through a pipe, which fails where a load would fault. A seccomp filter may kill for process_vm_readv. */

#include <fcntl.h>
#include <unistd.h>

#include "plugin.h"

bool peek_parts(void *copy, const struct iovec *parts, unsigned int count)
{
	ssize_t size = 0;
	bool is_copied;
	int ends[2];

	for (unsigned int part = 0; part < count; part++)
		size += parts[part].iov_len;
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return false;
	is_copied = size == 0 || (writev(ends[1], parts, count) == size && read(ends[0], copy, size) == size);
	close(ends[0]);
	close(ends[1]);
	return is_copied;
}

bool peek(void *copy, const void *address, size_t size)
{
	return peek_parts(copy, &(struct iovec){ (void *)address, size }, 1);
}
