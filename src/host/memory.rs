//! This process's own memory. Rust's side takes it from mimalloc, and libgit2 and OpenSSL from the C library.

use std::os::unix::process::CommandExt;
use std::process::Command;

use mimalloc::MiMalloc;

/// A large site makes millions of small allocations, which would take a sixth of an apply with the C library's allocator.
#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// Hands back to the system what a pass has freed, which the allocators would otherwise keep while the agent idles.
pub fn release() {
    mimalloc::collect(true);
    // SAFETY: `malloc_trim` takes no pointer, and glibc allows it from any thread at any time.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// For a process that stays. mimalloc would hold on to what is freed until it is next busy, and an idle agent never is.
pub fn release_without_delay() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
}

/// mimalloc has switched huge pages off for this process, and a program would inherit that.
#[allow(unsafe_code)]
pub fn allow_huge_pages(command: &mut Command) {
    let allow = || rustix::thread::disable_transparent_huge_pages(false).or(Ok(()));
    // SAFETY: between fork and exec the closure makes only a system call.
    unsafe { command.pre_exec(allow) };
}

/// Keeps the C library's allocations on one heap, since [`release`] cannot shrink a thread's own.
pub fn use_one_heap() {
    // SAFETY: `mallopt` takes no pointer, and this is called before there is a second thread.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}
