//! A trace's `metadata`: CTF 1.8's description of the streams, to which each class of record is added before its first.
//!
//! Every class has a comment that says the same in JSON, which is what our own reader goes by.

use std::collections::HashSet;
use std::fmt::Write;

use pmuscope_events::Problem;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const FORMAT_LINE: &str = "    pmuscope_format = ";
const COMMENT: (&str, &str) = ("/* pmuscope ", " */");

/// One class of record. After the id and the time, a record has a 64-bit number for each of its kind's fields, then one
/// for each counter, and then its text if it has one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Class {
    /// What its records are.
    pub kind: Kind,
    /// The node, the mark or the counter.
    pub name: String,
    /// The keys of the events that it has a count of.
    pub counters: Vec<String>,
}

/// What a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A lap or a scope.
    Call,
    /// A node's part in a run of idle polls.
    Idle,
    /// A mark.
    Mark,
    /// A counter's value.
    Read,
    /// A counter that had none.
    ReadAbsent,
    /// A burst that took too long. The class is that of its slowest node.
    Trigger,
}

impl Kind {
    /// The names of its numbers, and of its text, which is the class's name.
    pub fn fields(self) -> (&'static [&'static str], Option<&'static str>) {
        match self {
            Self::Call => (&["packets", "burst", "elapsed_ns", "own_ns"], None),
            Self::Idle => (&["idle_polls", "elapsed_ns"], None),
            Self::Mark => (&["value"], None),
            Self::Read => (&["index", "value"], Some("counter")),
            Self::ReadAbsent => (&["index"], Some("absent_counter")),
            Self::Trigger => (&["burst", "elapsed_ns", "node_ns"], Some("node")),
        }
    }
}

impl Class {
    /// The tracepoint's name.
    pub fn tracepoint(&self) -> String {
        match self.kind {
            Kind::Call | Kind::Idle => format!("node.{}", self.name),
            Kind::Mark => format!("mark.{}", self.name),
            Kind::Read | Kind::ReadAbsent => "lib.pmu.read".into(),
            Kind::Trigger => "trigger".into(),
        }
    }

    /// Ids count from 0, in the order of the file.
    pub(super) fn declaration(&self, id: usize) -> String {
        let ((numbers, text), mut fields) = (self.kind.fields(), String::new());
        let mut used: HashSet<String> = HashSet::new();
        for key in numbers.iter().copied().chain(self.counters.iter().map(String::as_str)) {
            let mut name = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            while !used.insert(name.clone()) {
                name.push('_');
            }
            // Readers drop the underscore, which keeps a name from being a keyword.
            let _ = write!(fields, " uint64_t _{name};");
        }
        fields.extend(text.map(|name| format!(" string _{name};")));
        let (json, name) = (crate::json(self).replace('/', "\\u002f"), quoted(&self.tracepoint()));
        let (open, close) = COMMENT;
        format!("{open}{json}{close}\nevent {{ id = {id}; name = {name}; fields := struct {{{fields} }}; }};\n\n")
    }

    /// The classes in a file, by id. `None` if it is not one of ours.
    pub(super) fn all_in(metadata: &str) -> Option<Result<Vec<Self>, Problem>> {
        let format = metadata.lines().find_map(|line| line.strip_prefix(FORMAT_LINE)?.strip_suffix(';'))?;
        if format != FORMAT.to_string() {
            let problem = Problem::new(format!("the trace has format {format:.16}, and this release reads {FORMAT}"));
            return Some(Err(problem.fix("use a newer pmuscope")));
        }
        let comments = metadata.lines().filter_map(|line| line.strip_prefix(COMMENT.0)?.strip_suffix(COMMENT.1));
        let damaged = |error| Problem::new(format!("the metadata is damaged: {error}"));
        Some(comments.map(|json| serde_json::from_str(json).map_err(damaged)).collect())
    }
}

/// What comes before the classes. The clock has no UUID and is not `absolute`, like DPDK's, or babeltrace2 would refuse
/// to show the two together.
pub(super) fn head(app: &str, pid: u32, host: &str) -> String {
    let (app, host, version) = (quoted(app), quoted(host), env!("CARGO_PKG_VERSION"));
    format!(
        r#"/* CTF 1.8 */

typealias integer {{ size = 8; align = 8; encoding = UTF8; }} := char_t;
typealias integer {{ size = 32; align = 8; }} := uint32_t;
typealias integer {{ size = 64; align = 8; }} := uint64_t;

trace {{
    major = 1;
    minor = 8;
    byte_order = le;
    packet.header := struct {{ uint32_t magic; }};
}};

env {{
    tracer_name = "pmuscope";
    tracer_version = "{version}";
{FORMAT_LINE}{FORMAT};
    hostname = {host};
    procname = {app};
    vpid = {pid};
}};

clock {{
    name = "realtime";
    description = "Nanoseconds since 1970";
    freq = 1000000000;
}};

typealias integer {{ size = 64; align = 8; map = clock.realtime.value; }} := clock_t;

stream {{
    packet.context := struct {{
        uint32_t tid;
        clock_t timestamp_begin;
        clock_t timestamp_end;
        uint64_t content_size;
        uint64_t packet_size;
        uint64_t events_discarded;
        char_t thread[64];
    }};
    event.header := struct {{ uint32_t id; clock_t timestamp; }};
}};

"#
    )
}

/// A string literal. Control characters become the escapes that a table shows, so that they never reach a terminal.
fn quoted(text: &str) -> String {
    format!("\"{}\"", pmuscope_events::printable(text).replace('\\', "\\\\").replace('"', "\\\""))
}
