//! The policy: which conversions, fallbacks and kernels dispatch may use without being asked.

use std::cell::Cell;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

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

/// The policy of the process, outside any scope. Every call reads it, so it is [one byte](Policy::to_bits), not a lock.
static DEFAULT: AtomicU8 = AtomicU8::new(Policy::PERMISSIVE.to_bits());

thread_local! {
    static SCOPED: Cell<Option<u8>> = const { Cell::new(None) };
}

impl Policy {
    /// Allows every move, layout change and fallback, but not TF32. The default, until [`Policy::make_default`].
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
        Self::from_bits(Self::current_bits())
    }

    pub(super) fn from_bits(bits: u8) -> Self {
        let is_set = |bit: u8| bits >> bit & 1 == 1;
        Self {
            change_place: is_set(0),
            change_layout: is_set(1),
            fall_back: is_set(2),
            allows_tf32: is_set(3),
            highest_tier: [Tier::Reference, Tier::Tuned, Tier::Vendor][usize::from(bits >> 4)],
        }
    }

    #[inline(always)]
    pub(super) fn current_bits() -> u8 {
        SCOPED.get().unwrap_or_else(|| DEFAULT.load(Relaxed))
    }

    const fn to_bits(self) -> u8 {
        self.change_place as u8
            | (self.change_layout as u8) << 1
            | (self.fall_back as u8) << 2
            | (self.allows_tf32 as u8) << 3
            | (self.highest_tier as u8) << 4
    }

    /// Whether an input may be copied to the place where the kernel needs it.
    pub const fn change_place(self, allowed: bool) -> Self {
        Self { change_place: allowed, ..self }
    }

    /// Sets whether a call on a device that has no kernel for it may run the CPU's kernel instead.
    pub const fn fall_back(self, allowed: bool) -> Self {
        Self { fall_back: allowed, ..self }
    }

    /// Whether an input may be converted between row-major and channels-last.
    pub const fn change_layout(self, allowed: bool) -> Self {
        Self { change_layout: allowed, ..self }
    }

    /// Makes dispatch ignore kernels above `tier`. [`Tier::Reference`] leaves the plain ones that tests compare with.
    pub const fn highest_tier(self, tier: Tier) -> Self {
        Self { highest_tier: tier, ..self }
    }

    /// Whether a GPU may round the factors of a float32 product to 10 bits of fraction, for speed.
    pub const fn allow_tf32(self, allowed: bool) -> Self {
        Self { allows_tf32: allowed, ..self }
    }

    /// Whether a GPU kernel may multiply float32 in the less precise TF32, as set by [`Policy::allow_tf32`].
    pub const fn allows_tf32(self) -> bool {
        self.allows_tf32
    }

    /// Makes this the policy of every thread, outside any scope.
    pub fn make_default(self) {
        DEFAULT.store(self.to_bits(), Relaxed);
    }

    /// Runs `body` on this thread under this policy.
    pub fn scope<R>(self, body: impl FnOnce() -> R) -> R {
        crate::scope::with(&SCOPED, self.to_bits(), body)
    }
}
