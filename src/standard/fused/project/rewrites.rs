//! Where a graph takes the fused products: in place of `linear` and `quantized_linear` of few rows, with the `rms_norm`
//! before them, and the `swiglu` or the residual after them. Much of a decoding step's time goes into starting its kernels.

use opwright::graph::{Rewrite, Site};
use opwright::ops::{self, fused};
use opwright::prelude::*;
use opwright::{Policy, register_rewrite};

use super::MOST_WEIGHTS;
use crate::standard::quantized::FEW_ROWS;

register_rewrite!(Rewrite::after_fusion(&ops::linear::OP, side_by_side));
register_rewrite!(Rewrite::after_fusion(&ops::quantized_linear::OP, side_by_side));
register_rewrite!(Rewrite::after_fusion(&fused::linear::OP, with_own_residual));
register_rewrite!(Rewrite::after_fusion(&ops::add::OP, with_residual));
register_rewrite!(Rewrite::after_fusion(&ops::swiglu::OP, gated));

/// A product that the fused kernels can compute.
#[derive(Clone, Copy)]
struct Product<'a> {
    site: Site<'a>,
    x: &'a Tensor,
    weight: &'a Tensor,
    bias: Option<&'a Tensor>,
    format: &'a str,
    exact: bool,
}

impl<'a> Product<'a> {
    fn at(site: Site<'a>) -> Option<Self> {
        let (x, weight, bias) =
            (site.optional_input(0)?, site.optional_input(1)?, site.optional_input(2));
        let keeps_dtype =
            |it: &Tensor| it.kind() == Kind::Dense && it.dtype().promote(x.dtype()) == x.dtype();
        let (format, exact) = match site.is(&ops::quantized_linear::OP) {
            true => (site.attr(0).ok()?, site.attr(1).ok()?),
            false => {
                let is_plain = site.is(&ops::linear::OP)
                    || site.is(&fused::linear::OP) && !site.attr::<bool>(0).ok()?;
                (is_plain && is_narrow_float(weight) && keeps_dtype(weight))
                    .then_some(("", false))?
            }
        };
        // On the CPU, a weight in float32 is packed instead.
        let has_kernel = match x.place().ok()? {
            Place::Cpu => x.dtype() == DType::F32 && weight.dtype() != DType::F32,
            place => place.kind() == "cuda",
        };
        // A policy that limits kernels or conversions keeps the calls as they were chosen.
        let fits = has_kernel
            && is_narrow_float(x)
            && (1..=FEW_ROWS * x.dims().last()?).contains(&x.numel())
            && weight.is_contiguous()
            && bias.is_none_or(|bias| bias.dtype() == x.dtype())
            && Policy::current().allow_tf32(false) == Policy::PERMISSIVE;
        fits.then_some(Self { site, x, weight, bias, format, exact })
    }

    /// The product that gives input `index` of `site`, if nothing else reads it.
    fn before(site: Site<'a>, index: usize) -> Option<Self> {
        [&ops::linear::OP, &ops::quantized_linear::OP]
            .into_iter()
            .find_map(|op| Self::at(site.producer(index, op)?))
    }

    fn goes_with(&self, other: &Self) -> bool {
        self.x.is_same_view(other.x)
            && (self.bias.is_some(), self.exact) == (other.bias.is_some(), other.exact)
    }
}

fn is_narrow_float(tensor: &Tensor) -> bool {
    tensor.kind() == Kind::Dense && tensor.dtype().compute() == DType::F32
}

/// The arguments of one fused call for products that share their `x`.
struct Call<'a> {
    x: &'a Tensor,
    gain: Option<&'a Tensor>,
    epsilon: Option<f64>,
    weights: Vec<&'a Tensor>,
    biases: Option<Vec<&'a Tensor>>,
    formats: Vec<&'a str>,
    exact: bool,
}

