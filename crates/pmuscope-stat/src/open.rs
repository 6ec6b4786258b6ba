//! From a plan and its subjects to open groups.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_counter::{Subject, Watch, fits_here, keep_in_use};
use pmuscope_events::{Encoding, EventSet, Host, MAX_EVENTS, Plan, Problem, Source, SourceKind, members, split};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::run::software;
use crate::target::name_of;

/// The least that a row can describe: a thread or a CPU on one core type, or an uncore instance on one socket.
#[derive(Debug)]
pub(crate) struct Unit {
    pub(crate) subject: Subject,
    /// A thread's, read while it was there.
    pub(crate) name: String,
    /// Its PMU, if the host has several core types and the plan has events of the cores.
    pub(crate) core_type: Option<Arc<str>>,
    pub(crate) uncore: Option<Arc<str>>,
    pub(crate) socket: Option<u32>,
    /// What it is meant to count.
    pub(crate) events: EventSet,
    pub(crate) groups: Vec<Group>,
    pub(crate) absent: HashMap<usize, Arc<Problem>>,
}

#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) watch: Watch,
    /// None, in a group that only times a thread's stay on one CPU of its unit's core type.
    pub(crate) events: EventSet,
    /// The events that compete for the same counters, its own included.
    pub(crate) rivals: EventSet,
}

type Request<'a> = Vec<(usize, &'a Encoding)>;

/// How one source's events are divided. Instances of a source are alike, but one CPU may have fewer counters free than
/// the next.
#[derive(Clone, Default)]
struct Division {
    groups: Vec<EventSet>,
    refused: Vec<(usize, Arc<Problem>)>,
}

struct Opener<'a> {
    host: &'a Host,
    plan: &'a Plan,
    /// An event that needs no counter.
    dummy: Option<Encoding>,
    divisions: HashMap<(String, EventSet), Vec<Division>>,
}

