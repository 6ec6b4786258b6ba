//! Finding the workspace, its files, and what a cargo command has built in it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell};

pub(crate) fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

pub(crate) fn files_with_extension(shell: &Shell, dir: impl AsRef<Path>, extension: &str) -> Result<Vec<PathBuf>> {
    Ok(shell.read_dir(dir)?.into_iter().filter(|file| file.extension().is_some_and(|own| own == extension)).collect())
}

pub(crate) struct Built {
    pub(crate) programs: Vec<Program>,
    /// `pmuscope-c`'s static library.
    pub(crate) archive: Option<String>,
}

pub(crate) struct Program {
    pub(crate) name: String,
    pub(crate) path: String,
    pub(crate) is_test: bool,
}

impl Built {
    pub(crate) fn by(cargo: Cmd<'_>) -> Result<Self> {
        let mut cargo = Command::from(cargo);
        let output = cargo.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "the build failed");
        let messages =
            serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().collect::<Result<Vec<_>, _>>()?;
        let program = |message: &Value| {
            Some(Program {
                name: message["target"]["name"].as_str()?.to_owned(),
                path: message["executable"].as_str()?.to_owned(),
                is_test: message["profile"]["test"] == true,
            })
        };
        let mut programs: Vec<Program> = messages.iter().filter_map(program).collect();
        programs.sort_by(|a, b| a.path.cmp(&b.path));
        let files = messages.iter().filter(|message| message["target"]["name"] == "pmuscope_c");
        let files = files.filter_map(|message| message["filenames"].as_array()).flatten();
        let archive = files.filter_map(Value::as_str).find(|file| file.ends_with(".a"));
        Ok(Self { programs, archive: archive.map(Into::into) })
    }

    pub(crate) fn test(&self, name: &str) -> Result<&str> {
        let found = self.programs.iter().find(|program| program.name == name && program.is_test);
        Ok(&found.with_context(|| format!("cargo has not built the test {name}"))?.path)
    }

    pub(crate) fn program(&self, name: &str) -> Result<&str> {
        let found = self.programs.iter().find(|program| program.name == name && !program.is_test);
        Ok(&found.with_context(|| format!("cargo has not built {name}"))?.path)
    }
}

/// The names of the integration tests, other than those of some packages.
pub(crate) fn test_files(shell: &Shell, left_out: &[&str]) -> Result<Vec<String>> {
    let dirs =
        shell.read_dir("crates")?.into_iter().filter(|dir| !left_out.iter().any(|package| dir.ends_with(package)));
    let files = dirs.flat_map(|dir| shell.read_dir(dir.join("tests")).unwrap_or_default());
    let tests = files.filter(|file| file.extension().is_some_and(|kind| kind == "rs") || file.join("main.rs").exists());
    Ok(tests.filter_map(|file| Some(file.file_stem()?.to_str()?.to_owned())).collect())
}
