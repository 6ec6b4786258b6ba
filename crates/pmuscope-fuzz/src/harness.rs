//! What every target needs: the check on messages, and files to start from and to write.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// What stands between two files in one input.
const SEPARATOR: &[u8] = b"<file>";

pub(crate) fn accepted<T>(result: Result<T, impl Display>) -> Option<T> {
    result.map_err(assert_printable).ok()
}

pub(crate) fn assert_printable(text: impl Display) {
    let text = text.to_string();
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

pub(crate) fn lines(text: &str) -> Vec<Vec<u8>> {
    text.lines().map(|line| line.trim().into()).collect()
}

/// A file in another crate.
pub(crate) fn sample(path: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).expect("a sample")
}

/// A path in a directory that is the calling thread's own.
pub(crate) fn scratch_path(name: &str) -> PathBuf {
    thread_local!(static DIR: tempfile::TempDir = tempfile::tempdir_in("/dev/shm").expect("a directory"));
    DIR.with(|dir| dir.path().join(name))
}

/// Writes a file at its [`scratch_path`].
pub(crate) fn scratch(name: &str, bytes: &[u8]) -> PathBuf {
    let path = scratch_path(name);
    std::fs::create_dir_all(path.parent().expect("a directory")).expect("making a directory");
    std::fs::write(&path, bytes).expect("writing a file");
    path
}

/// One input that has several files in it.
pub(crate) fn joined(files: &[impl AsRef<[u8]>]) -> Vec<u8> {
    Vec::from_iter(files.iter().map(AsRef::as_ref)).join(SEPARATOR)
}

/// The files of an input that was [`joined`]. Those that it lacks are empty.
pub(crate) fn split<const N: usize>(mut bytes: &[u8]) -> [&[u8]; N] {
    std::array::from_fn(|_| {
        let end = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR).unwrap_or(bytes.len());
        let file = &bytes[..end];
        bytes = bytes.get(end + SEPARATOR.len()..).unwrap_or_default();
        file
    })
}

/// Writes the files of an input below a scratch directory, and returns that.
pub(crate) fn scratch_tree<const N: usize>(dir: &str, names: [&str; N], bytes: &[u8]) -> PathBuf {
    for (name, file) in names.into_iter().zip(split::<N>(bytes)) {
        scratch(&format!("{dir}/{name}"), file);
    }
    scratch_path(dir)
}

pub(crate) fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}
