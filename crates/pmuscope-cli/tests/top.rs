//! `pmuscope top` in tmux, at 80 by 24.

mod support;

use pmuscope::Session;
use pmuscope_lab::needs::eventually;
use pmuscope_lab::workload::spin;
use support::terminal::Terminal;
use support::*;

#[test]
fn it_shows_rates_and_its_keys_steer_the_application() {
    let host = Host::new();
    let Some(terminal) = Terminal::open(host.variables(), "") else { return };
    terminal.showing(&["waiting for an application"]);
    let demo = host.demo("--name fwd --workers 2");
    terminal.showing(&[
        "running  inst-and-clock",
        "worker-1 █",
        "load",
        "/s busy",
        "pkt/s",
        "ticks/pkt",
        "32.0",
        "faults/s",
        "peak",
        "a app",
    ]);
    terminal.press(&["t"]);
    terminal.showing(&["per thread", "worker-0  route", "worker-1  route"]);

    std::fs::write(host.path("mine.toml"), "[events]\nt = 'ticks'\n[metrics.burst]\nformula = 'packets / calls'")
        .unwrap();
    terminal.press(&["t", "b", host.path("mine.toml").to_str().unwrap(), "Enter"]);
    terminal.showing(&["mine  epoch 2", "burst", "32.00"]);
    terminal.press(&["e", "cylces", "Enter"]);
    terminal.showing(&["mine  epoch 2", "cannot count `cylces`", "`cycles`"]);
    terminal.press(&["b", "inst-and-clock", "Down", "Up", "Enter"]);
    terminal.showing(&["inst-and-clock  epoch 3"]);
    terminal.press(&["s"]);
    terminal.showing(&["not counting", "s start"]);
    assert_eq!(host.json("show fwd")["counting"], false);

    let _sibling = host.demo("--name fwd --off");
    terminal.press(&["s"]);
    terminal.showing(&["running  inst-and-clock  epoch 4"]);
    drop(demo);
    terminal.showing(&["crashed"]);
    let next_run = host.demo("--name fwd");
    terminal.showing(&[&format!("pid {}  running", next_run.pid()), "its next run"]);
    terminal.press(&["q"]);
    terminal.showing(&["exit 0"]);
    host.run(&format!("top {}", next_run.pid())).assert_fails(1, &["needs a terminal"]);
}

#[test]
fn it_sorts_by_any_column_scrolls_and_shows_names_as_text() {
    isolated_in_host(|| {
        let session = Session::open("--name fwd -e ticks".parse().unwrap()).unwrap();
        let mut probe = session.probe("w\u{1b}[31m").unwrap();
        for packets in (1..=50).map(|n| n * 7 % 51) {
            probe.lap(session.node(&format!("n{packets:02}\n\u{1b}[2J")).unwrap(), packets);
        }
        Outcome::of(&mut in_own_host(&["stop", "fwd"])).success();
        let Some(terminal) = Terminal::open([], "fwd") else { return };
        let order = |title: &str| {
            let screen = terminal.showing(&[title, r"w\u{1b}[31m"]);
            let names =
                screen.lines().filter(|line| !line.contains("peak")).filter_map(|line| line.split_once(r"\n\u{1b}[2J"));
            names.map(|(name, _)| name.to_owned()).take(3).collect::<Vec<_>>()
        };
        terminal.press(&["Right", "Right", "Right"]);
        assert_eq!(order("▼pkt/call"), ["n50", "n49", "n48"]);
        terminal.press(&["-"]);
        assert_eq!(order("▲pkt/call"), ["n01", "n02", "n03"]);
        terminal.press(&["PageDown"; 5]);
        terminal.showing(&[r"n50\n\u{1b}[2J pkt/call: now 50.0"]);
        for (width, height) in [("1", "1"), ("20", "5"), ("200", "70")] {
            Outcome::of(&mut terminal.tmux(&["resize-window", "-x", width, "-y", height])).success();
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        terminal.showing(&["n01", "n50", "q quit"]);
    });
}

#[test]
fn a_threads_bar_is_red_when_its_core_is_full_and_green_when_it_has_room() {
    let [red, green] = ["\u{1b}[38;5;1m█", "\u{1b}[38;5;2m█"];
    isolated_in_host(|| {
        // An empty poll takes as long as a burst, so the loads are 100% and 25%.
        for (empty_polls, colour) in [(0, red), (3, green)] {
            let session = Session::open("--name fwd -e ticks".parse().unwrap()).unwrap();
            let (rx, mut probe) = (session.node("rx").unwrap(), session.probe("w").unwrap());
            let Some(terminal) = Terminal::open([], "fwd") else { return };
            eventually(&format!("a bar in {colour:?}"), || {
                for poll in 0..20_000 {
                    probe.begin();
                    spin(20_000);
                    if poll % (empty_polls + 1) == 0 { probe.lap(rx, 32) } else { probe.idle(rx) }
                }
                let screen = Outcome::of(&mut terminal.tmux(&["capture-pane", "-p", "-e"])).success();
                screen.contains(colour).then_some(())
            });
        }
    });
}
