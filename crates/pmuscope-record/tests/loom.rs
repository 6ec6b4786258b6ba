//! The sequence lock's own source, under every interleaving and reordering that the memory model allows.

use loom::sync::{Arc, atomic};

#[path = "../src/segment/lock.rs"]
mod lock;

#[test]
fn a_copy_that_passes_for_consistent_holds_whole_laps() {
    loom::model(|| {
        let cell = Arc::new([0; lock::TOTALS + 2].map(atomic::AtomicU64::new));
        let writers_cell = Arc::clone(&cell);
        let writer =
            loom::thread::spawn(move || (0..2).for_each(|_| lock::add(&*writers_cell, 1, 32, |n| [100, 7][n])));

        let (mut calls, mut packets, mut totals) = (0, 0, [0; 2]);
        if lock::try_read(&*cell, &mut calls, &mut packets, &mut totals) {
            assert_eq!((packets, totals), (32 * calls, [100 * calls, 7 * calls]));
        }
        writer.join().unwrap();
        assert!(lock::try_read(&*cell, &mut calls, &mut packets, &mut totals) && calls == 2);
    });
}
