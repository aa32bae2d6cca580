//! Keeps freed memory for the next trace.

/// By default glibc hands each trace's memory back to the system, and the next one pays to have it mapped and cleared
/// again. Vectors over the threshold still get mappings of their own, which grow without a copy.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, bytes) in
        [(libc::M_MMAP_THRESHOLD, 8 << 20), (libc::M_TRIM_THRESHOLD, 64 << 20), (libc::M_TOP_PAD, 4 << 20)]
    {
        // SAFETY: `mallopt` takes no pointer, and locks what it changes.
        unsafe { libc::mallopt(setting, bytes) };
    }
}
