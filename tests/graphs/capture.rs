//! What a function may do while it is captured, and what it is told otherwise.

use std::sync::Mutex;

use opwright::distributed::all_reduce;
use opwright::graph::{self, Named, Replicas};
use opwright::prelude::*;
use opwright::{ops, random};
use support::*;

fn compiled(function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync) -> Result<Tensor> {
    graph::compile(function).run(&counting(&[2]))
}

#[test]
fn reading_a_value_is_an_error_and_printing_says_why() {
    let weight = counting(&[]);
    let read = compiled(|x| x.to_vec::<f32>().map(|_| x.clone()));
    assert_refused(read, &["to_vec", "while a graph is captured", "graph::cond"]);
    let scaled = compiled(|x| x * f64::from(weight.to_scalar::<f32>()?));
    assert_refused(scaled, &["to_scalar", "while a graph is captured"]);
    let printed = compiled(|x| Err(Error::invalid(x.to_string())));
    assert_refused(printed, &["no value can be read", "float32 [2]"]);
    assert_holds(&(&weight + 1).unwrap(), &[1.0]);
}

#[test]
fn an_op_whose_size_depends_on_the_data_is_refused_by_name() -> Result<()> {
    assert_refused(compiled(ops::nonzero), &["nonzero", "cannot capture", "depends on the data"]);
    assert_refused(compiled(ops::to_sparse_coo), &["to_sparse_coo", "sparse"]);
    let sparse = ops::to_sparse_csr(&counting(&[2, 2]))?;
    assert_refused(graph::compile(ops::to_dense).run(&sparse), &["input 0", "dense"]);
    assert_holds(&compiled(|x| ops::matmul(&sparse, &x.unsqueeze(1)?))?, &[1.0, 3.0]);
    Ok(())
}

#[test]
fn state_that_the_function_replaces_is_an_error_at_the_first_run() {
    let updates: [fn(&Tensor, &Tensor) -> Result<Tensor>; 4] = [
        |state, x| state + x,
        |_, x| Ok(x.clone()),
        |state, x| (state + x)?.flip(0),
        |state, x| graph::cond(&Tensor::scalar(true)?, || state + x, || state - x),
    ];
    for update in updates {
        let state = Mutex::new(vector(&[1f32, 2.0]));
        let step = |x: &Tensor| {
            let mut state = state.lock().unwrap();
            *state = update(&state, x)?;
            ops::sum(&state)
        };
        assert_refused(compiled(step), &["a tensor of the capture outlived it", "copy_from"]);
    }
}

#[test]
fn a_tensor_that_leaves_its_capture_or_its_branch_is_an_error() -> Result<()> {
    let kept = Mutex::new(None);
    let keep = |x: &Tensor| ops::neg(x).inspect(|it| *kept.lock().unwrap() = Some(it.clone()));
    let stray = || kept.lock().unwrap().clone().unwrap();
    assert_refused(compiled(keep), &["a tensor of the capture outlived it", "float32 [2]"]);
    assert_refused(ops::relu(&stray()), &["relu", "no data outside that capture"]);
    assert_refused(compiled(|x| x + stray()), &["add", "no data outside that capture"]);
    let escaped =
        compiled(|x| graph::cond(&Tensor::scalar(true)?, || keep(x), || keep(x))? + stray());
    assert_refused(escaped, &["inside a branch"]);
    Ok(())
}

#[test]
fn a_tensor_that_the_function_makes_starts_afresh_in_each_run() -> Result<()> {
    let model = graph::compile(|x: &Tensor| {
        let total = Tensor::ones(&[3], DType::F32)?;
        ops::add_(&total.narrow(0, 1, 2)?, x).map(|_| total)
    });
    (0..2).try_for_each(|_| {
        model.run(&counting(&[2])).map(|total| assert_holds(&total, &[1.0, 1.0, 2.0]))
    })?;

    let state = Mutex::new(None);
    let accumulate =
        |x: &Tensor| ops::add_(state.lock().unwrap().get_or_insert_with(|| counting(&[2])), x);
    assert_refused(compiled(accumulate), &["before the first run"]);
    Ok(())
}

