//! Resolves the name of a type.

use crate::diagnostics::{Checked, Reporter};
use crate::model::{AttrType, Element, TensorType, Type};
use crate::syntax::TypeName;

const fn one(element: Element) -> Type {
    Type::Attr(AttrType::One(element))
}

/// How many of the first types `Scalar(type)` can hold.
const NUMBERS: usize = 5;

const TYPES: [(&str, Type); 12] = [
    ("bool", one(Element::Bool)),
    ("int", one(Element::I32)),
    ("int64_t", one(Element::I64)),
    ("float", one(Element::F32)),
    ("double", one(Element::F64)),
    ("Tensor", Type::Tensor(TensorType { list: false, optional: false })),
    ("str", one(Element::Str)),
    ("Scalar", one(Element::Scalar)),
    ("IntArray", Type::Attr(AttrType::List(Element::I64))),
    ("DataType", Type::Attr(AttrType::DType { unsettable: false })),
    ("DataLayout", Type::Attr(AttrType::Layout { unsettable: false })),
    ("Place", Type::Attr(AttrType::Place { unsettable: false })),
];

/// The type, which is never optional: other keys and the default decide that.
pub(super) fn resolve(name: &TypeName, report: Reporter) -> Checked<Type> {
    let mut ty = report.choose(name.base, "type", &TYPES)?;
    if let Some(inner) = name.inner {
        if ty != one(Element::Scalar) {
            return Err(report.error(inner.span, "only `Scalar` takes a type in parentheses"));
        }
        ty = report.choose(inner, "number type", &TYPES[..NUMBERS])?;
    }
    match ty {
        _ if !name.list => Ok(ty),
        Type::Tensor(tensor) => Ok(Type::Tensor(TensorType { list: true, ..tensor })),
        Type::Attr(AttrType::One(element)) => Ok(Type::Attr(AttrType::List(element))),
        Type::Attr(_) => {
            Err(report.error(name.base.span, format!("there is no list of `{}`", name.base)))
        }
    }
}

pub(super) fn spelling(name: &TypeName) -> String {
    let inner = name.inner.map(|inner| format!("({inner})")).unwrap_or_default();
    format!("{}{inner}{}", name.base, if name.list { "[]" } else { "" })
}
