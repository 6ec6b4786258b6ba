//! Where the control thread runs, and how it keeps out of the application's way, as /proc shows it.

use pmuscope::Session;
use pmuscope_lab::guard;
use pmuscope_lab::kernel::{allowed_cpus, on_thread, pin};
use pmuscope_lab::needs::{eventually, isolated};

use crate::support::*;

/// A field of the status of the process's control thread.
fn status(key: &str) -> Option<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let mut statuses = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("status")).ok());
    let status = statuses.find(|status| status.starts_with("Name:\tpmuscope\n"))?;
    status.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(":\t")?.to_owned()))
}

/// Adds a worker that is pinned to `cpu`, and stays.
fn add_worker(session: &'static Session, cpu: usize) {
    let (ready, is_ready) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        pin(cpu);
        let _probe = session.probe("w").unwrap();
        ready.send(()).unwrap();
        loop {
            std::thread::park();
        }
    });
    is_ready.recv().unwrap();
}

#[test]
fn it_leaves_each_cpu_that_gets_a_worker_and_says_when_none_is_left() {
    isolated(|| {
        let (cpus, session) = (allowed_cpus(), &*Box::leak(Box::new(open("-e ticks"))));
        for cpu in cpus.iter().copied().rev() {
            add_worker(session, cpu);
            let (snapshot, found, is_last) = (session.snapshot(), status("Cpus_allowed_list").unwrap(), cpu == cpus[0]);
            let highest: usize = found.rsplit([',', '-']).next().unwrap().parse().unwrap();
            assert!(if is_last { highest == cpu } else { highest < cpu }, "{found}");
            assert_eq!(json(&snapshot)["control"]["cpus"], found);
            assert_eq!(notes(&snapshot).contains(&format!("shares CPU {cpu},")), is_last, "{snapshot}");
        }
        session.close().unwrap();
    });
}

#[test]
fn it_goes_where_control_cpus_says_and_otherwise_says_why_not() {
    isolated(|| {
        let cpu = allowed_cpus().pop().unwrap();
        let session = open(&format!("--control-cpus {cpu},1023"));
        assert_eq!(status("Cpus_allowed_list"), Some(cpu.to_string()));
        drop(session);
        assert_mentions(notes(&open("--control-cpus 1022-1023").snapshot()), &["--control-cpus 1022-1023 is ignored"]);
        for list in ["''", "a", "3-1", "1024", "0-99999999999"] {
            assert_mentions(refusal(&format!("--control-cpus {list}")), &["must list CPUs below 1024"]);
        }
    });
}

#[test]
fn it_takes_no_signals_sleeps_until_it_is_asked_and_ends_with_the_session() {
    isolated(|| {
        let session = open("-e ticks");
        let (node, mut probe) = (session.node("n").unwrap(), session.probe("w").unwrap());
        let blocked = u64::from_str_radix(&status("SigBlk").unwrap(), 16).unwrap();
        assert!(
            [libc::SIGINT, libc::SIGTERM, libc::SIGALRM, libc::SIGUSR1].iter().all(|n| blocked >> (n - 1) & 1 == 1)
        );
        assert_mentions(std::fs::read_to_string("/proc/thread-self/status").unwrap(), &["SigBlk:\t0000000000000000"]);

        eventually("it to sleep", || status("State").filter(|state| state.starts_with('S')));
        let wakeups = || status("voluntary_ctxt_switches").unwrap().parse::<u64>().unwrap();
        let before = wakeups();
        for _ in 0..12 {
            probe.lap(node, 1);
            session.snapshot();
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        assert_eq!(wakeups(), before);
        session.close().unwrap();
        eventually("it to end", || status("State").is_none().then_some(()));
    });
}

#[test]
fn a_session_that_may_have_no_socket_counts_all_the_same() {
    on_thread(|| {
        guard::deny(libc::SYS_socket, libc::EPERM);
        let snapshot = ten_laps("-e ticks");
        assert_eq!(row(&snapshot, "w", "n").calls(), 10);
        assert_mentions(notes(&snapshot), &["neither be steered", "not permitted"]);
    });
}
