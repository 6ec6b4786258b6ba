//! The ports of DPDK applications, through their telemetry sockets.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::FromStr;

use itertools::Itertools;
use pmuscope_events::{Host, Problem};
use pmuscope_pcie::sysfs::{entries, file_name, glob};
use pmuscope_pcie::{Address, Device, Statistics};

use crate::socket::Socket;

/// The sockets in a runtime directory. Applications with one file prefix, as under `--in-memory`, add `:1` and so on.
const SOCKETS: &str = "dpdk/*/dpdk_telemetry.v2*";
/// Each user's `XDG_RUNTIME_DIR` is in here, and root's own environment names none of them.
const USERS_DIRS: &str = "run/user";
const MAX_NAMED: usize = 16;

#[derive(Clone)]
pub(crate) struct PortName {
    /// The application's `--file-prefix`, or its process id.
    application: String,
    number: u64,
}

/// The ports of every application that answers.
pub(super) struct Applications {
    ports: Vec<DpdkPort>,
    /// Why each of the other applications did not answer.
    silent: Vec<Problem>,
}

#[derive(Clone)]
pub(super) struct DpdkPort {
    socket: Rc<Socket>,
    /// The application's `--file-prefix`.
    prefix: String,
    pub(super) number: u64,
    name: String,
    /// The PCI function that the port is on. A virtual device has none.
    address: Option<Address>,
}

impl FromStr for PortName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some((application, number)) = text.rsplit_once(':')
            && let Ok(number) = number.parse()
        {
            return Ok(Self { application: application.to_owned(), number });
        }
        Err("it is like rte:0, as DPDK's --file-prefix is `rte` by default")
    }
}

impl Applications {
    pub(super) const HOW_TO_REACH: &str =
        "run as the application's user or root, with its telemetry on and RUNTIME_DIRECTORY as it has it";

    pub(super) fn find(host: &Host) -> Self {
        let mut applications = Self { ports: Vec::new(), silent: Vec::new() };
        for path in sockets(host) {
            match DpdkPort::all_at(host, &path) {
                Ok(ports) => applications.ports.extend(ports),
                // An application that was killed leaves its socket behind.
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) => {}
                Err(error) => applications.silent.push(explain(&path, &error)),
            }
        }
        applications
    }

    /// The ports on a device. `pid` is the application that the user has named, if any.
    pub(super) fn on(&self, device: &Device, pid: Option<u32>) -> Result<Vec<DpdkPort>, Problem> {
        // A representor stands for another function, and its packets are counted there.
        let is_on_device = |port: &&DpdkPort| {
            port.address.is_some() && port.address == device.function.address && !port.name.contains("representor")
        };
        let ports = self.ports.iter().filter(is_on_device).max_set_by_key(|port| pid.is_some() && port.pid() == pid);
        match (&ports[..], self.silent.first()) {
            ([], Some(problem)) => Err(problem.clone()),
            ([first, others @ ..], _) if others.iter().any(|other| !Rc::ptr_eq(&first.socket, &other.socket)) => {
                Err(ambiguous("several DPDK applications have a port on it", &ports))
            }
            _ => Ok(ports.into_iter().cloned().collect()),
        }
    }

    /// The port that the user has named for a device. `pid` is as in [`Applications::on`].
    pub(super) fn named(&self, name: &PortName, device: &Device, pid: Option<u32>) -> Result<DpdkPort, Problem> {
        let PortName { application, number } = name;
        let is_of_application = |port: &&DpdkPort| {
            port.prefix == *application || port.pid().is_some_and(|pid| pid.to_string() == *application)
        };
        let named: Vec<&DpdkPort> =
            self.ports.iter().filter(is_of_application).filter(|port| port.number == *number).collect();
        // A bond of a card's ports is named after the card's first function.
        let is_elsewhere = |port: &DpdkPort| match port.address.zip(device.function.address) {
            Some((own, asked)) if port.name.contains("bond") => !own.is_beside(asked),
            Some((own, asked)) => own != asked,
            None => false,
        };
        let rank = |port: &&DpdkPort| (port.address == device.function.address, pid.is_some() && port.pid() == pid);
        let fitting = named.iter().copied().filter(|port| !is_elsewhere(port)).max_set_by_key(rank);
        let title = format!("{application:.64}:{number}");
        match (&fitting[..], self.silent.first(), named.first()) {
            ([port], ..) => Ok((*port).clone()),
            ([_, _, ..], ..) => Err(ambiguous(&format!("several DPDK applications have a port {title}"), &fitting)),
            ([], Some(problem), _) => Err(problem.clone()),
            ([], None, Some(port)) => {
                Err(Problem::new(format!("{title} is {:.64}, and not {}", port.name, device.function.title()))
                    .fix("leave out --dpdk, or ask about that device"))
            }
            ([], None, None) => {
                let known = self.ports.iter().take(MAX_NAMED).map(DpdkPort::title).join(", ");
                let fix = if known.is_empty() { Self::HOW_TO_REACH.to_owned() } else { format!("use {known}") };
                let reason =
                    format!("no DPDK application with the file prefix `{application:.64}` has a port {number}");
                Err(Problem::new(reason).fix(fix))
            }
        }
    }
}

