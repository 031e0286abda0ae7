//! Values of all replicas, on the host.

use opwright::graph::{Item, Named, Replicas, Run};
use opwright::prelude::*;
use opwright::{Lod, graph, ops};

use super::on;
use support::{assert_refused, counting, numbers};

/// The replicas take turns on the places.
fn run<T: Into<Item>>(places: [Place; 2], values: impl IntoIterator<Item = T>) -> Run {
    let moved = |(value, place): (T, Place)| match value.into() {
        Item::Tensor(it) if !it.is_initialized() => Item::from(it),
        Item::Tensor(it) => it.to(place).unwrap().into(),
        Item::List(all) => all.iter().map(|it| it.to(place).unwrap()).collect::<Vec<_>>().into(),
    };
    let items = values.into_iter().zip(places.into_iter().cycle()).map(moved);
    Run::new(items.map(|it| Named::new().with("v", it).with("other", counting(&[1]))).collect())
}

fn merged(run: &Run) -> Result<Vec<Tensor>> {
    Ok(run.fetch(&["other", "v"])?.remove(1).wait()?.tensors().to_vec())
}

fn unmerged(run: &Run) -> Vec<Tensor> {
    let items = run.fetch_unmerged(&["v"]).unwrap().remove(0).wait().unwrap();
    items.iter().flat_map(Item::tensors).cloned().collect()
}

fn summary(tensors: &[Tensor]) -> Vec<(Vec<usize>, Vec<f64>)> {
    tensors.iter().map(|it| (it.dims().to_vec(), numbers(it))).collect()
}

fn host(values: &[f32], dims: &[usize]) -> Tensor {
    on(Place::Cpu, values, dims)
}

fn with_lod(rows: usize, levels: &[&[usize]]) -> Tensor {
    let mut tensor = counting(&[rows, 1]);
    tensor.set_lod(Lod::new(levels.iter().map(|level| level.to_vec()).collect()).unwrap()).unwrap();
    tensor
}

