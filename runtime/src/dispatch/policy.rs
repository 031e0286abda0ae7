//! What the runtime may do on its own.

use std::cell::Cell;

use parking_lot::RwLock;

use crate::kernel::Tier;

/// Limits on what dispatch does unasked. There is a default for the process, and
/// [`Policy::scope`] overrides it on one thread.
///
/// ```
/// # use opwright_runtime::Policy;
/// Policy::current().change_layout(false).scope(|| {
///     // An op that would convert between row-major and channels-last takes a kernel that
///     // needs no conversion, or fails.
/// });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Policy {
    pub(super) change_layout: bool,
    pub(super) highest_tier: Tier,
}

static DEFAULT: RwLock<Policy> = RwLock::new(Policy::PERMISSIVE);

thread_local! {
    static SCOPED: Cell<Option<Policy>> = const { Cell::new(None) };
}

impl Policy {
    /// Allows everything. It is the default until [`Policy::make_default`] sets another.
    pub const PERMISSIVE: Self = Self { change_layout: true, highest_tier: Tier::Vendor };

    /// The policy in force on this thread.
    pub fn current() -> Self {
        SCOPED.get().unwrap_or_else(|| *DEFAULT.read())
    }

    /// Whether an input may be converted between row-major and channels-last.
    pub const fn change_layout(self, allowed: bool) -> Self {
        Self { change_layout: allowed, ..self }
    }

    /// Ignores kernels above `tier`. [`Tier::Reference`] gives the results to test others against.
    pub const fn highest_tier(self, tier: Tier) -> Self {
        Self { highest_tier: tier, ..self }
    }

    /// Makes this the policy of every thread, outside any scope.
    pub fn make_default(self) {
        *DEFAULT.write() = self;
    }

    /// Runs `body` on this thread under this policy.
    pub fn scope<R>(self, body: impl FnOnce() -> R) -> R {
        crate::scope::with(&SCOPED, self, body)
    }
}
