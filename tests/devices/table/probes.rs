//! Kernels that report what they are given.

use std::cell::RefCell;

use opwright::dispatch::Op;
use opwright::prelude::*;
use opwright::sim::Sim;

use super::model::{Param, Site};

opwright::include_ops!("probes");

/// A dense tensor, or the values of a sparse one, as a kernel got it.
#[derive(Debug)]
pub struct Seen {
    /// `Cpu` for anything on the host.
    pub place: Place,
    pub dtype: DType,
    pub strides: Vec<isize>,
    /// In row-major order of their indices.
    pub values: Vec<c64>,
    /// Those of a sparse tensor, one array after another.
    pub indices: Vec<i64>,
}

thread_local! {
    pub static SEEN: RefCell<Vec<Seen>> = const { RefCell::new(Vec::new()) };
}

trait OnTheHost {
    fn seen(&self) -> Seen;
}

fn on_host<T: Element>(
    strides: &[isize],
    values: impl Iterator<Item = T>,
    indices: Vec<usize>,
) -> Seen {
    Seen {
        place: Place::Cpu,
        dtype: T::DTYPE,
        strides: strides.to_vec(),
        values: values.map(T::cast).collect(),
        indices: indices.into_iter().map(|index| index as i64).collect(),
    }
}

impl<T: Element> OnTheHost for In<'_, T> {
    fn seen(&self) -> Seen {
        on_host(&Layout::RowMajor.strides(self.dims()), self.iter().copied(), Vec::new())
    }
}

impl<T: Element> OnTheHost for ChannelsLast<'_, T> {
    fn seen(&self) -> Seen {
        let strides = Layout::ChannelsLast.strides(self.dims());
        let offsets = opwright::shape::Offsets::new(self.dims(), &strides, 0);
        on_host(&strides, offsets.map(|offset| self[offset]), Vec::new())
    }
}

impl<T: Element> OnTheHost for Strided<'_, T> {
    fn seen(&self) -> Seen {
        on_host(self.strides(), self.iter(), Vec::new())
    }
}

impl OnTheHost for View<'_> {
    fn seen(&self) -> Seen {
        let values = self.cast_to_vec::<c64>().unwrap().into_iter();
        Seen { dtype: self.meta().dtype(), ..on_host(self.strides(), values, Vec::new()) }
    }
}

impl<T: Element> OnTheHost for SelectedRows<'_, T> {
    fn seen(&self) -> Seen {
        let strides = Layout::RowMajor.strides(self.dims());
        let rows = (0..self.nnz()).map(|it| self.rows().at(it));
        on_host(&strides, self.values().iter().copied(), rows.collect())
    }
}

impl<T: Element> OnTheHost for Coo<'_, T> {
    fn seen(&self) -> Seen {
        let (strides, indices) = (Layout::RowMajor.strides(self.dims()), self.indices(0));
        let indices = (0..self.nnz()).map(|it| indices.at(it));
        on_host(&strides, self.values().iter().copied(), indices.collect())
    }
}

impl<T: Element> OnTheHost for Csr<'_, T> {
    fn seen(&self) -> Seen {
        let offsets = [0].into_iter().chain(self.rows().map(|row| row.end));
        let indices = offsets.chain((0..self.nnz()).map(|it| self.cols().at(it)));
        on_host(&[1], self.values().iter().copied(), indices.collect())
    }
}

trait Probed {
    fn seen(&self, launch: &Launch<Sim>) -> Seen;
}

fn on_device(tensor: &opwright::kernel::DeviceTensor, launch: &Launch<Sim>) -> Seen {
    let read_indices = |part| launch.read::<i64>(part).unwrap();
    Seen {
        place: tensor.place(),
        dtype: tensor.meta().dtype(),
        strides: tensor.strides().to_vec(),
        values: launch.read(tensor).unwrap(),
        indices: tensor.indices().iter().flat_map(read_indices).collect(),
    }
}

impl<P> Probed for OnDevice<'_, P> {
    fn seen(&self, launch: &Launch<Sim>) -> Seen {
        on_device(self, launch)
    }
}

impl<P: OnTheHost> Probed for OnHost<P> {
    fn seen(&self, _: &Launch<Sim>) -> Seen {
        self.0.seen()
    }
}

impl<P: OnTheHost> Probed for Anywhere<'_, P> {
    fn seen(&self, launch: &Launch<Sim>) -> Seen {
        match self {
            Self::Host(tensor) => tensor.seen(),
            Self::Device(tensor) => on_device(tensor, launch),
            Self::OtherDevice(tensor) => on_device(tensor, launch),
        }
    }
}

fn report<P>(
    one: P,
    maybe: Option<P>,
    list: Vec<P>,
    maybe_list: Option<Vec<P>>,
    seen: impl Fn(&P) -> Seen,
) {
    let all = [one].into_iter().chain(maybe).chain(list).chain(maybe_list.into_iter().flatten());
    SEEN.set(all.map(|tensor| seen(&tensor)).collect());
}

#[infer_meta(implements = crate::table::probes::ops::scalar)]
fn scalar(dtype: DType) -> Result<Meta> {
    Meta::new(&[], dtype)
}

macro_rules! probes {
    ($($param:ident: $ty:ty => $cpu:ident, $device:ident, $host:ident, $anywhere:ident;)*) => {
        $(
            #[kernel(implements = crate::table::probes::ops::$cpu, dtypes = [f32, c64])]
            fn $cpu<T: Element>(one: $ty, maybe: Option<$ty>, list: Vec<$ty>, maybe_list: Option<Vec<$ty>>, _out: Out<T>) {
                report(one, maybe, list, maybe_list, OnTheHost::seen);
            }

            probes!(@device $device: OnDevice<$ty>);
            probes!(@device $host: OnHost<$ty>);
            probes!(@device $anywhere: Anywhere<$ty>);
        )*

        /// The kernels that a device must lack for a call to fall back.
        pub const CPU_KERNELS: &[&str] = &[$(stringify!($cpu)),*];

        pub fn op(site: Site, param: Param) -> &'static Op {
            match (site, param) {
                $(
                    (Site::Cpu | Site::Fallback, Param::$param) => &ops::$cpu::OP,
                    (Site::Device, Param::$param) => &ops::$device::OP,
                    (Site::Host, Param::$param) => &ops::$host::OP,
                    (Site::Anywhere, Param::$param) => &ops::$anywhere::OP,
                )*
            }
        }
    };
    (@device $name:ident: $ty:ty) => {
        #[kernel(implements = crate::table::probes::ops::$name, place = sim, dtypes = [f32, c64])]
        fn $name<T: Element>(
            launch: Launch<Sim>,
            one: $ty,
            maybe: Option<$ty>,
            list: Vec<$ty>,
            maybe_list: Option<Vec<$ty>>,
            _out: OnDevice<Out<T>>,
        ) {
            report(one, maybe, list, maybe_list, |tensor| tensor.seen(&launch));
        }
    };
}

probes! {
    Packed: In<T> => cpu_packed, device_packed, host_packed, anywhere_packed;
    ChannelsLast: ChannelsLast<T> => cpu_channels_last, device_channels_last, host_channels_last, anywhere_channels_last;
    Strided: Strided<T> => cpu_strided, device_strided, host_strided, anywhere_strided;
    View: View => cpu_view, device_view, host_view, anywhere_view;
    Rows: SelectedRows<T> => cpu_rows, device_rows, host_rows, anywhere_rows;
    Coo: Coo<T> => cpu_coo, device_coo, host_coo, anywhere_coo;
    Csr: Csr<T> => cpu_csr, device_csr, host_csr, anywhere_csr;
}
