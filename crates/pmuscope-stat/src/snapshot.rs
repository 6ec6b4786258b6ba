//! From two readings to a snapshot, with its notes.

use std::collections::HashMap;

use pmuscope_counter::PerfTarget;
use pmuscope_events::{Encoding, Event, Problem};
use pmuscope_snapshot::{NOT_ON_THIS_CPU, Note, Packets, Row, STARTED_LATER, Snapshot, Stat, Value};

use crate::encodings::Modes;
use crate::reading::Reading;
use crate::rows::{Breakdown, NO_PACKETS, RowMaker};
use crate::run::StatRun;
use crate::target::Target;

impl StatRun {
    pub fn snapshot(&self, earlier: &Reading, later: &Reading, breakdown: Breakdown) -> Snapshot {
        let (seconds, ticks_per_second) =
            ((later.time - earlier.time).as_secs_f64(), self.stopwatch.ticks_per_second());
        let packets = self.packets(earlier, later, seconds);
        // A row that goes by a thread's id must not have the counts of other threads.
        let is_of_threads = matches!(&self.target, Target::Tasks(tasks) if !tasks.are_processes);
        let has_others = is_of_threads && later.units.iter().any(|unit| unit.history.has_descendants);
        let mut maker = RowMaker::new(self, seconds, ticks_per_second, packets.as_ref());
        if matches!(self.target, Target::Command(_)) && earlier.is_first && later.children != earlier.children {
            maker.command_times = Some([0, 1].map(|mode| later.children[mode] - earlier.children[mode]));
        }
        let measured = self.measured(earlier, later);
        let rows = maker.rows(&measured, breakdown, if has_others { None } else { self.identity.as_ref() });
        let mut notes = self.notes(&rows, packets.as_ref(), later);
        if measured.iter().any(|unit| unit.is_inflated)
            && (0..self.encodings.len()).any(|event| self.has_kernel_time(event))
        {
            let problem = Problem::new(
                "time and kernel-mode counts are estimates that lean high, as following so many new threads or \
                 processes adds to their time in the kernel",
            );
            notes.push(problem.fix("count user mode with `:u`, or count CPUs with -a or -C").into());
        }
        let modes = self.modes.map(|modes| match modes {
            Modes::User => "user",
            Modes::Kernel => "kernel",
            Modes::Both | Modes::Permitted => "user and kernel",
        });
        let clock = self.plan.events.iter().find(|(_, event)| matches!(event, Ok(Event::Ticks)));
        let snapshot = Snapshot {
            app: self.title.clone(),
            pid: self.identity.as_ref().map_or(0, |(_, pid)| *pid),
            host: self.host.describe(ticks_per_second),
            bundle: self.plan.bundle.clone(),
            epoch: 1,
            seconds,
            counting: true,
            clock: clock.map(|(key, _)| key.as_str().into()),
            missing_threads: self.missing_threads(later),
            notes,
            stat: Some(Stat {
                target: self.title.clone(),
                modes: modes.map(str::to_owned),
                packets,
                ..Stat::default()
            }),
            rows,
            ..Snapshot::of_metrics(&self.plan.metrics)
        };
        snapshot.with_bottlenecks()
    }

    /// The threads that could not be attached to, and those that the kernel has stopped counting.
    fn missing_threads(&self, reading: &Reading) -> u32 {
        // A thread has a unit for each core type, and they all have the same history.
        let units = self.attached.units.iter().zip(&reading.units);
        let detached: HashMap<PerfTarget, u32> =
            units.map(|(unit, read)| (unit.subject, read.history.detached)).collect();
        self.attached.missing_threads + detached.values().sum::<u32>()
    }

    fn packets(&self, earlier: &Reading, later: &Reading, seconds: f64) -> Option<Packets> {
        let interface = self.interface.as_ref()?;
        let count = match (earlier.packets.as_ref()?, later.packets.as_ref()?) {
            (Ok(then), Ok(now)) => interface.between(then, now, seconds),
            (Err(problem), _) | (_, Err(problem)) => Value::Absent(problem.clone().into()),
        };
        Some(Packets { interface: interface.name.clone(), counter: interface.counters.join(" + "), count })
    }

    fn notes(&self, rows: &[Row], packets: Option<&Packets>, reading: &Reading) -> Vec<Note> {
        let mut notes: Vec<Note> = self.notes.iter().cloned().map(Note::from).collect();
        notes.extend(self.notes_on_threads(reading).into_iter().map(Note::from));
        for (key, value) in rows.iter().flat_map(|row| row.counts.events.entries()) {
            if let Some(problem) = value.problem() {
                Note::add(&mut notes, problem, Some(&key.name));
            }
        }
        // A metric gets a note if no row has a value for it, and for a reason that no event gives.
        let of_events = notes.len();
        for (key, value) in rows.iter().flat_map(|row| row.metrics.entries()) {
            let Some(problem) = value.problem() else { continue };
            let has_value = rows.iter().any(|row| row.metrics.number(&key.name).is_some());
            let is_told = *problem == *NO_PACKETS || notes[..of_events].iter().any(|note| note.problem == **problem);
            if !has_value && !is_told && *problem != *NOT_ON_THIS_CPU {
                Note::add(&mut notes, problem, Some(&key.name));
            }
        }
        notes.extend(packets.and_then(|packets| self.note_on_packets(packets)).map(Note::from));
        notes
    }

    fn note_on_packets(&self, Packets { interface, count, .. }: &Packets) -> Option<Problem> {
        let is_clock =
            |event: usize| !self.is_ticks(event) && self.encodings[event].iter().any(Encoding::is_kernels_clock);
        if let Some(problem) = count.problem() {
            Some(Problem::clone(problem))
        } else if count.get() == Some(0) {
            let problem = Problem::new(format!("{interface} had no packets"));
            Some(problem.fix("for those that it sends, add --packet-counter tx_packets"))
        } else if self.target.is_of_cpus() && (0..self.encodings.len()).any(is_clock) {
            let problem = Problem::new("a CPU's cpu-clock and task-clock are the time that passed, and not a cost");
            Some(problem.fix("count `ticks`, which leaves out idle time"))
        } else {
            None
        }
    }

    fn notes_on_threads(&self, reading: &Reading) -> Vec<Problem> {
        let mut notes = Vec::new();
        let Target::Tasks(tasks) = &self.target else { return notes };
        if let Some(why) = reading.units.iter().find_map(|unit| unit.history.unknown.as_ref()) {
            notes.push(Problem::clone(why).context("the counts are estimates"));
        }
        let missing = self.attached.missing_threads;
        if missing > 0 {
            let reason = format!("the total may lack {missing} of the threads, which started while pmuscope attached");
            notes.push(Problem::new(reason).fix("start again, or run the program as pmuscope's command"));
        }
        if !reading.units.iter().any(|unit| unit.history.has_descendants) {
            return notes;
        }
        if tasks.per_thread {
            let reason = format!("`{STARTED_LATER}` sums the threads and processes that started after counting began");
            notes.push(Problem::new(reason).fix("for a row each, start counting once they are running"));
        } else if !tasks.are_processes {
            let problem = Problem::new("the total includes threads or processes that started after counting began");
            notes.push(problem.fix("add --per-thread to tell them apart"));
        }
        notes
    }
}
