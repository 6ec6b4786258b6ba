//! Sessions. A handle is a number that is never used again, so one that has been closed is an error and no crash.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use pmuscope::plugin::{HostSession, Lasts, Opener, Workers};
use pmuscope::{Options, flags};
use pmuscope_events::Problem;

use crate::boundary::{Failure, Out, Text, give_text, guarded, null, place_for};
use crate::hooks::{self, Plugin};
use crate::locks::lock;

/// What C takes for a `struct pmuscope_session *`. NULL is 0.
pub(crate) type Handle = usize;

/// `PMUSCOPE_REPLY_SIZE`.
const REPLY_SIZE: usize = 16_385;

const CLOSED: Failure = Failure::fixed(libc::EBADF, c"the session has been closed");

struct Sessions {
    open: BTreeMap<Handle, Arc<HostSession>>,
    /// The plug-ins that have attached. Every open joins their session, and only they close it.
    attached: Vec<Attachment>,
    /// The session that `rte_pmu_trace_read` has opened for want of another, or 0 if that has failed.
    implicit: Option<Handle>,
}

struct Attachment {
    plugin: &'static Plugin,
    handle: Handle,
    has_detached: bool,
}

static SESSIONS: Mutex<Sessions> = Mutex::new(Sessions { open: BTreeMap::new(), attached: Vec::new(), implicit: None });

/// Grows whenever a session is opened, shared or closed, and whenever a probe that guests may borrow is opened or closed.
pub(crate) static CHANGES: AtomicU64 = AtomicU64::new(0);

impl Sessions {
    fn add(&mut self, options: Options, opener: Opener) -> Result<Handle, Failure> {
        let session = HostSession::open(options, opener)?;
        let handle = CHANGES.fetch_add(1, Relaxed) as Handle + 1;
        self.open.insert(handle, session.into());
        Ok(handle)
    }

    fn first(&self) -> Option<Handle> {
        self.open.iter().find(|(_, session)| session.is_own()).map(|(handle, _)| *handle)
    }

    /// The plug-ins that have attached in this process, and not in one that it was forked from.
    fn own_plugins(&self) -> impl Iterator<Item = &Attachment> {
        self.attached.iter().filter(|attachment| self.open[&attachment.handle].is_own())
    }
}

pub(crate) fn find(handle: Handle) -> Result<Arc<HostSession>, Failure> {
    if handle == 0 {
        return Err(null("the session"));
    }
    lock(&SESSIONS).open.get(&handle).cloned().ok_or(CLOSED)
}

/// Runs a call on a session's workers, and returns 0 or a negative errno. A forked child is refused.
pub(crate) fn on_workers(handle: Handle, call: impl FnOnce(&Workers) -> Result<(), Failure>) -> c_int {
    guarded(|| call(find(handle)?.workers()?).map(|()| 0))
}

pub(crate) fn plugins(handle: Handle) -> Vec<&'static Plugin> {
    let sessions = lock(&SESSIONS);
    sessions.own_plugins().filter(|it| it.handle == handle).map(|attachment| attachment.plugin).collect()
}

/// The plug-in at an address, and the session to which it last attached.
pub(crate) fn of_plugin(plugin: *const Plugin) -> Result<(&'static Plugin, Handle), Failure> {
    match lock(&SESSIONS).attached.iter().rfind(|attachment| ptr::eq(attachment.plugin, plugin)) {
        Some(attachment) => Ok((attachment.plugin, attachment.handle)),
        None => Err(Failure::fixed(libc::EINVAL, c"the plug-in has not attached")),
    }
}

/// Attaches a plug-in to the process's first session, or else to a new one. `typed` is the options as text.
pub(crate) fn attach(plugin: &'static Plugin, options: Options, typed: &str) -> Result<Handle, Failure> {
    let mut sessions = lock(&SESSIONS);
    if sessions.own_plugins().any(|other| other.plugin.name.get() == plugin.name.get()) {
        let name = plugin.name.to_str("the plug-in's name")?;
        let problem = Problem::new(format!("another copy of the plug-in `{name}` has attached"));
        return Err(Failure::new(libc::EBUSY, problem));
    }
    if sessions.own_plugins().next().is_some() && sessions.own_plugins().all(|other| other.has_detached) {
        return Err(CLOSED);
    }
    let (handle, unused) = match sessions.first() {
        Some(first) => (first, options),
        None => (sessions.add(options, Opener::Plugin)?, Options::default()),
    };
    sessions.attached.push(Attachment { plugin, handle, has_detached: false });
    CHANGES.fetch_add(1, Relaxed);
    drop(sessions);
    find(handle)?.watch();
    join(handle, &unused, typed)
}

