//! What is kept from one scrape to the next. Each thread's load and capacity are those since an earlier scrape, as those
//! of the whole epoch would not follow the traffic.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use pmuscope_analysis::{Repeats, growing_node_sums, headroom_between};
use pmuscope_snapshot::{Row, Snapshot};

/// A scrape goes back to one that is at least this old, as a shorter time has too few large bursts.
const SHORTEST_SECONDS: f64 = 0.5;
/// A session that has not been scraped for so long is forgotten.
const LONGEST: Duration = Duration::from_secs(600);

/// The earlier scrapes of each session.
#[derive(Default)]
pub(super) struct Loads(HashMap<String, Scrapes>);

struct Scrapes {
    epoch: u64,
    last_read: Instant,
    /// The latest scrape that was kept, and the one before that. Each starts as the epoch's beginning.
    newer: Scrape,
    older: Scrape,
    repeats: Repeats,
}

#[derive(Default)]
struct Scrape {
    seconds: f64,
    threads: HashMap<Option<u32>, Row>,
}

impl Loads {
    pub(super) fn forget_old_sessions(&mut self) {
        self.0.retain(|_, scrapes| scrapes.last_read.elapsed() < LONGEST);
    }

    /// The sums of some nodes of the snapshot that [`Loads::recent`] has just been given.
    pub(super) fn node_sums(&mut self, part: &Snapshot) -> Vec<Row> {
        let mut none = Repeats::default();
        growing_node_sums(part, self.0.get_mut(&part.session).map_or(&mut none, |scrapes| &mut scrapes.repeats))
    }

    /// The rows of a snapshot's threads, with the load and the capacity that they have had of late.
    pub(super) fn recent(&mut self, now: &Snapshot) -> Vec<Row> {
        let mut scrapes = match self.0.remove(&now.session) {
            Some(scrapes) if scrapes.epoch == now.epoch => Scrapes { last_read: Instant::now(), ..scrapes },
            _ => Scrapes {
                epoch: now.epoch,
                last_read: Instant::now(),
                newer: Scrape::default(),
                older: Scrape::default(),
                repeats: Repeats::default(),
            },
        };
        if now.seconds - scrapes.newer.seconds >= SHORTEST_SECONDS {
            let threads = now.thread_rows().map(|row| (row.probe(), row.clone())).collect();
            scrapes.older = std::mem::replace(&mut scrapes.newer, Scrape { seconds: now.seconds, threads });
        }
        let mut rows = Vec::from_iter(now.thread_rows().cloned());
        for row in &mut rows {
            if now.counting {
                let (earlier, seconds) = (scrapes.older.threads.get(&row.probe()), now.seconds - scrapes.older.seconds);
                row.headroom = headroom_between(earlier, row, now, seconds).map(Box::new);
            } else {
                // A stopped session's last load would pass for the present one.
                row.headroom = None;
            }
        }
        self.0.insert(now.session.clone(), scrapes);
        rows
    }
}
