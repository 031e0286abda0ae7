//! A crate of ops that uses every form of the spec. The tests in `calls` call them, and add kernels to them.

use std::iter::zip;

use opwright::prelude::*;

opwright::include_ops!();

#[kernel(elementwise, dtypes = [i32, floats])]
fn affine<T: Real>(x: T, scale: T, shift: T, negate: bool, limit: i32) -> T {
    let y = x * scale + shift;
    let y = if limit != 0 && 1000 / limit > 0 && y > T::constant(limit) {
        T::constant(limit)
    } else {
        y
    };
    if negate { -y } else { y }
}

#[kernel(elementwise, implements = crate::ops::extra::affine, dtypes = [f32])]
fn negate<T: Number>(x: T) -> T {
    -x
}

#[infer_meta(implements = crate::ops::extra::extra_Same)]
fn same(x: &Meta) -> Result<Meta> {
    Ok(x.clone())
}

#[kernel(elementwise, dtypes = [f16, f32])]
fn order<T>(x: T, y: T) -> (T, T, Mask<T>)
where
    T: Real,
{
    (x.min(y), x.max(y), x > y)
}

#[infer_meta]
fn text_meta(
    r#type: &str,
    r#gen: i32,
    call: i32,
    some: Vec<&str>,
    layout: Layout,
    place: Place,
    item: &[f64],
) -> Result<Meta> {
    let text = format!("{} {} {call} {some:?} {layout} {place} {item:?}", r#type, r#gen);
    Meta::new(&[text.len()], DType::U8)
}

#[kernel]
fn r#fn(
    _in: &Meta,
    text: &str,
    r#gen: i32,
    call: i32,
    some: Vec<&str>,
    layout: Layout,
    place: Place,
    item: &[f64],
    mut out: Out<u8>,
) {
    let text = format!("{text} {} {call} {some:?} {layout} {place} {item:?}", r#gen);
    out.copy_from_slice(text.as_bytes());
}

#[infer_meta]
fn total_meta(x: &Meta) -> Result<Meta> {
    x.with_dims(&[])
}

/// Each element counts by its position, so that a misread order shows.
#[kernel(dtypes = [i32, f32, c64])]
fn total<'a, T: Element>(x: In<'a, T>, mut out: Out<'_, T>) {
    let terms =
        zip(x.iter(), 1i32..).map(|(value, weight)| value.widen() * Number::constant(weight));
    out[0] = T::narrow(terms.fold(Number::constant(0), |sum, term| sum + term));
}

#[infer_meta]
fn which_meta() -> Result<Meta> {
    Meta::new(&[], DType::I32)
}

#[kernel]
fn which(_x: View, _like: &Meta, mut out: Out<i32>) {
    out[0] = 0;
}

#[infer_meta]
fn spread_meta(
    xs: Vec<&Meta>,
    offsets: Option<Vec<&Meta>>,
) -> Result<(Vec<Meta>, Option<Meta>, Meta)> {
    let fits = offsets.iter().all(|offsets| {
        offsets.len() == xs.len() && offsets.iter().all(|offset| offset.rank() == 0)
    });
    ensure!(fits, "offsets", "expected one number for each tensor");
    let number = Meta::new(&[], DType::I64)?;
    Ok((xs.into_iter().cloned().collect(), offsets.map(|_| number.clone()), number))
}

#[kernel(dtypes = [f32, f64])]
fn spread<T: Element>(
    xs: Vec<Strided<T>>,
    offsets: Option<Vec<Strided<T>>>,
    factor: i64,
    ys: Vec<Out<T>>,
    count: Option<Out<i64>>,
    mut scratch: Out<i64>,
) {
    for (index, (x, mut y)) in zip(&xs, ys).enumerate() {
        let offset = offsets.as_ref().map_or(T::default(), |offsets| offsets[index].at(&[]));
        zip(x.iter(), y.iter_mut()).for_each(|(x, y)| {
            *y = T::narrow(x.widen() * Number::constant(factor) + offset.widen())
        });
    }
    if let Some(mut count) = count {
        count[0] = xs.len() as i64;
    }
    scratch[0] = 0;
}

#[infer_meta]
fn flat_meta(x: &Meta) -> Result<Meta> {
    x.with_dims(&[x.numel()])
}

#[kernel]
fn flat(_x: &Meta, _out: Alias) {}

#[infer_meta]
fn tally_meta(x: &Meta, calls: &Meta) -> Result<(Meta, Meta)> {
    Ok((x.clone(), calls.with_dtype(DType::I64)?))
}

#[kernel]
fn tally(x: View, mut out: ViewMut, mut calls_out: InOut<i64>) -> Result<()> {
    calls_out.iter_mut().for_each(|calls| *calls += 1);
    out.copy_from(&x)
}

#[infer_meta]
fn bytes_meta(x: &Meta) -> Result<Meta> {
    x.with_dtype(DType::U8)
}

#[kernel]
fn convert(x: View, mut out: ViewMut) -> Result<()> {
    out.copy_from(&x)
}

#[function]
fn pick_tensors(
    xs: Vec<&Tensor>,
    positions: &[i32],
    argument: &str,
) -> Result<(Vec<Tensor>, Tensor)> {
    let pick = |&position: &i32| xs.get(position as usize).map(|&x| x.clone());
    let picked: Option<Vec<_>> = positions.iter().map(pick).collect();
    let picked = picked
        .filter(|picked| !picked.is_empty())
        .ok_or_else(|| Error::invalid(format!("bad {argument}")))?;
    Ok((picked.clone(), picked[0].clone()))
}

#[kernel(elementwise, dtypes = [floats])]
fn quantize<T: Float>(x: T, step: T) -> T {
    (x / step).floor() * step
}

#[kernel(elementwise, dtypes = [u8, i64, f64])]
fn excess<T: Real>(x: T) -> T {
    (x - 3.0).max(0.0) / 2.0
}
