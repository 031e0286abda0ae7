//! A user's own interceptors, on the stack with the runtime's.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use opwright::distributed::{self, Collective, Group};
use opwright::intercept::{self, Attr, Call, Groups, Interceptor, Next, NextCall};
use opwright::kernel::erased::Group as Inputs;
use opwright::memory::{Allocator, ExternalAllocator, Holder, allocating_from};
use opwright::prelude::*;
use opwright::{autograd, graph, ops, profile};
use support::{assert_holds, assert_refused, counting, elsewhere, vector};

type Log = Rc<RefCell<Vec<String>>>;

/// Writes each event in the log, after its own name.
struct Logger(&'static str, Log);

impl Logger {
    fn note(&self, event: &str) {
        self.1.borrow_mut().push(format!("{} {event}", self.0));
    }
}

impl Interceptor for Logger {
    fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> Result<Groups<Tensor>> {
        self.note(call.op().name());
        next(call)
    }

    fn collective(
        &self,
        _: Collective,
        _: &Group,
        _: &Tensor,
        next: Next<'_, Tensor>,
    ) -> Result<Tensor> {
        self.note("collective");
        intercept::suspending(self, next)
    }

    fn copy(
        &self,
        _: &Tensor,
        _: (Place, DType, &[isize]),
        next: Next<'_, Tensor>,
    ) -> Result<Tensor> {
        self.note("copy");
        next()
    }

    fn write(&self, _: &[(&Tensor, &Tensor)], next: Next<'_, ()>) -> Result<()> {
        self.note("write");
        next()
    }
}

fn logging<R>(name: &'static str, log: &Log, body: impl FnOnce() -> R) -> R {
    intercept::scope(Rc::new(Logger(name, log.clone())), body)
}

/// Makes each call through a function.
struct Calls<F>(F);

impl<F: Fn(&Call<'_>, NextCall<'_>) -> Result<Groups<Tensor>> + 'static> Interceptor for Calls<F> {
    fn call(&self, call: &Call<'_>, next: NextCall<'_>) -> Result<Groups<Tensor>> {
        self.0(call, next)
    }
}

fn calls_through<R>(
    function: impl Fn(&Call<'_>, NextCall<'_>) -> Result<Groups<Tensor>> + 'static,
    body: impl FnOnce() -> R,
) -> R {
    intercept::scope(Rc::new(Calls(function)), body)
}

#[test]
fn an_interceptor_sees_ops_copies_and_collectives() -> Result<()> {
    let (x, log) = (counting(&[2]), Log::default());
    let y = logging("a", &log, || {
        let y = distributed::all_reduce(&ops::neg(&x)?.copy()?)?;
        y.narrow(0, 0, 1)?.fill(5).map(|()| y)
    })?;
    assert_holds(&y, &[5.0, -1.0]);
    assert_eq!(log.take(), ["a neg", "a copy", "a collective", "a write"]);
    Ok(())
}

#[test]
fn the_innermost_comes_first_and_a_scope_ends_even_in_a_panic() -> Result<()> {
    let (x, log) = (counting(&[2]), Log::default());
    logging("outer", &log, || {
        logging("inner", &log, || ops::neg(&x))?;
        catch_unwind(AssertUnwindSafe(|| logging("lost", &log, || panic!("planned")))).unwrap_err();
        elsewhere(|| ops::exp(&x))?;
        ops::abs(&x)
    })?;
    ops::sqrt(&x)?;
    assert_eq!(log.take(), ["inner neg", "outer neg", "outer abs"]);
    Ok(())
}

#[test]
fn an_interceptor_sees_a_backward_pass_and_can_refuse_a_call() -> Result<()> {
    let (x, log) = (counting(&[3]), Log::default());
    let loss = || ops::sum(&ops::multiply(&x, &x)?);
    let (_, gradient) = logging("a", &log, || autograd::gradients(&x, loss))?;
    assert_holds(&gradient, &[0.0, 2.0, 4.0]);
    assert_eq!(log.borrow()[..2], ["a multiply", "a sum"]);
    assert!(log.borrow().iter().any(|event| event == "a accumulate"), "{log:?}");

    let refusal = calls_through(|_, _| Err(Error::unsupported("not now")), || ops::add_(&x, &x));
    assert_refused(refusal, &["add", "not now"]);
    assert_holds(&x, &[0.0, 1.0, 2.0]);
    Ok(())
}

/// Allocates from a pool of its own, with some bytes too many.
struct Wasteful(Allocator, usize);

impl ExternalAllocator for Wasteful {
    fn allocate(&self, _: Place, meta: &Meta, _: &[isize]) -> Result<Option<Holder>> {
        Holder::new(&self.0, meta.byte_size() + self.1).map(Some)
    }
}

#[test]
fn outputs_come_from_an_external_allocator() -> Result<()> {
    let (x, own) = (counting(&[64]), Allocator::new(0));
    let with_spare_bytes =
        |spare| allocating_from(Arc::new(Wasteful(own.clone(), spare)), || ops::neg(&x));
    ops::neg(&x)?;
    let y = with_spare_bytes(0)?;
    assert_eq!((own.statistics().live_bytes, y.to_vec::<f32>()?[63]), (256, -63.0));
    assert_refused(with_spare_bytes(1), &["neg", "holder of 256 bytes", "257"]);
    Ok(())
}

