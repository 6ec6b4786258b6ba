//! Adding nodes up. Each is scaled by itself and the results are added, as they may have been sampled at different rates.

use std::sync::{Arc, LazyLock};

use pmuscope_events::Problem;

use crate::bursts::{Bursts, PacketSource};
use crate::count::Count;
use crate::deferred::Stages;
use crate::derive::{Gaps, NO_TURN, NOT_SAMPLED};
use crate::formulas::{Bound, Formulas};
use crate::row::{Counts, Row};
use crate::subject::{Subject, ThreadId, UNATTRIBUTED, WAIT_OR_WORK};
use crate::value::{Value, Values};

/// Why a time is absent from a plan that has no clock.
pub static NO_CLOCK: LazyLock<Arc<Problem>> =
    LazyLock::new(|| Problem::new("the clock is not counted").fix("add `ticks` to the events").into());
/// Why `busy` and the capacity are absent for a thread that has time in [`WAIT_OR_WORK`].
pub static MAY_WAIT: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new(
        "the thread takes its packets from no hook, as from a ring, so its waiting cannot be told from its work",
    )
    .fix("place nodes in its loop")
    .into()
});
static NO_TIME: LazyLock<Arc<Problem>> =
    LazyLock::new(|| Problem::new("the thread has spent no time in any node").fix("wait for it to run").into());

/// A sum may leave out rows that have no sample yet, as long as they hold no more than this share of the calls.
const NEGLIGIBLE: f64 = 0.01;

/// The running sum of one event over some rows.
#[derive(Clone, Debug, Default)]
pub struct EventSum {
    count: u64,
    calls: f64,
    measured_calls: f64,
    unsampled_calls: f64,
    is_estimate: bool,
    problem: Option<Arc<Problem>>,
}

/// A running sum for each place where a metric uses an event, so that a sum too relates only what was measured together.
#[derive(Debug)]
pub struct MetricSums<'a> {
    metrics: &'a [Bound],
    /// The sums for each metric. Without multiplexing there are none, and the events' own sums serve.
    sums: Vec<Vec<EventSum>>,
}

/// The running sum of one thread's nodes.
#[derive(Debug)]
pub struct ThreadSum<'a> {
    thread: ThreadId,
    formulas: &'a Formulas,
    events: Vec<EventSum>,
    metrics: MetricSums<'a>,
    /// The clock's position among the events.
    clock: Option<usize>,
    /// The ticks of the thread's work and its empty polls.
    on_cpu: EventSum,
    /// The ticks of the thread's work alone.
    busy: EventSum,
    /// The ticks that have been taken out of that work as the probe's own.
    probe_ticks: f64,
    idle_probe_ticks: f64,
    /// The calls of [`WAIT_OR_WORK`], and their ticks if those are known.
    wait_or_work: (u64, Option<u64>),
    nodes: Vec<PacketSource>,
    stages: Stages,
}

impl EventSum {
    /// Adds the value of a row that has so many calls.
    pub fn add(&mut self, calls: u64, value: &Value<u64>) {
        if calls == 0 {
            return;
        }
        self.count = self.count.saturating_add(value.get().unwrap_or(0));
        self.calls += calls as f64;
        self.measured_calls += value.coverage().unwrap_or(0.0) * calls as f64;
        self.is_estimate |= !value.is_exact();
        match value.problem() {
            Some(problem) if *problem == *NOT_SAMPLED || *problem == *NO_TURN => self.unsampled_calls += calls as f64,
            Some(problem) if self.problem.is_none() => self.problem = Some(Arc::clone(problem)),
            _ => {}
        }
    }

    /// Adds the event at this position among a row's.
    pub fn add_event(&mut self, counts: &Counts, event: usize) {
        if let Some(value) = counts.events.values().get(event) {
            self.add(counts.calls, &value.map(Count::whole));
        }
    }

    pub fn value(&self) -> Value<u64> {
        let coverage = self.measured_calls / self.calls;
        match &self.problem {
            Some(problem) => Value::absent(problem),
            None if self.unsampled_calls > NEGLIGIBLE * self.calls => Value::absent(&NOT_SAMPLED),
            None if self.is_estimate => Value::Estimated { value: self.count, coverage, time_coverage: None },
            None => Value::Exact(self.count),
        }
    }
}

impl<'a> MetricSums<'a> {
    pub fn new(metrics: &'a [Bound], is_multiplexed: bool) -> Self {
        let empty = |metric: &Bound| vec![EventSum::default(); metric.uses.len()];
        Self { metrics, sums: if is_multiplexed { metrics.iter().map(empty).collect() } else { Vec::new() } }
    }

    #[inline]
    pub fn add(&mut self, counts: &Counts) {
        if self.sums.is_empty() {
            return;
        }
        let count = counts.counts_for_metrics(Gaps::default());
        for (metric, sums) in self.metrics.iter().zip(&mut self.sums) {
            for (place, sum) in metric.uses.iter().zip(sums) {
                sum.add(counts.calls, &count(place).map(Count::whole));
            }
        }
    }

    /// The value of the metric at this position, given the sum of all the counts that were added.
    pub fn evaluate(&self, metric: usize, total: &Counts) -> Value<f64> {
        self.metrics[metric].evaluate(total.calls, total.packets, |position, place| {
            let own = &total.events.values()[place.event];
            match self.sums.get(metric) {
                Some(sums) if own.problem().is_none() => sums[position].value().map(|count| count as f64),
                _ => own.map(Count::float),
            }
        })
    }
}

