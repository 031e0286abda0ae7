//! A formula, with what ties it to the tensors of a call: which values each has, and along which axes the rows run.

use std::iter::zip;

use crate::error::{Error, Result};
use crate::math::{Formula, Operation, Role};
use crate::shape::{
    Dims, RowAxes, Strides, broadcast, broadcast_strides, memory_order, merge_axes,
};
use crate::tensor::Geometry;

/// How a tensor meets the rows of a generated kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    /// Which values the tensor has.
    pub role: Role,
    /// How many rows' lengths lie side by side along its last axis. Each part is an operand of the formula.
    pub parts: usize,
}

impl Port {
    /// A tensor with one value for each element, as all of an element-wise kernel's are.
    pub const ELEMENT: Self = Self { role: Role::Element, parts: 1 };
}

/// What one generated kernel, its gradient or a fusion of several computes from its tensors.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub(crate) formula: Formula,
    /// The port of each input that is present, with the argument's name.
    pub(crate) inputs: Vec<(Port, &'static str)>,
    pub(crate) outputs: Vec<Port>,
    /// The axes of a row, or `None` if the program is element-wise.
    pub(crate) row_axes: Option<RowAxes>,
}

/// The rows that one launch of a formula works on.
#[derive(Clone, Debug)]
pub struct Rows {
    /// The sizes of the axes that tell one row from another, and then of those along a row. Axes are merged where the
    /// operands' strides allow, and each of the two groups has at least one, with its innermost last.
    pub dims: Dims,
    /// How many of `dims` tell one row from another.
    pub outer_axes: usize,
    /// The argument from which the formula takes positions in a row.
    positions: Option<&'static str>,
}

impl Rows {
    /// The number of rows.
    pub fn count(&self) -> usize {
        self.dims[..self.outer_axes].iter().product()
    }

    /// The number of elements in a row.
    pub fn width(&self) -> usize {
        self.dims[self.outer_axes..].iter().product()
    }

    /// The error for an [`Operation::Position`] whose value, `position`, is outside the row.
    pub fn misplaced(&self, position: i64) -> Error {
        let cause = format!("index {position} is out of range for a row of {}", self.width());
        self.positions.into_iter().fold(Error::invalid(cause), Error::in_argument)
    }
}

/// Where one input or output of a formula lies in its tensor.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    /// The index of the tensor, among the program's inputs or among its outputs.
    pub(crate) tensor: usize,
    /// The offset of the first element from the tensor's lowest address.
    pub(crate) origin: usize,
    /// The stride along each of [`Rows::dims`], which is 0 where the operand is broadcast.
    pub(crate) strides: Strides,
}

/// The rows of a program, and where each operand of its formula lies.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub(crate) rows: Rows,
    pub(crate) inputs: Vec<Window>,
    pub(crate) outputs: Vec<Window>,
}

/// A tensor's axes of one kind, as their sizes and strides.
type Axes = (Dims, Strides);

impl Program {
    /// Lays the program's rows over tensors of these geometries.
    pub(crate) fn place(&self, inputs: &[&Geometry], outputs: &[&Geometry]) -> Result<Placement> {
        let ports = self.inputs.iter().map(|input| input.0);
        let tensors = zip(ports, inputs).enumerate();
        let tensors = tensors.chain(zip(self.outputs.iter().copied(), outputs).enumerate());
        let (mut windows, mut groups) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (tensor, (port, geometry)) in tensors {
            let [outer, mut along] = self.split(port.role, geometry);
            let part_stride = zip(along.0.last_mut(), along.1.last()).next();
            let part_stride = part_stride.map_or(0, |(len, stride)| {
                *len /= port.parts;
                *len as isize * stride
            });
            for part in 0..port.parts {
                let origin = geometry.origin.wrapping_add_signed(part as isize * part_stride);
                windows.push(Window { tensor, origin, strides: Strides::new() });
                groups[0].push(outer.clone());
                groups[1].push(along.clone());
            }
        }

        // A position in the row counts in row-major order, so then the row's axes may not change places.
        let counts = self.formula.uses_index();
        let mut dims = merge(&groups[0], false, &mut windows)?;
        let outer_axes = match self.row_axes {
            Some(_) => dims.len(),
            None => dims.len().max(2) - 1,
        };
        if self.row_axes.is_some() {
            dims.extend(merge(&groups[1], counts, &mut windows)?);
        } else if dims.len() == 1 {
            dims.insert(0, 1);
            windows.iter_mut().for_each(|window| window.strides.insert(0, 0));
        }
        let outputs = windows.split_off(self.inputs.iter().map(|input| input.0.parts).sum());
        let positions = self.position_source().map(|input| self.inputs[windows[input].tensor].1);
        Ok(Placement { rows: Rows { dims, outer_axes, positions }, inputs: windows, outputs })
    }

    /// Sorts a tensor's axes into those that tell one row from another, and those along a row.
    fn split(&self, role: Role, geometry: &Geometry) -> [Axes; 2] {
        let (dims, mut groups) = (geometry.meta.dims(), [Axes::default(), Axes::default()]);
        for (axis, (&dim, &stride)) in zip(dims, &geometry.strides).enumerate() {
            let is_along = self.row_axes.is_some_and(|axes| match role {
                Role::Element => axes.contains(axis, dims.len()),
                Role::Column => true,
                Role::Row => axes.are_kept() && axes.contains(axis, dims.len()),
            });
            let group = &mut groups[usize::from(is_along)];
            group.0.push(dim);
            group.1.push(stride);
        }
        groups
    }

    /// The input of the formula from which its first position in a row is computed.
    fn position_source(&self) -> Option<usize> {
        let steps = &self.formula.steps;
        let needed = self.formula.needed([self.formula.positions().next()?], |_| false);
        needed.into_iter().find_map(|step| match steps[step].operation {
            Operation::Input(input) => Some(input),
            _ => None,
        })
    }
}

/// Broadcasts the operands' `axes` together and merges what it can. Appends the strides to `windows`, and returns the
/// dims. Unless it `keeps_order`, it orders the axes as they lie in the memory of the last operand that has them all.
fn merge(axes: &[Axes], keeps_order: bool, windows: &mut [Window]) -> Result<Dims> {
    let dims = axes.iter().try_fold(Dims::new(), |all, (dims, _)| broadcast(&all, dims))?;
    let spread = axes.iter().map(|(own, strides)| broadcast_strides(own, strides, &dims));
    let mut spread = spread.collect::<Result<Vec<_>>>()?;
    let has_all = |strides: &&Strides| zip(&dims, *strides).all(|(&dim, &by)| dim <= 1 || by != 0);
    let order = match spread.iter().rev().find(has_all) {
        Some(strides) if !keeps_order => memory_order(strides),
        _ => (0..dims.len()).collect(),
    };
    let merged = merge_axes(&dims, &order, &mut spread);
    let padding = usize::from(merged[0] == 1);
    for (window, strides) in zip(windows, spread) {
        let strides = zip(&merged, strides).skip(padding);
        window.strides.extend(strides.map(|(&dim, stride)| if dim == 1 { 0 } else { stride }));
    }
    Ok(merged[padding..].into())
}
