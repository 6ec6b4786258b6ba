//! The kernel's functions, from /proc/kallsyms.

/// Each function's address and name, in that order. It is empty where the addresses are hidden.
pub(crate) struct KernelSymbols(Vec<(u64, String)>);

impl KernelSymbols {
    pub(crate) fn read() -> Self {
        let text = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let function = |line: &str| {
            let mut fields = line.split_whitespace();
            let (address, kind, name) = (u64::from_str_radix(fields.next()?, 16).ok()?, fields.next()?, fields.next()?);
            if address != 0 && "tTwW".contains(kind) { Some((address, name.to_owned())) } else { None }
        };
        let mut functions = Vec::from_iter(text.lines().filter_map(function));
        functions.sort_by_key(|(address, _)| *address);
        Self(functions)
    }

    pub(crate) fn are_hidden(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn function_at(&self, address: u64) -> Option<&str> {
        let before = &self.0[..self.0.partition_point(|(start, _)| *start <= address)];
        before.last().map(|(_, name)| name.as_str())
    }
}
