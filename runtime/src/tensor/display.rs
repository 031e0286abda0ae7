//! How tensors print.

use std::fmt;

use super::{Kind, Tensor};
use crate::dtype::{DType, Element, Scalar, c64, with_element};
use crate::place::Place;
use crate::transform::View;

/// A tensor with more elements than this prints only the ends of its axes.
const MOST_ELEMENTS: usize = 1000;
const END_ITEMS: usize = 3;

/// Prints the elements as nested rows, then the dtype, the shape and any place but `cpu`. A precision, as in `{:.3}`,
/// applies to the elements. A sparse tensor prints its indices and its values.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kind() != Kind::Dense {
            write!(f, "{} {:?}", self.kind(), self.meta)?;
            self.distribution().iter().try_for_each(|it| write!(f, " as {it}"))?;
            let names: &[_] = match self.kind() {
                Kind::Distributed => &["local"],
                Kind::SelectedRows => &["rows", "values"],
                Kind::SparseCsr => &["crows", "cols", "values"],
                Kind::SparseCoo | Kind::Dense => &["indices", "values"],
            };
            return names.iter().zip(self.dense_parts()).try_for_each(|(name, part)| {
                write!(f, "\n{name}:\n")?;
                fmt::Display::fmt(part, f)
            });
        }
        // The elements go into a string first, so that the tensor is not locked while the caller's writer runs.
        let text = self.read(|view| {
            let mut printer = Printer {
                view,
                precision: f.precision(),
                budget: 10 * MOST_ELEMENTS,
                text: String::new(),
            };
            printer.block(0, view.origin);
            Ok(printer.text)
        });
        match text {
            Ok(text) => write!(f, "{text} {:?}", self.meta)?,
            Err(error) => write!(f, "<{error}> {:?}", self.meta)?,
        }
        match self.location() {
            None | Some(Place::Cpu) => Ok(()),
            Some(place) => write!(f, " on {place}"),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            Kind::Dense => write!(
                f,
                "Tensor({:?}, strides {:?}, offset {}, ",
                self.meta, self.strides, self.offset
            )?,
            kind => write!(f, "Tensor({:?}, {kind}, ", self.meta)?,
        }
        match self.location() {
            Some(place) => write!(f, "{place})"),
            None => f.write_str("no data)"),
        }
    }
}

struct Printer<'a> {
    view: &'a View<'a>,
    precision: Option<usize>,
    /// How many more elements may be printed. This bounds the output for a tensor with many axes too short to elide.
    budget: usize,
    text: String,
}

impl Printer<'_> {
    fn block(&mut self, axis: usize, offset: usize) {
        let (meta, strides) = (self.view.meta(), self.view.strides);
        if meta.numel() == 0 {
            return self.text.push_str("[]");
        }
        let Some(&dim) = meta.dims().get(axis) else {
            return self.element(offset);
        };
        let separator = if axis + 1 == meta.rank() {
            ", ".to_owned()
        } else {
            format!(",\n{:1$}", "", axis + 1)
        };
        let trims = meta.numel() > MOST_ELEMENTS && dim > 2 * END_ITEMS;

        self.text.push('[');
        let mut index = 0;
        while index < dim {
            if index > 0 {
                self.text.push_str(&separator);
            }
            if self.budget == 0 || trims && index == END_ITEMS {
                self.text.push_str("...");
                index = if self.budget == 0 { dim } else { dim - END_ITEMS };
            } else {
                self.block(axis + 1, offset.wrapping_add_signed(index as isize * strides[axis]));
                index += 1;
            }
        }
        self.text.push(']');
    }

    fn element(&mut self, offset: usize) {
        let dtype = self.view.meta().dtype();
        let value = with_element!(dtype, T => bytemuck::cast_slice::<u8, T>(self.view.bytes)[offset].to_scalar());
        // A float narrower than `f64` prints as an `f32`, since as an `f64` its 0.1 would show spurious digits.
        let text = match (value, dtype, self.precision) {
            (Scalar::Float(_) | Scalar::Complex(_), _, Some(digits)) => format!("{value:.digits$}"),
            (Scalar::Float(value), DType::F64, None) => format!("{value:?}"),
            (Scalar::Float(value), _, None) => format!("{:?}", value as f32),
            (_, DType::C64, None) => value.to::<c64>().to_string(),
            _ => value.to_string(),
        };
        self.text.push_str(&text);
        self.budget -= 1;
    }
}
