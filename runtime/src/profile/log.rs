//! Logs, as `tracing` events, each argument that the runtime converts, each op that falls back to the CPU, and each
//! plan that a device fails to record.

use std::collections::HashSet;
use std::fmt;
use std::sync::LazyLock;

use parking_lot::Mutex;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, dispatcher};

use super::{Conversion, Fallback};
use crate::error::Error;
use crate::place::Place;

/// The subscriber that `RUST_LOG` turns on. It is never installed globally, so a program can install its own.
#[cfg(feature = "log")]
static OWN_LOGGER: LazyLock<Option<Dispatch>> = LazyLock::new(|| {
    use tracing_subscriber::prelude::*;

    let filter: tracing_subscriber::filter::Targets =
        std::env::var("RUST_LOG").ok()?.parse().ok()?;
    let printer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    Some(tracing_subscriber::registry().with(printer.with_filter(filter)).into())
});

pub(super) fn conversion(conversion: impl Fn() -> Conversion) {
    emit(|| tracing::debug!(target: "opwright", "{}", conversion()));
}

/// Warns that an op ran on the CPU for lack of a kernel on its device, once for each op and device.
pub(super) fn fallback(fallback: Fallback) {
    static LOGGED: LazyLock<Mutex<HashSet<(&str, Place)>>> = LazyLock::new(Mutex::default);
    if LOGGED.lock().insert((fallback.op, fallback.place)) {
        warn(format_args!("{fallback}"));
    }
}

/// Logs that a device could not record a plan, whose steps are then queued one by one.
pub(crate) fn unrecorded(place: Place, cause: &Error) {
    warn(format_args!("a plan is not recorded on {place}: {cause}"));
}

/// Logs a warning as the runtime logs its own. A back end says with this why something runs more slowly than it should.
pub fn warn(message: fmt::Arguments<'_>) {
    emit(|| tracing::warn!(target: "opwright", "{message}"));
}

fn emit(event: impl FnOnce()) {
    #[cfg(feature = "log")]
    if let Some(logger) = &*OWN_LOGGER
        && dispatcher::get_default(Dispatch::is::<NoSubscriber>)
    {
        return dispatcher::with_default(logger, event);
    }
    event();
}
