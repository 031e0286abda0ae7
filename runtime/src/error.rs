//! The one error type of the runtime and of every op.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::dtype::DType;
use crate::place::Place;

/// The result of a tensor method, an op, a kernel or a shape rule.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed, with the op and the argument at fault.
///
/// It prints as ``layer_norm: argument `weight`: expected shape [768], found [512]``. A kernel or
/// shape rule names only the argument: the runtime adds the op.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    /// The ops that the error has passed through, innermost first. There are several if one op called another.
    ops: Vec<&'static str>,
    argument: Option<&'static str>,
    /// The cause is shared, since the failure of a queued kernel reaches every reader of its result.
    cause: Arc<Cause>,
}

/// What went wrong, for a program that reacts to it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// An argument that the op does not accept.
    #[error("{0}")]
    Invalid(String),
    /// A shape whose size in bytes does not fit an `isize`.
    #[error("shape {dims:?} of {dtype} is too large to address")]
    TooLarge {
        /// The shape that was asked for.
        dims: Vec<usize>,
        /// The element type that was asked for.
        dtype: DType,
    },
    /// The system refused memory, even after the allocator had released its cache of freed blocks.
    #[error("out of memory on {place}: cannot allocate {bytes} bytes")]
    OutOfMemory {
        /// Where the memory was needed.
        place: Place,
        /// The size of the request.
        bytes: usize,
    },
    /// Nothing implements the call: a kernel, shape rule, function or device is missing.
    #[error("{0}")]
    Unsupported(String),
    /// A kernel or shape rule contradicts the spec, or the two contradict each other.
    #[error("{0}")]
    Faulty(String),
    /// A device or its driver failed.
    #[error("{place}: {message}")]
    Device {
        /// The device that failed.
        place: Place,
        /// What the device reported.
        message: String,
    },
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    File {
        /// The path of the file.
        path: PathBuf,
        /// What is wrong in the file, or why the system refused.
        source: std::io::Error,
    },
}

impl Error {
    /// An error about the call as a whole.
    #[cold]
    pub fn invalid(message: impl Into<String>) -> Self {
        Cause::Invalid(message.into()).into()
    }

    /// An error about one argument. [`ensure!`](crate::ensure) is the short way to return it.
    #[cold]
    pub fn invalid_argument(argument: &'static str, message: impl Into<String>) -> Self {
        Self::invalid(message).in_argument(argument)
    }

    /// A failure of the device at `place`, for its back end to return.
    #[cold]
    pub fn device(place: Place, message: impl Into<String>) -> Self {
        Cause::Device { place, message: message.into() }.into()
    }

    /// An error for a call that nothing implements, such as one that needs a missing library.
    #[cold]
    pub fn unsupported(message: impl Into<String>) -> Self {
        Cause::Unsupported(message.into()).into()
    }

    /// An error for a mistake in a kernel, which no caller could have avoided.
    #[cold]
    pub fn faulty(message: impl Into<String>) -> Self {
        Cause::Faulty(message.into()).into()
    }

    /// Names `argument` as the one at fault, unless the error names one already.
    #[cold]
    #[must_use]
    pub fn in_argument(mut self, argument: &'static str) -> Self {
        self.0.argument.get_or_insert(argument);
        self
    }

    /// Records that the error passed through `op`.
    #[cold]
    #[must_use]
    pub fn in_op(mut self, op: &'static str) -> Self {
        if self.op() != Some(op) {
            self.0.ops.push(op);
        }
        self
    }

    /// The outermost op or tensor method that the error passed through, which is the one that the user called.
    pub fn op(&self) -> Option<&'static str> {
        self.0.ops.last().copied()
    }

    /// The argument at fault, if one is.
    pub fn argument(&self) -> Option<&'static str> {
        self.0.argument
    }

    /// What went wrong.
    pub fn cause(&self) -> &Cause {
        &self.0.cause
    }
}

impl From<Cause> for Error {
    #[cold]
    fn from(cause: Cause) -> Self {
        Self(Box::new(Details { ops: Vec::new(), argument: None, cause: Arc::new(cause) }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for op in self.0.ops.iter().rev() {
            write!(f, "{op}: ")?;
        }
        if let Some(argument) = self.0.argument {
            write!(f, "argument `{argument}`: ")?;
        }
        self.0.cause.fmt(f)
    }
}

/// Prints as `Display` does, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Runs `body`, and names `op` in its error.
#[inline]
pub(crate) fn in_op<T>(op: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    body().map_err(|error| error.in_op(op))
}

/// Runs `body`, and turns a panic into the error "`what` panicked: ...".
pub fn catching_panics<T>(what: impl fmt::Display, body: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        Err(Error::faulty(format!("{what} panicked: {}", panic_message(&*payload))))
    })
}

/// What a caught panic said.
pub(crate) fn panic_message(payload: &(dyn std::any::Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// Returns an error that blames an argument, unless a condition holds.
///
/// ```
/// # use opwright_runtime::{Result, ensure};
/// fn check(k: usize, len: usize) -> Result<()> {
///     ensure!(k <= len, "k", "expected at most {len}, found {k}");
///     Ok(())
/// }
/// let error = check(5, 3).unwrap_err();
/// assert_eq!(error.to_string(), "argument `k`: expected at most 3, found 5");
/// ```
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $argument:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            let message = ::std::format!($($message)+);
            return ::core::result::Result::Err($crate::Error::invalid_argument($argument, message));
        }
    };
}
