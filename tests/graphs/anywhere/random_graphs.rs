//! Random programs with views, in-place ops, branches, loops and collectives, compiled against eager.
//!
//! All values are integers of one shape, so any instruction takes any of them, and results are exact.

use std::iter::zip;

use opwright::distributed::all_reduce;
use opwright::graph::{self, Named, Replicas};
use opwright::ops;
use opwright::prelude::*;

use super::on;
use super::streams::assert_every_wait_is_needed;
use crate::ops::library_double;

const KINDS: usize = 24;

/// A number below `bound`, from a linear congruential generator.
fn draw(state: &mut u64, bound: usize) -> usize {
    *state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
    (*state >> 33) as usize % bound
}

/// Each adds one value to the pool. A branch or a loop gives its last.
#[derive(Debug)]
enum Instruction {
    Plain(usize, [usize; 2]),
    AllReduce(usize),
    /// On this one of the flags, which all ranks agree on.
    Branch(usize, [Vec<Instruction>; 2]),
    /// So many rounds, with this value to start with.
    Loop(i32, usize, Vec<Instruction>),
}

fn program(state: &mut u64, mut pool: usize, len: usize, depth: usize) -> Vec<Instruction> {
    let instruction = |_| {
        // Half of the operands are recent, which makes chains.
        let operands =
            [(); 2].map(|()| if draw(state, 2) == 0 { pool - 1 } else { draw(state, pool) });
        pool += 1;
        match draw(state, 16) {
            0 => Instruction::AllReduce(operands[0]),
            1 if depth < 2 => Instruction::Branch(
                draw(state, 2),
                [0, 3].map(|len| program(state, pool - 1, len + operands[0] % 3, depth + 1)),
            ),
            2 if depth < 2 => Instruction::Loop(
                draw(state, 3) as i32,
                operands[0],
                program(state, pool, 3, depth + 1),
            ),
            _ => Instruction::Plain(draw(state, KINDS), operands),
        }
    };
    (0..len).map(instruction).collect()
}

fn plain(kind: usize, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (place, last) = (a.place()?, a.dim(3)? - 1);
    match kind {
        0 | 1 => a + b,
        2 => a * b,
        3 => ops::relu(&(a - 3)?),
        4 => ops::r#where(&ops::less_than(a, b)?, b, &ops::neg(a)?),
        5 => a + b.narrow(2, 1, 1)?,
        6 => library_double(a),
        7 => a.transpose(2, 3),
        8 => a.flip(1),
        9 => a.to_layout(Layout::ChannelsLast),
        10 => a.flatten(1, 3)?.reshape(a.dims()),
        11 => a.to_dtype(DType::I64)?.to("cpu")?.to(place)?.to_dtype(DType::I32),
        12 => ops::cast(&ops::cast(a, DType::I8)?, DType::I32),
        13 => ops::concat(&[a, b])?.narrow(0, 1, 2),
        14 => ops::max_pool2d::with().strides(&[1]).padding(&[1]).call(a, &[3]),
        15 => ops::add_(&Tensor::ones(a.dims(), DType::I32)?.to(place)?, a),
        16 | 17 => ops::add_(a, b),
        18 => ops::neg_(a),
        19 => ops::multiply_(&a.narrow(3, 1, last)?, &b.narrow(3, 0, last)?).map(|_| a.clone()),
        20 => a.copy_from(b).map(|()| b.clone()),
        21 => a.select(1, 1)?.fill(7).map(|()| a.clone()),
        22 => ops::index_copy_(a, &Tensor::scalar(1i64)?, &b.narrow(0, 0, 1)?),
        _ => ops::cumsum::with().axis(2).call(a)?.to_dtype(DType::I32),
    }
}

/// One rank, as a user writes it.
fn run(program: &[Instruction], mut pool: Vec<Tensor>, flags: &Tensor) -> Result<Vec<Tensor>> {
    let last = |program, pool| Ok::<_, Error>(run(program, pool, flags)?.pop().unwrap());
    for instruction in program {
        let value = match instruction {
            Instruction::Plain(kind, [a, b]) => plain(*kind, &pool[*a], &pool[*b]),
            Instruction::AllReduce(a) => all_reduce(&pool[*a]),
            Instruction::Branch(flag, [then, otherwise]) => graph::cond(
                &flags.select(0, *flag)?,
                || last(then, pool.clone()),
                || last(otherwise, pool.clone()),
            ),
            Instruction::Loop(rounds, start, body) => graph::while_loop(
                &[Tensor::scalar(0)?.to(flags.place()?)?, pool[*start].clone()],
                |[round, _]| ops::less_than(round, &Tensor::scalar(*rounds)?),
                |[round, value]| {
                    let pool = [&pool[..], std::slice::from_ref(value)].concat();
                    Ok([(round + 1)?, last(body, pool)?])
                },
            )
            .map(|[_, value]| value),
        };
        pool.push(value?);
    }
    Ok(pool)
}

