//! A gradient counts each replica once, wherever dense and distributed tensors meet. With `w` at 3, the
//! gradient of its square is 6.

use opwright::autograd::{gradients, summed_gradients};
use opwright::distributed::Placement::{Replicate, Shard};
use opwright::distributed::{Group, Mesh, on_threads};
use opwright::prelude::*;
use opwright::{graph, ops};
use support::{assert_holds, assert_refused, vector};

fn on_two_ranks(body: impl Fn(&Tensor) -> Result<()> + Sync) -> Result<()> {
    on_threads(2, |_| body(&vector(&[3.0f32]))).map(drop)
}

fn replica(local: &Tensor) -> Result<Tensor> {
    Tensor::from_local(local, local.dims(), &Mesh::all(), &[Replicate])
}

fn distributed(whole: &Tensor) -> Result<Tensor> {
    whole.distribute(&Mesh::all(), &[Replicate])
}

#[test]
fn a_parameter_that_would_get_only_a_term_is_an_error() -> Result<()> {
    on_two_ranks(|w| {
        let (words, earlier) = (["`parameters`", "`from_local`", "`distribute`"], replica(w)?);
        assert_refused(gradients(w, || ops::square(&replica(w)?)), &words);
        assert_refused(gradients(w, || replica(&ops::square(w)?)), &words);
        assert_refused(gradients(w, || ops::square(&earlier)), &words);
        let step = |w: &Tensor| gradients(w, || ops::square(&replica(w)?)).map(|it| it.1);
        assert_refused(graph::compile(step).run(w), &words);

        let again = || ops::square(&replica(&distributed(w)?.gathered()?)?);
        assert_refused(gradients(w, again), &["`from_local`", "`gathered`"]);
        Ok(())
    })
}

#[test]
fn so_is_one_that_is_replicated_on_one_axis_of_two() -> Result<()> {
    let check = |_| {
        let (mesh, w) = (Mesh::new(&[2, 2], 0..4)?, vector(&[3.0f32]));
        let loss = |local: &Tensor, placements| {
            ops::sum(&ops::square(&Tensor::from_local(local, &[2], &mesh, placements)?)?)
        };
        assert_refused(gradients(&w, || loss(&w, &[Shard(0), Replicate])), &["`from_local`"]);
        let joined = || loss(&mesh.group(0)?.all_gather(&w)?.reshape(&[2])?, &[Replicate; 2]);
        assert_refused(gradients(&w, joined), &["`from_local`"]);
        Ok(())
    };
    on_threads(4, check).map(drop)
}

#[test]
fn a_gradient_that_would_be_summed_twice_is_an_error() -> Result<()> {
    on_two_ranks(|w| {
        let (words, spread) = (["summed_gradients", "use `gradients`"], distributed(w)?);
        assert_refused(summed_gradients(w, || ops::square(&distributed(w)?)), &words);
        assert_refused(summed_gradients(w, || spread.detach()? * w), &words);
        assert_refused(summed_gradients(w, || replica(w)?.gathered()? * w), &words);

        let again = |spread: &Tensor| ops::square(&distributed(&spread.local()?)?);
        assert_refused(gradients(&spread, || again(&spread)), &["`local`", "`from_local`"]);
        assert_refused(gradients(w, || again(&distributed(w)?)), &["`local`", "`from_local`"]);
        Ok(())
    })
}

#[test]
fn every_other_way_gives_the_gradient() -> Result<()> {
    on_two_ranks(|w| {
        let spread = replica(w)?;
        let by_parts = |spread: &Tensor| replica(&ops::square(&spread.local()?)?);
        let of_shards = || ops::sum(&ops::square(&replica(&Group::all().all_gather(w)?)?)?);
        for (_, gradient) in [
            gradients(w, || ops::square(&distributed(w)?))?,
            gradients(w, || distributed(w)?.gathered()? * w)?,
            gradients(w, || by_parts(&distributed(w)?))?,
            gradients(w, of_shards)?,
            gradients(&spread, || ops::square(&spread))?,
            gradients(&spread, || by_parts(&spread))?,
            summed_gradients(w, || ops::square(&replica(w)?))?,
        ] {
            assert_holds(&gradient.gathered()?, &[6.0]);
        }
        Ok(())
    })
}

#[test]
fn a_second_derivative_counts_each_replica_once() -> Result<()> {
    on_two_ranks(|w| {
        let square = || distributed(w).and_then(|w| &w * &w)?.gathered();
        let slope_of = |loss: &dyn Fn() -> Result<Tensor>| gradients(w, loss).map(|it| it.1);
        assert_holds(&slope_of(&|| slope_of(&square))?, &[2.0]);
        assert_holds(&slope_of(&|| slope_of(&|| square()? * w))?, &[18.0]);

        let spread = distributed(w)?;
        let cube = || (&spread * &spread)?.gathered()? * spread.gathered()?;
        let (_, curvature) = gradients(&spread, || gradients(&spread, cube).map(|it| it.1))?;
        assert_holds(&curvature.gathered()?, &[18.0]);
        Ok(())
    })
}
