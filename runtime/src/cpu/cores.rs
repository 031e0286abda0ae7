//! Which core a thread runs on.
//!
//! Linux wakes a thread on its waker's core if all others are busy just then, as they are while PyTorch's workers spin
//! after an op. It may then leave both there for a tenth of a second, beside a core that has become idle.
#![cfg_attr(
    target_os = "linux",
    expect(unsafe_code, reason = "only the C library knows the cores")
)]

/// The number of this thread's core, or `usize::MAX` if the system does not tell.
#[cfg(target_os = "linux")]
pub(super) fn current() -> usize {
    // SAFETY: the call has no arguments, and no precondition.
    unsafe { libc::sched_getcpu() as usize }
}

/// If this thread is on `core`, moves it to another that it may use. It stays free to move back.
#[cfg(target_os = "linux")]
pub(super) fn leave(core: usize) {
    const SIZE: usize = size_of::<libc::cpu_set_t>();
    if core != current() || core >= 8 * SIZE {
        return;
    }
    // SAFETY: zeros are an empty set, the sets have `SIZE` bytes, and `core` is within them.
    unsafe {
        let mut allowed: libc::cpu_set_t = std::mem::zeroed();
        if libc::sched_getaffinity(0, SIZE, &mut allowed) == 0 {
            let mut others = allowed;
            libc::CPU_CLR(core, &mut others);
            // The system refuses an empty set, and the thread then stays where it is.
            if libc::sched_setaffinity(0, SIZE, &others) == 0 {
                libc::sched_setaffinity(0, SIZE, &allowed);
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn current() -> usize {
    usize::MAX
}

#[cfg(not(target_os = "linux"))]
pub(super) fn leave(_: usize) {}

#[cfg(test)]
mod tests {
    use std::thread::available_parallelism;

    #[test]
    fn a_thread_that_leaves_its_core_may_still_use_all() {
        let before = available_parallelism().unwrap();
        super::leave(super::current());
        assert_eq!(available_parallelism().unwrap(), before);
    }
}
