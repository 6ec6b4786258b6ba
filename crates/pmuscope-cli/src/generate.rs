//! `pmuscope generate`: man pages and shell completions, from the same definition as `--help`.

use std::fs;
use std::path::PathBuf;

use crate::print;
use anyhow::{Context, Result};
use clap_complete::Shell;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A directory such as ~/.local/share or /usr/local/share.
    dir: PathBuf,
}

pub(crate) fn run(mut command: clap::Command, Args { dir }: &Args) -> Result<()> {
    let mut write = || {
        let inside = |name: &str| fs::create_dir_all(dir.join(name)).map(|()| dir.join(name));
        clap_mangen::generate_to(command.clone(), inside("man/man1")?)?;
        for (shell, dir, file) in [
            (Shell::Bash, "bash-completion/completions", "pmuscope"),
            (Shell::Zsh, "zsh/vendor-completions", "_pmuscope"),
            (Shell::Fish, "fish/vendor_completions.d", "pmuscope.fish"),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, "pmuscope", &mut script);
            fs::write(inside(dir)?.join(file), script)?;
        }
        std::io::Result::Ok(())
    };
    write().with_context(|| format!("cannot write in {}", print::shown(dir)))
}
