/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/* The commands in VPP's CLI. Each is `is_mp_safe`, so that VPP does not stop the workers for it. */

#include <ctype.h>
#include <stdlib.h>
#include <unistd.h>

#include "host.h"

/* Lets the main loop go on, since the main thread too has to take up a command. */
static void wait_a_moment(void)
{
	vlib_main_t *vm = vlib_get_main();

	if (vlib_in_process_context(vm))
		vlib_process_suspend(vm, 1e-3);
	else
		usleep(1000);
	/* VPP does not declare that its setjmp returns twice, so gcc would give up this frame for a tail call of its longjmp. */
	__asm__ volatile("");
}

/* The rest of the command's line, with a NUL. A script's later lines follow it in the input. */
static u8 *rest_of_line(unformat_input_t *input)
{
	u8 *line = NULL;
	uword letter;

	/* VPP has skipped the space after the command's name, and with it the end of a line that has nothing more. */
	while (input->index > 0 && input->index <= vec_len(input->buffer) && isspace(input->buffer[input->index - 1]))
		unformat_put_input(input);
	while ((letter = unformat_get_input(input)) != UNFORMAT_END_OF_INPUT && letter != '\n')
		vec_add1(line, letter);
	vec_add1(line, 0);
	return line;
}

static clib_error_t *steer(__clib_unused vlib_main_t *vm, unformat_input_t *input, vlib_cli_command_t *command)
{
	/* This is how perfmon's own command names a bundle. */
	const bool has_bundle = command->function_arg == PMUSCOPE_START && unformat(input, "bundle");
	u8 *line = rest_of_line(input), *options = format(0, "%s%s%c", has_bundle ? "-b " : "", line, 0);
	char *refusal = session_steer(command->function_arg, (char *)options, wait_a_moment);
	clib_error_t *error = refusal ? clib_error_create("%s", refusal) : NULL;

	vec_free(line);
	vec_free(options);
	free(refusal);
	return error;
}

/* Prints what a call of the library has given. */
static clib_error_t *print(vlib_main_t *vm, int result, char *text)
{
	if (result < 0)
		return clib_error_create("%s", pmuscope_last_error());
	vlib_cli_output(vm, "%s", text);
	free(text);
	return NULL;
}

static uword make_table(uword text)
{
	session_catch_up();
	return pmuscope_plugin_table(session, uword_to_pointer(text, char **));
}

static clib_error_t *show_topic(vlib_main_t *vm, unformat_input_t *topic)
{
	char *text = NULL;
	int result;

	if (unformat(topic, "bundles") || unformat(topic, "bundle"))
		result = pmuscope_plugin_list(PMUSCOPE_BUNDLES, &text);
	else if (unformat(topic, "sources") || unformat(topic, "source"))
		result = pmuscope_plugin_list(PMUSCOPE_SOURCES, &text);
	else if (!unformat(topic, "statistics") && !unformat_is_eof(topic))
		return clib_error_create("unknown input `%U': give bundles, sources or nothing", format_unformat_error, topic);
	else if (!session)
		return clib_error_create("%s", why_no_session);
	else {
		result = on_large_stack(make_table, &text);
		if (pmuscope_plugin_is_counting(session) == 0)
			vlib_cli_output(vm, "Counting is off, and `pmuscope start` turns it on.");
	}
	return print(vm, result, text);
}

static clib_error_t *show(vlib_main_t *vm, unformat_input_t *input, __clib_unused vlib_cli_command_t *command)
{
	u8 *line = rest_of_line(input);
	unformat_input_t topic;
	clib_error_t *error;

	unformat_init_cstring(&topic, (char *)line);
	unformat_skip_white_space(&topic);
	error = show_topic(vm, &topic);
	unformat_free(&topic);
	vec_free(line);
	return error;
}

void cli_init(vlib_main_t *vm)
{
	static vlib_cli_command_t commands[] = {
		{ .path = "pmuscope start", .function = steer, .function_arg = PMUSCOPE_START,
		  .short_help = "pmuscope start [-b BUNDLE | -e EVENTS] [--sample N | --budget PERCENT] [--histogram] [...]" },
		{ .path = "pmuscope stop", .function = steer, .function_arg = PMUSCOPE_STOP, .short_help = "pmuscope stop" },
		{ .path = "pmuscope reset", .function = steer, .function_arg = PMUSCOPE_RESET, .short_help = "pmuscope reset" },
		{ .path = "show pmuscope", .function = show, .short_help = "show pmuscope [bundles | sources]" },
	};

	for (size_t position = 0; position < ARRAY_LEN(commands); position++) {
		clib_error_t *error;

		commands[position].is_mp_safe = 1;
		error = vlib_cli_register(vm, &commands[position]);
		if (error)
			clib_error_report(error);
	}
}
