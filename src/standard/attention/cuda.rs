//! `attention` and its gradients on a GPU.
//!
//! An output lies as the input of its shape does. So heads that were split off a projection join again with no copy.

use opwright::cuda::{Attention, Cuda};
use opwright::prelude::*;

use super::Shape;

#[kernel(place = cuda, tier = vendor, dtypes = [floats])]
fn attention<T: FloatElement>(
    launch: Launch<Cuda>,
    q: OnDevice<Strided<T>>,
    k: OnDevice<Strided<T>>,
    v: OnDevice<Strided<T>>,
    mask: Option<OnDevice<View>>,
    causal: bool,
    scale: f64,
    out: OnDevice<ViewMut>,
    logsumexp: OnDevice<Out<T::Compute>>,
) -> Result<()> {
    let (mask, scale) = (mask.as_deref(), Shape::new(q.dims(), k.dims(), v.dims())?.scale(scale));
    launch.attend(Attention {
        q: &q,
        k: &k,
        v: &v,
        mask,
        causal,
        scale,
        out: &out,
        logsumexp: &logsumexp,
    })
}

#[kernel(place = cuda, tier = vendor, dtypes = [floats])]
fn attention_qkv_grad<T: FloatElement>(
    launch: Launch<Cuda>,
    q: OnDevice<Strided<T>>,
    k: OnDevice<Strided<T>>,
    v: OnDevice<Strided<T>>,
    mask: Option<OnDevice<View>>,
    out: OnDevice<Strided<T>>,
    logsumexp: OnDevice<In<T::Compute>>,
    out_grad: OnDevice<Strided<T>>,
    causal: bool,
    scale: f64,
    q_grad: OnDevice<ViewMut>,
    k_grad: OnDevice<ViewMut>,
    v_grad: OnDevice<ViewMut>,
) -> Result<()> {
    let (mask, scale) = (mask.as_deref(), Shape::new(q.dims(), k.dims(), v.dims())?.scale(scale));
    let attention =
        Attention { q: &*q, k: &k, v: &v, mask, causal, scale, out: &out, logsumexp: &logsumexp };
    launch.attention_grad(attention, &out_grad, [&q_grad, &k_grad, &v_grad])
}
