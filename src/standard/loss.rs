//! Losses. They are made of other ops, and so have those ops' gradients.

use opwright::prelude::*;
use opwright::{Family, ops};

use crate::standard::shared::grad::{masked, number_like, widened};

#[function]
fn label_loss(
    logits: &Tensor,
    labels: &Tensor,
    ignore_index: i64,
    reduction: &str,
) -> Result<Tensor> {
    let dims = logits.dims();
    ensure!(
        logits.dtype().family() == Family::Float,
        "logits",
        "expected floats, found {}",
        logits.dtype()
    );
    ensure!(
        labels.dtype().family() == Family::Integer,
        "labels",
        "expected integers, found {}",
        labels.dtype()
    );
    let rows = dims.split_last().map(|it| it.1);
    ensure!(
        rows == Some(labels.dims()),
        "labels",
        "expected all but the last axis of logits {dims:?}, found shape {:?}",
        labels.dims()
    );
    ensure!(
        matches!(reduction, "mean" | "sum" | "none"),
        "reduction",
        "expected mean, sum or none, found `{reduction}`"
    );

    let labels = labels.to_dtype(DType::I64)?;
    let counts = ops::not_equal(&labels, &number_like(&labels, ignore_index)?)?;
    let chosen = ops::gather::with()
        .axis(-1)
        .call(&ops::log_softmax(&widened(logits)?)?, &masked(&counts, &labels)?.unsqueeze(-1)?)?;
    let losses = masked(&counts, &ops::neg(&chosen.squeeze(-1)?)?)?;
    let loss = match reduction {
        "mean" => ops::divide(&ops::sum(&losses)?, &ops::sum(&counts)?)?,
        "sum" => ops::sum(&losses)?,
        _ => losses,
    };
    loss.to_dtype(logits.dtype())
}
