/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The wrappers around event devices, crypto devices and vhost. They take part in the bursts that bursts.c describes.
 *
 * A call that takes packets in begins a burst, unless the thread has a better origin, and any other call is a scope. A call
 * is idle if it moves nothing, except that a vhost transmit which is offered packets has worked on them.
 */

#include <rte_vhost.h>

#include "plugin.h"

/* How a call is being counted. */
enum counting { INLINE_BEGINNING, INLINE_SCOPE, BEGINNING, SCOPE, ENCLOSED };

struct call {
	enum counting counting;
	enum origin origin;
	struct worker *worker;
	struct pmuscope_probe *probe;
	struct pmuscope_cells *unsampled;
	unsigned int node;
};

static const enum origin origins[CALL_KINDS] = {
	[EVENT_DEQUEUE] = FROM_EVENTS,	[EVENT_ENQUEUE] = FROM_NOWHERE,
	[CRYPTO_DEQUEUE] = FROM_CRYPTO, [CRYPTO_ENQUEUE] = FROM_NOWHERE,
	[VHOST_RX] = FROM_PORT,		[VHOST_TX] = FROM_NOWHERE,
};

bool is_vhost_wanted;

/* The calling thread, or NULL if it counts nothing or is inside another wrapper's driver. */
static __rte_always_inline struct worker *counting_worker(void)
{
	struct worker *worker = self;

	if (likely(worker->unsampled || worker->looping))
		return worker;
	if (unlikely(LOAD(worker->needs_probe)))
		worker = worker_with_probe();
	return worker->enclosing || worker->resting ? worker : NULL;
}

/* A thread's place for a queue. Where two queues have the same place, each call looks its node up anew. */
static __rte_always_inline struct known_queue *place_of(struct worker *worker, enum call_kind kind, uintptr_t queue)
{
	return &worker->known_queues[(queue + kind) * 0x9e3779b97f4a7c15ull >> (64 - KNOWN_QUEUE_BITS)];
}

/* Until `leave_call`, no other wrapper counts. */
static __rte_always_inline struct call enter_call(struct worker *worker, enum call_kind kind, unsigned int node)
{
	struct call call = { .origin = origins[kind], .worker = worker, .unsampled = worker->unsampled, .node = node };
	const uint64_t burst = worker->burst;
	const bool begins = call.origin <= BURST_ORIGIN(burst) || burst & BURST_SENDS_ONLY;

	if (likely(call.unsampled)) {
		worker->unsampled = NULL;
		call.counting = begins ? INLINE_BEGINNING : INLINE_SCOPE;
		if (!begins)
			return call;
		if (likely(call.origin != FROM_NOWHERE &&
			   pmuscope_plugin_next_burst_inline(worker->unsampled_probe, BURST_PACKETS(burst)))) {
			add_to_app(worker->app_cells, burst);
			return call;
		}
		worker->looping = worker->unsampled_probe;
	}
	if (unlikely(!worker->is_polling) && call.origin != FROM_NOWHERE)
		worker_polls(worker);
	if (unlikely(worker->enclosing)) {
		call.counting = ENCLOSED;
		call.probe = worker->enclosing;
		worker->enclosing = NULL;
		worker->depth++;
	} else if (begins || !worker->looping) {
		call.counting = BEGINNING;
		call.probe = next_burst(worker);
		return call;
	} else {
		call.counting = SCOPE;
		call.probe = worker->looping;
		worker->looping = NULL;
	}
	pmuscope_plugin_enter(call.probe, node);
	return call;
}

