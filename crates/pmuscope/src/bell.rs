//! Waking the control thread.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{EventfdFlags, eventfd};

/// An eventfd adds up what is written to it, and no number of rings comes to this.
const QUIT: u64 = 1 << 48;

#[derive(Debug)]
pub(crate) struct Bell(OwnedFd);

impl Bell {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC)?))
    }

    /// Tells the thread that there is something to do.
    pub(crate) fn ring(&self) {
        self.add(1);
    }

    /// Tells it to end, and says whether that worked.
    pub(crate) fn ring_to_quit(&self) -> bool {
        self.add(QUIT)
    }

    /// Silences it, once it is readable, and says whether the thread is to end. That is also so if the application
    /// has closed the descriptor.
    pub(crate) fn answer(&self) -> bool {
        let mut sum = [0; 8];
        rustix::io::read(&self.0, &mut sum) != Ok(8) || u64::from_ne_bytes(sum) >= QUIT
    }

    fn add(&self, number: u64) -> bool {
        rustix::io::write(&self.0, &number.to_ne_bytes()).is_ok()
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
