//! Futures, whose polls are charged to a node on whichever thread runs them.

use std::fmt::Display;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use pmuscope::{Measurable, Snapshot, scope};
use pmuscope_lab::needs::{has_pmu, isolated, say};
use pmuscope_lab::workload::spin;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{LocalSet, block_in_place, spawn_local, yield_now};

use crate::ambient::{install, total_of, totals};
use crate::support::*;

/// One part of a task's work, in rounds of two instructions.
const PART: u64 = 100_000;
const STEPS: u64 = 100;

pub(crate) fn poll_once<F: Future>(future: F) -> Option<F::Output> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

async fn run_steps(parts: u64) {
    for _ in 0..STEPS {
        spin(parts * PART);
        yield_now().await;
    }
}

#[pmuscope::node]
async fn heavy() {
    run_steps(9).await;
}

/// Runs a task of one part and a task of nine, with `between_polls` outside their nodes.
fn run_both(runtime: &Runtime, between_polls: fn()) {
    let futures: [Pin<Box<dyn Future<Output = ()> + Send>>; 2] =
        [Box::pin(run_steps(1).measured("light")), Box::pin(heavy())];
    let tasks = futures.map(|mut future| {
        runtime.spawn(std::future::poll_fn(move |context| {
            between_polls();
            future.as_mut().poll(context)
        }))
    });
    for task in tasks {
        runtime.block_on(task).unwrap();
    }
}

fn assert_each_task_has_its_own_work(snapshot: &Snapshot) {
    for (node, parts) in [("light", 1), ("heavy", 9)] {
        assert_eq!(totals(snapshot, node).0, STEPS + 1);
        if has_pmu() {
            let (found, expected) = (total_of(snapshot, node, "instructions"), 2 * PART * parts * STEPS);
            say(&format!("{node}: {found} instructions, of which the loops are {expected}"));
            assert_near(found, expected, expected / 50);
        }
    }
    let [light, heavy] = ["light", "heavy"].map(|node| total_of(snapshot, node, "ticks") as f64);
    let percent = 100.0 * light / (light + heavy);
    say(&format!("light: {percent:.2}% of the two tasks' time"));
    assert!((percent - 10.0).abs() <= 3.0, "{snapshot}");
}

#[test]
fn two_tasks_on_one_thread_get_their_own_work() {
    isolated(|| {
        let (session, runtime) = (install("--sample 1"), Builder::new_current_thread().build().unwrap());
        run_both(&runtime, || spin(PART));
        assert_each_task_has_its_own_work(&session.close().unwrap());
    });
}

#[test]
fn two_tasks_that_migrate_get_their_own_work() {
    isolated(|| {
        let (session, runtime) =
            (install("--sample 1"), Builder::new_multi_thread().worker_threads(2).build().unwrap());
        // A worker that blocks hands its place in the runtime to another thread.
        run_both(&runtime, || block_in_place(|| std::thread::sleep(Duration::from_micros(500))));
        let snapshot = session.close().unwrap();
        for node in ["light", "heavy"] {
            assert!(snapshot.nodes().filter(|row| row.node() == node).count() >= 2, "{snapshot:#}");
        }
        assert_each_task_has_its_own_work(&snapshot);
    });
}

#[test]
fn scopes_between_awaits_are_part_of_their_own_task_alone() {
    #[pmuscope::node]
    async fn with_scopes() {
        for _ in 0..STEPS {
            {
                scope!("light");
                spin(PART);
            }
            yield_now().await;
        }
        scope!("light");
    }
    isolated(|| {
        let (session, runtime) = (install("--sample 1"), Builder::new_current_thread().build().unwrap());
        LocalSet::new().block_on(&runtime, async {
            for task in [spawn_local(with_scopes()), spawn_local(heavy())] {
                task.await.unwrap();
            }
        });
        assert_each_task_has_its_own_work(&session.close().unwrap());
    });
}

#[test]
fn futures_that_one_task_polls_in_turn_get_their_own_work() {
    isolated(|| {
        let session = install("--sample 1");
        // This is what `join!` and `select!` do.
        let (mut light, mut heavy) = (pin!(run_steps(1).measured("light")), pin!(heavy()));
        let both = std::future::poll_fn(|context| match (light.as_mut().poll(context), heavy.as_mut().poll(context)) {
            (Poll::Ready(()), Poll::Ready(())) => Poll::Ready(()),
            _ => Poll::Pending,
        });
        Builder::new_current_thread().build().unwrap().block_on(both.measured("both"));
        assert_each_task_has_its_own_work(&session.close().unwrap());
    });
}

