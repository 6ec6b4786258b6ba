//! Devices as a host's `sys/` describes them.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use pmuscope_events::{Host, Problem, cpus_in, read_trimmed};
use wildmatch::WildMatch;

use crate::address::Address;
use crate::config;
use crate::counters::Statistics;
use crate::device::{Device, Function};
use crate::link::Link;

const DEVICES: &str = "sys/bus/pci/devices";
const INTERFACES: &str = "sys/class/net";

/// Every network controller, whichever driver has it, in order.
pub fn nics(host: &Host) -> Vec<Device> {
    let dirs = entries(&host.root().join(DEVICES)).into_iter().filter(|dir| is_network(dir));
    dirs.filter_map(|dir| Some(device(&dir.canonicalize().ok()?))).collect()
}

/// The device with this address, or the one behind the interface of this name.
pub fn find(host: &Host, name: &str) -> Result<Device, Problem> {
    let interfaces: Vec<String> = entries(&host.root().join(INTERFACES)).iter().map(|dir| file_name(dir)).collect();
    let list = "`pmuscope pcie` lists the NICs; one that is bound to vfio-pci has only its PCI address";
    if !interfaces.iter().any(|interface| interface == name) {
        let address: Address = name.parse().map_err(|_| {
            Problem::new(format!("`{name:.64}` is neither an interface nor a PCI address such as 0000:3b:00.0"))
                .fix(list)
                .suggest(name, &interfaces)
        })?;
        let dir = host.root().join(DEVICES).join(address.to_string()).canonicalize();
        let dir = dir.map_err(|_| Problem::new(format!("there is no device {address}")).fix(list))?;
        return Ok(device(&dir));
    }
    let own = host.root().join(INTERFACES).join(name);
    let Ok(dir) = own.join("device").canonicalize() else {
        let lower = glob(&own, "lower_*").iter().map(|link| file_name(link).replacen("lower_", "", 1)).join(" or ");
        let fix = if lower.is_empty() { list.to_owned() } else { format!("ask about {lower}") };
        return Err(Problem::new(format!("{name} is a virtual interface, with no PCI device and no link")).fix(fix));
    };
    // virtio puts a device of its own in between. Anything deeper, such as USB, only hangs off a PCI controller.
    let pci = dir.ancestors().take(2).find(|dir| address_of(dir).is_some());
    pci.map(device).ok_or_else(|| {
        let bus = link_name(&dir.join("subsystem")).map(|bus| format!(": it is on {bus}")).unwrap_or_default();
        Problem::new(format!("{name} is not a PCI device{bus}")).fix(list)
    })
}

impl Device {
    /// What the kernel counts for any interface, summed over the device's own.
    pub fn statistics(&self) -> Statistics {
        let mut sums = Statistics::new();
        for file in self.dir.iter().flat_map(|dir| interface_dirs(dir)).flat_map(|dir| glob(&dir, "statistics/*")) {
            let sum = sums.entry(file_name(&file)).or_default();
            *sum = sum.saturating_add(number(&file).unwrap_or(0));
        }
        sums
    }

    /// The speed of the device's first port, if that is up.
    pub fn port_mbps(&self) -> Option<u32> {
        number(&interface_dirs(self.dir.as_ref()?).first()?.join("speed")).filter(|speed| (1..u32::MAX).contains(speed))
    }

    /// The CPUs of the device's NUMA node.
    pub fn local_cpus(&self) -> Vec<usize> {
        self.dir.iter().flat_map(|dir| cpus(&dir.join("local_cpulist"))).collect()
    }

    pub(crate) fn socket(&self, host: &Host) -> Option<u32> {
        host.socket_of(*self.local_cpus().first()?)
    }

    pub(crate) fn interrupted_cpus(&self, host: &Host) -> Vec<usize> {
        let of_irq = |irq: PathBuf| {
            let dir = host.root().join("proc/irq").join(file_name(&irq));
            let lists = ["effective_affinity_list", "smp_affinity_list"].map(|file| cpus(&dir.join(file)));
            lists.into_iter().find(|cpus| !cpus.is_empty()).unwrap_or_default()
        };
        self.dir.iter().flat_map(|dir| glob(dir, "msi_irqs/*")).flat_map(of_irq).sorted().dedup().collect()
    }
}

