/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* The /pmu commands on the application's own telemetry socket. DPDK calls these on a thread for each client. */

#include <stdio.h>
#include <stdlib.h>

#include <rte_telemetry.h>
#include <rte_version.h>

#include "plugin.h"

#if RTE_VERSION >= RTE_VERSION_NUM(23, 3, 0, 0)
#define ADD_NUMBER "rte_tel_data_add_dict_uint"
#else
#define ADD_NUMBER "rte_tel_data_add_dict_u64"
#endif

/*
 * A client's dicts, kept from one reply to the next. Each is 48 KiB, and freeing a reply's would unmap memory, which
 * interrupts every worker.
 */
struct spare {
	struct rte_tel_data *dict;
	struct spare *next;
};

static pthread_key_t spares;
/* Where the reply under way takes its next dict from, and whether it has lacked one. */
static __thread struct spare **unused;
static __thread bool is_incomplete;

static __typeof__(&rte_telemetry_register_cmd) register_command;
static __typeof__(&rte_tel_data_alloc) new_dict;
static __typeof__(&rte_tel_data_free) free_dict;
static __typeof__(&rte_tel_data_start_dict) start_dict;
static __typeof__(&rte_tel_data_add_dict_string) add_string;
static __typeof__(&rte_tel_data_add_dict_container) add_container;
static int (*add_number)(struct rte_tel_data *, const char *, uint64_t);

static void free_spares(void *first)
{
	for (struct spare *spare = first, *next; spare; spare = next) {
		next = spare->next;
		free_dict(spare->dict);
		free(spare);
	}
}

static void *write_dict(void *outer, const char *key)
{
	struct spare *spare = *unused ? *unused : (*unused = calloc(1, sizeof(*spare)));

	if (spare && !spare->dict)
		spare->dict = new_dict();
	if (!outer || !spare || !spare->dict) {
		is_incomplete = true;
		return NULL;
	}
	unused = &spare->next;
	start_dict(spare->dict);
	add_container(outer, key, spare->dict, 1);
	return spare->dict;
}

static void write_text(void *dict, const char *key, const char *text)
{
	char ascii[RTE_TEL_MAX_STRING_LEN];
	size_t length = 0;

	/* Where char is signed, DPDK's JSON writer uses any other byte as a negative index. */
	for (; *text && length + 1 < sizeof(ascii); text++)
		ascii[length++] = *text & 0x80 ? '?' : *text;
	ascii[length] = '\0';
	if (dict)
		add_string(dict, key, ascii);
}

static void write_number(void *dict, const char *key, uint64_t number)
{
	if (dict)
		add_number(dict, key, number);
}

static int answer(const char *command, const char *parameters, struct rte_tel_data *reply)
{
	static const struct pmuscope_writer writer = { write_dict, write_text, write_number };
	struct spare *first = pthread_getspecific(spares);
	char request[2048];
	int result;

	snprintf(request, sizeof(request), "%s,%s", command, parameters ? parameters : "");
	unused = &first;
	is_incomplete = false;
	start_dict(reply);
	result = pmuscope_plugin_answer(session, request, &writer, reply);
	pthread_setspecific(spares, first);
	return is_incomplete ? -ENOMEM : result;
}

static void add_command(const char *name, const char *help)
{
	register_command(name, answer, help);
}

void telemetry_init(void)
{
	register_command = FIND(rte_telemetry_register_cmd);
	new_dict = FIND(rte_tel_data_alloc);
	free_dict = FIND(rte_tel_data_free);
	start_dict = FIND(rte_tel_data_start_dict);
	add_string = FIND(rte_tel_data_add_dict_string);
	add_container = FIND(rte_tel_data_add_dict_container);
	add_number = find_symbol(RTLD_DEFAULT, ADD_NUMBER);
	if (register_command && new_dict && free_dict && start_dict && add_string && add_container && add_number &&
	    pthread_key_create(&spares, free_spares) == 0)
		pmuscope_plugin_commands(add_command);
	else
		note("use the session's own socket", "the application has no DPDK telemetry to add the /pmu commands to");
}
