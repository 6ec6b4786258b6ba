//! An event as a host takes it.

use std::path::PathBuf;

use crate::format::Config;
use crate::generic::{
    SOFTWARE_CLOCKS, SOFTWARE_DUMMY, SOFTWARE_IN_SCHEDULER, TYPE_CACHE, TYPE_HARDWARE, TYPE_RAW, TYPE_SOFTWARE,
};
use crate::host::Host;
use crate::modifiers::Modifiers;
use crate::problem::Problem;
use crate::source::{Source, SourceKind};

/// The name of the clock as an event.
pub const TICKS: &str = "ticks";

/// The `config` of Intel's fixed counter of slots.
pub(crate) const SLOTS_CONFIG: u64 = 0x400;

/// One countable thing on a host.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Ticks,
    /// A perf event, with an encoding for each instance that has it. There is at least one.
    Perf(Vec<Encoding>),
    RunTime(RunTime),
}

/// A time that `stat` takes by itself, in nanoseconds, and that perf has a name for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunTime {
    Duration,
    User,
    System,
}

/// Whose work an event counts on a host that runs virtual machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HostOrGuests {
    Host,
    Guests,
    #[default]
    Both,
}

impl RunTime {
    pub(crate) fn named(name: &str) -> Option<Self> {
        match name {
            "duration_time" => Some(Self::Duration),
            "user_time" => Some(Self::User),
            "system_time" => Some(Self::System),
            _ => None,
        }
    }
}

/// An event as one instance takes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Encoding {
    /// The source's name, which is empty for a generic hardware event where sysfs shows no core PMU.
    pub instance: String,
    pub kind: SourceKind,
    /// `perf_event_attr.type`.
    pub type_id: u32,
    pub config: Config,
    pub user: bool,
    pub kernel: bool,
    /// Whether a modifier chose the modes, and whether it has named the hypervisor's.
    pub has_modifier: bool,
    pub hypervisor: bool,
    pub side: HostOrGuests,
    /// Whether the event keeps its counter under `stat`, while the others take turns.
    pub is_pinned: bool,
    /// The directory of the cgroup that the event is limited to, where it counts a CPU.
    pub cgroup: Option<PathBuf>,
    /// The bits that ask for user-space reads, where the PMU has an `rdpmc` term.
    pub rdpmc_bits: Config,
    /// The bits that ask for a 64-bit counter, where the PMU has a `long` term.
    pub long_bits: Config,
    /// What sysfs says one count of an alias is worth.
    pub scale: Option<f64>,
    pub unit: Option<String>,
    /// Whether sysfs says that the event's value is a level, which must not be differenced.
    pub is_gauge: bool,
    /// The counters that the event's table allows, such as `0,1` or `fixed2`.
    pub counters: Option<String>,
    /// The general counters that the event is limited to, as a mask, if its table has such a limit.
    pub allowed_counters: Option<u64>,
    /// Why the event would open and then count nothing, or count wrongly.
    pub unimplemented: Option<Problem>,
}

impl Event {
    /// An encoding for each instance. The clock has none.
    pub fn encodings(&self) -> &[Encoding] {
        if let Self::Perf(encodings) = self { encodings } else { &[] }
    }

    /// The encoding for a thread that runs on `cpu`, or `None` for the clock.
    pub fn on_cpu(&self, host: &Host, cpu: usize) -> Option<Result<&Encoding, Problem>> {
        let encodings = match self {
            Self::Perf(encodings) => encodings,
            Self::Ticks => return None,
            Self::RunTime(_) => return Some(Err(Problem::new("only `stat` has this time").fix("count `ticks`"))),
        };
        let elsewhere = |e: &Encoding| host.core_pmus().any(|pmu| pmu.name == e.instance && !pmu.covers(cpu));
        let instance = &encodings[0].instance;
        Some(match encodings.iter().find(|encoding| !elsewhere(encoding)) {
            None => {
                Err(Problem::new(format!("it belongs to {instance}, and the thread is on CPU {cpu}, of another type"))
                    .fix(format!("pin the thread to a CPU in /sys/bus/event_source/devices/{instance}/cpus")))
            }
            Some(encoding) if encoding.kind == SourceKind::Uncore => {
                Err(Problem::new(format!("{instance} is an uncore PMU, which cannot count for one thread"))
                    .fix("count it for the whole system, with `pmuscope stat -a`"))
            }
            Some(encoding) if encoding.is_gauge => {
                Err(Problem::new("its value is a level, which cannot be divided among nodes")
                    .fix("use `pmuscope stat`"))
            }
            Some(Encoding { scale: Some(scale), config, .. }) if *scale != 1.0 => {
                Err(Problem::new(format!("sysfs multiplies its count by {scale}, and a worker keeps plain counts"))
                    .fix(format!("use it in a bundle's formula or under `stat`, or count `r{:x}`", config[0])))
            }
            Some(encoding) => match encoding.obstacle() {
                Some(problem) => Err(problem),
                None => Ok(encoding),
            },
        })
    }
}

impl Encoding {
    /// The kernel's event that counts nothing and needs no counter, in user mode and perhaps in `kernel` mode too.
    pub fn dummy(kernel: bool) -> Self {
        Self { kernel, ..Self::new("software", SourceKind::Software, TYPE_SOFTWARE, [SOFTWARE_DUMMY, 0, 0, 0]) }
    }

