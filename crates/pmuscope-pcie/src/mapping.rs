//! Which IIO stack a NIC is on.

use std::path::PathBuf;

use derive_more::Display;
use itertools::Itertools;
use pmuscope_events::{Host, Problem, read_trimmed};
use serde::{Deserialize, Serialize};

use crate::device::Device;
use crate::sysfs::{file_name, glob};
use crate::traffic::Traffic;
use crate::uncore::{FREE_RUNNING, IIO, IioStack, StackLayout, dies};

/// Bytes a second below which a stack or a NIC is quiet.
const QUIET: f64 = 1e6;
/// The most that descriptors and completions add to a packet.
const OVERHEAD_BYTES: f64 = 160.0;
/// The stack and the NIC are not read over quite the same time.
const SLACK: f64 = 1.25;

/// A NIC's stack and port, and their rates in a second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StackCounter {
    /// The stack's source in sysfs, or `None` if the stack was not found.
    pub instance: Option<String>,
    pub die: Option<usize>,
    /// The stack's port, or `None` if all were counted together.
    pub port: Option<u8>,
    pub found: Option<FoundBy>,
    /// Bytes that the NIC wrote to memory.
    pub bytes_written: Option<f64>,
    /// Bytes that the NIC read from memory.
    pub bytes_read: Option<f64>,
    pub writes: Option<f64>,
    pub reads: Option<f64>,
    /// Translations that missed the IOTLB, for the whole stack.
    pub iotlb_misses: Option<f64>,
    /// Bytes that the NIC wrote, by the free-running counter.
    pub free_running_bytes_written: Option<f64>,
}

/// How a NIC's stack was found.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FoundBy {
    #[display("sysfs maps the root bus to it")]
    Sysfs,
    #[display("its traffic matches the NIC's own byte count")]
    Matched,
    #[display("it is the only stack with traffic, and has at least the NIC's")]
    OnlyTraffic,
    #[display("it is the only stack with traffic, but the NIC's own byte count could not confirm it")]
    Unconfirmed,
}

impl StackCounter {
    /// Finds a NIC's stack. `traffic` is that of every NIC below its root port, or nothing if its own is not known.
    pub(crate) fn of(
        host: &Host,
        device: &Device,
        stacks: &[IioStack],
        traffic: &[&Traffic],
        (gaps, notes): (&mut Vec<Problem>, &mut Vec<String>),
    ) -> Self {
        let socket = device.socket(host);
        let is_near = |stack: &&IioStack| {
            let theirs = dies(host, &stack.instance).get(stack.die).and_then(|cpu| host.socket_of(*cpu));
            socket.is_none() || theirs.is_none() || socket == theirs
        };
        let (free, programmable): (Vec<&IioStack>, Vec<&IioStack>) =
            stacks.iter().filter(is_near).partition(|stack| stack.instance.starts_with(FREE_RUNNING));
        let mapped = in_sysfs(host, device);
        // The free-running counters have the same numbers wherever sysfs has a map.
        let locate = |family: &str, among: &[&IioStack]| match &mapped {
            Some((number, die)) => {
                let (instance, die) = (format!("{family}_{number}"), *die);
                let counted = stacks.iter().find(|stack| stack.instance == instance && stack.die == die);
                Ok((counted.cloned().unwrap_or(IioStack { instance, die, ..IioStack::default() }), FoundBy::Sysfs))
            }
            None => by_traffic(among, traffic),
        };
        let (own, free_running) = (locate(IIO, &programmable), locate(FREE_RUNNING, &free).ok());
        let free_running = free_running.filter(|(stack, _)| stack.written.is_some());
        let layout = StackLayout::of(host);
        if let Some((stack, _)) = &free_running
            && host.sources().iter().any(|s| s.name == stack.instance && layout.is_some_and(|l| l.is_misscaled(s)))
        {
            let note =
                format!("this kernel has a wrong scale for {FREE_RUNNING}, which perf applies; it is corrected here");
            notes.push(note);
        }
        let free_running_bytes_written = free_running.as_ref().and_then(|(stack, _)| stack.written);
        let (stack, found) = match (own, free_running) {
            (Ok(own), _) if own.0.written.is_some() => own,
            (_, Some(free_running)) => free_running,
            (Ok(own), None) => own,
            (Err(problem), None) => {
                if !stacks.is_empty() {
                    gaps.push(problem.context("which IIO stack the NIC is on"));
                }
                return Self::default();
            }
        };
        Self {
            instance: Some(stack.instance),
            die: Some(stack.die),
            port: layout.and_then(|layout| layout.port_of(device)),
            found: Some(found),
            bytes_written: stack.written,
            bytes_read: stack.read,
            writes: stack.writes,
            reads: stack.reads,
            iotlb_misses: stack.iotlb_misses,
            free_running_bytes_written,
        }
    }

