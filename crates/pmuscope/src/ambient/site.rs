//! The static behind each `scope!`. One load of it says whether there is a session, and gives the node.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, fence};

use super::installed::{self, IS_COMPILED_IN};
use super::scope::AmbientScope;
use super::thread::{Entered, NO_NODE, is_no_node};
use super::{names, thread};

/// In place of a node, this has the site's next scope look for one.
const UNRESOLVED: u64 = 0;

/// The latest of the sites that were reached before a session was installed. Each leads to the one before it.
static WAITING: AtomicPtr<Site> = AtomicPtr::new(ptr::null_mut());

#[doc(hidden)]
#[derive(Debug)]
pub struct Site {
    /// The node, [`NO_NODE`] or [`UNRESOLVED`].
    node: AtomicU64,
    name: &'static str,
    is_waiting: AtomicBool,
    next_waiting: AtomicPtr<Site>,
}

impl Site {
    pub const fn new(name: &'static str) -> Self {
        let (node, next_waiting) = (AtomicU64::new(UNRESOLVED), AtomicPtr::new(ptr::null_mut()));
        Self { node, name, is_waiting: AtomicBool::new(false), next_waiting }
    }

    /// Opens a scope.
    #[inline(always)]
    pub fn enter(&'static self, packets: impl TryInto<u32>) -> AmbientScope<'static> {
        let node = if IS_COMPILED_IN { self.node.load(Relaxed) } else { NO_NODE };
        let entered = if is_no_node(node) {
            Entered::inert(node)
        } else if node == UNRESOLVED {
            self.resolve_and_enter()
        } else {
            thread::enter(node)
        };
        AmbientScope::new(entered, &self.node, packets)
    }

    #[cold]
    #[inline(never)]
    extern "C" fn resolve_and_enter(&'static self) -> Entered {
        thread::enter(self.resolve())
    }

    /// Finds the site's node, and returns it or [`NO_NODE`].
    fn resolve(&'static self) -> u64 {
        let Some(session) = installed::get() else {
            self.wait_for_session();
            return NO_NODE;
        };
        let resolved = thread::uncharged(session, || {
            let node = names::node(session, self.name);
            self.set_unless_resolved(node);
            node
        });
        resolved.unwrap_or(NO_NODE)
    }

    /// Turns the site off until [`wake_all`]. This takes no lock and allocates nothing.
    fn wait_for_session(&'static self) {
        self.set_unless_resolved(NO_NODE);
        if !self.is_waiting.swap(true, SeqCst) {
            let _ = WAITING.fetch_update(SeqCst, SeqCst, |latest| {
                self.next_waiting.store(latest, SeqCst);
                Some(ptr::from_ref(self).cast_mut())
            });
        }
        // Either `wake_all` finds the site on the list, or this thread finds the session.
        fence(SeqCst);
        if installed::get().is_some() {
            self.set_unless_resolved(UNRESOLVED);
        }
    }

    /// A site that has a node keeps it, as the scopes that are open load it again when they end.
    fn set_unless_resolved(&self, node: u64) {
        let replace = |last| if last == NO_NODE || last == UNRESOLVED { Some(node) } else { None };
        let _ = self.node.fetch_update(SeqCst, SeqCst, replace);
    }
}

/// Has the sites that have found no session look again. One has just been installed.
pub(super) fn wake_all() {
    fence(SeqCst);
    let mut next = WAITING.load(SeqCst);
    // SAFETY: the list holds only null and the addresses of statics.
    while let Some(site) = unsafe { next.as_ref() } {
        site.set_unless_resolved(UNRESOLVED);
        next = site.next_waiting.load(SeqCst);
    }
}
