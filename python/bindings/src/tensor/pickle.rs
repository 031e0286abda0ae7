//! A tensor as plain values, for `pickle`.
//!
//! Saved pickles hold these values, and the name `Tensor._unpickle`. So neither may change.

use opwright_runtime::{DType, Kind, Layout, Lod, Meta, Place, Tensor};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::PyTensor;
use crate::arguments::each;
use crate::dlpack::Intent;
use crate::error::{Failure, Result};
use crate::gil;

/// The kind, the shape, the dtype, the LoD, the place, and the data. That is the bytes of a dense tensor in
/// row-major order, and otherwise the list of its parts.
pub(super) type State = (String, Vec<usize>, String, Vec<Vec<usize>>, String, Py<PyAny>);

pub(super) fn state(py: Python<'_>, tensor: &Tensor) -> Result<State> {
    let parts =
        |parts: &[Tensor]| parts.iter().cloned().map(PyTensor).collect::<Vec<_>>().into_py_any(py);
    let (kind, data) = match tensor.kind() {
        Kind::Dense => {
            let bytes = gil::release_unless(false, py, || bytes_of(tensor))?;
            ("dense", bytes.into_py_any(py)?)
        }
        Kind::SelectedRows => ("selected_rows", parts(&[tensor.rows()?, tensor.values()?])?),
        Kind::SparseCoo => {
            let kind = if tensor.is_coalesced() { "coalesced_coo" } else { "sparse_coo" };
            (kind, parts(&[tensor.indices()?, tensor.values()?])?)
        }
        Kind::SparseCsr => {
            ("sparse_csr", parts(&[tensor.crows()?, tensor.cols()?, tensor.values()?])?)
        }
        kind => return Err(Failure::invalid(format!("a {kind} tensor cannot be pickled"))),
    };
    let (dtype, place) = (tensor.dtype().to_string(), tensor.place()?.to_string());
    Ok((kind.into(), tensor.dims().into(), dtype, tensor.lod().levels().into(), place, data))
}

pub(super) fn restore(
    py: Python<'_>,
    (kind, dims, dtype, lod, place, data): State,
) -> Result<Tensor> {
    let (data, place) = (data.bind(py), place.parse::<Place>()?);
    let mut tensor = match data.cast::<PyBytes>() {
        Ok(bytes) => {
            let (bytes, meta) = (bytes.as_bytes(), Meta::new(&dims, dtype.parse()?)?);
            gil::release_unless(false, py, || from_bytes(bytes, meta)?.to(place))?
        }
        Err(_) => {
            let parts = each(data, |part| super::tensor(part, Intent::Keep))?;
            gil::release_unless(false, py, || from_parts(&kind, &dims, &parts))?
        }
    };
    tensor.set_lod(Lod::new(lod)?)?;
    Ok(tensor)
}

fn bytes_of(tensor: &Tensor) -> opwright_runtime::Result<Vec<u8>> {
    let meta = Meta::new(&[tensor.meta().byte_size()], DType::U8)?;
    reinterpreted(&tensor.to(Place::Cpu)?.contiguous()?, meta)?.to_vec()
}

fn from_bytes(bytes: &[u8], meta: Meta) -> opwright_runtime::Result<Tensor> {
    reinterpreted(&Tensor::from_slice(bytes, &[meta.byte_size()])?, meta)
}

/// The bytes of a contiguous tensor as another contiguous one.
fn reinterpreted(tensor: &Tensor, meta: Meta) -> opwright_runtime::Result<Tensor> {
    let holder = tensor.holder().expect("it has been read, or made from bytes").clone();
    let strides = Layout::RowMajor.strides(meta.dims());
    Tensor::from_holder(holder, meta, &strides, tensor.offset())
}

fn from_parts(kind: &str, dims: &[usize], parts: &[Tensor]) -> Result<Tensor> {
    Ok(match (kind, parts, dims) {
        ("selected_rows", [rows, values], &[height, ..]) => {
            Tensor::selected_rows(height, &rows.to_vec()?, values)?
        }
        ("sparse_coo", [indices, values], _) => Tensor::sparse_coo(dims, indices, values)?,
        ("coalesced_coo", [indices, values], _) => Tensor::coalesced_coo(dims, indices, values)?,
        ("sparse_csr", [crows, cols, values], _) => Tensor::sparse_csr(dims, crows, cols, values)?,
        _ => return Err(Failure::invalid(format!("{} parts make no {kind} tensor", parts.len()))),
    })
}
