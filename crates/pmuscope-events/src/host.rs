//! The machine, as `sys/` and `proc/` describe it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::cpu::Cpu;
use crate::finding::EventFinding;
use crate::list::cpus_in;
use crate::problem::Problem;
use crate::source::{Source, SourceKind, file_names, read_trimmed};
use crate::syntax;
use crate::table::{TableEntry, load_events_dir, nearest_model};

/// CAP_SYS_ADMIN and CAP_PERFMON, either of which lifts `perf_event_paranoid`.
pub const PERF_CAPABILITIES: u64 = 1 << 21 | 1 << 38;

/// A host's sources and settings. Whatever cannot be read is missing, never an error.
#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
    sources: Result<Arc<[Source]>, Problem>,
    cpus: OnceLock<Vec<Cpu>>,
    /// The events of `--events-dir`.
    pub(crate) events_dir: Arc<[TableEntry]>,
    /// What stored qualifications have found, once an event has needed that.
    pub(crate) failed_events: OnceLock<Vec<(EventFinding, PathBuf)>>,
}

/// What a snapshot says about where it was taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostDescription {
    pub name: String,
    /// The kernel release.
    pub kernel: String,
    /// The CPU's model name, or on arm64 its MIDR.
    pub cpu: String,
    /// The names of the core PMUs: none on most virtual machines, several on a hybrid CPU.
    pub core_pmus: Vec<String>,
    pub ticks_per_second: f64,
}

impl Host {
    pub fn live() -> Self {
        Self::at("/")
    }

