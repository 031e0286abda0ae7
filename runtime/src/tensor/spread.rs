//! What a distributed tensor is made of. All that takes other ranks is in `distributed`.

use std::sync::Arc;

use super::{Kind, Sparse, Tensor};
use crate::error::{Error, Result, in_op};
use crate::meta::Meta;
use crate::ranks::{Distribution, Mesh, Placement};

impl Tensor {
    /// What this rank holds of a distributed tensor. Writing it changes that.
    pub fn local(&self) -> Result<Self> {
        in_op("local", || self.as_distributed().map(|_| self.value_part().clone()))
    }

    /// The mesh of a distributed tensor.
    pub fn mesh(&self) -> Option<&Mesh> {
        Some(&self.distribution()?.mesh)
    }

    /// The placements of a distributed tensor: one for each axis of its mesh.
    pub fn placements(&self) -> Option<&[Placement]> {
        Some(&self.distribution()?.placements)
    }

    pub(crate) fn distribution(&self) -> Option<&Distribution> {
        self.sparse.as_ref()?.distribution.as_deref()
    }

    pub(crate) fn as_distributed(&self) -> Result<&Distribution> {
        let other =
            || Error::invalid(format!("expected a distributed tensor, found {}", self.kind()));
        self.distribution().ok_or_else(other)
    }

    /// `local` is this rank's part of shape `dims`.
    pub(crate) fn spread(local: Self, dims: &[usize], distribution: Distribution) -> Result<Self> {
        let (meta, distribution) = (Meta::new(dims, local.dtype())?, Some(Arc::new(distribution)));
        let parts = Sparse {
            kind: Kind::Distributed,
            is_coalesced: true,
            parts: vec![local],
            distribution,
        };
        Ok(Self::of_parts(meta, parts))
    }

    /// `local` has the dims of the present one.
    pub(crate) fn with_local(&self, local: Self) -> Result<Self> {
        Self::spread(local, self.dims(), self.as_distributed()?.clone())
    }

    /// As [`Tensor::permute`], whose checks `axes` have passed.
    pub(super) fn permuted_everywhere(&self, axes: &[usize]) -> Result<Self> {
        let mut distribution = self.as_distributed()?.clone();
        for placement in &mut distribution.placements {
            if let Placement::Shard(dim) = placement {
                *dim = axes.iter().position(|axis| axis == dim).expect("the axes are an order");
            }
        }
        let dims: Vec<_> = axes.iter().map(|&axis| self.dims()[axis]).collect();
        Self::spread(self.value_part().permute(axes)?, &dims, distribution)
    }
}
