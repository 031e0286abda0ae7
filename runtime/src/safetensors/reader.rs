//! The tensors of a file or of a sharded model, by name.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use super::shard::{Loading, Shard};
use super::{in_file, index, invalid, invalid_tensor};
use crate::error::Result;
use crate::tensor::Tensor;

/// An open `.safetensors` file, or all the files that a model's JSON index lists. It reads a tensor only on request, so
/// one of a dtype that opwright lacks, such as fp8, does not keep the others from being read.
pub struct Reader {
    path: PathBuf,
    shards: Vec<Shard>,
    /// For each tensor's name, the index in `shards` of the file that holds it.
    shard_of: BTreeMap<String, usize>,
    metadata: BTreeMap<String, String>,
}

impl Reader {
    /// Opens a safetensors file and reads its header. A text file whose name ends in `.json` is read as an index, such
    /// as `model.safetensors.index.json`, and the files that its `weight_map` lists are opened from the same folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(path.as_ref(), Loading::Read)
    }

    /// As [`Reader::open`], but each tensor is the file's own memory, and read-only. That takes no time and no copy.
    /// Meanwhile [nothing may write to the file](crate::memory::MappedFile), but [`save`](super::save) may replace it.
    pub fn map(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(path.as_ref(), Loading::Map)
    }

    fn new(path: &Path, loading: Loading) -> Result<Self> {
        let mut reader = Self {
            path: path.to_owned(),
            shards: Vec::new(),
            shard_of: BTreeMap::new(),
            metadata: BTreeMap::new(),
        };
        if index::is_index(path) {
            for (file, names) in index::read(path).map_err(in_file(path))? {
                reader.add(names, Shard::open(&file, loading)?)?;
            }
        } else {
            let shard = Shard::open(path, loading)?;
            reader.add(shard.header.offset_keys(), shard)?;
        }
        Ok(reader)
    }

    /// The names of the tensors, in sorted order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.shard_of.keys().map(String::as_str)
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.shard_of.contains_key(name)
    }

    /// The file's `__metadata__`. The metadata of shards is merged, and where they differ, the shard whose name sorts
    /// first wins.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// One tensor, on the CPU. Unless the file is [mapped](Reader::map), it is read into new memory.
    pub fn tensor(&self, name: &str) -> Result<Tensor> {
        match self.shard_of.get(name) {
            Some(&shard) => self.shards[shard].tensor(name),
            None => Err(in_file(&self.path)(invalid(format!("it has no tensor `{name}`")))),
        }
    }

    /// Reads every tensor. If one has a dtype that opwright lacks, that is an error before any is read.
    pub fn tensors(&self) -> Result<BTreeMap<String, Tensor>> {
        let all = || self.shard_of.iter().map(|(name, &shard)| (name, &self.shards[shard]));
        all().try_for_each(|(name, shard)| shard.dtype(name).map(drop))?;
        all().map(|(name, shard)| Ok((name.clone(), shard.tensor(name)?))).collect()
    }

    fn add(&mut self, names: Vec<String>, shard: Shard) -> Result<()> {
        if let Some(name) = names.iter().find(|name| shard.header.info(name).is_none()) {
            let cause = format!("its shard {} does not hold it", shard.path.display());
            return Err(in_file(&self.path)(invalid_tensor(name, cause)));
        }
        for (key, value) in shard.header.metadata().iter().flatten() {
            self.metadata.entry(key.clone()).or_insert_with(|| value.clone());
        }
        self.shard_of.extend(names.into_iter().map(|name| (name, self.shards.len())));
        self.shards.push(shard);
        Ok(())
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reader({} tensors of {})", self.shard_of.len(), self.path.display())
    }
}
