//! Reading a file that a user has saved.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::problem::Problem;

/// Its text, without a byte-order mark. `limit` is a whole number of KiB.
pub fn read(path: &Path, limit: u64) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| Problem::new(error.to_string()))?;
    if bytes.len() as u64 > limit {
        return Err(Problem::new(format!("it is larger than the limit of {} KiB", limit / 1024)));
    }
    let text = str::from_utf8(&bytes).map_err(|_| Problem::new("it is not UTF-8 text").fix("save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
