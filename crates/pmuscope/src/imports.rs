//! Telling from the functions that a program and its libraries import whether it may give up root.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};

/// What a daemon calls to change its user or its root directory.
const CALLS: [&str; 6] = ["setuid", "seteuid", "setreuid", "setresuid", "capng_change_id", "chroot"];

/// System libraries that have some of those names and that programs load without changing their user.
const BYSTANDERS: [&str; 6] = ["libc.so", "ld-", "libcap", "libgcrypt", "libnss_", "libsystemd"];

/// From elf.h.
const DT_NULL: usize = 0;
const DT_STRTAB: usize = 5;
const DT_STRSZ: usize = 10;

/// Whether the program may later be unable to create a file that it can create now. A static one does not say.
pub(crate) fn may_give_up_root(is_c: bool) -> bool {
    let (mut is_dynamic, mut has_call) = (false, false);
    for_each_object(&mut |path, names| {
        // The linker keeps only the longer of two names that end alike.
        let imports = |call: &str| names.split(|byte| *byte == 0).any(|name| name.ends_with(call.as_bytes()));
        let file = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        if BYSTANDERS.iter().any(|library| file.starts_with(library.as_bytes())) {
            is_dynamic = true;
            return;
        }
        // Rust's standard library imports these two for the children of any program that starts some.
        let is_rust = path.is_empty() && !is_c;
        let are_for_children = |call: &str| is_rust && imports("execvp") && ["setuid", "chroot"].contains(&call);
        has_call |= CALLS.into_iter().any(|call| imports(call) && !are_for_children(call));
    });
    has_call || !is_dynamic
}

/// Takes a loaded object's path, which is empty for the main program, and the names in its dynamic section.
type ObjectVisitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]);

pub(crate) fn for_each_object(mut visit: ObjectVisitor<'_>) {
    unsafe extern "C" fn each(object: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the C library passes an object that stays loaded during the call, and the pointer that it was given
        // below.
        unsafe {
            if let Some(names) = dynamic_strings(&*object) {
                (*visit.cast::<ObjectVisitor<'_>>())(CStr::from_ptr((*object).dlpi_name).to_bytes(), names);
            }
        }
        0
    }
    // SAFETY: `each` takes a pointer to an `ObjectVisitor`.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

/// The names of the symbols and libraries that an object needs or offers.
///
/// # Safety
/// The object is loaded for as long as it is borrowed.
unsafe fn dynamic_strings(object: &libc::dl_phdr_info) -> Option<&[u8]> {
    let (base, mut start, mut bytes) = (object.dlpi_addr as usize, 0, 0);
    // SAFETY: a loaded object's headers, dynamic section and strings are mapped, and the section ends with DT_NULL.
    unsafe {
        let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let dynamic = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC)?;
        let mut entry = base.wrapping_add(dynamic.p_vaddr as usize) as *const [usize; 2];
        loop {
            match *entry {
                [DT_NULL, _] => break,
                // glibc has added the base, unless the section is read-only.
                [DT_STRTAB, address] => start = if address < base { base.wrapping_add(address) } else { address },
                [DT_STRSZ, size] => bytes = size,
                _ => {}
            }
            entry = entry.add(1);
        }
        (start != 0).then(|| std::slice::from_raw_parts(start as *const u8, bytes))
    }
}