/// `encodings` has those of each of the plan's events.
pub(crate) fn units(
    host: &Host,
    plan: &Plan,
    encodings: &[Vec<Encoding>],
    subjects: &[Subject],
) -> Result<Vec<Unit>, Problem> {
    let all =
        || encodings.iter().enumerate().flat_map(|(event, own)| own.iter().map(move |encoding| (event, encoding)));
    let of = |is_wanted: &dyn Fn(&Encoding) -> bool| {
        all().filter(|(_, encoding)| is_wanted(encoding)).collect::<Request<'_>>()
    };
    let is_hybrid = host.is_hybrid() && all().any(|(_, encoding)| encoding.kind == SourceKind::Core);
    let anywhere = of(&|e| e.kind != SourceKind::Uncore && (e.kind != SourceKind::Core || !is_hybrid));

    let mut wanted: Vec<(Subject, Option<&str>, Option<&str>, Request<'_>)> = Vec::new();
    for &subject in subjects {
        let mut rest = anywhere.clone();
        for pmu in host.core_pmus().filter(|_| is_hybrid) {
            let own = of(&|encoding| encoding.instance == pmu.name);
            match subject {
                Subject::Cpu(cpu) if !pmu.covers(cpu) => {}
                Subject::Cpu(_) => {
                    wanted.push((subject, Some(&pmu.name), None, [own, std::mem::take(&mut rest)].concat()))
                }
                _ => wanted.push((subject, Some(&pmu.name), None, own)),
            }
        }
        wanted.push((subject, None, None, rest));
    }
    for source in host.sources().iter().filter(|source| source.kind == SourceKind::Uncore) {
        let own = of(&|encoding| encoding.instance == source.name);
        wanted.extend(source.cpus().map(|cpu| (Subject::Cpu(cpu), None, Some(&*source.name), own.clone())));
    }
    wanted.retain(|(.., request)| !request.is_empty());

    let _in_use = keep_in_use(all().map(|(_, encoding)| encoding));
    let mut opener = Opener { host, plan, dummy: software(host, "dummy:u").pop(), divisions: HashMap::new() };
    let mut units = Vec::new();
    for (subject, core_type, uncore, request) in wanted {
        let mut unit = Unit {
            subject,
            name: if let Subject::Thread(tid) = subject { name_of(tid) } else { String::new() },
            core_type: core_type.map(Arc::from),
            uncore: uncore.map(Arc::from),
            socket: if let Subject::Cpu(cpu) = subject { host.socket_of(cpu) } else { None },
            events: set_of(&request),
            groups: Vec::new(),
            absent: HashMap::new(),
        };
        match opener.open(&mut unit, &request) {
            Ok(()) => units.push(unit),
            // A thread that has ended since it was listed has nothing to count.
            Err(Errno::SRCH) => {}
            Err(errno) => return Err(Watch::diagnose(host, subject, request[0].1, errno)),
        }
    }
    Ok(units)
}

impl Opener<'_> {
    /// It fails only if the subject has gone, or there are no descriptors left.
    fn open(&mut self, unit: &mut Unit, request: &Request<'_>) -> Result<(), Errno> {
        let mut by_source: IndexMap<&str, Request<'_>> = IndexMap::new();
        for &(event, encoding) in request {
            match encoding.obstacle() {
                Some(problem) => drop(unit.absent.insert(event, problem.into())),
                None => by_source.entry(&encoding.instance).or_default().push((event, encoding)),
            }
        }
        for (instance, request) in by_source {
            let source = self.host.sources().iter().find(|source| source.name == instance);
            let key = (source.map_or(instance, |source| source.family()).to_owned(), set_of(&request));
            let division = self.division(key, unit, &request)?;
            unit.absent.extend(division.refused.iter().cloned());
            for &events in &division.groups {
                let some = subset(&request, events);
                match self.watch(unit.subject, None, &some)? {
                    Ok(watch) => unit.groups.push(Group { watch, events, rivals: set_of(&request) }),
                    Err(problem) => unit.absent.extend(members(events).map(|event| (event, Arc::clone(&problem)))),
                }
            }
        }
        self.time_its_stays(unit)
    }

    /// A thread's groups are enabled on every core type, and run only on their own. So their own times cannot tell a
    /// stay on another type from a stay without counters.
    fn time_its_stays(&self, unit: &mut Unit) -> Result<(), Errno> {
        let pmu = self.host.core_pmus().find(|pmu| Some(&*pmu.name) == unit.core_type.as_deref());
        let Some(pmu) = pmu.filter(|_| !matches!(unit.subject, Subject::Cpu(_)) && !unit.groups.is_empty()) else {
            return Ok(());
        };
        for (cpu, dummy) in pmu.cpus().flat_map(|cpu| self.dummy.iter().map(move |dummy| (cpu, dummy))) {
            match self.watch(unit.subject, Some(cpu), &vec![(0, dummy)])? {
                Ok(watch) => unit.groups.push(Group { watch, events: 0, rivals: 0 }),
                Err(problem) => unit.absent.extend(members(unit.events).map(|event| (event, Arc::clone(&problem)))),
            }
        }
        Ok(())
    }

    /// One that is known already, if that holds for this unit too.
    fn division(&mut self, key: (String, EventSet), unit: &Unit, request: &Request<'_>) -> Result<Division, Errno> {
        let (subject, is_of_cores) = (unit.subject, request[0].1.kind == SourceKind::Core);
        let is_on_cpu = matches!(subject, Subject::Cpu(_));
        let runs_there = |some: Request<'_>| {
            let tally = Watch::open(subject, some).and_then(|watch| watch.start().and_then(|()| watch.read()));
            tally.is_ok_and(|tally| tally.running > 0)
        };
        let mut known = self.divisions.remove(&key).unwrap_or_default();
        // Each trial on a CPU interrupts it, so the caller stands in, and a CPU only confirms what came of that.
        if known.is_empty() && (is_of_cores || !is_on_cpu) {
            let _moved = self.host.core_pmus().find(|pmu| pmu.name == request[0].1.instance).map(Visit::to);
            let fits = |some: Request<'_>| fits_here(&Vec::from_iter(some.into_iter().map(|(_, encoding)| encoding)));
            known.push(self.divide(unit, request, fits)?);
        }
        let holds = |division: &&Division| {
            let mut groups = division.groups.iter().filter(|events| events.count_ones() > 1);
            !(is_on_cpu && is_of_cores) || groups.all(|events| runs_there(subset(request, *events)))
        };
        let division = match known.iter().find(holds) {
            Some(division) => division.clone(),
            None => {
                known.push(self.divide(unit, request, runs_there)?);
                known[known.len() - 1].clone()
            }
        };
        // A refusal may be of this subject alone, such as another user's process.
        known.retain(|division| !division.groups.is_empty());
        self.divisions.insert(key, known);
        Ok(division)
    }

    /// The kernel takes a group that would fit an idle PMU, and never runs it if something holds a counter. So `runs`
    /// has to try it.
    fn divide(
        &self,
        unit: &Unit,
        request: &Request<'_>,
        runs: impl Fn(Request<'_>) -> bool,
    ) -> Result<Division, Errno> {
        // The kernel's own events need no counter, and in a group they would count only in its turns.
        if request.len() == 1 || matches!(request[0].1.kind, SourceKind::Software | SourceKind::Other) {
            return Ok(Division { groups: request.iter().map(|(event, _)| 1 << event).collect(), refused: Vec::new() });
        }
        let (mut countable, mut refused) = (0, Vec::new());
        for &(event, encoding) in request {
            match self.watch(unit.subject, None, &vec![(event, encoding)])? {
                Ok(_) => countable |= 1 << event,
                Err(problem) => refused.push((event, problem)),
            }
        }
        let fits = |events: EventSet| events.count_ones() as usize <= MAX_EVENTS && runs(subset(request, events));
        let uses = self.plan.uses(unit.core_type.as_deref(), countable | !set_of(request));
        Ok(Division { groups: split(countable, &uses, fits), refused })
    }

    fn watch(
        &self,
        subject: Subject,
        cpu: Option<usize>,
        request: &Request<'_>,
    ) -> Result<Result<Watch, Arc<Problem>>, Errno> {
        let open = || Watch::open_on(subject, cpu, request.clone());
        let opened =
            open().or_else(|errno| if errno == Errno::MFILE && raise_descriptor_limit() { open() } else { Err(errno) });
        match opened {
            Err(errno @ (Errno::SRCH | Errno::MFILE | Errno::NFILE)) => Err(errno),
            opened => Ok(opened.map_err(|errno| Watch::diagnose(self.host, subject, request[0].1, errno).into())),
        }
    }
}

/// Keeps the caller on one core type, as a trial of another type's events says nothing. It has the CPUs to go back to.
struct Visit(Option<CpuSet>);

impl Visit {
    fn to(pmu: &Source) -> Self {
        let (before, mut there) = (sched_getaffinity(None).ok(), CpuSet::new());
        pmu.cpus().filter(|cpu| *cpu < CpuSet::MAX_CPU).for_each(|cpu| there.set(cpu));
        Self(before.filter(|_| !pmu.covers(sched_getcpu()) && sched_setaffinity(None, &there).is_ok()))
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.inspect(|before| _ = sched_setaffinity(None, before));
    }
}

/// A command inherits the limit, so it is raised only when it has to be.
pub(crate) fn raise_descriptor_limit() -> bool {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    current != maximum && setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).is_ok()
}

fn set_of(request: &Request<'_>) -> EventSet {
    request.iter().fold(0, |set, (event, _)| set | 1 << event)
}

fn subset<'a>(request: &Request<'a>, events: EventSet) -> Request<'a> {
    request.iter().copied().filter(|(event, _)| events >> event & 1 == 1).collect()
}
