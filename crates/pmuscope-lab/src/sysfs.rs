//! Synthetic sysfs trees. Their formats are those of the real drivers, and perf reads them as it would the real ones.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::kernel::mount_privately;

const DEVICES: &str = "sys/bus/event_source/devices";

/// A directory with a `sys/` in it.
#[derive(Debug)]
pub struct Tree(TempDir);

impl Tree {
    /// A host with software events only.
    pub fn without_pmu() -> Self {
        let tree = Self(TempDir::new().expect("a temporary directory"));
        for file in ["online", "possible", "present"] {
            tree.write(&format!("sys/devices/system/cpu/{file}"), "0-1");
        }
        tree.source("software", &[("type", "1")])
    }

    /// An Intel server, with a memory controller and the `msr` source.
    pub fn intel() -> Self {
        Self::without_pmu()
            .source("cpu", INTEL_FORMATS)
            .source("cpu", &[("type", "4"), ("events/mem-loads", "event=0xcd,umask=0x1,ldlat=3")])
            .source(
                "cpu",
                &[("events/topdown-total-slots", "event=0x3c,any=1"), ("events/topdown-total-slots.scale", "2")],
            )
            .source(
                "cpu",
                &[("events/needs-value", "event=0xb7,offcore_rsp=?"), ("events/ends-bare", "event=0x0e,edge")],
            )
            .source("uncore_imc_0", &[("type", "14"), ("cpumask", "0"), ("format/event", "config:0-7")])
            .source("msr", &[("type", "9"), ("format/event", "config:0-63"), ("events/tsc", "event=0x00")])
    }

    /// An AMD server, whose event number is split in two.
    pub fn amd() -> Self {
        let core = [("type", "4"), ("format/event", "config:0-7,32-35"), ("format/umask", "config:8-15")];
        let fabric = [("type", "11"), ("cpumask", "0"), ("format/event", "config:0-7,32-35,59-60")];
        Self::without_pmu().source("cpu", &core).source("amd_df", &fabric)
    }

    /// An Intel client with two core types.
    pub fn hybrid() -> Self {
        Self::without_pmu()
            .source("cpu_core", INTEL_FORMATS)
            .source("cpu_core", &[("type", "4"), ("cpus", "0"), ("events/slots", "event=0x00,umask=0x4")])
            .source("cpu_atom", INTEL_FORMATS)
            .source("cpu_atom", &[("type", "10"), ("cpus", "1")])
    }

    /// An Arm server whose core PMU has this name.
    pub fn arm(name: &str, type_id: &str, cpus: &str) -> Self {
        Self::without_pmu().arm_core(name, type_id, cpus)
    }

    /// The lab's real PMU as `big` on CPU 0, and a `little` on CPU 1 that the kernel does not know.
    pub fn lab_with_another_core_type() -> Self {
        let sources = fs::read_dir(Path::new("/").join(DEVICES)).expect("listing the sources").flatten();
        let real = sources.map(|source| source.path()).find(|source| source.join("cpus").exists()).expect("a core PMU");
        let type_id = fs::read_to_string(real.join("type")).expect("reading a type");
        Self::arm("big", type_id.trim(), "0").arm_core("little", "99", "1")
    }

    /// Adds an Arm core PMU.
    #[must_use]
    pub fn arm_core(self, name: &str, type_id: &str, cpus: &str) -> Self {
        self.source(name, &[("type", type_id), ("cpus", cpus), ("events/inst_retired", "event=0x0008")])
            .source(name, &[("events/cpu_cycles", "event=0x0011")])
            .source(
                name,
                &[("format/event", "config:0-15"), ("format/long", "config1:0"), ("format/rdpmc", "config1:1")],
            )
    }

    /// Adds files to a source.
    #[must_use]
    pub fn source(self, name: &str, files: &[(&str, &str)]) -> Self {
        files.iter().for_each(|(file, text)| self.write(&format!("{DEVICES}/{name}/{file}"), text));
        self
    }

    /// The directory that holds `sys/`.
    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// Makes these the sources that the calling thread sees. Returns false, and says so, if that is not permitted.
    pub fn mount(&self) -> bool {
        mount_privately(|| rustix::mount::mount_bind(self.root().join(DEVICES), Path::new("/").join(DEVICES)))
    }

    /// Writes any file under it.
    pub fn write(&self, file: &str, text: &str) {
        let path = self.root().join(file);
        fs::create_dir_all(path.parent().expect("a parent")).expect("creating a directory");
        fs::write(path, format!("{text}\n")).expect("writing a file");
    }
}

const INTEL_FORMATS: &[(&str, &str)] = &[
    ("format/event", "config:0-7"),
    ("format/umask", "config:8-15"),
    ("format/edge", "config:18"),
    ("format/any", "config:21"),
    ("format/inv", "config:23"),
    ("format/cmask", "config:24-31"),
    ("format/ldlat", "config1:0-15"),
    ("format/offcore_rsp", "config1:0-63"),
];