impl<'a> Call<'a> {
    fn of(products: &[Product<'a>]) -> Result<Self> {
        let first = products[0];
        let fits =
            |norm: &Site<'_>| (0..2).filter_map(|it| norm.optional_input(it)).all(is_narrow_float);
        let norm = first.site.source(0, &ops::rms_norm::OP).filter(fits);
        Ok(Self {
            x: norm.map_or(Ok(first.x), |norm| norm.input(0))?,
            gain: norm.and_then(|norm| norm.optional_input(1)),
            epsilon: norm.map(|norm| norm.attr(0)).transpose()?,
            weights: products.iter().map(|it| it.weight).collect(),
            biases: products.iter().map(|it| it.bias).collect(),
            formats: products.iter().map(|it| it.format).collect(),
            exact: first.exact,
        })
    }

    fn project(&self, residual: Option<&Tensor>) -> Result<Vec<Tensor>> {
        let call = fused::project::with()
            .normalizes(self.epsilon.is_some())
            .epsilon(self.epsilon.unwrap_or(0.0));
        call.exact(self.exact).call(
            self.x,
            self.gain,
            &self.weights,
            self.biases.as_deref(),
            residual,
            &self.formats,
        )
    }

    fn project_gated(&self) -> Result<Tensor> {
        let call = fused::project_gated::with()
            .normalizes(self.epsilon.is_some())
            .epsilon(self.epsilon.unwrap_or(0.0));
        call.exact(self.exact).call(
            self.x,
            self.gain,
            &self.weights,
            self.biases.as_deref(),
            &self.formats,
        )
    }
}

/// Each of the products of one `x` is replaced by the same call, which computes them all. The graph then merges those.
fn side_by_side(site: Site<'_>) -> Result<Option<Tensor>> {
    let Some(own) = Product::at(site) else { return Ok(None) };
    let is_free = |it: &Site<'_>| {
        !(it.is(&fused::linear::OP) || it.feeds(&ops::add::OP) || it.feeds(&ops::swiglu::OP))
    };
    let siblings = site.siblings(0).into_iter().filter(is_free).filter_map(Product::at);
    let siblings: Vec<_> = siblings.filter(|it| it.goes_with(&own)).collect();
    let (products, index) = match siblings.iter().position(|it| it.site == site) {
        Some(at) => (
            siblings.chunks(MOST_WEIGHTS).nth(at / MOST_WEIGHTS).unwrap_or_default(),
            at % MOST_WEIGHTS,
        ),
        None => (std::slice::from_ref(&own), 0),
    };
    let call = Call::of(products)?;
    // With nothing to fuse, the CPU's own product is as fast, and can take any epilogue.
    if own.x.place()?.is_host() && products.len() == 1 && call.epsilon.is_none() {
        return Ok(None);
    }
    Ok(call.project(None)?.into_iter().nth(index))
}

fn with_own_residual(site: Site<'_>) -> Result<Option<Tensor>> {
    let Some(product) = Product::at(site) else { return Ok(None) };
    Ok(Call::of(&[product])?.project(site.optional_input(3))?.pop())
}

fn with_residual(site: Site<'_>) -> Result<Option<Tensor>> {
    for index in 0..2 {
        let (sum, residual) = (site.input(index)?, site.input(1 - index)?);
        let fits = residual.kind() == Kind::Dense && residual.meta() == sum.meta();
        if let Some(product) = Product::before(site, index).filter(|_| fits) {
            return Ok(Call::of(&[product])?.project(Some(residual))?.pop());
        }
    }
    Ok(None)
}

fn gated(site: Site<'_>) -> Result<Option<Tensor>> {
    match [0, 1].map(|index| Product::before(site, index)) {
        [Some(gate), Some(up)]
            if gate.goes_with(&up) && site.input(0)?.meta() == site.input(1)?.meta() =>
        {
            Call::of(&[gate, up])?.project_gated().map(Some)
        }
        _ => Ok(None),
    }
}
