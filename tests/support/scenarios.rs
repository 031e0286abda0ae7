//! What each rank runs, whatever carries the collectives.

use opwright::autograd::{gradients, summed_gradients};
use opwright::distributed::Placement::{self, Partial, Replicate, Shard};
use opwright::distributed::{Group, Mesh, all_reduce, rank, ranks};
use opwright::prelude::*;
use opwright::{graph, ops};

use crate::{assert_close, assert_holds, counting, numbers, tensor, vector};

/// `place` is this rank's.
pub fn run_all(place: Place) -> Result<()> {
    collectives(place)?;
    gradients_of_collectives(place)?;
    match ranks() {
        2 => examples_of_two(place).and_then(|()| pitfalls(place))?,
        4 => example_of_four(place)?,
        _ => {}
    }
    let square = (ranks() == 4).then(|| Mesh::new(&[2, 2], [2, 0, 3, 1])).transpose()?;
    for mesh in [Mesh::all()].iter().chain(&square) {
        every_reshard(mesh, place)?;
        ops_on_any_placements(mesh, place)?;
    }
    tensor_parallel_mlp(place)?;
    square.iter().try_for_each(|mesh| data_and_tensor_parallel(mesh, place))?;
    data_parallel_step(place)
}

fn collectives(place: Place) -> Result<()> {
    let (all, count, own) = (Group::all(), ranks(), rank());
    let slices = |rank: usize| (0..2 * count).map(move |index| (10 * rank + index) as f64);
    let sums: Vec<f64> = (0..2 * count)
        .map(|index| (0..count).map(|rank| (10 * rank + index) as f64).sum())
        .collect();
    for dtype in DType::ALL.into_iter().filter(|&dtype| dtype != DType::Bool) {
        let x = tensor(&slices(own).collect::<Vec<_>>(), &[count, 2]).to_dtype(dtype)?.to(place)?;
        let check = |found: Tensor, dims: &[usize], expected: Vec<f64>| {
            assert_eq!((found.dims(), found.dtype(), found.place().unwrap()), (dims, dtype, place));
            assert_holds(&found, &expected);
        };
        check(all.all_reduce(&x)?, &[count, 2], sums.clone());
        check(all.all_gather(&x)?, &[count, count, 2], (0..count).flat_map(slices).collect());
        check(all.reduce_scatter(&x)?, &[2], sums[2 * own..][..2].to_vec());
        let exchanged = (0..count).flat_map(|rank| slices(rank).skip(2 * own).take(2));
        check(all.all_to_all(&x)?, &[count, 2], exchanged.collect());
        check(all.broadcast(&x, count - 1)?, &[count, 2], slices(count - 1).collect());
    }
    assert_holds(&all_reduce(&vector(&[own == 0, false, true]).to(place)?)?, &[1.0, 0.0, 1.0]);
    assert_eq!(all.all_gather(&counting(&[0, 3]).to(place)?)?.dims(), [count, 0, 3]);

    let alike: Vec<_> = (0..count).rev().filter(|rank| rank % 2 == own % 2).collect();
    let gathered =
        Group::new(alike.clone())?.all_gather(&Tensor::scalar(own as i64)?.to(place)?)?;
    assert_holds(&gathered, &alike.iter().map(|&rank| rank as f64).collect::<Vec<_>>());
    Ok(())
}

/// Rank `r` weighs its result by `r + 1`, and the gradient is that of the sum of the ranks' losses.
fn gradients_of_collectives(place: Place) -> Result<()> {
    let (all, count, x) = (Group::all(), ranks(), counting(&[ranks()]).to(place)?);
    let gradient = |collective: &dyn Fn() -> Result<Tensor>| {
        gradients(&x, || ops::sum(&collective()?)? * (rank() + 1) as f64).map(|it| it.1)
    };
    let total = vec![(count * (count + 1) / 2) as f64; count];
    let by_rank: Vec<_> = (1..=count).map(|it| it as f64).collect();
    assert_holds(&gradient(&|| all.all_reduce(&x))?, &total);
    assert_holds(&gradient(&|| all.all_gather(&x))?, &total);
    assert_holds(&gradient(&|| all.reduce_scatter(&x))?, &by_rank);
    assert_holds(&gradient(&|| all.all_to_all(&x))?, &by_rank);
    let broadcast = if rank() == 0 { total } else { vec![0.0; count] };
    assert_holds(&gradient(&|| all.broadcast(&x, 0))?, &broadcast);
    Ok(())
}

