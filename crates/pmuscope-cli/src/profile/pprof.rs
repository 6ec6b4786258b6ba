//! A snapshot's profiles in pprof's protobuf. Each name is one function, which has one location.

use indexmap::IndexSet;
use pmuscope_analysis::stacks_of;
use pmuscope_events::printable;
use pmuscope_snapshot::Snapshot;

use super::stacks::profiles;
use crate::protobuf::Message;

/// The field numbers of pprof's messages.
mod field {
    pub(super) const SAMPLE_TYPE: u32 = 1;
    pub(super) const SAMPLE: u32 = 2;
    pub(super) const LOCATION: u32 = 4;
    pub(super) const FUNCTION: u32 = 5;
    pub(super) const STRING: u32 = 6;
    pub(super) const DURATION: u32 = 10;
    pub(super) const TYPE_NAME: u32 = 1;
    pub(super) const TYPE_UNIT: u32 = 2;
    pub(super) const SAMPLE_LOCATION: u32 = 1;
    pub(super) const SAMPLE_VALUE: u32 = 2;
    pub(super) const SAMPLE_LABEL: u32 = 3;
    pub(super) const LABEL_KEY: u32 = 1;
    pub(super) const LABEL_TEXT: u32 = 2;
    pub(super) const ID: u32 = 1;
    pub(super) const LOCATION_LINE: u32 = 4;
    pub(super) const LINE_FUNCTION: u32 = 1;
    pub(super) const FUNCTION_NAME: u32 = 2;
}

pub(super) fn encode(snapshot: &Snapshot) -> Vec<u8> {
    // The second string is how a later run knows the file for one of ours.
    let mut strings = IndexSet::from([String::new(), "pmuscope".to_owned()]);
    let mut string = |text: &str| strings.insert_full(printable(text)).0 as u64;
    let mut body = Message::default().number(field::DURATION, (snapshot.seconds * 1e9) as u64);

    let profiling = snapshot.profiling.clone().unwrap_or_default();
    let unit = if &*profiling.unit == "ns" { "nanoseconds" } else { "count" };
    for (name, unit) in [("samples", "count"), (&profiling.event, unit)] {
        let kind = Message::default().number(field::TYPE_NAME, string(name)).number(field::TYPE_UNIT, string(unit));
        body = body.bytes(field::SAMPLE_TYPE, kind.0);
    }

    // A function and its location both have the position of their name as their id.
    let mut functions = IndexSet::new();
    for own in profiles(&snapshot.rows) {
        let (root, thread) = (own.label(), string(own.row.subject.thread_name().unwrap_or_default()));
        let label = Message::default().number(field::LABEL_KEY, string("thread")).number(field::LABEL_TEXT, thread);
        for stack in stacks_of(own.profile) {
            let mut sample = Message::default();
            for name in stack.frames.iter().rev().map(AsRef::as_ref).chain([root.as_str()]) {
                let id = string(if name.is_empty() { "[unknown]" } else { name });
                functions.insert(id);
                sample = sample.number(field::SAMPLE_LOCATION, id);
            }
            sample = sample.number(field::SAMPLE_VALUE, stack.samples).number(field::SAMPLE_VALUE, stack.count);
            body = body.bytes(field::SAMPLE, sample.bytes(field::SAMPLE_LABEL, &label.0).0);
        }
    }
    for id in functions {
        let (with_id, line) =
            (|| Message::default().number(field::ID, id), Message::default().number(field::LINE_FUNCTION, id));
        body = body.bytes(field::FUNCTION, with_id().number(field::FUNCTION_NAME, id).0);
        body = body.bytes(field::LOCATION, with_id().bytes(field::LOCATION_LINE, line.0).0);
    }
    let table = strings.iter().fold(Message::default(), |table, text| table.bytes(field::STRING, text));
    [table.0, body.0].concat()
}
