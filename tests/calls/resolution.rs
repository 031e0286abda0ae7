//! A call is resolved once for its signature, and what was kept for one call never misleads another.

use std::cell::Cell;
use std::sync::Arc;

use opwright::distributed::{self, Collective, Communicator, Group, Pending};
use opwright::prelude::*;
use opwright::sim::Sim;
use opwright::{Lod, Policy, graph, ops as standard, profile};
use proptest::prelude::*;
use support::{assert_holds, assert_refused, counting, numbers};

opwright::include_ops!("counted");

thread_local! {
    static RULE_CALLS: Cell<usize> = const { Cell::new(0) };
}

#[infer_meta(implements = crate::resolution::ops::repeat_rows_meta)]
fn repeat_rows_meta(x: &Meta, times: i32) -> Result<Meta> {
    RULE_CALLS.set(RULE_CALLS.get() + 1);
    x.with_dim(0, x.dims()[0] * times as usize)
}

#[kernel(implements = crate::resolution::ops::repeat_rows, dtypes = [f32, f64])]
fn repeat_rows<T: FloatElement>(x: In<T>, _times: i32, mut out: Out<T>) {
    out.chunks_mut(x.len()).for_each(|part| part.copy_from_slice(&x));
}

#[infer_meta(implements = crate::resolution::ops::copies_meta)]
fn copies_meta(x: &Meta, count: i32) -> Result<Vec<Meta>> {
    RULE_CALLS.set(RULE_CALLS.get() + 1);
    Ok(vec![x.clone(); count as usize])
}

#[kernel(implements = crate::resolution::ops::copies, dtypes = [f32])]
fn copies<T: FloatElement>(x: In<T>, out: Vec<Out<T>>) {
    out.into_iter().for_each(|mut copy| copy.copy_from_slice(&x));
}

#[infer_meta(implements = crate::resolution::ops::times_ranks_meta)]
fn times_ranks_meta(x: &Meta) -> Result<Meta> {
    x.with_dims(&[distributed::ranks()])
}

#[kernel(implements = crate::resolution::ops::times_ranks, dtypes = [f32])]
fn times_ranks<T: FloatElement>(x: In<T>, mut out: Out<T>) {
    out.fill(x[0]);
}

fn resolutions<R>(body: impl FnOnce() -> Result<R>) -> usize {
    let before = RULE_CALLS.get();
    body().unwrap();
    RULE_CALLS.get() - before
}

#[test]
fn a_signature_is_resolved_once_for_eager_calls_and_captures() -> Result<()> {
    let (x, rows) = (counting(&[2, 2]), counting(&[4, 2]));
    assert_eq!(resolutions(|| ops::repeat_rows(&x)), 1);
    assert_eq!(resolutions(|| ops::repeat_rows(&rows.slice(1, 3)?)), 0, "other memory");
    assert_eq!(resolutions(|| profile::record(|| ops::repeat_rows(&x)).0), 0, "in a profile");

    let mut with_lod = x.clone();
    with_lod.set_lod(Lod::new(vec![vec![0, 2]])?)?;
    let others: [(&str, &dyn Fn() -> Result<Tensor>); _] = [
        ("dims", &|| ops::repeat_rows(&rows)),
        ("strides", &|| ops::repeat_rows(&x.t()?)),
        ("dtype", &|| ops::repeat_rows(&x.to_dtype(DType::F64)?)),
        ("place", &|| ops::repeat_rows(&x.to(Place::Pinned)?)),
        ("LoD", &|| ops::repeat_rows(&with_lod)),
        ("attribute", &|| ops::repeat_rows::with().times(2).call(&x)),
        ("policy", &|| Policy::STRICT.scope(|| ops::repeat_rows(&x))),
    ];
    for (what, call) in others {
        assert_eq!([resolutions(call), resolutions(call)], [1, 0], "another {what}");
    }

    let thrice = graph::compile(|x| ops::repeat_rows(&ops::repeat_rows(&ops::repeat_rows(x)?)?));
    assert_eq!([resolutions(|| thrice.run(&x)), resolutions(|| thrice.run(&x))], [1, 0]);
    Ok(())
}

#[test]
fn the_cache_is_bounded() -> Result<()> {
    const SHAPES: usize = 20_000;
    let long = counting(&[SHAPES]);
    let each = || (1..=SHAPES).try_for_each(|len| ops::repeat_rows(&long.slice(0, len)?).map(drop));
    assert_eq!(resolutions(each), SHAPES);
    let kept = SHAPES - resolutions(each);
    assert!(kept <= 2048, "{kept} were kept");

    // Nor does it keep an entry that is itself large.
    let twice = |count| resolutions(|| ops::copies(&long, count).and(ops::copies(&long, count)));
    assert_eq!([twice(31), twice(32)], [1, 2]);
    Ok(())
}

