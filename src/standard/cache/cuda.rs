//! The ops on a cache, on a GPU. It reads the lengths and the page table itself, so one recording serves every step.

use opwright::cuda::{Argument, Cuda, Failure, Grid, Null, Parameters};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;

use super::Paging;
use super::attention::Shape;
use crate::standard::attention::scale_of;
use crate::standard::shared::cuda::{Arguments, scratch, source};

source!(CACHE = "cache.cu" after "../shared/cuda/runs.cuh");

/// A tensor of `N` axes as two arguments: its first element and its strides, which are 0 where it broadcasts.
struct WithStrides<'a, const N: usize>(&'a DeviceTensor<'a>);

impl<const N: usize> Argument for WithStrides<'_, N> {
    fn push_to(&self, parameters: &mut Parameters) -> Result<()> {
        self.0.push_to(parameters)?;
        std::array::from_fn::<_, N, _>(|axis| stride(self.0, axis)).push_to(parameters)
    }
}

fn stride(tensor: &DeviceTensor<'_>, axis: usize) -> isize {
    if tensor.dims()[axis] == 1 { 0 } else { tensor.strides()[axis] }
}

/// The arguments that make a `Pages` in C.
struct Pages<'a> {
    table: Option<&'a DeviceTensor<'a>>,
    paging: Paging,
    failure: Failure,
}

impl<'a> Pages<'a> {
    fn new(
        launch: &Launch<Cuda>,
        paging: Paging,
        table: Option<&'a DeviceTensor<'a>>,
    ) -> Result<Self> {
        Ok(Self { table, paging, failure: launch.failure(move |page| paging.bad_page(page))? })
    }
}

impl Argument for Pages<'_> {
    fn push_to(&self, parameters: &mut Parameters) -> Result<()> {
        match self.table {
            Some(table) => WithStrides::<2>(table).push_to(parameters)?,
            None => {
                Null::Input(DType::I64).push_to(parameters).and([0usize; 2].push_to(parameters))?
            }
        }
        let paging = self.paging;
        [paging.count, paging.len, paging.sequences(), paging.pages_of_sequence()]
            .push_to(parameters)?;
        self.failure.push_to(parameters)
    }
}

#[kernel(place = cuda, dtypes = [floats], runs_when_empty)]
fn rotary_append<T: FloatElement>(
    launch: Launch<Cuda>,
    q: OnDevice<View>,
    k: OnDevice<View>,
    v: OnDevice<View>,
    cos: OnDevice<View>,
    sin: OnDevice<View>,
    positions: OnDevice<View>,
    pages: Option<OnDevice<View>>,
    interleaved: bool,
    cache_out: OnDevice<StridedInOut<T>>,
    q_out: OnDevice<ViewMut>,
) -> Result<()> {
    let paging = Paging::new(cache_out.dims(), pages.as_deref().map(DeviceTensor::meta))?;
    let [batch, heads, tokens, depth] = super::four_dims("q", q.dims(), "[batch, heads, L, D]")?;
    let groups = k.dims()[1];
    let arguments: Arguments = &[
        &WithStrides::<4>(&q),
        &WithStrides::<4>(&k),
        &WithStrides::<4>(&v),
        &WithStrides::<3>(&cos),
        &WithStrides::<3>(&sin),
        &WithStrides::<2>(&positions),
        &launch.failure(move |position| paging.bad_position(position))?,
        &Pages::new(&launch, paging, pages.as_deref())?,
        &[batch, heads, groups, tokens, depth, cos.dims()[2]],
        &interleaved,
        &WithStrides::<5>(&cache_out),
        &WithStrides::<4>(&q_out),
    ];
    // Each position is checked, even if the heads are empty.
    let threads = batch * tokens * (heads + 2 * groups).max(1) * depth.div_ceil(2).max(1);
    launch.run(&CACHE, "rotary_append", Grid::per_element(threads), arguments)
}

#[kernel(place = cuda, dtypes = [floats])]
fn cached_attention<T: FloatElement>(
    launch: Launch<Cuda>,
    q: OnDevice<Widened<T>>,
    k: OnDevice<Widened<T>>,
    v: OnDevice<Widened<T>>,
    lengths: OnDevice<View>,
    pages: Option<OnDevice<View>>,
    causal: bool,
    scale: f64,
    out: OnDevice<Out<T>>,
) -> Result<()> {
    let shape = Shape::new(
        [q.meta(), k.meta(), v.meta(), lengths.meta()],
        pages.as_deref().map(DeviceTensor::meta),
    )?;
    let Shape { batch, groups, queries, depth, width, paging, .. } = shape;
    let Cuts { rows, tile, splits, blocks, shared_bytes } = Cuts::new(&shape, T::DTYPE.compute())?;
    let len = out.meta().numel();
    let parts = scratch(&launch, len / width * splits * (width + 2), T::DTYPE.compute())?;
    let arguments: Arguments = &[
        &WithStrides::<4>(&q),
        &WithStrides::<4>(&k),
        &WithStrides::<4>(&v),
        &lengths,
        &stride(&lengths, 0),
        &launch.failure(move |length| paging.bad_length(length))?,
        &Pages::new(&launch, paging, pages.as_deref())?,
        &[shape.served(), groups, queries, depth, width],
        &[rows, tile, splits, blocks],
        &causal,
        &scale_of(scale, depth),
        &parts,
    ];
    let grid = Grid { shared_bytes, ..Grid::new(batch * groups * blocks * splits, Grid::THREADS) };
    launch.run(&CACHE, "attend", grid, arguments)?;
    launch.run(
        &CACHE,
        "join",
        Grid::per_element(len),
        &[&parts.read_only(), &len, &splits, &width, &out],
    )
}

/// How `attend` divides its work, which does not depend on the batch.
struct Cuts {
    rows: usize,
    tile: usize,
    splits: usize,
    blocks: usize,
    shared_bytes: usize,
}

impl Cuts {
    fn new(shape: &Shape, compute: DType) -> Result<Self> {
        const MOST_SHARED_BYTES: usize = 48 << 10;
        const MOST_SPLITS: usize = 32;
        let (all_rows, elements) = (shape.queries * shape.served(), shape.depth + shape.width);
        let bytes = |(rows, tile): (usize, usize)| {
            (rows * (elements + tile + 3) + tile * (elements + 1)) * compute.size()
        };
        let sizes = [(16, 64), (16, 32), (8, 32), (8, 16), (4, 16), (4, 4), (4, 1)];
        let mut sizes =
            sizes.into_iter().map(|(rows, tile)| (all_rows.next_multiple_of(4).min(rows), tile));
        let (rows, tile) =
            sizes.find(|&size| bytes(size) <= MOST_SHARED_BYTES).ok_or_else(|| {
                Error::unsupported(format!(
                    "a key and a value of {elements} elements together are too long for a GPU"
                ))
            })?;
        let blocks = all_rows.div_ceil(rows);
        let splits = shape.paging.capacity().div_ceil(tile).min(MOST_SPLITS / blocks).max(1);
        Ok(Self { rows, tile, splits, blocks, shared_bytes: bytes((rows, tile)) })
    }
}
