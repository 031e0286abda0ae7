//! A CSR matrix of 10,000 by 10,000 that is 0.1% full, times a dense one of 64 columns.
//! `benches/sparse_scipy.py` times the same product in SciPy.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use opwright::prelude::*;
use opwright::{ops, random};

const SIZE: i64 = 10_000;
const ENTRIES: i64 = SIZE * SIZE / 1000;
const COLUMNS: i64 = 64;

fn operands(dtype: DType) -> Result<(Tensor, Tensor)> {
    let uniform = |shape: &[i64]| ops::uniform::with().dtype(dtype).call(shape);
    let places =
        ops::uniform::with().high(SIZE as f64).call(&[2, ENTRIES])?.to_dtype(DType::I32)?;
    let coo = Tensor::sparse_coo(&[SIZE as usize; 2], &places, &uniform(&[ENTRIES])?)?;
    Ok((ops::to_sparse_csr(&coo)?, uniform(&[SIZE, COLUMNS])?))
}

fn sparse(criterion: &mut Criterion) {
    random::set_seed(0);
    for dtype in [DType::F32, DType::F64] {
        let (x, y) = operands(dtype).expect("the operands are valid");
        criterion.bench_function(&format!("csr_matmul_{dtype}"), |bencher| {
            bencher.iter(|| ops::matmul(black_box(&x), black_box(&y)).expect("the shapes agree"));
        });
    }
}

criterion_group!(benches, sparse);
criterion_main!(benches);
