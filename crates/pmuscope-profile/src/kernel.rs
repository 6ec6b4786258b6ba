//! The kernel's functions, from /proc/kallsyms.

use pmuscope_events::Problem;

/// Each function's address and name, in that order. It is empty where the addresses are hidden.
pub struct KernelSymbols(Vec<(u64, String)>);

impl KernelSymbols {
    pub fn read() -> Self {
        Self::parse(&std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
    }

    pub fn parse(text: &str) -> Self {
        let function = |line: &str| {
            let mut fields = line.split_whitespace();
            let (address, kind, name) = (u64::from_str_radix(fields.next()?, 16).ok()?, fields.next()?, fields.next()?);
            if address != 0 && "tTwW".contains(kind) { Some((address, name.to_owned())) } else { None }
        };
        let mut functions = Vec::from_iter(text.lines().filter_map(function));
        functions.sort_by_key(|(address, _)| *address);
        Self(functions)
    }

    /// Why there are no symbols, if there are none.
    pub fn why_hidden(&self) -> Option<Problem> {
        if !self.0.is_empty() {
            return None;
        }
        let problem = Problem::new("/proc/kallsyms hides the kernel's addresses");
        Some(problem.fix("run as root or with CAP_SYSLOG, with kernel.kptr_restrict at 1 or less"))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &str)> {
        self.0.iter().map(|(address, name)| (*address, name.as_str()))
    }

    pub fn function_at(&self, address: u64) -> Option<&str> {
        let before = &self.0[..self.0.partition_point(|(start, _)| *start <= address)];
        before.last().map(|(_, name)| name.as_str())
    }
}
