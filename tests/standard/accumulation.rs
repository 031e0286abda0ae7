//! Many terms of a 16-bit float are added in a wider type, and rounded once. Added in its own type,
//! ones stall at 256 in bfloat16 and at 2048 in float16.

use opwright::prelude::*;
use opwright::{Lod, autograd, device, ops};
use proptest::collection::vec;
use proptest::prelude::*;
use support::*;

const TERMS: usize = 3000;

/// Adds up a column of ones. It also gets a vector of as many indices, which are all 0.
type Total = fn(&Tensor, &Tensor) -> Result<Tensor>;

fn zero(ones: &Tensor) -> Result<Tensor> {
    ones.narrow(0, 0, 1)? * 0.0
}

fn as_one_row(ones: &Tensor) -> Result<Tensor> {
    Tensor::selected_rows(1, &[0; TERMS], ones)
}

/// The gradient of the sum of `function`, for a parameter of one element.
fn gradient(ones: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let parameter = zero(ones)?;
    Ok(autograd::gradients(&parameter, || ops::sum(&function(&parameter)?))?.1)
}

#[test]
fn three_thousand_ones_add_up() -> Result<()> {
    let totals: &[(&str, Total)] = &[
        ("index_add", |ones, index| ops::index_add(&zero(ones)?, index, ones)),
        ("index_add_", |ones, index| ops::index_add_(&zero(ones)?, index, ones)),
        ("scatter_add", |ones, index| ops::scatter_add(&zero(ones)?, &index.unsqueeze(1)?, ones)),
        ("sum", |ones, _| ops::sum(ones)),
        ("cumsum", |ones, _| ops::cumsum(&ones.t()?)?.select(1, TERMS - 1)),
        ("matmul", |ones, _| ops::matmul(&ones.t()?, ones)),
        ("CSR matmul", |ones, _| ops::matmul(&ops::to_sparse_csr(&ones.t()?)?, ones)),
        ("COO matmul", |ones, _| ops::matmul(&ops::to_sparse_coo(&ones.t()?)?, ones)),
        ("coalesce", |ones, _| ops::coalesce(&as_one_row(ones)?)?.values()),
        ("to_dense", |ones, _| ops::to_dense(&as_one_row(ones)?)),
        ("sparse add", |ones, _| ops::add(&zero(ones)?, &as_one_row(ones)?)),
        ("sparse sgd_", |ones, _| ops::neg(&ops::sgd_(&zero(ones)?, &as_one_row(ones)?, 1.0)?)),
        ("sequence_pool", |ones, _| {
            let mut sequence = ones.clone();
            sequence.set_lod(Lod::new(vec![vec![0, TERMS]])?)?;
            ops::sequence_pool(&sequence)
        }),
        ("adaptive_avg_pool2d", |ones, _| {
            ops::adaptive_avg_pool2d(&ones.reshape(&[1, 1, 1, TERMS])?, &[1])? * TERMS as f64
        }),
        ("index_select_grad", |ones, index| gradient(ones, |it| ops::index_select(it, index))),
        ("embedding_grad", |ones, index| gradient(ones, |it| ops::embedding(index, it))),
        ("gather_grad", |ones, index| gradient(ones, |it| ops::gather(it, &index.unsqueeze(1)?))),
        ("add_grad", |ones, _| gradient(ones, |it| ones + it)),
        ("linear_grad", |ones, _| gradient(ones, |it| ops::linear(ones, it, None))),
        ("pad_grad", |ones, _| {
            gradient(ones, |it| ops::pad::with().mode("replicate").call(it, &[0, TERMS as i32 - 1]))
        }),
    ];
    let mut wrong = Vec::new();
    for place in device::present().into_iter().chain([Place::Cpu]) {
        let index = Tensor::zeros(&[TERMS], DType::I64)?.to(place)?;
        // 3000 lies halfway between two values of bfloat16, of which 3008 is the even one.
        for (dtype, expected) in [(DType::BF16, 3008.0), (DType::F16, 3000.0)] {
            let ones = Tensor::ones(&[TERMS, 1], dtype)?.to(place)?;
            for (name, total) in totals {
                let found = numbers(&total(&ones, &index)?);
                if found != [expected] {
                    wrong.push(format!("{name} in {dtype} on {place}: {found:?}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

proptest! {
    #![proptest_config(seeded(32, 3))]

    /// The terms are small integers, so their exact total is known.
    #[test]
    fn each_element_gets_its_exact_total_rounded_once(
        start in vec(-200..200i32, 2 * 5),
        terms in vec((0..4i64, [-200..200i32, -200..200]), 0..60),
    ) {
        let (index, source): (Vec<_>, Vec<_>) = terms.iter().copied().unzip();
        let mut totals = start.clone();
        for (index, column) in terms {
            (0..2).for_each(|row| totals[row * 5 + index as usize] += column[row]);
        }
        let expected: Vec<_> = totals.iter().map(|&it| bf16::from_f32(it as f32)).collect();

        for place in device::present().into_iter().chain([Place::Cpu]) {
            let x = tensor(&start, &[2, 5]).to_dtype(DType::BF16)?.to(place)?;
            let source = tensor(source.as_flattened(), &[index.len(), 2]).t()?;
            let (index, source) = (vector(&index).to(place)?, source.to_dtype(DType::BF16)?.to(place)?);
            let added = ops::index_add::with().axis(1).call(&x, &index, &source)?;
            prop_assert_eq!(&added.to_vec::<bf16>()?, &expected);
            let index = index.unsqueeze(0)?.expand(source.dims())?;
            let scattered = ops::scatter_add::with().axis(1).call(&x, &index, &source)?;
            prop_assert_eq!(&scattered.to_vec::<bf16>()?, &expected);
        }
    }
}
