//! `run`: becomes a command that has the DPDK plug-in preloaded. So its pid, signals and status are the command's own.
//!
//! Nothing that goes wrong here keeps the command from running.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use object::{Object, ObjectSymbol, ReadCache};
use pmuscope_events::Problem;
use rustix::process::{getegid, geteuid};

use crate::options::SessionFlags;
use crate::print::shown;
use crate::sigpipe;

const PLUGIN: &str = "libpmuscope-dpdk.so";
const EAL_INIT: &[u8] = b"rte_eal_init";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The application and its arguments, or a command that starts it.
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    session: SessionFlags,
}

/// Whether the plug-in can get at the DPDK in a program.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Dpdk {
    Hidden,
    Reachable,
}

pub(crate) fn run(Args { command: words, session }: &Args) -> ExitCode {
    let mut command = Command::new(&words[0]);
    // The plug-in checks the flags, on the host and with the variables that the application ends up with.
    match plugin().and_then(|plugin| Ok((plugin, session.joined()?))) {
        Ok((plugin, options)) => {
            let others = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty());
            let preload = others.into_iter().chain([plugin.into()]).collect::<Vec<_>>().join(OsStr::new(":"));
            // gcc's address sanitizer ends a program into which another library is preloaded.
            let sanitizer = ["verify_asan_link_order=0".into(), std::env::var_os("ASAN_OPTIONS").unwrap_or_default()];
            command.env("ASAN_OPTIONS", sanitizer.join(OsStr::new(":")));
            command.env("LD_PRELOAD", preload).env("PMUSCOPE_RUN", options);
            if let Some(problem) = doubt(words) {
                say(&problem);
            }
        }
        Err(problem) => say(&problem.context("counting nothing")),
    }
    ExitCode::from(exec(command, words))
}

/// Ends the process on a command line that cannot be parsed. If that is a `run` with a command, the command still runs.
pub(crate) fn despite(error: &clap::Error, command_line: &[OsString]) -> ! {
    let mut words = command_line.iter().skip(1).cloned();
    let is_run = error.use_stderr() && words.next().is_some_and(|word| word == "run");
    // After a program's name, the `--` may be that program's.
    let is_run = is_run && words.by_ref().take_while(|word| word != "--").all(|word| which::which(word).is_err());
    let words: Vec<OsString> = words.collect();
    if !is_run || words.is_empty() {
        error.exit();
    }
    let text = error.to_string();
    let reason = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
    say(&Problem::new(reason).context("counting nothing").fix("see `pmuscope run --help`"));
    std::process::exit(exec(Command::new(&words[0]), &words).into())
}

/// Becomes the command. If that fails, returns the status that a shell would give.
fn exec(mut command: Command, words: &[OsString]) -> u8 {
    let error = sigpipe::inherited(command.args(&words[1..])).exec();
    let _ = writeln!(io::stderr(), "error: cannot run `{}`: {error}", shown(&words[0]));
    if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}

fn say(problem: &Problem) {
    let _ = writeln!(io::stderr(), "pmuscope: {}", problem.one_line());
}

fn plugin() -> Result<PathBuf, Problem> {
    let program = std::env::current_exe().unwrap_or_default();
    let beside = || program.ancestors().nth(2).unwrap_or(&program).join("lib").join(PLUGIN);
    let path = std::env::var_os("PMUSCOPE_PLUGIN").map_or_else(beside, PathBuf::from);
    let readable = File::open(&path).and_then(|mut file| file.read(&mut [0]));
    let found = readable.and_then(|_| path.canonicalize()).map_err(|error| {
        Problem::new(format!("there is no plug-in at {}: {error}", path.display()))
            .fix("install it with `cargo xtask dist --prefix DIR` and use DIR/bin/pmuscope, or set PMUSCOPE_PLUGIN")
    })?;
    if found.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)) {
        let problem = Problem::new(format!("LD_PRELOAD cannot name {}", found.display()));
        return Err(problem.fix("install it where the path has no space or colon"));
    }
    Ok(found)
}

/// Why the command will probably not be counted. Any of its words may be the application, as under `taskset`.
fn doubt(words: &[OsString]) -> Option<Problem> {
    // A command that is not there gets an error of its own.
    which::which(&words[0]).ok()?;
    let programs = words.iter().filter_map(|word| which::which(word).ok());
    let (dpdk, program) = programs.map(|program| (dpdk_in(&program), program)).max()?;
    match dpdk {
        None => Some(Problem::new(format!(
            "`{}` is not a DPDK application, so the plug-in counts only one that it starts",
            shown(&words[0])
        ))),
        Some(Dpdk::Hidden) => {
            let problem =
                Problem::new(format!("counting nothing: `{}` does not export DPDK's symbols", shown(program)));
            Some(problem.fix("link it with -Wl,--export-dynamic, as `pkg-config --static --libs libdpdk` does"))
        }
        Some(Dpdk::Reachable) => {
            let sudo = words.iter().map(Path::new).find(|word| word.file_name().is_some_and(|name| name == "sudo"));
            if sudo.is_none() && !gains_privileges(&program) {
                return None;
            }
            let raised = sudo.unwrap_or(&program);
            let reason = format!("counting nothing: `{}` gains privileges, and so drops LD_PRELOAD", shown(raised));
            Some(
                Problem::new(reason)
                    .fix("run `sudo pmuscope run`, or give the application `-d` and the plug-in's path"),
            )
        }
    }
}

fn dpdk_in(program: &Path) -> Option<Dpdk> {
    let cache = ReadCache::new(File::open(program).ok()?);
    let file = object::File::parse(&cache).ok()?;
    let is_eal_init = |symbol: object::Symbol<'_, '_, _>| symbol.name_bytes() == Ok(EAL_INIT);
    if file.dynamic_symbols().any(is_eal_init) {
        Some(Dpdk::Reachable)
    } else if file.symbols().any(is_eal_init) {
        Some(Dpdk::Hidden)
    } else {
        None
    }
}

fn gains_privileges(program: &Path) -> bool {
    let Ok(file) = program.metadata() else { return false };
    let has_capabilities = rustix::fs::getxattr(program, "security.capability", &mut [0_u8; 64][..]).is_ok();
    file.mode() & 0o4000 != 0 && file.uid() != geteuid().as_raw()
        || file.mode() & 0o2000 != 0 && file.gid() != getegid().as_raw()
        || has_capabilities && !geteuid().is_root()
}
