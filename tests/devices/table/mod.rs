//! Every mix of input form, kind, place, dtype, layout, contiguity, flag and policy, against a model.

mod model;
mod probes;

use opwright::dispatch::{Flag, Input};
use opwright::prelude::*;
use opwright::sim::Sim;
use opwright::{Policy, profile};

use model::{Case, Param, Site, Storage, Where};
use probes::SEEN;

const FORMS: [&str; 4] = ["one", "maybe", "list", "maybe_list"];
const DIMS: [usize; 4] = [2, 3, 2, 4];

/// The two devices of one test.
#[derive(Clone, Copy)]
struct Places {
    own: Place,
    other: Place,
}

impl Places {
    fn of(self, place: Where) -> Place {
        match place {
            Where::Cpu => Place::Cpu,
            Where::Pinned => Place::Pinned,
            Where::Own => self.own,
            Where::Other => self.other,
        }
    }
}

/// A tensor, with what it holds.
struct Operand {
    tensor: Tensor,
    values: Vec<c64>,
    indices: Vec<i64>,
}

/// `None` where the values of CSR, which are a vector, cannot lie in that way.
fn operand(param: Param, place: Place, dtype: DType, storage: Storage) -> Result<Option<Operand>> {
    let dims = if param == Param::Csr { &[4][..] } else { &DIMS };
    let last = dims.len() - 1;
    let blank = |dims: &[usize], layout| Tensor::zeros(dims, dtype)?.to_layout(layout)?.to(place);
    let mut stored = match storage {
        Storage::Contiguous(Layout::ChannelsLast)
        | Storage::Stepped(Layout::ChannelsLast)
        | Storage::Transposed
            if param == Param::Csr =>
        {
            return Ok(None);
        }
        Storage::Contiguous(layout) => blank(dims, layout)?,
        Storage::Stepped(layout) => {
            blank(&[&dims[..last], &[8]].concat(), layout)?.slice_axis(last, 1.., 2)?
        }
        Storage::Transposed => blank(&[2, 3, 4, 2], Layout::RowMajor)?.t()?,
        Storage::Broadcast => blank(&[&dims[..last], &[1]].concat(), Layout::RowMajor)?,
    };
    let counting = Tensor::from_vec((1..=stored.numel() as i32).collect(), stored.dims())?;
    stored.copy_from(&counting)?;
    stored = stored.expand(dims)?;

    let index = |values: &[i64], dims: &[usize]| Tensor::from_slice(values, dims)?.to(place);
    let (tensor, indices) = match param {
        Param::Rows => (Tensor::selected_rows(5, &[4, 1], &stored)?, vec![4, 1]),
        Param::Coo => {
            (Tensor::sparse_coo(&[5, 3, 2, 4], &index(&[3, 0], &[1, 2])?, &stored)?, vec![3, 0])
        }
        Param::Csr => {
            let (crows, cols) = (index(&[0, 1, 4], &[3])?, index(&[2, 0, 1, 2], &[4])?);
            (Tensor::sparse_csr(&[2, 3], &crows, &cols, &stored)?, vec![0, 1, 4, 2, 0, 1, 2])
        }
        _ => (stored, Vec::new()),
    };
    let values = counting.expand(dims)?.to_dtype(DType::C64)?.to_vec()?;
    Ok(Some(Operand { tensor, values, indices }))
}

