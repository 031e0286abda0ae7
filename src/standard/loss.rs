//! Losses.

use opwright::prelude::*;
use opwright::{Family, ops};

use crate::standard::index::check_integers;
use crate::standard::shared::grad::{number_like, widened};
use crate::standard::softmax::shifted;

#[kernel(rows, dtypes = [floats])]
fn row_cross_entropy<T: Float>(
    logits: T,
    labels: Integer<T>,
    ignore_index: i64,
    label_smoothing: T,
) -> T {
    let (x, is_ignored) = (shifted(logits), labels == ignore_index);
    let chosen = row::at(x, if is_ignored { 0 } else { labels });
    // Without smoothing, a logit of minus infinity must not make the loss NaN.
    let mean = row::mean(x);
    let smoothed = if label_smoothing == 0.0 {
        chosen
    } else {
        (1.0 - label_smoothing) * chosen + label_smoothing * mean
    };
    let loss = row::sum(x.exp()).ln() - smoothed;
    // A label out of range is an error. A device reports that later, and until then such a row has no gradient.
    if is_ignored || labels < 0 || labels >= row::len() { 0.0 } else { loss }
}

#[infer_meta]
fn check_smoothing(label_smoothing: f64) -> Result<()> {
    let is_share = (0.0..=1.0).contains(&label_smoothing);
    ensure!(is_share, "label_smoothing", "expected 0 to 1, found {label_smoothing}");
    Ok(())
}

#[function]
fn label_loss(
    logits: &Tensor,
    labels: &Tensor,
    ignore_index: i64,
    reduction: &str,
    label_smoothing: f64,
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

    let each =
        ops::row_cross_entropy::with().ignore_index(ignore_index).label_smoothing(label_smoothing);
    let losses = each.call(logits, labels)?;
    match reduction {
        "mean" => {
            let labels = labels.to_dtype(DType::I64)?;
            let count = ops::sum(&ops::not_equal(&labels, &number_like(&labels, ignore_index)?)?)?;
            ops::divide(&ops::sum(&widened(&losses)?)?, &count)?.to_dtype(dtype)
        }
        "sum" => ops::sum(&losses),
        _ => Ok(losses),
    }
}
