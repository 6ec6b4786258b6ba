//! A segment whose totals are in its file, on a tmpfs that fills up.

use std::fs;
use std::sync::Arc;

use pmuscope_lab::kernel::mount_tmpfs;
use pmuscope_lab::needs::isolated;
use pmuscope_segment::*;

#[test]
fn a_ring_whose_pages_cannot_be_had_back_is_replaced_only_once() {
    isolated(|| {
        let dir = tempfile::tempdir().unwrap();
        if !mount_tmpfs(dir.path().to_str().unwrap(), "size=8m") {
            return;
        }
        let place = Place { dir: dir.path().to_owned(), group: None, is_in_file: true };
        let segment = Arc::new(Segment::create(Some(&place), &SessionDescription::default()).unwrap());
        let ring = Some(RingDescription { bytes: 4 << 20, discards: false, trigger: None });
        let trace_and_stop = || {
            drop(segment.add_block(1, 1, 1, &ThreadDescription { ring, ..Default::default() }).unwrap());
            segment.release_unused();
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let kib = status.lines().find_map(|line| line.strip_prefix("VmData:")?.split_whitespace().next());
            kib.unwrap().parse::<u64>().unwrap()
        };
        let shared = trace_and_stop();
        assert!(fs::write(dir.path().join("filler"), vec![1; 8 << 20]).is_err());
        let sizes = Vec::from_iter((0..8).map(|_| trace_and_stop()));
        assert!(sizes[0] >= shared + 4096 && sizes[7] < sizes[0] + 4096, "{shared} and then {sizes:?}");
    });
}
