//! Losses. They are made of other ops, and so have those ops' gradients.

use opwright::prelude::*;
use opwright::{Family, ops};

use crate::standard::index::check_integers;
use crate::standard::shared::grad::{masked, number_like, widened};

#[function]
fn label_loss(
    logits: &Tensor,
    labels: &Tensor,
    ignore_index: i64,
    reduction: &str,
) -> Result<Tensor> {
    let (dims, dtype) = (logits.dims(), logits.dtype());
    ensure!(dtype.family() == Family::Float, "logits", "expected floats, found {dtype}");
    check_integers("labels", labels.meta())?;
    let rows = dims.split_last().map(|it| it.1);
    ensure!(
        rows == Some(labels.dims()),
        "labels",
        "expected all but the last axis of logits {dims:?}, found shape {:?}",
        labels.dims()
    );
    let is_known = matches!(reduction, "mean" | "sum" | "none");
    ensure!(is_known, "reduction", "expected mean, sum or none, found `{reduction}`");

    let labels = labels.to_dtype(DType::I64)?;
    let counts = ops::not_equal(&labels, &number_like(&labels, ignore_index)?)?;
    let logarithms = ops::log_softmax(&widened(logits)?)?;
    let chosen = ops::gather::with()
        .axis(-1)
        .call(&logarithms, &masked(&counts, &labels)?.unsqueeze(-1)?)?;
    let losses = masked(&counts, &ops::neg(&chosen.squeeze(-1)?)?)?;
    let loss = match reduction {
        "mean" => ops::divide(&ops::sum(&losses)?, &ops::sum(&counts)?)?,
        "sum" => ops::sum(&losses)?,
        _ => losses,
    };
    loss.to_dtype(dtype)
}
