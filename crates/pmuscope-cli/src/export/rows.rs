//! From a row of any subject to its series. `docs/prometheus.md` lists them.
//!
//! The counters are measured totals, which only grow. An estimate, or a count less the probe's cost, can dip, and
//! Prometheus would take a dip for a restart and show a spike.

use pmuscope_snapshot::{Counts, Histogram, ResourceKind, Row, Subject, Sum, Usage};
use pmuscope_stat::Total;

use super::text::{Family, Labels, Page, counter, gauge};
use crate::csv::number;

const CALLS: Family = counter("node_calls_total", "Laps, sampled or not, without idle polls.");
const PACKETS: Family = counter("node_packets_total", "The packets of those laps.");
const DEVICE: Family = gauge("node_device_info", "The device behind a node.");
const DROPPED: Family = counter("node_dropped_total", "The packets that a node was offered and did not take.");
const DEPTH: Family = gauge("node_depth", "The entries that were waiting in a node's queue.");
const IDLE_CALLS: Family = counter("node_idle_calls_total", "Idle polls, sampled or not.");
const MEASURED_PACKETS: Family =
    counter("node_measured_packets_total", "The packets of the laps that measured the event.");
const MEASURED: [Family; 3] = [
    counter("node_measured_calls_total", "The laps that measured the event, each times the sampling."),
    counter("node_measured_events_total", "The event's count in those laps, the probe's own cost included."),
    counter("node_probe_events_total", "That cost."),
];
const IDLE_MEASURED: [Family; 3] = [
    counter("node_idle_measured_calls_total", "The idle polls that measured the event, each times the sampling."),
    counter("node_idle_measured_events_total", "The event's count in those polls, the probe's own cost included."),
    counter("node_idle_probe_events_total", "That cost."),
];
const OFF_CPU: Family =
    counter("node_off_cpu_ticks_total", "The ticks for which threads were switched out in those laps.");
const LOAD: Family =
    gauge("thread_load", "The most that a worker's rate can be of its capacity, since an earlier scrape.");
const CAPACITY: Family = gauge("thread_capacity_packets_per_second", "The least that this capacity can be.");
const CPU_SHARE: Family = gauge(
    "thread_cpu_share",
    "The share of its CPU that other tasks have left to that worker, if they have taken any.",
);
const THREAD_OFF_CPU: Family =
    gauge("thread_off_cpu_ticks", "The ticks for which workers have been switched out in the epoch.");
const NODE_METRIC: Family = gauge("node_metric", "One of the bundle's metrics, over the whole epoch.");
const CALL_COST: Family =
    Family { name: "node_call_cost", kind: "histogram", help: "The event's count per measured lap." };
const MAX_CALL_COST: Family = gauge("node_max_call_cost", "The greatest of those in the epoch.");
const USAGE: [Family; 4] = [
    counter("thread_context_switches_total", "Context switches of workers."),
    counter("thread_involuntary_context_switches_total", "Those that preempted them."),
    counter("thread_page_faults_total", "Page faults of workers."),
    counter("thread_major_page_faults_total", "Those that had to wait for a disk."),
];
const PORT: [Family; 2] = [
    counter("port_missed_packets_total", "The packets that a port dropped, as its receive queues were full."),
    counter("port_alloc_failures_total", "The buffers that its driver could not get."),
];
const RING: [Family; 2] = [gauge("ring_used", "The entries in a ring."), gauge("ring_size", "The most that it holds.")];
const POOL: [Family; 2] = [gauge("pool_used", "A pool's buffers that are in use."), gauge("pool_size", "All of them.")];
const SYSTEM_EVENTS: Family =
    counter("system_measured_events_total", "An event's count while it had a counter, in sysfs's unit.");
const SYSTEM_SECONDS: Family = counter("system_measured_seconds_total", "For how long it had one.");
const SYSTEM_METRIC: Family = gauge("system_metric", "One of a system bundle's metrics, since an earlier scrape.");

