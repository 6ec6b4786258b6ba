//! Talking to an application's control thread, through its telemetry socket.

use std::fs::OpenOptions;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use pmuscope_events::Problem;
use pmuscope_record::{App, State};
use rustix::fs::OFlags;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use serde_json::Value;

use crate::options::BadUsage;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 16_384;

pub(crate) struct Client(OwnedFd);

impl Client {
    /// Connects to this very session: in another container the same path may lead to another.
    pub(crate) fn connect(app: &App) -> Result<Self, Problem> {
        let session = &app.description;
        let cannot = |problem: Problem| problem.context(format!("cannot steer {}", session.app));
        match app.state() {
            State::Running => {}
            State::Frozen => return Err(cannot(Problem::new("it is frozen").fix("resume it first"))),
            ended => return Err(cannot(Problem::new(format!("it has {}", ended.name())))),
        }
        let control = session.control.as_ref().ok_or_else(|| {
            cannot(Problem::new("it has no control thread").fix("the notes in `pmuscope show` say why"))
        })?;

        let path = Path::new(&control.socket);
        let in_its_root = app.pid_here().map(|pid| PathBuf::from(format!("/proc/{pid}/root{}", control.socket)));
        let beside_segment = path.file_name().map(|name| app.path.with_file_name(name));
        let mut first_error = None;
        for path in in_its_root.into_iter().chain([path.to_owned()]).chain(beside_segment) {
            match Self::at(&path, app) {
                Ok(client) => return Ok(client),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                    return Err(cannot(Problem::new(error.to_string())));
                }
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        let error = first_error.unwrap_or_else(|| io::ErrorKind::NotFound.into());
        let fix = match error.kind() {
            io::ErrorKind::PermissionDenied => format!("run as its user ({}) or as root", app.uid),
            _ => "run in its container or on the host; if its socket was removed, restart it".to_owned(),
        };
        Err(cannot(Problem::new(format!("{}: {error}", control.socket)).fix(fix)))
    }

    /// The value of a request's reply. One that has `error` is the user's mistake.
    pub(crate) fn ask(&self, request: &str) -> Result<Value> {
        let reply = self.exchange(request).map_err(|error| Problem::new(format!("{request:.64}: {error}")))?;
        let text = |key: &str| {
            let parts = (2..).map_while(|part| reply[format!("{key}_{part}")].as_str());
            Some(reply[key].as_str()?.to_owned() + &parts.collect::<String>())
        };
        match text("error") {
            Some(reason) => Err(BadUsage(Problem::new(reason).fix(text("fix").unwrap_or_default())).into()),
            None => Ok(reply),
        }
    }

    fn at(path: &Path, app: &App) -> io::Result<Self> {
        // The segment's owner wrote the path, so it is followed only to a socket of that user's. Going through the
        // descriptor also lifts the limit on a socket path's length.
        let file = OpenOptions::new().read(true).custom_flags(OFlags::PATH.bits().cast_signed()).open(path)?;
        if file.metadata()?.uid() != app.uid {
            return Err(io::Error::other("it belongs to another user"));
        }
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        [Timeout::Recv, Timeout::Send]
            .into_iter()
            .try_for_each(|way| set_socket_timeout(&socket, way, Some(TIMEOUT)))?;
        net::connect(&socket, &SocketAddrUnix::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?)?;
        let client = Self(socket);
        client.receive()?;
        let is_it = client.exchange("/pmu/info")?["session"] == *app.description.session;
        if is_it { Ok(client) } else { Err(io::Error::other("another session listens there")) }
    }

    fn exchange(&self, request: &str) -> io::Result<Value> {
        net::send(&self.0, request.as_bytes(), SendFlags::NOSIGNAL)?;
        let reply = self.receive()?;
        let value = reply.as_object().and_then(|reply| reply.values().next()).filter(|value| value.is_object());
        value.cloned().ok_or_else(|| io::Error::other("the application does not know the command"))
    }

    fn receive(&self) -> io::Result<Value> {
        let mut reply = vec![0; MAX_REPLY_BYTES];
        match rustix::io::retry_on_intr(|| net::recv(&self.0, &mut reply[..], RecvFlags::empty())) {
            Ok((0, _)) => Err(io::Error::other("the application hung up")),
            Ok((length, _)) => Ok(serde_json::from_slice(&reply[..length])?),
            Err(rustix::io::Errno::AGAIN) => {
                let seconds = TIMEOUT.as_secs();
                Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("its control thread did not answer in {seconds} s"),
                ))
            }
            Err(errno) => Err(errno.into()),
        }
    }
}