/// The device in a directory. `dir` has no symbolic link in it, so its parents are the bridges above the device.
fn device(dir: &Path) -> Device {
    let mut bridges: Vec<Function> =
        dir.ancestors().skip(1).take_while(|dir| address_of(dir).is_some()).map(function).collect();
    bridges.reverse();
    Device {
        function: function(dir),
        physical: dir.join("physfn").canonicalize().ok().map(|dir| function(&dir)),
        bridges,
        interfaces: interface_dirs(dir).iter().map(|dir| file_name(dir)).collect(),
        dir: Some(dir.to_owned()),
    }
}

fn function(dir: &Path) -> Function {
    let file = |name: &str| read_trimmed(&dir.join(name));
    let id = |name| u16::from_str_radix(file(name)?.strip_prefix("0x")?, 16).ok();
    let link = |which| Link::parse(&file(&format!("{which}_link_speed"))?, &file(&format!("{which}_link_width"))?);
    let mut function = Function {
        address: address_of(dir),
        is_network: is_network(dir),
        driver: link_name(&dir.join("driver")),
        numa_node: number(&dir.join("numa_node")),
        ..Function::default()
    };
    config::decode(&fs::read(dir.join("config")).unwrap_or_default(), &mut function);
    // These files need no privilege, and the kernel knows a virtual function's ids.
    function.id = id("vendor").zip(id("device")).or(function.id);
    function.is_express |= dir.join("current_link_speed").exists();
    (function.link, function.capable) = (link("current").or(function.link), link("max").or(function.capable));

    let total = |kind| {
        file(&format!("aer_dev_{kind}"))?.lines().last()?.strip_prefix("TOTAL_")?.split(' ').nth(1)?.parse().ok()
    };
    if let [correctable @ Some(_), nonfatal, fatal] = ["correctable", "nonfatal", "fatal"].map(total) {
        let aer = function.aer.get_or_insert_default();
        (aer.correctable, aer.nonfatal, aer.fatal) = (correctable, nonfatal, fatal);
    }
    function
}

fn interface_dirs(dir: &Path) -> Vec<PathBuf> {
    let mut dirs = [glob(dir, "virtio*/net/*"), glob(dir, "net/*")].concat();
    // A representor, named such as `pf0vf1`, stands for another function.
    dirs.retain(|dir| !read_trimmed(&dir.join("phys_port_name")).is_some_and(|name| name.contains("pf")));
    dirs
}

fn is_network(dir: &Path) -> bool {
    read_trimmed(&dir.join("class")).is_some_and(|class| class.starts_with("0x02"))
}

fn address_of(dir: &Path) -> Option<Address> {
    file_name(dir).parse().ok()
}

/// What is in a directory, in order. A directory that cannot be listed counts as empty.
pub fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).sorted().collect()
}

/// The paths below `dir` that fit a pattern, in order. A name without `*` is not looked up, so a path may not exist.
pub fn glob(dir: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut paths = vec![dir.to_owned()];
    for name in pattern.split('/') {
        paths = if name.contains('*') {
            let wanted = WildMatch::new(name);
            paths.iter().flat_map(|dir| entries(dir)).filter(|path| wanted.matches(&file_name(path))).collect()
        } else {
            paths.iter().map(|dir| dir.join(name)).collect()
        };
    }
    paths
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn number<T: std::str::FromStr>(file: &Path) -> Option<T> {
    read_trimmed(file)?.parse().ok()
}

fn cpus(file: &Path) -> Vec<usize> {
    cpus_in(&read_trimmed(file).unwrap_or_default())
}

fn link_name(link: &Path) -> Option<String> {
    fs::read_link(link).ok().map(|target| file_name(&target))
}
