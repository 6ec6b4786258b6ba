/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The wrappers around a driver's burst functions.
 *
 * Each receive begins a burst. A transmit is a scope inside it, and the rest of the burst is the node `app`. What a
 * driver calls in turn, as a bond does its members, is part of that driver. A receive that finds no packet is idle,
 * and so is a transmit that is offered none.
 *
 * An unsampled burst only adds to calls and packets, and does so here, without calling the library. A thread
 * that traces always calls it.
 */

#include "plugin.h"

static __rte_always_inline struct pmuscope_cells *cells_at(struct pmuscope_cells *cells, size_t offset)
{
	void *cell = RTE_PTR_ADD(cells, offset);

	/* Given the two parts, the compiler keeps both across the driver, and does not pair its loads. */
	__asm__("" : "+r"(cell));
	return cell;
}

/* Where a queue's cell is, if the thread has stayed on that queue's lane. Both words are loaded together. */
static __rte_always_inline bool is_on_lane(const struct lane *lane, void *queue, size_t *offset)
{
	const void *its_queue = lane->queue;

	*offset = lane->cell;
	__asm__ volatile("" : : "r"(its_queue), "r"(*offset));
	return its_queue == queue;
}

/* The lane of a queue, if the thread has stayed on its last one or has gone on as it did before. */
static __rte_always_inline struct lane *expected_lane(struct lane **last, void *queue)
{
	struct lane *lane = *last;

	if (likely(LOAD(lane->queue) == queue))
		return lane;
	lane = LOAD(lane->next);
	return LOAD(lane->queue) == queue ? *last = lane : NULL;
}

/* The compiler would widen a count anew for each of its uses. */
static __rte_always_inline uint64_t widened(uint16_t count)
{
	uint64_t wide = count;

	__asm__("" : "+r"(wide));
	return wide;
}

/* A transmit that takes none of the packets that it is offered has still worked on them. */
static __rte_always_inline bool is_idle(enum direction direction, uint16_t offered, uint64_t moved)
{
	return (direction == RX ? moved : offered) == 0;
}

static __rte_always_inline uint16_t in_scope(struct pmuscope_probe *probe, enum direction direction, burst_fn driver,
					     unsigned int node, void *queue, struct rte_mbuf **packets, uint16_t count)
{
	uint16_t moved;

	pmuscope_plugin_enter(probe, node);
	moved = driver(queue, packets, count);
	if (is_idle(direction, count, moved))
		pmuscope_plugin_leave(probe, node, 0, true);
	else
		pmuscope_plugin_leave(probe, node, moved, false);
	if (direction == TX && unlikely(moved < count))
		pmuscope_plugin_drop(probe, node, count - moved);
	return moved;
}

/* A call that begins a burst: a receive, or the transmit of a thread that never receives. */
static __rte_always_inline uint16_t beginning(enum direction direction, void *queue, struct rte_mbuf **packets,
					      uint16_t count, burst_fn driver, struct worker *worker, unsigned int node)
{
	struct pmuscope_probe *probe = next_burst(worker);
	const uint64_t moved = widened(driver(queue, packets, count));

	if (unlikely(is_idle(direction, count, moved)))
		pmuscope_plugin_lap(probe, node, 0, true);
	else
		pmuscope_plugin_lap(probe, node, moved, false);
	if (direction == TX && unlikely(moved < count))
		pmuscope_plugin_drop(probe, node, count - moved);
	worker->burst = direction == TX ? sending_burst(moved, count == 0) : moved;
	resume_loop(worker, probe);
	return moved;
}

static __rte_always_inline uint16_t through_library(enum direction direction, void *queue, struct rte_mbuf **packets,
						    uint16_t count, burst_fn driver, struct worker *worker, unsigned int node)
{
	struct pmuscope_probe *probe = worker->looping;

	if (direction == RX || unlikely(!probe || worker->burst & BURST_SENDS_ONLY))
		return beginning(direction, queue, packets, count, driver, worker, node);
	worker->looping = NULL;
	worker->burst += count ? BURST_CALL : BURST_EMPTY_SEND;
	count = in_scope(probe, TX, driver, node, queue, packets, count);
	worker->looping = probe;
	return count;
}

static __rte_noinline uint16_t receive_measured(void *queue, struct rte_mbuf **packets, uint16_t count, burst_fn driver,
						struct worker *worker, unsigned int node)
{
	return through_library(RX, queue, packets, count, driver, worker, node);
}

