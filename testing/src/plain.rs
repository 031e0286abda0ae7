//! The body of a row kernel, run plainly: one step at a time over one row, in `f64`, with the standard library's maths.
//!
//! A generated kernel cannot be its own reference. This shares only the traced steps with it.

use std::iter::zip;
use std::ptr;
use std::rc::Rc;

use opwright_runtime::dispatch::{Call, Op, TracedRows};
use opwright_runtime::intercept::{self, Interceptor, NextCall};
use opwright_runtime::kernel::erased::{Group, Groups, Port};
use opwright_runtime::math::{Float, Formula, Function, Operation, Reducer, Role};
use opwright_runtime::{DType, Error, Family, Meta, Result, Tensor};

/// Runs `body`, in which the calls of `op` that choose a row kernel are computed plainly.
pub(crate) fn plainly<R>(op: &'static Op, body: impl FnOnce() -> R) -> R {
    intercept::scope(Rc::new(Plainly(op)), body)
}

struct Plainly(&'static Op);

impl Interceptor for Plainly {
    fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> Result<Groups<Tensor>> {
        let is_plain = ptr::eq(call.op(), self.0);
        let Some(traced) = is_plain.then(|| call.traced_rows()).transpose()?.flatten() else {
            return next(call);
        };
        let metas = call.output_metas()?;
        let metas: Vec<_> = metas.iter().flat_map(Group::items).collect();
        Ok(run(&traced, &metas)?.into_iter().map(Group::One).collect())
    }
}

fn run(traced: &TracedRows, metas: &[&Meta]) -> Result<Vec<Tensor>> {
    let TracedRows { formula, inputs, outputs, dims, axes } = traced;
    let kept = (0..dims.len()).filter(|axis| !axes.contains(axis));
    let order: Vec<_> = kept.chain(axes.iter().copied()).collect();
    let sorted: Vec<_> = order.iter().map(|&axis| dims[axis]).collect();
    let (leading, along) = sorted.split_at(dims.len() - axes.len());
    let (rows, width) = (leading.iter().product::<usize>(), along.iter().product::<usize>());

    let len = |role: Role| if role == Role::Row { 1 } else { width };

    // Each part of each input becomes a table, with a value for every element of a row or else for the row.
    let mut tables = Vec::new();
    for (Port { role, parts }, tensor) in inputs {
        for part in 0..*parts {
            let part =
                if *parts > 1 { tensor.narrow(-1, part * width, width)? } else { tensor.clone() };
            let spread = match role {
                Role::Element => part.expand(dims)?.permute(&order)?,
                Role::Column => part.expand(&sorted)?,
                Role::Row => part.expand(leading)?,
            };
            tables.push((spread.to_dtype(DType::F64)?.to_vec::<f64>()?, len(*role)));
        }
    }

    let mut results = vec![Vec::new(); outputs.len()];
    for row in 0..rows {
        let values = evaluate(formula, width, |input| {
            let (table, len) = &tables[input];
            &table[row * len..][..*len]
        })?;
        let mut steps = formula.outputs.iter();
        for (port, result) in zip(outputs, &mut results) {
            let len = len(port.role);
            steps.by_ref().take(port.parts).for_each(|&step| result.extend(&values[step][..len]));
        }
    }
    let back: Vec<_> =
        (0..dims.len()).flat_map(|axis| order.iter().position(|&it| it == axis)).collect();
    let tensor = |((port, result), meta): ((&Port, Vec<f64>), &&Meta)| {
        let mut tensor = match *port == Port::ELEMENT {
            true => Tensor::from_vec(result, &sorted)?.permute(&back)?,
            false => Tensor::from_vec(result, meta.dims())?,
        }
        .to_dtype(meta.dtype())?;
        tensor.set_lod(meta.lod().clone()).map(|()| tensor)
    };
    zip(zip(outputs, results), metas).map(tensor).collect()
}

/// The values of each step for the elements of one row. An empty row still has room for its own results.
fn evaluate<'a>(
    formula: &Formula,
    width: usize,
    input: impl Fn(usize) -> &'a [f64],
) -> Result<Vec<Vec<f64>>> {
    let mut values: Vec<Vec<f64>> = Vec::new();
    for step in &formula.steps {
        let is_whole = step.dtype.family() < Family::Float;
        let value = |at: usize| match step.operation {
            Operation::Input(index) => Ok(input(index).get(at).copied().unwrap_or_default()),
            Operation::Constant(index) => Ok(formula.constants[index].0.to()),
            Operation::Literal(is_one) => Ok(f64::from(is_one)),
            Operation::Index => Ok(at as f64),
            Operation::Len => Ok(width as f64),
            Operation::Cast(_, value) => Ok(values[value][at]),
            Operation::Position(position) => match values[position][at] {
                position if (0.0..width as f64).contains(&position) => Ok(position),
                position => Err(Error::invalid(format!("index {position} is out of range"))),
            },
            Operation::Apply(function, steps) => {
                Ok(apply(function, steps.map(|step| values[step][at]), step.dtype))
            }
            Operation::Reduce(reducer, terms) => Ok(reduce(reducer, &values[terms][..width])),
            Operation::Total(_) => Err(Error::unsupported("only a gradient sums over the rows")),
        };
        let value = |at: usize| value(at).map(|it: f64| if is_whole { it.trunc() } else { it });
        values.push(match step.varies {
            true => (0..width.max(1)).map(value).collect::<Result<_>>()?,
            false => vec![value(0)?; width.max(1)],
        });
    }
    Ok(values)
}

