//! The calls of `pmuscope/plugin.h`.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use pmuscope::Options;
use pmuscope::plugin::{
    self, CProbe, Follower, Lasts, NodeDescription, RawProbe, Rehearsal, Resource, ResourceKind, SteeringCommand,
    Workers,
};
use pmuscope_events::{Problem, printable};
use serde::Deserialize;

use crate::boundary::{Failure, Out, Text, attempt, c_string, give_text, guarded, null, place_for};
use crate::hooks::{self, Plugin};
use crate::listing;
use crate::probe::{self, ProbeUser};
use crate::session::{self, Handle};

/// `PMUSCOPE_PLUGIN_VERSION`.
const VERSION: c_uint = 8;

/// The most characters that are kept of the name of a device or a resource.
const MAX_LABEL: usize = 64;

/// A plug-in's `void *context`, which only its own functions look into.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Context(*mut c_void);

// SAFETY: the library only passes the pointer on, and the header says on which thread.
unsafe impl Send for Context {}

/// `struct pmuscope_count`.
#[repr(C)]
struct CCount {
    thread: *const c_char,
    node: *const c_char,
    name: *const c_char,
    value: u64,
    is_estimate: bool,
}

/// `struct pmuscope_resource`.
#[repr(C)]
struct CResource<'a> {
    kind: c_uint,
    name: Text<'a>,
    device: Text<'a>,
    values: [u64; 2],
    reason: Text<'a>,
    fix: Text<'a>,
}

