//! Hands a generated kernel symbols in place of elements, so that calling it records its `Formula`.

use std::slice;

use super::arguments::{read_attr, read_number, too_few};
use super::attr::{Attr, FromAttr};
use super::group::Absent;
use crate::error::Result;
use crate::math::symbol::Traced;
use crate::math::{Number, Role};

/// Supplies a kernel's arguments, in order, while its arithmetic is traced to a `Formula`.
#[derive(Debug)]
pub struct Tracer<'a> {
    inputs: usize,
    absent: Absent,
    attrs: slice::Iter<'a, &'a Attr<'a>>,
}

impl<'a> Tracer<'a> {
    pub(crate) fn new(attrs: &'a [&'a Attr<'a>], absent: Absent) -> Self {
        Self { inputs: 0, absent, attrs: attrs.iter() }
    }

    /// Whether the call has the kernel's tensor parameter of this index.
    pub fn has(&self, parameter: usize) -> bool {
        !self.absent.contains(parameter)
    }

    /// A symbol that stands for an element of the kernel's next input, or of its next part.
    pub fn input<V: Traced>(&mut self, role: Role) -> V {
        self.inputs += 1;
        V::input(self.inputs - 1, role)
    }

    /// The kernel's next attribute, as a plain value of the type that the spec gives it.
    pub fn attr<P: FromAttr<'a>>(&mut self) -> Result<P> {
        read_attr(self.attrs.next().ok_or_else(too_few)?)
    }

    /// The kernel's next attribute, a `float`, `double` or `Scalar`, as a formula's constant. `name` is for the error.
    pub fn number<T: Number>(&mut self, name: &'static str) -> Result<T> {
        read_number(name, self.attrs.next().ok_or_else(too_few)?)
    }

    /// Passes over the next attribute, which says along which axes the rows run.
    pub fn skip(&mut self) {
        self.attrs.next();
    }
}
