//! Lists the data files, so that adding a bundle or a table is adding its file.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    for (dir, extension) in [("bundles", "toml"), ("tables", "txt")] {
        println!("cargo::rerun-if-changed={dir}");
        let mut files: Vec<PathBuf> = fs::read_dir(dir)?.map(|file| Ok(file?.path())).collect::<io::Result<_>>()?;
        files.retain(|file| file.extension().is_some_and(|found| found == extension));
        files.sort_by(|a, b| a.file_stem().cmp(&b.file_stem()));
        let entry = |file: &PathBuf| {
            let (name, path) = (file.file_stem().unwrap_or_default(), Path::new("/").join(file));
            format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {path:?}))),")
        };
        fs::write(out.join(format!("{dir}.rs")), format!("&[{}]", files.iter().map(entry).collect::<String>()))?;
    }
    Ok(())
}
