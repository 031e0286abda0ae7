//! The rows of a profile.

use std::fmt;
use std::time::Duration;

use crate::dtype::DType;
use crate::place::Place;
use crate::shape::Layout;

/// The count and total time of the profiled calls of one op on one device, or on the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpTime {
    /// The name of the op.
    pub op: &'static str,
    /// The device that the calls were made on, or the CPU.
    pub place: Place,
    /// How many of the calls succeeded.
    pub calls: usize,
    /// The time that the calls took on the calling thread, with their conversions and any waiting.
    pub host: Duration,
    /// The time that the calls' kernels took on the device's streams.
    pub device: Duration,
}

/// A copy that the runtime made unasked: of an input, to give it the place, dtype or strides that the kernel takes, or
/// of an output, to move it afterwards. Each part of a sparse tensor counts separately.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversion {
    /// The op that was called.
    pub op: &'static str,
    /// The name of the op's input or output that was copied.
    pub argument: &'static str,
    /// The shape of the tensor that was copied.
    pub dims: Vec<usize>,
    /// The size of the copy, in bytes.
    pub bytes: usize,
    /// The tensor's places before and after the copy, if it was moved.
    pub place: Option<(Place, Place)>,
    /// The tensor's dtypes before and after the copy, if it was cast.
    pub dtype: Option<(DType, DType)>,
    /// The tensor's layouts (row-major or channels-last) before and after the copy, if they differ.
    pub layout: Option<(Layout, Layout)>,
    /// Whether the tensor was made contiguous, because it was a view with strides that the kernel does not take.
    pub made_contiguous: bool,
    /// Whether the tensor went to the host and back, because its device cannot cast or reorder elements itself.
    pub is_through_host: bool,
    /// Whether the copied tensor is an output of the op, and not an input.
    pub is_output: bool,
    /// Whether the call ran on the CPU because its device has no kernel for the op.
    pub for_fallback: bool,
}

impl Conversion {
    /// Says in words how the runtime converted the tensor (moved, cast, reordered or made contiguous), and why.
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
    /// The device that had no kernel for the op.
    pub place: Place,
    /// The dtype that the kernel was chosen by, if the call has one.
    pub dtype: Option<DType>,
}

impl Fallback {
    /// Says in words why the call ran on the CPU: which device has no kernel, and for which dtype.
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
