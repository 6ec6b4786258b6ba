//! Putting the samples into the rows of a snapshot, as profiles.

use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_analysis::{ProfileSum, Weight};
use pmuscope_counter::ticks_per_second;
use pmuscope_events::Problem;
use pmuscope_segment::RowId;
use pmuscope_snapshot::{
    Count, Counts, Key, NO_NODES, Profiling, Row, Snapshot, Stat, Subject, ThreadId, UNATTRIBUTED, Value, Values,
    percent,
};

use crate::names::OWN_CODE;
use crate::profiler::Profiler;
use crate::space::CodePlace;
use crate::thread::{Chain, RowPart, SampledThread};
use crate::unsampled_kernel;

/// A file gets a note on its missing names from this share of the samples on.
const NOTICEABLE: f64 = 0.01;

/// For each file, the samples that fell where it has no name, and where it has no line.
type NameGaps = IndexMap<usize, [u64; 2]>;

impl Profiler {
    /// A snapshot of so many seconds, with a row for each thread that has run. It is for a process with no session.
    pub fn snapshot_of_threads(&mut self, name: &str, pid: u32, seconds: f64) -> Snapshot {
        let mut rows = Vec::new();
        for thread in &self.threads {
            let count = (thread.sampled_count() + unsampled_kernel::estimate(thread, &self.event)) as u64;
            if thread.samples == 0 && count == 0 {
                continue;
            }
            let count = Value::Estimated { value: Count::Whole(count), coverage: 1.0, time_coverage: None };
            let events = Values::from_iter([(Key::event(Arc::clone(&self.event.name)), count)]);
            let id =
                ThreadId { name: thread.task.name.as_str().into(), tid: thread.task.own_tid, ..ThreadId::default() };
            let row = Row::new(Subject::Thread(id), Counts { events, ..Counts::default() }, Values::default());
            rows.push(Row { busy: Some(Value::absent(&NO_NODES)), ..row });
        }
        let mut snapshot = Snapshot {
            app: name.to_owned(),
            pid,
            host: self.host.describe(ticks_per_second()),
            epoch: 1,
            seconds,
            counting: true,
            stat: Some(Stat { target: name.to_owned(), ..Stat::default() }),
            rows,
            ..Snapshot::of_metrics(&IndexMap::new())
        };
        self.add_to(&mut snapshot, &[]);
        snapshot
    }

    /// Gives the rows their profiles. The snapshot is of the time that was sampled, and `nodes` are its session's, by id.
    pub fn add_to(&mut self, snapshot: &mut Snapshot, nodes: &[Arc<str>]) {
        let (threads, mut gaps) = (std::mem::take(&mut self.threads), NameGaps::new());
        let is_wanted =
            Vec::from_iter(snapshot.rows.iter().map(|row| self.node.as_ref().is_none_or(|node| row.is_named(node))));
        for thread in &threads {
            let mut sums: IndexMap<RowPart, ProfileSum> = IndexMap::new();
            for (row, samples) in &thread.by_row {
                let Some(part) = find_part(snapshot, thread.task.own_tid, row.map(RowId), nodes) else { continue };
                // A file that has no names gets a note only if it is in a profile that is kept.
                let gaps = if is_wanted[part.0] { &mut gaps } else { &mut NameGaps::new() };
                for (frames, weight) in samples {
                    let weight = Weight { count: (weight.count as f64 * thread.scale()) as u64, ..*weight };
                    self.add_sample(sums.entry(part).or_default(), frames, weight, gaps);
                }
            }
            let in_kernel = unsampled_kernel::estimate(thread, &self.event);
            if in_kernel > 0.0 {
                let own_row = find_part(snapshot, thread.task.own_tid, None, &[]);
                unsampled_kernel::share_out(in_kernel, thread, own_row, snapshot, &mut sums);
            }
            for ((row, is_idle), sum) in sums.into_iter().filter(|((row, _), _)| is_wanted[*row]) {
                let row = &mut snapshot.rows[row];
                let counts = if is_idle { row.idle.get_or_insert_default() } else { &mut row.counts };
                counts.profile = Some(Box::new(sum.finish(&self.event.name, counts.packets)));
            }
        }
        self.threads = threads;
        let profiling = self.summary(snapshot.seconds);
        snapshot.notes.extend(self.notes(&profiling, &gaps).into_iter().map(Into::into));
        snapshot.profiling = Some(profiling);
    }

