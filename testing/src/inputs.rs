//! From the samples of a spec to tensors.

use std::collections::BTreeSet;

use opwright_runtime::kernel::erased::{Attr, Form, Group};
use opwright_runtime::random::{self, Generator};
use opwright_runtime::{DType, Error, Family, Kind, Lod, Result, Scalar, Tensor, c128, ensure};

use crate::compare::{are_identical, numbers};
use crate::op_under_test::{Candidate, OpUnderTest};
use crate::sparse::thinned;

/// One entry under `samples`.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The tensors for each input of the op.
    pub inputs: Vec<Group<SampleTensor>>,
    /// The value of each attribute.
    pub attrs: Vec<Attr<'static>>,
    /// For each output, the expected values, or [`Group::Absent`].
    pub outputs: Vec<Group<SampleTensor>>,
}

/// A tensor in a sample.
#[derive(Clone, Debug)]
pub struct SampleTensor {
    /// The tensor's shape.
    pub dims: &'static [usize],
    /// The tensor's dtype. With `None`, it takes each dtype that a kernel asks for.
    pub dtype: Option<DType>,
    /// The elements, given as if the tensor were dense.
    pub data: Data,
    /// Whether the tensor is dense, or which kind of sparse.
    pub kind: Kind,
    /// The levels of the tensor's LoD.
    pub lod: &'static [&'static [usize]],
}

/// The elements of a sample's tensor.
#[derive(Clone, Copy, Debug)]
pub enum Data {
    /// Small random numbers, and in further runs NaN and the infinities.
    Any,
    /// Random numbers between two bounds, both included.
    Range(f64, f64),
    /// The values that the spec gives, in row-major order.
    Values(&'static [Scalar]),
}

/// The arguments of one call, all dense and on the CPU.
#[derive(Clone, Debug)]
pub(super) struct Case {
    pub(super) inputs: Vec<Group<Input>>,
    pub(super) attrs: Vec<Attr<'static>>,
    /// The sample's expected outputs. The list is empty once an input differs from the sample's values.
    pub(super) expected: Vec<Group<SampleTensor>>,
}

#[derive(Clone, Debug)]
pub(super) struct Input {
    pub(super) tensor: Tensor,
    pub(super) sample: SampleTensor,
}

impl Case {
    /// Makes the sample's tensors in the candidate's dtypes. Returns an error if their values or kinds do not fit.
    pub(super) fn of(tested: &OpUnderTest, sample: &Sample, candidate: Candidate) -> Result<Self> {
        let mut is_exact = true;
        let input = |index: usize, sample: &SampleTensor| {
            let dtype = sample.dtype.unwrap_or(tested.dtype_of_input(candidate, index));
            let requirement =
                tested.requirement(candidate, index).filter(|it| it.form != Form::NoData);
            if let Some(required) = requirement.filter(|it| it.kind != sample.kind) {
                let name = tested.inputs[index];
                return Err(Error::invalid(format!("it takes `{name}` as {}", required.kind)));
            }
            let mut exact = sample.exact(dtype, random::draw())?;
            if sample.kind != Kind::Dense && !sample.has_values() {
                exact = thinned(&exact, sample.kind, random::draw())?;
            }
            exact.set_lod(sample.lod()?)?;
            let tensor = exact.to_dtype(dtype)?;
            // Rounding to a 16-bit float or an integer may change a value, and the expected outputs then do not
            // apply. Rounding to `f32` does not count, since a decimal in a spec means the nearest `f32`.
            if sample.has_values() && dtype.compute() != dtype || dtype.family() < Family::Float {
                let survives = are_identical(&tensor.to_dtype(exact.dtype())?, &exact)?;
                if !survives && dtype.family() < Family::Float {
                    return Err(Error::invalid(format!("the sample's values are not all {dtype}")));
                }
                is_exact &= survives;
            }
            Ok(Input { tensor, sample: sample.clone() })
        };
        let inputs = random::with_seed(0, || map_groups(&sample.inputs, input))?;
        let expected = if is_exact { sample.outputs.clone() } else { Vec::new() };
        Ok(Self { inputs, attrs: sample.attrs.clone(), expected })
    }

    pub(super) fn all_inputs(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().flat_map(Group::items)
    }

    /// Whether the sample makes input number `index` sparse.
    pub(super) fn is_sparse(&self, index: usize) -> bool {
        self.inputs[index].items().iter().any(|it| it.sample.kind != Kind::Dense)
    }

    /// Returns the case with `change` applied to each tensor. `change` also gets the number of the op's input.
    pub(super) fn map(
        &self,
        mut change: impl FnMut(usize, &Input) -> Result<Tensor>,
    ) -> Result<Self> {
        let inputs = map_groups(&self.inputs, |index, input| {
            Ok(Input { tensor: change(index, input)?, sample: input.sample.clone() })
        })?;
        Ok(Self { inputs, attrs: self.attrs.clone(), expected: Vec::new() })
    }

    /// The distinct sizes of the inputs' axes, the largest first.
    pub(super) fn sizes(&self) -> Vec<usize> {
        let sizes: BTreeSet<_> = self.all_inputs().flat_map(|input| input.tensor.dims()).collect();
        sizes.into_iter().rev().copied().collect()
    }

    /// Cuts every axis of size `size` to `len`. Axes of one size tend to be the ones that must agree.
    pub(super) fn cut(&self, size: usize, len: usize) -> Result<Self> {
        self.map(|_, Input { tensor, .. }| {
            let mut axes = (0..tensor.rank()).filter(|&axis| tensor.dims()[axis] == size);
            axes.try_fold(tensor.clone(), |tensor, axis| tensor.narrow(axis, 0, len))?.contiguous()
        })
    }

