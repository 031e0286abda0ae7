//! Selected rows, COO and CSR: what is valid, and what the ops make of it.

use opwright::prelude::*;
use opwright::{Lod, ops};
use proptest::collection::vec;
use proptest::prelude::*;
use support::*;

fn integers(part: Result<Tensor>) -> Vec<i64> {
    part.unwrap().to_dtype(DType::I64).unwrap().to_vec().unwrap()
}

fn dense(sparse: Result<Tensor>) -> Vec<f64> {
    numbers(&ops::to_dense(&sparse.unwrap()).unwrap())
}

fn coo(dims: &[usize], indices: &[i64], values: &[f32]) -> Result<Tensor> {
    Tensor::sparse_coo(dims, &tensor(indices, &[dims.len(), values.len()]), &vector(values))
}

fn csr(dims: &[usize], crows: &[i32], cols: &[i32]) -> Result<Tensor> {
    Tensor::sparse_csr(dims, &vector(crows), &vector(cols), &counting(&[cols.len()]))
}

#[test]
fn selected_rows_stand_for_a_taller_tensor() -> Result<()> {
    let values = tensor(&[1, 2, 3, 4, 5, 6], &[3, 2]);
    let x = Tensor::selected_rows(4, &[2, 0, 2], &values)?;
    assert_eq!(x.kind(), Kind::SelectedRows);
    assert_eq!(x.dims(), [4, 2]);
    assert_eq!(x.values()?.dims(), [3, 2]);
    assert_eq!(dense(Ok(x.clone())), [3.0, 4.0, 0.0, 0.0, 6.0, 8.0, 0.0, 0.0]);
    assert_eq!(integers(x.rows()), [2, 0, 2]);
    assert_eq!(integers(ops::coalesce(&x)?.rows()), [0, 2]);
    assert_refused(Tensor::selected_rows(4, &[2, 0, 4], &values), &["`rows`", "index 4", "size 4"]);
    let too_few = Tensor::selected_rows(4, &[2, 0], &values);
    assert_refused(too_few, &["`values`", "expected shape [2, 2]"]);
    assert_refused(Tensor::selected_rows(4, &[], &Tensor::scalar(1)?), &["`values`", "scalar"]);
    Ok(())
}

#[test]
fn coo_coalesces_and_converts_to_csr() -> Result<()> {
    let x = coo(&[3, 3], &[2, 0, 2, 1, 2, 1], &[5.0, 7.0, 1.0])?;
    let coalesced = ops::coalesce(&x)?;
    assert_eq!((x.is_coalesced(), coalesced.is_coalesced()), (false, true));
    assert_eq!(integers(coalesced.indices()), [0, 2, 2, 1]);
    assert_eq!(integers(coalesced.values()), [7, 6]);

    let matrix = ops::to_sparse_csr(&x)?;
    let parts = [matrix.crows(), matrix.cols(), matrix.values()].map(integers);
    assert_eq!(parts, [vec![0, 1, 1, 2], vec![2, 1], vec![7, 6]]);
    let full = ops::to_dense(&x)?;
    let batch = integers(ops::to_sparse_csr(&ops::stack(&[&full, &full])?)?.crows());
    assert_eq!(batch, [0, 1, 1, 2, 0, 1, 1, 2]);
    Ok(())
}

#[test]
fn repeated_entries_add_up_before_an_op_sees_them() -> Result<()> {
    for x in [
        coo(&[3], &[1, 1], &[3.0, -5.0])?,
        Tensor::selected_rows(3, &[1, 1], &vector(&[3f32, -5.0]))?,
    ] {
        assert_eq!(dense(Ok(x.clone())), [0.0, -2.0, 0.0]);
        assert_eq!(dense(ops::relu(&x)), [0.0, 0.0, 0.0]);
        assert_refused(ops::relu_(&x), &["relu", "`x`", "other indices"]);
        assert_holds(&x.values()?, &[3.0, -5.0]);
    }
    let halves = Tensor::selected_rows(1, &[0; 4096], &Tensor::ones(&[4096], DType::F16)?)?;
    assert_eq!(dense(Ok(halves)), [4096.0], "the sum does not stall at 2048");
    let flags = dense(Tensor::selected_rows(1, &[0; 256], &Tensor::ones(&[256], DType::Bool)?));
    assert_eq!(flags, [1.0]);
    Ok(())
}

