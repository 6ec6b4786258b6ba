//! The front, which picks the plug-in for the application's release of DPDK.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pmuscope_lab::needs::eventually;
use pmuscope_lab::testpmd::Testpmd;

use crate::application::Application;
use crate::support::dpdk::release;
use crate::support::*;
use crate::{compile, eal, host, source};

/// The release that this run is for, such as 24.11. `cargo xtask` names it when it is not this machine's own.
fn expected_release(host: &Host) -> String {
    let (year, month) = release(host);
    std::env::var("PMUSCOPE_DPDK_RELEASE").unwrap_or(format!("{year}.{month:02}"))
}

/// The names of the plug-ins that a process has loaded.
fn loaded_plugins(pid: u32) -> Vec<String> {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let names = maps.lines().filter_map(|line| Some(line.split_once("/lib/pmuscope/")?.1.to_owned()));
    Vec::from_iter(BTreeSet::from_iter(names))
}

/// Makes a prefix that has the front and no plug-in. It is not in the host's directory, where code may not be run.
fn prefix_without_plugins(host: &Host) -> PathBuf {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-plugins");
    let _ = std::fs::remove_dir_all(&prefix);
    std::fs::create_dir_all(prefix.join("lib/pmuscope")).unwrap();
    for file in ["lib/libpmuscope-dpdk.so", "lib/libpmuscope.so.1"] {
        std::fs::copy(host.prefix.join(file), prefix.join(file)).unwrap();
    }
    prefix.canonicalize().unwrap()
}

#[test]
fn only_the_plugin_for_the_applications_release_is_loaded() {
    let Some((host, _turn)) = host() else { return };
    let testpmd = Testpmd::start(host.pmuscope("run --"), &eal("--vdev net_null0"), "");
    assert_eq!(loaded_plugins(testpmd.pid()), [format!("libpmuscope-dpdk-{}.so", expected_release(&host))]);
}

#[test]
fn a_missing_or_damaged_plugin_gets_one_line_with_the_command_that_builds_it() {
    let Some((host, _turn)) = host() else { return };
    let (prefix, release) = (prefix_without_plugins(&host), expected_release(&host));
    let said = || {
        let mut launcher = host.pmuscope("run -- taskset -c 0-1023");
        launcher.env("PMUSCOPE_PLUGIN", prefix.join("lib/libpmuscope-dpdk.so"));
        let mut testpmd = Testpmd::start(launcher, &eal("--vdev net_null0"), "");
        eventually("packets", || (testpmd.forward_for(Duration::from_millis(10))[1] > 0).then_some(()));
        let [line] = testpmd.quit().try_into().unwrap();
        line
    };
    let fix = format!("(fix: cargo xtask dist --prefix {} --dpdk ", prefix.display());
    assert_mentions(said(), &[&format!("counting nothing: there is no plug-in for DPDK {release}"), &fix]);
    std::fs::write(prefix.join(format!("lib/pmuscope/libpmuscope-dpdk-{release}.so")), "cut short").unwrap();
    assert_mentions(said(), &[&format!("counting nothing: cannot load the plug-in for DPDK {release}"), &fix]);
}

#[test]
fn dpdk_inside_a_library_that_is_loaded_locally_is_counted_from_its_first_packet() {
    let Some((host, _turn)) = host() else { return };
    let library = compile(&host, &source("forward.c"), "--cflags --libs", &["-shared", "-fPIC"]);
    let loader = library.with_file_name("loader");
    succeed(host.command("gcc").arg(source("loader.c")).args(["-ldl", "-o"]).arg(&loader));
    let mut launcher = host.pmuscope("run --");
    launcher.env("LIBRARY", library);
    let mut application = Application::start(launcher, &loader, &eal("--no-shconf --vdev net_null0"));
    let total = application.order("");
    assert_eq!(packets(&host.show(application.pid()), "lcore-0", "rx.0.0"), total);
    assert!(!application.end().contains("attached late"));
}
