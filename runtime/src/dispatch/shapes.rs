//! The spec's key `shapes`: a pattern for each tensor's dims, which is the op's shape rule.

use std::fmt;
use std::iter::zip;

use smallvec::{SmallVec, smallvec};

use crate::error::{Error, Result};
use crate::kernel::erased::Attr;
use crate::shape::{Dims, broadcast};

/// The patterns of an op's tensors.
#[derive(Debug)]
pub struct Shapes {
    /// The names of the dims, which [`Dim::Name`] numbers.
    pub names: &'static [&'static str],
    /// The pattern of each input, or `None` for one that may have any shape.
    pub inputs: &'static [Option<Pattern>],
    /// The pattern of each output.
    pub outputs: &'static [Pattern],
}

/// The dims of one tensor.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    /// Whether it starts with `...`: any leading dims, which broadcast between the inputs.
    pub has_leading: bool,
    /// The dims after those.
    pub dims: &'static [Dim],
}

/// The size of one axis.
#[derive(Clone, Copy, Debug)]
pub enum Dim {
    /// The dim with this index in [`Shapes::names`].
    Name(usize),
    /// A number.
    Number(i64),
    /// The op's integer attribute with this index, and its name.
    Attr(usize, &'static str),
    /// One of `+`, `-`, `*` and `/`, applied to two dims. A division must leave no remainder.
    Arithmetic(&'static Self, char, &'static Self),
}

/// What the inputs of one call have shown of the dims.
pub(super) struct Sizes<'a> {
    shapes: &'static Shapes,
    attrs: &'a [Attr<'a>],
    /// The size of each named dim, and the argument that it was found in.
    named: SmallVec<[Option<(i64, &'static str)>; 4]>,
    leading: Dims,
}

/// One tensor to match against its pattern.
pub(super) struct Given<'a> {
    pub(super) argument: &'static str,
    pub(super) pattern: Pattern,
    pub(super) dims: &'a [usize],
}

impl Shapes {
    /// Finds the dims from the `inputs`, and checks each input against its pattern.
    pub(super) fn solve<'a>(
        &'static self,
        inputs: &[Given<'_>],
        attrs: &'a [Attr<'a>],
    ) -> Result<Sizes<'a>> {
        let named = smallvec![None; self.names.len()];
        let mut sizes = Sizes { shapes: self, attrs, named, leading: Dims::new() };
        let mut open = Vec::new();
        for input in inputs {
            let blame = |error: Error| error.in_argument(input.argument);
            let Pattern { has_leading, dims } = input.pattern;
            let leading = input.dims.len().checked_sub(dims.len());
            let Some(leading) = leading.filter(|&count| has_leading || count == 0) else {
                return Err(blame(sizes.misfit(input, None)));
            };
            sizes.leading = broadcast(&sizes.leading, &input.dims[..leading]).map_err(|_| {
                let (found, others) = (&input.dims[..leading], &sizes.leading[..]);
                blame(Error::invalid(format!(
                    "its leading dims {found:?} do not broadcast with {others:?}"
                )))
            })?;
            open.extend(zip(dims, &input.dims[leading..]).map(|(dim, &size)| (input, dim, size)));
        }
        // A dim such as `a + b` must wait until another input has given one of its names.
        while let Some(next) = open.iter().position(|(_, dim, _)| sizes.unknowns(dim) <= 1) {
            let (input, dim, size) = open.remove(next);
            if sizes.equate(dim, size as i64, input.argument).is_none() {
                return Err(sizes.misfit(input, Some((dim, size))).in_argument(input.argument));
            }
        }
        Ok(sizes)
    }
}

