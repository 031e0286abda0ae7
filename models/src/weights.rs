//! A model's tensors, by name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use opwright::safetensors::Reader;
use opwright::{DType, Error, Place, Result, Tensor, ops};

/// The tensors of a `.safetensors` file or of the shards that stand for it, or else random ones.
pub struct Weights {
    source: Source,
    place: Place,
}

enum Source {
    File(PathBuf, Reader),
    Random(HashMap<String, Vec<i64>>, DType),
}

impl Weights {
    /// A sharded model has `model.safetensors.index.json` where another has `model.safetensors`. The files are
    /// mapped, and each tensor moves to `place` when it is taken.
    pub fn load(path: &Path, place: Place) -> Result<Self> {
        let index = path.with_added_extension("index.json");
        let path = if !path.exists() && index.exists() { index } else { path.to_owned() };
        let reader = Reader::map(&path)?;
        Ok(Self { source: Source::File(path, reader), place })
    }

    /// Each tensor is drawn in `place` when it is taken, at a size that keeps the activations finite.
    pub fn random(shapes: &Shapes, dtype: DType, place: Place) -> Self {
        Self { source: Source::Random(shapes.0.iter().cloned().collect(), dtype), place }
    }

    pub fn has(&self, name: &str) -> bool {
        match &self.source {
            Source::File(_, reader) => reader.contains(name),
            Source::Random(shapes, _) => shapes.contains_key(name),
        }
    }

    pub fn take(&self, name: &str) -> Result<Tensor> {
        match &self.source {
            Source::File(path, _) if !self.has(name) => Err(Error::invalid(format!(
                "{} is another model: it lacks `{name}`",
                path.display()
            ))),
            Source::File(_, reader) => reader.tensor(name)?.to(self.place),
            Source::Random(shapes, dtype) => {
                let dims = shapes
                    .get(name)
                    .ok_or_else(|| Error::invalid(format!("the shapes lack `{name}`")))?;
                let bound = (dims[1..].iter().product::<i64>() as f64).sqrt().recip();
                let low = if dims.len() == 1 { 0.5 } else { -bound };
                ops::uniform::with().low(low).high(bound).dtype(*dtype).place(self.place).call(dims)
            }
        }
    }
}

/// The names and dims of a model's weights.
#[derive(Default)]
pub struct Shapes(pub Vec<(String, Vec<i64>)>);

impl Shapes {
    /// Adds a tensor of `dims` for each of the `parts` of `layer`.
    pub fn add(&mut self, layer: &str, parts: &[&str], dims: &[i64]) {
        self.0.extend(parts.iter().map(|part| (format!("{layer}.{part}"), dims.to_vec())));
    }

    /// Adds a weight of `dims`, and its bias.
    pub fn affine(&mut self, layer: &str, dims: &[i64]) {
        self.add(layer, &["weight"], dims);
        self.add(layer, &["bias"], &dims[..1]);
    }

    /// Adds filters of `dims`, and the batch norm after them.
    pub fn conv_norm(&mut self, conv: &str, norm: &str, dims: &[i64]) {
        self.add(conv, &["weight"], dims);
        self.add(norm, &["weight", "bias", "running_mean", "running_var"], &dims[..1]);
    }

    /// The elements of all the weights.
    pub fn numel(&self) -> usize {
        self.0.iter().map(|(_, dims)| dims.iter().product::<i64>() as usize).sum()
    }
}
