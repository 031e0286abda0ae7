//! What each pass leaves of a function, and that it gives the same.

use opwright::graph::{self, Memory};
use opwright::ops;
use opwright::prelude::*;

use crate::kernels::TALLY;
use support::*;

/// The steps between the start and the end, with the links of a chain.
#[track_caller]
fn outline(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor> + Sync) -> String {
    let model = graph::compile(&function);
    assert_close(&model.run(x).unwrap(), &numbers(&function(x).unwrap()), 1e-4);
    let steps = model.plan(x).unwrap().steps();
    let names = steps[1..steps.len() - 1].iter().map(|step| {
        if step.links.is_empty() { step.name.to_owned() } else { step.links.join("+") }
    });
    names.collect::<Vec<_>>().join(", ")
}

#[test]
fn conversions_merge_and_cancel_unless_they_lose_something() {
    let x = noise(&[2, 3, 4, 5]);
    let wide = |x: &Tensor| ops::cast(x, DType::F64)?.to_layout(Layout::ChannelsLast);
    assert_eq!(outline(&x, |x| ops::neg(&wide(x)?.to_dtype(DType::F32)?.contiguous()?)), "neg");
    assert_eq!(outline(&x, |x| x.to("sim:0")?.to("cpu")? * 2), "multiply");
    assert_eq!(outline(&x, |x| x.to_dtype(DType::F16)?.to_layout(Layout::ChannelsLast)), "copy");
    assert_eq!(outline(&x, |x| x.to_dtype(DType::F16)?.to_dtype(DType::F32)), "copy, copy");
}

#[test]
fn a_region_takes_the_layout_that_its_readers_need() {
    let (x, weight) = (noise(&[1, 4, 6, 6]), noise(&[4, 4, 1, 1]));
    let layer = |x: &Tensor| ops::conv2d(&ops::exp(&ops::neg(x)?)?, &weight, None);
    assert_eq!(outline(&x, layer), "neg+exp, conv2d");
    let twice =
        |x: &Tensor| ops::conv2d(x, &weight, None)? * ops::conv2d(x, &weight.flip(0)?, None)?;
    assert_eq!(outline(&x, twice), "copy, conv2d, conv2d+multiply");
}

#[test]
fn constants_fold_equal_nodes_merge_and_dead_ones_go() {
    let (x, weight) = (noise(&[3, 4]), noise(&[4]).to_dtype(DType::F16).unwrap());
    let function = |x: &Tensor| {
        ops::cumsum(x)?;
        ops::concat(&[ops::softmax(x)?, (ops::softmax(x)? + ops::exp(&weight)?)?])
    };
    assert_eq!(outline(&x, function), "softmax+add, concat");
}

#[test]
fn a_constant_crosses_to_a_device_once() -> Result<()> {
    let (weight, x) = (noise(&[4]), noise(&[4]).to("sim:0")?);
    let steps = graph::compile(|x| x * &weight).plan(&x)?.steps();
    assert_eq!(steps.len(), 3);
    assert_eq!((steps[1].reads[1].memory, steps[1].reads[1].place), (Memory::Folded, x.place()?));
    Ok(())
}

#[test]
fn a_call_with_a_side_effect_is_not_folded_merged_or_dropped() -> Result<()> {
    let weight = noise(&[2]);
    let model = graph::compile(|x: &Tensor| {
        [&weight, x, x].into_iter().try_for_each(|it| crate::ops::tally(it).map(drop)).map(|()| [])
    });
    (0..2).try_for_each(|_| model.run(&weight).map(drop))?;
    assert_eq!(TALLY.get(), 6);
    Ok(())
}

#[test]
fn a_residual_block_becomes_its_convolutions() {
    let x = noise(&[1, 16, 9, 9]).to_layout(Layout::ChannelsLast).unwrap();
    let (weight, statistics) = (noise(&[16, 16, 1, 1]), noise(&[16]));
    let layer = |x: &Tensor| {
        let y = ops::conv2d(x, &(&weight / 4)?, Some(&statistics))?;
        ops::batch_norm(&y, &statistics.flip(0)?, &ops::exp(&statistics)?, Some(&statistics), None)
    };
    let block = |x: &Tensor| ops::relu_(&ops::add_(&layer(&ops::relu_(&layer(x)?)?)?, x)?);
    assert_eq!(outline(&x, block), "conv2d+relu, conv2d+add+relu");
    assert_eq!(outline(&x, |x| ops::relu(&(x + layer(x)?)?)), "conv2d+add+relu");
    assert_eq!(outline(&x, |x| ops::relu(&(layer(x)? + 1)?)), "conv2d+add+relu");
    let residual = |x: &Tensor| x + ops::matmul(x, &weight.flatten(1, 3)?)?;
    assert_eq!(outline(&noise(&[9, 16]), residual), "linear+add");
}