/// Calls the op with `operand` in one form, among tensors that fit. In a list it comes second.
fn check(case: Case, places: Places, form: usize, operand: &Operand, fitting: &Tensor) {
    let tensor = &operand.tensor;
    let (pair, lone) = ([fitting, tensor], [fitting]);
    let inputs = [
        Input::prepare(if form == 0 { tensor } else { fitting }, case.flag),
        Input::prepare((form == 1).then_some(tensor), case.flag),
        Input::prepare(if form == 2 { &pair[..] } else { &lone[..] }, case.flag),
        Input::prepare((form == 3).then_some(&pair[..]), case.flag),
    ];
    let home = if case.site == Site::Cpu { Place::Cpu } else { places.own };
    let attrs = [home.into(), case.kernel_dtype.into()];
    let policy =
        Policy::PERMISSIVE.change_place(case.may_move).change_layout(case.may_change_layout);
    let op = probes::op(case.site, case.param);
    let (result, profile) =
        profile::record(|| policy.scope(|| op.call(&inputs, &attrs).run_single()));
    let context = format!("{case:?} as `{}`", FORMS[form]);

    let (out, expected) = match (result, case.prepared()) {
        (Ok(out), Ok(expected)) => (out, expected),
        (Err(error), Err(words)) => {
            let blamed = (error.op(), error.argument());
            assert_eq!(blamed, (Some(op.name()), Some(FORMS[form])), "{context}");
            return assert!(error.to_string().contains(&words), "{context}: {error}");
        }
        (found, expected) => panic!("{context}: found {found:?}, expected {expected:?}"),
    };
    assert_eq!(out.place().unwrap(), home, "{context}");
    assert_eq!(profile.fallbacks().len(), usize::from(case.site == Site::Fallback), "{context}");

    let all = SEEN.take();
    assert_eq!(all.len(), [2, 3, 3, 4][form], "{context}: absent inputs stay absent");
    let seen = &all[form];
    assert_eq!((seen.place, seen.dtype), (places.of(expected.place), expected.dtype), "{context}");
    assert_eq!((&seen.values, &seen.indices), (&operand.values, &operand.indices), "{context}");

    let stored = tensor.values().unwrap_or_else(|_| tensor.clone());
    let is_copied = expected.is_moved || expected.is_cast || expected.is_repacked;
    if let Some(layout) = case.param.layout() {
        assert_eq!(seen.strides, *layout.strides(stored.dims()), "{context}");
    } else if !is_copied {
        assert_eq!(seen.strides, stored.strides(), "{context}");
    }

    // One copy of the values does it all. Indices are only ever moved.
    let copies: Vec<_> = profile.conversions().iter().filter(|it| !it.is_output).collect();
    let index_arrays = usize::from(case.param.is_sparse()) + usize::from(case.param == Param::Csr);
    let expected_copies = usize::from(is_copied) + index_arrays * usize::from(expected.is_moved);
    assert_eq!(copies.len(), expected_copies, "{context}");
    if let Some(copy) = copies.last() {
        let is_repacked = copy.layout.is_some() || copy.made_contiguous;
        let found = (copy.place.is_some(), copy.dtype.is_some(), is_repacked);
        assert_eq!(found, (expected.is_moved, expected.is_cast, expected.is_repacked), "{context}");
        assert_eq!(copy.argument, FORMS[form], "{context}");
        assert_eq!(copy.bytes, stored.numel() * expected.dtype.size(), "{context}");
    }
}

/// One element of each list, in every combination.
macro_rules! for_every {
    ($body:block) => { $body };
    ($name:pat in $values:expr, $($rest:tt)+) => { for $name in $values { for_every!($($rest)+) } };
}

fn check_site(site: Site) -> Result<()> {
    let (own, other) = (Sim::fresh()?, Sim::fresh()?);
    own.set_lacking(probes::CPU_KERNELS);
    let places = Places { own: own.place(), other: other.place() };
    let [row_major, channels_last] = [Layout::RowMajor, Layout::ChannelsLast];
    let storages = [
        Storage::Contiguous(row_major),
        Storage::Contiguous(channels_last),
        Storage::Stepped(row_major),
        Storage::Stepped(channels_last),
        Storage::Transposed,
        Storage::Broadcast,
    ];
    for_every!(
        param in [Param::Packed, Param::ChannelsLast, Param::Strided, Param::View, Param::Rows, Param::Coo, Param::Csr],
        kernel_dtype in [DType::F32, DType::C64],
        place in [Where::Cpu, Where::Pinned, Where::Own, Where::Other],
        dtype in [DType::I32, DType::F32, DType::F64, DType::C64],
        storage in storages,
        {
            let Some(tested) = operand(param, places.of(place), dtype, storage)? else { continue };
            let (needed, layout) = (if site == Site::Device { places.own } else { Place::Cpu }, param.layout());
            let fitting = operand(param, needed, kernel_dtype, Storage::Contiguous(layout.unwrap_or(row_major)))?;
            let holder = tested.tensor.values().unwrap_or_else(|_| tested.tensor.clone()).holder().cloned();
            let version = holder.as_ref().map(|holder| holder.version());
            for_every!(
                flag in [Flag::Default, Flag::SupportTransDtype, Flag::SkipTransform],
                (may_move, may_change_layout) in [(true, true), (false, true), (true, false)],
                form in 0..FORMS.len(),
                {
                    let case = Case { site, param, kernel_dtype, place, dtype, storage, flag, may_move, may_change_layout };
                    check(case, places, form, &tested, &fitting.as_ref().unwrap().tensor);
                }
            );
            assert_eq!(holder.map(|holder| holder.version()), version, "preparing changes no tensor");
        }
    );
    assert_eq!((own.races(), other.races()), (vec![], vec![]));
    Ok(())
}

#[test]
fn a_kernel_of_the_cpu() -> Result<()> {
    check_site(Site::Cpu)
}

#[test]
fn a_fallback() -> Result<()> {
    check_site(Site::Fallback)
}

#[test]
fn a_parameter_on_the_device() -> Result<()> {
    check_site(Site::Device)
}

#[test]
fn a_parameter_on_the_host() -> Result<()> {
    check_site(Site::Host)
}

#[test]
fn a_parameter_of_any_place() -> Result<()> {
    check_site(Site::Anywhere)
}
