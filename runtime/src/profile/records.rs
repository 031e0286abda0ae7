//! The rows of a profile.

use std::fmt;
use std::time::Duration;

use crate::dtype::DType;
use crate::place::Place;
use crate::shape::Layout;

/// The calls of one op in one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpTime {
    /// The op.
    pub op: &'static str,
    /// The place of the calls.
    pub place: Place,
    /// How many of the calls succeeded.
    pub calls: usize,
    /// The time that the calls took on the calling thread, with their conversions and any waiting.
    pub host: Duration,
    /// The time that their kernels took on the device's streams.
    pub device: Duration,
}

/// One input that was copied before its kernel ran, or one output that was moved afterwards. Of a
/// sparse tensor, each part counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversion {
    /// The op that was called.
    pub op: &'static str,
    /// The input or output.
    pub argument: &'static str,
    /// The tensor's shape.
    pub dims: Vec<usize>,
    /// The size of the copy.
    pub bytes: usize,
    /// The places before and after, if it was moved.
    pub place: Option<(Place, Place)>,
    /// The dtypes before and after, if it was cast.
    pub dtype: Option<(DType, DType)>,
    /// The layouts before and after, if they differ.
    pub layout: Option<(Layout, Layout)>,
    /// Whether the tensor was a view whose strides the kernel does not take.
    pub made_contiguous: bool,
    /// Whether the tensor went to the host and back, on a device that has no strided copy.
    pub is_through_host: bool,
    /// Whether the tensor is an output.
    pub is_output: bool,
    /// Whether the call fell back to the CPU.
    pub for_fallback: bool,
}

impl Conversion {
    /// What changed and why, in words.
    pub fn reason(&self) -> String {
        let why_moved = match (self.for_fallback, self.is_output) {
            (true, _) => "as the op fell back to the CPU",
            (false, true) => "as it is written in place",
            (false, false) => "as the kernel takes it there",
        };
        let reasons = [
            self.place.map(|(from, to)| format!("moved from {from} to {to}, {why_moved}")),
            self.dtype.map(|(from, to)| format!("cast from {from}, as the kernel takes {to}")),
            self.layout
                .map(|(from, to)| format!("reordered from {from}, as the kernel takes {to}")),
            self.made_contiguous
                .then(|| "made contiguous, as the kernel takes no strides".to_owned()),
            self.is_through_host
                .then(|| "copied through the host, as the device has no strided copy".to_owned()),
        ];
        reasons.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

impl fmt::Display for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { op, argument, dims, bytes, .. } = self;
        write!(f, "{op}: `{argument}` {dims:?} was {} ({bytes} bytes)", self.reason())
    }
}

/// A call on a device that had no kernel for it, so that the CPU's ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Fallback {
    /// The op that was called.
    pub op: &'static str,
    /// The device.
    pub place: Place,
    /// The dtype that the kernel was chosen by, if the call has one.
    pub dtype: Option<DType>,
}

impl Fallback {
    /// Why the call fell back, in words.
    pub fn reason(&self) -> String {
        let dtype = self.dtype.map(|dtype| format!(" for {dtype}")).unwrap_or_default();
        format!("{} has no kernel{dtype}", self.place)
    }
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: fell back to the CPU, as {}", self.op, self.reason())
    }
}
