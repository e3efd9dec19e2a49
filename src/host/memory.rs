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

/// Keeps all threads on one heap. [`release`] cannot shrink a thread's own, and few threads are ever busy at once.
pub fn use_one_heap() {
    use_heaps(1);
}

/// For a short-lived process whose threads would spend their time waiting for one heap. No thread may have started.
pub fn use_heaps(most: i32) {
    // SAFETY: `mallopt` takes no pointer, and this is called before there is a second thread.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, most);
    }
}

/// Keeps what is freed for the next batch, in a process that will soon end. Taking a page anew costs a fault.
pub fn keep_what_is_freed() {
    // SAFETY: `mallopt` takes no pointer, and this is called before there is a second thread.
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_TOP_PAD, 1 << 20);
    }
}
