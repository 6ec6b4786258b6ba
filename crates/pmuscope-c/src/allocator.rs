//! Keeping the control thread away from `malloc`.
//!
//! glibc reserves 64 MiB for each thread that calls `malloc` or `free`, and that much makes `mlockall` fail. So the
//! control thread has a small heap of its own, and leaves it to other threads to free what they have allocated. Only a
//! job that outgrows that heap goes to `malloc` after all.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use linked_list_allocator::Heap;
use pmuscope::plugin::is_library_thread;
use pmuscope_events::locked;

const HEAP_BYTES: usize = 1 << 20;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

static mut MEMORY: [u128; HEAP_BYTES / 16] = [0; HEAP_BYTES / 16];
/// The control thread's heap. Only a fork holds another lock together with this one.
pub(crate) static HEAP: Mutex<Heap> = Mutex::new(Heap::empty());
/// The blocks from `malloc` that the control thread is done with. Each starts with the address of the next.
static UNFREED: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());

fn is_in_heap(block: *mut u8) -> bool {
    block.addr().wrapping_sub((&raw const MEMORY).addr()) < HEAP_BYTES
}

// SAFETY: each block comes from the heap or from `malloc`, and its address says to which it goes back.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_library_thread() {
            let mut heap = locked(&HEAP);
            if heap.size() == 0 {
                // SAFETY: the memory is static, and nothing but the heap uses it.
                unsafe { heap.init((&raw mut MEMORY).cast(), HEAP_BYTES) };
            }
            if let Ok(block) = heap.allocate_first_fit(layout) {
                return block.as_ptr();
            }
        }
        free_unfreed();
        // SAFETY: the alignment is a layout's, and the size is that layout's or else tiny.
        unsafe {
            System.alloc(Layout::from_size_align_unchecked(layout.size().max(size_of::<*mut u8>()), layout.align()))
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is one of ours, so it is not null, and one from `malloc` has room for an address.
        unsafe {
            if is_in_heap(block) {
                locked(&HEAP).deallocate(NonNull::new_unchecked(block), layout);
            } else if is_library_thread() {
                let _ = UNFREED.fetch_update(Release, Relaxed, |next| {
                    block.cast::<*mut u8>().write_unaligned(next);
                    Some(block)
                });
            } else {
                libc::free(block.cast());
            }
        }
    }
}

fn free_unfreed() {
    let mut block = UNFREED.swap(ptr::null_mut(), Acquire);
    while !block.is_null() {
        // SAFETY: the block is from `malloc`, `dealloc` has linked it, and the swap has given the list to this thread.
        unsafe {
            let next = block.cast::<*mut u8>().read_unaligned();
            libc::free(block.cast());
            block = next;
        }
    }
}