/* `dropped` is the packets that a transmit was offered and did not take. */
static __rte_always_inline void leave_call(const struct call *call, uint16_t moved, uint16_t dropped)
{
	const bool is_idle = moved == 0 && dropped == 0;
	struct worker *worker = call->worker;

	if (call->counting == INLINE_BEGINNING || call->counting == INLINE_SCOPE) {
		struct pmuscope_cells *cells = &call->unsampled[call->node];

		pmuscope_plugin_add(is_idle ? &cells->idle : &cells->busy, moved);
		if (unlikely(dropped))
			pmuscope_plugin_add_dropped(&cells->busy, dropped);
		if (call->counting == INLINE_BEGINNING)
			worker->burst = moved | BURST_FROM(call->origin);
		else
			worker->burst += is_idle ? BURST_EMPTY_SEND : BURST_CALL;
		worker->unsampled = call->unsampled;
		return;
	}
	if (call->counting == BEGINNING) {
		pmuscope_plugin_lap(call->probe, call->node, moved, is_idle);
		worker->burst = call->origin == FROM_NOWHERE ? sending_burst(moved, is_idle) : moved | BURST_FROM(call->origin);
		resume_loop(worker, call->probe);
	} else if (call->counting == SCOPE) {
		pmuscope_plugin_leave(call->probe, call->node, moved, is_idle);
		worker->burst += is_idle ? BURST_EMPTY_SEND : BURST_CALL;
		worker->looping = call->probe;
	} else {
		pmuscope_plugin_leave(call->probe, call->node, moved, is_idle);
		worker->depth--;
		worker->enclosing = call->probe;
	}
	if (unlikely(dropped))
		pmuscope_plugin_drop(call->probe, call->node, dropped);
}

/* Every function of an event or a crypto device takes a queue, its objects, and at most two integers. */
static __rte_noinline uint16_t call_device(void *queue, void *objects, uint64_t third, uint64_t fourth,
					   const struct hook *hook)
{
	struct worker *worker = counting_worker();
	const uint32_t tag = LOAD(queues_generation) + hook->kind;
	struct known_queue *known;
	struct call call;
	uint16_t moved;

	if (unlikely(!worker))
		return hook->driver(queue, objects, third, fourth);
	known = place_of(worker, hook->kind, (uintptr_t)queue);
	if (unlikely(known->queue != (uintptr_t)queue || known->tag != tag))
		*known = (struct known_queue){ (uintptr_t)queue, tag, device_node(hook, queue) };
	call = enter_call(worker, hook->kind, known->node);
	moved = hook->driver(queue, objects, third, fourth);
	leave_call(&call, moved, 0);
	return moved;
}

#define DEFINE(hook) \
	static uint16_t wrapper_##hook(void *queue, void *objects, uint64_t third, uint64_t fourth) \
	{ \
		return call_device(queue, objects, third, fourth, &hooks[hook]); \
	}
#define WRAPPER(hook) wrapper_##hook,

EACH_OF_256(DEFINE)

const device_fn device_wrappers[HOOKS] = { EACH_OF_256(WRAPPER) };

static __rte_always_inline struct call enter_vhost(struct worker *worker, enum call_kind kind, int device, uint16_t queue)
{
	const uintptr_t key = (uintptr_t)(unsigned int)device << 32 | (uintptr_t)queue << 16;
	struct known_queue *known = place_of(worker, kind, key);

	/* A number always names the same node, so the generation does not matter. */
	if (unlikely(known->queue != key || known->tag != kind))
		*known = (struct known_queue){ key, kind, queue_node(kind, device, queue, NULL) };
	return enter_call(worker, kind, known->node);
}

STAND_IN uint16_t rte_vhost_dequeue_burst(int device, uint16_t queue, struct rte_mempool *pool, struct rte_mbuf **packets,
					  uint16_t count)
{
	struct worker *worker = LOAD(is_vhost_wanted) ? counting_worker() : NULL;
	struct call call;

	if (!worker)
		return REAL(0, rte_vhost_dequeue_burst, device, queue, pool, packets, count);
	call = enter_vhost(worker, VHOST_RX, device, queue);
	count = REAL(0, rte_vhost_dequeue_burst, device, queue, pool, packets, count);
	leave_call(&call, count, 0);
	return count;
}

STAND_IN uint16_t rte_vhost_enqueue_burst(int device, uint16_t queue, struct rte_mbuf **packets, uint16_t count)
{
	struct worker *worker = LOAD(is_vhost_wanted) ? counting_worker() : NULL;
	struct call call;
	uint16_t moved;

	if (!worker)
		return REAL(0, rte_vhost_enqueue_burst, device, queue, packets, count);
	call = enter_vhost(worker, VHOST_TX, device, queue);
	moved = REAL(0, rte_vhost_enqueue_burst, device, queue, packets, count);
	leave_call(&call, moved, count - moved);
	return moved;
}
