use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

/// The system's allocator, but a limit on memory ends the program as any other failure does, and not with an abort.
struct OrExit;

#[global_allocator]
static ALLOCATOR: OrExit = OrExit;

fn or_exit(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        let _ = std::io::stderr()
            .write_all(b"chownwatch: out of memory: give it less at a time, or a higher limit\n");
        // SAFETY: it takes no pointer and does not return. `exit` would run handlers that may allocate.
        unsafe { libc::_exit(2) }
    }
    block
}

// SAFETY: each call goes to the system's allocator unchanged, with the caller's own promises.
#[expect(clippy::undocumented_unsafe_blocks, reason = "the comment above covers them")]
unsafe impl GlobalAlloc for OrExit {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        or_exit(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        or_exit(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        or_exit(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

fn main() -> std::process::ExitCode {
    chownwatch::cli::main()
}
