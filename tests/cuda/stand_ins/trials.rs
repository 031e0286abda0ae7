//! When cuBLASLt and cuDNN are called, how long their plans live, and what happens when one computes wrongly.
#![expect(unsafe_code, reason = "the stand-in is a C library")]

use std::fs;
use std::process::Command;

use libloading::Library;
use opwright::prelude::*;
use opwright::{graph, ops};
use support::{assert_close, assert_holds, counting, gpu, noise, numbers};

use super::in_children;
use super::launches::calls_of;
use crate::gpu::libraries::{LAYERS, assert_agrees, attend, convolve};

/// Runs `body`, and returns the warnings that it logs.
fn warnings_of(body: impl FnOnce() -> Result<()>) -> Result<String> {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(log.reopen().unwrap());
    tracing::subscriber::with_default(logger.finish(), body)?;
    Ok(fs::read_to_string(log).unwrap())
}

fn on_gpu(shapes: &[&[usize]], dtype: DType) -> Result<Vec<Tensor>> {
    let layout =
        |dims: &[usize]| if dims.len() == 4 { Layout::ChannelsLast } else { Layout::RowMajor };
    shapes.iter().map(|dims| noise(dims).convert(dtype, layout(dims))?.to(gpu())).collect()
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_library_that_is_wrong_gives_way_with_one_warning_for_each_kind() -> Result<()> {
    let cases = [
        ("none", ""),
        ("wrong-attention", "cuDNN has failed a trial"),
        ("wrong-convolution", "cuDNN has failed a trial"),
        ("no-fusion", "it has no plan"),
        ("relu-loses-nan", "relu: true"),
        ("always-tf32", "cuBLAS has failed a trial"),
        ("no-algorithm", "cuBLAS has no algorithm"),
    ];
    let prepare = |fault: &str, child: &mut Command| _ = child.env("STAND_IN_FAULTS", fault);
    let Some(fault) = in_children(&cases.map(|it| it.0), prepare) else { return Ok(()) };
    let use_each_routine = || {
        let mask = ops::greater_than(&noise(&[16, 16]), &Tensor::scalar(-1f32)?)?;
        assert_agrees("attention", DType::BF16, &[&[2, 16, 8][..]; 3], &attend(true, Some(&mask)));
        for (why, shapes, layer) in LAYERS {
            assert_agrees(why, DType::F32, shapes, layer);
        }
        let x = (counting(&[1, 1, 2, 2]) * f64::NAN)?.to(gpu())?;
        assert_holds(&ops::conv2d_relu(&x, &x, None)?, &[f64::NAN]);
        assert_holds(&ops::linear_relu(&x, &x.reshape(&[2, 2])?, None)?, &[f64::NAN; 4]);
        Ok(())
    };
    let (warnings, expected) =
        (warnings_of(use_each_routine)?, cases.iter().find(|it| it.0 == fault).unwrap().1);
    assert!(
        warnings.contains(expected) && warnings.is_empty() == expected.is_empty(),
        "{warnings}"
    );
    assert_eq!(warnings_of(use_each_routine)?, "");
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_warm_layer_is_one_call_of_a_library_and_no_kernel_of_ours() -> Result<()> {
    if in_children(&["alone"], |_, _| {}).is_none() {
        return Ok(());
    }
    let (rows, images) = (on_gpu(LAYERS[1].1, DType::BF16)?, on_gpu(LAYERS[3].1, DType::BF16)?);
    let ([x, weight, bias, residual], [image, filters, shift, shortcut]) = (&rows[..], &images[..])
    else {
        unreachable!("each layer has four inputs")
    };
    let heads = noise(&[2, 16, 3, 8]).to_dtype(DType::BF16)?.to(gpu())?.transpose(1, 2)?;
    let statistics = noise(&[2, 3, 16]).to(gpu())?;
    let cases: [(&str, &dyn Fn() -> Result<Tensor>); _] = [
        ("linear", &|| ops::linear(x, weight, Some(bias))),
        ("linear_relu", &|| ops::linear_relu(x, weight, Some(bias))),
        ("linear_add", &|| ops::linear_add(x, weight, Some(bias), residual)),
        ("conv2d", &|| ops::conv2d(image, filters, Some(shift))),
        ("conv2d_relu", &|| ops::conv2d_relu(image, filters, Some(shift))),
        ("conv2d_add_relu", &|| {
            ops::conv2d_add_relu::with().padding(&[1]).call(image, filters, Some(shift), shortcut)
        }),
        ("conv2d_x_grad", &|| ops::conv2d_x_grad(image, filters, shortcut, &[1], &[1], &[1], 1)),
        ("conv2d_weight_grad", &|| {
            ops::conv2d_weight_grad(image, filters, shortcut, &[1], &[1], &[1], 1)
        }),
        ("attention, whose heads join again", &|| {
            ops::attention(&heads, &heads, &heads, None)?.transpose(1, 2)?.flatten(2, 3)
        }),
        ("attention_qkv_grad", &|| {
            Ok(ops::attention_qkv_grad(
                &heads,
                &heads,
                &heads,
                None,
                &heads,
                &statistics,
                &heads,
                true,
                0.0,
            )?
            .0)
        }),
    ];
    for (name, op) in cases {
        op()?;
        let (built, calls) = (plans().built, calls_of(|| op().map(drop))?);
        assert_eq!((calls.library, calls.kernels, plans().built), (1, 0, built), "{name}");
    }
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_graph_fuses_each_layer_into_one_step() -> Result<()> {
    for (why, shapes, layer) in LAYERS {
        let inputs = on_gpu(shapes, DType::F32)?;
        let plan = graph::compile(|inputs: &Vec<Tensor>| layer(inputs)).plan(&inputs)?;
        let steps = plan.steps().into_iter().filter(|it| !it.is_mark && it.name != "address copy");
        assert_eq!(steps.count(), 1, "{why}: {plan}");
    }
    Ok(())
}

/// `Plans` of `cudnn.cpp`.
#[repr(C)]
struct Plans {
    built: usize,
    alive: usize,
}

fn plans() -> Plans {
    // SAFETY: the stand-in declares the function so.
    unsafe {
        let library = Library::new("libcudnn.so.9").unwrap();
        library.get::<unsafe extern "C" fn() -> Plans>("stand_in_plans").unwrap()()
    }
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn old_plans_are_dropped_but_not_one_that_a_recording_runs() -> Result<()> {
    if in_children(&["alone"], |_, _| {}).is_none() {
        return Ok(());
    }
    let (inputs, layer) = (on_gpu(LAYERS[2].1, DType::F32)?, convolve(1, 0, 1, 1));
    let compiled = graph::compile(|inputs: &Vec<Tensor>| layer(inputs));
    let (expected, row) = (numbers(&compiled.run(&inputs)?), noise(&[1, 1, 1, 700]).to(gpu())?);
    for len in 2..700 {
        ops::conv2d(&row.narrow(3, 0, len)?, &row.narrow(3, 0, 2)?, None)?;
    }
    assert_eq!(plans().alive, 512 + 1);
    assert_close(&compiled.run(&inputs)?, &expected, 0.0);
    drop(compiled);
    assert_eq!(plans().alive, 512);
    Ok(())
}

#[test]
#[ignore = "needs OPWRIGHT_STAND_INS"]
fn a_cache_that_grows_builds_a_plan_only_at_a_power_of_two() -> Result<()> {
    if in_children(&["alone"], |_, _| {}).is_none() {
        return Ok(());
    }
    let [query, cache] = [1, 70].map(|len| noise(&[2, len, 8]).to_dtype(DType::BF16)?.to(gpu()));
    let (query, cache) = (query?, cache?);
    for len in 1..=70 {
        let keys = cache.narrow(1, 0, len)?;
        ops::attention(&query, &keys, &keys, None)?;
    }
    // One is the trial's, and the others are for 16, 32 and 64 keys.
    assert_eq!(plans().built, 4);
    Ok(())
}
