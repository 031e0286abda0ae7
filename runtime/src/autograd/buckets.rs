//! Sums gradients over the ranks while the backward pass goes on, in *buckets*: groups that share one all-reduce.
//!
//! The buckets and their order depend only on the list of parameters. So all ranks start the same all-reduces in the
//! same order, even if they compute different gradients, or finish them in a different order.

use std::ops::Range;

use super::adjoints::dense;
use crate::distributed::{Group, Pending};
use crate::error::Result;
use crate::meta::Meta;
use crate::place::Place;
use crate::tensor::Tensor;

/// The bytes of gradients in the first all-reduce, and in each later one. The first is small, so that it starts early.
const FIRST_BYTES: usize = 1 << 20;
const BYTES: usize = 25 << 20;

pub(super) struct Buckets {
    group: Group,
    parameters: Vec<(Place, Meta)>,
    /// For each bucket, the range of parameters whose gradients it all-reduces. The first has the last parameters.
    buckets: Vec<Range<usize>>,
    complete: Vec<Option<Tensor>>,
    started: Vec<Pending>,
}

impl Buckets {
    pub(super) fn new(parameters: &[&Tensor]) -> Result<Self> {
        let form = |it: &&Tensor| {
            let holder = it.readable().map_err(|error| error.in_argument("parameters"))?;
            Ok((holder.place(), it.meta().clone()))
        };
        let parameters = parameters.iter().map(form).collect::<Result<Vec<_>>>()?;
        let (mut buckets, mut bytes) = (Vec::<Range<usize>>::new(), 0);
        for (index, (place, meta)) in parameters.iter().enumerate().rev() {
            let has_room = bytes < if buckets.len() == 1 { FIRST_BYTES } else { BYTES };
            let next = parameters.get(index + 1).map(|(place, meta)| (place, meta.dtype()));
            let is_alike = next == Some((place, meta.dtype()));
            match buckets.last_mut().filter(|_| has_room && is_alike) {
                Some(bucket) => (bucket.start, bytes) = (index, bytes + meta.byte_size()),
                None => {
                    buckets.push(index..index + 1);
                    bytes = meta.byte_size();
                }
            }
        }
        let complete = vec![None; parameters.len()];
        Ok(Self { group: Group::all(), parameters, buckets, complete, started: Vec::new() })
    }

    pub(super) fn insert(&mut self, index: usize, gradient: Tensor) -> Result<()> {
        self.complete[index] = Some(gradient);
        // Starts the buckets' all-reduces in order, while the next bucket has all its gradients. The check is cheap: it
        // usually fails on a bucket's first parameter, which tends to get its gradient last.
        while let Some(bucket) = self.buckets.get(self.started.len()).cloned()
            && self.complete[bucket.clone()].iter().all(Option::is_some)
        {
            let (place, first) = &self.parameters[bucket.start];
            let len = self.parameters[bucket.clone()].iter().map(|it| it.1.numel()).sum();
            let flat = Tensor::blank(*place, Meta::new(&[len], first.dtype())?)?;
            let parts = self.parts(bucket.clone(), &flat)?;
            for (part, gradient) in parts.iter().zip(&mut self.complete[bucket]) {
                gradient.take().map_or(Ok(()), |gradient| part.copy_from(&dense(&gradient)?))?;
            }
            self.started.push(self.group.start_all_reduce(flat)?);
        }
        Ok(())
    }

    /// Waits for the all-reduces, and returns each parameter's summed gradient, as a view of its bucket's tensor.
    pub(super) fn finish(mut self) -> Result<Vec<Tensor>> {
        let sums = self.started.drain(..).map(Pending::wait).collect::<Result<Vec<_>>>();
        let sums = sums.map_err(|error| error.in_op("all_reduce"))?;
        let buckets = self.buckets.iter().cloned().zip(&sums).rev();
        let parts = buckets.map(|(bucket, sum)| self.parts(bucket, sum));
        Ok(parts.collect::<Result<Vec<_>>>()?.concat())
    }

    fn parts(&self, bucket: Range<usize>, flat: &Tensor) -> Result<Vec<Tensor>> {
        let mut end = 0;
        let part = |(_, meta): &(Place, Meta)| {
            end += meta.numel();
            flat.slice(end - meta.numel(), end)?.reshape(meta.dims())
        };
        self.parameters[bucket].iter().map(part).collect()
    }
}
