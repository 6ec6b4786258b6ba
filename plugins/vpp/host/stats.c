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
struct snapshot {
	struct names nodes, counts;
	struct total *totals;
};

/* The last snapshot that was published. The entries in the stats segment are laid out by its names. */
static struct snapshot published;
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
	struct snapshot *snapshot = context;
	struct total total = { .thread = thread_named(count->thread), .value = count->value };

	if (total.thread == ~0u)
		return;
	total.node = position_of(&snapshot->nodes, count->node);
	total.count = position_of(&snapshot->counts, count->name);
	vec_add1(snapshot->totals, total);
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
static void add_entries(const struct snapshot *snapshot)
{
	const u32 nodes = vec_len(snapshot->nodes.list);

	node_names = vlib_stats_add_string_vector("/pmuscope/node/names");
	for (u32 node = 0; node < nodes; node++)
		vlib_stats_set_string_vector(&node_names, node, "%s", snapshot->nodes.list[node]);
	for (u32 count = 0; count < vec_len(snapshot->counts.list); count++) {
		u8 *name = format(0, "%s", snapshot->counts.list[count]);
		const u32 vector = vlib_stats_add_counter_vector("/pmuscope/node/%U", format_vlib_stats_symlink, name);

		vec_add1(vectors, vector);
		if (vector != ~0u)
			vlib_stats_validate(vector, vlib_get_n_threads() - 1, nodes - 1);
		for (u32 node = 0; vector != ~0u && node < nodes; node++) {
			u8 *node_name = format(0, "%s", snapshot->nodes.list[node]);
			const u32 symlink = vlib_stats_add_symlink(vector, node, "/nodes/%U/pmuscope_%U", format_vlib_stats_symlink,
								   node_name, format_vlib_stats_symlink, name);

			vec_add1(symlinks, symlink);
			vec_free(node_name);
		}
		vec_free(name);
	}
}

/* Each total is written once, so a client that reads meanwhile sees the old one or the new. */
static void write_totals(const struct snapshot *snapshot)
{
	const u32 threads = vlib_get_n_threads(), nodes = vec_len(snapshot->nodes.list);
	const struct total *total;
	counter_t *all = NULL;

	vec_validate(all, vec_len(vectors) * threads * nodes);
	vec_foreach (total, snapshot->totals)
		all[(total->count * threads + total->thread) * nodes + total->node] = total->value;
	for (u32 count = 0; count < vec_len(vectors); count++) {
		counter_t **by_thread = vectors[count] == ~0u ? NULL : vlib_stats_get_entry_data_pointer(vectors[count]);

		for (u32 thread = 0; by_thread && thread < threads; thread++)
			for (u32 node = 0; node < nodes; node++)
				by_thread[thread][node] = all[(count * threads + thread) * nodes + node];
	}
	vec_free(all);
}

static uword publish(__clib_unused uword nothing)
{
	struct snapshot snapshot = { .totals = NULL };

	pmuscope_plugin_counts(session, add_count, &snapshot);
	/* The lock makes every client list the segment again, so it is taken only for new names. */
	if (are_same(&snapshot.nodes, &published.nodes) && are_same(&snapshot.counts, &published.counts)) {
		write_totals(&snapshot);
	} else {
		vlib_stats_segment_lock();
		remove_entries();
		add_entries(&snapshot);
		write_totals(&snapshot);
		vlib_stats_segment_unlock();
	}
	vec_free(snapshot.totals);
	free_names(&published.nodes);
	free_names(&published.counts);
	published = snapshot;
	return 0;
}

static void collect(vlib_stats_collector_data_t *data)
{
	static u32 published_changes;
	const bool counts = __atomic_load_n(&is_counting, __ATOMIC_RELAXED);
	u32 changes;

	vlib_stats_set_gauge(data->entry_index, counts);
	session_catch_up();
	changes = __atomic_load_n(&session_changes, __ATOMIC_RELAXED);
	if (counts || changes != published_changes)
		on_large_stack(publish, NULL);
	published_changes = changes;
}

void stats_init(void)
{
	vlib_stats_collector_reg_t collector = { .collect_fn = collect, .entry_index = vlib_stats_add_gauge("/pmuscope/counting") };

	vlib_stats_register_collector_fn(&collector);
}
