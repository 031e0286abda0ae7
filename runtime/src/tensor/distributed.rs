//! The parts of a distributed tensor. The code that communicates with other ranks is in `crate::distributed`.

use super::{Compound, Tensor};
use crate::error::{Error, Result, in_op};
use crate::intercept::Interceptor;
use crate::meta::Meta;
use crate::ranks::{Distribution, Mesh, Placement};

pub(super) struct Distributed {
    /// The part that this rank holds.
    pub(super) local: Tensor,
    distribution: Distribution,
    /// SPMD dispatch, which gets every call that the tensor is an input of, before the thread's own interceptors do.
    interceptor: &'static (dyn Interceptor + Sync),
}

impl Tensor {
    /// The dense part of a distributed tensor that this rank holds. Writing to it changes the distributed tensor.
    pub fn local(&self) -> Result<Self> {
        in_op("local", || self.as_distributed().map(|_| self.value_part().clone()))
    }

    /// The grid of ranks that a distributed tensor is spread over, or `None` for any other tensor.
    pub fn mesh(&self) -> Option<&Mesh> {
        Some(&self.distribution()?.mesh)
    }

    /// How a distributed tensor is divided along each axis of its mesh of ranks, or `None` for any other tensor.
    pub fn placements(&self) -> Option<&[Placement]> {
        Some(&self.distribution()?.placements)
    }

    pub(crate) fn distribution(&self) -> Option<&Distribution> {
        Some(&self.distributed()?.distribution)
    }

    pub(crate) fn as_distributed(&self) -> Result<&Distribution> {
        self.expect_distributed().map(|it| &it.distribution)
    }

    /// The SPMD dispatch that handles calls on this tensor if it is distributed, and `None` for any other tensor.
    #[inline(always)]
    pub(crate) fn interceptor(&self) -> Option<&'static (dyn Interceptor + Sync)> {
        Some(self.distributed()?.interceptor)
    }

    /// A distributed tensor of shape `dims`, of which this rank holds `local`.
    pub(crate) fn distributed_from(
        local: Self,
        dims: &[usize],
        distribution: Distribution,
        interceptor: &'static (dyn Interceptor + Sync),
    ) -> Result<Self> {
        let meta = Meta::new(dims, local.dtype())?;
        Ok(Self::made_of(
            meta,
            Compound::Distributed(Distributed { local, distribution, interceptor }),
        ))
    }

    /// Returns this distributed tensor with this rank's part replaced by `local`, which must have that part's dims.
    pub(crate) fn with_local(&self, local: Self) -> Result<Self> {
        let Distributed { distribution, interceptor, .. } = self.expect_distributed()?;
        Self::distributed_from(local, self.dims(), distribution.clone(), *interceptor)
    }

    /// Permutes the axes of a distributed tensor without communication: this rank permutes its own part, and each
    /// sharded dim is renumbered. The caller has checked that `axes` is a permutation.
    pub(super) fn permuted_everywhere(&self, axes: &[usize]) -> Result<Self> {
        let Distributed { local, distribution, interceptor } = self.expect_distributed()?;
        let mut distribution = distribution.clone();
        for placement in &mut distribution.placements {
            if let Placement::Shard(dim) = placement {
                *dim = axes.iter().position(|axis| axis == dim).expect("the axes are an order");
            }
        }
        let dims: Vec<_> = axes.iter().map(|&axis| self.dims()[axis]).collect();
        Self::distributed_from(local.permute(axes)?, &dims, distribution, *interceptor)
    }

    #[inline(always)]
    fn distributed(&self) -> Option<&Distributed> {
        if let Some(Compound::Distributed(it)) = self.compound.as_deref() { Some(it) } else { None }
    }

    fn expect_distributed(&self) -> Result<&Distributed> {
        let other =
            || Error::invalid(format!("expected a distributed tensor, found {}", self.kind()));
        self.distributed().ok_or_else(other)
    }
}
