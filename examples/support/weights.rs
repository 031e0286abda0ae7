//! A model's tensors, by name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use opwright::{Error, Place, Result, Tensor, safetensors};

/// The tensors of a `.safetensors` file that the model has not taken yet.
pub struct Weights {
    path: PathBuf,
    tensors: BTreeMap<String, Tensor>,
    place: Place,
}

impl Weights {
    /// Each tensor moves to `place` when it is taken.
    pub fn load(path: &Path, place: Place) -> Result<Self> {
        Ok(Self { path: path.to_owned(), tensors: safetensors::load(path)?, place })
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn take(&mut self, name: &str) -> Result<Tensor> {
        let missing = || {
            Error::invalid(format!("{} is another model: it lacks `{name}`", self.path.display()))
        };
        self.tensors.remove(name).ok_or_else(missing)?.to(self.place)
    }
}
