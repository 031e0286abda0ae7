//! The rules of input preparation, as plainly as they can be written.

use opwright::dispatch::Flag;
use opwright::{DType, Family, Layout};

/// Where the kernel runs, and where its parameter takes the tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Site {
    Cpu,
    /// The CPU's kernel, for a call on the device.
    Fallback,
    Device,
    Host,
    Anywhere,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Param {
    Packed,
    ChannelsLast,
    Strided,
    View,
    Rows,
    Coo,
    Csr,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Where {
    Cpu,
    Pinned,
    /// The device of the call, if it is on one.
    Own,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Contiguous(Layout),
    Stepped(Layout),
    Transposed,
    Broadcast,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub site: Site,
    pub param: Param,
    pub kernel_dtype: DType,
    pub place: Where,
    pub dtype: DType,
    pub storage: Storage,
    pub flag: Flag,
    pub may_move: bool,
    pub may_change_layout: bool,
}

/// What the kernel gets.
#[derive(Debug, PartialEq)]
pub struct Prepared {
    /// `Cpu` for the host.
    pub place: Where,
    pub dtype: DType,
    pub is_moved: bool,
    pub is_cast: bool,
    pub is_repacked: bool,
}

impl Param {
    pub fn is_sparse(self) -> bool {
        matches!(self, Self::Rows | Self::Coo | Self::Csr)
    }

    pub fn layout(self) -> Option<Layout> {
        match self {
            Self::Strided | Self::View => None,
            Self::ChannelsLast => Some(Layout::ChannelsLast),
            _ => Some(Layout::RowMajor),
        }
    }
}

impl Case {
    /// Or else the words that the error must have.
    pub fn prepared(self) -> Result<Prepared, String> {
        let stops = self.flag == Flag::SkipTransform;
        let may_move = self.may_move && !stops;
        let side = if self.place == Where::Pinned { Where::Cpu } else { self.place };
        let place = match self.site {
            Site::Cpu | Site::Fallback | Site::Host => Where::Cpu,
            Site::Device => Where::Own,
            Site::Anywhere if self.place == Where::Pinned && may_move => Where::Own,
            Site::Anywhere => side,
        };
        if place != side && !may_move && (self.site, side) != (Site::Fallback, Where::Own) {
            return Err("move it with `to`".into());
        }

        let dtype = if self.param == Param::View { self.dtype } else { self.kernel_dtype };
        let may_cast = !stops
            && !self.param.is_sparse()
            && dtype.family() >= self.dtype.family()
            && (self.flag == Flag::SupportTransDtype || dtype.family() == Family::Complex);
        if dtype != self.dtype && !may_cast {
            return Err(format!("needs {dtype}, found {}", self.dtype));
        }

        let found = match self.storage {
            Storage::Contiguous(layout) | Storage::Stepped(layout) => layout,
            Storage::Transposed | Storage::Broadcast => Layout::RowMajor,
        };
        if let Some(needed) = self.param.layout().filter(|&needed| needed != found)
            && !self.param.is_sparse()
            && (stops || !self.may_change_layout)
        {
            return Err(format!("needs {needed}, found {found}"));
        }

        let is_repacked =
            self.param.layout().is_some_and(|it| self.storage != Storage::Contiguous(it));
        let (is_moved, is_cast) = (place != side, dtype != self.dtype);
        Ok(Prepared { place, dtype, is_moved, is_cast, is_repacked })
    }
}
