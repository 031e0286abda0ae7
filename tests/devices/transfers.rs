//! What crosses a link, and what it gives on the other side.

use opwright::memory::Allocator;
use opwright::prelude::*;
use opwright::{Lod, ops, profile, safetensors};

use crate::support::*;

#[test]
fn the_smaller_form_crosses_the_link() -> Result<()> {
    let (sim, place) = fresh();
    let (values, index) = (counting(&[10, 10]), ops::arange::with().place(place).call(0, 10)?);
    let target = Tensor::zeros(&[10, 10], DType::F32)?.to(place)?;
    // `index_copy_` casts its source to the dtype of the target.
    for (source, crossing, passes_on_device) in [
        (values.clone(), 400, 0),
        (values.to_dtype(DType::F64)?, 400, 0),
        (values.to_dtype(DType::F64)?.t()?, 400, 0),
        (values.to_dtype(DType::F16)?, 200, 1),
        (values.to_dtype(DType::F16)?.t()?, 200, 1),
        (values.to_dtype(DType::F64)?.to("pinned")?, 400, 0),
        (counting(&[10, 30]).slice_axis(1, .., 3)?, 400, 0),
        (counting(&[10]).expand(&[10, 10])?, 40, 1),
    ] {
        sim.take_traffic();
        let (result, profile) = profile::record(|| ops::index_copy_(&target, &index, &source));
        let traffic = sim.take_traffic();
        assert_eq!(traffic.uploaded_bytes, crossing, "{source:?}");
        assert_eq!(traffic.local_copies, passes_on_device, "{source:?}");
        assert_eq!((traffic.downloaded_bytes, profile.conversions().len()), (0, 1));
        assert_holds(&result?, &numbers(&source));
    }
    Ok(())
}

#[test]
fn so_it_does_on_the_way_down_and_between_devices() -> Result<()> {
    let ((sim, place), (peer, peer_place)) = (fresh(), fresh());
    for (from, to, crossing) in
        [(DType::F64, DType::F32, 24), (DType::F16, DType::F32, 12), (DType::F32, DType::F32, 24)]
    {
        let source = counting(&[3, 4]).to_dtype(from)?.to(place)?.narrow(1, 1, 2)?;
        for home in [Place::Cpu, Place::Pinned, peer_place] {
            let target = Tensor::zeros(&[3, 2], to)?.to(home)?;
            let _ = (sim.take_traffic(), peer.take_traffic());
            target.copy_from(&source)?;
            let found = (sim.traffic().downloaded_bytes, peer.traffic().peer_bytes);
            assert_eq!(found, if home == peer_place { (0, crossing) } else { (crossing, 0) });
            assert_holds(&target, &[1.0, 2.0, 5.0, 6.0, 9.0, 10.0]);
        }
    }
    Ok(())
}

#[test]
fn an_input_that_fits_costs_no_copy_and_no_allocation() -> Result<()> {
    let (sim, place) = fresh();
    let (x, allocator) = (counting(&[1000]).to(place)?, Allocator::of(place)?);
    let (before, _) = (allocator.statistics(), sim.take_traffic());
    ops::add_(&x, &x)?;
    assert_eq!(allocator.statistics(), before);
    let traffic = sim.traffic();
    assert_eq!((traffic.launches, traffic.local_copies, traffic.uploaded_bytes), (1, 0, 0));
    Ok(())
}

#[test]
fn every_pair_of_places_gives_what_the_cpu_gives() -> Result<()> {
    type Arrange = fn(Tensor) -> Result<Tensor>;
    let sources: [Arrange; 5] = [
        |x| x.narrow(0, 1, 3)?.narrow(1, 0, 3),
        |x| x.flatten(0, 1)?.narrow(0, 2, 9)?.reshape(&[3, 3]),
        |x| x.slice_axis(0, .., -2)?.slice_axis(1, 1.., 2)?.t(),
        |x| x.select(1, 4)?.narrow(0, 0, 3),
        |x| x.select(0, 2)?.select(0, 3),
    ];
    let transposed: Arrange = |x| x.flatten(0, 1)?.narrow(0, 5, 9)?.reshape(&[3, 3])?.t()?.flip(0);
    let targets = [sources[1], sources[2], transposed];

    let places = [Place::Cpu, Place::Pinned, fresh().1, fresh().1, NPU];
    for (from, to) in places.iter().flat_map(|&from| places.map(|to| (from, to))) {
        for (source, target) in
            sources.iter().flat_map(|source| targets.map(|target| (source, target)))
        {
            for dtype in [DType::I16, DType::F32, DType::F64] {
                let (values, expected) =
                    (counting(&[6, 6]), ops::neg(&counting(&[6, 6]))?.to_dtype(dtype)?);
                let found = expected.copy()?.to(to)?;
                target(found.clone())?.copy_from(&source(values.to(from)?)?)?;
                target(expected.clone())?.copy_from(&source(values)?)?;
                assert_eq!(numbers(&found), numbers(&expected), "from {from} to {dtype} on {to}");
            }
        }
    }
    Ok(())
}

#[test]
fn tensor_methods_work_in_every_place() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    for place in [Place::Pinned, fresh().1, NPU] {
        let mut x = counting(&[2, 3]);
        x.set_lod(Lod::new(vec![vec![0, 2]])?)?;
        let moved = x.to(place)?;
        assert_eq!((moved.place()?, moved.lod()), (place, x.lod()));
        assert!(moved.to(place)?.is_shared_with(&moved));
        assert_eq!(moved.t()?.to(Place::Cpu)?.strides(), [1, 3], "the order of the axes is kept");
        let row = moved.select(0, 1)?.to_string();
        assert_eq!(row, format!("[3.0, 4.0, 5.0] float32 [3] on {place}"));

        let results =
            [moved.t()?.reshape(&[6])?, moved.t()?.contiguous()?, moved.to_dtype(DType::I8)?.t()?];
        for result in results {
            assert_eq!(result.place()?, place);
            assert_holds(&result, &[0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
        }
        moved.copy_from(&moved.flip(1)?)?;
        moved.select(1, 1)?.fill(9)?;
        assert_holds(&(&moved + 1.0)?, &[3.0, 10.0, 1.0, 6.0, 10.0, 4.0]);
        assert_eq!(moved.holder().unwrap().version(), 2);
        assert_eq!(moved.narrow(1, 0, 0)?.to(Place::Cpu)?.dims(), [2, 0]);

        let path = folder.path().join("x.safetensors");
        safetensors::save(&path, [("x", &moved.t()?)])?;
        assert_holds(&safetensors::load(&path)?["x"], &[2.0, 5.0, 9.0, 9.0, 0.0, 3.0]);
    }
    assert_refused(counting(&[1]).to("sim"), &["to", "`sim` is not a place"]);
    Ok(())
}

#[test]
fn a_new_holder_is_in_the_old_ones_place_or_the_allocators() -> Result<()> {
    let (_, place) = fresh();
    let mut x = counting(&[4]).to(place)?;
    x.resize_and_allocate(&[400])?;
    assert_eq!((x.place()?, x.capacity()), (place, 1600));

    let before = x.clone();
    x.allocate(&Allocator::of(place)?, DType::I32, 0)?;
    assert!(x.is_shared_with(&before));
    for other in [Place::Pinned, Place::Cpu, place] {
        x.allocate(&Allocator::of(other)?, DType::I32, 0)?;
        assert!(x.place()? == other && !x.is_shared_with(&before));
    }
    Ok(())
}