#[test]
fn invalid_parts_are_refused_by_name_and_value() -> Result<()> {
    let (one, index) = (vector(&[1f32]), tensor(&[0i64], &[1, 1]));
    let of_three = |indices: &Tensor, values: &Tensor| Tensor::sparse_coo(&[3], indices, values);
    let repeated = tensor(&[1, 1], &[1, 2]);
    for (result, parts) in [
        (coo(&[3], &[3], &[1.0]), ["`indices`", "index 3"]),
        (coo(&[3], &[-1], &[1.0]), ["`indices`", "index -1"]),
        (coo(&[3, 2], &[2, 2], &[1.0]), ["`indices`", "axis 1 of size 2"]),
        (Tensor::sparse_coo(&[], &index, &one), ["`indices`", "from 1 to the rank"]),
        (Tensor::sparse_coo(&[3], &vector(&[0i64]), &one), ["`indices`", "found [1]"]),
        (of_three(&index.to_dtype(DType::I16)?, &one), ["`indices`", "found int16"]),
        (Tensor::sparse_coo(&[3, 2], &index, &one), ["`values`", "expected shape [1, 2]"]),
        (of_three(&index.to("sim:0")?, &one), ["`indices`", "on sim:0, but `values` is on cpu"]),
        (of_three(&index, &coo(&[1], &[0], &[1.0])?), ["`values`", "expected a dense tensor"]),
        (Tensor::coalesced_coo(&[3], &repeated, &counting(&[2])), ["`indices`", "entry 1"]),
        (csr(&[2, 2], &[0, 3, 2], &[0, 1]), ["`crows`", "from 3 to 2"]),
        (csr(&[2, 2], &[0, 1, 1], &[0, 1]), ["`crows`", "end at 1, but there are 2"]),
        (csr(&[2, 2], &[1, 1, 2], &[0, 1]), ["`crows`", "offset 1"]),
        (csr(&[2, 2], &[0, 2], &[0, 1]), ["`crows`", "expected shape [3]"]),
        (csr(&[2, 1, 2], &[0, 1, 1, 2], &[0, 1]), ["`crows`", "offset 1"]),
        (csr(&[2, 2], &[0, 1, 2], &[0, 2]), ["`cols`", "column 2"]),
        (csr(&[2, 2], &[0, 2, 2], &[1, 1]), ["`cols`", "column 1 follows 1"]),
        (csr(&[2], &[0, 0, 0], &[]), ["`dims`", "rank 2 or 3"]),
    ] {
        assert_refused(result, &parts);
    }
    assert_eq!(dense(csr(&[2, 1, 2], &[0, 1, 0, 2], &[1, 0, 1])), [0.0, 0.0, 1.0, 2.0]);
    Ok(())
}

#[test]
fn indices_stay_valid_and_values_are_shared() -> Result<()> {
    let (indices, values) = (tensor(&[2i32], &[1, 1]), vector(&[1f32]));
    let x = Tensor::sparse_coo(&[3], &indices, &values)?;
    indices.fill(99)?;
    values.fill(4)?;
    for x in [x.clone(), x.copy()?, x.to("sim:0")?, ops::coalesce(&x)?] {
        assert_refused(x.indices()?.fill(99), &["read-only"]);
        assert_eq!(dense(Ok(x)), [0.0, 0.0, 4.0]);
    }
    assert_eq!(x.indices()?.dtype(), DType::I32);
    assert_eq!(x.with_values(&vector(&[7u8]))?.dtype(), DType::U8);
    assert_refused(x.with_values(&counting(&[2])), &["`values`", "expected shape [1]"]);
    let printed =
        "sparse_coo float32 [3]\nindices:\n[[2]] int32 [1, 1]\nvalues:\n[4.0] float32 [1]";
    assert_eq!(x.to_string(), printed);
    Ok(())
}

#[test]
fn what_needs_another_kind_says_so() -> Result<()> {
    let (x, matrix) = (coo(&[2, 2], &[0, 1], &[1.0])?, csr(&[2, 2], &[0, 0, 1], &[1])?);
    for result in [x.t(), x.reshape(&[4]), x.narrow(0, 0, 1), x.expand(&[3, 2, 2])] {
        assert_refused(result, &["expected a dense tensor, found sparse_coo", "`to_dense`"]);
    }
    assert_refused(x.to_vec::<f32>(), &["to_vec", "found sparse_coo"]);
    assert_refused(x.to_dtype(DType::F64), &["`with_values`"]);
    assert_refused(x.fill(0), &["found sparse_coo"]);
    assert_refused(x.clone().resize(&[4]), &["found sparse_coo"]);
    assert_refused(x.crows(), &["expected sparse_csr, found sparse_coo"]);
    assert_refused(counting(&[1]).values(), &["expected a sparse tensor"]);
    let message = "exp: no kernel takes (`x`: sparse_coo); there are kernels for (dense)";
    assert_refused(ops::exp(&x), &[message]);
    let parts = ["(`x`: sparse_coo, `y`: sparse_csr)", "(sparse_coo, sparse_coo)"];
    assert_refused(ops::add(&x, &matrix), &parts);
    assert_refused(ops::add(&x, &counting(&[3, 2, 2])), &["`x`", "does not broadcast"]);
    assert_refused(ops::add_(&x, &counting(&[2, 2])), &["`x`", "in place into sparse_coo"]);
    assert_refused(ops::matmul(&matrix, &vector(&[1, 2])), &["`y`", "needs float32, found int32"]);
    assert_refused(ops::to_sparse_csr(&counting(&[2])), &["`x`", "rank 2 or 3"]);
    let too_deep = ops::to_sparse_coo::with().sparse_rank(3).call(&x);
    assert_refused(too_deep, &["`sparse_rank`", "found 3"]);
    Ok(())
}

