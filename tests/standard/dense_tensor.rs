//! Metas, holders, views and LoD.

use opwright::Lod;
use opwright::memory::{Allocator, Holder};
use opwright::ops;
use opwright::prelude::*;
use support::*;

#[test]
fn a_new_tensor_is_row_major_and_exactly_as_large_as_its_elements() -> Result<()> {
    for (dims, numel, strides, capacity) in [
        (&[2, 3, 4][..], 24, &[12, 4, 1][..], 96),
        (&[], 1, &[], 4),
        (&[2, 0, 3], 0, &[3, 3, 1], 0),
    ] {
        let x = Tensor::zeros(dims, DType::F32)?;
        assert_eq!((x.numel(), x.strides(), x.capacity()), (numel, strides, capacity));
        assert!(x.is_initialized() && x.is_contiguous());
        assert_eq!(x.place()?, Place::Cpu);
    }
    assert_eq!(Tensor::zeros(&[1; 32], DType::U8)?.rank(), 32);
    assert_refused(Tensor::zeros(&[1; 33], DType::U8), &["rank 33"]);
    Ok(())
}

#[test]
fn resizing_a_clone_leaves_the_original_alone() -> Result<()> {
    let a = counting(&[2, 3]);
    let mut b = a.clone();
    b.resize_and_allocate(&[1, 2])?;
    assert!(b.capacity() == 24 && b.is_shared_with(&a));
    assert_holds(&b, &[0.0, 1.0]);

    b.resize(&[4, 3])?;
    assert_refused(b.to_vec::<f32>(), &["overruns", "24 bytes"]);
    assert_refused(ops::relu(&b), &["relu", "`x`", "overruns"]);
    b.resize_and_allocate(&[4, 3])?;
    assert!(b.capacity() == 48 && !b.is_shared_with(&a));
    assert_holds(&a, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);

    assert_refused(a.t()?.resize(&[6]), &["not contiguous"]);
    Ok(())
}