#[test]
fn a_future_that_is_dropped_midway_or_panics_keeps_its_polls() {
    #[pmuscope::node(packets = 4)]
    async fn stuck() -> ! {
        async {}.measured("step").packets(|()| 3).await;
        loop {
            std::future::pending::<()>().await;
        }
    }
    isolated(|| {
        let session = install("");
        drop(stuck());
        assert!(poll_once(stuck()).is_none());
        let failing = async { std::panic::resume_unwind(Box::new(())) }.measured("failing");
        assert!(std::panic::catch_unwind(|| poll_once::<_>(failing) == Some(())).is_err());
        assert!(poll_once(stuck()).is_none());
        let snapshot = session.close().unwrap();
        assert_eq!(["stuck", "step", "failing"].map(|node| totals(&snapshot, node)), [(2, 0), (2, 6), (1, 0)]);
        assert!(!notes(&snapshot).contains("scope"), "{snapshot}");
    });
}

#[test]
fn the_attribute_leaves_a_functions_meaning_as_it_is() {
    struct Parser(u32);
    impl Parser {
        #[pmuscope::node(packets = text.len(), name = "coerced")]
        async fn parse(&mut self, text: String) -> Result<Box<dyn Display>, Box<dyn std::error::Error>> {
            self.0 += text.parse::<u32>()?;
            Ok(Box::new(self.0))
        }

        #[pmuscope::node]
        pub(crate) async fn r#opaque<T>(self, make: impl Fn(u32) -> T) -> impl Iterator<Item = T>
        where
            T: Clone,
        {
            std::iter::repeat_n(make(self.0), 2)
        }

        /// This is what `#[async_trait]` makes of an `async fn`.
        #[pmuscope::node(packets = 1)]
        fn boxed<'async_trait>(&'async_trait self) -> Pin<Box<dyn Future<Output = u32> + Send + 'async_trait>> {
            Box::pin(async move { self.0 })
        }
    }
    macro_rules! define {
        ($body:block) => {
            #[pmuscope::node]
            fn from_a_macro() -> u32 $body
        };
    }
    define!({ 7 });
    isolated(|| {
        let (session, mut parser) = (install(""), Parser(1));
        assert_eq!(poll_once(parser.parse("41".to_owned())).unwrap().unwrap().to_string(), "42");
        assert!(poll_once(parser.parse("bad".to_owned())).unwrap().is_err());
        drop(parser.boxed());
        assert_eq!(poll_once(parser.boxed()), Some(42));
        assert_eq!(Vec::from_iter(poll_once(parser.opaque(|number| number + from_a_macro())).unwrap()), [49, 49]);
        let snapshot = session.close().unwrap();
        let found = ["coerced", "boxed", "opaque", "from_a_macro"].map(|node| totals(&snapshot, node));
        assert_eq!(found, [(2, 5), (1, 1), (1, 0), (1, 0)]);
    });
}

struct NotSync(std::cell::Cell<u32>);

impl NotSync {
    #[pmuscope::node(packets = 1)]
    async fn count(&mut self, more: Box<dyn Fn() -> u32 + Send>) -> u32 {
        tokio::task::yield_now().await;
        self.0.get() + more()
    }
}

#[pmuscope::node(packets = 5)]
fn returned(number: &mut u32) -> impl Future<Output = u32> + Send {
    async fn read(number: &mut u32) -> u32 {
        yield_now().await;
        *number
    }
    if *number > 0 {
        return read(number);
    }
    *number = 1;
    read(number)
}

#[test]
fn the_attribute_keeps_a_future_send_and_measures_one_that_is_returned() {
    isolated(|| {
        let session = install("-e ticks");
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let task = runtime.spawn(async { NotSync(1.into()).count(Box::new(|| 2)).await + returned(&mut 7).await });
        assert_eq!(runtime.block_on(task).unwrap(), 10);
        let snapshot = session.close().unwrap();
        assert_eq!(["count", "returned"].map(|node| crate::ambient::totals(&snapshot, node)), [(2, 1), (2, 5)]);
    });
}
