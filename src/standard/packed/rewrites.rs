//! Where a graph takes the packed ops: in place of `linear` and `conv2d`, and of the ops that fuse them.

use opwright::graph::{Rewrite, Site, is_constant};
use opwright::ops::{self, packed};
use opwright::prelude::*;
use opwright::{Policy, register_rewrite};

use super::winograd;
use crate::standard::conv::Convolution;

/// With no more rows, each weight is used too seldom for packing to gain anything.
const MOST_UNPACKED_ROWS: usize = 4;

register_rewrite!(Rewrite::before_fusion(&ops::matmul::OP, matmul_as_linear));
register_rewrite!(
    Rewrite::after_fusion(&ops::linear::OP, |site| Layer::at(site)?.packed_linear(Tail::default()))
);
register_rewrite!(Rewrite::after_fusion(&ops::conv2d::OP, |site| {
    let (strides, padding, dilations) = (site.attr(0)?, site.attr(1)?, site.attr(2)?);
    let sliding = Sliding { strides, padding, dilations, groups: site.attr(3)? };
    Layer::at(site)?.packed_conv2d(sliding, Tail::default())
}));

fn matmul_as_linear(site: Site<'_>) -> Result<Option<Tensor>> {
    let (x, y) = (site.input(0)?, site.input(1)?);
    let is_layer = y.rank() == 2 && is_constant(y) && can_pack(&[Some(x), Some(y)]);
    is_layer.then(|| ops::linear(x, &y.t()?, None)).transpose()
}

#[function]
fn project_relu(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
    Layer { x, weight, bias }.linear(Tail { residual: None, relu: true })
}

#[function]
fn project_add(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    residual: &Tensor,
) -> Result<Tensor> {
    Layer { x, weight, bias }.linear(Tail { residual: Some(residual), relu: false })
}

#[function]
fn convolve_relu(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<Tensor> {
    let sliding = Sliding { strides, padding, dilations, groups };
    Layer { x, weight, bias }.conv2d(sliding, Tail { residual: None, relu: true })
}

#[function]
fn convolve_add_relu(
    x: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    residual: &Tensor,
    strides: &[i32],
    padding: &[i32],
    dilations: &[i32],
    groups: i32,
) -> Result<Tensor> {
    let sliding = Sliding { strides, padding, dilations, groups };
    Layer { x, weight, bias }.conv2d(sliding, Tail { residual: Some(residual), relu: true })
}

#[derive(Clone, Copy)]
struct Layer<'a> {
    x: &'a Tensor,
    weight: &'a Tensor,
    bias: Option<&'a Tensor>,
}

#[derive(Clone, Copy)]
struct Sliding<'a> {
    strides: &'a [i32],
    padding: &'a [i32],
    dilations: &'a [i32],
    groups: i32,
}

/// What follows a layer.
#[derive(Clone, Copy, Default)]
struct Tail<'a> {
    residual: Option<&'a Tensor>,
    relu: bool,
}

/// A policy that limits kernels or conversions keeps the calls as they were chosen.
fn can_pack(tensors: &[Option<&Tensor>]) -> bool {
    let suits = |it: &&Tensor| {
        (it.dtype(), it.kind(), it.place().ok()) == (DType::F32, Kind::Dense, Some(Place::Cpu))
            && it.numel() > 0
    };
    tensors.iter().flatten().all(suits) && Policy::current().allow_tf32(false) == Policy::PERMISSIVE
}

impl<'a> Layer<'a> {
    fn at(site: Site<'a>) -> Result<Self> {
        Ok(Self { x: site.input(0)?, weight: site.input(1)?, bias: site.optional_input(2) })
    }

    fn can_pack(self, tail: Tail<'_>) -> bool {
        is_constant(self.weight)
            && can_pack(&[Some(self.x), Some(self.weight), self.bias, tail.residual])
    }

    fn linear(self, tail: Tail<'_>) -> Result<Tensor> {
        self.packed_linear(tail)?
            .map_or_else(|| tail.after(ops::linear(self.x, self.weight, self.bias)?), Ok)
    }

    fn conv2d(self, sliding: Sliding<'_>, tail: Tail<'_>) -> Result<Tensor> {
        let Sliding { strides, padding, dilations, groups } = sliding;
        let plain = ops::conv2d::with().strides(strides).padding(padding).dilations(dilations);
        let unpacked = || tail.after(plain.groups(groups).call(self.x, self.weight, self.bias)?);
        self.packed_conv2d(sliding, tail)?.map_or_else(unpacked, Ok)
    }

    /// Only a rewrite sees a constant, so the shapes have been checked.
    fn packed_linear(self, tail: Tail<'_>) -> Result<Option<Tensor>> {
        let Self { x, weight, bias } = self;
        if !self.can_pack(tail)
            || x.numel() / weight.dim(1)? <= MOST_UNPACKED_ROWS
            || !tail.fits(x.meta().with_dim(x.rank() - 1, weight.dim(0)?)?.dims())
        {
            return Ok(None);
        }
        let (panels, outputs) = (packed::panels(weight)?, weight.dim(0)? as i64);
        packed::linear::with()
            .relu(tail.relu)
            .call(x, &panels, bias, tail.residual, outputs)
            .map(Some)
    }

    fn packed_conv2d(self, sliding: Sliding<'_>, tail: Tail<'_>) -> Result<Option<Tensor>> {
        let (Self { x, weight, bias }, Sliding { strides, padding, dilations, groups }) =
            (self, sliding);
        if !self.can_pack(tail) || groups != 1 {
            return Ok(None);
        }
        let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, groups)?;
        if conv.is_mostly_padding() || !tail.fits(&conv.out_dims()) {
            return Ok(None);
        }
        let panels = packed::panels(&weight.permute(&[0, 2, 3, 1])?.flatten(1, 3)?)?;
        let transformed = winograd::best_tile(&conv)
            .map(|tile| packed::panels(&packed::winograd_filters(weight, tile)?))
            .transpose()?;
        let call = packed::conv2d::with().strides(strides).padding(padding).dilations(dilations);
        let call = call.relu(tail.relu);
        call.call(x, weight, &panels, transformed.as_ref(), bias, tail.residual).map(Some)
    }
}

impl Tail<'_> {
    fn fits(self, dims: &[usize]) -> bool {
        self.residual.is_none_or(|residual| residual.dims() == dims)
    }

    fn after(self, result: Tensor) -> Result<Tensor> {
        let sum =
            self.residual.map_or(Ok(result.clone()), |residual| ops::add(&result, residual))?;
        if self.relu { ops::relu(&sum) } else { Ok(sum) }
    }
}
