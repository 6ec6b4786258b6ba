//! From a plan and its subjects to open groups.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_counter::{Subject, Watch, fits_here, keep_in_use};
use pmuscope_events::{Encoding, EventSet, Host, MAX_EVENTS, Plan, Problem, SourceKind, members, split};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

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
    pub(crate) events: EventSet,
    /// The events that compete for the same counters, its own included.
    pub(crate) rivals: EventSet,
}

type Request<'a> = Vec<(usize, &'a Encoding)>;

/// How one source's events are divided. Instances of a source are alike, so it is worked out on the first.
#[derive(Clone, Default)]
struct Division {
    groups: Vec<EventSet>,
    refused: Vec<(usize, Arc<Problem>)>,
}

struct Opener<'a> {
    host: &'a Host,
    plan: &'a Plan,
    divisions: HashMap<(String, EventSet), Division>,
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
    let mut opener = Opener { host, plan, divisions: HashMap::new() };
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
            let division = match self.divisions.get(&key) {
                Some(division) => division.clone(),
                None => self.divide(unit, &request)?,
            };
            unit.absent.extend(division.refused.iter().cloned());
            for &events in &division.groups {
                let some = subset(&request, events);
                match self.watch(unit.subject, &some)? {
                    Ok(watch) => unit.groups.push(Group { watch, events, rivals: set_of(&request) }),
                    Err(problem) => unit.absent.extend(members(events).map(|event| (event, Arc::clone(&problem)))),
                }
            }
            // A refusal may be of this subject alone, such as another user's process.
            if !division.groups.is_empty() {
                self.divisions.insert(key, division);
            }
        }
        Ok(())
    }

    fn divide(&self, unit: &Unit, request: &Request<'_>) -> Result<Division, Errno> {
        // The kernel's own events need no counter, and in a group they would count only in its turns.
        if request.len() == 1 || matches!(request[0].1.kind, SourceKind::Software | SourceKind::Other) {
            return Ok(Division { groups: request.iter().map(|(event, _)| 1 << event).collect(), refused: Vec::new() });
        }
        let (mut countable, mut refused) = (0, Vec::new());
        for &(event, encoding) in request {
            match self.watch(unit.subject, &vec![(event, encoding)])? {
                Ok(_) => countable |= 1 << event,
                Err(problem) => refused.push((event, problem)),
            }
        }
        // The kernel takes a group that would fit an idle PMU, and never runs it if something holds a counter.
        let fits = |events: EventSet| match (subset(request, events), unit.subject) {
            (some, _) if some.len() > MAX_EVENTS => false,
            (some, Subject::Cpu(_)) => Watch::open(unit.subject, some)
                .and_then(|watch| watch.start().and_then(|()| watch.read()))
                .is_ok_and(|tally| tally.running > 0),
            (some, _) => fits_here(&some.into_iter().map(|(_, encoding)| encoding).collect::<Vec<_>>()),
        };
        let uses = self.plan.uses(unit.core_type.as_deref(), countable | !set_of(request));
        Ok(Division { groups: split(countable, &uses, fits), refused })
    }

    fn watch(&self, subject: Subject, request: &Request<'_>) -> Result<Result<Watch, Arc<Problem>>, Errno> {
        let open = || Watch::open(subject, request.clone());
        let opened =
            open().or_else(|errno| if errno == Errno::MFILE && raise_descriptor_limit() { open() } else { Err(errno) });
        match opened {
            Err(errno @ (Errno::SRCH | Errno::MFILE | Errno::NFILE)) => Err(errno),
            opened => Ok(opened.map_err(|errno| Watch::diagnose(self.host, subject, request[0].1, errno).into())),
        }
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
