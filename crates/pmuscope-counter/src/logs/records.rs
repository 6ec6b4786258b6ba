//! Reading a log's records, while the kernel may be overwriting the oldest.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

/// The kernel moves `data_head` only once it has written a record, so this much of the oldest end may be in its hands.
const UNPUBLISHED_BYTES: u64 = 256;
/// The longest record that a log has is a task's new name: its ids, 16 bytes of text, and the time.
const BODY_WORDS: usize = 4;

/// A log as the kernel shares it: its `data_head`, and the words of its ring.
#[derive(Clone, Copy, Debug)]
pub struct LogMemory<'a> {
    pub head: &'a AtomicU64,
    pub words: &'a [AtomicU64],
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LogRecord {
    /// The header's `type` and `misc`.
    pub(super) kind: u32,
    pub(super) misc: u32,
    pub(super) body: [u64; BODY_WORDS],
    pub(super) length: usize,
}

/// A log's records, from the newest to the oldest.
pub(super) struct NewestFirst<'a> {
    log: LogMemory<'a>,
    /// The kernel writes backwards from 0, so the next older record is at a higher position, and the oldest ends at 0.
    position: u64,
}

impl<'a> LogMemory<'a> {
    pub(super) fn newest_first(self) -> NewestFirst<'a> {
        NewestFirst { log: self, position: self.read_head() }
    }

    fn read_head(self) -> u64 {
        let head = self.head.load(Relaxed);
        fence(Acquire);
        head
    }

    fn word(self, position: u64) -> u64 {
        let Some(index) = (position as usize / 8).checked_rem(self.words.len()) else { return 0 };
        self.words[index].load(Relaxed)
    }
}

impl NewestFirst<'_> {
    /// Once the records have ended, this says whether there were older ones, which have been overwritten.
    pub(super) fn was_overwritten(&self) -> bool {
        self.position != 0
    }
}

impl Iterator for NewestFirst<'_> {
    type Item = LogRecord;

    fn next(&mut self) -> Option<LogRecord> {
        if self.position == 0 {
            return None;
        }
        let header = self.log.word(self.position);
        let (kind, misc, size) = (header as u32, u32::from((header >> 32) as u16), header >> 48);
        let length = (size as usize / 8).checked_sub(1)?.min(BODY_WORDS);
        let mut body = [0; BODY_WORDS];
        for (word, place) in body[..length].iter_mut().zip(1..) {
            *word = self.log.word(self.position.wrapping_add(8 * place));
        }
        // The copy is good if the kernel has not come round to the record meanwhile.
        fence(Acquire);
        let end = self.position.wrapping_add(size);
        if end.wrapping_sub(self.log.read_head()).saturating_add(UNPUBLISHED_BYTES) > size_of_val(self.log.words) as u64
        {
            return None;
        }
        self.position = end;
        Some(LogRecord { kind, misc, body, length })
    }
}
