//! A connection to a socket that speaks DPDK's telemetry protocol.

use std::fs::OpenOptions;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags,
    SocketType,
};
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 16_384;

pub(crate) struct Socket(OwnedFd);

impl Socket {
    /// Connects, if the socket is that user's or no user is given, and waits for the greeting.
    pub(crate) fn connect(path: &Path, owner: Option<u32>) -> io::Result<Self> {
        // Going through the descriptor keeps the file the same, and lifts the limit on a socket path's length.
        let file = OpenOptions::new().read(true).custom_flags(OFlags::PATH.bits().cast_signed()).open(path)?;
        let uid = file.metadata()?.uid();
        if owner.is_some_and(|owner| owner != uid) {
            return Err(io::Error::other("it belongs to another user"));
        }
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        set_socket_timeout(&socket, Timeout::Recv, Some(TIMEOUT))?;
        set_socket_timeout(&socket, Timeout::Send, Some(TIMEOUT))?;
        net::connect(&socket, &SocketAddrUnix::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?)?;
        let socket = Self(socket);
        socket.receive()?;
        Ok(socket)
    }

    /// The process that listens, if it is visible from here.
    pub(crate) fn pid(&self) -> Option<u32> {
        socket_peercred(&self.0).ok()?.pid.as_raw_nonzero().get().try_into().ok()
    }

    pub(crate) fn exchange(&self, request: &str) -> io::Result<Value> {
        net::send(&self.0, request.as_bytes(), SendFlags::NOSIGNAL)?;
        self.receive_value()
    }

    /// As [`Socket::exchange`], for a request that passes two descriptors.
    pub(crate) fn exchange_with(&self, request: &str, files: &[BorrowedFd<'_>; 2]) -> io::Result<Value> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(files));
        net::sendmsg(&self.0, &[IoSlice::new(request.as_bytes())], &mut ancillary, SendFlags::NOSIGNAL)?;
        self.receive_value()
    }

    fn receive_value(&self) -> io::Result<Value> {
        let reply = self.receive()?;
        let value = reply.as_object().and_then(|reply| reply.values().next());
        let value = value.filter(|value| value.is_object() || value.is_array());
        value.cloned().ok_or_else(|| io::Error::other("the application does not know the command"))
    }

    fn receive(&self) -> io::Result<Value> {
        let mut reply = vec![0; MAX_REPLY_BYTES];
        match rustix::io::retry_on_intr(|| net::recv(&self.0, &mut reply[..], RecvFlags::empty())) {
            Ok((0, _)) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the application hung up")),
            Ok((length, _)) => Ok(serde_json::from_slice(&reply[..length])?),
            Err(rustix::io::Errno::AGAIN) => {
                let reason = format!("its control thread did not answer in {} s", TIMEOUT.as_secs());
                Err(io::Error::new(io::ErrorKind::TimedOut, reason))
            }
            Err(errno) => Err(errno.into()),
        }
    }
}