static __rte_noinline uint16_t transmit_measured(void *queue, struct rte_mbuf **packets, uint16_t count, burst_fn driver,
						 struct worker *worker, unsigned int node)
{
	return through_library(TX, queue, packets, count, driver, worker, node);
}

static __rte_always_inline uint16_t measured(enum direction direction, void *queue, struct rte_mbuf **packets,
					     uint16_t count, unsigned int port, struct worker *worker, const struct lane *lane)
{
	burst_fn driver = drivers[direction][port];

	return (direction == RX ? receive_measured : transmit_measured)(queue, packets, count, driver, worker, lane->node);
}

/* For a thread that is not in a loop of the wrappers' making, or has gone to another lane than it did before. */
static __rte_noinline uint16_t unusual(void *queue, struct rte_mbuf **packets, uint16_t count, unsigned int port,
				       enum direction direction)
{
	struct worker *worker = unlikely(LOAD(self->needs_probe)) ? worker_with_probe() : self;
	struct pmuscope_probe *enclosing = worker->enclosing;
	struct lane **last = &worker->lanes[direction][port];

	stop_counting_inline(worker);
	if (!enclosing && !worker->looping && !worker->resting)
		return LOAD(drivers[direction][port])(queue, packets, count);
	if (direction == RX && !worker->is_polling)
		worker_polls(worker);
	if (!expected_lane(last, queue)) {
		struct lane *lane = find_lane(direction, port, queue);

		if (*last != &no_lane)
			STORE((*last)->next, lane);
		*last = lane;
	}
	if (!enclosing)
		return measured(direction, queue, packets, count, port, worker, *last);

	worker->enclosing = NULL;
	worker->depth++;
	count = in_scope(enclosing, direction, drivers[direction][port], (*last)->node, queue, packets, count);
	worker->depth--;
	worker->enclosing = enclosing;
	return count;
}

/* A call in a burst that is not counted inline. */
static __rte_always_inline uint16_t not_inline(enum direction direction, void *queue, struct rte_mbuf **packets,
					       uint16_t count, unsigned int port, struct worker *worker)
{
	const struct lane *lane;

	if (unlikely(!worker->looping || !(lane = expected_lane(&worker->lanes[direction][port], queue))))
		return unusual(queue, packets, count, port, direction);
	return measured(direction, queue, packets, count, port, worker, lane);
}

/* Follows a thread to its next lane, if that is the one that it went to before, and gives where its cell is. */
static __rte_always_inline bool find_cell(struct lane **last, void *queue, size_t *offset)
{
	struct lane *next;

	if (likely(is_on_lane(*last, queue, offset)))
		return true;
	next = LOAD((*last)->next);
	if (!is_on_lane(next, queue, offset))
		return false;
	*last = next;
	return true;
}

static __rte_always_inline uint16_t receive(void *queue, struct rte_mbuf **packets, uint16_t count, unsigned int port)
{
	struct worker *worker = self;
	struct pmuscope_cells *unsampled = worker->unsampled, *cells, *app_cells;
	struct pmuscope_probe *probe;
	uint64_t burst = worker->burst;
	size_t offset;

	PMUSCOPE_TOGETHER_(unsampled, burst);
	if (!unsampled)
		return not_inline(RX, queue, packets, count, port, worker);
	probe = worker->unsampled_probe;
	app_cells = worker->app_cells;
	PMUSCOPE_TOGETHER_(probe, app_cells);
	if (unlikely(!find_cell(&worker->lanes[RX][port], queue, &offset) ||
		     !pmuscope_plugin_next_burst_inline(probe, BURST_PACKETS(burst))))
		return unusual(queue, packets, count, port, RX);

	add_to_app(app_cells, burst);
	cells = cells_at(unsampled, offset);
	worker->unsampled = NULL;
	count = LOAD(drivers[RX][port])(queue, packets, count);
	burst = widened(count);
	worker->unsampled = unsampled;
	worker->burst = burst;
	if (likely(burst))
		pmuscope_plugin_add(&cells->busy, burst);
	else
		pmuscope_plugin_add(&cells->idle, 0);
	return count;
}

/* The rest of an unsampled transmit that is offered no packet. A driver may still free buffers in it. */
static __rte_noinline uint16_t transmit_nothing(void *queue, struct rte_mbuf **packets, unsigned int port,
						struct pmuscope_cells *cells)
{
	struct worker *worker = self;
	struct pmuscope_cells *unsampled = worker->unsampled;
	uint16_t count;

