/*
 * A process with no session, whose main thread has ended. One short thread after another spins in the library that the file
 * "next" names, and each loads that at the address of the one before.
 */

#include <dlfcn.h>

#include "check.h"

static void *work(void *nothing)
{
	char path[256] = "";
	void *library;

	CHECK(readlink("next", path, sizeof(path) - 1) > 0 && (library = dlopen(path, RTLD_NOW)));
	((void (*)(void))dlsym(library, "run"))();
	dlclose(library);
	return nothing;
}

static void *start_threads(void *nothing)
{
	puts("ready");
	fflush(stdout);
	for (;;)
		on_a_thread(work, NULL);
	return nothing;
}

int main(void)
{
	pthread_t thread;

	CHECK(pthread_create(&thread, NULL, start_threads, NULL) == 0);
	pthread_exit(NULL);
}