fn example_of_four(place: Place) -> Result<()> {
    for (rows, expected) in
        [(5, [&[0.0, 1.0][..], &[2.0, 3.0], &[4.0], &[]]), (2, [&[0.0], &[1.0], &[], &[]])]
    {
        let x = counting(&[rows]).to(place)?.distribute(&Mesh::all(), &[Shard(0)])?;
        assert_holds(&x.local()?, expected[rank()]);
        assert_holds(&x.gathered()?, &numbers(&counting(&[rows])));
    }
    Ok(())
}

fn examples_of_two(place: Place) -> Result<()> {
    let (mesh, own) = (Mesh::all(), rank());
    let term = vector(&[[1.0f32, 2.0, 3.0], [10.0, 20.0, 30.0]][own]).to(place)?;
    let terms = Tensor::from_local(&term, &[3], &mesh, &[Partial])?;
    assert_holds(&terms.reshard(&[Replicate])?.local()?, &[11.0, 22.0, 33.0]);
    let shards = terms.reshard(&[Shard(0)])?;
    assert_holds(&shards.local()?, [&[11.0, 22.0][..], &[33.0]][own]);
    let expected = [[11.0, 22.0, 0.0], [0.0, 0.0, 33.0]][own];
    assert_holds(&shards.reshard(&[Partial])?.local()?, &expected);

    let rows =
        tensor(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2]).to(place)?.distribute(&mesh, &[Shard(0)])?;
    let columns = rows.reshard(&[Shard(1)])?.local()?;
    assert_eq!(columns.dims(), [2, 1]);
    assert_holds(&columns, &[[1.0, 3.0], [2.0, 4.0]][own]);
    Ok(())
}

/// C1 to C3.
fn pitfalls(place: Place) -> Result<()> {
    let own = rank();
    // The dtypes differ, so each parameter has a bucket of its own.
    let parameters = [vector(&[1.0f32]), vector(&[1.0f64]), vector(&[1.0f32, 1.0])];
    let parameters = parameters.map(|it| it.to(place).unwrap());
    let [a, b, lonely] = &parameters;
    let loss = || match own {
        0 => ((b * 10.0)? + ops::sum(&(lonely * vector(&[1.0f32, 2.0]))?)?)? + (a * 1.0)?,
        _ => (a * 2.0)? + (b * 20.0)?,
    };
    let summed = summed_gradients(&parameters, loss)?.1.each_ref().map(numbers);
    assert_eq!(summed, [vec![3.0], vec![30.0], vec![1.0, 2.0]]);

    let function = |x: &Tensor| all_reduce(&(x * 2.0)?)? + 1.0;
    let (compiled, x) = (graph::compile(function), vector(&[own as f32 + 1.0]).to(place)?);
    for _ in 0..20 {
        assert_eq!([function(&x)?, compiled.run(&x)?].each_ref().map(numbers), [[7.0], [7.0]]);
    }

    for (values, mean) in [(&[1.0f32, 2.0, 6.0][..], 3.0), (&[5.0], 5.0)] {
        let x = vector(values).to(place)?.distribute(&Mesh::all(), &[Shard(0)])?;
        assert_close(&ops::mean(&x)?.gathered()?, &[mean], 1e-6);
        assert_eq!(x.gathered()?.dims(), [values.len()]);
    }
    Ok(())
}

/// Each way to place a matrix on `mesh`.
fn all_placements(mesh: &Mesh) -> Vec<Vec<Placement>> {
    let choices = [Replicate, Shard(0), Shard(1), Partial];
    mesh.dims().iter().fold(vec![vec![]], |all, _| {
        all.iter().flat_map(|first| choices.map(|next| [&first[..], &[next]].concat())).collect()
    })
}

/// A plain model of what the rank at `position` holds. Terms are multiples of the value that add up to it.
fn local_part(
    whole: &Tensor,
    mesh: &Mesh,
    position: usize,
    placements: &[Placement],
) -> Result<Tensor> {
    let (mut part, mut inner) = (whole.clone(), mesh.ranks().len());
    for (&size, placement) in mesh.dims().iter().zip(placements) {
        inner /= size;
        let index = position / inner % size;
        part = match *placement {
            Replicate => part,
            Partial => (part * if index == 0 { 3.0 - 2.0 * size as f64 } else { 2.0 })?,
            Shard(dim) => {
                let (len, most) = (part.dims()[dim], part.dims()[dim].div_ceil(size));
                part.slice_axis(dim, len.min(index * most)..len.min((index + 1) * most), 1)?
            }
        };
    }
    Ok(part)
}

