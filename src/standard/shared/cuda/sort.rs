//! Stable sorting along an axis on CUDA. NaN is the largest value.
//!
//! | lanes | are sorted by |
//! |---|---|
//! | up to 256 long | counting, for each element, those that come before it |
//! | longer, of which up to 128 elements are kept | selecting those from each tile, and then from what was selected |
//! | up to 2,048 long | a radix sort in one block's shared memory |
//! | longer | a radix sort that takes a count, a scan and a scatter for each byte |

use opwright::cuda::{Argument, Axes, Cuda, Grid, Null};
use opwright::kernel::DeviceTensor;
use opwright::prelude::*;

use super::scan::scan;
use super::{Arguments, scratch, source};
use crate::standard::shared::lanes::Lanes;

source!(SORT = "sort.cu" after "runs.cuh", "prefix.cuh");

// `sort.cu` has the same numbers.
const THREADS: usize = 256;
const DIGITS: usize = 256;
const TILE: usize = 8 * THREADS;
const SELECTED_TILE: usize = 16 * THREADS;
const MOST_SELECTED: usize = 128;

#[derive(Clone, Copy)]
pub(crate) enum Order {
    Rising,
    Falling,
    /// Rising, for indices into an axis of this size. One that is out of range becomes the size, and so comes last.
    OfIndices(usize),
}

/// Where a sort puts the first elements of each lane, and the positions that they had. Both tensors are contiguous.
pub(crate) struct Sorted<'a> {
    pub(crate) values: DeviceTensor<'a>,
    pub(crate) positions: DeviceTensor<'a>,
    pub(crate) lanes: Lanes,
}

impl<'a> Sorted<'a> {
    /// Scratch memory for `count` lanes, one after the other. The positions are int32.
    fn scratch(launch: &Launch<'a, Cuda>, count: usize, len: usize, dtype: DType) -> Result<Self> {
        let (values, positions) =
            (scratch(launch, count * len, dtype)?, scratch(launch, count * len, DType::I32)?);
        Ok(Self { values, positions, lanes: Lanes { len, inner: 1 } })
    }
}

