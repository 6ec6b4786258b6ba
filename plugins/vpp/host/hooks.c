/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The callbacks from VPP's main loop. A node's callbacks are a list that any number of plug-ins can share, which the one slot
 * for a dispatch wrapper is not. That slot is left to perfmon, bufmon and dispatch tracing.
 */

#include <stdio.h>
#include <string.h>

#include <vlib/vlib.h>
#include <vppinfra/callback.h>

#include "host.h"

/* How often the main thread looks for nodes that have been renamed, and for a note. */
#define RENAMES_PER_SECOND 10

struct thread {
	CLIB_CACHE_LINE_ALIGN_MARK(start);
	struct worker worker;
	vlib_main_t *vm;
	/* A main loop that only rehearsals run, with our callbacks alone, and the node that it dispatches. */
	vlib_main_t trial_vm;
	vlib_node_runtime_t trial_node;
};

/* By VPP's index. */
static struct thread *threads;
static u64 renames_due;

static struct thread *own_thread(void)
{
	return &threads[vlib_get_thread_index()];
}

/* VPP calls this for a reset too, from the main thread. */
static void around_node(vlib_node_runtime_perf_callback_data_t *data, vlib_node_runtime_perf_callback_args_t *call)
{
	if (call->call_type == VLIB_NODE_RUNTIME_PERF_BEFORE)
		worker_before_node(data->u[0].v);
	else if (call->call_type == VLIB_NODE_RUNTIME_PERF_AFTER)
		worker_after_node(data->u[0].v, call->node->node_index, call->packets, call->frame);
}

static void at_loop_top(vlib_main_t *vm, __clib_unused u64 now)
{
	worker_at_loop_top(&threads[vm->thread_index].worker);
}

static void at_top_of_main_thread(vlib_main_t *vm, u64 now)
{
	if (RARELY(now >= renames_due) && threads[0].worker.is_hooked) {
		renames_due = now + vm->clib_time.clocks_per_second / RENAMES_PER_SECOND;
		session_catch_up();
	}
	worker_at_loop_top(&threads[0].worker);
}

static void at_barrier(vlib_main_t *vm, __clib_unused u64 now, int is_leaving)
{
	worker_at_barrier(&threads[vm->thread_index].worker, is_leaving);
}

static void add_node_callback(vlib_main_t *vm, struct worker *worker)
{
	const vlib_node_runtime_perf_callback_data_t callback = { .fp = around_node, .u = { { .v = worker } } };

	clib_callback_data_add(&vm->vlib_node_runtime_perf_callbacks, callback);
}

void host_hook(struct worker *worker, bool is_wanted)
{
	vlib_main_t *vm = own_thread()->vm;

	if (is_wanted)
		add_node_callback(vm, worker);
	else
		clib_callback_data_remove(&vm->vlib_node_runtime_perf_callbacks, around_node);
}

uint32_t host_waiting_packets(__clib_unused struct worker *worker)
{
	const vlib_pending_frame_t *pending;
	uint32_t packets = 0;

	vec_foreach (pending, vlib_get_main()->node_main.pending_frames)
		packets += pending->frame->n_vectors;
	return packets;
}

const char *host_node_name(uint32_t index, size_t *length)
{
	const u8 *name = vlib_get_node(vlib_get_main(), index)->name;

	*length = vec_len(name);
	return (const char *)name;
}

void host_rehearse_loop(struct worker *worker)
{
	own_thread()->trial_vm.vlib_node_runtime_perf_callbacks.curr->u[0].v = worker;
	worker_at_loop_top(worker);
}

/* This is VPP's own inline code, so the cost of calling a callback is subtracted too. The frame is never looked into. */
void host_rehearse_node(__clib_unused struct worker *worker, uint32_t index)
{
	struct thread *thread = own_thread();
	vlib_frame_t frame;

	thread->trial_node.node_index = index;
	vlib_node_runtime_perf_counter(&thread->trial_vm, &thread->trial_node, &frame, 0, 0, VLIB_NODE_RUNTIME_PERF_BEFORE);
	vlib_node_runtime_perf_counter(&thread->trial_vm, &thread->trial_node, &frame, 1, 0, VLIB_NODE_RUNTIME_PERF_AFTER);
}

u32 thread_named(const char *name)
{
	for (u32 index = 0; index < vec_len(threads); index++)
		if (strcmp(threads[index].worker.name, name) == 0)
			return index;
	return ~0;
}

static void hook_thread(struct thread *thread, vlib_main_t *vm)
{
	thread->vm = vm;
	if (vm->thread_index == 0)
		snprintf(thread->worker.name, NAME_BYTES, "vpp_main");
	else
		snprintf(thread->worker.name, NAME_BYTES, "vpp_wk_%u", vm->thread_index - 1);
	clib_callback_data_init(&thread->trial_vm.vlib_node_runtime_perf_callbacks, &vm->worker_thread_main_loop_callback_lock);
	add_node_callback(&thread->trial_vm, NULL);
	clib_callback_data_check_and_get(&thread->trial_vm.vlib_node_runtime_perf_callbacks);

	clib_callback_enable_disable(vm->worker_thread_main_loop_callbacks, vm->worker_thread_main_loop_callback_tmp,
				     vm->worker_thread_main_loop_callback_lock,
				     (vm->thread_index == 0 ? at_top_of_main_thread : at_loop_top), 1);
	/* The main thread's barrier callbacks come in the middle of a node. */
	if (vm->thread_index > 0)
		clib_callback_enable_disable(vm->barrier_perf_callbacks, vm->barrier_perf_callbacks_tmp,
					     vm->worker_thread_main_loop_callback_lock, at_barrier, 1);
}

void hooks_init(void)
{
	const vlib_node_t *returning = vlib_get_node_by_name(vlib_get_main(), (u8 *)"crypto-deq");

	if (returning)
		returning_index = returning->index;
	vec_validate_aligned(threads, vlib_get_n_threads() - 1, CLIB_CACHE_LINE_BYTES);
	for (u32 index = 0; index < vec_len(threads); index++)
		hook_thread(&threads[index], vlib_get_main_by_index(index));
}
