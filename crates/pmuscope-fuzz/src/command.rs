//! Running the `pmuscope` command in this process, where libFuzzer sees its coverage.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::OwnedFd;
use std::panic;
use std::sync::LazyLock;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::dup;
use rustix::stdio::{dup2_stderr, dup2_stdout};

use crate::harness::{assert_printable, scratch_path};

/// The process's own standard output and error. A panic puts them back first, so that its message is seen.
static STREAMS: LazyLock<[OwnedFd; 2]> = LazyLock::new(|| {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        redirect(&STREAMS);
        report(info);
    }));
    [dup(io::stdout()), dup(io::stderr())].map(|copy| copy.expect("a descriptor"))
});

/// Runs a command line, in which `@NAME` is a scratch file. Returns its standard output, unless it ends in an error.
pub(crate) fn pmuscope(line: &str) -> Option<String> {
    let word = |word: &str| word.strip_prefix('@').map_or(word.into(), |name| scratch_path(name).into_os_string());
    let words = ["pmuscope"].into_iter().chain(line.split(' ')).map(word);
    let (_, [output, remarks]) = printed_by(|| pmuscope_cli::run_command_line(words));
    if remarks.lines().any(|line| line.starts_with("error: ")) {
        return None;
    }
    if line.contains("--json") {
        serde_json::from_str::<serde_json::Value>(&output).expect("JSON");
    }
    Some(output)
}

/// What `body` returns, and what it prints on standard output and error. No other thread may print meanwhile.
pub(crate) fn printed_by<T>(body: impl FnOnce() -> T) -> (T, [String; 2]) {
    let own = &*STREAMS;
    let files = ["stdout", "stderr"].map(|name| memfd_create(name, MemfdFlags::CLOEXEC).expect("a file"));
    redirect(&files);
    let result = body();
    redirect(own);
    let printed = files.map(|file| {
        let mut file = File::from(file);
        let text = file.rewind().and_then(|()| io::read_to_string(file)).expect("UTF-8");
        assert_printable(&text);
        text
    });
    (result, printed)
}

fn redirect([output, remarks]: &[OwnedFd; 2]) {
    io::stdout().flush().expect("flushing");
    dup2_stdout(output).and_then(|()| dup2_stderr(remarks)).expect("redirecting");
}
