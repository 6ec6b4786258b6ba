/* A program that has no DPDK until it loads $LIBRARY, as an interpreter loads a module. It then runs that library's main. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	int (*eal_init)(int, char **) = dlsym(dlopen(NULL, RTLD_NOW), "rte_eal_init");
	int (*its_main)(int, char **);
	void *library;

	/* A program that looks for DPDK finds the front's function, which has to fail while there is no DPDK behind it. */
	if (!eal_init || eal_init(argc, argv) != -1) {
		fprintf(stderr, "rte_eal_init is missing, or has not failed\n");
		return 1;
	}
	library = dlopen(getenv("LIBRARY"), RTLD_NOW | RTLD_LOCAL);
	if (!library) {
		fprintf(stderr, "%s\n", dlerror());
		return 1;
	}
	its_main = dlsym(library, "main");
	return its_main(argc, argv);
}
