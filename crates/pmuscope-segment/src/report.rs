//! What plug-ins report from outside the workers' loops. The segment holds it as JSON, in an extent of its own.
//!
//! A report is replaced several times a second. It is no part of the session's description, as each change to that makes
//! every reader start again.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_snapshot::Resource;
use serde::{Deserialize, Serialize};

use crate::layout::Holder;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PluginReport {
    /// The nodes that a plug-in has described, by id.
    pub nodes: BTreeMap<usize, NodeDescription>,
    /// The epoch that the threads and the resources are of.
    pub epoch: u64,
    /// The threads that are to have a row even if they reach no hook, by name.
    pub threads: IndexMap<Arc<str>, Holder>,
    pub resources: Vec<Resource>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeDescription {
    pub device: Option<Arc<str>>,
    /// Whether the node's `dropped` is counted, and so is 0 until it drops a packet.
    pub counts_drops: bool,
}
