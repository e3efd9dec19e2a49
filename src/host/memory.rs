//! This process's own memory.

/// Hands back to the system what a pass has freed, which the allocator would otherwise keep while the agent idles.
pub fn release() {
    // SAFETY: `malloc_trim` takes no pointer, and glibc allows it from any thread at any time.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    unsafe {
        libc::malloc_trim(0);
    }
}