/// Adds a row's series, each with the labels of its subject after those given.
///
/// `estimated_clock` is the key of the clock, if its raw totals include time off the CPU and would pass for cost.
pub(super) fn add_row(page: &mut Page, labels: &Labels, row: &Row, estimated_clock: Option<&str>) {
    if page.has_overflowed() {
        return;
    }
    let labels = with_subject(labels, &row.subject);
    match row.subject {
        Subject::Resource(kind, _) => add_resource(page, &with_device(&labels, row), kind, &row.counts),
        Subject::Node(..) | Subject::Sum(Sum::Node(_)) => {
            add_laps(page, &labels, row, estimated_clock);
            add_metrics(page, &NODE_METRIC, &labels, row);
        }
        Subject::Thread(_) | Subject::Sum(Sum::Threads(_) | Sum::LaterThreads(_)) => {
            add_load(page, &labels, row);
            add_usage(page, &labels, &row.counts);
        }
        Subject::Pmu { .. } | Subject::Sum(Sum::Pmus(..) | Sum::Within(..)) => {
            add_metrics(page, &SYSTEM_METRIC, &labels, row)
        }
    }
}

/// Adds what a CPU or an uncore instance has measured since the exporter started.
pub(super) fn add_total(page: &mut Page, labels: &Labels, total: &Total<'_>) {
    let labels = with_subject(labels, &total.subject).and("event", total.event);
    page.add(&SYSTEM_EVENTS, &labels.and("unit", total.unit), total.count);
    page.add(&SYSTEM_SECONDS, &labels, total.seconds);
}

fn with_subject(labels: &Labels, subject: &Subject) -> Labels {
    if subject.is_of_system() {
        // The label is `pmu`, because `instance` is Prometheus's own.
        let labels = labels.and("pmu", subject.instance().unwrap_or_default());
        return labels.and("socket", &number(subject.socket())).and("cpu", &number(subject.cpu()));
    }
    if let Subject::Resource(kind, name) = subject {
        return labels.and_unless_taken(kind.name(), name);
    }
    let mut labels = labels.clone();
    if let Some(thread) = subject.thread() {
        labels = labels.and("thread", &thread.name).and("probe", &thread.probe.to_string());
    }
    if let Some(node) = subject.node() {
        labels = labels.and("node", node);
    }
    labels
}

fn with_device(labels: &Labels, row: &Row) -> Labels {
    match &row.device {
        Some(device) => labels.and_unless_taken("device", device),
        None => labels.clone(),
    }
}

fn add_laps(page: &mut Page, labels: &Labels, row: &Row, estimated_clock: Option<&str>) {
    page.add(&CALLS, labels, row.counts.calls);
    page.add(&PACKETS, labels, row.counts.packets);
    // The other series go without the device, so that a sum over nodes needs to drop only `node`.
    for (family, value) in [(&DEVICE, row.device.as_ref().map(|_| 1)), (&DROPPED, row.dropped), (&DEPTH, row.depth)] {
        if let Some(value) = value {
            page.add(family, &with_device(labels, row), value);
        }
    }
    for (event, labels) in present_events(&row.counts, labels) {
        if Some(event) != estimated_clock {
            let packets = add_measured(page, &MEASURED, &labels, &row.counts, event);
            page.add(&MEASURED_PACKETS, &labels, packets);
        }
        if let Some(histogram) = row.histogram.as_ref().filter(|histogram| *histogram.event == *event) {
            add_histogram(page, &labels, histogram);
        }
    }
    if let (Some(off_cpu), None) = (row.counts.off_cpu_ticks(), estimated_clock) {
        page.add(&OFF_CPU, labels, off_cpu);
    }
    let Some(idle) = &row.idle else { return };
    page.add(&IDLE_CALLS, labels, idle.calls);
    for (event, labels) in present_events(idle, labels).filter(|(event, _)| Some(*event) != estimated_clock) {
        add_measured(page, &IDLE_MEASURED, &labels, idle, event);
    }
}

