//! Inputs and expected results for generated tests.

use super::{DType, Kind, Number, Value};

/// One call of an op. Each list here runs parallel to the op's.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// The tensors of each input: exactly one unless it is a list; `None` if it is absent.
    pub inputs: Vec<Option<Vec<SampleTensor>>>,
    /// The value of each attribute, which is its default if the sample gives none.
    pub attrs: Vec<Value>,
    /// The expected tensors of each output, which all have values; `None` if not given.
    pub outputs: Vec<Option<Vec<SampleTensor>>>,
}

/// A tensor in a sample.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SampleTensor {
    /// Its dims.
    pub shape: Vec<usize>,
    /// `None` leaves the dtype to the test.
    pub dtype: Option<DType>,
    /// Its elements, as those of a dense tensor.
    pub data: SampleData,
    /// How it is stored.
    pub kind: Kind,
    /// The levels of its LoD, which the test checks.
    pub lod: Vec<Vec<usize>>,
}

/// The elements of a sample's tensor.
#[derive(Clone, Debug, PartialEq)]
pub enum SampleData {
    /// Chosen by the test.
    Any,
    /// Chosen by the test, between two finite bounds.
    Range {
        /// The lower bound.
        low: f64,
        /// The upper bound, which is no lower.
        high: f64,
    },
    /// Given, in row-major order.
    Values(Vec<Number>),
}