on_devices! {
    fn rows_are_joined_in_logical_order(places) {
        let values = [host(&[1.0, 3.0, 2.0, 4.0], &[2, 2]).t()?, host(&[5.0, 6.0], &[1, 2])];
        for (places, place) in [(places, Place::Pinned), ([Place::Cpu, places[0]], Place::Pinned), ([Place::Cpu; 2], Place::Cpu)] {
            let run = run(places, values.clone());
            assert_eq!(summary(&merged(&run)?), [(vec![3, 2], vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0])]);
            assert_eq!((merged(&run)?[0].place()?, summary(&unmerged(&run))), (place, summary(&values)));
            assert!(unmerged(&run)[0].is_contiguous());
        }
    }

    fn lods_are_merged_level_by_level(places) {
        let levels = |values| Ok::<_, Error>(merged(&run(places, values))?[0].lod().levels().to_vec());
        assert_eq!(levels([with_lod(3, &[&[0, 1, 3]]), with_lod(2, &[&[0, 2]])])?, [[0, 1, 3, 5]]);
        let nested = [with_lod(3, &[&[0, 2], &[0, 1, 3]]), with_lod(6, &[&[0, 1, 2], &[0, 2, 6]])];
        assert_eq!(unmerged(&run(places, nested.clone()))[1].lod(), nested[1].lod());
        assert_eq!(levels(nested)?, [vec![0, 2, 3, 4], vec![0, 1, 3, 5, 9]]);
    }

    fn scalars_are_stacked(places) {
        let scalars = |values: &[f32]| run(places, values.iter().map(|&value| host(&[value], &[])));
        assert_eq!(summary(&merged(&scalars(&[0.5, 1.5, 2.5]))?), [(vec![3], vec![0.5, 1.5, 2.5])]);
        assert_eq!([merged(&scalars(&[7.0]))?, unmerged(&scalars(&[7.0]))].map(|it| summary(&it)), [[(vec![1], vec![7.0])], [(vec![], vec![7.0])]]);
        assert_refused(merged(&run(places, [counting(&[]), counting(&[1])])), &["replica 1 has rank 1", "rank 0"]);
    }

    fn empty_replicas_add_nothing_and_need_no_memory(places) {
        let without_data = |dims: &[usize], dtype| Tensor::without_data(Meta::new(dims, dtype).unwrap());
        let values = [counting(&[0, 2]), on(Place::Cpu, &[7i64, 8], &[1, 2]), without_data(&[0, 2], DType::I64)];
        assert_eq!(merged(&run(places, values))?[0].to_vec::<i64>()?, [7, 8]);
        assert_eq!(merged(&run(places, [counting(&[0, 2]), counting(&[0, 2])]))?[0].dims(), [0, 2]);
        assert_refused(merged(&run(places, [counting(&[0, 3]), counting(&[1, 2])])), &["replica 0 has size 3 on dim 1", "size 2"]);
        assert_refused(merged(&run(places, [counting(&[1, 2]), without_data(&[1, 2], DType::F32)])), &["replica 1", "no data"]);
    }

    fn lists_are_joined_position_by_position(places) {
        let list = |items: &[&[f32]]| items.iter().map(|it| host(it, &[it.len()])).collect::<Vec<_>>();
        let first = list(&[&[1.0], &[2.0, 3.0]]);
        let joined = merged(&run(places, [first.clone(), list(&[&[4.0, 5.0], &[6.0]])]))?;
        assert_eq!(joined.iter().map(numbers).collect::<Vec<_>>(), [[1.0, 4.0, 5.0], [2.0, 3.0, 6.0]]);
        assert_refused(merged(&run(places, [first.clone(), list(&[&[4.0, 5.0]])])), &["length 1", "length 2"]);
        assert_refused(merged(&run(places, [first, vec![counting(&[1]), counting(&[])]])), &["position 1", "rank 0"]);
        assert_refused(merged(&run(places, [Item::from(counting(&[1])), list(&[&[1.0]]).into()])), &["a list", "a tensor"]);
        assert!(merged(&run(places, [list(&[]), list(&[])]))?.is_empty());
    }

    fn a_mismatch_fails_its_slot_and_suggests_not_merging(places) {
        for (second, parts) in [
            (counting(&[2, 4]), ["size 4 on dim 1", "size 3"]),
            (counting(&[2, 3]).to_dtype(DType::F64)?, ["float64", "float32"]),
            (with_lod(2, &[&[0, 2]]).expand(&[2, 3])?, ["1 levels of LoD", "0 levels"]),
        ] {
            let run = run(places, [counting(&[2, 3]), second]);
            assert_refused(merged(&run), &[&["slot 1", "replica 1", "fetch_unmerged"][..], &parts].concat());
            assert_eq!((unmerged(&run).len(), run.fetch(&["other", "v"])?.remove(0).wait()?.tensors()[0].numel()), (2, 2));
            assert_refused(run.fetch(&["v", "w"]), &["no value `w`", "`other`, `v`"]);
        }
    }

    fn a_name_twice_fills_two_slots_with_merged_lods(places) {
        let replicas = Replicas::new(&places, |_, x: &Tensor| Ok(Named::new().with("fed", x.clone()).with("y", (x + 1)?)))?;
        let run = replicas.run(&[with_lod(2, &[&[0, 2]]), with_lod(1, &[&[0, 1]])])?;
        let slots = run.fetch(&["y", "fed", "y"])?.into_iter().map(|slot| Ok(slot.wait()?.tensors()[0].clone())).collect::<Result<Vec<_>>>()?;
        assert_eq!(slots.iter().map(numbers).collect::<Vec<_>>(), [[1.0, 2.0, 1.0], [0.0, 1.0, 0.0], [1.0, 2.0, 1.0]]);
        assert!(slots.iter().all(|it| it.lod().levels() == [[0, 2, 3]]));
        assert_refused(graph::compile(|x: &Tensor| run.fetch(&["y"]).map(|_| x.clone())).run(&slots[0]), &["fetch", "cannot wait"]);
    }

    fn a_result_is_in_rank_order_and_outlives_later_runs(places) {
        let states = places.map(|place| on(place, &[0f32], &[1]));
        let replicas = Replicas::new(&places, |replica, x: &Tensor| {
            let slow = (0..if replica.rank == 0 { 30 } else { 0 }).try_fold(x.clone(), |x, _| ops::max::with().keepdim(true).call(&x))?;
            Ok(Named::new().with("state", ops::copy_(&states[replica.rank], &slow)?))
        })?;
        let [first, second] = [[1.0, 2.0], [9.0; 2]].map(|values| replicas.run(&values.map(|it| host(&[it], &[1])))?.fetch(&["state"]));
        drop(second?);
        assert_eq!(numbers(&first?.remove(0).wait()?.tensors()[0]), [1.0, 2.0]);
    }
}
