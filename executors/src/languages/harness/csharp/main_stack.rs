//! A library that is preloaded into the completion's .NET runtime. `build.rs` builds it.
//!
//! The runtime does not start without the bounds of its main stack, which glibc reads from
//! `/proc/self/maps`. The sandbox can open that file only to a command's first process.
#![no_std]

use core::ffi::{c_char, c_int, c_void};

const RTLD_NEXT: *mut c_void = usize::MAX as _;
const RLIMIT_STACK: c_int = 3;
/// Stands in for a stack with no limit.
const LARGEST: u64 = 4 << 30;

type Query = unsafe extern "C" fn(usize, *mut c_void) -> c_int;

unsafe extern "C" {
    static __libc_stack_end: usize;
    fn abort() -> !;
    fn dlsym(library: *mut c_void, name: *const c_char) -> Option<Query>;
    fn getpagesize() -> c_int;
    fn getrlimit64(resource: c_int, limits: *mut [u64; 2]) -> c_int;
    fn pthread_attr_init(attributes: *mut c_void) -> c_int;
    fn pthread_attr_setstack(attributes: *mut c_void, start: usize, size: usize) -> c_int;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_getattr_np(thread: usize, attributes: *mut c_void) -> c_int {
    // SAFETY: the caller gives room for the attributes, and the other pointers are to live values.
    unsafe {
        // glibc knows every other thread's stack.
        let real = dlsym(RTLD_NEXT, c"pthread_getattr_np".as_ptr());
        if real.is_some_and(|real| real(thread, attributes) == 0) {
            return 0;
        }
        let mut limits = [0; 2];
        getrlimit64(RLIMIT_STACK, &mut limits);
        let size = limits[0].min(LARGEST) as usize;
        let end = (__libc_stack_end | (getpagesize() as usize - 1)) + 1;
        pthread_attr_init(attributes);
        pthread_attr_setstack(attributes, end - size, size)
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it takes no arguments.
    unsafe { abort() }
}