#[test]
fn a_users_pattern_matches_its_literals_attributes_and_repeated_inputs() {
    let x = noise(&[3, 5]);
    let softmax = |axis| move |x: &Tensor| ops::softmax::with().axis(axis).call(&(x * x.flip(0)?)?);
    assert_eq!(outline(&x, softmax(1)), "copy, row_softmax_of_product");
    assert_eq!(outline(&x, softmax(0)), "multiply+softmax");
    assert_eq!(outline(&x.to_dtype(DType::F64).unwrap(), softmax(1)), "multiply+softmax");
    assert_eq!(outline(&x, |x| ops::clip(&(x * x)?, 0.5, 2.0)), "clipped_square");
    assert_eq!(outline(&x, |x| ops::clip(&(x * x.flip(1)?)?, 0.5, 2.0)), "multiply+clip");
    let reused = |x: &Tensor| (x * x).and_then(|square| ops::clip(&square, 0.5, 2.0)? + square);
    assert_eq!(outline(&x, reused), "multiply+clip+add");
}

#[test]
fn a_chain_stops_at_a_broadcast_and_at_a_write_to_what_it_reads() {
    let x = noise(&[3, 5]);
    assert_eq!(outline(&x, |x| ops::tanh(&(x + ops::exp(&x.select(0, 0)?)?)?)), "exp, add+tanh");
    let overwrites = |x: &Tensor| {
        let y = ops::softmax(x)?;
        let early = ops::exp(&y)?;
        y.select(0, 0)?.fill(1)?;
        early + y
    };
    assert_eq!(outline(&x, overwrites), "softmax, exp, copy, add");
}

#[test]
fn an_in_place_chain_writes_the_callers_tensor_directly() -> Result<()> {
    let (state, x) = (vector(&[1f32, 2.0]), vector(&[3f32, -4.0]));
    let model = graph::compile(|x| ops::add_(&state, &(ops::relu(x)? * &state)?).map(|_| []));
    model.run(&x)?;
    assert_holds(&state, &[4.0, 2.0]);
    assert_eq!((model.plan(&x)?.steps().len(), model.plan(&x)?.arenas()), (3, &[][..]));
    Ok(())
}

/// A residual connection, the norm after it, and a later reader of both.
fn residual_block(x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let sum = (x + x.flip(0)?)?;
    ops::concat(&[ops::rms_norm(&sum, Some(weight))?, sum])
}

#[test]
fn a_pattern_gives_an_inner_result_as_an_output_unless_that_is_read_too_early() -> Result<()> {
    let (x, weight) = (noise(&[3, 20]).to_dtype(DType::F64)?, noise(&[20]).to_dtype(DType::F64)?);
    assert_eq!(outline(&x, |x| residual_block(x, &weight)), "residual_norm, concat");
    let early = |x: &Tensor| {
        let sum = (x + x.flip(0)?)?;
        ops::concat(&[ops::cumsum(&sum)?, ops::rms_norm(&sum, Some(&weight))?])
    };
    assert_eq!(outline(&x, early), "add, cumsum, rms_norm, concat");
    Ok(())
}

#[test]
fn casts_element_wise_calls_and_row_kernels_over_the_same_rows_become_one_kernel() -> Result<()> {
    let (x, weight) = (noise(&[3, 20]), noise(&[20]));
    assert_eq!(outline(&x, |x| residual_block(x, &weight)), "add+rms_norm, concat");
    let narrow = x.to_dtype(DType::BF16)?;
    let widened =
        |x: &Tensor| ops::softmax(&(x.to_dtype(DType::F32)? * 0.5)?)?.to_dtype(DType::BF16);
    assert_eq!(outline(&narrow, widened), "copy+multiply+softmax+copy");
    let along = |axis: i32, x: &Tensor| ops::softmax::with().axis(axis).call(x);
    assert_eq!(outline(&x, |x| along(1, &along(1, x)?)), "softmax+softmax");
    assert_eq!(outline(&x, |x| along(0, &along(1, x)?)), "softmax, softmax");
    let less_largest = |x: &Tensor| x - ops::max::with().axes(&[1]).keepdim(true).call(x)?;
    assert_eq!(outline(&x, less_largest), "max+subtract");
    // Here the row results broadcast along the other axis.
    let square = noise(&[20, 20]);
    assert_eq!(outline(&square, |x| x - ops::max::with().axes(&[1]).call(x)?), "max, subtract");
    Ok(())
}

#[test]
fn a_plan_keeps_no_value_that_fusion_has_removed() {
    let model = graph::compile(|x: &Tensor| ops::cumsum(&ops::exp(&ops::neg(&ops::sin(x)?)?)?));
    let steps = model.plan(&noise(&[3, 4])).unwrap().steps();
    let accesses = steps.iter().flat_map(|step| step.reads.iter().chain(&step.writes));
    // Those are the input, the fused kernel's result twice, and the output.
    assert_eq!(accesses.map(|access| access.value).collect::<Vec<_>>(), [0, 1, 1, 2]);
}
