//! The ops that run on cuBLASLt and cuDNN, with their gradients, against the CPU in float64.

use std::iter::zip;

use opwright::autograd::Tape;
use opwright::prelude::*;
use opwright::{graph, ops};
use support::{assert_close, assert_identical, noise, numbers};

use super::{gpu, without_fallback};

type Op<'a> = &'a (dyn Fn(&[Tensor]) -> Result<Tensor> + Sync);

/// The result of `op`, and then its gradient for each input.
fn with_gradients(op: Op<'_>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (out, tape) = Tape::record(&inputs.to_vec(), || op(inputs))?;
    let seed = ops::sin(&ops::arange(0, out.numel() as i64)?)?.to_dtype(DType::BF16)?;
    let seed = seed.reshape(out.dims())?.to_dtype(out.dtype())?.to(out.place()?)?;
    let gradients = tape.backward(&[(&out, &seed)])?;
    Ok([vec![out], gradients].concat())
}

/// Holds `op` and its gradients in `dtype` to the CPU. They must give the same bits again, and as one recorded graph.
#[track_caller]
pub fn assert_agrees(why: &str, dtype: DType, shapes: &[&[usize]], op: Op<'_>) {
    let draw = |(index, dims): (usize, &&[usize])| {
        // `noise` gives tensors of one shape the same values.
        noise(&[index + 1, dims.iter().product()]).select(0, index)?.reshape(dims)?.to_dtype(dtype)
    };
    let inputs: Vec<_> = shapes.iter().enumerate().map(|it| draw(it).unwrap()).collect();
    let wide: Vec<_> = inputs.iter().map(|it| it.to_dtype(DType::F64).unwrap()).collect();
    let moved: Vec<_> = inputs.iter().map(|it| it.to(gpu()).unwrap()).collect();
    let tolerance = match dtype {
        DType::BF16 => 2e-2,
        DType::F16 => 3e-3,
        DType::F32 => 1e-5,
        _ => 1e-12,
    };

    let compiled = graph::compile(|inputs: &Vec<Tensor>| with_gradients(op, inputs));
    let [first, again] = [(); 2].map(|()| without_fallback(|| with_gradients(op, &moved)).unwrap());
    let recorded = without_fallback(|| compiled.run(&moved)).unwrap();
    for (index, expected) in with_gradients(op, &wide).unwrap().iter().map(numbers).enumerate() {
        println!("{why}, in {dtype}: result {index}");
        let largest = expected.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
        assert_close(&first[index], &expected, tolerance * largest);
        assert_close(&recorded[index], &expected, tolerance * largest);
        assert_identical(&again[index], &first[index], why);
    }
    let plan = without_fallback(|| compiled.plan(&moved)).unwrap();
    assert_eq!((plan.launches().graphs, plan.launches().steps), (1, 0), "{why}: {plan}");
}

/// A mask that hides about a third of the keys, and all of them from the second of its rows, if it has one.
fn some_keys(dims: &[usize]) -> Result<Tensor> {
    let keys = dims[dims.len() - 1];
    let is_seen = |at: usize| at / keys != 1 && (at * at + at / keys) % 3 != 1;
    Tensor::from_vec((0..dims.iter().product()).map(is_seen).collect(), dims)
}

