//! Random views, each with a plain model of which elements it shows.

use opwright::prelude::*;
use proptest::prelude::*;

pub fn dtypes() -> impl Strategy<Value = DType> {
    proptest::sample::select(DType::ALL.to_vec())
}

/// The numbers are reduced to fit whatever tensor the step meets.
#[derive(Clone, Debug)]
pub enum Step {
    Transpose(usize, usize),
    Slice { axis: usize, start: usize, step: isize },
    Unsqueeze(usize),
    Repeat(usize),
    Flatten(usize),
}

pub fn steps(repeats: bool) -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        3 => (0..8usize, 0..8usize).prop_map(|(a, b)| Step::Transpose(a, b)),
        2 => (0..8usize, 0..3usize, proptest::sample::select(vec![1, 1, 2, 3, -1, -2])).prop_map(|(axis, start, step)| Step::Slice { axis, start, step }),
        1 => (0..8usize).prop_map(Step::Unsqueeze),
        1 => (0..8usize).prop_map(move |axis| if repeats { Step::Repeat(axis) } else { Step::Unsqueeze(axis) }),
        1 => (0..8usize).prop_map(move |axis| if repeats { Step::Flatten(axis) } else { Step::Unsqueeze(axis) }),
    ];
    proptest::collection::vec(step, 0..5)
}

/// Mostly small axes, and some long enough for whole vectors, tiles and threads.
pub fn shapes() -> impl Strategy<Value = Vec<usize>> {
    let dim =
        prop_oneof![1 => Just(0usize), 12 => 1..6usize, 10 => 15..70usize, 3 => 250..300usize];
    proptest::collection::vec(dim, 0..5)
        .prop_filter("too large", |dims| dims.iter().product::<usize>() < 150_000)
}

/// A view as its dims and, in row-major order, the position in the base of each element.
#[derive(Clone, Debug)]
pub struct Model {
    pub dims: Vec<usize>,
    pub positions: Vec<usize>,
}

impl Model {
    /// The model with `dims`, whose element at each index is this one's at `source(index)`.
    pub fn gather(&self, dims: Vec<usize>, source: impl Fn(&mut Vec<usize>)) -> Self {
        let position = |mut flat: usize| {
            let mut index = vec![0; dims.len()];
            for (index, dim) in index.iter_mut().zip(&dims).rev() {
                (*index, flat) = (flat % dim, flat / dim);
            }
            source(&mut index);
            self.positions
                [index.iter().zip(&self.dims).fold(0, |flat, (index, dim)| flat * dim + index)]
        };
        Self { positions: (0..dims.iter().product()).map(position).collect(), dims }
    }
}

/// Applies the steps to a contiguous tensor and to its model.
pub fn view_of(base: &Tensor, steps: &[Step]) -> (Tensor, Model) {
    let whole = Model { dims: base.dims().to_vec(), positions: (0..base.numel()).collect() };
    steps
        .iter()
        .fold((base.clone(), whole), |(view, model), step| apply(&view, model, step).unwrap())
}

fn apply(view: &Tensor, model: Model, step: &Step) -> Result<(Tensor, Model)> {
    let (rank, mut dims) = (view.rank(), model.dims.clone());
    Ok(match *step {
        Step::Transpose(a, b) if rank > 0 => {
            dims.swap(a % rank, b % rank);
            let model = model.gather(dims, |index| index.swap(a % rank, b % rank));
            (view.transpose(a % rank, b % rank)?, model)
        }
        Step::Slice { axis, start, step } if rank > 0 => {
            let axis = axis % rank;
            let mut kept: Vec<_> = (start.min(dims[axis])..dims[axis]).collect();
            if step < 0 {
                kept.reverse();
            }
            let kept: Vec<_> = kept.into_iter().step_by(step.unsigned_abs()).collect();
            let sliced = view.slice_axis(axis, start.min(dims[axis]).., step)?;
            dims[axis] = kept.len();
            (sliced, model.gather(dims, |index| index[axis] = kept[index[axis]]))
        }
        Step::Unsqueeze(axis) | Step::Repeat(axis) => {
            let axis = axis % (rank + 1);
            dims.insert(axis, if matches!(step, Step::Repeat(_)) { 2 } else { 1 });
            let expanded = view.unsqueeze(axis)?.expand(&dims)?;
            (expanded, model.gather(dims, |index| _ = index.remove(axis)))
        }
        Step::Flatten(axis) if rank > 1 => {
            let axis = axis % (rank - 1);
            dims[axis] *= dims.remove(axis + 1);
            (view.flatten(axis, axis + 1)?, Model { dims, ..model })
        }
        _ => (view.clone(), model),
    })
}

/// What the base holds at `position`. Every dtype but bool holds it exactly.
pub fn value_at(position: usize, dtype: DType) -> f64 {
    if dtype == DType::Bool {
        f64::from(position.is_multiple_of(3))
    } else {
        (position % 127) as f64
    }
}

/// The values, as `dtype` would hold them.
pub fn stored_as(dtype: DType, values: impl Iterator<Item = f64>) -> Vec<f64> {
    values.map(|value| if dtype == DType::Bool { f64::from(value != 0.0) } else { value }).collect()
}

pub fn base(dims: &[usize], dtype: DType) -> Tensor {
    let values = (0..dims.iter().product()).map(|position| value_at(position, dtype)).collect();
    Tensor::from_vec(values, dims).unwrap().to_dtype(dtype).unwrap()
}
