//! A tensor as plain values, for `pickle`.
//!
//! Saved pickles hold these values, and the name `Tensor._unpickle`. So neither may change.

use opwright_runtime::{Kind, Layout, Lod, Meta, Place, Tensor};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::PyTensor;
use crate::arguments::{Value, each, list_of};
use crate::dlpack::Intent;
use crate::error::{Failure, Result, out_of_memory};
use crate::footprint::with_bytes;
use crate::gil;

/// The kind, the shape, the dtype, the LoD, the place, and the data. That is the bytes of a dense tensor in
/// row-major order, and otherwise the list of its parts.
pub(super) type State = (String, Vec<usize>, String, Py<PyAny>, String, Py<PyAny>);

pub(super) fn state(py: Python<'_>, tensor: &Tensor) -> Result<State> {
    let parts =
        |parts: &[Tensor]| parts.iter().cloned().map(PyTensor).collect::<Vec<_>>().into_py_any(py);
    let (kind, data) = match tensor.kind() {
        Kind::Dense => ("dense", bytes_of(py, tensor)?.into_py_any(py)?),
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
    let levels = tensor.lod().levels().iter().map(|level| list_of(py, level));
    let lod = levels.collect::<PyResult<Vec<_>>>()?.into_py_any(py)?;
    Ok((kind.into(), tensor.dims().into(), dtype, lod, place, data))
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
    tensor.set_lod(Lod::new(Vec::of(lod.bind(py))?)?)?;
    Ok(tensor)
}

fn bytes_of<'py>(py: Python<'py>, tensor: &Tensor) -> Result<Bound<'py, PyBytes>> {
    let (size, mut copied) = (tensor.meta().byte_size(), Ok(()));
    let bytes = PyBytes::new_with(py, size, |target| {
        let copy = || with_bytes(tensor, |bytes| target.copy_from_slice(bytes));
        copied = gil::release_unless(false, py, copy);
        Ok(())
    });
    copied.and(bytes.map_err(|_| out_of_memory::<u8>(size)))
}

fn from_bytes(bytes: &[u8], meta: Meta) -> opwright_runtime::Result<Tensor> {
    let flat = Tensor::from_slice(bytes, &[meta.byte_size()])?;
    let holder = flat.holder().expect("it has been made from bytes").clone();
    let strides = Layout::RowMajor.strides(meta.dims());
    Tensor::from_holder(holder, meta, &strides, flat.offset())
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
