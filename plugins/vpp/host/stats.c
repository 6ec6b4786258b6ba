/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * The nodes' totals in VPP's stats segment, laid out as VPP's own are:
 *
 *   /pmuscope/node/names          the name at each position
 *   /pmuscope/node/COUNT          a vector of positions for each thread
 *   /nodes/NODE/pmuscope_COUNT    a symlink to one position
 *
 * VPP's collector brings them up to date, on the main thread.
 */

#include <string.h>

#include <vlib/vlib.h>
#include <vlib/stats/stats.h>

#include "host.h"

struct total {
	u32 thread, node, count;
	u64 value;
};

/* Names in the order in which they were first seen. Each is a vector with a NUL. */
struct names {
	char **list;
	uword *positions;
};

/* One snapshot's numbers. */
struct reading {
	struct names nodes, counts;
	struct total *totals;
};

/* The reading whose names the entries have. */
static struct reading published;
static vlib_stats_string_vector_t node_names;
static u32 *vectors, *symlinks;

static u32 position_of(struct names *names, const char *name)
{
	uword *known;

	if (!names->positions)
		names->positions = hash_create_string(0, sizeof(uword));
	known = hash_get_mem(names->positions, name);
	if (known)
		return *known;
	vec_add1(names->list, (char *)format(0, "%s%c", name, 0));
	hash_set_mem(names->positions, vec_end(names->list)[-1], vec_len(names->list) - 1);
	return vec_len(names->list) - 1;
}

static bool are_same(const struct names *a, const struct names *b)
{
	if (vec_len(a->list) != vec_len(b->list))
		return false;
	for (u32 position = 0; position < vec_len(a->list); position++)
		if (strcmp(a->list[position], b->list[position]) != 0)
			return false;
	return true;
}

static void free_names(struct names *names)
{
	for (u32 position = 0; position < vec_len(names->list); position++)
		vec_free(names->list[position]);
	vec_free(names->list);
	hash_free(names->positions);
}

static void add_count(void *context, const struct pmuscope_count *count)
{
	struct reading *reading = context;
	struct total total = { .thread = thread_named(count->thread), .value = count->value };

	if (total.thread == ~0u)
		return;
	total.node = position_of(&reading->nodes, count->node);
	total.count = position_of(&reading->counts, count->name);
	vec_add1(reading->totals, total);
}

static void remove_entries(void)
{
	for (u32 position = 0; position < vec_len(symlinks); position++)
		vlib_stats_remove_entry(symlinks[position]);
	for (u32 position = 0; position < vec_len(vectors); position++)
		vlib_stats_remove_entry(vectors[position]);
	if (node_names)
		vlib_stats_free_string_vector(&node_names);
	node_names = NULL;
	vec_free(symlinks);
	vec_free(vectors);
}

/* An entry cannot be made if another has its name, as two events may once their slashes have gone. */
static void add_entries(const struct reading *reading)
{
	const u32 nodes = vec_len(reading->nodes.list);

	node_names = vlib_stats_add_string_vector("/pmuscope/node/names");
	for (u32 node = 0; node < nodes; node++)
		vlib_stats_set_string_vector(&node_names, node, "%s", reading->nodes.list[node]);
	for (u32 count = 0; count < vec_len(reading->counts.list); count++) {
		u8 *name = format(0, "%s", reading->counts.list[count]);
		const u32 vector = vlib_stats_add_counter_vector("/pmuscope/node/%U", format_vlib_stats_symlink, name);

		vec_add1(vectors, vector);
		if (vector != ~0u)
			vlib_stats_validate(vector, vlib_get_n_threads() - 1, nodes - 1);
		for (u32 node = 0; vector != ~0u && node < nodes; node++) {
			u8 *node_name = format(0, "%s", reading->nodes.list[node]);
			const u32 symlink = vlib_stats_add_symlink(vector, node, "/nodes/%U/pmuscope_%U", format_vlib_stats_symlink,
								   node_name, format_vlib_stats_symlink, name);

			vec_add1(symlinks, symlink);
			vec_free(node_name);
		}
		vec_free(name);
	}
}

static void write_totals(const struct reading *reading)
{
	const struct total *total;

	for (u32 count = 0; count < vec_len(vectors); count++) {
		counter_t **by_thread = vectors[count] == ~0u ? NULL : vlib_stats_get_entry_data_pointer(vectors[count]);

		for (u32 thread = 0; thread < vec_len(by_thread); thread++)
			vec_zero(by_thread[thread]);
		vec_foreach (total, reading->totals)
			if (by_thread && total->count == count)
				by_thread[total->thread][total->node] = total->value;
	}
}

static void collect(vlib_stats_collector_data_t *data)
{
	const u32 gauge = data->entry_index;
	struct reading reading = { .totals = NULL };

	follow_renames();
	pmuscope_plugin_counts(session, add_count, &reading);
	/* A reader starts again if the lock was taken meanwhile, so it sees no total while that is zero. */
	vlib_stats_segment_lock();
	if (!are_same(&reading.nodes, &published.nodes) || !are_same(&reading.counts, &published.counts)) {
		remove_entries();
		add_entries(&reading);
	}
	write_totals(&reading);
	vlib_stats_set_gauge(gauge, __atomic_load_n(&is_counting, __ATOMIC_RELAXED));
	vlib_stats_segment_unlock();
	vec_free(reading.totals);
	free_names(&published.nodes);
	free_names(&published.counts);
	published = reading;
}

void stats_init(void)
{
	vlib_stats_collector_reg_t collector = { .collect_fn = collect, .entry_index = vlib_stats_add_gauge("/pmuscope/counting") };

	vlib_stats_register_collector_fn(&collector);
}
