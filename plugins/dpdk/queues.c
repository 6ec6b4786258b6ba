/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The nodes of queues. A port's are added as it starts. Nothing says when a vhost device comes, or how many queues an event
 * or a crypto device has, so the thread that first uses one of those adds its node.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin.h"

/* The rest of the session's nodes are left for graphs and for the application. */
#define MAX_QUEUE_NODES 768
/* DPDK has this many, and does not say so in a header that it installs. */
#define VHOST_DEVICES 1024

static const struct {
	const char *name;
	enum direction direction;
} kinds[CALL_KINDS] = {
	[EVENT_DEQUEUE] = { "event.dequeue", RX },   [EVENT_ENQUEUE] = { "event.enqueue", TX },
	[CRYPTO_DEQUEUE] = { "crypto.dequeue", RX }, [CRYPTO_ENQUEUE] = { "crypto.enqueue", TX },
	[VHOST_RX] = { "vhost.rx", RX },	     [VHOST_TX] = { "vhost.tx", TX },
};

struct named_queue {
	enum call_kind kind;
	unsigned int device, queue, node;
};

/* No tag is 0, so a thread starts with no known queue. */
uint32_t queues_generation = CALL_KINDS;

static int others[DIRECTIONS];
static unsigned int queue_nodes;
/* The list only grows, and is searched without the lock. */
static pthread_mutex_t naming = PTHREAD_MUTEX_INITIALIZER;
static struct named_queue named[MAX_QUEUE_NODES];
static unsigned int named_count;
/* The node that each kind's queues past the limit share, plus one. It is 0 until there is such a queue. */
static unsigned int shared_nodes[CALL_KINDS];
/* These are under the lock. */
static char *vhost_names[VHOST_DEVICES];

bool queues_init(void)
{
	others[RX] = pmuscope_node(session, "rx.other");
	others[TX] = pmuscope_node(session, "tx.other");
	return others[RX] >= 0 && others[TX] >= 0 && pmuscope_plugin_describe(session, others[TX], NULL, true) == 0;
}

int other_node(enum direction direction)
{
	return others[direction];
}

int new_queue_node(const char *kind, unsigned int device, unsigned int queue)
{
	char name[48];

	if (__atomic_fetch_add(&queue_nodes, 1, __ATOMIC_RELAXED) >= MAX_QUEUE_NODES)
		return -ENOSPC;
	snprintf(name, sizeof(name), "%s.%u.%u", kind, device, queue);
	return pmuscope_node(session, name);
}

static void note_limit(const char *sharers)
{
	note_for_epoch("use fewer queues", "queues past the first %d share %s", MAX_QUEUE_NODES, sharers);
}

void queues_note_limit(void)
{
	note_limit("rx.other and tx.other");
}

void queues_follow(void)
{
	for (enum call_kind kind = 0; kind < CALL_KINDS; kind++)
		if (LOAD(shared_nodes[kind]))
			note_limit("a node of their kind, whose name ends in `other`");
}

static const struct named_queue *find_named(enum call_kind kind, unsigned int device, unsigned int queue)
{
	for (const struct named_queue *own = named, *end = own + ACQUIRE(named_count); own < end; own++)
		if (own->queue == queue && own->device == device && own->kind == kind)
			return own;
	return NULL;
}

static unsigned int add_shared_node(enum call_kind kind)
{
	char name[32];
	int node;

	snprintf(name, sizeof(name), "%s.other", kinds[kind].name);
	node = pmuscope_node(session, name);
	if (node < 0)
		node = others[kinds[kind].direction];
	STORE(shared_nodes[kind], node + 1);
	return node;
}

static unsigned int add_node(enum call_kind kind, unsigned int device, unsigned int queue, const char *label)
{
	const int node = new_queue_node(kinds[kind].name, device, queue);

	if (node < 0)
		return add_shared_node(kind);
	pmuscope_plugin_describe(session, node, label, kind == VHOST_TX);
	named[named_count] = (struct named_queue){ kind, device, queue, node };
	STORE(named_count, named_count + 1);
	return node;
}

static const char *vhost_name(unsigned int device)
{
	return device < VHOST_DEVICES ? vhost_names[device] : NULL;
}

void label_vhost(unsigned int device, const char *name)
{
	const char *last_part = strrchr(name, '/');

	if (device >= VHOST_DEVICES)
		return;
	pthread_mutex_lock(&naming);
	free(vhost_names[device]);
	vhost_names[device] = strdup(last_part ? last_part + 1 : name);
	for (const struct named_queue *own = named; own < named + named_count; own++)
		if (own->device == device && (own->kind == VHOST_RX || own->kind == VHOST_TX))
			pmuscope_plugin_describe(session, own->node, vhost_names[device], own->kind == VHOST_TX);
	pthread_mutex_unlock(&naming);
}

unsigned int queue_node(enum call_kind kind, unsigned int device, unsigned int queue, const char *(*label)(unsigned int))
{
	const struct named_queue *found = find_named(kind, device, queue);
	const int error = errno;
	unsigned int node;

	if (found)
		return found->node;
	if (ACQUIRE(shared_nodes[kind]))
		return shared_nodes[kind] - 1;
	/* A forked child counts nothing, and may have inherited the lock from a thread that it does not have. */
	if (!is_attached())
		return others[kinds[kind].direction];
	pthread_mutex_lock(&naming);
	found = find_named(kind, device, queue);
	node = found ? found->node : add_node(kind, device, queue, label ? label(device) : vhost_name(device));
	pthread_mutex_unlock(&naming);
	errno = error;
	return node;
}