fn position(mesh: &Mesh) -> usize {
    mesh.ranks().iter().position(|&member| member == rank()).unwrap()
}

fn placed(whole: &Tensor, mesh: &Mesh, placements: &[Placement], place: Place) -> Result<Tensor> {
    let local = local_part(whole, mesh, position(mesh), placements)?.to(place)?.copy()?;
    Tensor::from_local(&local, whole.dims(), mesh, placements)
}

fn every_reshard(mesh: &Mesh, place: Place) -> Result<()> {
    let all = all_placements(mesh);
    for whole in [[4, 12], [5, 3], [1, 7], [0, 2]].map(|dims| (counting(&dims) + 1.0).unwrap()) {
        for (from, to) in all.iter().flat_map(|from| all.iter().map(move |to| (from, to))) {
            let found = placed(&whole, mesh, from, place)?.reshard(to)?;
            let mut local = found.local()?;
            for axis in (0..to.len()).filter(|&axis| to[axis] == Partial) {
                local = mesh.group(axis)?.all_reduce(&local)?;
            }
            let summed: Vec<_> =
                to.iter().map(|&it| if it == Partial { Replicate } else { it }).collect();
            let expected = local_part(&whole, mesh, position(mesh), &summed)?;
            assert_eq!(
                (found.placements(), local.dims(), numbers(&local)),
                (Some(&to[..]), expected.dims(), numbers(&expected)),
                "{whole:?} from {from:?} to {to:?}"
            );
        }
    }
    Ok(())
}

/// Values and gradients are those of the plain tensors.
fn ops_on_any_placements(mesh: &Mesh, place: Place) -> Result<()> {
    type Op = fn(&Tensor, &Tensor) -> Result<Tensor>;
    let cases: [(&str, Op, [usize; 2]); 10] = [
        ("multiply", ops::multiply, [5, 3]),
        ("broadcast", |x, y| ops::tanh(&(x + y)?)? * 2.0, [1, 3]),
        ("in place", |x, y| ops::multiply_(&x.copy()?, y), [5, 1]),
        ("matmul", ops::matmul, [3, 2]),
        ("linear", |x, y| ops::linear(x, y, Some(&ops::sum::with().axes(&[1]).call(y)?)), [2, 3]),
        (
            "mean",
            |x, y| ops::mean::with().axes(&[0]).keepdim(true).call(x)? * ops::mean(y)?,
            [1, 2],
        ),
        ("max", |x, y| ops::max::with().axes(&[1]).call(x)? + ops::min(y)?, [2, 2]),
        ("no rule", |x, y| ops::concat(&[&ops::softmax(x)?, &y.t()?]), [3, 1]),
        ("a function", |x, y| ops::linear_relu(x, y, None), [2, 3]),
        ("a dense input", |x, y| x.gathered()? * y, [5, 3]),
    ];
    let all = all_placements(mesh);
    let values = |dims: &[usize]| ops::sin(&(counting(dims) + 1.0)?)?.to_dtype(DType::F64);
    for (name, op, dims) in cases {
        let run = |inputs: &[Tensor; 2]| {
            let (_, [x, y]) =
                gradients(inputs, || ops::sum(&ops::square(&op(&inputs[0], &inputs[1])?)?))?;
            Ok::<_, Error>([op(&inputs[0], &inputs[1])?, x, y])
        };
        let plain = [values(&[5, 3])?, values(&dims)?];
        let expected = run(&plain)?;
        // On a square, a sample of the pairs.
        let pairs = all.iter().flat_map(|x| all.iter().map(move |y| [x, y]));
        for [x, y] in pairs.step_by(if all.len() > 4 { 7 } else { 1 }) {
            let found =
                run(&[placed(&plain[0], mesh, x, place)?, placed(&plain[1], mesh, y, place)?])?;
            assert_eq!(found[1].placements(), Some(&x[..]));
            assert_eq!(found[2].placements(), Some(&y[..]));
            for (found, expected) in found.iter().zip(&expected) {
                let error = ops::max(&ops::abs(&(found.gathered()? - expected)?)?)?;
                let is_right = found.dims() == expected.dims() && numbers(&error)[0] < 1e-9;
                assert!(is_right, "{name} on {x:?} and {y:?}");
            }
        }
    }
    let dropped = ops::dropout(&placed(&values(&[5, 30])?, mesh, &all[1], place)?)?.local()?;
    let first = numbers(&Group::all().broadcast(&dropped, 0)?);
    assert_eq!(first, numbers(&dropped), "the replicas of a random op differ");
    Ok(())
}

