//! Seeing what input preparation did.
//!
//! [`record`] lists the conversions of a scope. Each is also a `tracing` event at level `debug`.
//! A program without a subscriber of its own sees them on standard error with `RUST_LOG=debug`.

use std::cell::RefCell;
use std::fmt;
use std::sync::LazyLock;

use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, dispatcher};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::dtype::DType;
use crate::shape::Layout;

/// One input that was copied before its kernel ran. All that changed, changed in one pass.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversion {
    /// The op that was called.
    pub op: &'static str,
    /// The input.
    pub argument: &'static str,
    /// Its shape.
    pub dims: Vec<usize>,
    /// The size of the copy.
    pub bytes: usize,
    /// The dtypes before and after, if it was cast.
    pub dtype: Option<(DType, DType)>,
    /// The layouts before and after, if they differ.
    pub layout: Option<(Layout, Layout)>,
    /// Whether it was a view whose strides the kernel does not take.
    pub made_contiguous: bool,
}

impl fmt::Display for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reasons = [
            self.dtype.map(|(from, to)| format!("cast from {from}, as the kernel takes {to}")),
            self.layout
                .map(|(from, to)| format!("reordered from {from}, as the kernel takes {to}")),
            self.made_contiguous
                .then(|| "made contiguous, as the kernel takes no strides".to_owned()),
        ];
        let reasons: Vec<_> = reasons.into_iter().flatten().collect();
        write!(
            f,
            "{}: `{}` {:?} was {} ({} bytes)",
            self.op,
            self.argument,
            self.dims,
            reasons.join("; "),
            self.bytes
        )
    }
}

/// What happened in the scope of [`record`].
#[derive(Clone, Debug, Default)]
pub struct Profile {
    conversions: Vec<Conversion>,
}

impl Profile {
    /// Every conversion, in order.
    pub fn conversions(&self) -> &[Conversion] {
        &self.conversions
    }
}

thread_local! {
    /// One profile for each open scope.
    static OPEN: RefCell<Vec<Profile>> = const { RefCell::new(Vec::new()) };
}

/// Runs `body`, and lists the conversions that its calls on this thread made. Scopes nest.
pub fn record<R>(body: impl FnOnce() -> R) -> (R, Profile) {
    struct Scope;

    impl Drop for Scope {
        fn drop(&mut self) {
            OPEN.with_borrow_mut(Vec::pop);
        }
    }

    OPEN.with_borrow_mut(|open| open.push(Profile::default()));
    let _scope = Scope;
    let result = body();
    (result, OPEN.with_borrow_mut(|open| open.last_mut().map(std::mem::take).unwrap_or_default()))
}

/// Tells whoever is watching. `conversion` is not called if nobody is.
pub(crate) fn note(conversion: impl Fn() -> Conversion) {
    OPEN.with_borrow_mut(|open| {
        open.iter_mut().for_each(|profile| profile.conversions.push(conversion()))
    });

    let log = || tracing::debug!(target: "opwright", "{}", conversion());
    match &*OWN_LOGGER {
        Some(logger) if dispatcher::get_default(Dispatch::is::<NoSubscriber>) => {
            dispatcher::with_default(logger, log)
        }
        _ => log(),
    }
}

/// Never installed globally, so the program stays free to install its own subscriber.
static OWN_LOGGER: LazyLock<Option<Dispatch>> = LazyLock::new(|| {
    let filter: Targets = std::env::var("RUST_LOG").ok()?.parse().ok()?;
    let printer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    Some(tracing_subscriber::registry().with(printer.with_filter(filter)).into())
});
