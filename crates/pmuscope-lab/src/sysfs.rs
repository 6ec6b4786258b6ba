//! Synthetic sysfs trees. Their formats are those of the real drivers, and perf reads them as it would the real ones.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use crate::kernel::mount_privately;

const DEVICES: &str = "sys/bus/event_source/devices";
pub(crate) const X86_FORMATS: &str =
    "event config:0-7 umask config:8-15 edge config:18 inv config:23 cmask config:24-31";
const INTEL_FORMATS: &str = "ldlat config1:0-15 offcore_rsp config1:0-63 frontend config1:0-23";
pub(crate) const ARM_FORMATS: &str = "event config:0-15 long config1:0 rdpmc config1:1";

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

    pub fn with_smt(self, is_active: bool) -> Self {
        self.write("sys/devices/system/cpu/smt/active", if is_active { "1" } else { "0" });
        self
    }

    /// An Intel server, with a memory controller and the `msr` source.
    pub fn intel() -> Self {
        Self::without_pmu()
            .intel_core("cpu", &[("type", "4"), ("events/mem-loads", "event=0xcd,umask=0x1,ldlat=3")])
            .source("cpu", &[("events/topdown-total-slots", "event=0x3c,any=1"), ("format/any", "config:21")])
            .source("cpu", &[("events/topdown-total-slots.scale", "2")])
            .source("cpu", &[("events/needs-value", "event=0xb7,offcore_rsp=?")])
            .source("cpu", &[("events/ends-bare", "event=0x0e,edge")])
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
            .intel_core("cpu_core", &[("type", "4"), ("cpus", "0"), ("events/slots", "event=0x00,umask=0x4")])
            .intel_core("cpu_atom", &[("type", "10"), ("cpus", "1")])
    }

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

    #[must_use]
    pub fn arm_core(self, name: &str, type_id: &str, cpus: &str) -> Self {
        self.source(name, &[("type", type_id), ("cpus", cpus), ("events/inst_retired", "event=0x0008")])
            .source(name, &[("events/cpu_cycles", "event=0x0011")])
            .formats(name, ARM_FORMATS)
    }

    pub(crate) fn intel_core(self, name: &str, files: &[(&str, &str)]) -> Self {
        self.source(name, files).formats(name, X86_FORMATS).formats(name, INTEL_FORMATS)
    }

    /// Adds terms to a source, from their names and formats with spaces between.
    #[must_use]
    pub fn formats(self, source: &str, formats: &str) -> Self {
        let words: Vec<&str> = formats.split(' ').collect();
        words.chunks(2).fold(self, |tree, term| tree.source(source, &[(&format!("format/{}", term[0]), term[1])]))
    }

    #[must_use]
    pub fn source(self, name: &str, files: &[(&str, &str)]) -> Self {
        for (file, text) in files {
            self.write(&format!("{DEVICES}/{name}/{file}"), text);
        }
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

    /// Writes any file under the tree's root.
    pub fn write(&self, file: &str, text: &str) {
        let path = self.root().join(file);
        fs::create_dir_all(path.parent().expect("a parent")).expect("creating a directory");
        fs::write(path, format!("{text}\n")).expect("writing a file");
    }
}
