//! From addresses to names.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Stdio;

use pmuscope_lab::needs::eventually;
use pmuscope_lab::require;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::profiled::*;
use crate::support::*;
use crate::{as_nobody, compile, host, nobodys_scratch, scratch};

const BUILD_ID: &str = "-Wl,--build-id=0x12345678";

fn start(host: &Host, program: &Path) -> Profiled {
    Profiled::by(host.command(program).args(["laps", ""]))
}

fn leading_name(snapshot: &Value, node: &str) -> String {
    of_node(snapshot, node)["functions"][0]["name"].as_str().unwrap().to_owned()
}

#[test]
fn inlined_functions_lines_and_call_chains_are_the_sources() {
    let Some((host, _turn)) = host() else { return };
    let dir = scratch();
    let program = start(&host, &compile(&host, dir.path(), "-g -gz -O0 -no-pie"));
    let snapshot = profile(&host, &format!("{} -g --lines", program.pid()));
    let shared = function(of_node(&snapshot, "route"), "shared");
    assert_eq!((&shared["object"], &shared["inlined"][0]["name"]), (&"profiled".into(), &"spin".into()));

    let (file, line) = shared["lines"][0]["name"].as_str().unwrap().rsplit_once(':').unwrap();
    let source = std::fs::read_to_string(file).unwrap();
    assert_mentions(source.lines().nth(line.parse::<usize>().unwrap() - 1).unwrap(), &["__asm__ volatile(\"1:"]);
    let frames = of_node(&snapshot, "route")["stacks"][0]["frames"].as_array().unwrap();
    assert!(frames.ends_with(&["main", "route_packets", "shared", "spin"].map(Value::from)), "{frames:?}");
}

#[test]
fn rust_and_cpp_names_are_demangled() {
    let Some((host, _turn)) = host() else { return };
    let dir = scratch();
    let path = compile(&host, dir.path(), "-O2");
    let names = [
        ("parse_only=_ZN6parser4nextEj", "parser::next(unsigned int)"),
        ("route_only=_ZN5table6lookup17h0123456789abcdefE", "table::lookup"),
        ("shared=_RNvC4hash3mix", "hash::mix"),
    ];
    succeed(host.command("objcopy").args(names.map(|(symbol, _)| format!("--redefine-sym={symbol}"))).arg(&path));
    let program = start(&host, &path);
    let snapshot = profile(&host, &program.pid().to_string());
    for (node, (_, name)) in ["parse", "route", "route"].into_iter().zip(names) {
        function(of_node(&snapshot, node), name);
    }
}

#[test]
fn a_stripped_program_has_offsets_until_its_debug_file_is_found_by_build_id() {
    let Some((host, _turn)) = host() else { return };
    let dir = scratch();
    let path = compile(&host, dir.path(), &format!("-O2 -g {BUILD_ID}"));
    let symbols = succeed(host.command("nm").arg(&path));
    let address = symbols.lines().find_map(|line| line.strip_suffix(" t shared")).unwrap().trim_start_matches('0');
    std::fs::create_dir_all(host.path("debug/.build-id/12")).unwrap();
    succeed(host.command("objcopy").arg("--only-keep-debug").arg(&path).arg("debug/.build-id/12/345678.debug"));
    succeed(host.command("strip").arg(&path));

    let program = start(&host, &path);
    let stripped = profile(&host, &program.pid().to_string());
    assert_eq!(leading_name(&stripped, "route"), format!("profiled+0x{address}"));
    assert_mentions(&stripped["notes"], &["has no names", "/usr/lib/debug/.build-id/12/345678.debug"]);
    let named = profile(&host, &format!("{} --debug-dir debug", program.pid()));
    assert_eq!(function(of_node(&named, "route"), "shared")["inlined"][0]["name"], "spin");
}

#[test]
fn a_stripped_program_of_debians_names_its_debug_package() {
    let Some((host, _turn)) = host() else { return };
    let Some(_) = pmuscope_lab::needs::program("dpkg-query") else { return };
    // b2sum does its own hashing, which md5sum leaves to OpenSSL from Debian 13 on.
    let mut hashing = host.command("b2sum").arg("/dev/zero").spawn().unwrap();
    let snapshot = profile(&host, &format!("-p {}", hashing.id()));
    hashing.kill().and_then(|()| hashing.wait()).unwrap();
    assert_mentions(&snapshot["notes"], &["b2sum has no names", "install coreutils-dbgsym"]);
}

#[test]
fn a_program_whose_file_has_been_replaced_keeps_its_own_names() {
    require!(root);
    let Some((host, _turn)) = host() else { return };
    let dir = nobodys_scratch(&host);
    let path = compile(&host, dir.path(), "-O2");
    let program = Profiled::by(as_nobody(&host, &path).env("LD_LIBRARY_PATH", dir.path()).args(["laps", ""]));
    succeed(host.command("objcopy").arg("--redefine-sym=shared=another").arg(&path).arg(dir.path().join("next")));
    std::fs::rename(dir.path().join("next"), &path).unwrap();

    assert_eq!(leading_name(&profile(&host, &program.pid().to_string()), "route"), "shared");
    // Its own user may not follow /proc/PID/map_files.
    let args = ["profile", &program.pid().to_string(), "--seconds", "0.5"];
    assert_mentions(succeed(as_nobody(&host, host.prefix.join("bin/pmuscope")).args(args)), &["shared  (profiled)"]);
}

