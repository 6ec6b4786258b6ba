//! The requests of `pmuscope profile`, which pass descriptors and so are no telemetry commands.
//!
//! A client that sends [`START`] is the profiler until it hangs up. Each of its further requests is `PROBE TID`, with the
//! sampling event and the log of claims for that worker.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use pmuscope_counter::Held;
use pmuscope_events::Problem;
use pmuscope_segment::ClaimWriter;
use pmuscope_snapshot::json;
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::steering::RunningProfile;

pub(super) const START: &[u8] = b"/pmu/profile";

pub(super) fn another_is_running() -> Problem {
    Problem::new("another profile of it is running").fix("wait for that to end, or leave its functions in `top`")
}

/// Takes the profiler's next request, and returns the reply. `None` if the profiler has hung up.
pub(super) fn serve(socket: &Held, profile: &mut RunningProfile) -> Result<Option<String>, Errno> {
    let (mut request, mut space) = ([0; 64], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))]);
    let (mut ancillary, flags) = (RecvAncillaryBuffer::new(&mut space), RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC);
    let length = recvmsg(socket.get()?, &mut [IoSliceMut::new(&mut request)], &mut ancillary, flags)?.bytes;
    let mut files = Vec::new();
    for message in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = message {
            files.extend(passed);
        }
    }
    if length == 0 {
        return Ok(None);
    }
    Ok(Some(reply(add_worker(&String::from_utf8_lossy(&request[..length]), files, profile))))
}

fn add_worker(request: &str, files: Vec<OwnedFd>, profile: &mut RunningProfile) -> Result<(), Problem> {
    let numbers = request.split_once(' ').and_then(|(probe, tid)| probe.parse().ok().zip(tid.parse().ok()));
    let (Some((probe, tid)), Ok([event, log])) = (numbers, <[OwnedFd; 2]>::try_from(files)) else {
        let problem = Problem::new("the request lacks its numbers, or its two descriptors have not arrived");
        return Err(problem.fix("leave the application two free descriptors for each worker"));
    };
    let claims = ClaimWriter::map(event, log).map_err(|errno| {
        let problem = Problem::new(format!("the application cannot map the samples' ring: {errno}"));
        problem.fix("raise its `ulimit -l`, or the sysctl kernel.perf_event_mlock_kb")
    })?;
    profile.add(probe, tid, claims)
}

/// A reply in the form of the telemetry commands'.
pub(super) fn reply(outcome: Result<(), Problem>) -> String {
    match outcome {
        Ok(()) => r#"{"/pmu/profile":{}}"#.to_owned(),
        Err(Problem { reason, fix, .. }) => {
            format!(r#"{{"/pmu/profile":{{"error":{},"fix":{}}}}}"#, json(&reason), json(&fix))
        }
    }
}
