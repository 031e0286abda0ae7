//! Makes samples for an op that has `shapes`, and none of its own.

use super::header::Header;
use crate::model::{BinaryOp, Dim, Kind, Sample, SampleData, SampleTensor, Shapes, Value};

/// The leading dims of each sample, the size of its first named dim, and whether it has the optional inputs. The sizes
/// have many divisors, so that a dim such as `width / 4` is whole. A later name is a little larger, so that a kernel
/// which confuses two of them fails.
const SIZES: [(&[usize], i64, bool); 3] = [(&[2, 3], 12, true), (&[], 24, false), (&[2], 60, true)];

/// A larger tensor would make the test of its gradient slow.
const MOST_ELEMENTS: usize = 1 << 12;

/// There are none if an attribute has no default, since nothing says which values it may have.
pub(super) fn make(op: &Header, shapes: &Shapes) -> Vec<Sample> {
    let sample = |&(leading, first, has_optional): &(&[usize], i64, bool)| {
        let attrs = op.attrs.iter().map(|attr| attr.default.clone()).collect::<Option<Vec<_>>>()?;
        let inputs = std::iter::zip(&op.inputs, &shapes.inputs).map(|(input, shape)| {
            if input.ty.optional && (!has_optional || shape.is_none()) {
                return Some(None);
            }
            let shape = shape.as_ref()?;
            let mut dims = if shape.has_leading { leading.to_vec() } else { Vec::new() };
            for dim in &shape.dims {
                dims.push(size(dim, first, &attrs)?.try_into().ok()?);
            }
            dims.iter().try_fold(1, |all: usize, &dim| {
                all.checked_mul(dim).filter(|&it| it <= MOST_ELEMENTS)
            })?;
            let (data, kind, lod) = (SampleData::Any, Kind::Dense, Vec::new());
            Some(Some(vec![SampleTensor { shape: dims, dtype: None, data, kind, lod }]))
        });
        let inputs = inputs.collect::<Option<_>>()?;
        Some(Sample { inputs, attrs, outputs: vec![None; op.outputs.len()] })
    };
    SIZES.iter().filter_map(sample).collect()
}

fn size(dim: &Dim, first: i64, attrs: &[Value]) -> Option<i64> {
    match dim {
        Dim::Name(name) => Some(first + 12 * *name as i64),
        Dim::Number(size) => Some(*size),
        Dim::Attr(id) => match attrs[id.0] {
            Value::I32(size) => Some(size.into()),
            Value::I64(size) => Some(size),
            _ => None,
        },
        Dim::Arithmetic(operator, operands) => {
            let (a, b) = (size(&operands[0], first, attrs)?, size(&operands[1], first, attrs)?);
            match operator {
                BinaryOp::Add => a.checked_add(b),
                BinaryOp::Sub => a.checked_sub(b),
                BinaryOp::Mul => a.checked_mul(b),
                _ => a.checked_div(b).filter(|quotient| quotient * b == a),
            }
        }
    }
}
