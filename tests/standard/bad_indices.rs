//! What an op leaves behind when an index is out of range. On a device, later kernels run on that
//! before anyone has seen the error, so it reaches weights and caches.

use opwright::prelude::*;
use opwright::{autograd, device, graph, ops};

use crate::failures::{after_any_failure, after_failure};
use support::*;

type Call = fn(&Tensor, &Tensor) -> Result<Tensor>;

/// Frees blocks that are full of NaN, for the next outputs to get.
fn dirty_the_cache(place: Place, len: usize) -> Result<()> {
    let block = |_| ops::full::with().place(place).call(&[len as i64], f32::NAN);
    (0..16).map(block).collect::<Result<Vec<_>>>().map(drop)
}

#[test]
fn a_bad_index_reads_zeros() -> Result<()> {
    let calls: [(&str, Call); 3] = [
        ("index_select", |x, index| ops::index_select(x, index)),
        ("embedding", |x, index| ops::embedding(index, x)),
        ("gather", |x, index| ops::gather(x, &index.unsqueeze(1)?.expand(&[3, 2])?)),
    ];
    for place in device::present() {
        let x = tensor(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2]).to(place)?;
        for ((name, call), bad) in calls.into_iter().flat_map(|it| [(it, 2), (it, -1i64)]) {
            let index = vector(&[1, bad, 0]).to(place)?;
            let cache = Tensor::ones(&[3, 2], DType::F32)?.to(place)?;
            dirty_the_cache(place, 6)?;
            ops::add_(&cache, &call(&x, &index)?)?;
            let cause = format!("index {bad} is out of range for axis 0 of size 2");
            let found = after_failure(&cache, &[name, &cause]);
            assert_eq!(found, [4.0, 5.0, 1.0, 1.0, 2.0, 3.0], "{name} on {place}");
        }
    }
    Ok(())
}

#[test]
fn a_bad_index_writes_nothing() -> Result<()> {
    let calls: [(&str, Call); 3] = [
        ("index_copy_", |x, index| ops::index_copy_(x, index, &(x + 9.0)?)),
        ("index_add", |x, index| ops::index_add_(x, index, &(x + 9.0)?)),
        ("scatter_add", |x, index| {
            ops::scatter_add_(x, &index.unsqueeze(1)?.expand(&[2, 2])?, &(x + 9.0)?)
        }),
    ];
    for place in device::present().into_iter().chain([Place::Cpu]) {
        // On the CPU the call fails as a whole, so a good index writes nothing either.
        let index = vector(&[if place == Place::Cpu { 0 } else { -1 }, 2i64]).to(place)?;
        for (name, call) in calls {
            // A transposed target is updated through a copy.
            for is_transposed in [false, true] {
                let memory = counting(&[2, 2]).to(place)?;
                let target = if is_transposed { memory.t()? } else { memory.clone() };
                dirty_the_cache(place, 4)?;
                let read = call(&target, &index).and_then(|_| memory.to_vec::<f32>());
                assert_refused(read, &[name, "is out of range for axis 0 of size 2"]);
                assert_eq!(memory.to_vec::<f32>()?, [0.0, 1.0, 2.0, 3.0], "{name} on {place}");
            }
        }
    }
    Ok(())
}

#[test]
fn a_training_step_with_a_bad_id_or_label_leaves_finite_weights() -> Result<()> {
    for place in device::present() {
        for (ids, labels) in [([0i64, 7], [1i64, 2]), ([0, 3], [1, 7])] {
            for is_compiled in [false, true] {
                let weights = [counting(&[4, 2]).to(place)?, counting(&[3, 2]).to(place)?];
                let step = |[ids, labels]: &[Tensor; 2]| {
                    let (loss, gradients) = autograd::gradients(&weights, || {
                        let rows = ops::embedding(ids, &weights[0])?;
                        ops::cross_entropy(&ops::linear(&rows, &weights[1], None)?, labels)
                    })?;
                    ops::sgd_(&weights[0], &gradients[0], 0.5)?;
                    ops::sgd_(&weights[1], &gradients[1], 0.5)?;
                    Ok(loss)
                };
                let batch = [vector(&ids).to(place)?, vector(&labels).to(place)?];
                dirty_the_cache(place, 4)?;
                if is_compiled { graph::compile(step).run(&batch) } else { step(&batch) }?;

                let table = after_failure(&weights[0], &["index 7 is out of range"]);
                let found = [table, after_any_failure(&weights[1])].concat();
                assert!(found.iter().all(|it| it.is_finite()), "{found:?} on {place}");
            }
        }
    }
    Ok(())
}
