/* A VPP plug-in whose one node polls a DPDK port, as VPP's own dpdk-input does. It is for a VPP that was built without that. */

#include <rte_eal.h>
#include <rte_ethdev.h>
#undef always_inline

#include <vlib/vlib.h>
#include <vlib/unix/plugin.h>

#define BURST 32

static uword poll_port(__clib_unused vlib_main_t *vm, __clib_unused vlib_node_runtime_t *node, __clib_unused vlib_frame_t *frame)
{
	struct rte_mbuf *packets[BURST];
	const uint16_t count = rte_eth_rx_burst(0, 0, packets, BURST);

	rte_pktmbuf_free_bulk(packets, count);
	return count;
}

VLIB_REGISTER_NODE(null_input) = {
	.function = poll_port, .name = "null-input", .type = VLIB_NODE_TYPE_INPUT, .state = VLIB_NODE_STATE_DISABLED,
};

static clib_error_t *start_port(__clib_unused vlib_main_t *vm, __clib_unused unformat_input_t *input)
{
	static char *words[] = { "vpp", "--no-huge", "--no-pci", "--no-shconf", "--no-telemetry", "-m", "64", "--vdev", "net_null0", "--log-level", "error" };
	const struct rte_eth_conf defaults = { 0 };
	cpu_set_t cpus;

	/* The EAL pins its caller. */
	if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0 || rte_eal_init(ARRAY_LEN(words), words) < 0 ||
	    sched_setaffinity(0, sizeof(cpus), &cpus) < 0 || rte_eth_dev_configure(0, 1, 0, &defaults) < 0 ||
	    rte_eth_rx_queue_setup(0, 0, 512, 0, NULL, rte_pktmbuf_pool_create("null", 1023, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0)) < 0 ||
	    rte_eth_dev_start(0) < 0)
		return clib_error_create("cannot start the port");
	return NULL;
}

VLIB_CONFIG_FUNCTION(start_port, "null-input");

static clib_error_t *toggle(__clib_unused vlib_main_t *vm, __clib_unused unformat_input_t *input, __clib_unused vlib_cli_command_t *command)
{
	vlib_main_t *worker = vlib_get_main_by_index(1);
	const bool is_on = vlib_node_get_state(worker, null_input.index) == VLIB_NODE_STATE_POLLING;

	vlib_node_set_state(worker, null_input.index, is_on ? VLIB_NODE_STATE_DISABLED : VLIB_NODE_STATE_POLLING);
	return NULL;
}

VLIB_CLI_COMMAND(toggle_command, static) = { .path = "null-input toggle", .function = toggle };

VLIB_PLUGIN_REGISTER() = { .version = "test" };
