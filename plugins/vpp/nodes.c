/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * VPP registers nearly as many nodes as a session can have, and runs few of them, so a node is added when it first runs.
 *
 * VPP never frees a node. It renames those of an interface that is deleted, and again when a new interface takes them
 * over. Their totals go on under the new name, here as in `show runtime`.
 */

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "graph.h"

/* The most nodes in a session. */
#define MAX_NODES 1024

struct named_node {
	bool is_used;
	uint32_t index;
	/* The name that VPP had for the node when it was last looked at. */
	char name[NAME_BYTES];
};

uint32_t node_numbers[NODE_INDICES];
uint32_t loop_node, barrier_node, returning_index = UINT32_MAX;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* By the session's id. None from `named_count` on is used. */
static struct named_node named[MAX_NODES];
static int named_count;
/* The node for all those that are past the limit. */
static uint32_t other_node;

bool nodes_init(void)
{
	const int loop = pmuscope_node(session, PMUSCOPE_MAIN_LOOP), barrier = pmuscope_node(session, "barrier");
	const int other = pmuscope_node(session, "nodes past the limit");

	loop_node = loop;
	barrier_node = barrier;
	other_node = other;
	for (uint32_t node = 0; node < TRIAL_NODES; node++)
		node_numbers[FIRST_TRIAL_INDEX + node] = node + 1;
	return loop >= 0 && barrier >= 0 && other >= 0;
}

/* A name that is too long ends in its index, which keeps it apart from others that start in the same way. */
static void read_name(uint32_t index, char name[NAME_BYTES])
{
	size_t length;
	const char *whole = host_node_name(index, &length);

	if (length < NAME_BYTES)
		snprintf(name, NAME_BYTES, "%.*s", (int)length, whole);
	else
		snprintf(name, NAME_BYTES, "%.*s#%u", NAME_BYTES - 12, whole, index);
}

/* A node has this name during a rename, and for good if the session refuses VPP's name for it, such as one that is not UTF-8. */
static void name_by_index(uint32_t index, char name[NAME_BYTES])
{
	snprintf(name, NAME_BYTES, "node#%u", index);
}

/* One node may have taken the name of another, so all that have changed give theirs up first. */
static void rename_changed(void)
{
	char name[NAME_BYTES];
	bool has_changed[MAX_NODES];

	for (int id = 0; id < named_count; id++) {
		if (named[id].is_used)
			read_name(named[id].index, name);
		has_changed[id] = named[id].is_used && strcmp(name, named[id].name) != 0;
		if (has_changed[id]) {
			__atomic_add_fetch(&session_changes, 1, __ATOMIC_RELAXED);
			strcpy(named[id].name, name);
			name_by_index(named[id].index, name);
			pmuscope_plugin_rename(session, id, name);
		}
	}
	for (int id = 0; id < named_count; id++)
		if (has_changed[id])
			pmuscope_plugin_rename(session, id, named[id].name);
}

/* If a worker holds the lock to add a node, the renames are left for the next call. */
void follow_renames(void)
{
	if (session && pthread_mutex_trylock(&lock) == 0) {
		rename_changed();
		pthread_mutex_unlock(&lock);
	}
}

static uint32_t new_node(uint32_t index)
{
	char own[NAME_BYTES], substitute[NAME_BYTES];
	int id;

	read_name(index, own);
	id = pmuscope_node(session, own);
	if (id >= 0 && named[id].is_used) {
		rename_changed();
		id = pmuscope_node(session, own);
	}
	if (id < 0 || named[id].is_used) {
		name_by_index(index, substitute);
		id = pmuscope_node(session, substitute);
	}
	if (id < 0) {
		session_leave_note("more nodes have run than the limit of 1,024, and the later ones share the row `nodes past the limit`",
				   "delete the interfaces that are not needed, and start VPP again");
		return other_node;
	}
	named[id] = (struct named_node){ .is_used = true, .index = index };
	strcpy(named[id].name, own);
	if (id >= named_count)
		named_count = id + 1;
	return id;
}

uint32_t add_node(uint32_t index)
{
	uint32_t number;

	if (index >= FIRST_TRIAL_INDEX)
		return other_node + 1;
	pthread_mutex_lock(&lock);
	number = node_numbers[index];
	if (!number) {
		number = new_node(index) + 1;
		__atomic_store_n(&node_numbers[index], number, __ATOMIC_RELEASE);
	}
	pthread_mutex_unlock(&lock);
	return number;
}
