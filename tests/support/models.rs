//! The files that the tests of pretrained models read.

use std::path::PathBuf;

use crate::variable;

/// The path of a file of PyTorch's results.
pub fn reference(file: &str) -> PathBuf {
    PathBuf::from(variable("OPWRIGHT_REFERENCES")).join(file)
}

/// The path of a model's weights. They are downloaded only into a cache that the caller has named.
pub fn weights_of(repository: &str) -> PathBuf {
    variable("OPWRIGHT_MODELS");
    opwright_models::hub::find(None, repository, "model.safetensors").unwrap()
}
