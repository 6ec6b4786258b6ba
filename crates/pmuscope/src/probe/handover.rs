//! Lending things to a worker that never waits, and finding out when it has let go of them. `tests/loom.rs` checks this
//! file.
//!
//! The lender owns everything, and frees it. The worker holds at most one thing: taking the next gives up the last.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::atomic::AtomicPtr;

/// The worker's end. Zero bytes are an empty one.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Mailbox<T> {
    posted: AtomicPtr<T>,
    held: AtomicPtr<T>,
}

/// The other end. Dropping it frees nothing, as the worker may still be there: see [`Lender::recall`].
#[derive(Debug)]
pub(super) struct Lender<T> {
    mailbox: NonNull<Mailbox<T>>,
    /// Oldest first. There are three at most: one held, one being taken, and one posted.
    lent: VecDeque<NonNull<T>>,
}

// SAFETY: it owns its `T`s, shares them with the worker, and reaches the mailbox only through atomics.
unsafe impl<T: Send + Sync> Send for Lender<T> {}

impl<T> Mailbox<T> {
    pub(super) fn new() -> Self {
        Self { posted: AtomicPtr::new(ptr::null_mut()), held: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline(always)]
    pub(super) fn has_mail(&self) -> bool {
        !self.posted.load(Relaxed).is_null()
    }

    /// What was posted, unless it has been withdrawn. It is valid until this next returns something.
    pub(super) fn take(&self) -> Option<NonNull<T>> {
        let taken = NonNull::new(self.posted.swap(ptr::null_mut(), Acquire))?;
        self.held.store(taken.as_ptr(), Release);
        Some(taken)
    }
}

impl<T> Lender<T> {
    /// # Safety
    /// The mailbox is new, has no other lender, and outlives every use of this one.
    pub(super) unsafe fn new(mailbox: NonNull<Mailbox<T>>) -> Self {
        Self { mailbox, lent: VecDeque::with_capacity(4) }
    }

    /// Posts a thing, in place of any that the worker has not taken.
    pub(super) fn post(&mut self, thing: T) {
        let thing = NonNull::from(Box::leak(Box::new(thing)));
        if !self.mailbox().posted.swap(thing.as_ptr(), AcqRel).is_null() {
            // SAFETY: it was the last to be posted, and the swap has shown that the worker never had it.
            self.lent.pop_back().into_iter().for_each(|untaken| unsafe { free(untaken) });
        }
        self.lent.push_back(thing);
        self.reclaim();
    }

    /// Frees what the worker has let go of, and says whether it holds the last thing that was posted.
    pub(super) fn reclaim(&mut self) -> bool {
        let held = self.mailbox().held.load(Acquire);
        let Some(position) = self.lent.iter().position(|thing| thing.as_ptr() == held) else { return false };
        // SAFETY: the worker takes things in order, and its last use of these came before the store just seen.
        self.lent.drain(..position).for_each(|thing| unsafe { free(thing) });
        self.lent.len() == 1
    }

    /// Everything that the worker may be using or may take, oldest first.
    pub(super) fn lent(&self) -> impl DoubleEndedIterator<Item = &T> {
        // SAFETY: only `self` frees them, and the worker too has only shared references.
        self.lent.iter().map(|thing| unsafe { thing.as_ref() })
    }

    /// Frees everything.
    ///
    /// # Safety
    /// The worker will use neither its mailbox nor what it holds again.
    pub(super) unsafe fn recall(self) {
        // SAFETY: the caller's promise.
        self.lent.into_iter().for_each(|thing| unsafe { free(thing) });
    }

    fn mailbox(&self) -> &Mailbox<T> {
        // SAFETY: see `new`.
        unsafe { self.mailbox.as_ref() }
    }
}

/// # Safety
/// It came from `post`, and nothing else points to it.
unsafe fn free<T>(thing: NonNull<T>) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(thing.as_ptr()) });
}
