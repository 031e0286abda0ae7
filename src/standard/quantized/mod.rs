//! The ops on quantised weights. Their kernels serve every [`Format`], whichever crate defines it.

#[cfg(feature = "cuda")]
pub(super) mod cuda;
pub(super) mod product;

use std::iter::zip;

use opwright::autograd::if_wanted;
use opwright::cpu::parallel;
use opwright::kernel::{BLOCK_COLUMNS, Matrix};
use opwright::memory::Scratch;
use opwright::prelude::*;
use opwright::quantized::{Format, Strip};
use opwright::{Family, ops};

use crate::standard::index::check_integers;
use crate::standard::shared::check_dims;
use crate::standard::shared::grad::{sum_but, widened};

/// A product of up to so many rows waits for its weight, and not for its arithmetic. It has kernels of its own.
pub(super) const FEW_ROWS: usize = 8;

/// The most elements that are decoded at a time, where a product needs them as floats in memory.
const SLAB_ELEMENTS: usize = 8 << 20;

pub(super) fn format_named(name: &str) -> Result<&'static Format> {
    Format::named(name).map_err(|error| error.in_argument("format"))
}

/// The dims of the weight that `bytes` stores.
pub(crate) fn decoded_dims(bytes: &Meta, format: &Format) -> Result<Vec<usize>> {
    let (dtype, mut dims) = (bytes.dtype(), bytes.dims().to_vec());
    ensure!(dtype == DType::U8, "weight", "expected the uint8 bytes of its blocks, found {dtype}");
    let Some(last) = dims.last_mut() else {
        return Err(Error::invalid_argument("weight", "expected shape [..., bytes], found []"));
    };
    *last = format.elements_in(*last).map_err(|error| error.in_argument("weight"))?;
    Ok(dims)
}

/// The meta of `x` times the transpose of a weight of `dims`.
pub(super) fn product_meta(x: &Meta, dims: &[usize], bias: Option<&Meta>) -> Result<Meta> {
    let &[outputs, inputs] = dims else {
        return Err(Error::invalid_argument(
            "weight",
            format!("expected a matrix, found shape {dims:?}"),
        ));
    };
    let found = x.dims();
    ensure!(found.last() == Some(&inputs), "x", "expected shape [..., {inputs}], found {found:?}");
    check_dims("bias", bias, &[outputs])?;
    let out = x.with_dim(x.rank() - 1, outputs)?;
    Ok(if x.rank() > 1 { out.with_rows_of(x) } else { out })
}

#[infer_meta]
fn dequantize_meta(weight: &Meta, format: &str, dtype: DType) -> Result<Meta> {
    ensure!(dtype.family() == Family::Float, "dtype", "expected a float, found {dtype}");
    Meta::new(&decoded_dims(weight, format_named(format)?)?, dtype)
}

#[kernel(dtypes = [floats])]
fn dequantize<T: FloatElement>(weight: In<u8>, format: &str, mut out: Out<T>) -> Result<()> {
    let elements = format_named(format)?.decode_plainly(&weight);
    zip(out.iter_mut(), elements).for_each(|(out, element)| *out = element.cast());
    Ok(())
}

/// Each block counts as a row, so that even one row of the weight fills the vectors.
#[kernel(implements = dequantize, tier = tuned, dtypes = [floats])]
fn dequantize_tuned<T: FloatElement>(weight: In<u8>, format: &str, mut out: Out<T>) -> Result<()> {
    let format = format_named(format)?;
    let (elements, bytes) = (format.block_elements(), format.block_bytes());
    parallel::try_for_each_rows(&mut out, elements, elements, |first, out| {
        let mut decoded = Scratch::new(elements * BLOCK_COLUMNS)?;
        for (first, out) in
            zip((first..).step_by(BLOCK_COLUMNS), out.chunks_mut(elements * BLOCK_COLUMNS))
        {
            let blocks = out.len() / elements;
            (format.decode)(
                &Strip::new(&weight, bytes, first..first + blocks)?,
                0..1,
                &mut decoded,
            );
            Matrix::new(&decoded, 0, [blocks, elements], [1, BLOCK_COLUMNS as isize])
                .copy_to(out, elements);
        }
        Ok(())
    })
}

#[function]
fn decode_rows(ids: &Tensor, weight: &Tensor, format: &str, dtype: DType) -> Result<Tensor> {
    check_integers("ids", ids.meta())?;
    ops::dequantize::with().dtype(dtype).call(&ops::embedding(ids, weight)?, format)
}

#[infer_meta]
fn quantized_linear_meta(
    x: &Meta,
    weight: &Meta,
    bias: Option<&Meta>,
    format: &str,
) -> Result<Meta> {
    product_meta(x, &decoded_dims(weight, format_named(format)?)?, bias)
}

#[kernel(dtypes = [floats])]
fn quantized_linear<T: FloatElement>(
    x: In<T>,
    weight: In<u8>,
    bias: Option<In<T>>,
    format: &str,
    _exact: bool,
    mut out: Out<T>,
) -> Result<()> {
    let (format, outputs, row_bytes) = (format_named(format)?, weight.dims()[0], weight.dims()[1]);
    let inputs = format.elements_in(row_bytes)?;
    for (index, out) in out.iter_mut().enumerate() {
        let (row, column) = (index / outputs, index % outputs);
        let elements = format.decode_plainly(&weight[column * row_bytes..][..row_bytes]);
        let terms = zip(elements, &x[row * inputs..])
            .map(|(element, x)| f64::from(element) * x.cast::<f64>());
        *out = (terms.sum::<f64>() + bias.map_or(0.0, |bias| bias[column].cast())).cast();
    }
    Ok(())
}

#[function]
fn quantized_linear_grad(
    weight: &Tensor,
    out_grad: &Tensor,
    format: &str,
) -> Result<(Option<Tensor>, Option<Tensor>)> {
    let (outputs, inputs) = (weight.dim(0)?, format_named(format)?.elements_in(weight.dim(1)?)?);
    let x_grad = if_wanted(0, || {
        let rows = (SLAB_ELEMENTS / inputs.max(1)).max(1);
        let term = |first: usize| {
            let len = rows.min(outputs - first);
            let slab = ops::dequantize::with()
                .dtype(out_grad.dtype())
                .call(&weight.narrow(0, first, len)?, format)?;
            ops::matmul(&out_grad.narrow(-1, first, len)?, &slab)
        };
        (rows..outputs)
            .step_by(rows)
            .try_fold(term(0)?, |total, first| widened(&total)? + term(first)?)
    })?;
    Ok((x_grad, if_wanted(1, || sum_but(out_grad, out_grad.rank() - 1))?))
}
