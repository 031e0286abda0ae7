//! The C library's heap, which small blocks come from.

/// Returns the heap's free pages to the system. By itself, glibc keeps all that lie below a block in use.
pub(super) fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "only the C library can do this")]
    // SAFETY: any thread may call the function at any time, and it touches no block that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}