/// Runs `body` with the bounds of every `clip` in it widened to 0 and 10.
fn clipping_at_ten<R>(body: impl FnOnce() -> R) -> R {
    let change = |call: &Call<'_>, next: NextCall<'_>| match call.op().name() {
        "clip" => next(&call.with_attrs(&[Attr::F64(0.0), Attr::F64(10.0)])),
        _ => next(call),
    };
    calls_through(change, body)
}

fn clip_at_two(x: &Tensor) -> Result<Tensor> {
    ops::clip(x, 0.0, 2.0)
}

#[test]
fn a_tape_notes_a_changed_call_as_it_runs_whichever_scope_is_outside() -> Result<()> {
    let x = vector(&[1f32, 5.0, 20.0]);
    let outside = autograd::Tape::record(&x, || clipping_at_ten(|| clip_at_two(&x)))?;
    let inside = clipping_at_ten(|| autograd::Tape::record(&x, || clip_at_two(&x)))?;
    for (y, tape) in [outside, inside] {
        assert_holds(&y, &[1.0, 5.0, 10.0]);
        assert_holds(&tape.backward(&[(&y, &vector(&[1f32; 3]))])?[0], &[1.0, 1.0, 0.0]);
    }
    Ok(())
}

#[test]
fn only_an_interceptor_inside_a_compiled_function_shapes_its_graph() -> Result<()> {
    let (x, log) = (vector(&[5f32]), Log::default());
    let plain = graph::compile(clip_at_two);
    assert_holds(&logging("a", &log, || clipping_at_ten(|| plain.run(&x)))?, &[2.0]);
    assert!(log.borrow().is_empty(), "{log:?}");
    assert_holds(&graph::compile(|x| clipping_at_ten(|| clip_at_two(x))).run(&x)?, &[5.0]);

    // A tape and an outer capture both make the function run op by op.
    assert_holds(&autograd::Tape::record(&x, || clipping_at_ten(|| plain.run(&x)))?.0, &[2.0]);
    assert_holds(&graph::compile(|x| clipping_at_ten(|| plain.run(x))).run(&x)?, &[2.0]);
    Ok(())
}

#[test]
fn a_tape_learns_of_a_parameter_that_an_interceptor_on_another_thread_puts_in() {
    let (weight, x) = (vector(&[3f32]), vector(&[5f32]));
    let negated_weight = || {
        let replacement = [Inputs::One(weight.clone())];
        calls_through(move |call, next| call.with_inputs(&replacement, next), || ops::neg(&x))
    };
    let loss = || ops::sum(&elsewhere(negated_weight)?);
    assert_refused(autograd::gradients(&weight, loss), &["neg", "another thread"]);
}

#[test]
fn a_call_on_other_inputs_stays_in_place_and_is_profiled_as_it_ran() -> Result<()> {
    let (refused, other) = (counting(&[3]), counting(&[2]));
    let replacements = [other.clone(), other.clone()].map(Inputs::One);
    let replace = move |call: &Call<'_>, next: NextCall<'_>| {
        assert!(call.is_in_place());
        call.with_inputs(&replacements, next)
    };
    let (result, profile) =
        calls_through(replace, || profile::record(|| ops::add_(&refused, &other)));
    assert_holds(&result?, &[0.0, 2.0]);
    assert_holds(&other, &[0.0, 2.0]);
    assert_eq!(profile.ops()[0].calls, 1);
    Ok(())
}

#[test]
fn a_prepared_call_runs_on_other_bytes_and_refuses_those_that_do_not_fit() -> Result<()> {
    let prepared_from = |x: &Tensor, y: &Tensor| {
        let found = Rc::new(RefCell::new(None));
        let slot = found.clone();
        let prepare = move |call: &Call<'_>, next: NextCall<'_>| {
            slot.replace(call.prepare().map(|(prepared, _)| prepared));
            next(call)
        };
        calls_through(prepare, || ops::subtract(x, y)).map(|_| found.take())
    };
    let (x, y) = (counting(&[2]), counting(&[1]));
    assert!(prepared_from(&x, &y.to_dtype(DType::I32)?)?.is_none());

    let prepared = prepared_from(&x, &y)?.unwrap();
    let (values, mut results) = (vector(&[5f32, 7.0, 1.0]), Vec::new());
    values.holder().unwrap().with_bytes(|bytes| {
        prepared.run_allocating(&[&bytes[..8], &bytes[8..]], |it| results.push(it)).unwrap();
        for misfit in [[&bytes[..8], &bytes[4..]], [&bytes[1..9], &bytes[8..]]] {
            assert_refused(prepared.run_allocating(&misfit, drop), &["subtract", "prepared for"]);
        }
    });
    assert_holds(&results[0], &[4.0, 6.0]);
    Ok(())
}
