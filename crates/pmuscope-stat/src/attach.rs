//! Opening the units of a whole target, though its threads come and go meanwhile.
//!
//! A new thread inherits the events that its starter has at that moment. It has none if it started before they were
//! opened, and some if it started in between. Every thread must be counted once: by its own units, or by its starter's.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Duration;

use pmuscope_counter::PerfTarget;
use pmuscope_events::{Host, Problem, cpu_list};

use crate::cpus::{self, Hotplug};
use crate::open::UnitOpener;
use crate::target::{Target, Tasks};
use crate::tasks::Task;
use crate::tracker::Tracker;
use crate::unit::Unit;

/// How often a thread is opened anew, or a process searched for new threads, before the rest are called missing.
const TRIES: usize = 32;

/// The kernel lists a new thread in /proc a moment before it writes the record of its start.
const RECORD_DELAY: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct Attached {
    pub(crate) units: Vec<Unit>,
    /// What follows the tasks that are started, if threads or a command are counted.
    pub(crate) tracker: RefCell<Tracker>,
    /// What notices a CPU coming online, if all CPUs are counted.
    pub(crate) hotplug: Hotplug,
    /// How many threads may lack some or all of their events.
    pub(crate) missing_threads: u32,
}

impl Attached {
    pub(crate) fn to(host: &Host, target: &Target, mut opener: UnitOpener<'_>) -> Result<Self, Problem> {
        let mut attached = Self::default();
        match target {
            Target::Cpus(cpus) => attached.open_cpus(host, Some(cpus), &mut opener)?,
            _ if opener.has_only_uncore() => {}
            Target::System => attached.open_cpus(host, None, &mut opener)?,
            Target::Tasks(tasks) => attached.open_tasks(tasks, &mut opener)?,
            Target::Command(_) => {
                attached.units = opener.units_of(PerfTarget::Command)?;
                attached.tracker = Tracker::open().into();
                attached.tracker.get_mut().follow(PerfTarget::Command);
            }
        }
        let named = if let Target::Cpus(cpus) = target { cpus.as_slice() } else { &[] };
        attached.units.extend(opener.uncore_units(named)?);
        Ok(attached)
    }

    /// Opens the CPUs that the user has named, which must be online, or else every CPU.
    fn open_cpus(&mut self, host: &Host, named: Option<&[usize]>, opener: &mut UnitOpener<'_>) -> Result<(), Problem> {
        self.hotplug = Hotplug::new(host);
        for cpu in named.map_or_else(cpus::possible, Vec::from) {
            if self.hotplug.is_online(cpu) {
                self.units.extend(opener.units_of(PerfTarget::Cpu(cpu))?);
            } else if named.is_some() {
                let problem = Problem::new(format!("CPU {cpu} is not online"));
                return Err(problem.fix(format!("use {}", cpu_list(&self.hotplug.listed))));
            } else {
                self.units.extend(opener.units_of_offline(cpu));
                self.hotplug.offline.push(cpu);
            }
        }
        Ok(())
    }

    fn open_tasks(&mut self, tasks: &Tasks, opener: &mut UnitOpener<'_>) -> Result<(), Problem> {
        let (mut tracker, mut opened) = (Tracker::open(), HashSet::new());
        let mut uncounted = tasks.threads();
        for _ in 0..TRIES {
            for thread in &uncounted {
                self.open_thread(thread, &mut tracker, opener)?;
                opened.insert(thread.id);
            }
            uncounted = tasks.threads();
            uncounted.retain(|thread| !opened.contains(&thread.id));
            if uncounted.is_empty() {
                break;
            }
            std::thread::sleep(RECORD_DELAY);
            tracker.catch_up();
            uncounted.retain(|thread| !tracker.is_descendant(thread.id) && thread.is_alive());
        }
        self.missing_threads += uncounted.len() as u32;
        self.tracker = tracker.into();
        Ok(())
    }

    /// Closing a thread's events takes them from its descendants too, so a try in which it started one can be undone.
    fn open_thread(
        &mut self,
        thread: &Task,
        tracker: &mut Tracker,
        opener: &mut UnitOpener<'_>,
    ) -> Result<(), Problem> {
        let (subject, name) = (PerfTarget::Thread(thread.id), thread.name());
        for tries_left in (0..TRIES).rev() {
            tracker.follow(subject);
            let units = opener.units_of(subject)?;
            tracker.catch_up();
            if units.is_empty() {
                tracker.forget(subject);
                break;
            }
            let started_meanwhile = tracker.living_descendants(subject);
            if started_meanwhile == 0 || tries_left == 0 {
                self.missing_threads += started_meanwhile as u32;
                self.units.extend(units.into_iter().map(|unit| Unit { name: name.clone(), ..unit }));
                break;
            }
        }
        Ok(())
    }
}
