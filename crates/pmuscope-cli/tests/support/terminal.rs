//! `pmuscope top` in tmux, at 80 by 24.

use std::path::PathBuf;
use std::process::Command;

use pmuscope_lab::needs::{eventually, program};

use super::Outcome;

/// A tmux server of the test's own, with `top` in its one pane.
pub(crate) struct Terminal {
    tmux: PathBuf,
    dir: tempfile::TempDir,
}

impl Terminal {
    pub(crate) fn open(variables: impl IntoIterator<Item = (&'static str, PathBuf)>, args: &str) -> Option<Self> {
        let terminal = Self { tmux: program("tmux")?, dir: tempfile::tempdir().unwrap() };
        let script = format!("'{}' top -I 50 {args}; echo exit $?; cat", env!("CARGO_BIN_EXE_pmuscope"));
        let mut tmux =
            terminal.tmux(&["-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &script]);
        Outcome::of(tmux.envs(variables)).success();
        Some(terminal)
    }

    pub(crate) fn tmux(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.tmux);
        command.arg("-uS").arg(self.dir.path().join("socket")).args(args).env("LANG", "C.UTF-8");
        command
    }

    pub(crate) fn press(&self, keys: &[&str]) {
        Outcome::of(self.tmux(&["send-keys"]).args(keys)).success();
    }

    /// The screen, once it shows all of these.
    #[track_caller]
    pub(crate) fn showing(&self, parts: &[&str]) -> String {
        let screen = || Outcome::of(&mut self.tmux(&["capture-pane", "-p"])).success();
        eventually(&format!("{parts:?}"), || {
            Some(screen()).filter(|screen| parts.iter().all(|part| screen.contains(part)))
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.tmux(&["kill-server"]).output();
    }
}
