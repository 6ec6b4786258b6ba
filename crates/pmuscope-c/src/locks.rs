//! The library's locks. A thread that forks first waits until none is held, as its child would wait for ever for one that
//! another thread held.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, Once, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use linked_list_allocator::Heap;
use pmuscope_events::locked;

use crate::allocator;

/// Every lock holds this for reading, and a fork holds it for writing.
static FORK: RwLock<()> = RwLock::new(());

type HeldForFork = (RwLockWriteGuard<'static, ()>, MutexGuard<'static, Heap>);

thread_local! {
    static HELD: Cell<Option<ManuallyDrop<HeldForFork>>> = const { Cell::new(None) };
}

/// A locked mutex, which also keeps other threads from forking.
pub(crate) struct Locked<T: 'static> {
    value: MutexGuard<'static, T>,
    _fork: RwLockReadGuard<'static, ()>,
}

/// The caller must hold no other of these locks.
pub(crate) fn lock<T>(mutex: &'static Mutex<T>) -> Locked<T> {
    static PREPARED: Once = Once::new();
    // SAFETY: the call only registers the functions.
    PREPARED.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork)) });
    let _fork = FORK.read().unwrap_or_else(PoisonError::into_inner);
    Locked { value: locked(mutex), _fork }
}

extern "C" fn before_fork() {
    let fork = FORK.write().unwrap_or_else(PoisonError::into_inner);
    HELD.set(Some(ManuallyDrop::new((fork, locked(&allocator::HEAP)))));
}

extern "C" fn after_fork() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

impl<T> Deref for Locked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Locked<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
