//! What `cargo xtask dist` installs, as a compiler and a linker see it.

mod support;

use std::collections::BTreeSet;
use std::path::Path;

use pmuscope_lab::needs::program;
use support::*;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c");

fn symbols(host: &Host, flags: &[&str], file: &str) -> BTreeSet<String> {
    let listed = succeed(host.command("nm").args(["--format=just-symbols"]).args(flags).arg(host.prefix.join(file)));
    listed.lines().filter(|line| !line.is_empty() && !line.ends_with(':')).map(str::to_owned).collect()
}

/// The paths in the prefix of the plug-ins, one for each release of DPDK.
fn plugins(host: &Host) -> Vec<String> {
    let files = std::fs::read_dir(host.prefix.join("lib/pmuscope")).unwrap();
    let plugins = Vec::from_iter(files.map(|file| format!("lib/pmuscope/{}", file.unwrap().file_name().display())));
    assert!(!plugins.is_empty());
    plugins
}

fn pkg_config(host: &Host, flags: &str) -> Vec<String> {
    let mut command = host.command("pkg-config");
    command.env("PKG_CONFIG_PATH", host.prefix.join("lib/pkgconfig")).args(flags.split(' '));
    succeed(&mut command).split_whitespace().map(str::to_owned).collect()
}

#[test]
fn the_libraries_export_the_listed_symbols_and_the_plugins_alone() {
    let Some(host) = Host::new() else { return };
    let listed = include_str!("../public-symbols.txt").lines().filter(|line| !line.starts_with('#'));
    let listed: BTreeSet<String> = listed.map(str::to_owned).collect();
    for (flag, file) in [("--dynamic", "lib/libpmuscope.so.1"), ("--extern-only", "lib/libpmuscope.a")] {
        let mut exported = symbols(&host, &[flag, "--defined-only"], file);
        exported.retain(|symbol| !symbol.starts_with("pmuscope_plugin_"));
        assert_eq!(exported, listed, "{file}");
    }
    let library = succeed(host.command("readelf").arg("-d").arg(host.prefix.join("lib/libpmuscope.so")));
    assert_mentions(library, &["soname: [libpmuscope.so.1]"]);
    for plugin in plugins(&host) {
        let needed = symbols(&host, &["--dynamic", "--undefined-only"], &plugin);
        assert!(needed.contains("pmuscope_node") && !needed.iter().any(|symbol| symbol.contains("rte_")), "{needed:?}");
        let exported = symbols(&host, &["--dynamic", "--defined-only"], &plugin);
        assert_eq!(Vec::from_iter(exported), ["pmuscope_dpdk_plugin"]);
    }
}

#[test]
fn a_plugin_of_release_0_1_is_refused_by_name_and_the_application_runs_on() {
    let Some(host) = Host::new() else { return };
    let plugin = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libold-plugin.so");
    let mut compiler = host.command("gcc");
    compiler
        .args(["-shared", "-fPIC", "-Wl,-z,now", "-o"])
        .arg(&plugin)
        .arg(Path::new(SOURCES).join("release-0.1/plugin.c"));
    succeed(compiler.args(pkg_config(&host, "--libs pmuscope")));
    let printed = succeed(
        host.command(host.prefix.join("tests/toy"))
            .args(["run", "show"])
            .env("LD_PRELOAD", &plugin)
            .env("LD_LIBRARY_PATH", host.prefix.join("lib")),
    );
    assert_mentions(
        printed,
        &["libold-plugin.so was built for version 1 of the plug-in API", "build it again", "32000"],
    );
}

#[test]
fn a_plugin_needs_only_one_call_of_the_api_to_load_and_be_refused() {
    let Some(host) = Host::new() else { return };
    let listed = succeed(host.command("nm").arg("--dynamic").arg(host.prefix.join(&plugins(&host)[0])));
    let needed: Vec<&str> = listed.lines().filter_map(|line| line.trim().strip_prefix("U pmuscope_plugin_")).collect();
    assert_eq!(needed, ["attach"]);
}

