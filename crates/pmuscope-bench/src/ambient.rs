//! What an ambient scope costs beside a plain one and its peers, and what a further thread's probe costs to open.

use std::pin::{Pin, pin};
use std::process::Command;
use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::channel;
use std::task::{Context, Waker};
use std::time::Instant;

use anyhow::Result;
use pmuscope::{Measurable, Node, Probe, Session};
use pmuscope_lab::kernel::{on_thread, user_nanoseconds};
use pmuscope_lab::oracle::Oracle;

use crate::instructions::FOUR;
use crate::scope_cost::{ScopeCost, cost_of, work};
use crate::time::{in_burst, race, spread, turn};

const POOL_THREADS: usize = 64;
/// The kernel divides a process's time between the modes by its timer's ticks, so a turn takes many pools.
const POOLS_PER_TURN: usize = 100;
const OPENING_TURNS: usize = 11;

pub(crate) fn print_instructions() -> Result<()> {
    println!("{:<48}{:>12}{:>16}", "instructions, with four hardware events", "in a loop", "in a function");
    let costs = measure()?;
    #[cfg(feature = "peers")]
    let costs = [costs.as_slice(), &crate::peers::instructions()].concat();
    for (name, [in_loop, in_function]) in costs {
        println!("{name:<48}{in_loop:>12}{in_function:>16}");
    }
    println!("a poll of a `measured` future, as an outermost scope: {}", on_thread(poll_instructions));
    println!("a further thread's first scope, in user mode: {}", opening_instructions());
    Ok(())
}

pub(crate) fn print_times() -> Result<()> {
    Session::open("-e ticks".parse()?)?.install()?;
    let inside_another = Box::new(|| {
        pmuscope::scope!("outer");
        crate::time::timed(|_| ambient())
    });
    let contestants = vec![
        ("a plain scope, ticks only", in_burst("-e ticks", plain)?),
        ("an ambient scope inside another", inside_another),
        ("an outermost ambient scope", turn(ambient)),
    ];
    #[cfg(feature = "peers")]
    let contestants = Vec::from_iter(contestants.into_iter().chain(crate::peers::contestants()));
    race(contestants);

    let microseconds = in_pool(|| {
        let start = Instant::now();
        ambient();
        start.elapsed().as_secs_f64() * 1e6
    });
    println!("\na further thread's first scope, with the kernel's calls, in microseconds: {}", spread(microseconds));
    let in_user_mode = (0..OPENING_TURNS).map(|_| Ok(user_microseconds("scopes")? - user_microseconds("none")?));
    println!("in user mode, with the default bundle: {}", spread(in_user_mode.collect::<Result<_>>()?));
    Ok(())
}

/// This installs a session. No scope has packets, as the bursts that are studied would then blur the counts.
fn measure() -> Result<[ScopeCost; 6]> {
    let options = format!("-e {}", FOUR.join(","));
    let session = Session::open(options.parse()?)?;
    let (node, mut own_probe) = (session.node("node")?, session.probe("worker")?);
    let probe = &mut own_probe;
    probe.begin();
    let plain = cost_of!(|probe: &mut Probe, node: Node| let _scope = probe.scope(node, 0););
    let with_begin = cost_of!(|probe: &mut Probe, node: Node| probe.begin(); let _scope = probe.scope(node, 0););
    drop((own_probe, session));

    let ambient = || cost_of!(| | pmuscope::scope!("node"););
    let no_session = ambient();
    Session::open(options.parse()?)?.install()?;
    let (outermost, both, inner) = on_thread(|| {
        let outermost = ambient();
        let both = cost_of!(| | pmuscope::scope!("outer"); pmuscope::scope!("node"););
        pmuscope::scope!("outer");
        (outermost, both, ambient())
    });
    Ok([
        ("A plain scope", plain),
        ("An ambient scope inside another", inner),
        ("`begin` and a plain scope", with_begin),
        ("An outermost ambient scope", outermost),
        ("The same with one inside it, both", both),
        ("An ambient scope, no session", no_session),
    ])
}

