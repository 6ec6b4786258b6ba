//! Nodes that nest.

use std::ops::{Deref, DerefMut};

use super::{Node, Probe};

/// One call of a node, from [`Probe::scope`] until it is dropped. It stands in for the probe meanwhile.
#[derive(Debug)]
#[must_use = "a scope ends when it is dropped"]
pub struct Scope<'a> {
    probe: &'a mut Probe,
    node: u64,
    packets: u32,
}

impl Probe {
    /// Charges `node` with what happens until the scope is dropped, less what goes to the laps and scopes inside it.
    ///
    /// The call has `packets`, unless the scope is told otherwise. Scopes nest 32 deep, and end before the next
    /// [`Probe::begin`]. Any other use is harmless, and the snapshot has a note on it.
    ///
    /// ```
    /// fn route(probe: &mut pmuscope::Probe, node: pmuscope::Node, packets: &[u32]) -> Option<u32> {
    ///     let _scope = probe.scope(node, packets.len() as u32);
    ///     Some(packets.first()? + 1) // an early return ends it too
    /// }
    ///
    /// let session = pmuscope::Session::open(Default::default())?;
    /// let (outer, inner) = (session.node("input")?, session.node("route")?);
    /// let mut probe = session.probe("worker")?;
    /// probe.begin();
    /// let mut input = probe.scope(outer, 0);
    /// route(&mut input, inner, &[]);
    /// input.set_packets(32);
    /// # Ok::<(), pmuscope::Error>(())
    /// ```
    ///
    /// A probe measures its thread, and knows nothing of tasks. Use [`measured`](crate::Measurable::measured) for work
    /// that has an `.await` in it. A task that may move to another thread can have a probe only between two awaits:
    ///
    /// ```
    /// # fn spawn(_: impl Future + Send) {}
    /// # let session = pmuscope::Session::open(Default::default()).unwrap();
    /// # let node = session.node("parse").unwrap();
    /// spawn(async move {
    ///     {
    ///         let mut probe = session.probe("task").unwrap();
    ///         let _scope = probe.scope(node, 1);
    ///     }
    ///     std::future::ready(()).await;
    /// });
    /// ```
    ///
    /// Holding the probe across one, as its scope would, does not compile, as the future is then not `Send`:
    ///
    /// ```compile_fail
    /// # fn spawn(_: impl Future + Send) {}
    /// # let session = pmuscope::Session::open(Default::default()).unwrap();
    /// # let node = session.node("parse").unwrap();
    /// spawn(async move {
    ///     let mut probe = session.probe("task").unwrap();
    ///     let _scope = probe.scope(node, 1);
    ///     std::future::ready(()).await;
    /// });
    /// ```
    #[inline(always)]
    pub fn scope(&mut self, node: Node, packets: u32) -> Scope<'_> {
        self.0.calls().enter(node.0);
        Scope { probe: self, node: node.0, packets }
    }
}

impl Scope<'_> {
    /// Says how many packets the call has handled.
    #[inline(always)]
    pub fn set_packets(&mut self, packets: u32) {
        self.packets = packets;
    }

    /// Ends the call as a poll that found nothing.
    #[inline(always)]
    pub fn end_idle(mut self) {
        (self.node, self.packets) = (self.node | 1, 0);
    }
}

impl Drop for Scope<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.probe.0.calls().leave(self.node, self.packets);
    }
}

impl Deref for Scope<'_> {
    type Target = Probe;

    #[inline(always)]
    fn deref(&self) -> &Probe {
        self.probe
    }
}

impl DerefMut for Scope<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Probe {
        self.probe
    }
}
