//! The rows of the kernel's receive path: making one from samples, adding intervals up, and taking the CPUs apart.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use pmuscope_events::Problem;
use pmuscope_snapshot::{
    Count, Counts, CpuCost, Key, Measured, Named, Profile, Profiling, Row, SampledCost, Snapshot, Subject, ThreadId,
    Value, Values, Verdicts, saturating_sum,
};

use crate::profiles::{Weight, sum_of_profiles};

/// The `thread` of the rows, which are sums over all CPUs.
const ALL_CPUS: &str = "all CPUs";
/// So many standard deviations give 95% confidence.
const DEVIATIONS: f64 = 1.96;
/// At that confidence, a node that has had no sample would have had at most so many.
const MOST_MISSED: f64 = 3.0;

static NO_PACKETS: LazyLock<Arc<Problem>> =
    LazyLock::new(|| Problem::new("there are no packets to divide by").fix("read the event's total").into());

/// One node, before it becomes a row.
#[derive(Debug)]
pub struct PathNode {
    pub packets: Value<u64>,
    by_cpu: BTreeMap<usize, CpuCost>,
    pub profile: Option<Box<Profile>>,
}

impl Default for PathNode {
    fn default() -> Self {
        Self { packets: Value::Exact(0), by_cpu: BTreeMap::new(), profile: None }
    }
}

impl PathNode {
    /// Adds samples of one CPU. `squares` is the sum of the square of what each stands for, which is their variance.
    pub fn add_samples(&mut self, cpu: usize, Weight { samples, count }: Weight, squares: f64) {
        self.add_cost(CpuCost { cpu, samples, count, error: DEVIATIONS * squares.sqrt() });
    }

    fn add_cost(&mut self, cost: CpuCost) {
        let own = self.by_cpu.entry(cost.cpu).or_insert(CpuCost { cpu: cost.cpu, ..CpuCost::default() });
        own.samples = own.samples.saturating_add(cost.samples);
        own.count = own.count.saturating_add(cost.count);
        own.error = own.error.hypot(cost.error);
    }

    /// An interval whose packets are unknown, as they are when a counter is reset, is left out of a sum that has some.
    fn add_row(&mut self, row: &Row) {
        let unknown = row.metrics.values().iter().find_map(Value::problem).filter(|why| **why != *NO_PACKETS);
        if unknown.is_some() && self.packets.get() > Some(0) {
            return;
        }
        if self.packets.problem().is_some() && row.counts.packets > 0 {
            *self = Self::default();
        }
        self.packets = self.packets.plus(&unknown.map_or(Value::Exact(row.counts.packets), Value::absent));
        for cost in row.sampled.iter().flat_map(|sampled| &sampled.by_cpu) {
            self.add_cost(*cost);
        }
        let profiles = [self.profile.as_deref(), row.counts.profile.as_deref()];
        self.profile = sum_of_profiles(profiles.into_iter().flatten(), self.packets.get().unwrap_or(0));
    }

    /// `period` is how much of the event a sample stands for, if there have been any.
    fn into_row(self, thread: ThreadId, name: Arc<str>, profiling: &Profiling, period: Option<f64>) -> Row {
        let by_cpu = Vec::from_iter(self.by_cpu.into_values());
        let count = saturating_sum(by_cpu.iter().map(|cost| cost.count));
        let error = by_cpu.iter().map(|cost| cost.error).reduce(f64::hypot).or(period.map(|one| MOST_MISSED * one));
        let per_packet = match self.packets.get().zip(self.packets.coverage()) {
            Some((0, _)) => Value::absent(&NO_PACKETS),
            Some((packets, coverage)) => {
                Value::Estimated { value: count as f64 / packets as f64, coverage, time_coverage: None }
            }
            None => self.packets.map(|_| 0.0),
        };
        let (event, packets) = (&profiling.event, self.packets.get().unwrap_or(0));
        let raw = Named::from_iter([(Arc::clone(event), count)]);
        let cost_per_call = Named::new(raw.keys(), [0.0]).into();
        let total = Value::Estimated { value: Count::Whole(count), coverage: 1.0, time_coverage: None };
        let counts = Counts {
            calls: packets,
            packets,
            groups: [Measured { calls: packets, packets, raw, cost_per_call, weighted: None }].into(),
            events: Values::from_iter([(Key::event(Arc::clone(event)), total)]),
            off_cpu: None,
            profile: self.profile,
        };
        let metric = Key { name: format!("{event}_per_packet").into(), unit: Some(Arc::clone(&profiling.unit)) };
        let row = Row::new(Subject::Node(thread, name), counts, Values::from_iter([(metric, per_packet)]));
        Row { sampled: Some(Box::new(SampledCost { error, by_cpu })), ..row }
    }
}

