//! What the runtime may do on its own.

use std::cell::Cell;

use parking_lot::RwLock;

use crate::kernel::Tier;

/// Limits on what dispatch does unasked. There is a default for the process, and
/// [`Policy::scope`] overrides it on one thread.
///
/// ```
/// # use opwright_runtime::Policy;
/// Policy::STRICT.scope(|| {
///     // An op that would move a tensor, change its layout or fall back to the CPU takes a kernel
///     // that needs none of this, or fails.
/// });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Policy {
    pub(super) change_place: bool,
    pub(super) change_layout: bool,
    pub(super) fall_back: bool,
    pub(super) highest_tier: Tier,
    allows_tf32: bool,
}

static DEFAULT: RwLock<Policy> = RwLock::new(Policy::PERMISSIVE);

thread_local! {
    static SCOPED: Cell<Option<Policy>> = const { Cell::new(None) };
}

impl Policy {
    /// Allows all that leaves a result as it is. It is the default until [`Policy::make_default`] sets another.
    pub const PERMISSIVE: Self = Self {
        change_place: true,
        change_layout: true,
        fall_back: true,
        highest_tier: Tier::Vendor,
        allows_tf32: false,
    };

    /// Allows no change of place or layout, and no fallback.
    pub const STRICT: Self =
        Self::PERMISSIVE.change_place(false).change_layout(false).fall_back(false);

    /// The policy in force on this thread.
    pub fn current() -> Self {
        SCOPED.get().unwrap_or_else(|| *DEFAULT.read())
    }

    /// Whether an input may be copied to the place where the kernel needs it.
    pub const fn change_place(self, allowed: bool) -> Self {
        Self { change_place: allowed, ..self }
    }

    /// Whether the CPU's kernel may run a call on a device that has none.
    pub const fn fall_back(self, allowed: bool) -> Self {
        Self { fall_back: allowed, ..self }
    }

    /// Whether an input may be converted between row-major and channels-last.
    pub const fn change_layout(self, allowed: bool) -> Self {
        Self { change_layout: allowed, ..self }
    }

    /// Ignores kernels above `tier`. [`Tier::Reference`] gives the results to test others against.
    pub const fn highest_tier(self, tier: Tier) -> Self {
        Self { highest_tier: tier, ..self }
    }

    /// Whether a GPU may round the factors of a float32 product to 10 bits of fraction, for speed.
    pub const fn allow_tf32(self, allowed: bool) -> Self {
        Self { allows_tf32: allowed, ..self }
    }

    /// What [`Policy::allow_tf32`] has set, for a kernel to ask.
    pub const fn allows_tf32(self) -> bool {
        self.allows_tf32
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
