//! The process's allocator.
//!
//! A training step frees and takes the same buffers over and over. The system allocator returns each
//! to the kernel and pays for its pages again, and mimalloc does not. But mimalloc rounds the largest
//! ones up to 4 MiB, which would add a tenth to a 7B model's matrices.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

/// From here on mimalloc rounds coarsely, and the system maps memory for each request.
const HUGE: usize = 32 << 20;

struct BySize;

#[global_allocator]
static ALLOCATOR: BySize = BySize;

// SAFETY: a block is freed with the layout that it was made with, and so by the allocator that made it.
unsafe impl GlobalAlloc for BySize {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that both allocators ask for.
        unsafe {
            if layout.size() < HUGE {
                MiMalloc.alloc(layout)
            } else {
                in_large_pages(System.alloc(layout), layout)
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        unsafe {
            if layout.size() < HUGE {
                MiMalloc.alloc_zeroed(layout)
            } else {
                in_large_pages(System.alloc_zeroed(layout), layout)
            }
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        unsafe {
            if layout.size() < HUGE {
                MiMalloc.dealloc(block, layout)
            } else {
                System.dealloc(block, layout)
            }
        }
    }
}

/// Asks for large pages, as mimalloc does. A refusal only costs time.
fn in_large_pages(block: *mut u8, layout: Layout) -> *mut u8 {
    #[cfg(target_os = "linux")]
    if !block.is_null() {
        let skipped = block.align_offset(1 << 16);
        // SAFETY: the range starts on a page and lies within the block, and this advice changes no data.
        unsafe {
            libc::madvise(block.add(skipped).cast(), layout.size() - skipped, libc::MADV_HUGEPAGE)
        };
    }
    block
}