    /// Whether the stack's rates are known to include the NIC's.
    pub(crate) fn is_confirmed(&self) -> bool {
        self.found.is_some_and(|found| found != FoundBy::Unconfirmed)
    }
}

/// The number of the stack whose `dieN` file has the device's root bus, and that die.
fn in_sysfs(host: &Host, device: &Device) -> Option<(u32, usize)> {
    let bus_of = |dir| Some(file_name(dir).strip_prefix("pci")?.to_owned()).filter(|bus| bus.contains(':'));
    let root_bus = device.dir.as_ref()?.ancestors().filter_map(bus_of).last()?;
    let stack_and_die = |file: PathBuf| {
        let stack = file_name(file.parent()?).strip_prefix("uncore_iio_")?.parse().ok()?;
        let die = file_name(&file).strip_prefix("die")?.parse().ok()?;
        if read_trimmed(&file)? == root_bus { Some((stack, die)) } else { None }
    };
    let patterns = ["sys/bus/event_source/devices/uncore_iio_*/die*", "sys/devices/uncore_iio_*/die*"];
    // A bus that no stack has is listed as 0 on every die, so only a unique answer counts.
    patterns.iter().flat_map(|pattern| glob(host.root(), pattern)).filter_map(stack_and_die).all_equal_value().ok()
}

fn by_traffic(stacks: &[&IioStack], traffic: &[&Traffic]) -> Result<(IioStack, FoundBy), Problem> {
    let bytes = |stack: &IioStack| [stack.written, stack.read];
    let busy: Vec<&IioStack> =
        stacks.iter().copied().filter(|stack| bytes(stack).into_iter().flatten().sum::<f64>() >= QUIET).collect();
    let nic = [0, 1].map(|way| traffic.iter().map(|traffic| traffic.bytes()[way]).sum::<f64>());
    let packets: f64 = traffic.iter().map(|traffic| traffic.packets()).sum();
    let busier = usize::from(nic[1] > nic[0]);
    let fail =
        |why: &str| Err(Problem::new(why).fix("measure while the NIC is under steady load, and other devices are not"));
    if traffic.is_empty() {
        return match busy[..] {
            [only] => Ok((only.clone(), FoundBy::Unconfirmed)),
            _ => fail(&format!("{} have traffic, and the NIC's own is not known", busy.len())),
        };
    }
    if nic[busier] < QUIET {
        return fail("sysfs has no map, and the NIC has too little traffic to match");
    }
    let has_enough = |stack: &&IioStack| {
        let is_short =
            |(counted, own): (Option<f64>, f64)| own >= QUIET && counted.is_some_and(|counted| counted * SLACK < own);
        bytes(stack)[busier].is_some() && !bytes(stack).into_iter().zip(nic).any(is_short)
    };
    let enough: Vec<&IioStack> = busy.iter().copied().filter(has_enough).collect();
    let most = SLACK * (nic[busier] + OVERHEAD_BYTES * packets);
    let alike: Vec<&IioStack> = enough.iter().copied().filter(|stack| bytes(stack)[busier] <= Some(most)).collect();
    match (&alike[..], &enough[..]) {
        ([only], _) => Ok(((*only).clone(), FoundBy::Matched)),
        ([], [only]) if busy.len() == 1 => Ok(((*only).clone(), FoundBy::OnlyTraffic)),
        ([], _) => fail("sysfs has no map, and no stack's traffic is like the NIC's"),
        (several, _) => {
            let names = several.iter().map(|stack| &stack.instance).join(", ");
            fail(&format!("sysfs has no map, and {names} all have traffic like the NIC's"))
        }
    }
}