#[test]
fn a_slice_shares_the_holder_until_it_outgrows_it() -> Result<()> {
    let whole = counting(&[4, 3]);
    let mut slice = whole.slice(1, 3)?;
    assert_eq!((slice.dims(), slice.offset(), slice.capacity()), (&[2, 3][..], 12, 48));
    assert_eq!(slice.to_vec::<f32>()?, [3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
    assert_refused(slice.to_vec::<i32>(), &["float32", "int32"]);
    assert_eq!(whole.slice(4, 4)?.dims(), [0, 3]);

    slice.resize_and_allocate(&[3, 3])?;
    assert!(slice.is_shared_with(&whole));
    slice.resize_and_allocate(&[4, 3])?;
    assert!(!slice.is_shared_with(&whole) && slice.offset() == 0);
    Ok(())
}

#[test]
fn a_tensor_without_data_is_allocated_on_request() -> Result<()> {
    let mut x = Tensor::without_data(Meta::new(&[3], DType::I64)?);
    assert!(!x.is_initialized() && x.capacity() == 0 && !x.is_shared_with(&x));
    assert_refused(x.place(), &["no data"]);
    assert_refused(ops::neg(&x), &["neg", "`x`", "no data"]);
    x.resize_and_allocate(&[3, 1])?;
    assert!(!x.is_initialized());

    assert_refused(x.allocate(Allocator::host(), DType::I64, 16), &["24", "16"]);
    x.allocate(Allocator::host(), DType::I64, 64)?;
    let before = x.clone();
    x.allocate(Allocator::host(), DType::C128, 0)?;
    assert!(x.capacity() == 64 && x.dtype() == DType::C128 && x.is_shared_with(&before));
    Ok(())
}

#[test]
fn an_adopted_holder_is_checked_for_bounds_and_alignment() -> Result<()> {
    let holder = counting(&[6]).holder().unwrap().clone();
    let adopt = |strides: &[isize], offset| {
        Tensor::from_holder(holder.clone(), Meta::new(&[3], DType::F32)?, strides, offset)
    };
    assert_holds(&adopt(&[-2], 20)?, &[5.0, 3.0, 1.0]);
    assert_refused(adopt(&[2], 8), &["overruns"]);
    assert_refused(adopt(&[-1], 4), &["overruns"]);
    assert_refused(adopt(&[isize::MAX], 0), &["overruns"]);
    assert_refused(adopt(&[1], 2), &["not aligned"]);
    assert_refused(adopt(&[1, 1], 0), &["`strides`"]);
    Ok(())
}

#[test]
fn any_byte_is_a_valid_bool() -> Result<()> {
    let holder = vector(&[0u8, 2, 255]).holder().unwrap().clone();
    let flags = Tensor::from_holder(holder, Meta::new(&[3], DType::Bool)?, &[1], 0)?;
    assert_eq!(flags.to_vec::<bool>()?, [false, true, true]);
    assert_holds(&ops::sum(&flags)?, &[2.0]);
    assert_holds(&ops::equal(&flags, &vector(&[true]))?, &[0.0, 1.0, 1.0]);
    Ok(())
}

#[test]
fn writes_raise_the_version_and_stop_at_a_read_only_holder() -> Result<()> {
    let x = counting(&[2]);
    let version = || x.holder().map(Holder::version);
    ops::relu(&x)?;
    assert_eq!(version(), Some(0));
    ops::add_(&x.flip(0)?, &x)?;
    x.fill(7)?;
    assert_eq!(version(), Some(2));

    x.holder().unwrap().make_read_only();
    assert_refused(ops::add_(&x.narrow(0, 0, 1)?, &counting(&[1])), &["add", "`x`", "read-only"]);
    assert_refused(x.fill(0), &["read-only"]);
    assert_holds(&x, &[7.0, 7.0]);

    // Its memory is the next small tensor's.
    drop(x);
    let next = counting(&[2]);
    let state = next.holder().map(|holder| (holder.version(), holder.is_read_only()));
    assert_eq!(state, Some((0, false)));
    Ok(())
}

#[test]
fn a_lod_is_checked_against_its_rules_and_the_rows() -> Result<()> {
    let set = |levels: &[&[usize]]| {
        counting(&[7, 2]).set_lod(Lod::new(levels.iter().map(|level| level.to_vec()).collect())?)
    };
    set(&[])?;
    set(&[&[0, 2, 3], &[0, 2, 2, 7]])?;
    counting(&[0]).set_lod(Lod::new(vec![vec![0]])?)?;
    assert_refused(set(&[&[1, 7]]), &["start at 0"]);
    assert_refused(set(&[&[]]), &["start at 0"]);
    assert_refused(set(&[&[0, 5, 3, 7]]), &["from 5 to 3"]);
    assert_refused(set(&[&[0, 6]]), &["ends at 6"]);
    assert_refused(set(&[&[0, 2], &[0, 2, 2, 7]]), &["ends at 2", "3 sequences"]);
    Ok(())
}

#[test]
fn a_lod_lasts_as_long_as_the_rows_do() -> Result<()> {
    let (mut x, lod) = (counting(&[4, 4]), Lod::new(vec![vec![0, 1, 4]])?);
    x.set_lod(lod.clone())?;
    let resized = |dims: &[usize]| {
        let mut resized = x.clone();
        resized.resize(dims).map(|()| resized)
    };
    for kept in [
        ops::relu(&x),
        ops::add(&counting(&[4]), &x),
        ops::softmax(&x),
        ops::max::with().axes(&[1]).call(&x),
        ops::matmul(&x, &x),
        ops::pad(&x, &[1, 1]),
        x.to_dtype(DType::F16),
        x.narrow(1, 0, 2),
        resized(&[4, 2]),
    ] {
        assert_eq!(kept?.lod(), &lod);
    }
    for dropped in [
        x.slice(0, 4),
        x.t(),
        x.flip(0),
        ops::sum::with().axes(&[0]).call(&x),
        ops::sort::with().axis(0).call(&x).map(|sorted| sorted.0),
        x.reshape(&[16]),
        resized(&[2, 4]),
    ] {
        assert!(dropped?.lod().levels().is_empty());
    }
    Ok(())
}

#[test]
fn the_layout_is_read_off_the_strides_and_carries_through_ops() -> Result<()> {
    let image = counting(&[2, 3, 4, 5]).to_layout(Layout::ChannelsLast)?;
    assert_eq!((image.dims(), image.strides()), (&[2, 3, 4, 5][..], &[60, 1, 15, 3][..]));
    for result in [
        ops::relu(&image),
        ops::add(&counting(&[3, 1, 1]), &image),
        ops::cast(&image, DType::F16),
        ops::concat(&[&image, &image]),
    ] {
        assert_eq!(result?.layout(), Layout::ChannelsLast);
    }
    assert!(image.to_layout(Layout::ChannelsLast)?.is_shared_with(&image));
    assert!(image.flatten(2, 3)?.is_shared_with(&image));
    assert!(!image.flatten(1, 2)?.is_shared_with(&image));
    Ok(())
}

#[test]
fn a_tensor_prints_its_rows_and_trims_long_axes() -> Result<()> {
    let printed = tensor(&[0.1f32, 2.0, -3.5, 4.0], &[2, 2]).t()?.to_string();
    assert_eq!(printed, "[[0.1, -3.5],\n [2.0, 4.0]] float32 [2, 2]");
    assert_eq!(format!("{:.2}", Tensor::scalar(0.126)?), "0.13 float64 []");
    assert_eq!(ops::arange(0, 2000)?.to_string(), "[0, 1, 2, ..., 1997, 1998, 1999] int64 [2000]");
    assert!(Tensor::scalar(true)?.expand(&[3; 30])?.to_string().len() < 1 << 20);
    Ok(())
}

#[test]
fn an_allocator_serves_its_tensors_from_its_cache() -> Result<()> {
    let (allocator, meta) = (Allocator::new(1 << 20), Meta::new(&[1024], DType::F32)?);
    for _ in 0..10 {
        let _tensor = Tensor::new_in(&allocator, meta.clone())?;
        assert_eq!(allocator.statistics().live_bytes, 4096);
    }
    let statistics = allocator.statistics();
    assert_eq!((statistics.system_allocations, statistics.cache_hits), (1, 9));
    assert_eq!(statistics.cached_bytes, 4096);
    Ok(())
}

#[test]
fn axes_of_size_one_come_and_go_without_a_copy() -> Result<()> {
    let x = counting(&[2, 3]).t()?;
    let squeezed = x.unsqueeze(-1)?.unsqueeze(0)?.squeeze(3)?.squeeze(1)?.squeeze(0)?;
    assert!(squeezed.is_shared_with(&x));
    assert_eq!((squeezed.dims(), squeezed.strides()), (&[3, 2][..], &[1, 3][..]));

    assert_refused(x.unsqueeze(3), &["unsqueeze", "axis 3"]);
    assert_refused(x.permute(&[1, 1]), &["permute", "`axes`"]);
    assert_refused(x.select(1, 2), &["select", "`index`", "size 2"]);
    assert_refused(x.slice_axis(0, .., 0), &["slice_axis", "`step`"]);
    assert_refused(x.expand(&[3, 4]), &["expand", "[3, 2]", "[3, 4]"]);
    assert_refused(x.reshape(&[5]), &["reshape", "[5]"]);
    Ok(())
}