/// `struct pmuscope_writer`.
#[repr(C)]
struct Writer {
    dict: extern "C" fn(Context, *const c_char) -> Context,
    text: extern "C" fn(Context, *const c_char, *const c_char),
    number: extern "C" fn(Context, *const c_char, u64),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ReplyValue {
    Number(u64),
    Text(String),
    Dict(IndexMap<String, ReplyValue>),
}

/// A plug-in of another version passes other arguments after the first two, so all are raw until that has been checked.
#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_plugin_attach(
    version: c_uint,
    plugin: *const Plugin,
    options: *const Text<'_>,
    out: *mut MaybeUninit<Handle>,
) -> c_int {
    guarded(|| {
        if version != VERSION {
            return Err(Failure::new(libc::ENOEXEC, other_version(version, plugin.cast())));
        }
        // SAFETY: in this version, each pointer is null, or is to a static plug-in and to the place for a session.
        let (plugin, out) = unsafe { (plugin.as_ref(), out.as_mut()) };
        let (out, plugin) = (place_for(out)?, plugin.ok_or_else(|| null("the plug-in"))?);
        plugin.name.to_str("the plug-in's name")?;
        let mut words = Vec::new();
        // SAFETY: the list ends with a null pointer, past which nothing is read.
        while let Some(word) = unsafe { options.wrapping_add(words.len()).as_ref() }.and_then(|word| word.get()) {
            words.push(OsStr::from_bytes(word.to_bytes()));
        }
        *out = session::attach(plugin, Options::from_args(&words)?, &words.join(" ".as_ref()).to_string_lossy())?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_split(
    text: Text<'_>,
    each: Option<extern "C" fn(Context, *const c_char)>,
    context: Context,
) -> c_int {
    guarded(|| {
        let each = each.ok_or_else(|| null("the function"))?;
        for word in plugin::words(text.to_str("the text")?)? {
            each(context, c_string(&word).as_ptr());
        }
        Ok(0)
    })
}

/// Names a plug-in by the file that holds its static object, which is all that every version has in common.
fn other_version(version: c_uint, plugin: *const c_void) -> Problem {
    // SAFETY: zero bytes are a valid `Dl_info`, and dladdr only compares the address. The name lasts while the file is
    // loaded, and its code is making this call.
    let file = unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_found = libc::dladdr(plugin, &raw mut found) != 0 && !found.dli_fname.is_null();
        if is_found { CStr::from_ptr(found.dli_fname).to_string_lossy() } else { "a plug-in".into() }
    };
    Problem::new(format!("{file} was built for version {version} of the plug-in API, and libpmuscope has {VERSION}"))
        .fix("build it again with this library's pmuscope/plugin.h")
}

// The plug-in of release 0.1 imports this name. Without it the loader would end the application before we could refuse.
#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_cell() {}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_detach(plugin: *const Plugin) -> c_int {
    guarded(|| {
        let handle = session::of_plugin(plugin)?.1;
        if !session::detach(plugin) {
            return Ok(0);
        }
        let session = session::find(handle)?;
        let closed = session::close(&session);
        // Nobody may be there to read the last snapshot.
        for loss in session.workers().map(Workers::trace_losses).unwrap_or_default() {
            hooks::say(&session::plugins(handle), &loss.one_line());
        }
        closed
    })
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_is_counting(handle: Handle) -> c_int {
    guarded(|| Ok(session::find(handle)?.workers().is_ok_and(Workers::is_counting).into()))
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_follow(handle: Handle, follow: Option<extern "C" fn(bool)>, milliseconds: u32) -> c_int {
    guarded(|| {
        let period = if milliseconds == 0 { None } else { Some(Duration::from_millis(milliseconds.into())) };
        let (session, follow) = (session::find(handle)?, follow.ok_or_else(|| null("the function"))?);
        if let Ok(workers) = session.workers() {
            workers.add_follower(Follower { follow, period });
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_steer(
    handle: Handle,
    command: c_uint,
    options: Text<'_>,
    done: Option<extern "C" fn(Context, *const c_char)>,
    context: Context,
) -> c_int {
    guarded(|| {
        let command = variant(command, &[SteeringCommand::Start, SteeringCommand::Stop, SteeringCommand::Reset])?;
        let options = options.or_empty("the string of options")?.trim().to_owned();
        session::find(handle)?.steer(command, options, move |outcome| match (done, outcome) {
            (Some(done), Ok(())) => done(context, std::ptr::null()),
            (Some(done), Err(problem)) => done(context, c_string(problem).as_ptr()),
            (None, _) => {}
        })?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_rename(handle: Handle, node: c_uint, name: Text<'_>) -> c_int {
    session::on_workers(handle, |workers| Ok(workers.rename_node(node as usize, name.to_str("the node name")?)?))
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_retire(handle: Handle, node: c_uint) -> c_int {
    session::on_workers(handle, |workers| Ok(workers.retire_node(node as usize)?))
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_set_depth(handle: Handle, node: c_uint, depth: u32) -> c_int {
    session::on_workers(handle, |workers| Ok(workers.set_depth(node as usize, depth)?))
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_describe(handle: Handle, node: c_uint, device: Text<'_>, counts_drops: bool) -> c_int {
    let description = || NodeDescription { device: label(device), counts_drops };
    session::on_workers(handle, |workers| Ok(workers.describe_node(node as usize, description())?))
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_watch(handle: Handle, name: Text<'_>, tid: u32) -> c_int {
    let tid = if tid == 0 { None } else { Some(tid) };
    session::on_workers(handle, |workers| Ok(workers.watch_thread(name.to_str("the thread name")?, tid)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_plugin_set_resources(
    plugin: *const Plugin,
    first: Option<NonNull<CResource<'_>>>,
    count: usize,
) -> c_int {
    guarded(|| {
        let (plugin, handle) = session::of_plugin(plugin)?;
        // SAFETY: the header asks for an array of `count` resources, which lasts for the call.
        let given = first.map_or(&[][..], |first| unsafe { std::slice::from_raw_parts(first.as_ptr(), count) });
        let resources = given.iter().map(CResource::convert).collect::<Result<_, _>>()?;
        session::find(handle)?.workers()?.set_resources(plugin.name.to_str("the plug-in's name")?, resources)?;
        Ok(0)
    })
}

impl CResource<'_> {
    fn convert(&self) -> Result<Resource, Failure> {
        let values = match self.reason.get() {
            Some(_) => Err(Problem::new(self.reason.to_str("the reason")?).fix(self.fix.or_empty("the fix")?).into()),
            None => Ok(self.values),
        };
        let name = label(self.name).ok_or_else(|| null("a resource's name"))?;
        Ok(Resource { kind: variant(self.kind, &ResourceKind::ALL)?, name, device: label(self.device), values })
    }
}

/// A name that the host has chosen, and that may be in any encoding and of any length.
fn label(text: Text<'_>) -> Option<Arc<str>> {
    Some(format!("{:.MAX_LABEL$}", text.get()?.to_string_lossy()).into())
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_note(handle: Handle, lasts: c_uint, reason: Text<'_>, fix: Text<'_>) -> c_int {
    guarded(|| {
        let note = Problem::new(reason.to_str("the reason")?).fix(fix.or_empty("the fix")?);
        let (session, lasts) = (session::find(handle)?, variant(lasts, &[Lasts::Session, Lasts::Epoch])?);
        if let Ok(workers) = session.workers() {
            workers.add_note(lasts, note);
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_check(handle: Handle) -> c_int {
    guarded(|| match session::find(handle)?.whole_snapshot().notes.iter().find(|note| !note.absent.is_empty()) {
        Some(why) => Err(Failure::new(libc::ENODEV, why)),
        None => Ok(0),
    })
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_table(handle: Handle, out: Out<'_, *mut c_char>) -> c_int {
    guarded(|| give_text(place_for(out)?, session::find(handle)?.snapshot()))
}

/// Reading the bundles takes more stack than a host's command may have, so a thread of its own does that.
#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_list(what: c_uint, out: Out<'_, *mut c_char>) -> c_int {
    guarded(|| {
        let (out, list) = (place_for(out)?, variant::<fn() -> String>(what, &[listing::bundles, listing::sources])?);
        let text = std::thread::Builder::new().spawn(list).ok().and_then(|listing| listing.join().ok());
        give_text(out, text.ok_or(Failure::fixed(libc::EAGAIN, c"cannot run a thread to make the list"))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_counts(
    handle: Handle,
    each: Option<extern "C" fn(Context, &CCount)>,
    context: Context,
) -> c_int {
    guarded(|| {
        let each = each.ok_or_else(|| null("the function"))?;
        for row in session::find(handle)?.whole_snapshot().nodes() {
            let [thread, node] = [row.subject.thread_name().unwrap_or_default(), row.node()].map(c_string);
            let give = |name: &str, value: u64, is_estimate: bool| {
                let name = c_string(name);
                let [thread, node, name] = [&thread, &node, &name].map(|text| text.as_ptr());
                each(context, &CCount { thread, node, name, value, is_estimate });
            };
            for (name, count) in plugin::plain_counts(row) {
                give(name, count, false);
            }
            for (prefix, counts) in [("", Some(&row.counts)), ("idle_", row.idle.as_deref())] {
                for (event, value) in counts.iter().flat_map(|counts| counts.events.iter()) {
                    if let Some(count) = value.get() {
                        give(&format!("{prefix}{event}"), count.whole(), !value.is_exact());
                    }
                }
            }
        }
        Ok(0)
    })
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_commands(each: Option<extern "C" fn(*const c_char, *const c_char)>) {
    let Some(each) = each else { return };
    for (name, help) in plugin::commands() {
        each(c_string(name).as_ptr(), c_string(help).as_ptr());
    }
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_answer(
    handle: Handle,
    request: Text<'_>,
    writer: Option<&Writer>,
    dict: Context,
) -> c_int {
    guarded(|| {
        let (request, writer) = request.get().zip(writer).ok_or_else(|| null("the request or the writer"))?;
        let reply = session::find(handle)?.answer(request.to_bytes());
        let reply: IndexMap<String, IndexMap<String, ReplyValue>> =
            serde_json::from_str(&reply).map_err(|_| Failure::new(libc::EINVAL, "there is no such command"))?;
        for entries in reply.values() {
            writer.write(dict, entries);
        }
        Ok(0)
    })
}

impl Writer {
    fn write(&self, dict: Context, entries: &IndexMap<String, ReplyValue>) {
        for (key, entry) in entries {
            let key = c_string(key);
            match entry {
                ReplyValue::Number(number) => (self.number)(dict, key.as_ptr(), *number),
                ReplyValue::Text(text) => (self.text)(dict, key.as_ptr(), c_string(text).as_ptr()),
                ReplyValue::Dict(inner) => self.write((self.dict)(dict, key.as_ptr()), inner),
            }
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_trace_matches(regex: Text<'_>, name: Text<'_>) -> bool {
    attempt(|| Ok(plugin::trace_matches(regex.to_str("the pattern")?, name.to_str("the name")?))) == Ok(true)
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_trace_dir(handle: Handle, out: Out<'_, *mut c_char>) -> c_int {
    guarded(|| {
        let out = place_for(out)?;
        let dir = session::find(handle)?.workers().ok().and_then(Workers::trace_dir);
        give_text(out, printable(&dir.ok_or(Failure::fixed(libc::ENOENT, c"nothing is traced"))?.to_string_lossy()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_probe_open(
    plugin: *const Plugin,
    name: Text<'_>,
    rehearse: Option<Rehearsal>,
) -> RawProbe {
    attempt(|| {
        let (plugin, handle) = session::of_plugin(plugin)?;
        let owner = if plugin.opening.is_some() { ProbeUser::Guest } else { ProbeUser::Plugin };
        probe::open(handle, name, rehearse.ok_or_else(|| null("the rehearsal"))?, owner)
    })
    .unwrap_or(RawProbe::NULL)
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_plugin_borrow(plugin: *const Plugin) -> RawProbe {
    attempt(|| session::of_plugin(plugin).map(|(plugin, handle)| probe::lend(handle, plugin))).unwrap_or(RawProbe::NULL)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_plugin_next_burst(probe: CProbe<'_>, node: u32, packets: u32, is_idle: bool) {
    // SAFETY: the header asks for the calling thread's own probe, and a node that the session has given out.
    unsafe { probe.lap_and_begin(node, packets, is_idle) }
}

/// Converts a value of one of the header's enums, whose `variants` are in its order.
fn variant<T: Copy>(value: c_uint, variants: &[T]) -> Result<T, Failure> {
    variants.get(value as usize).copied().ok_or(Failure::fixed(libc::EINVAL, c"the enum has no such value"))
}
