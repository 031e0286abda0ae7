//! Weight formats, and the ops on quantised weights. Python's tests hold the standard formats to the package `gguf`.

use opwright::prelude::*;
use opwright::quantized::{self, Block, Code, Format, Integers, Value, Weight, weight_format};
use opwright::{autograd, graph, ops};
use support::gguf::q8_0;
use support::*;

#[test]
fn the_standard_formats_pass_their_generated_tests() {
    ["q8_0", "q4_0", "q5_0", "q4_k", "q6_k"].into_iter().for_each(quantized::check);
}

/// Its size is odd, its elements are no multiple of 32, and its numbers lie across words.
#[weight_format(elements = 37, bytes = 47)]
fn awkward<B: Block>(block: B, index: usize) -> Value<B> {
    let code = (block.i8(10 + index) ^ block.u16(3) & 7) - (block.i32(6) >> 29) * 3;
    let step = (block.u8(46) << 1).look_up(&[0.5, 9.0, 0.25, 9.0]);
    -block.bf16(1) * (code.to_float() + step) / 3.0
}

const POWERS: [f32; 256] = {
    let (mut powers, mut index) = ([1.0; 256], 0);
    while index < 256 {
        powers[index] = (1 << (index % 7)) as f32;
        index += 1;
    }
    powers
};

/// A long block is decoded in a loop, and a long table without a permutation.
#[weight_format(elements = 128, bytes = 35)]
fn two_bits<B: Block>(block: B, index: usize) -> Value<B> {
    let code = block.u8(3 + index / 4) >> (index % 4 * 2) & 3;
    block.f16(1) * block.u8(0).look_up(&POWERS) * (code - 2).to_float()
}

/// Mistakes in a format. Their generated tests would fail, so they are defined where no test is collected.
const _: () = {
    #[weight_format(elements = 32, bytes = 18)]
    fn too_far<B: Block>(block: B, index: usize) -> Value<B> {
        block.u8(2 + index).to_float()
    }

    #[weight_format(elements = 32, bytes = 32, integers = Unsigned)]
    fn mismatched<B: Block>(block: B, index: usize) -> Value<B> {
        (block.u8(index) & 15).to_float()
    }
};

/// This takes 1 off each code, which the function does not.
struct Unsigned;

impl Integers for Unsigned {
    const BITS: u32 = 4;
    const ZERO: u8 = 1;

    fn codes<B: Block>(block: B, word: usize) -> Code<B> {
        block.i32(4 * word) & 0x0f0f_0f0f
    }

    fn scale<B: Block>(block: B, _: usize) -> Value<B> {
        (block.u8(0) >> 8).to_float() + 1.0
    }
}

#[test]
#[should_panic(expected = "its integer form differs from its function")]
fn the_generated_test_finds_a_wrong_integer_form() {
    quantized::check("mismatched");
}

#[test]
fn a_format_that_reads_past_its_block_is_refused() {
    let bytes = Tensor::zeros(&[1, 18], DType::U8).unwrap();
    assert_refused(
        ops::dequantize(&bytes, "too_far"),
        &["dequantize", "`format`", "byte 33", "18 bytes"],
    );
}

#[test]
fn bad_arguments_are_named() -> Result<()> {
    let (x, bytes) = (noise(&[2, 32]), Tensor::zeros(&[3, 18], DType::U8)?);
    let linear = |x: &Tensor, bytes: &Tensor, format| ops::quantized_linear(x, bytes, None, format);
    assert_refused(
        linear(&x, &bytes, "q4_9"),
        &["quantized_linear", "`format`", "`q4_9`", "q4_0, q4_k"],
    );
    assert_refused(linear(&x, &bytes, "q8_0"), &["`weight`", "18 bytes", "q8_0", "34"]);
    assert_refused(linear(&x, &noise(&[3, 18]), "q4_0"), &["`weight`", "uint8", "float32"]);
    assert_refused(linear(&noise(&[2, 31]), &bytes, "q4_0"), &["`x`", "[..., 32]", "[2, 31]"]);
    assert_refused(linear(&x, &bytes.unsqueeze(0)?, "q4_0"), &["`weight`", "matrix"]);
    assert_refused(ops::quantized_embedding(&vector(&[3i64]), &bytes, "q4_0"), &["`ids`", "3"]);
    assert_eq!(Format::named("Q4_K")?.block_bytes(), 144);
    Ok(())
}