fn tensor_parallel_mlp(place: Place) -> Result<()> {
    let values = |dims: &[usize]| ops::sin(&counting(dims))?.to(place);
    let (x, plain) =
        (values(&[3, 4])?, [values(&[7, 4])?, values(&[7])?, values(&[4, 7])?, values(&[4])?]);
    let mut placements = [Shard(0), Shard(0), Shard(1), Replicate].into_iter();
    let split = plain
        .each_ref()
        .map(|it| it.distribute(&Mesh::all(), &[placements.next().unwrap()]).unwrap());
    let mlp = |x: &Tensor, [up, up_bias, down, down_bias]: &[Tensor; 4]| {
        ops::linear(&ops::gelu(&ops::linear(x, up, Some(up_bias))?)?, down, Some(down_bias))?
            .gathered()
    };

    let compiled = graph::compile(|x| mlp(x, &split));
    assert_close(&compiled.run(&x)?, &numbers(&mlp(&x, &plain)?), 1e-5);
    let mut names: Vec<_> = compiled.plan(&x)?.steps().iter().map(|step| step.name).collect();
    names.retain(|name| {
        name.starts_with("all_") || name.contains("scatter") || *name == "broadcast"
    });
    assert_eq!(names, ["all_reduce"]);

    let gradients_of = |weights| {
        gradients(weights, || ops::mean(&ops::square(&mlp(&x, weights)?)?)).map(|it| it.1)
    };
    for (found, expected) in gradients_of(&split)?.iter().zip(&gradients_of(&plain)?) {
        assert_close(&found.gathered()?, &numbers(expected), 1e-4);
    }
    Ok(())
}

fn data_and_tensor_parallel(mesh: &Mesh, place: Place) -> Result<()> {
    let values = |dims: &[usize]| ops::sin(&counting(dims))?.to(place);
    let gradient = |x: &Tensor, weight: &Tensor| {
        gradients(weight, || ops::mean(&ops::square(&ops::linear(x, weight, None)?)?))?.1.gathered()
    };
    let (x, weight) = (values(&[3, 4])?, values(&[5, 4])?);
    let rows = x.distribute(mesh, &[Shard(0), Replicate])?;
    let found = gradient(&rows, &weight.distribute(mesh, &[Replicate, Shard(0)])?)?;
    assert_close(&found, &numbers(&gradient(&x, &weight)?), 1e-4);
    Ok(())
}

/// Each layer's weight fills the first bucket, so the last one's all-reduce has the others to hide behind.
fn data_parallel_step(place: Place) -> Result<()> {
    const SIZE: usize = 1 << 18;
    let weights = [1.0, 2.0, 3.0]
        .map(|value| ops::full::with().place(place).call(&[SIZE as i64], value).unwrap());
    let step = graph::compile(|x: &Tensor| {
        let loss = || {
            ops::sum(&weights.iter().try_fold(x.clone(), |x, weight| {
                ops::cumsum(&(x * weight)?.unsqueeze(1)?)?.squeeze(1)
            })?)
        };
        let (loss, gradients) = summed_gradients(&weights, loss)?;
        for (weight, gradient) in weights.iter().zip(&gradients) {
            ops::sgd_(weight, gradient, 1.0)?;
        }
        Ok(loss)
    });
    let x = ops::full::with().place(place).call(&[SIZE as i64], rank() as f64 + 1.0)?;
    step.run(&x)?;
    let total = (ranks() * (ranks() + 1) / 2) as f64;
    let last = weights.each_ref().map(|it| numbers(it)[SIZE - 1]);
    assert_eq!(last, [1.0 - 6.0 * total, 2.0 - 3.0 * total, 3.0 - 2.0 * total]);

    let names: Vec<_> = step.plan(&x)?.steps().iter().map(|step| step.name).collect();
    let sums: Vec<_> = (0..names.len()).filter(|&index| names[index] == "all_reduce").collect();
    let is_hidden = ranks() == 1 || sums.len() == 2 && names[sums[0]..sums[1]].contains(&"cumsum");
    assert!(is_hidden, "{names:?}");
    Ok(())
}
