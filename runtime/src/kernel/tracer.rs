//! Hands an element-wise kernel symbols in place of elements, so that calling it records its `Formula`.

use std::slice;

use super::arguments::{read_attr, read_number, too_few};
use super::attr::{Attr, FromAttr};
use crate::error::Result;
use crate::math::symbol::{Condition, Symbol};

/// Supplies an element-wise kernel's arguments, in order, while its arithmetic is traced to a `Formula`.
#[derive(Debug)]
pub struct Tracer<'a> {
    inputs: usize,
    attrs: slice::Iter<'a, &'a Attr<'a>>,
}

impl<'a> Tracer<'a> {
    pub(crate) fn new(attrs: &'a [&'a Attr<'a>]) -> Self {
        Self { inputs: 0, attrs: attrs.iter() }
    }

    /// A symbol that stands for an element of the kernel's next input.
    pub fn input(&mut self) -> Symbol {
        self.inputs += 1;
        Symbol::input(self.inputs - 1)
    }

    /// A symbolic condition that stands for an element of the kernel's next input, which has dtype bool.
    pub fn mask(&mut self) -> Condition {
        self.input().is_true()
    }

    /// The kernel's next attribute, as a plain value of the type that the spec gives it.
    pub fn attr<P: FromAttr<'a>>(&mut self) -> Result<P> {
        read_attr(self.attrs.next().ok_or_else(too_few)?)
    }

    /// The kernel's next attribute, a `float`, `double` or `Scalar`, as a formula's constant. `name` is for the error.
    pub fn number(&mut self, name: &'static str) -> Result<Symbol> {
        read_number(name, self.attrs.next().ok_or_else(too_few)?)
    }
}