    /// Why the event's count would be 0 whatever happens, or wrong.
    pub fn obstacle(&self) -> Option<Problem> {
        if self.unimplemented.is_none() && self.is_kernel_only() && !self.kernel {
            let problem = Problem::new("it happens only in the kernel, so user mode alone would always count 0");
            return Some(problem.fix("drop the `:u`"));
        }
        self.unimplemented.clone()
    }

    /// Whether a caller may choose the modes: the event tells them apart, happens in both, and has no modifier.
    pub fn takes_modes(&self) -> bool {
        !self.has_modifier && matches!(self.kind, SourceKind::Core | SourceKind::Software) && !self.is_kernel_only()
    }

    /// Whether this is the generic `cycles`, or Arm's event for it, which prefers the dedicated cycle counter.
    pub fn is_cycles(&self) -> bool {
        self.is_generic_or_arms(0, 0x11)
    }

    /// The attribute's `exclude_hv`.
    pub fn excludes_hypervisor(&self) -> bool {
        if self.has_modifier && self.kind == SourceKind::Core { !self.hypervisor } else { !(self.user && self.kernel) }
    }

    pub fn is_slots(&self) -> bool {
        self.type_id == TYPE_RAW && !self.is_arms() && self.config[0] == SLOTS_CONFIG
    }

    /// Whether this is one of the top-down events that Intel keeps as fractions of `slots`.
    pub fn is_fraction_of_slots(&self) -> bool {
        self.type_id == TYPE_RAW && !self.is_arms() && self.config[0] & 0x80ff == 0x8000
    }

    /// The highest counter that the event may use. The kernel gives out the lowest free counter, so an event whose limit it
    /// does not know has to come early in its group.
    pub fn last_counter(&self) -> u32 {
        self.allowed_counters.map_or(u32::MAX, u64::ilog2)
    }

    /// Whether the event counts for both threads of a core, by Intel's `any` bit.
    pub(crate) fn is_of_whole_core(&self, host: &Host) -> bool {
        let any = host.core_pmus().find(|pmu| pmu.name == self.instance).and_then(|pmu| pmu.field("any"));
        any.is_some_and(|any| self.type_id == TYPE_RAW && self.config[any.word] & any.mask != 0)
    }

    /// Keeps the event on a 32-bit counter, even where `long` was written.
    pub(crate) fn keep_narrow(&mut self) {
        for (word, long) in self.config.iter_mut().zip(std::mem::take(&mut self.long_bits)) {
            *word &= !long;
        }
    }

    /// Whether any code at all, run in user mode, must make this count: cycles and instructions.
    pub fn always_counts(&self) -> bool {
        self.user && (self.is_cycles() || self.is_generic_or_arms(1, 0x08))
    }

    /// Whether this is `cpu-clock` or `task-clock`, which count nanoseconds in every mode.
    pub fn is_kernels_clock(&self) -> bool {
        self.kind == SourceKind::Software && SOFTWARE_CLOCKS.contains(&self.config[0])
    }

    fn is_generic_or_arms(&self, generic: u32, arms: u64) -> bool {
        if self.type_id == TYPE_HARDWARE {
            self.config[0] as u32 == generic
        } else {
            self.is_arms() && self.config[0] == arms
        }
    }

    fn is_arms(&self) -> bool {
        self.type_id != TYPE_CACHE && self.rdpmc_bits != Config::default()
    }

    fn is_kernel_only(&self) -> bool {
        self.kind == SourceKind::Software && SOFTWARE_IN_SCHEDULER.contains(&self.config[0])
    }

    pub(crate) fn new(instance: &str, kind: SourceKind, type_id: u32, config: Config) -> Self {
        let mut encoding = Self { instance: instance.to_owned(), kind, type_id, config, user: true, ..Self::default() };
        // A worker's own code is user mode, and counting only that needs the least privilege. The other sources
        // have no mode filter, and refuse an attribute that sets one.
        encoding.kernel = !encoding.takes_modes();
        if kind == SourceKind::Core {
            encoding.side = HostOrGuests::Host;
        }
        encoding
    }

    pub(crate) fn modify(&mut self, modifiers: Modifiers<'_>) {
        let has = |letter: char| modifiers.has(letter);
        if has('u') || has('k') || has('h') {
            (self.user, self.kernel, self.hypervisor) = (has('u'), has('k'), has('h'));
            self.has_modifier = true;
        }
        self.is_pinned = has('D');
        self.side = match (has('G'), has('H')) {
            (true, false) => HostOrGuests::Guests,
            (false, true) => HostOrGuests::Host,
            // perf keeps guests out of an event that has no modifier, and out of one that has either of these.
            (false, false) if has('u') || has('p') => HostOrGuests::Host,
            _ => HostOrGuests::Both,
        };
    }

    pub(crate) fn of(source: &Source, type_id: u32, config: Config) -> Self {
        let mut encoding = Self::new(&source.name, source.kind, type_id, config);
        if source.kind == SourceKind::Core {
            for (term, bits) in [("rdpmc", &mut encoding.rdpmc_bits), ("long", &mut encoding.long_bits)] {
                if let Some(field) = source.field(term) {
                    field.set(bits, 1);
                }
            }
        }
        encoding
    }
}
