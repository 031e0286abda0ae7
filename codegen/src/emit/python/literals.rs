//! A spec's constants in Python.

use crate::model::{DType, Layout, Number, Place, Value};

/// Whatever it holds, it stays one string on one line.
pub(super) fn text(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        '\n' => "\\n".to_owned(),
        ' '..='~' => character.to_string(),
        _ => format!("\\U{:08x}", u32::from(character)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

pub(super) fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", join(items, ", "))
}

pub(super) fn join(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(items).join(separator)
}

pub(super) fn boolean(value: bool) -> &'static str {
    if value { "True" } else { "False" }
}

/// A list is a tuple, which no call can change.
pub(super) fn value(constant: &Value) -> String {
    match *constant {
        Value::Unset => "None".into(),
        Value::Bool(it) | Value::Scalar(Number::Bool(it)) => boolean(it).into(),
        Value::I32(it) => it.to_string(),
        Value::I64(it) | Value::Scalar(Number::Int(it)) => it.to_string(),
        Value::F32(it) if it.is_finite() => format!("{it:?}"),
        Value::F32(it) => float(it.into()),
        Value::F64(it) | Value::Scalar(Number::Float(it)) => float(it),
        Value::Str(ref it) => text(it),
        Value::List(ref items) => {
            format!("({})", join(items.iter().map(|it| value(it) + ","), " "))
        }
        Value::DType(dtype) => text(DType::NAMES[dtype as usize].0),
        Value::Layout(layout) => text(if layout == Layout::RowMajor { "NCHW" } else { "NHWC" }),
        Value::Place(Place::Cpu) => text("cpu"),
        Value::Place(Place::Pinned) => text("pinned"),
        Value::Place(Place::Device { ref backend, index }) => text(&format!("{backend}:{index}")),
    }
}

/// Without a call of `float`, which an op of that name would hide.
fn float(number: f64) -> String {
    match number {
        f64::INFINITY => "1e999".into(),
        f64::NEG_INFINITY => "-1e999".into(),
        _ if number.is_nan() => "1e999 - 1e999".into(),
        _ => format!("{number:?}"),
    }
}