/// Each event that is not absent, with the labels of its series.
fn present_events<'a>(counts: &'a Counts, labels: &'a Labels) -> impl Iterator<Item = (&'a str, Labels)> {
    let present = counts.events.iter().filter(|(_, value)| value.get().is_some());
    present.map(|(event, _)| (event, labels.and("event", event)))
}

/// Adds an event's calls, raw total and probe's cost, over the groups that have it. Returns those groups' packets.
fn add_measured(page: &mut Page, families: &[Family; 3], labels: &Labels, counts: &Counts, event: &str) -> u128 {
    let (mut all_calls, mut all_packets, mut all_raw, mut all_cost) = (0, 0, 0, 0.0);
    for group in &counts.groups {
        let (calls, packets, raw) = group.representative();
        let (Some(raw), Some(cost)) = (raw.get(event), group.cost_per_call.get(event)) else { continue };
        all_calls += u128::from(calls);
        all_packets += u128::from(packets);
        all_raw += u128::from(*raw);
        all_cost += cost * calls as f64;
    }
    for (family, total) in families.iter().zip([all_calls, all_raw, all_cost.round() as u128]) {
        page.add(family, labels, total);
    }
    all_packets
}

fn add_metrics(page: &mut Page, family: &Family, labels: &Labels, row: &Row) {
    for (key, metric) in row.metrics.entries() {
        let Some(value) = metric.get() else { continue };
        let mut labels = labels.and("metric", &key.name);
        if *family == SYSTEM_METRIC {
            labels = labels.and("unit", key.unit.as_deref().unwrap_or_default());
        }
        page.add(family, &labels.and("status", metric.status()), value);
    }
}

/// Two buckets to a doubling. Each ends where one of the histogram's own does.
fn add_histogram(page: &mut Page, labels: &Labels, histogram: &Histogram) {
    for limit in (3..28).flat_map(|bits| [(2_u64 << bits) - 1, (3 << bits) - 1]) {
        let within = histogram.buckets.iter().take_while(|(least, _)| *least <= limit);
        let calls: u128 = within.map(|(_, calls)| u128::from(*calls)).sum();
        page.add_with_suffix(&CALL_COST, "_bucket", &labels.and("le", &limit.to_string()), calls);
    }
    page.add_with_suffix(&CALL_COST, "_bucket", &labels.and("le", "+Inf"), histogram.calls);
    page.add_with_suffix(&CALL_COST, "_sum", labels, histogram.sum());
    page.add_with_suffix(&CALL_COST, "_count", labels, histogram.calls);
    page.add(&MAX_CALL_COST, labels, histogram.max);
}

fn add_resource(page: &mut Page, labels: &Labels, kind: ResourceKind, counts: &Counts) {
    let families = match kind {
        ResourceKind::Port => &PORT,
        ResourceKind::Ring => &RING,
        ResourceKind::Pool => &POOL,
    };
    for (family, key) in families.iter().zip(kind.keys()) {
        if let Some(count) = counts.event(key) {
            page.add(family, labels, count);
        }
    }
}

fn add_load(page: &mut Page, labels: &Labels, row: &Row) {
    let capacity = row.headroom.as_ref().and_then(|headroom| headroom.capacity.packets_per_second);
    if let (Some(load), Some(capacity)) = (row.load(), capacity) {
        page.add(&LOAD, labels, load);
        page.add(&CAPACITY, labels, capacity.round());
        if let Some(share) = row.cpu_share() {
            page.add(&CPU_SHARE, labels, share);
        }
    }
}

fn add_usage(page: &mut Page, labels: &Labels, counts: &Counts) {
    for (family, key) in USAGE.iter().zip(Usage::KEYS) {
        if let Some(count) = counts.event(key) {
            page.add(family, labels, count);
        }
    }
    if let Some(ticks) = counts.off_cpu_ticks() {
        page.add(&THREAD_OFF_CPU, labels, ticks);
    }
}
