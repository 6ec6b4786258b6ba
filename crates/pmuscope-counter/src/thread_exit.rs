//! Having a function called as one of the application's threads ends.
//!
//! This takes a key's destructor, which runs when the main thread calls `pthread_exit`. A `thread_local!`'s does not.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

/// A function that threads can ask to have called as they end.
#[derive(Debug)]
pub struct AtThreadExit {
    call: fn(),
    key: OnceLock<Option<libc::pthread_key_t>>,
}

/// The key's value is the address of its [`AtThreadExit`], with this bit set until the first round of destructors.
const FIRST_ROUND: usize = 1;

impl AtThreadExit {
    pub const fn new(call: fn()) -> Self {
        Self { call, key: OnceLock::new() }
    }

    /// Has the function called when the calling thread ends. The result is false if the C library has no key left.
    pub fn register(&'static self) -> bool {
        thread_local! {
            /// The C library does not unload code for which a thread has a destructor of this kind.
            static KEEPS_LOADED: Vec<u8> = const { Vec::new() };
        }
        let _ = KEEPS_LOADED.try_with(|_| ());
        self.set_key(FIRST_ROUND)
    }

    fn set_key(&'static self, round: usize) -> bool {
        let key = self.key.get_or_init(|| {
            let mut key = 0;
            // SAFETY: `key` can be written, and the library stays loaded while a thread that has set the key lives.
            (unsafe { libc::pthread_key_create(&raw mut key, Some(destructor)) } == 0).then_some(key)
        });
        let value = ptr::from_ref(self).map_addr(|address| address | round);
        // SAFETY: the key was created above.
        key.is_some_and(|key| unsafe { libc::pthread_setspecific(key, value.cast()) } == 0)
    }
}

/// Waits for the second round of destructors, as the application's own may still lap in the first.
extern "C" fn destructor(value: *mut c_void) {
    // SAFETY: `set_key` has made the value from the address of a static.
    let at_exit = unsafe { &*value.map_addr(|address| address & !FIRST_ROUND).cast::<AtThreadExit>() };
    if value.addr() & FIRST_ROUND == 0 { (at_exit.call)() } else { _ = at_exit.set_key(0) }
}