impl Sizes<'_> {
    /// The dims of an output with this pattern.
    pub(super) fn of(&self, pattern: Pattern, output: &str) -> Result<Dims> {
        let mut dims = if pattern.has_leading { self.leading.clone() } else { Dims::new() };
        for dim in pattern.dims {
            let size = self.value(dim).and_then(|size| usize::try_from(size).ok());
            dims.push(size.ok_or_else(|| {
                let (text, known) = (Printed(dim, self.shapes), self.known(dim));
                Error::invalid(format!("output `{output}` cannot have the dim `{text}`{known}"))
            })?);
        }
        Ok(dims)
    }

    fn unknowns(&self, dim: &Dim) -> usize {
        match *dim {
            Dim::Name(name) => self.named[name].is_none().into(),
            Dim::Number(_) | Dim::Attr(..) => 0,
            Dim::Arithmetic(a, _, b) => self.unknowns(a) + self.unknowns(b),
        }
    }

    /// The size of `dim`, or `None` if a name in it is unknown, or its arithmetic has no whole result.
    fn value(&self, dim: &Dim) -> Option<i64> {
        match *dim {
            Dim::Name(name) => self.named[name].map(|(size, _)| size),
            Dim::Number(size) => Some(size),
            Dim::Attr(index, _) => match *self.attrs.get(index)? {
                Attr::I32(size) => Some(size.into()),
                Attr::I64(size) => Some(size),
                _ => None,
            },
            Dim::Arithmetic(a, operator, b) => apply(self.value(a)?, operator, self.value(b)?),
        }
    }

    /// Makes `dim`, which has at most one unknown name, equal `size`. Returns `None` if it cannot.
    fn equate(&mut self, dim: &Dim, size: i64, argument: &'static str) -> Option<()> {
        match *dim {
            _ if self.unknowns(dim) == 0 => (self.value(dim)? == size).then_some(()),
            Dim::Name(name) => (size >= 0).then(|| self.named[name] = Some((size, argument))),
            Dim::Arithmetic(a, operator, b) => {
                let is_left = self.unknowns(a) > 0;
                let (unknown, known) =
                    if is_left { (a, self.value(b)?) } else { (b, self.value(a)?) };
                let size = match (operator, is_left) {
                    ('+', _) => apply(size, '-', known),
                    ('*', _) => apply(size, '/', known),
                    ('-', true) => apply(size, '+', known),
                    (_, true) => apply(size, '*', known),
                    (_, false) => apply(known, operator, size),
                };
                self.equate(unknown, size?, argument)
            }
            Dim::Number(_) | Dim::Attr(..) => None,
        }
    }

    /// What is known of the names in `dim`, as the end of a sentence.
    fn known(&self, dim: &Dim) -> String {
        match *dim {
            Dim::Name(name) => self.named[name].map_or_else(String::new, |(size, argument)| {
                format!("; `{}` is {size} in `{argument}`", self.shapes.names[name])
            }),
            Dim::Attr(_, name) => format!("; `{name}` is {}", self.value(dim).unwrap_or_default()),
            Dim::Number(_) => String::new(),
            Dim::Arithmetic(a, _, b) => self.known(a) + &self.known(b),
        }
    }

    #[cold]
    fn misfit(&self, input: &Given<'_>, dim: Option<(&Dim, usize)>) -> Error {
        let leading = input.pattern.has_leading.then(|| "...".to_owned());
        let dims = input.pattern.dims.iter().map(|dim| Printed(dim, self.shapes).to_string());
        let pattern = leading.into_iter().chain(dims).collect::<Vec<_>>().join(", ");
        let cause = dim.map_or_else(String::new, |(dim, size)| match self.unknowns(dim) {
            0 => self.known(dim),
            _ => format!("; `{}` cannot be {size}{}", Printed(dim, self.shapes), self.known(dim)),
        });
        Error::invalid(format!("expected shape [{pattern}], found {:?}{cause}", input.dims))
    }
}

fn apply(a: i64, operator: char, b: i64) -> Option<i64> {
    match operator {
        '+' => a.checked_add(b),
        '-' => a.checked_sub(b),
        '*' => a.checked_mul(b),
        _ => a.checked_div(b).filter(|quotient| quotient * b == a),
    }
}

/// A dim as the spec writes it.
struct Printed<'a>(&'a Dim, &'a Shapes);

impl fmt::Display for Printed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |dim: &Dim| match dim {
            Dim::Arithmetic(..) => format!("({})", Printed(dim, self.1)),
            _ => Printed(dim, self.1).to_string(),
        };
        match *self.0 {
            Dim::Name(name) => f.write_str(self.1.names[name]),
            Dim::Number(size) => write!(f, "{size}"),
            Dim::Attr(_, name) => f.write_str(name),
            Dim::Arithmetic(a, operator, b) => {
                write!(f, "{} {operator} {}", operand(a), operand(b))
            }
        }
    }
}