#[test]
fn a_few_hundred_signatures_in_turn_nearly_all_stay() -> Result<()> {
    let shapes = (1..=16).flat_map(|rows| (1..=16).map(move |columns| [rows, 8 * columns]));
    let inputs: Vec<_> = shapes.map(|dims| counting(&dims)).collect();
    let each = || inputs.iter().try_for_each(|x| ops::repeat_rows(x).map(drop));
    assert_eq!(resolutions(each), inputs.len());
    assert!(resolutions(each) <= 12);
    Ok(())
}

#[test]
fn a_warm_call_still_checks_its_tensors() -> Result<()> {
    let (x, frozen, mut short) = (counting(&[4]), counting(&[4]), counting(&[2]));
    frozen.holder().unwrap().make_read_only();
    short.resize(&[4])?;
    let escaped = graph::dry_run(&[x.meta().clone()], |inputs| {
        standard::add(&x, &inputs[0]).map(|_| inputs[0].clone())
    })?;
    standard::add(&x, &counting(&[4]))?;
    standard::add_(&counting(&[4]), &x)?;

    assert_refused(standard::add(&x, &short), &["add", "`y`", "overruns its holder"]);
    assert_refused(standard::add(&x, &escaped), &["add", "`y`", "no data outside that capture"]);
    assert_refused(standard::add_(&short, &x), &["add", "`x`", "overruns its holder"]);
    assert_refused(standard::add_(&frozen, &x), &["add", "`x`", "read-only"]);
    assert_holds(&frozen, &[0.0, 1.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn a_warm_call_reports_its_conversions_and_follows_what_the_device_runs() -> Result<()> {
    let sim = Sim::fresh()?;
    let x = counting(&[2, 3]).to(sim.place())?.t()?;
    for lacking in [&[][..], &["repeat_rows"], &[]] {
        sim.set_lacking(lacking);
        let (results, profile) = profile::record(|| [0; 2].map(|_| ops::repeat_rows(&x)));
        assert_eq!(profile.fallbacks().len(), 2 * lacking.len());
        assert_eq!(profile.conversions().iter().filter(|it| !it.is_output).count(), 2);
        results.into_iter().for_each(|y| assert_holds(&y.unwrap(), &[0., 3., 1., 4., 2., 5.]));
    }
    Ok(())
}

#[test]
fn a_shape_rule_may_ask_for_the_number_of_ranks() -> Result<()> {
    struct Three;

    impl Communicator for Three {
        fn rank(&self) -> usize {
            0
        }

        fn ranks(&self) -> usize {
            3
        }

        fn start(&self, _: Collective, _: &Group, _: Tensor) -> Result<Pending> {
            Err(Error::unsupported("the test makes no collective"))
        }
    }

    let len = || ops::times_ranks(&counting(&[1])).unwrap().numel();
    assert_eq!([len(), distributed::with_communicator(Arc::new(Three), len), len()], [1, 3, 1]);
    Ok(())
}

/// Four elements of one of two holders: its number, their start and their step.
fn four_elements() -> impl Strategy<Value = (usize, usize, isize)> {
    (0..2usize, 0..3usize, prop_oneof![Just(1), Just(-1), Just(2)])
}

proptest! {
    #![proptest_config(support::seeded(32, 13))]

    /// The calls have only a few metas between them, but share memory in every way.
    #[test]
    fn in_place_calls_of_one_shape_each_heed_their_own_overlaps(
        calls in prop::collection::vec([four_elements(), four_elements()], 1..12),
    ) {
        let holders = [counting(&[12]), counting(&[12])];
        let mut expected = holders.each_ref().map(numbers);
        let view = |(holder, start, step): (usize, usize, isize)| {
            holders[holder].slice_axis(0, start..start + 4 * step.unsigned_abs(), step).unwrap()
        };
        let indices = |(_, start, step): (usize, usize, isize)| {
            [0, 1, 2, 3].map(|at| if step < 0 { start + 3 - at } else { start + at * step as usize })
        };
        for [target, term] in calls {
            standard::add_(&view(target), &view(term)).unwrap();
            let terms = indices(term).map(|at| expected[term.0][at]);
            indices(target).iter().zip(terms).for_each(|(&at, it)| expected[target.0][at] += it);
            prop_assert_eq!(&holders.each_ref().map(numbers), &expected);
        }
    }
}
