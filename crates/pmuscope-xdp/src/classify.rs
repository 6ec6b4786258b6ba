//! From a call chain to its part of the receive path. The innermost function that marks a part decides.

use std::rc::Rc;
use std::sync::Arc;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct KernelFunction {
    pub(crate) name: Arc<str>,
    pub(crate) object: &'static str,
    pub(crate) marker: Option<Marker>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PathPart {
    Driver,
    /// The XDP or tc program with this id, and what it calls.
    Program(u32),
    Redirect,
    Stack,
    /// Somebody's probes on the path.
    Tracing,
    /// A chain that has ended before it showed where it came from.
    Unattributed,
}

/// What a function says about the samples that are taken in it and in what it calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Marker {
    /// The samples are on the receive path, in this part.
    Receiving(PathPart),
    /// The samples are in this part if they are on the receive path at all.
    Within(PathPart),
    /// The function calls a driver's poll function.
    Polling,
    /// The function's own instructions are tracing. What it calls may be the function that is traced.
    Trampoline,
    /// The kernel was entered here, and any further frames are of what that has interrupted.
    Entry,
}

/// The functions of Linux 5.10 to 7.3. A name that ends in `*` stands for all that start like it. A function that has been
/// inlined or has ended in a jump is in no chain, so each part lists its inner functions too.
const MARKERS: [(Marker, &str); 9] = [
    (Marker::Polling, "__napi_poll napi_poll"),
    (
        Marker::Receiving(PathPart::Driver),
        "net_rx_action napi_threaded_poll* napi_busy_loop* __napi_busy_loop busy_poll_stop process_backlog do_xdp_generic \
         netif_receive_generic_xdp bpf_prog_run_generic_xdp generic_xdp_tx bpf_dispatcher_xdp*",
    ),
    (Marker::Receiving(PathPart::Redirect), "cpu_map_kthread_run"),
    (
        Marker::Within(PathPart::Redirect),
        "xdp_do_redirect* xdp_do_flush* xdp_do_generic_redirect* dev_map_enqueue* dev_map_generic_redirect dev_xdp_enqueue \
         __dev_flush bq_xmit_all cpu_map_enqueue cpu_map_generic_redirect __cpu_map_flush __xsk_map_redirect __xsk_map_flush \
         xsk_generic_rcv skb_do_redirect",
    ),
    (
        Marker::Receiving(PathPart::Stack),
        "netif_receive_skb* __netif_receive_skb* napi_gro_receive napi_gro_frags napi_gro_flush gro_receive_skb \
         dev_gro_receive __gro_flush",
    ),
    (Marker::Within(PathPart::Stack), "netif_rx* __netif_rx"),
    (
        Marker::Within(PathPart::Tracing),
        "__bpf_prog_enter* __bpf_prog_exit* __bpf_tramp_* __bpf_trace_* bpf_trace_run*",
    ),
    (Marker::Trampoline, "bpf_trampoline_*"),
    (
        Marker::Entry,
        "asm_* entry_* ret_from_fork* error_entry irq_entries_start syscall_return_via_sysret do_syscall_64 \
         common_interrupt_return swapgs_restore_regs_and_return_to_usermode native_irq_return_iret \
         el0* el1* vectors ret_to_user ret_to_kernel call_on_irq_stack \
         handle_softirqs __do_softirq cpu_startup_entry do_idle kthread start_kernel",
    ),
];

/// Where a sample fell.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Placed {
    pub(crate) part: PathPart,
    /// Whether the chain shows the receive path. A program also runs as packets are sent, and in a test run.
    pub(crate) is_receiving: bool,
    /// The driver's poll function, if the chain has one.
    pub(crate) poll: Option<Arc<str>>,
    /// The functions from the one that was running out to where the part starts.
    pub(crate) functions: Vec<Rc<KernelFunction>>,
}

impl Marker {
    pub(crate) fn of(symbol: &str) -> Option<Self> {
        // A compiler adds suffixes such as `.isra.0` and `.cold`.
        let name = symbol.split('.').next()?;
        let matches =
            |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
        MARKERS.iter().find(|(_, patterns)| patterns.split_whitespace().any(matches)).map(|(marker, _)| *marker)
    }
}

/// Places a chain that starts with the running function. A chain that is not on the path has no place.
pub(crate) fn place(mut functions: Vec<Rc<KernelFunction>>) -> Option<Placed> {
    // Each part that the chain goes through, after the position of its marker.
    let mut parts = Vec::new();
    let (mut is_receiving, mut is_whole, mut poll) = (false, false, None);
    for (position, function) in functions.iter().enumerate() {
        match function.marker {
            Some(Marker::Entry) => {
                is_whole = true;
                break;
            }
            Some(Marker::Polling) => {
                // A poll that has used up its budget is followed by a flush of GRO, which does not show whose it is.
                if position > 0 && parts.last() != Some(&(position - 1, PathPart::Stack)) {
                    poll = Some(Arc::clone(&functions[position - 1].name));
                }
                is_receiving = true;
                parts.push((position, PathPart::Driver));
            }
            Some(Marker::Receiving(part)) => {
                is_receiving = true;
                parts.push((position, part));
            }
            Some(Marker::Within(part)) => parts.push((position, part)),
            Some(Marker::Trampoline) if position == 0 => parts.push((position, PathPart::Tracing)),
            Some(Marker::Trampoline) | None => {}
        }
    }
    let part = match parts.first() {
        Some(&(_, part)) if is_receiving || matches!(part, PathPart::Program(_)) => part,
        _ if is_whole || functions.is_empty() => return None,
        _ => PathPart::Unattributed,
    };
    if let Some((outermost, _)) = parts.iter().take_while(|(_, other)| *other == part).last() {
        functions.truncate(outermost + 1);
    }
    Some(Placed { part, is_receiving, poll, functions })
}

#[test]
fn chains_that_need_a_real_nic_are_placed() {
    let part_of = |chain: &str| {
        let function = |name: &str| Rc::new(KernelFunction { name: name.into(), object: "", marker: Marker::of(name) });
        place(chain.split(" < ").map(function).collect()).map(|placed| placed.part)
    };
    let polled = "ice_clean_rx_irq_zc < ice_napi_poll";
    let softirq = "__napi_poll.constprop.0 < net_rx_action < handle_softirqs < irq_exit_rcu < asm_common_interrupt";
    let busy_poll = "__napi_busy_loop < xsk_recvmsg < __sys_recvfrom < do_syscall_64";
    for (chain, expected) in [
        // AF_XDP with no copy, with one, and polled by its application.
        (format!("xp_alloc_batch < {polled} < {softirq}"), Some(PathPart::Driver)),
        (format!("__xsk_rcv_zc < __xsk_map_redirect < {polled} < {softirq}"), Some(PathPart::Redirect)),
        (format!("memcpy < __xsk_rcv < xdp_do_redirect < igb_poll < {softirq}"), Some(PathPart::Redirect)),
        (format!("{polled} < {busy_poll}"), Some(PathPart::Driver)),
        // Sending from AF_XDP, and an interrupt in the middle of a poll.
        ("__xsk_generic_xmit < xsk_sendmsg < do_syscall_64".to_owned(), None),
        (format!("nvme_irq < common_interrupt < asm_common_interrupt < {polled} < {softirq}"), None),
        ("memcpy".to_owned(), Some(PathPart::Unattributed)),
    ] {
        assert_eq!(part_of(&chain), expected, "{chain}");
    }
}
