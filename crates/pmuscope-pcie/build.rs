//! Cargo does not see that `include_dir!` reads these.

fn main() {
    println!("cargo::rerun-if-changed=drivers");
    println!("cargo::rerun-if-changed=profiles");
}
