//! The feature `off`. `cargo xtask test` builds this file by itself, with that feature.

use std::hint::black_box;
use std::pin::pin;
use std::process::Command;
use std::task::{Context, Poll, Waker};

use pmuscope::{Measurable, Session};

#[inline(never)]
fn bare_function(packets: &[u32]) -> u32 {
    black_box(packets).len() as u32 ^ 0x111
}

/// The constant differs, so that the compiler does not make one function of the two.
#[inline(never)]
#[pmuscope::node(packets = packets.len())]
fn function_with_scopes(packets: &[u32]) -> u32 {
    pmuscope::scope!("plain", packets.len());
    pmuscope::scope!(let named = "named");
    named.set_packets(packets.len());
    named.set_idle();
    let future = pin!(std::future::ready(()).measured("future").packets(|()| 1));
    let _: Poll<()> = future.poll(&mut Context::from_waker(Waker::noop()));
    black_box(packets).len() as u32 ^ 0x222
}

#[pmuscope::node(packets = 1)]
async fn task() -> u32 {
    std::future::ready(7).await
}

#[test]
fn scopes_leave_no_code_and_count_nothing() {
    let session = Session::open(Default::default()).unwrap().install().unwrap();
    assert_eq!((bare_function(black_box(&[7])), function_with_scopes(black_box(&[7]))), (0x110, 0x223));
    assert_eq!(pin!(task()).poll(&mut Context::from_waker(Waker::noop())), Poll::Ready(7));
    let snapshot = session.close().unwrap();
    assert_eq!(snapshot.nodes().count(), 0, "{snapshot}");
    assert!(snapshot.notes().any(|note| note.contains("compiled out")), "{snapshot}");

    let symbols = Command::new("nm").args(["-SC"]).arg(std::env::current_exe().unwrap()).output().unwrap().stdout;
    let symbols = String::from_utf8(symbols).unwrap();
    let size = |name| symbols.lines().find(|line| line.ends_with(name)).expect(name).split(' ').nth(1);
    assert_eq!(size("::function_with_scopes"), size("::bare_function"));
}
