/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * Keeping the wrappers in rte_event_fp_ops and rte_crypto_fp_ops, which DPDK rewrites when a device starts or stops.
 *
 * Each wrapper stands for one function of one device for good. So whatever is found in a table can be wrapped, even if it
 * calls a wrapper that it has replaced.
 */

#include <rte_cryptodev.h>
#include <rte_eventdev.h>
#include <rte_version.h>

#include "plugin.h"

/* A function in a device's entry. */
struct member {
	size_t offset;
	enum call_kind kind;
};

#define EVENT(name, kind) { offsetof(struct rte_event_fp_ops, name), kind }

static const struct member event_members[] = {
	EVENT(dequeue_burst, EVENT_DEQUEUE),
	EVENT(enqueue_burst, EVENT_ENQUEUE),
	EVENT(enqueue_new_burst, EVENT_ENQUEUE),
	EVENT(enqueue_forward_burst, EVENT_ENQUEUE),
	EVENT(txa_enqueue, EVENT_ENQUEUE),
	EVENT(txa_enqueue_same_dest, EVENT_ENQUEUE),
	EVENT(ca_enqueue, EVENT_ENQUEUE),
#if RTE_VERSION >= RTE_VERSION_NUM(23, 11, 0, 0)
	EVENT(dma_enqueue, EVENT_ENQUEUE),
#endif
#if RTE_VERSION < RTE_VERSION_NUM(24, 11, 0, 0)
	EVENT(dequeue, EVENT_DEQUEUE),
	EVENT(enqueue, EVENT_ENQUEUE),
#endif
};

static const struct member crypto_members[] = {
	{ offsetof(struct rte_crypto_fp_ops, dequeue_burst), CRYPTO_DEQUEUE },
	{ offsetof(struct rte_crypto_fp_ops, enqueue_burst), CRYPTO_ENQUEUE },
};

struct hook hooks[HOOKS];

static unsigned int hook_count;
static struct rte_event_fp_ops *events;
static struct rte_crypto_fp_ops *cryptos;
static unsigned int event_count, crypto_count;

/* Finds a table, and gives how many entries of this size it has. */
static void *find_table(const char *name, size_t entry_size, unsigned int *count)
{
	void *table = find_symbol(RTLD_DEFAULT, name);

	if (table && symbol_size(table) % entry_size == 0)
		*count = RTE_MIN(symbol_size(table) / entry_size, (size_t)UINT8_MAX);
	return table;
}

void devices_init(bool is_late)
{
	void *vhost = dlsym(RTLD_DEFAULT, "rte_vhost_driver_register");

	events = find_table("rte_event_fp_ops", sizeof(*events), &event_count);
	cryptos = find_table("rte_crypto_fp_ops", sizeof(*cryptos), &crypto_count);
	if (is_late && vhost)
		note("link DPDK dynamically, and start the application with `pmuscope run`",
		     "a late plug-in cannot wrap vhost's functions, so any that the application calls are part of `app`");
}

static const char *event_device(unsigned int device)
{
	__typeof__(&rte_event_dev_info_get) get_info = FIND(rte_event_dev_info_get);
	__typeof__(&rte_dev_name) name_of = FIND(rte_dev_name);
	struct rte_event_dev_info info;

	if (!get_info || !name_of || get_info(device, &info) < 0)
		return NULL;
	return info.dev ? name_of(info.dev) : info.driver_name;
}

static const char *crypto_device(unsigned int device)
{
	__typeof__(&rte_cryptodev_name_get) name_of = FIND(rte_cryptodev_name_get);

	return name_of ? name_of(device) : NULL;
}

/* The caller has just taken the queue from the device's table, so that table is there and the search ends inside it. */
unsigned int device_node(const struct hook *hook, void *queue)
{
	const bool is_event = hook->kind == EVENT_DEQUEUE || hook->kind == EVENT_ENQUEUE;
	void **queues = is_event ? LOAD(events[hook->device].data) : LOAD(cryptos[hook->device].qp.data);
	const unsigned int most = is_event ? RTE_EVENT_MAX_PORTS_PER_DEV : RTE_MAX_QUEUES_PER_PORT;
	unsigned int id = 0;

	while (id < most && queues[id] != queue)
		id++;
	return queue_node(hook->kind, hook->device, id, is_event ? event_device : crypto_device);
}

static const struct hook *hook_of(device_fn wrapper)
{
	for (unsigned int hook = 0; hook < hook_count; hook++)
		if (device_wrappers[hook] == wrapper)
			return &hooks[hook];
	return NULL;
}

/* Returns NULL if all the wrappers stand for something else. */
static device_fn wrapper_for(struct hook wanted)
{
	for (unsigned int hook = 0; hook < hook_count; hook++)
		if (hooks[hook].driver == wanted.driver && hooks[hook].kind == wanted.kind && hooks[hook].device == wanted.device)
			return device_wrappers[hook];
	if (hook_count == HOOKS)
		return NULL;
	hooks[hook_count] = wanted;
	return device_wrappers[hook_count++];
}

static bool follow_member(void *entry, uint8_t device, struct member member, bool is_wanted)
{
	device_fn *place = RTE_PTR_ADD(entry, member.offset);
	device_fn found = ACQUIRE(*place), wrapper;
	const struct hook *hook = hook_of(found);

	if (hook && !is_wanted)
		__atomic_compare_exchange_n(place, &found, hook->driver, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
	if (hook || !is_wanted || !found)
		return false;
	wrapper = wrapper_for((struct hook){ found, member.kind, device });
	if (!wrapper) {
		note_for_epoch("use fewer devices", "some event or crypto devices are not counted, and are part of `app`");
		return false;
	}
	STORE(queues_generation, queues_generation + CALL_KINDS);
	return __atomic_compare_exchange_n(place, &found, wrapper, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}

/* A stopped event device has a table in which every port is NULL. */
static bool event_is_started(const struct rte_event_fp_ops *entry)
{
	void **ports = LOAD(entry->data), *first;

	return ports && peek(&first, ports, sizeof(first)) && first;
}

/* A stopped crypto device has one stand-in for both of its lists of callbacks. */
static bool crypto_is_started(const struct rte_crypto_fp_ops *entry)
{
	return LOAD(entry->qp.data) && (!LOAD(entry->qp.enq_cb) || LOAD(entry->qp.enq_cb) != LOAD(entry->qp.deq_cb));
}

bool devices_follow(bool is_wanted, bool is_announced)
{
	bool has_wrapped = false;

	for (unsigned int device = 0; device < event_count; device++) {
		if (!event_is_started(&events[device]))
			continue;
		for (unsigned int member = 0; member < RTE_DIM(event_members); member++)
			has_wrapped |= follow_member(&events[device], device, event_members[member], is_wanted);
	}
	for (unsigned int device = 0; device < crypto_count; device++) {
		if (!crypto_is_started(&cryptos[device]))
			continue;
		for (unsigned int member = 0; member < RTE_DIM(crypto_members); member++)
			has_wrapped |= follow_member(&cryptos[device], device, crypto_members[member], is_wanted);
	}
	if (has_wrapped && !is_announced)
		note_for_epoch("`pmuscope reset` starts whole totals",
			       "an event or a crypto device got new functions unannounced, so its packets until that was "
			       "noticed are missing");
	return has_wrapped;
}