/// What `measured` adds to each poll of a future, once a session has been installed.
fn poll_instructions() -> u64 {
    fn cost_of_poll(future: Pin<&mut dyn Future<Output = ()>>) -> u64 {
        let (mut future, mut context) = (std::hint::black_box(future), Context::from_waker(Waker::noop()));
        crate::instructions::cost(|| _ = future.as_mut().poll(&mut context))
    }
    cost_of_poll(pin!(std::future::pending().measured("node"))) - cost_of_poll(pin!(std::future::pending()))
}

/// The most user-mode instructions that the first scope takes on any thread of a pool.
fn opening_instructions() -> u64 {
    let counts = in_pool(|| {
        let mut oracle = Oracle::instructions(false).expect("the lab counts instructions");
        let before = oracle.read();
        ambient();
        oracle.read() - before
    });
    // The first thread also finds the scope's node.
    counts[1..].iter().copied().max().unwrap_or(0)
}

/// The time in user mode for each thread of a pool. Each pool has a process of its own, as a later one would take over the
/// totals of the first, and so be quicker.
fn user_microseconds(work: &str) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for _ in 0..POOLS_PER_TURN {
        let output = Command::new(std::env::current_exe()?).args(["pool", work]).output()?;
        nanoseconds += str::from_utf8(&output.stdout)?.trim().parse::<f64>()?;
    }
    Ok(nanoseconds / 1e3 / (POOLS_PER_TURN * POOL_THREADS) as f64)
}

/// Starts a pool whose threads have a scope or not, and prints the process's nanoseconds in user mode before they end.
pub(crate) fn print_user_time_of_pool(has_scopes: bool) -> Result<()> {
    Session::open(Default::default())?.install()?;
    ambient();
    let started = AtomicUsize::new(0);
    in_pool(|| {
        if has_scopes {
            ambient();
        }
        if started.fetch_add(1, Relaxed) + 1 == POOL_THREADS {
            println!("{}", user_nanoseconds());
        }
    });
    Ok(())
}

/// Runs `first` on each thread of a pool as it starts, one at a time, while the earlier ones stay alive.
fn in_pool<T: Send>(first: impl Fn() -> T + Sync) -> Vec<T> {
    let (all_started, (sender, results)) = (Barrier::new(POOL_THREADS), channel());
    std::thread::scope(|threads| {
        let start_one = |number: usize| {
            let run = || {
                let _ = sender.send(first());
                all_started.wait();
            };
            std::thread::Builder::new().name(format!("pool-{number}")).spawn_scoped(threads, run).expect("a thread");
            results.recv().expect("a thread of the pool has failed")
        };
        (0..POOL_THREADS).map(start_one).collect()
    })
}

#[inline(never)]
fn ambient() {
    pmuscope::scope!("node", 32);
    work();
}

#[inline(never)]
fn plain(probe: &mut Probe, node: Node) {
    let _scope = probe.scope(node, 32);
    work();
}

#[test]
fn an_ambient_scope_costs_what_the_manual_says() {
    pmuscope_lab::require!(lab);
    pmuscope_lab::needs::isolated(|| {
        let (costs, opening) = (measure().unwrap(), opening_instructions());
        pmuscope_lab::needs::say(&format!("{costs:?}, and {opening} to open a probe"));
        let [plain, inner, with_begin, outermost, _, no_session] = costs.map(|(_, cost)| cost);
        for way in 0..2 {
            assert!(inner[way] <= plain[way] + 15 && outermost[way] <= with_begin[way] + 15);
            assert!(no_session[way] <= 6);
        }
        // An instruction takes a nanosecond in the lab, so this is 50 µs.
        assert!(opening < 50_000);
        let mismatches =
            costs.iter().filter_map(|(name, [in_loop, _])| pmuscope_lab::figures::mismatch(name, *in_loop));
        assert_eq!(Vec::from_iter(mismatches), [""; 0]);
    });
}