#[test]
fn the_work_follows_the_entries_and_not_the_dims() -> Result<()> {
    let x = coo(&[1 << 30, 1 << 30], &[5, 1 << 29, 7, 0], &[-1.0, 2.0])?;
    let result = ops::relu(&ops::add(&x, &x)?)?;
    assert_eq!(integers(result.indices()), [5, 1 << 29, 7, 0]);
    assert_eq!(integers(result.values()), [0, 4]);
    assert_refused(ops::to_dense(&x), &["to_dense: out of memory"]);
    Ok(())
}

#[test]
fn sgd_touches_only_the_selected_rows() -> Result<()> {
    let param = tensor(&[1.0, 1.0, f32::NAN, 1.0, 1.0, 1.0], &[3, 2]);
    let grad =
        Tensor::selected_rows(3, &[2, 0, 2], &tensor(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[3, 2]))?;
    assert!(ops::sgd_(&param, &grad, 0.5)?.is_shared_with(&param));
    assert_holds(&param, &[-0.5, -1.0, f64::NAN, 1.0, -2.0, -3.0]);
    let taller = ops::sgd_(&counting(&[4, 2]), &grad, 0.5);
    assert_refused(taller, &["`grad`", "expected shape [4, 2], found [3, 2]"]);
    Ok(())
}

#[test]
fn sequences_pool_by_each_mode() -> Result<()> {
    let mut x = tensor(&[1f32, -1.0, 2.0, 0.0, 8.0, 4.0, 4.0, 6.0, 2.0, 2.0], &[5, 2]);
    assert_refused(ops::sequence_pool(&x), &["`x`", "LoD"]);
    x.set_lod(Lod::new(vec![vec![0, 1, 1, 5]])?)?;
    for (mode, last) in [
        ("sum", [16.0, 12.0]),
        ("mean", [4.0, 3.0]),
        ("sqrt", [8.0, 6.0]),
        ("max", [8.0, 6.0]),
        ("min", [2.0, 0.0]),
        ("first", [2.0, 0.0]),
        ("last", [2.0, 2.0]),
    ] {
        let pooled = ops::sequence_pool::with().mode(mode).pad_value(9.0).call(&x)?;
        assert_holds(&pooled, &[1.0, -1.0, 9.0, 9.0, last[0], last[1]]);
    }
    assert_refused(ops::sequence_pool::with().mode("avg").call(&x), &["`mode`", "`avg`"]);
    Ok(())
}

type Convert = fn(&Tensor) -> Result<Tensor>;

const CONVERSIONS: [Convert; 6] = [
    ops::to_dense,
    ops::to_sparse_csr,
    ops::to_selected_rows,
    |x| ops::to_sparse_coo::with().sparse_rank(1).call(x),
    |x| ops::to_sparse_coo::with().sparse_rank(2).call(x),
    |x| ops::to_sparse_coo::with().sparse_rank(x.rank() as i32).call(x),
];

/// Two tensors of one shape that are mostly zero.
fn pairs() -> impl Strategy<Value = [Tensor; 2]> {
    vec(0..5usize, 2..=3).prop_flat_map(|dims| {
        let value = prop_oneof![2 => Just(0.0), 1 => (-9..9).prop_map(f64::from)];
        let values = || vec(value.clone(), dims.iter().product::<usize>());
        [values(), values()].prop_map(move |pair| pair.map(|values| tensor(&values, &dims)))
    })
}

proptest! {
    #![proptest_config(seeded(64, 4))]

    #[test]
    fn any_two_conversions_keep_the_values([x, _] in pairs()) {
        for (first, second) in CONVERSIONS.iter().flat_map(|first| CONVERSIONS.map(|second| (first, second))) {
            let converted = second(&first(&x)?)?;
            prop_assert!(converted.is_coalesced() && converted.dims() == x.dims());
            prop_assert_eq!(dense(Ok(converted)), numbers(&x));
        }
    }

    #[test]
    fn sparse_ops_agree_with_the_dense_ones([x, y] in pairs()) {
        let sum = numbers(&ops::add(&x, &y)?);
        for (first, second) in CONVERSIONS.iter().flat_map(|first| CONVERSIONS.map(|second| (first, second))) {
            let (a, b) = (first(&x)?, second(&y)?);
            if a.kind() == b.kind() || [a.kind(), b.kind()].contains(&Kind::Dense) {
                prop_assert_eq!(&dense(ops::add(&a, &b)), &sum);
            }
        }
        let depth = x.dim(-1)?;
        for sparse in CONVERSIONS.map(|convert| convert(&x).unwrap()) {
            prop_assert_eq!(dense(ops::relu(&sparse)), numbers(&ops::relu(&x)?));
            for dims in [&[depth][..], &[depth, 75], &[2, 1, depth, 3]].into_iter().filter(|_| sparse.kind() != Kind::SelectedRows) {
                let right = counting(dims).to_dtype(DType::F64)?;
                let (found, expected) = (ops::matmul(&sparse, &right)?, ops::matmul(&x, &right)?);
                prop_assert_eq!((found.dims(), numbers(&found)), (expected.dims(), numbers(&expected)));
            }
        }
    }
}
