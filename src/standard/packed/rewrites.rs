//! Where a graph takes the packed ops: in place of `linear` and `conv2d` with constant weights.

use opwright::graph::{Rewrite, Site, is_constant};
use opwright::ops::{self, packed};
use opwright::prelude::*;
use opwright::{Policy, register_rewrite};

use super::winograd;
use crate::standard::conv::Convolution;

/// With no more rows, each weight is used too seldom for packing to gain anything.
const MOST_UNPACKED_ROWS: usize = 4;

register_rewrite!(Rewrite::before_fusion(&ops::matmul::OP, matmul_as_linear));
register_rewrite!(Rewrite::after_fusion(&ops::linear::OP, packed_linear));
register_rewrite!(Rewrite::after_fusion(&ops::conv2d::OP, packed_conv2d));

fn matmul_as_linear(site: Site<'_>) -> Result<Option<Tensor>> {
    let (x, y) = (site.input(0)?, site.input(1)?);
    (y.rank() == 2 && can_pack(x, y, None)).then(|| ops::linear(x, &y.t()?, None)).transpose()
}

/// A policy that limits kernels or conversions keeps the calls as they were chosen.
fn can_pack(x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> bool {
    let suits = |it: &Tensor| {
        (it.dtype().compute(), it.kind(), it.place().ok())
            == (DType::F32, Kind::Dense, Some(Place::Cpu))
            && it.numel() > 0
    };
    is_constant(weight)
        && [x, weight].into_iter().chain(bias).all(suits)
        && Policy::current().allow_tf32(false) == Policy::PERMISSIVE
}

fn packed_linear(site: Site<'_>) -> Result<Option<Tensor>> {
    let (x, weight, bias) = (site.input(0)?, site.input(1)?, site.optional_input(2));
    // A model has 16-bit weights to save memory, and a packed copy of them would undo that.
    if !can_pack(x, weight, bias)
        || weight.dtype() != DType::F32
        || x.numel() / weight.dim(1)? <= MOST_UNPACKED_ROWS
    {
        return Ok(None);
    }
    packed::linear(x, &packed::panels(weight)?, bias, weight.dim(0)? as i64).map(Some)
}

fn packed_conv2d(site: Site<'_>) -> Result<Option<Tensor>> {
    let (x, weight, bias) = (site.input(0)?, site.input(1)?, site.optional_input(2));
    let (strides, padding, dilations) = (site.attr(0)?, site.attr(1)?, site.attr(2)?);
    if !can_pack(x, weight, bias) || site.attr::<i32>(3)? != 1 {
        return Ok(None);
    }
    let conv = Convolution::new(x.dims(), weight.dims(), strides, padding, dilations, 1)?;
    if conv.is_mostly_padding() {
        return Ok(None);
    }
    let dtype =
        bias.into_iter().fold(x.dtype().promote(weight.dtype()), |all, it| all.promote(it.dtype()));
    // A widened copy would take more memory than the model chose to spend.
    if weight.dtype() != dtype {
        return Ok(None);
    }
    let panels = packed::panels(&weight.permute(&[0, 2, 3, 1])?.flatten(1, 3)?)?;
    let tile = winograd::best_tile(&conv).filter(|_| dtype == DType::F32);
    let transformed =
        tile.map(|tile| packed::panels(&packed::winograd_filters(weight, tile)?)).transpose()?;
    let gains = tile.map(|_| packed::winograd_gains(weight)).transpose()?;
    let call = packed::conv2d::with().strides(strides).padding(padding).dilations(dilations);
    call.call(x, weight, &panels, transformed.as_ref(), gains.as_ref(), bias).map(Some)
}
