//! Building DPDK applications, and making packets for them.

use std::path::{Path, PathBuf};

use super::{Host, succeed};

/// The year and month of the DPDK that pkg-config finds.
pub(crate) fn release(host: &Host) -> (u32, u32) {
    let version = succeed(host.command("pkg-config").args(["--modversion", "libdpdk"]));
    let mut numbers = version.trim().split('.').map(|number| number.parse().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

/// Compiles a DPDK application. `linking` is for pkg-config, and the flags follow what that gives.
pub(crate) fn compile(host: &Host, source: &Path, linking: &str, flags: &[&str]) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(source.file_stem().unwrap());
    compile_to(host, &program, &[source.to_owned()], linking, flags);
    program
}

pub(crate) fn compile_to(host: &Host, program: &Path, sources: &[PathBuf], linking: &str, flags: &[&str]) {
    let dpdk = succeed(host.command("pkg-config").args(linking.split(' ')).arg("libdpdk"));
    let mut compiler = host.command("gcc");
    compiler.args(["-O1", "-D_GNU_SOURCE", "-DALLOW_EXPERIMENTAL_API", "-o"]).arg(program).args(sources);
    succeed(compiler.args(dpdk.split_whitespace()).args(flags));
}

/// A capture of UDP packets each to the next of these addresses. Their Ethernet address is that of the first net_pcap.
pub(crate) fn write_capture(path: &Path, packets: usize, destinations: &[[u8; 4]]) {
    let mut file: Vec<u8> = [0xa1b2_c3d4_u32, 0x0004_0002, 0, 0, 65_535, 1].map(u32::to_le_bytes).concat();
    for destination in destinations.iter().cycle().take(packets) {
        file.extend([0, 0, 60, 60].map(u32::to_le_bytes).concat());
        let ethernet = [2, b'p', b'c', b'a', b'p', 0, 2, 0, 0, 0, 0, 2, 8, 0];
        file.extend([&ethernet[..], &ip_header(destination), &[0, 9, 0, 9, 0, 26], &[0; 20]].concat());
    }
    std::fs::write(path, file).unwrap();
}

fn ip_header(destination: &[u8; 4]) -> Vec<u8> {
    let mut header = [&[0x45, 0, 0, 46, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, 1][..], destination].concat();
    let mut sum: u32 = header.chunks(2).map(|word| u32::from(u16::from_be_bytes([word[0], word[1]]))).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    header[10..12].copy_from_slice(&(!sum).to_be_bytes()[2..]);
    header
}
