//! perf's generic names. The numbers are the kernel's ABI, from `linux/perf_event.h`.

pub(crate) const TYPE_HARDWARE: u32 = 0;
pub(crate) const TYPE_SOFTWARE: u32 = 1;
pub(crate) const TYPE_CACHE: u32 = 3;
pub(crate) const TYPE_RAW: u32 = 4;
pub(crate) const SOFTWARE_DUMMY: u64 = 9;
/// `cpu-clock` and `task-clock`.
pub(crate) const SOFTWARE_CLOCKS: [u64; 2] = [0, 1];
/// `context-switches`, `cpu-migrations` and `cgroup-switches`.
pub(crate) const SOFTWARE_IN_SCHEDULER: [u64; 3] = [3, 4, 11];

/// Each table is indexed by the kernel's number, and holds the spellings of that number.
type Spellings = &'static [&'static [&'static str]];

const HARDWARE: Spellings = &[
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

/// The events that Arm's driver counts for the generic hardware events, by their names in sysfs.
pub(crate) const ARM_ALIASES: [&str; 9] = [
    "cpu_cycles",
    "inst_retired",
    "l1d_cache",
    "l1d_cache_refill",
    "br_retired",
    "br_mis_pred",
    "bus_cycles",
    "stall_frontend",
    "stall_backend",
];

const SOFTWARE: Spellings = &[
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

const CACHES: Spellings = &[
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    // perf also takes `L2` for the last level. That would count another cache than the one named.
    &["LLC"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];
const OPERATIONS: Spellings = &[
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];
const RESULTS: Spellings = &[&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// Which of load, store and prefetch apply to each cache, as a bit per operation.
const OPERATIONS_OF_CACHE: [u8; 7] = [0b111, 0b101, 0b111, 0b111, 0b001, 0b001, 0b111];

/// The attribute's `type` and `config` for a generic name, in any letter case.
pub(crate) fn lookup(name: &str) -> Option<(u32, u64)> {
    if name.ends_with('-') {
        return None;
    }
    for (type_id, table) in [(TYPE_HARDWARE, HARDWARE), (TYPE_SOFTWARE, SOFTWARE)] {
        if let Some((number, "")) = strip(name, table) {
            return Some((type_id, number as u64));
        }
    }
    Some((TYPE_CACHE, cache(name)?))
}

/// The usual spellings, each with the source that it is listed under.
pub(crate) fn names() -> impl Iterator<Item = (String, &'static str)> {
    let plain = |table: Spellings| table.iter().copied().flatten().map(|name| (*name).to_owned());
    let caches = CACHES.iter().flat_map(|cache| {
        OPERATIONS.iter().flat_map(|op| [format!("{}-{}", cache[0], op[1]), format!("{}-{}-misses", cache[0], op[0])])
    });
    let hardware = plain(HARDWARE).chain(caches.filter(|name| lookup(name).is_some()));
    hardware.map(|name| (name, "cpu")).chain(plain(SOFTWARE).map(|name| (name, "software")))
}

/// The config of a name such as `CACHE[-OPERATION][-RESULT]`, where loads and accesses are the defaults.
fn cache(name: &str) -> Option<u64> {
    let (cache, rest) = strip(name, CACHES)?;
    let (operation, rest) = strip(rest, OPERATIONS).unwrap_or((0, rest));
    let (result, rest) = strip(rest, RESULTS).unwrap_or((0, rest));
    let valid = rest.is_empty() && OPERATIONS_OF_CACHE[cache] >> operation & 1 == 1;
    valid.then_some((cache | operation << 8 | result << 16) as u64)
}

/// Takes one of `table`'s spellings, and the dash after it, off the front of `text`.
fn strip(text: &str, table: Spellings) -> Option<(usize, &str)> {
    table.iter().enumerate().find_map(|(number, spellings)| {
        spellings.iter().find_map(|spelling| {
            let (_, rest) =
                text.split_at_checked(spelling.len()).filter(|(head, _)| head.eq_ignore_ascii_case(spelling))?;
            Some((number, if rest.is_empty() { rest } else { rest.strip_prefix('-')? }))
        })
    })
}
