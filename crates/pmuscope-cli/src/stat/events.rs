//! What `stat` counts: a bundle, or a list of events with perf's `-d` and `-G`.

use clap::{Arg, ArgAction, ArgMatches, Command};
use pmuscope_events::{Bundle, DEFAULT_BUNDLE, Event, Host, ListEntry, Plan, Problem, expand_list, split_list};
use pmuscope_stat::find_cgroup;

/// The events that perf counts where none are given.
const PERFS_DEFAULT: &str =
    "task-clock,context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses";
/// The events that each `-d` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];
/// The bundles for those of perf's metrics and groups that have another name here. The names are in lower case.
const PERFS_METRICS: [(&str, &str); 4] = [
    ("topdownl1 pipelinel1 topdown_l1 tmal1", "topdown-level1"),
    ("topdownl2 pipelinel2 tmal2", "topdown"),
    ("memory_bandwidth_read memory_bandwidth_write memory_bandwidth_total memorybw", "memory-bandwidth"),
    ("cpi tma_info_thread_ipc", DEFAULT_BUNDLE),
];

#[derive(clap::Args)]
pub(super) struct EventFlags {
    /// What to count [default: inst-and-clock].
    #[arg(short, long, value_name = "NAME|FILE", conflicts_with_all = ["events", "detailed"])]
    pub(super) bundle: Option<String>,
    /// The same as `-b topdown`.
    #[arg(long, conflicts_with_all = ["events", "detailed", "bundle"])]
    topdown: bool,
    /// Count the bundle that has these metrics, by their names here or in perf.
    #[arg(short = 'M', long, value_name = "NAME,...", value_delimiter = ',', conflicts_with_all = ["events", "detailed", "bundle", "topdown"])]
    metrics: Vec<String>,
    #[command(flatten)]
    lists: EventLists,
    /// Add perf's events for the data caches. Twice adds the instruction cache and the TLBs, and three times the prefetches.
    #[arg(short, long, action = ArgAction::Count)]
    detailed: u8,
}

/// `-e` and `-G`, whose order matters.
struct EventLists {
    /// Each `-e`, and whether it comes before the last `-G`.
    events: Vec<(String, bool)>,
    cgroups: Vec<String>,
}

impl EventFlags {
    pub(super) fn plan(&self, host: &Host) -> Result<Plan, Problem> {
        let name = match &self.bundle {
            Some(name) => name.clone(),
            None if self.topdown => "topdown".to_owned(),
            None if !self.metrics.is_empty() => bundle_for(&self.metrics)?,
            None if self.lists.events.is_empty() && self.detailed == 0 => {
                return Plan::resolve(host, &Bundle::built_in(DEFAULT_BUNDLE)?);
            }
            None => return self.plan_of_lists(host),
        };
        Plan::resolve(host, &Bundle::load(&name)?)
    }

    pub(super) fn has_cgroups(&self) -> bool {
        !self.lists.cgroups.is_empty()
    }

    fn plan_of_lists(&self, host: &Host) -> Result<Plan, Problem> {
        let mut lists = Vec::from_iter(self.lists.events.iter().map(|(list, _)| list.as_str()));
        let before_cgroups = self.lists.events.iter().filter(|(_, is_before)| *is_before).count();
        let expand = |lists: &[&str]| expand_list(host, &Vec::from_iter(lists.iter().copied().flat_map(split_list)));
        let limited = expand(&lists[..before_cgroups])?.len();
        if lists.is_empty() {
            lists.push(PERFS_DEFAULT);
        }
        lists.extend(DETAILS.iter().take(self.detailed.into()));

        let (mut entries, mut directories) = (expand(&lists)?, Vec::new());
        for (ListEntry { key, .. }, cgroup) in entries.iter_mut().zip(self.lists.cgroups_of(limited)?) {
            if !cgroup.is_empty() {
                *key = format!("{key} in {cgroup}");
                directories.push((key.clone(), find_cgroup(cgroup)?));
            }
        }
        let mut plan = Plan::resolve(host, &Bundle::of_entries(entries)?)?;
        for (key, directory) in directories {
            match plan.events.get_mut(&key) {
                Some(Ok(Event::Perf(encodings))) => {
                    for encoding in encodings {
                        encoding.cgroup = Some(directory.clone());
                    }
                }
                Some(Ok(_)) => return Err(Problem::new(format!("cannot count `{key}`")).fix("count `cpu-clock` there")),
                _ => {}
            }
        }
        Ok(plan)
    }
}

impl EventLists {
    /// The cgroups of the first so many events. As in perf, a single name is for them all.
    fn cgroups_of(&self, events: usize) -> Result<Vec<&str>, Problem> {
        match &self.cgroups[..] {
            names if names.len() > events => Err(Problem::new("-G has more cgroups than there are events before it")
                .fix("give the events first, as in `-e cycles,cycles -G a,b`")),
            [only] => Ok(vec![only; events]),
            names => Ok(names.iter().map(String::as_str).collect()),
        }
    }
}

impl clap::FromArgMatches for EventLists {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let values = |flag: &str| matches.get_many::<String>(flag).into_iter().flatten().cloned();
        let positions = |flag: &str| matches.indices_of(flag).into_iter().flatten();
        let last_cgroup = positions("cgroup").max();
        let events = values("events").zip(positions("events").map(|position| Some(position) < last_cgroup));
        Ok(Self { events: events.collect(), cgroups: values("cgroup").collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|lists| *self = lists)
    }
}

impl clap::Args for EventLists {
    fn augment_args(command: Command) -> Command {
        let repeatable = |name: &'static str, short| Arg::new(name).short(short).long(name).action(ArgAction::Append);
        let events = repeatable("events", 'e').alias("event").value_name("LIST");
        let cgroup = repeatable("cgroup", 'G').value_name("NAME,...").value_delimiter(',').requires("events");
        command
            .arg(events.help("Count these events instead, in perf's syntax. Repeatable"))
            .arg(cgroup.help("Limit the events before this to a cgroup, or each to its own. It counts CPUs"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// The one bundle that has all these metrics.
fn bundle_for(metrics: &[String]) -> Result<String, Problem> {
    // The default comes first, as it is the cheapest of those that have `ipc`.
    let names = [DEFAULT_BUNDLE.to_owned(), "topdown".to_owned()].into_iter().chain(Bundle::names());
    let mut candidates = Vec::from_iter(names.filter_map(|name| Some((Bundle::load(&name).ok()?, name))));
    for (position, typed) in metrics.iter().enumerate() {
        let metric = typed.to_lowercase();
        let perfs = PERFS_METRICS.iter().find(|(names, _)| names.split(' ').any(|name| name == metric));
        let has_it = |(bundle, name): &(Bundle, String)| match perfs {
            Some((_, ours)) => name == ours,
            None => *name == metric || bundle.has_metric(metric.trim_start_matches("tma_")),
        };
        candidates.retain(has_it);
        if candidates.is_empty() {
            let together = if position > 0 { " together with the metrics before it" } else { "" };
            let problem = Problem::new(format!("no bundle has the metric `{typed:.64}`{together}"));
            return Err(problem
                .fix("see `pmuscope list bundles`, and choose one with -b")
                .suggest(typed, Bundle::names()));
        }
    }
    Ok(candidates.swap_remove(0).1)
}
