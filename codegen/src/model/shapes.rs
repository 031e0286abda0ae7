//! The keys `shapes` and `rows`: a pattern for each tensor's dims.

use super::{AttrId, BinaryOp};

/// The patterns of an op's tensors. No tensor among them is a list, and every name in them follows from the inputs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Shapes {
    /// The names of the dims, in order of first mention.
    pub names: Vec<String>,
    /// One for each input, or `None` for one that may have any shape.
    pub inputs: Vec<Option<Shape>>,
    /// One for each output.
    pub outputs: Vec<Shape>,
    /// The key `rows`.
    pub rows: Option<Rows>,
}

/// The pattern of one tensor.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Shape {
    /// Whether it starts with `...`.
    pub has_leading: bool,
    /// The dims after that.
    pub dims: Vec<Dim>,
}

/// The size of one axis.
#[derive(Clone, Debug, PartialEq)]
pub enum Dim {
    /// The dim with this index in [`Shapes::names`].
    Name(usize),
    /// A number that is not negative.
    Number(i64),
    /// An `int` or `int64_t` attribute.
    Attr(AttrId),
    /// `+`, `-`, `*` or `/`.
    Arithmetic(BinaryOp, Box<[Dim; 2]>),
}

/// The attributes that say along which axes an op's rows run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rows {
    /// An integer, or a list of them.
    pub axes: AttrId,
    /// A bool.
    pub keepdim: Option<AttrId>,
}

/// How a tensor meets the rows of a row kernel. The number says how many rows' lengths its last axis has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Element(i64),
    Column(i64),
    Row,
}

/// The most parts into which a row kernel cuts the last axis of a tensor.
const MAX_PARTS: i64 = 8;

impl Shapes {
    /// The role of each input and then of each output, or why the shapes do not suit a row kernel. `names` are the
    /// tensors' names in that order.
    pub(crate) fn roles<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<Option<Role>>, String> {
        let mut width = None;
        let shapes = self.inputs.iter().map(Option::as_ref).chain(self.outputs.iter().map(Some));
        let mut roles = Vec::new();
        for (position, (shape, name)) in shapes.zip(names).enumerate() {
            let is_output = position >= self.inputs.len();
            roles.push(match shape.map(|shape| (shape.has_leading, &shape.dims[..])) {
                None => None,
                Some((false, _)) if is_output => {
                    return Err(format!("output `{name}` does not start with `...`"));
                }
                Some((_, [])) => Some(Role::Row),
                Some((has_leading, [dim])) => {
                    let (parts, base) = dim.in_parts();
                    let (first, known) = *width.get_or_insert((name, base));
                    if known != base {
                        return Err(format!(
                            "the last dims of `{first}` and `{name}` are not multiples of one dim, as `half` and `2 * half` are"
                        ));
                    }
                    Some(if has_leading { Role::Element(parts) } else { Role::Column(parts) })
                }
                Some(_) => return Err(format!("`{name}` has more than one dim after `...`")),
            });
        }
        match roles[..self.inputs.len()].iter().any(|role| matches!(role, Some(Role::Element(_)))) {
            true => Ok(roles),
            false => Err("no input has a shape such as `[..., width]`".into()),
        }
    }
}

impl Dim {
    /// The dim as a small number times another dim.
    fn in_parts(&self) -> (i64, &Self) {
        match self {
            Self::Arithmetic(BinaryOp::Mul, factors) => match &**factors {
                [Self::Number(parts @ 1..=MAX_PARTS), base]
                | [base, Self::Number(parts @ 1..=MAX_PARTS)] => (*parts, base),
                _ => (1, self),
            },
            _ => (1, self),
        }
    }

    /// The index of each name in the dim, as often as it stands there.
    pub(crate) fn names(&self) -> Vec<usize> {
        match self {
            Self::Name(name) => vec![*name],
            Self::Number(_) | Self::Attr(_) => Vec::new(),
            Self::Arithmetic(_, operands) => operands.iter().flat_map(Self::names).collect(),
        }
    }
}