/// Detaches a plug-in, and says whether it was the last of this process.
pub(crate) fn detach(plugin: *const Plugin) -> bool {
    let mut sessions = lock(&SESSIONS);
    for attachment in &mut sessions.attached {
        attachment.has_detached |= ptr::eq(attachment.plugin, plugin);
    }
    sessions.own_plugins().all(|attachment| attachment.has_detached)
}

/// Gives the handle of a session that is open already. If the caller has options for it, they get a note.
fn join(handle: Handle, options: &Options, typed: &str) -> Result<Handle, Failure> {
    if *options != Options::default() {
        let unused = Problem::new(format!("`{typed:.200}` has no effect: the shared session was open already"))
            .fix("open it before a plug-in attaches, or give these options to `pmuscope run`");
        hooks::say(&plugins(handle), &unused.one_line());
        find(handle)?.workers()?.add_note(Lasts::Session, unused);
    }
    Ok(handle)
}

/// The application's first session. Without one, it opens one if the environment has options for it.
pub(crate) fn first_or_implicit(has_added_events: bool) -> Result<Option<Handle>, Failure> {
    let mut sessions = lock(&SESSIONS);
    if sessions.first().is_none() && sessions.implicit.is_none() && flags::are_in_environment() {
        // A failure is not tried again.
        sessions.implicit = Some(0);
        // The added events have counters of their own, so the session leaves the PMU to them, unless a plug-in is
        // about to take it over.
        let needs_counters = !has_added_events || flags::is_under_run();
        let options = if needs_counters { Options::default() } else { "--events ticks".parse()? };
        sessions.implicit = Some(sessions.add(options, Opener::Plugin)?);
    }
    Ok(sessions.first())
}

/// Closes the session that `rte_pmu_trace_read` has opened, which saves its trace. A later call may open another.
pub(crate) fn close_implicit() {
    let implicit = lock(&SESSIONS).implicit.take();
    if let Some(handle @ 1..) = implicit {
        pmuscope_session_close(handle);
    }
}

pub(crate) fn close(session: &HostSession) -> Result<c_int, Failure> {
    session.close().map(|_| 0).map_err(|error| Failure::new(libc::EIO, error))
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_session_open(typed: Text<'_>, out: Out<'_, Handle>) -> c_int {
    guarded(|| {
        let (out, typed) = (place_for(out)?, typed.or_empty("the string of options")?);
        let (options, mut sessions) = (typed.parse::<Options>()?, lock(&SESSIONS));
        let shared = sessions.own_plugins().next().map(|attachment| attachment.handle);
        *out = match shared {
            Some(shared) => {
                drop(sessions);
                join(shared, &options, typed)?
            }
            None => sessions.add(options, Opener::Application)?,
        };
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_session_close(handle: Handle) -> c_int {
    guarded(|| {
        let session = find(handle)?;
        let mut sessions = lock(&SESSIONS);
        if sessions.attached.iter().any(|attachment| attachment.handle == handle) {
            return Ok(0);
        }
        sessions.open.remove(&handle);
        CHANGES.fetch_add(1, Relaxed);
        drop(sessions);
        close(&session)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_node(handle: Handle, name: Text<'_>) -> c_int {
    guarded(|| Ok(find(handle)?.node_id(name.to_str("the node name")?)? as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_snapshot_json(handle: Handle, out: Out<'_, *mut c_char>) -> c_int {
    guarded(|| give_text(place_for(out)?, find(handle)?.snapshot().to_json()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_telemetry(handle: Handle, request: Text<'_>, out: *mut c_char, size: usize) -> c_int {
    guarded(|| {
        let (Some(request), false) = (request.get(), out.is_null()) else {
            return Err(null("the request or the place for its reply"));
        };
        // Finding this out afterwards would lose the reply to a command that has been carried out.
        if size < REPLY_SIZE {
            return Err(Failure::fixed(libc::ERANGE, c"a reply needs PMUSCOPE_REPLY_SIZE bytes"));
        }
        let reply = find(handle)?.answer(request.to_bytes());
        let length = reply.len().min(size - 1);
        // SAFETY: the header asks for `size` bytes at `out`, and the reply and its NUL take no more.
        unsafe {
            out.copy_from_nonoverlapping(reply.as_ptr().cast(), length);
            out.add(length).write(0);
        }
        Ok(length as c_int)
    })
}