#[test]
fn inputs_may_overlap_unless_one_is_written() -> Result<()> {
    let (x, update) = (counting(&[4]), graph::compile(|[a, b]: &[Tensor; 2]| ops::add_(a, b)));
    let squares = graph::compile(|[a, b]: &[Tensor; 2]| a * b).run(&[x.clone(), x.clone()])?;
    assert_holds(&squares, &[0.0, 1.0, 4.0, 9.0]);
    assert_refused(update.run(&[x.slice(0, 2)?, x.slice(1, 3)?]), &["input 1 overlaps input 0"]);
    let overlapping = graph::compile(|a| ops::add_(&x, a)).run(&x);
    assert_refused(overlapping, &["input 0 overlaps a tensor that the function has captured"]);
    update.run(&[x.slice(0, 2)?, x.slice(2, 4)?])?;
    x.holder().unwrap().make_read_only();
    assert_refused(update.run(&[x.slice(0, 2)?, x.slice(2, 4)?]), &["input 0", "read-only"]);
    assert_holds(&x, &[2.0, 4.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn branches_and_loops_must_keep_their_forms() -> Result<()> {
    let holds = Tensor::scalar(true)?;
    let mismatch = |x: &Tensor| graph::cond(&holds, || Ok(x.clone()), || ops::sum(x));
    let parts = ["cond", "`otherwise`", "float32 [] on cpu", "float32 [2]"];
    assert_refused(compiled(mismatch), &parts);
    assert_holds(&compiled(|x| mismatch(x).or_else(|_| ops::neg(x)))?, &[0.0, -1.0]);
    let grows = |x: &Tensor| graph::while_loop(x, |_| Ok(holds.clone()), |x| ops::concat(&[x, x]));
    let on_floats = |x: &Tensor| graph::cond(x, || Ok(x.clone()), || Ok(x.clone()));
    for run in [
        |f: &(dyn Fn(&Tensor) -> Result<Tensor> + Sync)| f(&counting(&[2])),
        |f: &(dyn Fn(&Tensor) -> Result<Tensor> + Sync)| compiled(f),
    ] {
        assert_refused(run(&grows), &["while_loop", "`body`", "[4]", "[2]"]);
        assert_refused(run(&on_floats), &["`condition`", "one bool"]);
    }
    Ok(())
}

#[test]
fn a_loop_may_swap_what_it_carries() -> Result<()> {
    let fibonacci = |limit: &Tensor| {
        graph::while_loop(
            &[Tensor::scalar(0)?, Tensor::scalar(1)?],
            |[_, b]| ops::less_than(b, limit),
            |[a, b]| Ok([b.clone(), (a + b)?]),
        )
    };
    let limit = Tensor::scalar(50)?;
    for pair in [fibonacci(&limit)?, graph::compile(fibonacci).run(&limit)?] {
        assert_eq!(pair.each_ref().map(numbers), [[34.0], [55.0]]);
    }
    Ok(())
}

#[test]
fn a_compiled_function_becomes_a_part_of_another() -> Result<()> {
    let inner = graph::compile(ops::neg);
    assert_holds(&compiled(|x| inner.run(x)? + 3)?, &[3.0, 2.0]);
    assert_eq!(inner.compilations(), 0);
    Ok(())
}

#[test]
fn ranks_that_disagree_get_an_error_and_do_not_hang() -> Result<()> {
    let run = |function: fn(usize, &Tensor) -> Result<Tensor>| {
        Replicas::new(&[Place::Cpu; 3], |replica, x| {
            Ok(Named::new().with("y", function(replica.rank, x)?))
        })?
        .run(&[(); 3].map(|()| counting(&[3])))
    };
    let one_abstains = run(|rank, x| if rank == 1 { ops::neg(x) } else { all_reduce(x) });
    assert_refused(one_abstains, &["all_reduce", "rank 1 has ended"]);
    let lengths_differ = run(|rank, x| all_reduce(&x.slice(0, 1 + rank / 2)?));
    assert_refused(lengths_differ, &["all_reduce", "rank 2 has float32 [2]"]);
    assert_refused(run(|rank, x| all_reduce(&x.slice(0, 3 + rank / 2)?)), &["slice", "4 indices"]);
    assert_refused(Replicas::new(&[], |_, _: &Tensor| Ok(Named::new())), &["`places`"]);
    Ok(())
}

#[test]
fn a_seed_that_the_function_sets_holds_in_every_run() -> Result<()> {
    let noisy = |x: &Tensor| x + ops::uniform(&[2])?;
    let function = |x: &Tensor| noisy(&random::with_seed(7, || noisy(&noisy(x)?))?);
    let (model, x) = (graph::compile(function), counting(&[2]));
    for seed in [1, 2] {
        let expected = random::with_seed(seed, || function(&x))?;
        assert_holds(&random::with_seed(seed, || model.run(&x))?, &numbers(&expected));
    }
    let repeat = |x: &Tensor| graph::while_loop(x, |x| ops::isnan(&ops::sum(x)?), noisy);
    let seeded_loop = compiled(|x| random::with_seed(7, || repeat(x)));
    assert_refused(seeded_loop, &["uniform", "around the run"]);
    Ok(())
}