    fn add_sample(&mut self, sum: &mut ProfileSum, places: &Chain, weight: Weight, gaps: &mut NameGaps) {
        let frames = Vec::from_iter(places.iter().map(|place| self.names.frame(*place, &self.space)));
        let running = &frames[0];
        let function = sum.function(&running.function, &running.object);
        function.all.add(weight);
        if let Some(innermost) = running.inlined.last() {
            function.inlined.entry(Arc::clone(innermost)).or_default().add(weight);
        }
        if self.has_lines
            && let Some(line) = &running.line
        {
            function.lines.entry(Arc::clone(line)).or_default().add(weight);
        }
        if let CodePlace::File(file, _) = places[0]
            && &*running.function != OWN_CODE
        {
            let [unnamed, without_line] = gaps.entry(file).or_default();
            *unnamed += if running.is_unnamed { weight.samples } else { 0 };
            *without_line += if running.line.is_none() && self.has_lines { weight.samples } else { 0 };
        }
        if self.event.has_call_chains {
            let mut chain = Vec::new();
            for frame in frames.iter().rev() {
                // A labelled stretch is one frame, however many calls it has.
                if chain.last() != Some(&frame.function) || frame.function != frame.object {
                    chain.push(Arc::clone(&frame.function));
                }
                chain.extend(frame.inlined.iter().cloned());
            }
            sum.add_stack(chain, weight);
        }
    }

    fn summary(&self, seconds: f64) -> Profiling {
        let total = |of: fn(&SampledThread) -> u64| self.threads.iter().map(of).sum();
        let most = self.threads.iter().map(|thread| thread.samples + thread.losses.lost()).max().unwrap_or(0);
        Profiling {
            samples: total(|thread| thread.samples),
            lost: total(|thread| thread.losses.lost()),
            throttled: total(|thread| thread.losses.throttled),
            node: self.node.clone(),
            precise: self.is_precise && !self.threads.is_empty(),
            ..self.event.profiling(self.sample_cost, most, seconds)
        }
    }

    fn notes(&mut self, profiling: &Profiling, gaps: &NameGaps) -> Vec<Problem> {
        let (mut notes, samples) = (Vec::new(), profiling.samples);
        let off_pmu = self.threads.iter().map(|thread| thread.losses.off_pmu).fold(0.0, f64::max);
        let has_been_in_kernel = |thread| unsampled_kernel::estimate(thread, &self.event) > 0.0;
        if off_pmu > NOTICEABLE {
            let (name, share) = (&self.event.name, percent(off_pmu));
            let problem = Problem::new(format!(
                "`{name}` had no counter for {share} of a thread's time, and the rest stands for that"
            ));
            notes.push(problem.fix("count fewer events meanwhile, as with `pmuscope start APP -b inst-and-clock`"));
        } else if samples == 0 && !self.threads.iter().any(has_been_in_kernel) {
            let problem =
                Problem::new(format!("there were no samples, as `{}` did not happen in the threads", self.event.name));
            notes.push(problem.fix("send traffic, or sample for longer or on another event"));
        }
        notes.extend(profiling.notes_on_losses());
        if let Some(mut why) = self.event.why_no_kernel.clone() {
            why.reason += if self.event.is_time() { "; its time is estimated" } else { "; its events are left out" };
            notes.push(why);
        }
        notes.extend(self.names.why_kernel_is_unnamed());
        let matters = |count: u64| count as f64 > NOTICEABLE * samples as f64;
        for (&file, &[unnamed, without_line]) in gaps {
            if matters(unnamed) || matters(without_line) {
                let lacks = if matters(unnamed) { "names" } else { "lines" };
                notes.push(self.names.why_unnamed(file, &self.space.files[file], lacks));
            }
        }
        notes
    }
}

/// The part of a thread's rows for the samples of a row of its block. What is no node's goes to the thread's own row.
fn find_part(snapshot: &Snapshot, tid: u32, row: Option<RowId>, nodes: &[Arc<str>]) -> Option<RowPart> {
    // A thread that has closed a probe and opened another has the rows of both, and the later are being sampled.
    let find = |node: &str| {
        let is_it = |row: &Row| row.subject.thread().is_some_and(|thread| thread.tid == tid) && row.node() == node;
        snapshot.rows.iter().rposition(is_it)
    };
    let of_node = row.and_then(|row| {
        let name = if row.busy() == RowId::UNATTRIBUTED { UNATTRIBUTED } else { nodes.get(row.node()?)? };
        Some((find(name)?, row == row.idle()))
    });
    of_node.or_else(|| Some((find("")?, false)))
}
