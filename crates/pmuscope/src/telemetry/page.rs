//! Replies that are lists. Each holds as many items as fit, and then `next`: the cursor of the first that did not.

use pmuscope_events::Problem;

use super::dict::{Dict, MAX_ENTRIES};

/// DPDK's client reads no more than this.
pub(crate) const MAX_REPLY_BYTES: usize = 16_384;
/// Room for `next` and the closing braces.
const TRAILER_BYTES: usize = 64;
/// A cursor is the epoch, and below it this many bits of position.
const POSITION_BITS: u32 = 32;

pub(super) type Reply = Result<(), Problem>;

/// A reply that is being written: some entries, and then one list.
pub(super) struct ReplyPage<'a, 'b> {
    pub(super) dict: &'a mut Dict<'b>,
    epoch: u64,
    /// The position that the request has asked for. Items before it are left out.
    pub(super) first: u32,
    count: usize,
    next: Option<u32>,
}

impl<'a, 'b> ReplyPage<'a, 'b> {
    /// Starts at a request's cursor. One of another epoch is refused, as its pages would not add up.
    pub(super) fn new(dict: &'a mut Dict<'b>, cursor: &str, epoch: u64) -> Result<Self, Problem> {
        let Ok(cursor) = (if cursor.is_empty() { Ok(0) } else { cursor.parse::<u64>() }) else {
            return Err(Problem::new(format!("`{cursor:.32}` is not a cursor")).fix("pass the last reply's `next`"));
        };
        if cursor != 0 && cursor >> POSITION_BITS != epoch {
            let problem = Problem::new("the cursor is not of this epoch: the session may have been started or reset");
            return Err(problem.fix("ask again with no cursor"));
        }
        Ok(Self { dict, epoch, first: cursor as u32, count: 0, next: None })
    }

    /// Writes the list under `key`, and `next` if `fill` has added more than fits.
    pub(super) fn list(&mut self, key: &str, fill: impl FnOnce(&mut Self) -> Reply) -> Reply {
        self.dict.open(key);
        fill(self)?;
        self.dict.close();
        if self.next.is_some() && self.count == 0 {
            let problem = Problem::new("one item is larger than a reply can be");
            return Err(problem.fix("shorten its names, or use `pmuscope show`"));
        }
        self.dict.put("next", self.next.map(|position| self.epoch << POSITION_BITS | u64::from(position)));
        Ok(())
    }

    /// As [`ReplyPage::list`], for items whose positions count from 0.
    pub(super) fn list_of<T>(&mut self, key: &str, items: impl Iterator<Item = T>, write: fn(&mut Dict, T)) -> Reply {
        self.list(key, |page| {
            for (position, item) in (0..).zip(items) {
                if !page.add(position, |entries| write(entries, item)) {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Adds the item that is at `position`, and says whether there is room for more. If not, the list ends here.
    pub(super) fn add(&mut self, position: u32, entries: impl FnOnce(&mut Dict<'_>)) -> bool {
        if position < self.first {
            return true;
        }
        if self.count < MAX_ENTRIES && self.dict.dict_within(MAX_REPLY_BYTES - TRAILER_BYTES, self.count, entries) {
            self.count += 1;
        } else {
            self.next = Some(position);
        }
        self.next.is_none()
    }
}