pub fn attend(
    causal: bool,
    mask: Option<&Tensor>,
) -> impl Fn(&[Tensor]) -> Result<Tensor> + Sync + use<> {
    let masks = mask.map(|mask| [mask.clone(), mask.to(gpu()).unwrap()]);
    move |x| {
        let mask =
            masks.as_ref().map(|masks| &masks[usize::from(x[0].place().ok() != Some(Place::Cpu))]);
        ops::attention::with().causal(causal).call(&x[0], &x[1], &x[2], mask)
    }
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn attention_takes_any_mask_and_groups() -> Result<()> {
    let (q, k, v): (&[_], &[_], &[_]) = (&[2, 4, 17, 8], &[2, 2, 21, 8], &[2, 2, 21, 16]);
    let hidden = ops::log(&some_keys(&[17, 21])?.to_dtype(DType::F32)?)?;
    let additive = (noise(&[4, 17, 21]) + hidden)?;
    for (why, causal, mask) in [
        ("no mask", false, None),
        ("causal", true, None),
        (
            "a row of keys for each item, of which one is blind",
            false,
            Some(some_keys(&[2, 1, 1, 21])?),
        ),
        ("rows that are blind only up to the diagonal", true, Some(some_keys(&[21, 17])?.t()?)),
        ("one value for all keys", false, Some(some_keys(&[17, 1])?)),
        ("float32 for each head", false, Some(additive.clone())),
        ("bfloat16 for each head", true, Some(additive.to_dtype(DType::BF16)?)),
    ] {
        for dtype in [DType::BF16, DType::F32] {
            assert_agrees(why, dtype, &[q, k, v], &attend(causal, mask.as_ref()));
        }
    }
    Ok(())
}

/// The lowest number of float32 takes all of a score away in float64 too. The other leaves enough of it in both.
#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn attention_has_the_right_gradients_where_a_finite_mask_hides_all_of_a_row() -> Result<()> {
    let (q, k, v): (&[_], &[_], &[_]) = (&[2, 4, 19, 8], &[2, 2, 21, 8], &[2, 2, 21, 40]);
    for (lowest, causal, dtype) in [
        (f32::MIN, false, DType::BF16),
        (f32::MIN, true, DType::F16),
        (f32::MIN, true, DType::F32),
        (-2e4, true, DType::BF16),
    ] {
        let value = |at: usize| match [at / 21, at % 21] {
            [_, 4] | [7, _] => f32::NEG_INFINITY,
            [0..=2 | 18, _] | [_, 0..=2] if at < 19 * 21 => lowest,
            _ => 0.0,
        };
        let mask = Tensor::from_vec((0..2 * 19 * 21).map(value).collect(), &[2, 1, 19, 21])?;
        assert_agrees(&format!("{lowest}"), dtype, &[q, k, v], &attend(causal, Some(&mask)));
    }
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn attention_takes_any_rank_and_strides() -> Result<()> {
    let (plain, masked) =
        (attend(true, None), attend(false, Some(&some_keys(&[2, 1, 1, 16, 16])?)));
    let each = |x: &[Tensor], view: fn(&Tensor) -> Result<Tensor>| {
        x.iter().map(view).collect::<Result<Vec<_>>>()
    };
    let cases: [(&str, &[&[usize]], Op<'_>); _] = [
        ("rank 2", &[&[16, 8][..]; 3], &plain),
        ("two axes of batch, of which the mask has one", &[&[2, 2, 1, 16, 8][..]; 3], &masked),
        ("one query", &[&[2, 1, 8], &[1, 32, 8], &[1, 32, 8]], &attend(false, None)),
        ("a head of 12", &[&[2, 16, 12][..]; 3], &plain),
        ("no keys", &[&[2, 16, 8], &[2, 0, 8], &[2, 0, 8]], &plain),
        ("heads that are split off one projection", &[&[2, 16, 3, 2, 8]], &|x| {
            let heads = x[0].permute(&[2, 0, 3, 1, 4])?;
            plain(&[heads.select(0, 0)?, heads.select(0, 1)?, heads.select(0, 2)?])
        }),
        ("columns", &[&[2, 8, 16][..]; 3], &|x| plain(&each(x, Tensor::t)?)),
        ("rows that are not aligned", &[&[2, 16, 9][..]; 3], &|x| {
            plain(&each(x, |x| x.narrow(2, 1, 8))?)
        }),
        ("reversed", &[&[2, 16, 8][..]; 3], &|x| plain(&each(x, |x| x.flip(1))?)),
        ("broadcast", &[&[1, 2, 16, 8][..]; 3], &|x| {
            plain(&each(x, |x| x.expand(&[2, 2, 16, 8]))?)
        }),
    ];
    cases.iter().for_each(|(why, shapes, op)| assert_agrees(why, DType::F16, shapes, op));
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn causal_attention_in_blocks_skips_only_the_keys_that_none_of_a_block_sees() {
    let shapes: [&[_]; 3] = [&[2, 150, 2], &[1, 160, 2], &[1, 160, 3]];
    assert_agrees(
        "a block of each head, and one of both",
        DType::F64,
        &shapes,
        &attend(true, None),
    );
}

pub fn convolve(
    stride: i32,
    padding: i32,
    dilation: i32,
    groups: i32,
) -> impl Fn(&[Tensor]) -> Result<Tensor> + Sync {
    move |x| {
        let [strides, padding, dilations] = [[stride, 1], [padding; 2], [1, dilation]];
        let conv2d = ops::conv2d::with().strides(&strides).padding(&padding).dilations(&dilations);
        conv2d.groups(groups).call(&x[0], &x[1], x.get(2))
    }
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn convolutions_have_both_gradients_in_each_dtype() {
    let cases: [(&str, &[&[usize]], _); _] = [
        ("strided and dilated", &[&[2, 3, 7, 6], &[4, 3, 3, 2], &[4]], convolve(2, 1, 2, 1)),
        ("depthwise", &[&[2, 4, 5, 5], &[4, 1, 3, 3], &[4]], convolve(1, 1, 1, 4)),
        ("a product", &[&[2, 3, 4, 5], &[6, 3, 1, 1], &[6]], convolve(1, 0, 1, 1)),
        ("no images", &[&[0, 3, 4, 5], &[2, 3, 2, 2]], convolve(1, 0, 1, 1)),
    ];
    for (why, shapes, op) in &cases {
        for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
            assert_agrees(why, dtype, shapes, op);
        }
    }
}

/// Layers that a graph fuses, each with the shapes of its input, weight, bias and any residual.
pub const LAYERS: [(&str, &[&[usize]], Op<'static>); 4] = [
    ("linear_relu", &[&[2, 5, 7], &[6, 7], &[6]], &|x| {
        ops::relu(&ops::linear(&x[0], &x[1], x.get(2))?)
    }),
    ("linear_add", &[&[2, 5, 7], &[6, 7], &[6], &[2, 5, 6]], &|x| {
        ops::linear(&x[0], &x[1], x.get(2))? + &x[3]
    }),
    ("conv2d_relu", &[&[2, 3, 4, 4], &[5, 3, 3, 3], &[5]], &|x| {
        ops::relu(&convolve(1, 1, 1, 1)(x)?)
    }),
    ("conv2d_add_relu", &[&[2, 3, 4, 4], &[5, 3, 3, 3], &[5], &[2, 5, 4, 4]], &|x| {
        ops::relu(&(convolve(1, 1, 1, 1)(x)? + &x[3])?)
    }),
];

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn fused_layers_agree_with_their_ops_and_keep_nan() -> Result<()> {
    for (why, shapes, layer) in LAYERS {
        assert_agrees(why, DType::F32, shapes, layer);
        let inputs: Vec<_> = shapes.iter().map(|dims| noise(dims)).collect();
        inputs[0].select(0, 1)?.fill(f32::NAN)?;
        let moved = inputs.iter().map(|it| it.to(gpu())).collect::<Result<Vec<_>>>()?;
        let compiled = graph::compile(|inputs: &Vec<Tensor>| layer(inputs));
        assert_close(&compiled.run(&moved)?, &numbers(&layer(&inputs)?), 1e-4);
    }
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_GPU"]
fn a_fused_layer_under_a_tape_has_the_gradient_of_its_ops() {
    let fused: [Op<'_>; 2] = [&|x| ops::linear_relu(&x[0], &x[1], x.get(2)), &|x| {
        ops::linear_add(&x[0], &x[1], x.get(2), &x[3])
    }];
    zip(LAYERS, fused)
        .for_each(|((why, shapes, _), op)| assert_agrees(why, DType::F32, shapes, op));
}