/// Both ranks in step, with plain Rust for branches and loops.
fn reference(
    program: &[Instruction],
    mut pools: [Vec<Tensor>; 2],
    flags: [bool; 2],
) -> [Vec<Tensor>; 2] {
    let fresh = |value: &Tensor| value.contiguous().unwrap().copy().unwrap();
    let last =
        |program, pools| reference(program, pools, flags).map(|pool| fresh(pool.last().unwrap()));
    for instruction in program {
        let values = match instruction {
            Instruction::Plain(kind, [a, b]) => {
                pools.each_ref().map(|pool| plain(*kind, &pool[*a], &pool[*b]).unwrap())
            }
            Instruction::AllReduce(a) => {
                [0, 1].map(|rank| fresh(&(&pools[rank][*a] + &pools[1 - rank][*a]).unwrap()))
            }
            Instruction::Branch(flag, [then, otherwise]) => {
                last(if flags[*flag] { then } else { otherwise }, pools.clone())
            }
            Instruction::Loop(rounds, start, body) => {
                (0..*rounds).fold(pools.each_ref().map(|pool| fresh(&pool[*start])), |values, _| {
                    last(body, [0, 1].map(|rank| [&pools[rank][..], &values[rank..=rank]].concat()))
                })
            }
        };
        zip(&mut pools, values).for_each(|(pool, value)| pool.push(value));
    }
    pools
}

/// Gives the number of waits in a plan.
fn check(seed: u64, places: [Place; 2]) -> Result<usize> {
    let state = &mut seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    // The larger ones are worth streams of their own.
    let dims = if seed.is_multiple_of(4) { [2, 6, 20, 20] } else { [2, 2, 3, 3] };
    let len = 4 + draw(state, 14);
    let program = program(state, 4, len, 0);
    let results = [4 + len - 1, draw(state, 4 + len), 4 + draw(state, len)];
    let mut values = |count: usize| {
        let host: Vec<Vec<_>> = (0..2 * count)
            .map(|_| (0..dims.iter().product()).map(|_| draw(state, 19) as i32 - 9).collect())
            .collect();
        let of_rank = |rank: usize| {
            host[rank * count..][..count].iter().map(|it| on(places[rank], it, &dims)).collect()
        };
        [(); 2].map(|()| -> [Vec<_>; 2] { [0, 1].map(of_rank) })
    };

    let [captured, eager_captured] = values(2);
    let replicas = Replicas::new(&places, |replica, inputs: &Vec<Tensor>| {
        let pool = run(&program, [&captured[replica.rank][..], &inputs[..2]].concat(), &inputs[2])?;
        Ok(Named::new().with("results", results.map(|index| pool[index].clone()).to_vec()))
    })?;
    let mut waits = 0;
    for flags in [[seed & 4 == 0, true], [seed & 4 != 0, seed & 8 == 0]] {
        let [inputs, eager_inputs] = values(2);
        let inputs =
            [0, 1].map(|rank| [&inputs[rank][..], &[on(places[rank], &flags, &[2])]].concat());
        let found = replicas.run(&inputs)?.fetch_unmerged(&["results"])?.remove(0);
        let pools = [0, 1].map(|rank| [&eager_captured[rank][..], &eager_inputs[rank]].concat());
        let pools = reference(&program, pools, flags);
        for (rank, found) in found.wait()?.iter().enumerate() {
            let found = found.tensors().iter().chain(&captured[rank]).chain(&inputs[rank][..2]);
            for (index, (found, expected)) in
                zip(found, results.into_iter().chain(0..4)).enumerate()
            {
                let is_right = found.to_vec::<i32>()? == pools[rank][expected].to_vec::<i32>()?;
                assert!(
                    is_right,
                    "seed {seed}, tensor {index} of {results:?}: {program:?}\n{}",
                    replicas.plan(rank, &inputs[rank])?
                );
            }
        }
        if waits == 0 {
            waits = assert_every_wait_is_needed(&replicas.plan(0, &inputs[0])?.steps());
        }
    }
    Ok(waits)
}

on_devices! {
    fn compiled_agrees_with_eager_and_every_wait_is_needed(places) {
        // On a GPU each graph compiles kernels of its own, which takes a while.
        let count = if places[0].kind() == "cuda" { 40 } else { 1000 };
        let waits = (0..count).map(|seed| check(seed, places)).sum::<Result<usize>>()?;
        assert!(waits as u64 > 2 * count, "only {waits} waits were tried");
        (0..count).try_for_each(|seed| check(seed + count, [Place::Cpu; 2]).map(drop))?;
    }
}
