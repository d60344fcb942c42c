//! Tuning of the C library's allocator.

/// Has it keep a few MiB of freed memory. By default glibc gives back all over 128 KiB, which one
/// batch of replies frees, and the next then faults in again.
pub fn keep_heap_warm() {
    #[cfg(all(not(portable), target_env = "gnu"))]
    for (parameter, bytes) in [(libc::M_TRIM_THRESHOLD, 4 << 20), (libc::M_MMAP_THRESHOLD, 2 << 20)]
    {
        // SAFETY: it takes no pointer, and changes only when memory is mapped and unmapped.
        unsafe { libc::mallopt(parameter, bytes) };
    }
}