    /// The machine described by `sys/` and `proc/` under `root`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        let dir = root.join("sys/bus/event_source/devices");
        let sources = file_names(&dir).map(|mut names| {
            // `uncore_imc_2` comes before `uncore_imc_10`.
            names.sort_by_cached_key(|name| {
                (name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned(), name.len(), name.clone())
            });
            // A hybrid CPU whose small cores are turned off still has their PMU.
            let sources = names.into_iter().filter_map(|name| Source::read(dir.join(name)));
            sources.filter(|source| !source.is_core_type_without_cpus()).collect()
        });
        let sources = sources.map_err(|error| {
            Problem::new(format!("cannot list {}: {error}", dir.display()))
                .fix("mount sysfs and leave a descriptor free, or use perf's generic names, which need neither")
        });
        Self { root, sources, cpus: OnceLock::new(), events_dir: Arc::default(), failed_events: OnceLock::new() }
    }

    /// A copy of the host that has the events of `--events-dir`, in place of any that it was given before.
    pub fn with_events_dir(&self, dir: &Path) -> Result<Self, Problem> {
        let events_dir = load_events_dir(dir, self.cpus()).map_err(|problem| problem.context("--events-dir"))?;
        let mut cpus = self.cpus().to_vec();
        for cpu in cpus.iter_mut().filter(|cpu| cpu.model.is_none()) {
            cpu.likeness = nearest_model(cpu, &events_dir);
        }
        Ok(Self { events_dir: events_dir.entries.into(), cpus: cpus.into(), ..self.clone() })
    }

    /// A copy of the host on which no event is absent for having failed a qualification.
    pub fn without_qualification(&self) -> Self {
        Self { failed_events: Vec::new().into(), ..self.clone() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn is_live(&self) -> bool {
        self.root == Path::new("/")
    }

    /// The text of a file under [`Host::root`].
    pub fn file(&self, path: &str) -> Option<String> {
        read_trimmed(&self.root.join(path))
    }

    /// The host's core types, in the order of [`Host::core_pmus`]. There is one even where there is no core PMU.
    pub fn cpus(&self) -> &[Cpu] {
        self.cpus.get_or_init(|| {
            let identify = |pmu: Option<&Source>| {
                let first_cpu = pmu.and_then(|pmu| pmu.cpus().next()).unwrap_or(0);
                Cpu::identify(self.cpu_id(first_cpu).unwrap_or_default(), pmu)
            };
            let cpus: Vec<Cpu> = self.core_pmus().map(Some).map(identify).collect();
            if cpus.is_empty() { vec![identify(None)] } else { cpus }
        })
    }

    /// The CPUs in one of sysfs's lists, such as `online`.
    pub fn cpus_that_are(&self, state: &str) -> Vec<usize> {
        cpus_in(&self.file(&format!("sys/devices/system/cpu/{state}")).unwrap_or_default())
    }

    /// The CPUs that have been set apart for workers, by `isolcpus` or `nohz_full`.
    pub fn isolated_cpus(&self) -> Vec<usize> {
        [self.cpus_that_are("isolated"), self.cpus_that_are("nohz_full")].concat()
    }

    /// A number from a CPU's `topology`, such as its `core_id`.
    pub fn topology_of(&self, cpu: usize, file: &str) -> Option<u32> {
        self.file(&format!("sys/devices/system/cpu/cpu{cpu}/topology/{file}"))?.parse().ok()
    }

    /// The CPUs that share a core with `cpu`, and `cpu` itself.
    pub fn siblings_of(&self, cpu: usize) -> Option<Vec<usize>> {
        Some(cpus_in(&self.file(&format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))?))
    }

    pub fn numa_node_of(&self, cpu: usize) -> Option<u32> {
        let files = file_names(&self.root.join(format!("sys/devices/system/cpu/cpu{cpu}"))).ok()?;
        files.iter().find_map(|file| file.strip_prefix("node")?.parse().ok())
    }

    /// The socket that a CPU is in.
    pub fn socket_of(&self, cpu: usize) -> Option<u32> {
        self.topology_of(cpu, "physical_package_id")
    }

    /// Whether an x86 kernel runs under a hypervisor.
    pub(crate) fn is_guest(&self) -> bool {
        self.proc_field("cpuinfo", "flags").is_some_and(|flags| flags.split(' ').any(|flag| flag == "hypervisor"))
    }

    /// Whether cores run two threads each.
    pub fn has_smt(&self) -> bool {
        self.file("sys/devices/system/cpu/smt/active").is_some_and(|active| active == "1")
    }

    /// Whether cores have several threads, even if only one of each is online.
    pub(crate) fn is_built_with_smt(&self) -> bool {
        let control = self.file("sys/devices/system/cpu/smt/control").unwrap_or_default();
        let siblings = self.siblings_of(0).unwrap_or_default();
        matches!(control.as_str(), "on" | "off" | "forceoff") || self.has_smt() || siblings.len() > 1
    }

    /// A CPU's id as perf writes it: the MIDR on arm64, and the vendor, family, model and stepping on x86.
    fn cpu_id(&self, cpu: usize) -> Option<String> {
        if let Some(Ok(midr)) = self.midr(cpu).map(|text| syntax::number(&text)) {
            return Some(format!("{midr:08x}"));
        }
        let fields = self.cpuinfo(cpu);
        let number = |key: &str| syntax::number(fields.get(key)?).ok();
        if let Some(vendor) = fields.get("vendor_id") {
            let stepping = number("stepping").map(|stepping| format!("-{stepping:X}")).unwrap_or_default();
            return Some(format!("{vendor}-{}-{:X}{stepping}", number("cpu family")?, number("model")?));
        }
        let [implementer, variant, part, revision] =
            ["CPU implementer", "CPU variant", "CPU part", "CPU revision"].map(number);
        Some(format!("{:02x}{:x}f{:03x}{:x}", implementer?, variant?, part?, revision?))
    }

    fn midr(&self, cpu: usize) -> Option<String> {
        self.file(&format!("sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"))
    }

    /// One CPU's paragraph of `proc/cpuinfo`. Reading stops there, as each paragraph costs the kernel some work.
    fn cpuinfo(&self, cpu: usize) -> HashMap<String, String> {
        let mut fields = HashMap::new();
        for (key, value) in self.proc_fields("cpuinfo") {
            if key == "processor" {
                // An x86 CPU is the same model throughout.
                if fields.contains_key("vendor_id") || fields.get("processor") == Some(&cpu.to_string()) {
                    break;
                }
                fields.clear();
            }
            fields.insert(key, value);
        }
        fields
    }

    fn proc_fields(&self, file: &str) -> impl Iterator<Item = (String, String)> + use<> {
        let lines = File::open(self.root.join("proc").join(file)).into_iter().flat_map(|f| BufReader::new(f).lines());
        lines.map_while(Result::ok).filter_map(|line| {
            let (key, value) = line.split_once(':')?;
            Some((key.trim().to_owned(), value.trim().to_owned()))
        })
    }

    /// Every source, by name.
    pub fn sources(&self) -> &[Source] {
        self.sources.as_deref().unwrap_or_default()
    }

    /// Why sysfs could not be read, if it could not.
    pub fn unreadable(&self) -> Option<&Problem> {
        self.sources.as_ref().err()
    }

    pub fn core_pmus(&self) -> impl Iterator<Item = &Source> {
        self.sources().iter().filter(|source| source.kind == SourceKind::Core)
    }

    /// Whether a thread can move to a CPU whose PMU is a different one.
    pub fn is_hybrid(&self) -> bool {
        self.core_pmus().count() > 1
    }

    /// The value of `kernel.NAME`.
    pub fn sysctl(&self, name: &str) -> Option<String> {
        self.file(&format!("proc/sys/kernel/{name}"))
    }

    pub fn paranoid(&self) -> Option<i32> {
        self.sysctl("perf_event_paranoid")?.parse().ok()
    }

    /// Whether the caller may count more than its own threads.
    pub(crate) fn permits_counting_cpus(&self) -> bool {
        if self.paranoid().is_none_or(|level| level <= 0) {
            return true;
        }
        // A capability counts only in the first user namespace, which maps every id.
        let is_in_first_namespace = self.file("proc/self/uid_map").is_none_or(|map| map.ends_with(" 4294967295"));
        is_in_first_namespace && self.capabilities() & PERF_CAPABILITIES != 0
    }

    /// The calling thread's effective capabilities, with a bit for each.
    pub fn capabilities(&self) -> u64 {
        let hex = self.proc_field("thread-self/status", "CapEff").unwrap_or_default();
        u64::from_str_radix(&hex, 16).unwrap_or(0)
    }

    /// Whether the NMI watchdog is on, and so holds a counter.
    pub fn has_watchdog(&self) -> bool {
        self.sysctl("nmi_watchdog").is_some_and(|value| value == "1")
    }

    /// The first value of `key` in a `key: value` file under `proc/`.
    pub fn proc_field(&self, file: &str, key: &str) -> Option<String> {
        self.proc_fields(file).find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Describes the host for a snapshot.
    pub fn describe(&self, ticks_per_second: f64) -> HostDescription {
        HostDescription {
            name: self.sysctl("hostname").unwrap_or_default(),
            kernel: self.sysctl("osrelease").unwrap_or_default(),
            cpu: self.proc_field("cpuinfo", "model name").or_else(|| self.midr(0)).unwrap_or_default(),
            core_pmus: self.core_pmus().map(|pmu| pmu.name.clone()).collect(),
            ticks_per_second,
        }
    }

    /// Why hardware events are absent where [`Host::core_pmus`] is empty.
    pub fn no_pmu() -> Problem {
        Problem::new("this machine has no core PMU in /sys/bus/event_source/devices, as on most cloud VMs")
            .fix("use bare metal, or a VM with its virtual PMU turned on")
    }
}