#[test]
fn the_headers_compile_cleanly_as_c11_and_cpp17_with_and_without_dpdk() {
    let Some(host) = Host::new() else { return };
    let text = "int use(struct pmuscope_session *s);
        int use(struct pmuscope_session *s) {
            struct pmuscope_probe *p = pmuscope_probe_open(s, \"w\");
            PMUSCOPE_SCOPE(scope, p, 0);
            pmuscope_begin(p); pmuscope_lap(p, 0, 1); pmuscope_idle(p, 0);
            return pmuscope_enter(p, 0) + pmuscope_leave(p, 0, 1) + rte_pmu_init() + (rte_pmu_read(0) > 0);
        }\n";
    let strict = "-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wundef -Wcast-qual -Werror";
    let compat = format!("-I{}", host.prefix.join("include/pmuscope/compat").display());
    for (source, flags) in [
        (format!("#include <pmuscope/compat/rte_pmu.h>\n{text}"), pkg_config(&host, "--cflags pmuscope")),
        ("#include <pmuscope/plugin.h>\n#include <pmuscope.h>\n".to_owned(), pkg_config(&host, "--cflags pmuscope")),
        (format!("#include <rte_pmu.h>\n{text}"), vec![compat.clone()]),
    ] {
        std::fs::write(host.path("use.c"), source).unwrap();
        for language in ["gcc -std=c11 -Wstrict-prototypes -O0", "g++ -x c++ -std=c++17 -Wold-style-cast -O2"] {
            let words: Vec<&str> = language.split(' ').chain(strict.split(' ')).collect();
            succeed(host.command(words[0]).args(&words[1..]).args(&flags).args(["-c", "use.c"]));
        }
    }
    std::fs::write(host.path("use.c"), format!("#include <rte_eal.h>\n#include <rte_pmu.h>\n{text}")).unwrap();
    succeed(host.command("gcc").args([&compat, "-Werror", "-c", "use.c"]).args(pkg_config(&host, "--cflags libdpdk")));
}

#[test]
fn a_program_links_the_static_library_through_pkg_config() {
    let Some(host) = Host::new() else { return };
    let flags = pkg_config(&host, "--static --cflags --libs pmuscope");
    let flags = flags.iter().map(|flag| if flag == "-lpmuscope" { "-l:libpmuscope.a" } else { flag });
    succeed(host.command("gcc").arg(Path::new(SOURCES).join("api.c")).args(flags).args(["-o", "static"]));
    let snapshot = serde_json::from_str(&succeed(host.command(host.path("static")).arg("bad_ids"))).unwrap();
    assert_eq!((packets(&snapshot, "w", "rx"), snapshot["app"].as_str()), (32, Some("static")));
}

#[test]
fn the_manuals_examples_compile_and_the_first_one_counts() {
    let Some(host) = Host::new() else { return };
    let blocks = include_str!("../../../docs/c.md").split("```c").skip(1);
    let blocks: Vec<&str> =
        blocks.map(|block| block.split("```").next().unwrap().trim_start_matches(" loop.c")).collect();
    std::fs::write(host.path("loop.c"), blocks.concat()).unwrap();
    let flags = pkg_config(&host, "--cflags --libs pmuscope");
    succeed(host.command("gcc").args(["-Wall", "-Wextra", "-Werror", "loop.c", "-o", "loop"]).args(flags));
    succeed(host.command(host.path("loop")).env("LD_LIBRARY_PATH", host.prefix.join("lib")));
    assert_eq!((blocks.len(), packets(&host.json("fwd.json"), "worker-0", "route")), (3, 32_000));
}

#[test]
fn the_c_tests_are_clean_under_valgrind() {
    let Some((host, valgrind)) = Host::new().zip(program("valgrind")) else { return };
    pmuscope_lab::require!(perf_events);
    let api = ["faults", "null_pointers", "bad_text", "bad_ids", "unbalanced", "lifetimes", "telemetry", "counters"];
    let rte_pmu = [
        "failed_open_closes_nothing",
        "failure_is_told_and_not_retried",
        "event_added_after_a_read",
        "init_after_fini",
        "eight_events",
    ];
    let cases = api.map(|case| ("api", case)).into_iter().chain(rte_pmu.map(|case| ("rte_pmu", case)));
    for (program, case) in cases.chain([("plugins", "two_plugins")]) {
        let mut command = host.command(&valgrind);
        command.args(["-q", "--error-exitcode=9", "--leak-check=full"]);
        succeed(command.env("UNDER_VALGRIND", "1").arg(host.prefix.join("tests").join(program)).arg(case));
    }
}

#[test]
fn the_debian_package_works_by_itself_and_has_its_manuals() {
    let Some((host, man)) = Host::new().zip(program("dpkg-deb").and(program("man"))) else { return };
    let package = std::fs::read_dir(host.prefix.join("debian")).unwrap().next().unwrap().unwrap().path();
    let unpacked = Path::new(env!("CARGO_TARGET_TMPDIR")).join("unpacked");
    let _ = std::fs::remove_dir_all(&unpacked);
    succeed(host.command("dpkg-deb").arg("--extract").args([&package, &unpacked]));
    assert_mentions(
        succeed(host.command("dpkg-deb").arg("--field").arg(&package)),
        &["Package: pmuscope", "Depends: libc6 (>= 2."],
    );
    let usr = unpacked.join("usr");
    let pmuscope = || host.command(usr.join("bin/pmuscope"));
    assert_mentions(succeed(pmuscope().args(["demo", "--packets", "64"])), &["forwarded 64 of 64"]);
    assert_mentions(
        succeed(pmuscope().args(["run", "--", "cat", "/proc/self/maps"])),
        &["unpacked/usr/lib/libpmuscope-dpdk.so", "unpacked/usr/lib/libpmuscope.so.1"],
    );
    assert_mentions(std::fs::read_to_string(usr.join("lib/pkgconfig/pmuscope.pc")).unwrap(), &["prefix=/usr\n"]);
    for file in [
        "include/pmuscope/compat/rte_pmu.h",
        "lib/libpmuscope.so",
        "lib/libpmuscope.a",
        "share/zsh/vendor-completions/_pmuscope",
        "share/fish/vendor_completions.d/pmuscope.fish",
    ] {
        assert!(usr.join(file).exists(), "{file}");
    }
    for plugin in plugins(&host) {
        assert!(usr.join(&plugin).exists(), "{plugin}");
    }
    let page =
        succeed(host.command(man).arg("-M").arg(usr.join("share/man")).arg("pmuscope-pcie-model").env("LC_ALL", "C"));
    assert_mentions(page, &["--lanes", "Max Payload Size"]);
    let complete =
        "source $0; COMP_WORDS=(pmuscope diff --fa); COMP_CWORD=2; _pmuscope pmuscope --fa diff; echo $COMPREPLY";
    assert_eq!(
        succeed(
            host.command("bash").args(["-c", complete]).arg(usr.join("share/bash-completion/completions/pmuscope"))
        ),
        "--fail-above\n"
    );
}