    /// Yields the cases in which one float input is larger or smaller by `share` of itself.
    pub(super) fn nudged(&self, share: f64) -> impl Iterator<Item = Self> {
        let nudges = (0..self.inputs.len())
            .flat_map(move |chosen| [(chosen, 1.0 + share), (chosen, 1.0 - share)]);
        nudges.flat_map(|(chosen, factor)| {
            self.map(|index, Input { tensor, .. }| {
                if index != chosen || tensor.dtype().family() < Family::Float {
                    return Ok(tensor.clone());
                }
                let values = numbers(tensor)?.into_iter().map(|value| value * factor);
                Tensor::from_vec(values.collect(), tensor.dims())?.to_dtype(tensor.dtype())
            })
        })
    }

    /// Yields the edge cases of this case: axes of size 0 and 1, values that are not finite, one input in another
    /// dtype, and all zeros. The op may refuse any of them.
    pub(super) fn variations(&self) -> impl Iterator<Item = Self> {
        let cuts = self.sizes().into_iter().flat_map(|size| {
            [0, 1].into_iter().filter(move |&len| len < size).map(move |len| (size, len))
        });
        let is_open = |input: &Input| {
            matches!(input.sample.data, Data::Any) && input.tensor.dtype().family() == Family::Float
        };
        let specials =
            [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].into_iter().flat_map(move |value| {
                let open = (0..self.inputs.len())
                    .filter(move |&index| self.inputs[index].items().iter().any(is_open));
                open.map(move |chosen| {
                    self.map(|index, input| {
                        if index == chosen && is_open(input) {
                            sprinkled(&input.tensor, value)
                        } else {
                            Ok(input.tensor.clone())
                        }
                    })
                })
            });
        let mixed = [DType::BF16, DType::I32].into_iter().flat_map(move |dtype| {
            (0..self.inputs.len()).filter(|_| self.all_inputs().count() > 1).map(move |chosen| {
                self.map(|index, input| {
                    let is_mixed =
                        index == chosen && is_open(input) && input.sample.dtype.is_none();
                    input.tensor.to_dtype(if is_mixed { dtype } else { input.tensor.dtype() })
                })
            })
        });
        let zeros = self.map(|_, Input { tensor, sample }| {
            if matches!(sample.data, Data::Any) {
                Tensor::zeros(tensor.dims(), tensor.dtype())
            } else {
                Ok(tensor.clone())
            }
        });
        let cuts = cuts.map(|(size, len)| self.cut(size, len));
        cuts.chain(specials).chain(mixed).chain([zeros]).flatten()
    }
}

/// Applies `change` to each item of each group. `change` also gets the number of the group.
pub(super) fn map_groups<T, U>(
    groups: &[Group<T>],
    mut change: impl FnMut(usize, &T) -> Result<U>,
) -> Result<Vec<Group<U>>> {
    (0..).zip(groups).map(|(index, group)| group.as_ref().try_map(|it| change(index, it))).collect()
}

/// Returns a copy of `tensor` with `value` as its first element, and as one element of its second half.
fn sprinkled(tensor: &Tensor, value: f64) -> Result<Tensor> {
    let flat = tensor.reshape(&[tensor.numel()])?.copy()?;
    flat.slice_axis(0, .., (tensor.numel() * 5 / 8 + 1) as isize)?.fill(value)?;
    flat.reshape(tensor.dims())
}

impl SampleTensor {
    pub(super) fn has_values(&self) -> bool {
        matches!(self.data, Data::Values(_))
    }

    pub(super) fn lod(&self) -> Result<Lod> {
        Lod::new(self.lod.iter().map(|level| level.to_vec()).collect())
    }

    /// The elements for a tensor of `dtype`, before they are rounded to it.
    fn exact(&self, dtype: DType, generator: Generator) -> Result<Tensor> {
        let (low, high) = match (self.data, dtype) {
            (Data::Values(_), _) => return self.given(),
            (Data::Range(low, high), _) => (low, high),
            (Data::Any, DType::Bool) => (0.0, 1.0),
            (Data::Any, DType::U8) => (0.0, 8.0),
            (Data::Any, _) if dtype.family() == Family::Integer => (-4.0, 4.0),
            (Data::Any, _) => (-2.0, 2.0),
        };
        let indices = 0..self.dims.iter().product();
        let real = |index: usize| low + generator.uniform(index) * (high - low);
        match dtype.family() {
            Family::Bool | Family::Integer => {
                let (low, high) = (low.ceil(), high.floor());
                ensure!(low <= high, "range", "it holds no {dtype}");
                let whole = |index: usize| {
                    (low + generator.uniform(index) * (high - low + 1.0)).floor() as i64
                };
                Tensor::from_vec(indices.map(whole).collect(), self.dims)
            }
            Family::Float => Tensor::from_vec(indices.map(real).collect(), self.dims),
            Family::Complex => {
                let imaginary = |index: usize| generator.uniform(!index) - 0.5;
                let values = indices.map(|index| c128::new(real(index), imaginary(index)));
                Tensor::from_vec(values.collect(), self.dims)
            }
        }
    }

    /// The sample's own values: as int64 if they are all whole, else as float64.
    pub(super) fn given(&self) -> Result<Tensor> {
        let Data::Values(values) = self.data else {
            return Err(Error::invalid("the sample gives no values"));
        };
        if values.iter().all(|value| value.family() < Family::Float) {
            Tensor::from_vec(values.iter().map(|value| value.to::<i64>()).collect(), self.dims)
        } else {
            Tensor::from_vec(values.iter().map(|value| value.to::<f64>()).collect(), self.dims)
        }
    }
}
