//! Hands an element-wise kernel symbols in place of elements.

use std::slice;

use super::arguments::{read_attr, read_number, too_few};
use super::attr::{Attr, FromAttr};
use crate::error::Result;
use crate::math::symbol::{Condition, Symbol};

/// The arguments of one tracing of a kernel.
#[derive(Debug)]
pub struct Tracer<'a> {
    inputs: usize,
    attrs: slice::Iter<'a, &'a Attr<'a>>,
}

impl<'a> Tracer<'a> {
    pub(crate) fn new(attrs: &'a [&'a Attr<'a>]) -> Self {
        Self { inputs: 0, attrs: attrs.iter() }
    }

    /// The next input.
    pub fn input(&mut self) -> Symbol {
        self.inputs += 1;
        Symbol::input(self.inputs - 1)
    }

    /// The next input, which is bool.
    pub fn mask(&mut self) -> Condition {
        self.input().is_true()
    }

    /// The next attribute, in its own type.
    pub fn attr<P: FromAttr<'a>>(&mut self) -> Result<P> {
        read_attr(self.attrs.next().ok_or_else(too_few)?)
    }

    /// The next attribute, `name`, a `float`, `double` or `Scalar`.
    pub fn number(&mut self, name: &'static str) -> Result<Symbol> {
        read_number(name, self.attrs.next().ok_or_else(too_few)?)
    }
}