/// Sorts the lanes along `axis` of `x`, which may have any strides. `blamed` is its name as an argument.
pub(crate) fn sort(
    launch: &Launch<Cuda>,
    (blamed, x): (&'static str, &DeviceTensor),
    axis: usize,
    order: Order,
    out: &Sorted,
) -> Result<()> {
    if out.values.meta().numel() == 0 {
        return Ok(());
    }
    let (mut dims, len) = (x.dims().to_vec(), x.dims()[axis]);
    let most = i32::MAX as usize;
    ensure!(
        len <= most,
        blamed,
        "a GPU takes at most {most} elements along axis {axis}, found {len}"
    );
    dims[axis] = 1;
    let (starts, count) = (Axes::new(&dims, x.strides()), dims.iter().product());
    let step = x.strides()[axis];
    Unsorted { launch, order, values: x.read_only(), positions: None, starts, count, len, step }
        .sort(out)
}

/// Returns the whole lanes along `axis` of `x`, sorted and one after the other, and int32 positions.
pub(crate) fn sorted<'a>(
    launch: &Launch<'a, Cuda>,
    (blamed, x): (&'static str, &DeviceTensor),
    axis: usize,
    order: Order,
) -> Result<[DeviceTensor<'a>; 2]> {
    let dtype = match order {
        Order::OfIndices(size) if i32::try_from(size).is_ok() => DType::I32,
        Order::OfIndices(_) => DType::I64,
        Order::Rising | Order::Falling => x.meta().dtype(),
    };
    let len = x.dims()[axis];
    let out = Sorted::scratch(launch, x.meta().numel() / len.max(1), len, dtype)?;
    sort(launch, (blamed, x), axis, order, &out)?;
    Ok([out.values.read_only(), out.positions.read_only()])
}

/// What one stage of a sort reads.
struct Unsorted<'l, 'a> {
    launch: &'l Launch<'a, Cuda>,
    order: Order,
    values: DeviceTensor<'a>,
    /// The first stage has none, since there they count from 0.
    positions: Option<DeviceTensor<'a>>,
    starts: Axes,
    count: usize,
    len: usize,
    step: isize,
}

impl<'l, 'a> Unsorted<'l, 'a> {
    fn sort(self, out: &Sorted) -> Result<()> {
        let (Self { count, len, .. }, dtype) = (&self, out.values.meta().dtype());
        let bytes = match self.order {
            Order::OfIndices(size) => size.max(1).ilog2() as usize / 8 + 1,
            Order::Rising | Order::Falling => dtype.size(),
        };
        if *len <= THREADS {
            self.run("rank_short", count.div_ceil(THREADS / len), &[], out)
        } else if out.lanes.len <= MOST_SELECTED {
            self.select(out)
        } else if *len <= TILE {
            self.run("sort_tile", *count, &[&bytes], out)
        } else {
            self.sort_by_passes(bytes, out)
        }
    }

    fn select(self, out: &Sorted) -> Result<()> {
        let (tiles, kept) = (self.len.div_ceil(SELECTED_TILE), out.lanes.len);
        if tiles == 1 {
            return self.run("select_few", self.count, &[&tiles], out);
        }
        let best =
            Sorted::scratch(self.launch, self.count * tiles, kept, out.values.meta().dtype())?;
        self.run("select_few", self.count * tiles, &[&tiles], &best)?;
        self.next_stage(&best, tiles * kept).sort(out)
    }

    fn sort_by_passes(mut self, bytes: usize, out: &Sorted) -> Result<()> {
        let (launch, count, len, tiles) =
            (self.launch, self.count, self.len, self.len.div_ceil(TILE));
        let counts = scratch(launch, count * DIGITS * tiles, DType::I32)?;
        let ends = scratch(launch, count * DIGITS * tiles, DType::I64)?;
        let buffer = |_| Sorted::scratch(launch, count, len, out.values.meta().dtype());
        let buffers = (1..bytes.min(3)).map(buffer).collect::<Result<Vec<_>>>()?;
        let pass = |from: &Self, byte: usize, to: &Sorted| {
            from.run("count_digits", count * tiles, &[&byte, &counts], to)?;
            scan(launch, &counts, Lanes { len: DIGITS * tiles, inner: 1 }, &ends)?;
            from.run("spread_digits", count * tiles, &[&byte, &ends.read_only()], to)
        };
        for (byte, buffer) in (0..bytes - 1).zip(buffers.iter().cycle()) {
            pass(&self, byte, buffer)?;
            self = self.next_stage(buffer, len);
        }
        pass(&self, bytes - 1, out)
    }

    /// The stage that reads `results` as lanes of `len`.
    fn next_stage(&self, results: &Sorted<'a>, len: usize) -> Self {
        let (values, positions) = (results.values.read_only(), Some(results.positions.read_only()));
        let starts = Axes::new(&[self.count], &[len as isize]);
        Self { values, positions, starts, len, step: 1, ..*self }
    }

    fn run(
        &self,
        function: &'static str,
        blocks: usize,
        own: Arguments,
        out: &Sorted,
    ) -> Result<()> {
        let bound = if let Order::OfIndices(size) = self.order { size as isize } else { -1 };
        let descends = matches!(self.order, Order::Falling).into();
        let [count, len, kept, inner] =
            [self.count, self.len, out.lanes.len, out.lanes.inner].map(usize::cast_signed);
        let sizes = [count, len, self.step, bound, kept, inner, descends];
        let positions: &dyn Argument = match &self.positions {
            Some(positions) => positions,
            None => &Null::Input(DType::I32),
        };
        let inputs: Arguments = &[&self.values, positions, &self.starts, &sizes];
        let arguments = [inputs, own, &[&out.values, &out.positions]].concat();
        self.launch.run(&SORT, function, Grid::new(blocks, THREADS), &arguments)
    }
}
