//! A robust mutex in shared memory, by which a watcher learns that an application has begun to die.
//!
//! The kernel releases a thread's robust mutexes in `exit_mm`, before it takes the process's memory apart. A pipe, a
//! file lock and a pidfd all fire after that, when the parent is about to reap the process and its exit status with it.
//! A mutex also takes no descriptor, which a daemon might close.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;

use pmuscope_counter::{Held, RiskyCall};
use pmuscope_output::check_file_size;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::mapping::Mapping;
use crate::shm::Access;

const BYTES: usize = size_of::<libc::pthread_mutex_t>();

/// The application's end. The thread that has made it drops it before that thread ends, which says that all is well.
#[derive(Debug)]
pub struct Lifeline(Mapping);

impl Lifeline {
    /// Locks a new mutex on the calling thread, and returns the file that has it too.
    pub fn hold() -> io::Result<(Self, Held)> {
        RiskyCall::MemoryFile.check()?;
        check_file_size(BYTES as u64)?;
        let file = Held::new(memfd_create(c"pmuscope-lifeline", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?)?;
        file.get()?.set_len(BYTES as u64)?;
        fcntl_add_seals(file.get()?, SealFlags::SHRINK)?;
        let mapping = Mapping::of_file(file.get()?, 0, BYTES, Access::Write)?;
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the first call fills in the attributes. The mapping has room for a mutex, and nobody else has it yet.
        let error = unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(attributes.as_mut_ptr(), libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            match libc::pthread_mutex_init(mutex_in(&mapping), attributes.as_ptr()) {
                0 => libc::pthread_mutex_lock(mutex_in(&mapping)),
                error => error,
            }
        };
        if error != 0 {
            return Err(io::Error::from_raw_os_error(error));
        }
        Ok((Self(mapping), file))
    }

    /// Sleeps until the holder of the lifeline in `file` has let go, and says whether that was by dying.
    pub fn wait(file: &File) -> io::Result<bool> {
        // The C library lists each robust mutex that a thread holds, so the mapping has to outlast this thread.
        let mapping = Box::leak(Box::new(Mapping::of_file(file, 0, BYTES, Access::Write)?));
        // SAFETY: the file holds a mutex from `hold`, and cannot be made shorter.
        match unsafe { libc::pthread_mutex_lock(mutex_in(mapping)) } {
            0 => Ok(false),
            libc::EOWNERDEAD => Ok(true),
            error => Err(io::Error::from_raw_os_error(error)),
        }
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        // SAFETY: the mutex is still mapped. A robust mutex refuses to be unlocked by any thread but its holder.
        unsafe { libc::pthread_mutex_unlock(mutex_in(&self.0)) };
    }
}

fn mutex_in(mapping: &Mapping) -> *mut libc::pthread_mutex_t {
    mapping.words().as_ptr().cast_mut().cast()
}
