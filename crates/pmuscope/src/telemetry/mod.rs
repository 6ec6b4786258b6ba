//! DPDK's telemetry protocol, version 2: from a request to its reply. `docs/telemetry.md` describes the commands.

mod dict;
mod page;
mod replies;

use pmuscope_events::Problem;
use pmuscope_segment::{Contents, Process};
use pmuscope_snapshot::json;
use pmuscope_trace::Portion;

use self::TelemetryAction::{Greet, Help, List, Read, SaveTrace, Steer};
pub(crate) use self::page::MAX_REPLY_BYTES;
use self::page::{Reply, ReplyPage};
pub use self::replies::plain_counts;
use crate::steering::{Steered, SteeringCommand, Workers};

pub(crate) const MAX_REQUEST_BYTES: usize = 1023;
/// DPDK's longest command. A longer one is cut to this in its reply.
const MAX_COMMAND_BYTES: usize = 56;

enum TelemetryAction {
    List,
    Help,
    Greet,
    Read(fn(&Contents<'_>, &mut ReplyPage<'_, '_>) -> Reply),
    Steer(SteeringCommand),
    SaveTrace,
}

/// In the order of their names, as DPDK lists them.
const COMMANDS: [(&str, &str, TelemetryAction); 12] = [
    ("/", "Lists the commands. No parameters", List),
    ("/help", "Describes a command. Parameters: string command", Help),
    ("/info", "Repeats the greeting. No parameters", Greet),
    ("/pmu/bundles", "The built-in bundles. Parameters: optional cursor", Read(replies::bundles)),
    ("/pmu/info", "The session, its labels and its notes. Parameters: optional cursor", Read(replies::info)),
    ("/pmu/nodes", "The names of the nodes. Parameters: optional cursor", Read(replies::nodes)),
    ("/pmu/reset", "Starts the totals again from zero. No parameters", Steer(SteeringCommand::Reset)),
    (
        "/pmu/start",
        "Counts from zero. Parameters: optional options, as for `pmuscope start`",
        Steer(SteeringCommand::Start),
    ),
    ("/pmu/stats", "A row for each node of each thread. Parameters: optional cursor", Read(replies::stats)),
    ("/pmu/stop", "Stops counting, and frees the counters. No parameters", Steer(SteeringCommand::Stop)),
    ("/pmu/threads", "A row for each thread. Parameters: optional cursor", Read(replies::threads)),
    ("/pmu/trace_save", "Adds what is new to the trace. No parameters", SaveTrace),
];

/// Carries out a request, puts its reply in `reply`, and says whether it has steered the session.
pub(crate) fn answer(workers: &Workers, request: &[u8], reply: &mut String) -> bool {
    let text = String::from_utf8_lossy(request);
    let (name, parameters) = text.trim().split_once(',').unwrap_or((text.trim(), ""));
    let action = COMMANDS.iter().find(|(known, ..)| *known == name).map(|(.., action)| action);

    reply.clear();
    reply.push('{');
    reply.push_str(&json(&name[..name.floor_char_boundary(MAX_COMMAND_BYTES)]));
    reply.push(':');
    let start = reply.len();
    let result = match action {
        _ if request.len() > MAX_REQUEST_BYTES => {
            Err(Problem::new(format!("the request is longer than the limit of {MAX_REQUEST_BYTES} bytes")))
        }
        Some(_) if str::from_utf8(request).is_err() => Err(Problem::new("the request is not UTF-8 text")),
        Some(action) => perform(workers, action, parameters.trim(), reply),
        None => {
            reply.push_str("null");
            Ok(())
        }
    };
    if let Err(mut problem) = result {
        // The problem may quote a line of a bundle, of any length.
        for text in [&mut problem.reason, &mut problem.fix] {
            text.truncate(text.floor_char_boundary(MAX_REPLY_BYTES / 16));
        }
        reply.truncate(start);
        dict::write(reply, |reply| reply.problem("error", &problem));
    }
    reply.push('}');
    matches!(action, Some(Steer(_))) && workers.owner.is_current()
}

/// The names of the `/pmu/` commands, and the help for each.
pub fn commands() -> impl Iterator<Item = (&'static str, &'static str)> {
    COMMANDS.iter().filter(|(name, ..)| name.starts_with("/pmu/")).map(|(name, help, _)| (*name, *help))
}

fn perform(workers: &Workers, action: &TelemetryAction, parameters: &str, reply: &mut String) -> Reply {
    let help = |name: &str| COMMANDS.iter().find(|(known, ..)| *known == name).map(|(_, help, _)| *help);
    match action {
        List => reply.push_str(&json(&COMMANDS.map(|(name, ..)| name))),
        Greet => greet(reply),
        Help => match help(if parameters.is_empty() { "/help" } else { parameters }) {
            Some(help) if parameters.is_empty() => reply.push_str(&json(help)),
            Some(help) => dict::write(reply, |reply| reply.put(parameters, help)),
            None => reply.push_str("null"),
        },
        Read(read) => {
            let start = reply.len();
            workers.segment.read(&Process::own(), |contents| {
                let epoch = contents.description.epoch;
                reply.truncate(start);
                dict::write(reply, |reply| {
                    reply.put("epoch", epoch);
                    reply.put("seconds", contents.seconds);
                    read(contents, &mut ReplyPage::new(reply, parameters, epoch)?)
                })
            })?;
        }
        Steer(_) | SaveTrace if !workers.owner.is_current() => {
            return Err(Problem::new("this is a forked child, which cannot steer its parent's session"));
        }
        Steer(command) => {
            let Steered { epoch, is_counting, threads, pending } = workers.steer(*command, parameters)?;
            dict::write(reply, |reply| {
                reply.put("epoch", epoch);
                reply.put("counting", is_counting);
                reply.put("threads", threads);
                reply.put("pending", pending);
            });
        }
        SaveTrace if !parameters.is_empty() => {
            return Err(Problem::new("this command takes no parameters"));
        }
        SaveTrace => {
            let drained = workers.save_trace(Portion::Written)?;
            let total = workers.trace_total();
            dict::write(reply, |reply| {
                reply.put("dir", drained.dir.unwrap_or_default().to_string_lossy());
                reply.put("records", drained.counts.records);
                reply.put("lost", drained.counts.lost);
                reply.put("dropped", total.dropped);
                reply.put("dropped_files", total.dropped_files);
            });
        }
    }
    Ok(())
}

/// Writes what a new client is sent.
pub(crate) fn greet(reply: &mut String) {
    dict::write(reply, |greeting| {
        greeting.put("version", concat!("pmuscope ", env!("CARGO_PKG_VERSION")));
        greeting.put("pid", std::process::id());
        greeting.put("max_output_len", MAX_REPLY_BYTES);
    });
}
