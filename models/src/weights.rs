//! A model's tensors, by name.

use std::path::{Path, PathBuf};

use opwright::safetensors::Reader;
use opwright::{Error, Place, Result, Tensor};

/// The tensors of a `.safetensors` file, or of the shards that stand for it.
pub struct Weights {
    path: PathBuf,
    reader: Reader,
    place: Place,
}

impl Weights {
    /// A sharded model has `model.safetensors.index.json` where another has `model.safetensors`. Each tensor is
    /// read, and moves to `place`, when it is taken.
    pub fn load(path: &Path, place: Place) -> Result<Self> {
        let index = path.with_added_extension("index.json");
        let path = if !path.exists() && index.exists() { index } else { path.to_owned() };
        Ok(Self { reader: Reader::open(&path)?, path, place })
    }

    pub fn has(&self, name: &str) -> bool {
        self.reader.contains(name)
    }

    pub fn take(&self, name: &str) -> Result<Tensor> {
        if !self.has(name) {
            let path = self.path.display();
            return Err(Error::invalid(format!("{path} is another model: it lacks `{name}`")));
        }
        self.reader.tensor(name)?.to(self.place)
    }
}