	worker->unsampled = NULL;
	count = LOAD(drivers[TX][port])(queue, packets, 0);
	worker->burst += BURST_EMPTY_SEND;
	if (worker->burst & BURST_SENDS_ONLY)
		worker->looping = worker->unsampled_probe;
	else
		worker->unsampled = unsampled;
	pmuscope_plugin_add(&cells->idle, 0);
	return count;
}

static __rte_always_inline void end_transmit(struct pmuscope_cell *cell, uint64_t offered, uint64_t moved)
{
	pmuscope_plugin_add(cell, moved);
	if (unlikely(moved < offered))
		pmuscope_plugin_add_dropped(cell, offered - moved);
}

static __rte_always_inline uint16_t transmit(void *queue, struct rte_mbuf **packets, uint16_t count, unsigned int port)
{
	struct worker *worker = self;
	struct pmuscope_cells *unsampled = worker->unsampled;
	uint64_t burst = worker->burst;
	size_t offset;

	PMUSCOPE_TOGETHER_(unsampled, burst);
	if (!unsampled)
		return not_inline(TX, queue, packets, count, port, worker);
	if (unlikely(burst & BURST_MOST_CALLS * BURST_CALL || !find_cell(&worker->lanes[TX][port], queue, &offset)))
		return unusual(queue, packets, count, port, TX);

	if (unlikely(count == 0))
		return transmit_nothing(queue, packets, port, cells_at(unsampled, offset));
	worker->unsampled = NULL;
	worker->burst = burst + BURST_CALL;
	worker->sending_cell = offset;
	worker->offered = count;
	count = drivers[TX][port](queue, packets, count);
	unsampled = worker->unsampled = worker->unsampled_again;
	end_transmit(&cells_at(unsampled, worker->sending_cell)->busy, worker->offered, widened(count));
	return count;
}

#define EACH_PORT(X) SIXTY_FOUR(X, 0) X(0100)
_Static_assert(TRIAL_PORT == 0100, "a pair of wrappers for each port");

#define DEFINE(port) \
	static uint16_t receive_##port(void *queue, struct rte_mbuf **packets, uint16_t count) \
	{ \
		return receive(queue, packets, count, port); \
	} \
	static uint16_t transmit_##port(void *queue, struct rte_mbuf **packets, uint16_t count) \
	{ \
		return transmit(queue, packets, count, port); \
	}
#define RECEIVE(port) receive_##port,
#define TRANSMIT(port) transmit_##port,

EACH_PORT(DEFINE)

const burst_fn wrappers[DIRECTIONS][PORTS + 1] = { { EACH_PORT(RECEIVE) }, { EACH_PORT(TRANSMIT) } };

/* A thread that exists only in a rehearsal, with a queue for each direction of the trial port. */
struct trial {
	burst_fn receive, transmit;
	struct lane *rx, *tx;
	struct worker *worker;
};

static inline void trial_burst(void *context, int rest, __rte_unused int first)
{
	const struct trial *trial = context;

	trial->worker->app = rest;
	trial->receive(trial->rx, NULL, 1);
}

static inline void trial_scope(void *context, __rte_unused int node)
{
	const struct trial *trial = context;

	trial->transmit(trial->tx, NULL, 1);
}

/* Runs the library's rounds through the real wrappers. It does so inside one of them when a worker takes up a new plan. */
void rehearse(struct pmuscope_probe *probe, int node, uint32_t rounds, int kind)
{
	struct lane rx = { &rx, node * sizeof(struct pmuscope_cells), &rx, node };
	struct lane tx = { &tx, (node + 1) * sizeof(struct pmuscope_cells), &tx, node + 1 };
	struct worker worker, *real = self;
	burst_fn receive = wrappers[RX][TRIAL_PORT], transmit = wrappers[TX][TRIAL_PORT];

	if (kind == PMUSCOPE_UNHOOKED_ROUNDS)
		receive = transmit = drivers[RX][TRIAL_PORT];
	worker.unsampled = NULL;
	worker.looping = probe;
	worker.needs_probe = false;
	worker.enclosing = NULL;
	worker.burst = BURST_CALL;
	worker.lanes[RX][TRIAL_PORT] = &rx;
	worker.lanes[TX][TRIAL_PORT] = &tx;
	self = &worker;
	/* The application's calls are indirect too. */
	__asm__ volatile("" : "+r"(receive), "+r"(transmit));
	pmuscope_plugin_rounds(node, rounds, kind, &(struct trial){ receive, transmit, &rx, &tx, &worker }, trial_burst,
			       trial_scope);
	self = real;
}