fn ambiguous(reason: &str, ports: &[&DpdkPort]) -> Problem {
    let choice = |port: &&DpdkPort| Some(format!("--dpdk {}:{} ({:.64})", port.pid()?, port.number, port.name));
    let choices: Vec<String> = ports.iter().take(MAX_NAMED).filter_map(choice).collect();
    Problem::new(reason).fix(format!("name the application by its process id: {}", choices.join(" or ")))
}

/// Why a socket that is listening gave no ports. DPDK closes a connection past its limit without a word.
fn explain(path: &Path, error: &io::Error) -> Problem {
    let path = path.display();
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Problem::new(format!(
            "the DPDK application at {path} hung up, as its telemetry does at its limit of 10 clients"
        ))
        .fix("close another client, such as dpdk-telemetry.py or an exporter; `ss -xp` lists them"),
        _ => Problem::new(format!("the DPDK application at {path}: {error}")).fix(Applications::HOW_TO_REACH),
    }
}

fn sockets(host: &Host) -> BTreeSet<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let own: Vec<PathBuf> = match variable("RUNTIME_DIRECTORY") {
        Some(dir) => vec![dir],
        None => {
            ["/var/run", "/run", "/tmp"].map(PathBuf::from).into_iter().chain(variable("XDG_RUNTIME_DIR")).collect()
        }
    };
    let own = own.iter().map(|base| host.root().join(base.strip_prefix("/").unwrap_or(base)));
    // Our own sessions have no ports.
    let is_ours = |path: &Path| path.parent().is_some_and(|dir| file_name(dir).starts_with("pmuscope-"));
    let mut sockets = BTreeSet::new();
    for base in own.chain(entries(&host.root().join(USERS_DIRS))).filter_map(|base| base.canonicalize().ok()) {
        let found = glob(&base, SOCKETS).into_iter().filter(|path| !is_ours(path));
        // A user's link must not lead root to some other socket.
        sockets.extend(found.filter_map(|path| path.canonicalize().ok()).filter(|path| path.starts_with(&base)));
    }
    sockets
}

/// The function that a port's name gives away. Most names are the address. idpf, cpfl, cxgbe and nfp add to it, as in
/// `idpf_0000:af:00.0_vport_0`, and mlx4 has its InfiniBand device instead, as in `mlx4_0 port 1`.
fn address_in(host: &Host, name: &str) -> Option<Address> {
    if let Some(address) = name.split(['_', ' ']).find_map(|part| part.parse().ok()) {
        return Some(address);
    }
    let (infiniband, _) = name.split_once(" port ")?;
    let has_it = |dir: &PathBuf| entries(&dir.join("infiniband")).iter().any(|own| file_name(own) == infiniband);
    let function = entries(&host.root().join("sys/bus/pci/devices")).into_iter().find(has_it);
    let function = function
        .or_else(|| host.root().join("sys/class/infiniband").join(infiniband).join("device").canonicalize().ok());
    file_name(&function?).parse().ok()
}

impl DpdkPort {
    fn all_at(host: &Host, path: &Path) -> io::Result<Vec<Self>> {
        let socket = Rc::new(Socket::connect(path, None)?);
        let prefix = file_name(path.parent().unwrap_or(path));
        let port = |number: u64| {
            let info = socket.exchange(&format!("/ethdev/info,{number}")).unwrap_or_default();
            let name = info["name"].as_str().unwrap_or_default().to_owned();
            Self { socket: Rc::clone(&socket), prefix: prefix.clone(), number, address: address_in(host, &name), name }
        };
        // An application without ethdev does not know the command, and has no ports.
        let list = socket.exchange("/ethdev/list").unwrap_or_default();
        Ok(list.as_array().into_iter().flatten().filter_map(|number| number.as_u64()).map(port).collect())
    }

    /// The port's name as `--dpdk` takes it.
    pub(super) fn title(&self) -> String {
        format!("{}:{}", self.prefix, self.number)
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.socket.pid()
    }

    pub(super) fn xstats(&self) -> io::Result<Statistics> {
        let reply = self.socket.exchange(&format!("/ethdev/xstats,{}", self.number))?;
        let values = reply.as_object().into_iter().flatten();
        Ok(values.filter_map(|(name, value)| Some((name.clone(), value.as_u64()?))).collect())
    }

    pub(super) fn mbps(&self) -> Option<u32> {
        let speed = self.socket.exchange(&format!("/ethdev/link_status,{}", self.number)).ok()?["speed"].as_u64()?;
        speed.try_into().ok().filter(|speed| (1..u32::MAX).contains(speed))
    }
}
