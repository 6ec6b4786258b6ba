//! What `profile` reads to name an address: a process's mappings, its ELF files and their debug files, and kallsyms.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use pmuscope_profile::{AddressSpace, CodeAddress, CodePlace, KernelSymbols, Symboliser};

use crate::harness::{joined, scratch, scratch_path, split};

const START: u64 = 0x1000;
/// The seeds' code lies within so many bytes of their start.
const CODE_BYTES: u64 = 0x600;
const MAPS: &[u8] = b"1000-9000 r-xp 00000000 08:01 12      /a.so
9000-a000 r-xp 00001000 08:01 13      /old name.so (deleted)
a000-b000 rwxp 00000000 00:00 0
b000-c000 r-xp 00000000 00:00 0       [vdso]
c000-d000 rw-p 00000000 00:00 0       [stack]
";

/// Functions with C's, C++'s and Rust's names, which have another inlined in them.
const SOURCE: &str = r#"
static inline __attribute__((always_inline)) int mix(volatile int *words, int n) {
    int sum = 0;
    while (n--) sum += words[n] * words[sum & 7];
    return sum;
}
int outside(int);
int parse(int *words) __asm__("_ZN4demo5parseIiEEiPT_");
int route(int *words) __asm__("_RNvCs1234_4demo5route");
int parse(int *words) { return outside(mix(words, *words)); }
int route(int *words) { return mix(words, 9) + 1; }
int plain(int *words) { return mix(words, words[1]) * 3; }
"#;

fn process(maps: &[u8]) -> AddressSpace {
    let dir = PathBuf::from(scratch("process/maps", maps).parent().expect("a directory"));
    fs::create_dir_all(dir.join("root")).expect("making a directory");
    AddressSpace::at(0, dir, Vec::new()).expect("an address space")
}

/// A library and its debug file. They count as accepted if some instruction gets a name, an inlined function and a line.
pub(crate) fn elf(bytes: &[u8]) -> bool {
    let [library, debug] = split(bytes);
    scratch("process/root/a.so", library);
    // The debug file is where a debug link, a build id and a link to a shared file each lead.
    for path in ["a.debug", "usr/lib/debug/.build-id/01/020304.debug", "usr/lib/debug/.dwz/a"] {
        scratch(&format!("process/root/{path}"), debug);
    }
    let (mut space, mut names, mut is_named) = (process(MAPS), Symboliser::default(), false);
    for address in (START..START + CODE_BYTES).step_by(16) {
        let place = space.locate(CodeAddress::User(address)).expect("a place");
        let frame = names.frame(place, &space);
        is_named |= !frame.is_unnamed && !frame.inlined.is_empty() && frame.line.is_some();
    }
    is_named
}

/// This host's compiler makes the seeds: with DWARF 4 and 5, compressed, and stripped beside a debug file.
pub(crate) fn elf_seeds() -> Vec<Vec<u8>> {
    scratch("build/a.c", SOURCE.as_bytes());
    scratch("build/shared", b"/usr/lib/debug/.dwz/a\0\x01\x02\x03\x04");
    let run = |line: &str| {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().expect("a program"));
        command.args(words).current_dir(scratch_path("build")).output().is_ok_and(|output| output.status.success())
    };
    let read = |name: &str| fs::read(scratch_path(&format!("build/{name}"))).expect("a file");
    let compile = "cc -O2 -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro a.c -o a.debug";
    let mut seeds = Vec::new();
    for (flags, copying) in [
        ("-gdwarf-4 -Wl,--build-id=none", "--compress-debug-sections=zlib"),
        ("-gdwarf-4 -Wl,--build-id=none", "--strip-all --add-gnu-debuglink=a.debug"),
        ("-gdwarf-5 -Wl,--build-id=0x01020304", "--strip-all"),
        ("-gdwarf-5 -Wl,--build-id=0x01020304", "--add-section .gnu_debugaltlink=shared"),
    ] {
        assert!(
            run(&format!("{compile} {flags}")) && run(&format!("objcopy {copying} a.debug a.so")),
            "{flags} {copying}"
        );
        seeds.push(joined(&[read("a.so"), read("a.debug")]));
    }
    seeds[0] = split::<1>(&seeds[0])[0].to_vec();
    seeds.push(read("a.debug"));
    // binutils has had zstd since 2.40.
    if run("objcopy --compress-debug-sections=zstd a.debug a.so") {
        seeds.push(read("a.so"));
    }
    seeds
}

/// /proc/PID/maps, which counts as accepted if its first address is in a file.
pub(crate) fn mappings(bytes: &[u8]) -> bool {
    let mut space = process(bytes);
    let mut names = Symboliser::default();
    for address in (0..16).map(|page| page * START).chain([u64::MAX - 1, u64::MAX]) {
        if let Some(place) = space.locate(CodeAddress::User(address)) {
            names.frame(place, &space);
        }
    }
    matches!(space.locate(CodeAddress::User(START)), Some(CodePlace::File(..)))
}

pub(crate) fn mapping_seeds() -> Vec<Vec<u8>> {
    vec![MAPS.into()]
}

pub(crate) fn kallsyms(bytes: &[u8]) -> bool {
    let symbols = KernelSymbols::parse(&String::from_utf8_lossy(bytes));
    for (address, _) in symbols.iter() {
        assert!(symbols.function_at(address).is_some());
    }
    symbols.why_hidden().is_none() && symbols.iter().any(|(_, name)| name == "net_rx_action")
}

pub(crate) fn kallsyms_seeds() -> Vec<Vec<u8>> {
    let text = "0000000000000000 A fixed_percpu_data\nffffffff81a00000 T net_rx_action\nffffffff82000000 D jiffies\n\
        ffffffffc0100000 t ice_napi_poll\t[ice]\nffffffffc0000000 t bpf_prog_6deef7357e7b4530_parse\t[bpf]\n";
    vec![text.into()]
}