#[test]
fn a_program_in_other_namespaces_has_its_names() {
    require!(root);
    let Some((host, _turn)) = host() else { return };
    let (dir, script) = (scratch(), r#"mount -t tmpfs tmpfs "$0" && cp "$1" "$0" && exec "$0/profiled" laps ''"#);
    let mut command = host.command("unshare");
    command.args(["--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-c", script]);
    command.arg(dir.path()).arg(host.prefix.join("tests/profiled")).env("LD_LIBRARY_PATH", host.prefix.join("lib"));
    let _program = Profiled::by(&mut command);
    assert!(!dir.path().join("profiled").exists());
    assert_eq!(leading_name(&profile(&host, "profiled"), "route"), "shared");
}

/// The debug file takes the damage, as a running program's own file cannot be written.
#[test]
fn a_damaged_file_never_crashes_the_command() {
    let Some((host, _turn)) = host() else { return };
    let dir = scratch();
    let (path, debug) =
        (compile(&host, dir.path(), &format!("-O2 -g {BUILD_ID}")), host.path(".build-id/12/345678.debug"));
    std::fs::create_dir_all(debug.parent().unwrap()).unwrap();
    succeed(host.command("objcopy").arg("--only-keep-debug").arg(&path).arg(&debug));
    succeed(host.command("strip").arg(&path));
    // The loader does not look at the sections, so the program still runs with their table far past its end.
    let lost = dir.path().join("lost");
    std::fs::copy(&path, &lost).unwrap();
    std::fs::File::options().write(true).open(&lost).unwrap().write_all_at(&[0x7f; 8], 0x28).unwrap();
    let program = start(&host, &lost);
    assert_mentions(&profile(&host, &program.pid().to_string())["notes"], &["lost has no names, as it is damaged"]);
    drop(program);

    let (program, whole, mut random) = (start(&host, &path), std::fs::read(&debug).unwrap(), 1_u64);
    for round in 0..30 {
        let mut damaged = whole.clone();
        for _ in 0..1 << (round % 10) {
            random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            damaged[(random >> 33) as usize % whole.len()] = (random >> 20) as u8;
        }
        std::fs::write(&debug, damaged).unwrap();
        let args = format!("profile {} --seconds 0.02 --lines --debug-dir . -e cpu-clock", program.pid());
        let output = host.pmuscope(&args).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "round {round}: {output:?}");
    }
}

#[test]
fn a_process_whose_threads_and_libraries_come_and_go_has_the_names_of_each() {
    let Some((host, _turn)) = host() else { return };
    let dir = scratch();
    let switch_to = |name: &str| {
        let body = "{ for (volatile long i = 0; i < 100000000; i++) ; }";
        std::fs::write(host.path("lib.c"), format!("static void {name}(void) {body} void run(void) {{ {name}(); }}"))
            .unwrap();
        succeed(host.command("cc").args(["-shared", "-fPIC", "lib.c", "-o"]).arg(dir.path().join(name)));
        succeed(host.command("ln").arg("-sf").arg(dir.path().join(name)).arg("next"));
    };
    switch_to("before");
    let program = Profiled::by(&mut host.command(host.prefix.join("tests/changing")));
    let mut command = host.pmuscope(&format!("profile -p {} --seconds 600 --csv", program.pid()));
    let command = command.stdout(Stdio::piped()).spawn().unwrap();
    let open_files = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", command.id())).unwrap().flatten();
        Vec::from_iter(files.filter_map(|file| file.path().read_link().ok()))
    };
    // The command opens a library when it has its first sample there.
    let await_samples =
        |name: &str| eventually(name, || open_files().iter().any(|file| file.ends_with(name)).then_some(()));
    for name in ["before", "second", "third", "after"] {
        if name != "before" {
            switch_to(name);
        }
        await_samples(name);
    }
    // The threads that have ended have given their events back.
    assert!(open_files().iter().filter(|file| file.ends_with("anon_inode:[perf_event]")).count() <= 3);
    kill_process(Pid::from_child(&command), Signal::INT).unwrap();
    assert_mentions(
        String::from_utf8(command.wait_with_output().unwrap().stdout).unwrap(),
        &[",before,before,", ",after,after,"],
    );
}

#[test]
fn a_debug_link_is_followed_but_not_to_a_file_of_holes() {
    let Some((host, _turn)) = host() else { return };
    let dir = scratch();
    let (path, debug) = (compile(&host, dir.path(), "-O2 -g"), dir.path().join("own.debug"));
    succeed(host.command("objcopy").arg("--only-keep-debug").arg(&path).arg(&debug));
    succeed(host.command("objcopy").args(["--strip-all", "--add-gnu-debuglink"]).arg(&debug).arg(&path));
    let program = start(&host, &path);
    assert_eq!(leading_name(&profile(&host, &program.pid().to_string()), "route"), "shared");
    // Reading this to its end would take many minutes.
    std::fs::File::create(&debug).unwrap().set_len(1 << 40).unwrap();
    assert_mentions(&profile(&host, &program.pid().to_string())["notes"], &["has no names"]);
}
