//! The id of this process, which tells a forked child from its parent.
//!
//! Every piece of work for a device checks the id, and asking the system each time would cost a system call.
#![cfg_attr(unix, expect(unsafe_code, reason = "only the C library can announce a fork"))]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// The cached process id, or 0 if it has not been read since the process started or was forked.
static ID: AtomicU32 = AtomicU32::new(0);

/// Returns what [`std::process::id`] does.
#[inline]
pub(crate) fn id() -> u32 {
    match ID.load(Relaxed) {
        0 => ask_the_system(),
        known => known,
    }
}

#[cold]
fn ask_the_system() -> u32 {
    #[cfg(unix)]
    {
        type Handler = Option<extern "C" fn()>;
        unsafe extern "C" {
            fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> i32;
        }
        extern "C" fn forget() {
            ID.store(0, Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, which a child may do straight after a fork.
        if unsafe { pthread_atfork(None, None, Some(forget)) } != 0 {
            return std::process::id();
        }
    }
    let id = std::process::id();
    ID.store(id, Relaxed);
    id
}

#[cfg(all(test, unix))]
mod tests {
    unsafe extern "C" {
        fn fork() -> i32;
        fn waitpid(child: i32, status: &mut i32, options: i32) -> i32;
        fn _exit(status: i32) -> !;
    }

    #[test]
    fn a_forked_child_has_its_own_id() {
        let is_right = || super::id() == std::process::id();
        assert!(is_right());
        let mut status = -1;
        // SAFETY: the child takes no lock of the parent's other threads, and ends without running destructors.
        unsafe {
            match fork() {
                0 => _exit(i32::from(!is_right())),
                child => waitpid(child, &mut status, 0),
            }
        };
        assert_eq!(status, 0);
    }
}
