/* SPDX-License-Identifier: MIT OR Apache-2.0 */

/*
 * VPP's structs move from release to release, and its macros write into them as soon as a plug-in is loaded. So this plug-in
 * uses none of those macros, and registers itself only once it has found the release to be its own. VPP's own check, by
 * `version_required`, could not say how to build the right one.
 */

#include <stdio.h>
#include <string.h>

#include <vlib/unix/plugin.h>
#include <vpp/app/version.h>

#include "host.h"

/* libvlib exports this, and no header declares it. */
extern char *vlib_plugin_app_version;

/* The words of the section in startup.conf, with a NUL, if there is a section. */
static u8 *options;

static clib_error_t *configure(__clib_unused vlib_main_t *vm, unformat_input_t *input)
{
	/* VPP calls this whether or not there is a section, and `pmuscope {}` looks the same as none. */
	if (vec_len(input->buffer) > 0)
		options = format(0, "%v%c", input->buffer, 0);
	return NULL;
}

static clib_error_t *enter_main_loop(vlib_main_t *vm)
{
	const char *complaint = session_open((char *)options);

	if (complaint) {
		plugin.say(complaint);
		vlib_log_warn(vlib_log_register_class("pmuscope", NULL), "%s", complaint);
	}
	vec_free(options);
	cli_init(vm);
	if (session) {
		hooks_init();
		stats_init();
	}
	return NULL;
}

static clib_error_t *exit_main_loop(__clib_unused vlib_main_t *vm)
{
	session_close();
	return NULL;
}

__clib_export clib_error_t *pmuscope_vpp_load(__clib_unused vlib_main_t *vm)
{
	static vlib_config_function_runtime_t section = { .name = "pmuscope", .function = configure };
	static char *after[] = { "start_workers", NULL };
	static _vlib_init_function_list_elt_t entering = { .f = enter_main_loop, .name = "pmuscope_enter", .runs_after = after };
	static _vlib_init_function_list_elt_t exiting = { .f = exit_main_loop, .name = "pmuscope_exit" };
	vlib_global_main_t *global = vlib_get_global_main();
	char refusal[512];

	if (strcmp(vlib_plugin_app_version, VPP_BUILD_VER) != 0) {
		snprintf(refusal, sizeof(refusal),
			 "pmuscope_plugin.so was built for VPP %s, and this is VPP %s (fix: cargo xtask dist --vpp PREFIX, "
			 "where PREFIX/include has this VPP's headers)",
			 VPP_BUILD_VER, vlib_plugin_app_version);
		plugin.say(refusal);
		return clib_error_create("%s", refusal);
	}
	section.next_registration = global->config_function_registrations;
	global->config_function_registrations = &section;
	entering.next_init_function = global->main_loop_enter_function_registrations;
	global->main_loop_enter_function_registrations = &entering;
	exiting.next_init_function = global->main_loop_exit_function_registrations;
	global->main_loop_exit_function_registrations = &exiting;
	return NULL;
}

VLIB_PLUGIN_REGISTER() = {
	.version = VPP_BUILD_VER,
	.early_init = "pmuscope_vpp_load",
	.description = "Where each graph node spends its cycles",
};
