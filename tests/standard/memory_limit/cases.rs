//! The large calls. An op with several sizes has a call in which each of them is the large one.

use std::fmt;

use opwright::kernel::erased::{Arguments, Group};
use opwright::memory::try_resize;
use opwright::ops::{self, packed};
use opwright::prelude::*;
use opwright::testing::OpUnderTest;
use opwright::{Lod, autograd};

use super::N;

/// An op's name, the dims of its float inputs, and its call. The call makes any other input.
type Row = (&'static str, &'static [&'static [usize]], fn(&[Tensor]) -> Result<Tensor>);

/// The calls of ops that need more than a vector for each input. Their gradients are taken too.
#[rustfmt::skip]
const DENSE: &[Row] = &[
    ("where", &[&[N], &[N]], |x| ops::r#where(&mask(N)?, &x[0], &x[1])),
    ("dropout_grad", &[&[N]], |x| ops::dropout_grad(&mask(N)?, &x[0], 0.5, true)),
    ("concat", &[&[N], &[N]], |x| ops::concat(x)),
    ("stack", &[&[N], &[N]], |x| ops::stack(x)),
    ("split", &[&[N]], |x| Ok(ops::split(&x[0], &[N as i64 - 1, 1])?.remove(0))),
    ("pad", &[&[N]], |x| ops::pad::with().mode("reflect").call(&x[0], &[1, 1])),
    ("index_select", &[&[N]], |x| ops::index_select(&x[0], &positions()?)),
    ("embedding", &[&[N, 1]], |x| ops::embedding(&positions()?, &x[0])),
    ("gather", &[&[N]], |x| ops::gather(&x[0], &positions()?)),
    ("index_copy_", &[&[N], &[N]], |x| ops::index_copy_(&x[0].copy()?, &positions()?, &x[1])),
    ("index_add", &[&[N], &[N]], |x| ops::index_add(&x[0], &positions()?, &x[1])),
    ("scatter_add", &[&[N], &[N]], |x| ops::scatter_add(&x[0], &positions()?, &x[1])),
    ("masked_select", &[&[N]], |x| ops::masked_select(&x[0], &mask(N)?)),
    ("sum", &[&[2, N]], |x| ops::sum::with().axes(&[0]).call(&x[0])),
    ("mean", &[&[N, 2]], |x| ops::mean::with().axes(&[1]).call(&x[0])),
    ("max", &[&[N]], |x| ops::max(&x[0])),
    ("min", &[&[2, N]], |x| ops::min::with().axes(&[0]).call(&x[0])),
    ("logsumexp", &[&[N]], |x| ops::logsumexp(&x[0])),
    ("var", &[&[2, N]], |x| ops::var::with().axes(&[0]).call(&x[0])),
    ("group_norm", &[&[1, 2, N], &[2]], |x| ops::group_norm(&x[0], Some(&x[1]), None, 1)),
    ("rotary", &[&[2, N], &[N / 2]], |x| ops::rotary(&x[0], &x[1], &x[1])),
    ("row_cross_entropy", &[&[N]], |x| ops::row_cross_entropy(&x[0], &Tensor::scalar(1i64)?)),
    ("cumsum", &[&[2, N]], |x| ops::cumsum::with().axis(0).call(&x[0])),
    ("topk", &[&[N]], |x| Ok(ops::topk(&x[0], N as i64 / 2)?.0)),
    ("sort", &[&[N]], |x| Ok(ops::sort(&x[0])?.0)),
    ("softmax", &[&[N]], |x| ops::softmax(&x[0])),
    ("softmax", &[&[N, 2]], |x| ops::softmax::with().axis(0).call(&x[0])),
    ("log_softmax", &[&[N]], |x| ops::log_softmax(&x[0])),
    ("layer_norm", &[&[N]], |x| ops::layer_norm(&x[0], None, None)),
    ("rms_norm", &[&[N]], |x| ops::rms_norm(&x[0], None)),
    ("batch_norm", &[&[1, N], &[N]], |x| ops::batch_norm(&x[0], &x[1], &x[1], None, None)),
    ("batch_norm", &[&[1, 1, N], &[1]], |x| ops::batch_norm(&x[0], &x[1], &x[1], None, None)),
    ("matmul", &[&[N, 1], &[1, 1]], |x| ops::matmul(&x[0], &x[1])),
    ("matmul", &[&[1, N], &[N, 1]], |x| ops::matmul(&x[0], &x[1])),
    ("linear", &[&[N, 1], &[1, 1]], |x| ops::linear(&x[0], &x[1], None)),
    ("linear", &[&[1, 1], &[N, 1], &[N]], |x| ops::linear(&x[0], &x[1], Some(&x[2]))),
    ("linear_relu", &[&[N, 1], &[1, 1]], |x| ops::linear_relu(&x[0], &x[1], None)),
    ("linear_add", &[&[N, 1], &[1, 1]], |x| ops::linear_add(&x[0], &x[1], None, &x[0])),
    ("attention", &[&[N, 1], &[1, 1]], |x| ops::attention(&x[0], &x[1], &x[1], None)),
    ("attention", &[&[1, 1], &[N, 1]], |x| ops::attention(&x[0], &x[1], &x[1], Some(&mask(N)?))),
    ("conv2d", &[&[1, 1, 1, N], &[2, 1, 1, 2]], |x| ops::conv2d(&x[0], &x[1], None)),
    ("conv2d", &[&[1, 1, 1, 1], &[N, 1, 1, 1], &[N]], |x| ops::conv2d(&x[0], &x[1], Some(&x[2]))),
    ("conv2d_relu", &[&[N, 1, 1, 1], &[1, 1, 1, 1]], |x| ops::conv2d_relu(&x[0], &x[1], None)),
    ("conv2d_add_relu", &[&[1, 1, N, 1], &[1, 1, 1, 1]], |x| ops::conv2d_add_relu(&x[0], &x[1], None, &x[0])),
    ("max_pool2d", &[&[1, N, 1, 2]], |x| ops::max_pool2d(&x[0], &[1, 2])),
    ("avg_pool2d", &[&[1, 1, 1, N]], |x| ops::avg_pool2d(&x[0], &[1, 2])),
    ("adaptive_avg_pool2d", &[&[1, N, 1, 2]], |x| ops::adaptive_avg_pool2d(&x[0], &[1])),
    ("adaptive_avg_pool2d", &[&[1, 1, N, 1]], |x| ops::adaptive_avg_pool2d(&x[0], &[1])),
    ("sequence_pool", &[&[2, N]], |x| ops::sequence_pool(&with_lod(&x[0], vec![vec![0, 2]])?)),
    ("sequence_pool", &[&[N, 1]], |x| ops::sequence_pool::with().mode("max").call(&with_lod(&x[0], vec![vec![0, N]])?)),
    ("cross_entropy", &[&[N, 2]], |x| ops::cross_entropy(&x[0], &Tensor::ones(&[N], DType::I64)?)),
];

/// The calls whose gradients are not taken.
#[rustfmt::skip]
const FORWARD_ONLY: &[Row] = &[
    ("full", &[], |_| ops::full(&[N as i64], 1)),
    ("arange", &[], |_| positions()),
    ("uniform", &[], |_| ops::uniform(&[N as i64])),
    ("normal", &[], |_| ops::normal(&[N as i64])),
    ("argmax", &[&[N, 2]], |x| ops::argmax(&x[0])),
    ("max_pool2d_indices", &[&[1, 1, 1, N]], |x| ops::max_pool2d_indices(&x[0], &[1])),
    ("avg_pool2d_grad", &[&[1, 1, 1, N]], |x| ops::avg_pool2d_grad(&x[0], &x[0], &[1], &[1], &[0], true)),
    ("adaptive_avg_pool2d_grad", &[&[1, N, 1, 1]], |x| ops::adaptive_avg_pool2d_grad(&x[0], &x[0])),
    ("copy_", &[&[N]], |x| ops::copy_(&x[0].copy()?, &x[0].flip(0)?)),
    ("conv2d", &[&[1, 1, N, 2], &[2, 1, N, 1]], |x| ops::conv2d(&x[0], &x[1], None)),
    ("stack_grad", &[&[N / 16]], |x| Ok(ops::stack_grad(&x[0], 0)?.swap_remove(0))),
    ("conv2d", &[&[1, 1, N, 1]], |x| ops::conv2d(&x[0], &x[0], None)),
    ("conv2d_x_grad", &[&[1, 1, 1, N], &[1; 4]], |x| ops::conv2d_x_grad(&x[0], &x[1], &x[0], &[1], &[0], &[1], 1)),
    ("conv2d_weight_grad", &[&[1, N, 1, 1], &[1; 4]], |x| ops::conv2d_weight_grad(&x[0], &x[0], &x[1], &[1], &[0], &[1], 1)),
    ("attention_qkv_grad", &[&[1, 1], &[N, 1], &[1]], |x| {
        Ok(ops::attention_qkv_grad(&x[0], &x[1], &x[1], None, &x[0], &x[2], &x[0], false, 0.0)?.1)
    }),
    ("sequence_pool", &[&[1, 1]], |x| ops::sequence_pool(&with_lod(&x[0], vec![zeros_then_one()?, vec![0, 1]])?)),
    ("sgd_", &[&[N]], |x| ops::sgd_(&x[0].copy()?, &x[0], 0.5)),
    ("sgd_", &[&[N]], |x| ops::sgd_(&x[0].copy()?, &ops::to_selected_rows(&x[0])?, 0.5)),
    ("adam_", &[&[N], &[]], |x| {
        Ok(ops::adam_(&x[0].copy()?, &x[0], &x[0].copy()?, &x[0].copy()?, &x[1], &x[1])?.0)
    }),
    ("to_sparse_coo", &[&[N]], |x| ops::to_sparse_coo(&x[0])),
    ("to_sparse_coo", &[&[1, N]], |x| ops::to_sparse_coo::with().sparse_rank(2).call(&ops::to_selected_rows(&x[0])?)),
    ("to_sparse_csr", &[&[1, N]], |x| ops::to_sparse_csr(&ops::to_selected_rows(&x[0])?)),
    ("to_selected_rows", &[&[N, 1]], |x| ops::to_selected_rows(&ops::to_sparse_csr(&x[0])?)),
    ("to_dense", &[&[N]], |x| ops::to_dense(&unsorted(&x[0])?)),
    ("coalesce", &[&[N]], |x| ops::coalesce(&unsorted(&x[0])?)),
    ("add", &[&[N]], |x| ops::add(&unsorted(&x[0])?, &unsorted(&x[0])?)),
    ("add", &[&[N]], |x| ops::add(&x[0], &unsorted(&x[0])?)),
    ("relu", &[&[N]], |x| ops::relu_(&ops::to_sparse_coo(&x[0])?)),
    ("matmul", &[&[N, 1], &[1]], |x| ops::matmul(&ops::to_sparse_csr(&x[0])?, &x[1])),
    ("matmul", &[&[N, 1], &[1]], |x| ops::matmul(&ops::to_sparse_csr(&wide(&x[0])?)?, &wide(&x[1])?)),
    ("matmul", &[&[N, 1], &[1]], |x| ops::matmul(&ops::to_sparse_coo(&x[0])?, &x[1])),
    ("packed::panels", &[&[1, N / 4]], |x| packed::panels(&wide(&x[0])?)),
    ("packed::winograd_filters", &[&[N / 8, 1, 3, 3]], |x| packed::winograd_filters(&wide(&x[0])?, 2)),
    ("packed::winograd_gains", &[&[1, N / 8, 3, 3]], |x| packed::winograd_gains(&wide(&x[0])?)),
    ("packed::linear", &[&[N, 1], &[1, 1]], |x| packed::linear(&wide(&x[0])?, &packed::panels(&wide(&x[1])?)?, None, 1)),
    ("packed::conv2d", &[&[1, 16, 4, N / 32], &[16, 16, 3, 3]], |x| {
        let weight = ops::cos(&wide(&ops::cumsum(&x[1])?)?)?;
        let panels = packed::panels(&weight.permute(&[0, 2, 3, 1])?.flatten(1, 3)?)?;
        let transformed = packed::panels(&packed::winograd_filters(&weight, 2)?)?;
        packed::conv2d(&wide(&x[0])?, &weight, &panels, Some(&transformed), Some(&packed::winograd_gains(&weight)?), None)
    }),
    ("dequantize", &[], |_| ops::dequantize(&blocks(1, N / 32)?, "q4_0")),
    ("quantized_embedding", &[], |_| ops::quantized_embedding(&Tensor::zeros(&[N / 32], DType::I64)?, &blocks(1, 1)?, "q4_0")),
    ("quantized_linear", &[&[2, N / 8]], |x| ops::quantized_linear(&x[0], &blocks(1, N / 256)?, None, "q4_0")),
    ("quantized_linear", &[&[N / 32, 32]], |x| ops::quantized_linear::with().exact(true).call(&x[0], &blocks(1, 1)?, None, "q4_0")),
    ("cached_attention", &[&[1, 1, N / 8, 1], &[1; 4]], |x| ops::cached_attention(&x[0], &x[1], &x[1], &Tensor::ones(&[1], DType::I64)?, None)),
    ("cached_attention", &[&[1; 4], &[1, 1, N, 1]], |x| ops::cached_attention(&x[0], &x[1], &x[1], &Tensor::from_vec(vec![N as i64], &[1])?, None)),
    ("rotary_append_", &[&[2, 1, 1, N, 2], &[1, 1, N, 2], &[1, N, 1]], |x| {
        Ok(ops::rotary_append_(&x[0].copy()?, &x[1], &x[1], &x[1], &x[2], &x[2], &positions()?.unsqueeze(0)?, None)?.1)
    }),
    ("multinomial", &[&[N]], |x| ops::multinomial::with().top_k(9).top_p(0.5).call(&x[0])),
    ("multinomial_from", &[&[N, 1], &[N]], |x| ops::multinomial_from(&x[0], &x[1])),
    ("to_vec", &[&[N]], |x| Tensor::from_vec(x[0].to_vec::<f16>()?, &[N])),
    ("to_vec", &[], |_| Tensor::from_vec(mask(4 * N)?.to_vec::<bool>()?, &[4 * N])),
    ("printing", &[&[N]], |x| Tensor::scalar(x[0].to_string().len() as i64)),
];

fn positions() -> Result<Tensor> {
    ops::arange(0, N as i64)
}

fn mask(len: usize) -> Result<Tensor> {
    Tensor::ones(&[len], DType::Bool)
}

fn blocks(rows: usize, count: usize) -> Result<Tensor> {
    Tensor::ones(&[rows, 18 * count], DType::U8)
}

fn wide(x: &Tensor) -> Result<Tensor> {
    x.to_dtype(DType::F32)
}

fn unsorted(values: &Tensor) -> Result<Tensor> {
    Tensor::sparse_coo(&[N], &positions()?.flip(0)?.unsqueeze(0)?, values)
}

fn with_lod(x: &Tensor, levels: Vec<Vec<usize>>) -> Result<Tensor> {
    let mut x = x.clone();
    x.set_lod(Lod::new(levels)?).map(|()| x)
}

/// A level of a LoD with many empty sequences.
fn zeros_then_one() -> Result<Vec<usize>> {
    let mut level = Vec::new();
    try_resize(&mut level, N)?;
    level[N - 1] = 1;
    Ok(level)
}

type Body = dyn Fn(&[Tensor]) -> Result<Tensor>;

pub struct Case {
    name: &'static str,
    dims: Vec<&'static [usize]>,
    body: Box<Body>,
    takes_gradients: bool,
}

/// The rows, and for each op that has none, a call on vectors. An op that refuses those needs a row.
pub fn all() -> Vec<Case> {
    let has_row = |name: &str| DENSE.iter().chain(FORWARD_ONLY).any(|row| row.0 == name);
    for tested in crate::op_tests::packed::__UNDER_TEST {
        let name = format!("packed::{}", tested().name);
        assert!(has_row(&name), "`{name}` needs a row");
    }
    let under_test = crate::op_tests::__UNDER_TEST.iter().map(|tested| tested());
    let others = under_test.filter(|tested| !has_row(tested.name)).map(Case::on_vectors);
    let dense = DENSE.iter().flat_map(|row| [Case::of(row, false), Case::of(row, true)]);
    dense.chain(FORWARD_ONLY.iter().map(|row| Case::of(row, false))).chain(others).collect()
}

impl Case {
    fn of(&(name, dims, body): &Row, takes_gradients: bool) -> Self {
        Self { name, dims: dims.to_vec(), body: Box::new(body), takes_gradients }
    }

    /// The attributes are those of the op's first sample.
    fn on_vectors(tested: OpUnderTest) -> Self {
        let OpUnderTest { name, inputs, has_backward, call, mut samples, .. } = tested;
        let attrs = samples.remove(0).attrs;
        let body = move |x: &[Tensor]| {
            let inputs: Vec<_> = x.iter().cloned().map(Group::One).collect();
            let call = call.expect("an op that works only in place needs a row");
            let outputs = call(Arguments::new(&inputs, &attrs.iter().collect::<Vec<_>>()))?;
            Ok(outputs[0].items()[0].clone())
        };
        let dims = vec![&[N][..]; inputs.len()];
        Self { name, dims, body: Box::new(body), takes_gradients: has_backward }
    }

    /// They are float16, which most kernels widen into a buffer.
    pub fn inputs(&self) -> Result<Vec<Tensor>> {
        self.dims.iter().map(|dims| Tensor::ones(dims, DType::F16)).collect()
    }

    pub fn call(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if !self.takes_gradients {
            return Ok(vec![(self.body)(inputs)?]);
        }
        Ok(autograd::gradients(&inputs.to_vec(), || ops::sum(&(self.body)(inputs)?))?.1)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gradients = if self.takes_gradients { " with its gradients" } else { "" };
        write!(f, "{} of {:?}{gradients}", self.name, self.dims)
    }
}