fn reduce(reducer: Reducer, terms: &[f64]) -> f64 {
    let terms = terms.iter().copied();
    match reducer {
        Reducer::Sum => terms.sum::<f64>() + 0.0,
        Reducer::Max => terms.fold(f64::NEG_INFINITY, larger),
        Reducer::Min => -terms.map(|term| -term).fold(f64::NEG_INFINITY, larger),
    }
}

fn larger(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { a.max(b) }
}

fn apply(function: Function, [a, b, c]: [f64; 3], dtype: DType) -> f64 {
    use Function::*;
    let (left, right, count) = (a as i64, b as i64, u32::try_from(b as i64).unwrap_or(u32::MAX));
    match function {
        Div | Rem if dtype.family() == Family::Integer && b == 0.0 => 0.0,
        Times if a == 0.0 || b == 0.0 => 0.0,
        Not if dtype == DType::Bool => f64::from(a == 0.0),
        Not => !left as f64,
        BitAnd => (left & right) as f64,
        BitOr => (left | right) as f64,
        BitXor => (left ^ right) as f64,
        Shl => left.unbounded_shl(count) as f64,
        Shr => left.unbounded_shr(count) as f64,
        Select => [c, b][usize::from(a != 0.0)],
        Equals => f64::from(a == b),
        Less => f64::from(a < b),
        LessEqual => f64::from(a <= b),
        Detach => a,
        Neg => -a,
        Add => a + b,
        Sub => a - b,
        Mul | Times => a * b,
        Div => a / b,
        Rem => a % b,
        MulAdd => a.mul_add(b, c),
        Max => larger(a, b),
        Min => -larger(-a, -b),
        Clamp => -larger(-larger(a, b), -c),
        Pow => a.powf(b),
        Hypot => a.hypot(b),
        Atan2 => a.atan2(b),
        Copysign => a.copysign(b),
        Abs => a.abs(),
        Sqrt => a.sqrt(),
        Cbrt => a.cbrt(),
        Erf => Float::erf(a),
        Exp => a.exp(),
        Exp2 => a.exp2(),
        ExpM1 => a.exp_m1(),
        Ln => a.ln(),
        Ln1p => a.ln_1p(),
        Log2 => a.log2(),
        Log10 => a.log10(),
        Sin => a.sin(),
        Cos => a.cos(),
        Tan => a.tan(),
        Asin => a.asin(),
        Acos => a.acos(),
        Atan => a.atan(),
        Sinh => a.sinh(),
        Cosh => a.cosh(),
        Tanh => a.tanh(),
        Asinh => a.asinh(),
        Acosh => a.acosh(),
        Atanh => a.atanh(),
        Floor => a.floor(),
        Ceil => a.ceil(),
        Round => a.round(),
        RoundTiesEven => a.round_ties_even(),
        Trunc => a.trunc(),
    }
}
