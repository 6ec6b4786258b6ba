//! The ports of DPDK applications, through their telemetry sockets.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::FromStr;

use pmuscope_events::{Host, Problem};
use pmuscope_pcie::{Address, Statistics};

use crate::socket::Socket;

const SOCKET: &str = "dpdk_telemetry.v2";

/// A port as a user names it.
#[derive(Clone)]
pub(crate) struct PortName {
    prefix: String,
    number: u64,
}

pub(super) struct Port {
    socket: Rc<Socket>,
    /// The application's `--file-prefix`.
    pub(super) prefix: String,
    pub(super) number: u64,
    /// `None` for a virtual device.
    pub(super) address: Option<Address>,
}

impl FromStr for PortName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name =
            |(prefix, number): (&str, &str)| Some(Self { prefix: prefix.to_owned(), number: number.parse().ok()? });
        text.rsplit_once(':').and_then(name).ok_or("it is like rte:0, as DPDK's --file-prefix is `rte` by default")
    }
}

impl Port {
    /// Those of every application that answers.
    pub(super) fn all(host: &Host) -> Vec<Self> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        let usual =
            || ["/var/run".into()].into_iter().chain(variable("XDG_RUNTIME_DIR")).chain(["/tmp".into()]).collect();
        let bases: Vec<PathBuf> = variable("RUNTIME_DIRECTORY").map_or_else(usual, |dir| vec![dir]);
        let inside = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let dirs = bases
            .iter()
            .flat_map(|base| inside(&host.root().join(base.strip_prefix("/").unwrap_or(base)).join("dpdk")));
        // Our own sessions have no ports.
        let dirs = dirs.filter(|dir| !name(dir).starts_with("pmuscope-"));
        let sockets = dirs.flat_map(|dir| inside(&dir)).filter(|path| name(path).starts_with(SOCKET));
        sockets.flat_map(|path| Self::at(&path, name(path.parent().unwrap_or(&path))).unwrap_or_default()).collect()
    }

    fn at(path: &Path, prefix: String) -> io::Result<Vec<Self>> {
        let socket = Rc::new(Socket::connect(path, None)?);
        let port = |number: u64| {
            let info = socket.exchange(&format!("/ethdev/info,{number}")).unwrap_or_default();
            let address = info["name"].as_str().and_then(|name| name.parse().ok());
            Self { socket: Rc::clone(&socket), prefix: prefix.clone(), number, address }
        };
        Ok(socket
            .exchange("/ethdev/list")?
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|n| n.as_u64())
            .map(port)
            .collect())
    }

    pub(super) fn named<'a>(ports: &'a [Self], PortName { prefix, number }: &PortName) -> Result<&'a Self, Problem> {
        ports.iter().find(|port| port.prefix == *prefix && port.number == *number).ok_or_else(|| {
            let known: Vec<String> =
                ports.iter().take(16).map(|port| format!("{}:{}", port.prefix, port.number)).collect();
            let fix =
                if known.is_empty() { Self::HOW_TO_REACH.to_owned() } else { format!("use {}", known.join(", ")) };
            Problem::new(format!("no DPDK application with the file prefix `{prefix:.64}` has a port {number}"))
                .fix(fix)
        })
    }

    pub(super) const HOW_TO_REACH: &str =
        "run as the application's user or root, with its telemetry on and RUNTIME_DIRECTORY as it has it";

    pub(super) fn pid(&self) -> Option<u32> {
        self.socket.pid()
    }

    pub(super) fn xstats(&self) -> io::Result<Statistics> {
        let reply = self.socket.exchange(&format!("/ethdev/xstats,{}", self.number))?;
        Ok(reply
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(name, value)| Some((name.clone(), value.as_u64()?)))
            .collect())
    }

    pub(super) fn mbps(&self) -> Option<u32> {
        let speed = self.socket.exchange(&format!("/ethdev/link_status,{}", self.number)).ok()?["speed"].as_u64()?;
        speed.try_into().ok().filter(|speed| (1..u32::MAX).contains(speed))
    }
}