fn weight(outputs: usize, inputs: usize) -> Result<Weight> {
    let bytes = q8_0(&noise(&[outputs, inputs]).to_vec()?);
    Weight::quantized(Tensor::from_vec(bytes, &[outputs, inputs / 32 * 34])?, "q8_0")
}

#[test]
fn rounding_x_costs_at_most_half_a_step_of_each_group() -> Result<()> {
    let (weight, x) = (weight(70, 96)?, noise(&[300, 96]));
    let dense = weight.dequantize(DType::F64)?;
    let exact = numbers(&ops::linear(&x.to_dtype(DType::F64)?, &dense, None)?);
    let steps =
        ops::max::with().axes(&[-1]).keepdim(true).call(&ops::abs(&x.reshape(&[300, 3, 32])?)?)?;
    let bounds = ops::linear(
        &(steps / 253.0)?.expand(&[300, 3, 32])?.flatten(1, 2)?,
        &ops::abs(&dense)?,
        None,
    )?;
    let errors = numbers(&weight.linear(&x, None)?)
        .into_iter()
        .zip(&exact)
        .map(|(found, exact)| (found - exact).abs());
    assert!(errors.zip(numbers(&bounds)).all(|(error, bound)| error <= bound));
    assert_close(
        &ops::quantized_linear::with().exact(true).call(&x, weight.stored(), None, "q8_0")?,
        &exact,
        1e-4,
    );
    Ok(())
}

#[test]
fn a_row_gets_the_same_bits_beside_any_others() -> Result<()> {
    let (weight, x) = (weight(83, 608)?, noise(&[300, 608]));
    let all = weight.linear(&x, None)?;
    for len in [1, 2, 3, 4, 5, 8, 13] {
        assert_identical(
            &weight.linear(&x.narrow(0, 7, len)?, None)?,
            &all.narrow(0, 7, len)?,
            "a part",
        );
    }
    Ok(())
}

#[test]
fn what_is_not_finite_in_x_reaches_only_its_own_row() -> Result<()> {
    let weight = weight(5, 64)?;
    for (special, is_finite) in
        [(f32::NAN, false), (f32::INFINITY, false), (1e-44, true), (0.0, true)]
    {
        let x = Tensor::zeros(&[2, 64], DType::F32)?;
        x.select(0, 1)?.narrow(0, 40, 1)?.fill(special)?;
        let out = numbers(&weight.linear(&x, None)?);
        assert!(
            out[..5] == [0.0; 5] && out[5..].iter().all(|it| it.is_finite() == is_finite),
            "{special}: {out:?}"
        );
    }
    Ok(())
}

#[test]
fn the_gradient_for_x_is_that_of_the_decoded_weight_also_in_slabs() -> Result<()> {
    // The weight has a little more than the elements of one slab.
    let (weight, x) = (weight(4100, 2048)?, noise(&[2, 2048]));
    let (dense, factors) = (weight.dequantize(DType::F32)?, noise(&[2, 4100]));
    let gradient = |x: &Tensor| {
        Ok(autograd::gradients(x, || ops::sum(&(weight.linear(x, None)? * &factors)?))?.1)
    };
    let (compiled, expected) = (graph::compile(gradient), numbers(&ops::matmul(&factors, &dense)?));
    assert_close(&gradient(&x)?, &expected, 2e-3);
    assert_close(&compiled.run(&x)?, &expected, 2e-3);
    Ok(())
}