impl<'a> ThreadSum<'a> {
    pub fn new(thread: ThreadId, formulas: &'a Formulas, clock: Option<&Arc<str>>, is_multiplexed: bool) -> Self {
        let keys = &formulas.events;
        Self {
            formulas,
            events: vec![EventSum::default(); keys.len()],
            metrics: MetricSums::new(formulas.on(thread.core_type.as_deref()), is_multiplexed),
            clock: keys.iter().position(|key| Some(&key.name) == clock),
            on_cpu: EventSum::default(),
            busy: EventSum::default(),
            probe_ticks: 0.0,
            idle_probe_ticks: 0.0,
            wait_or_work: (0, None),
            nodes: Vec::new(),
            stages: Stages::default(),
            thread,
        }
    }

    /// Adds one of the thread's nodes, with its empty polls.
    pub fn add(&mut self, node: &Row) {
        for counts in node.all_counts() {
            for (event, sum) in self.events.iter_mut().enumerate() {
                sum.add_event(counts, event);
            }
            self.metrics.add(counts);
        }
        if let Some(name) = node.subject.node() {
            let Counts { calls, packets, .. } = node.counts;
            self.nodes.push(PacketSource { node: Arc::clone(name), calls, idle_calls: node.idle_calls(), packets });
            let cost = node.counts.events.values().get(self.clock.unwrap_or(0)).and_then(Value::get);
            self.stages.add(node, cost.map_or(0.0, Count::float));
        }
        if let Some(idle) = &node.idle
            && node.node() == WAIT_OR_WORK
        {
            let ticks = self.clock.and_then(|clock| idle.events.values().get(clock)?.get());
            self.wait_or_work = (idle.calls, ticks.map(Count::whole));
        }
        // In a snapshot that has no `off_cpu`, `unattributed` mixes what followed busy bursts and idle ones.
        let is_mixed = node.counts.off_cpu.is_none() && node.node() == UNATTRIBUTED;
        if let Some(clock) = self.clock
            && !is_mixed
        {
            self.busy.add_event(&node.counts, clock);
            self.probe_ticks += node.counts.probe_cost(&self.formulas.events[clock].name);
            if let Some(idle) = &node.idle {
                self.idle_probe_ticks += idle.probe_cost(&self.formulas.events[clock].name);
            }
            for counts in node.all_counts() {
                self.on_cpu.add_event(counts, clock);
            }
        }
    }

    /// The thread's row, with the metrics that need neither calls nor packets.
    ///
    /// With no call to add up, every sum would be 0. So `absent` names the events that the thread cannot count.
    pub fn row<'p>(&self, absent: impl Fn(&str) -> Option<&'p Arc<Problem>>) -> Row {
        let events = self.formulas.events(|event, key| match absent(key) {
            Some(problem) => Value::absent(problem),
            None => self.events[event].value().map(Count::Whole),
        });
        let (counts, mut metrics) = (Counts { events, ..Counts::default() }, Vec::new());
        for (position, (key, metric)) in self.formulas.metric_keys().iter().zip(self.metrics.metrics).enumerate() {
            if !metric.needs_calls() && !metric.needs_packets() {
                metrics.push((key.clone(), self.metrics.evaluate(position, &counts)));
            }
        }
        Row::new(Subject::Thread(self.thread.clone()), counts, Values::from_iter(metrics))
    }

    /// Adds what the nodes show to the bursts that the worker has timed. `lead` is the node that it took their sizes from.
    pub fn add_to_bursts(self, mut bursts: Bursts, lead: Option<&str>) -> Bursts {
        bursts.may_wait = self.may_wait();
        bursts.find_sources(self.nodes, lead);
        if let Some(lead) = &bursts.lead {
            bursts.deferred_share = bursts.deferred_share.max(self.stages.deferred_share(lead.packets));
        }
        bursts.probe_ticks = self.probe_ticks as u64;
        bursts.idle_probe_ticks = self.idle_probe_ticks as u64;
        if self.clock.is_some() {
            bursts.busy_ticks = self.busy.value().get().map(|ticks| ticks.saturating_add(bursts.probe_ticks));
        }
        bursts
    }

    /// Whether the time that may be waiting or work matters. A thread that sends before it first receives has a little.
    fn may_wait(&self) -> bool {
        match self.wait_or_work {
            (0, _) => false,
            (_, Some(ticks)) => ticks as f64 > NEGLIGIBLE * self.on_cpu.count as f64,
            (calls, None) => self.nodes.iter().all(|node| calls as f64 > NEGLIGIBLE * node.polls() as f64),
        }
    }

    /// The share of the thread's time that went to work, given the ticks for which it was switched out.
    pub fn busy(&self, off_cpu: u64) -> Value<f64> {
        let (busy, all) = (self.busy.value(), self.on_cpu.value().map(|on_cpu| on_cpu.saturating_add(off_cpu)));
        match (busy.get(), all.get()) {
            _ if self.clock.is_none() => Value::absent(&NO_CLOCK),
            _ if self.may_wait() => Value::absent(&MAY_WAIT),
            // Polls that find nothing can cost too little to measure.
            _ if self.busy.calls == 0.0 && self.on_cpu.calls > 0.0 => Value::Exact(0.0),
            (Some(busy), Some(1..)) => all.map(|all| busy as f64 / all as f64),
            _ => Value::absent(busy.problem().or(all.problem()).unwrap_or(&NO_TIME)),
        }
    }
}