/// A row for each node.
pub fn path_rows(nodes: IndexMap<Arc<str>, PathNode>, profiling: &Profiling) -> Vec<Row> {
    let costs = || nodes.values().flat_map(|node| node.by_cpu.values());
    let (count, samples) =
        (saturating_sum(costs().map(|cost| cost.count)), saturating_sum(costs().map(|cost| cost.samples)));
    let period = if samples > 0 { Some(count as f64 / samples as f64) } else { None };
    let thread = ThreadId { name: ALL_CPUS.into(), ..ThreadId::default() };
    nodes.into_iter().map(|(name, node)| node.into_row(thread.clone(), name, profiling, period)).collect()
}

/// A row for each node on each CPU that has had samples there. No interface counts its packets by CPU, so each row has the
/// node's packets on all of them, and a node's costs per packet add up to its sum.
pub fn rows_by_cpu(snapshot: &Snapshot) -> Vec<Row> {
    let (Some(profiling), mut rows) = (&snapshot.profiling, Vec::new()) else { return Vec::new() };
    for row in snapshot.nodes() {
        for cost in row.sampled.iter().flat_map(|sampled| &sampled.by_cpu) {
            let mut node = PathNode { packets: Value::Exact(row.counts.packets), ..PathNode::default() };
            node.add_cost(*cost);
            let probe = (cost.cpu as u32).saturating_add(1);
            let thread = ThreadId { name: format!("CPU{}", cost.cpu).into(), probe, ..ThreadId::default() };
            rows.push(node.into_row(thread, row.node().into(), profiling, None));
        }
    }
    rows.sort_by_key(Row::probe);
    rows
}

/// The snapshot of two intervals of the receive path together.
pub fn join_intervals(earlier: &Snapshot, later: &Snapshot) -> Snapshot {
    let mut sum = later.clone();
    sum.seconds += earlier.seconds;
    let (Some(profiling), Some(before)) = (&mut sum.profiling, &earlier.profiling) else { return sum };
    profiling.samples = profiling.samples.saturating_add(before.samples);
    profiling.lost = profiling.lost.saturating_add(before.lost);
    profiling.throttled = profiling.throttled.saturating_add(before.throttled);

    let mut nodes: IndexMap<Arc<str>, PathNode> = IndexMap::new();
    for row in earlier.nodes().chain(later.nodes()) {
        nodes.entry(row.node().into()).or_default().add_row(row);
    }
    sum.rows = path_rows(nodes, profiling);

    let (Some(path), Some(before)) = (&mut sum.xdp, &earlier.xdp) else { return sum };
    for packets in &before.interfaces {
        match path.interfaces.iter_mut().find(|own| own.interface == packets.interface) {
            Some(own) if own.count.problem().is_some() => own.count = packets.count.clone(),
            Some(_) if packets.count.problem().is_some() => {}
            Some(own) => own.count = own.count.plus(&packets.count),
            None => path.interfaces.push(packets.clone()),
        }
    }
    for verdicts in &before.verdicts {
        add_verdicts(&mut path.verdicts, verdicts.clone());
    }
    sum
}

/// Adds a program's verdicts to a list, which may have others under the same name.
pub fn add_verdicts(all: &mut Vec<Verdicts>, verdicts: Verdicts) {
    let Some(own) = all.iter_mut().find(|own| own.program == verdicts.program) else { return all.push(verdicts) };
    let sums = own.counts.entries().zip(verdicts.counts.values());
    own.counts = sums.map(|((key, count), other)| (key.clone(), count.plus(other))).collect();
}
