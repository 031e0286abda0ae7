//! Reads one tensor of a sample.

use std::ops::RangeInclusive;

use crate::diagnostics::{Checked, Problem, Reporter, all};
use crate::limits::MAX_SAMPLE_ELEMENTS;
use crate::model::{DType, Kind, Number, SampleData, SampleTensor};
use crate::syntax::{Fields, Name, SAMPLE_TENSOR};
use crate::yaml::{Data, Node};

/// A shape, or a map with `shape` or `values`.
pub(super) fn input(node: &Node, report: Reporter) -> Checked<SampleTensor> {
    if let Data::Map(_) = node.data {
        return described(node, report);
    }
    let (shape, data) = (shape(node, report)?, SampleData::Any);
    Ok(SampleTensor { shape, dtype: None, data, kind: Kind::Dense, lod: Vec::new() })
}

/// A map with `values`.
pub(super) fn expected(node: &Node, report: Reporter) -> Checked<SampleTensor> {
    if let Data::Map(_) = node.data {
        let tensor = described(node, report)?;
        if tensor.kind != Kind::Dense {
            let message =
                "an expected output has no `kind`: give the dense values that it stands for";
            return Err(report.error(node.span, message));
        }
        if let SampleData::Values(_) = tensor.data {
            return Ok(tensor);
        }
    }
    Err(report.error(node.span, "an expected output is written `{values: [...]}`"))
}

fn described(node: &Node, report: Reporter) -> Checked<SampleTensor> {
    let fields = Fields::read(node, &SAMPLE_TENSOR, report)?;
    let dtype = fields.optional("dtype", |node| keyword(node, "dtype", &DType::NAMES, report));
    let kind = fields.optional("kind", |node| keyword(node, "kind", &Kind::NAMES, report));
    let lod = fields.optional("lod", |node| lod(node, report));
    let (shape, data) = match (fields.get("shape")?, fields.get("values")?, fields.get("range")?) {
        (None, None, _) => return Err(fields.missing("`shape` or `values`")),
        (Some(other), Some(_), _) | (_, Some(_), Some(other)) => {
            let message = "a tensor with `values` has no `shape` or `range`";
            return Err(report.error(other.span, message));
        }
        (Some(dims), None, bounds) => {
            let data = bounds.map_or(Ok(SampleData::Any), |bounds| range(bounds, report));
            (shape(dims, report)?, data?)
        }
        (None, Some(values), None) => {
            let (shape, mut numbers) = (shape_of(values), Vec::new());
            flatten(values, &shape, dtype.unwrap_or(None), &mut numbers, report)?;
            (shape, SampleData::Values(numbers))
        }
    };
    let (kind, lod) = (kind?.unwrap_or(Kind::Dense), lod?.unwrap_or_default());
    Ok(SampleTensor { shape, dtype: dtype?, data, kind, lod })
}

fn lod(node: &Node, report: Reporter) -> Checked<Vec<Vec<usize>>> {
    let offset = |node: &Node| match node.data {
        Data::Int(offset) if let Ok(offset) = usize::try_from(offset) => Ok(offset),
        _ => Err(node.expected("an offset, 0 or more", report)),
    };
    let level =
        |node: &Node| all(node.list("a level such as `[0, 2, 5]`", report)?.iter().map(offset));
    all(node.list("a list of levels, such as `[[0, 2, 5]]`", report)?.iter().map(level))
}

/// Text out of a fixed set, each of which is a `noun`.
pub(super) fn keyword<T: Copy>(
    node: &Node,
    noun: &str,
    choices: &[(&str, T)],
    report: Reporter,
) -> Checked<T> {
    let text = &node.text(&format!("the name of a {noun}"), report)?.value;
    report.choose(Name { text, span: node.span }, noun, choices)
}

fn shape(node: &Node, report: Reporter) -> Checked<Vec<usize>> {
    let mut elements = 1_usize;
    let dims = node.list("a shape such as `[2, 3]`", report)?.iter().map(|dim| {
        let Data::Int(size @ 0..) = dim.data else {
            let problem = Problem::new(dim.span, "a dim must be a whole number, 0 or more");
            return Err(report.problem(problem.help("a tensor's elements go under `values`")));
        };
        let size = usize::try_from(size).unwrap_or(usize::MAX);
        elements = elements.saturating_mul(size.max(1));
        if elements > MAX_SAMPLE_ELEMENTS {
            let message =
                format!("a sample's tensor may have at most {MAX_SAMPLE_ELEMENTS} elements");
            return Err(report.error(dim.span, message));
        }
        Ok(size)
    });
    dims.collect()
}

fn range(node: &Node, report: Reporter) -> Checked<SampleData> {
    let bounds = all(node.list("`[low, high]`", report)?.iter().map(|bound| match bound.data {
        Data::Int(it) => Ok(it as f64),
        Data::Float(it) => Ok(it),
        _ => Err(bound.expected("a number", report)),
    }))?;
    match bounds[..] {
        [low, high] if low <= high && (high - low).is_finite() => {
            Ok(SampleData::Range { low, high })
        }
        _ => Err(report.error(node.span, "`range` takes two finite numbers, the lower one first")),
    }
}

/// The shape of nested lists, going by their first items.
fn shape_of(values: &Node) -> Vec<usize> {
    let mut shape = Vec::new();
    let mut first = Some(values);
    while let Some(Node { data: Data::List(items), .. }) = first {
        shape.push(items.len());
        first = items.first();
    }
    shape
}

fn flatten(
    node: &Node,
    shape: &[usize],
    dtype: Option<DType>,
    numbers: &mut Vec<Number>,
    report: Reporter,
) -> Checked<()> {
    match (&node.data, shape.split_first()) {
        (Data::List(items), Some((&len, rest))) if items.len() == len => {
            items.iter().try_for_each(|item| flatten(item, rest, dtype, numbers, report))
        }
        (Data::List(_), _) | (_, Some(_)) => Err(report
            .error(node.span, "`values` is ragged: this differs in shape from the first item")),
        (_, None) => number(node, dtype, report).map(|number| numbers.push(number)),
    }
}

fn number(node: &Node, dtype: Option<DType>, report: Reporter) -> Checked<Number> {
    let whole_numbers = dtype.and_then(whole_numbers);
    let number = match node.data {
        Data::Bool(it) => Some(Number::Bool(it)),
        Data::Int(it) => (i64::try_from(it).ok())
            .filter(|it| whole_numbers.is_none_or(|range| range.contains(it)))
            .map(Number::Int),
        Data::Float(it) => whole_numbers.is_none().then_some(Number::Float(it)),
        _ => return Err(node.expected("a number", report)),
    };
    number.ok_or_else(|| report.error(node.span, "the tensor's dtype cannot hold this value"))
}

/// The values of a dtype that holds only whole numbers.
fn whole_numbers(dtype: DType) -> Option<RangeInclusive<i64>> {
    match dtype {
        DType::Bool => Some(0..=1),
        DType::U8 => Some(0..=u8::MAX.into()),
        DType::I8 => Some(i8::MIN.into()..=i8::MAX.into()),
        DType::I16 => Some(i16::MIN.into()..=i16::MAX.into()),
        DType::I32 => Some(i32::MIN.into()..=i32::MAX.into()),
        DType::I64 => Some(i64::MIN..=i64::MAX),
        DType::F16 | DType::BF16 | DType::F32 | DType::F64 | DType::C64 | DType::C128 => None,
    }
}
