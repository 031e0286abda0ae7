//! Ranks that are threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use opwright::distributed::Placement::{Partial, Replicate, Shard};
use opwright::distributed::{
    self, Collective, Communicator, Group, Mesh, Pending, all_reduce, on_threads,
};
use opwright::prelude::*;
use opwright::sim::Sim;
use opwright::{graph, ops};
use support::scenarios;
use support::{assert_holds, assert_refused, counting, vector};

#[test]
fn every_scenario_holds_on_one_to_four_ranks() -> Result<()> {
    (1..=4).try_for_each(|ranks| on_threads(ranks, |_| scenarios::run_all(Place::Cpu)).map(drop))
}

#[test]
fn every_scenario_holds_on_devices_with_delays() -> Result<()> {
    let sims = [Sim::fresh()?, Sim::fresh()?];
    (1..).zip(sims).for_each(|(seed, sim)| sim.set_random_delay(Duration::from_micros(20), seed));
    on_threads(2, |rank| scenarios::run_all(sims[rank].place()))?;
    assert_eq!(sims.map(Sim::races), [[], []]);
    Ok(())
}

#[test]
fn distribute_and_gathered_share_no_memory() -> Result<()> {
    let source = vector(&[1.0f32, 2.0]);
    for placement in [Replicate, Shard(0), Partial] {
        on_threads(2, |_| {
            let spread = source.distribute(&Mesh::all(), &[placement])?;
            let before = spread.gathered()?;
            ops::add_(&spread, &source)?;
            assert_holds(&spread.gathered()?, &[2.0, 4.0]);
            assert_holds(&before, &[1.0, 2.0]);
            Ok(())
        })?;
        assert_holds(&source, &[1.0, 2.0]);
    }
    Ok(())
}

#[test]
fn ranks_that_disagree_get_errors() {
    let x = vector(&[1.0f32, 2.0]);
    let shapes_differ = on_threads(2, |rank| all_reduce(&x.slice(0, rank + 1)?));
    assert_refused(shapes_differ, &["all_reduce", "[1]", "[2]"]);
    let calls_differ =
        on_threads(2, |rank| if rank == 0 { all_reduce(&x) } else { Group::all().all_gather(&x) });
    assert_refused(calls_differ, &["AllReduce", "AllGather"]);
    let one_abstains = on_threads(2, |rank| if rank == 0 { all_reduce(&x) } else { Ok(x.clone()) });
    assert_refused(one_abstains, &["rank 1 has ended"]);
    let in_a_ring = on_threads(3, |rank| Group::new([rank, (rank + 1) % 3])?.all_reduce(&x));
    assert_refused(in_a_ring, &["wait for each other"]);
}

#[test]
fn misuse_is_an_error() -> Result<()> {
    let (x, mesh) = (counting(&[3]), Mesh::all());
    assert_refused(Group::new([0, 0]), &["`ranks`", "distinct"]);
    assert_refused(Group::new([0, 1])?.all_reduce(&x), &["all_reduce", "there are 1 ranks"]);
    assert_refused(Group::all().reduce_scatter(&x), &["reduce_scatter", "`x`", "[3]"]);
    assert_refused(Group::all().broadcast(&x, 1), &["broadcast", "`root`"]);
    assert_refused(Mesh::new(&[2, 2], 0..3), &["3 ranks", "[2, 2]"]);
    assert_refused(x.distribute(&mesh, &[Shard(1)]), &["distribute", "`placements`", "rank 1"]);
    assert_refused(x.distribute(&mesh, &[Replicate, Replicate]), &["`placements`", "found 2"]);
    assert_refused(Tensor::from_local(&x, &[4], &mesh, &[Shard(0)]), &["`local`", "[4]", "[3]"]);

    let spread = x.distribute(&mesh, &[Shard(0)])?;
    assert_refused(spread.to_vec::<f32>(), &["distributed", "`gathered`"]);
    assert_refused(spread.reshape(&[3, 1]), &["reshape", "distributed"]);
    assert_refused(ops::add(&spread, &counting(&[2])), &["add", "[2]", "[3]"]);
    let sum = ops::add(&spread, &x.distribute(&Mesh::new(&[1, 1], [0])?, &[Replicate; 2])?);
    assert_refused(sum, &["two meshes"]);
    Ok(())
}

#[test]
fn a_users_rule_splits_the_call() -> Result<()> {
    let check = |_| {
        for (given, expected) in [(Shard(0), Shard(0)), (Shard(1), Partial), (Replicate, Replicate)]
        {
            let matrix = counting(&[2, 3]).distribute(&Mesh::all(), &[given])?;
            let product = crate::ops::row_dot(&matrix, &counting(&[3]))?;
            assert_eq!(product.placements(), Some(&[expected][..]));
            assert_holds(&product.gathered()?, &[5.0, 14.0]);
        }
        Ok(())
    };
    on_threads(2, check).map(drop)
}

#[test]
fn ranks_that_share_a_compiled_function_each_get_their_own_plan() -> Result<()> {
    let own_part = graph::compile(|x: &Tensor| x.distribute(&Mesh::all(), &[Shard(0)])?.local());
    let parts = on_threads(2, |_| own_part.run(&counting(&[2]))?.to_scalar::<f32>())?;
    assert_eq!(parts, [0.0, 1.0]);
    Ok(())
}

/// The first of two ranks, which notes how many collectives were in flight at each wait.
#[derive(Default)]
struct Doubling {
    in_flight: Arc<AtomicUsize>,
    at_waits: Arc<Mutex<Vec<usize>>>,
}

impl Communicator for Doubling {
    fn rank(&self) -> usize {
        0
    }

    fn ranks(&self) -> usize {
        2
    }

    fn start(&self, _: Collective, _: &Group, x: Tensor) -> Result<Pending> {
        let (in_flight, at_waits) = (self.in_flight.clone(), self.at_waits.clone());
        in_flight.fetch_add(1, Ordering::Relaxed);
        Ok(Pending::new(move || {
            at_waits.lock().unwrap().push(in_flight.fetch_sub(1, Ordering::Relaxed));
            x * 2.0
        }))
    }
}

#[test]
fn the_host_waits_for_a_collective_only_when_it_needs_the_result() -> Result<()> {
    let communicator = Arc::new(Doubling::default());
    let function = |x: &Tensor| {
        let (first, _unread) = (all_reduce(x)?, all_reduce(&(x * 5.0)?)?);
        let second = all_reduce(&ops::cumsum(x)?)?;
        ops::cumsum(&(first + second)?)
    };
    let result = distributed::with_communicator(communicator.clone(), || {
        graph::compile(function).run(&vector(&[1.0f32, 2.0]))
    })?;
    assert_holds(&result, &[4.0, 14.0]);
    assert_eq!(*communicator.at_waits.lock().unwrap(), [3, 2, 1]);
    Ok(())
}
