//! Reading GGUF, the format of llama.cpp's models: typed metadata, and tensors that may be quantised.
//!
//! The file is mapped into memory, so opening it reads only its header, and a weight is never copied. Meanwhile
//! [nothing may write to the file](crate::memory::MappedFile).

mod header;
mod metadata;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use gguf_rs_lib::format::GGUFTensorType as StoredType;
use opwright::memory::MappedFile;
use opwright::quantized::{Format, Weight};
use opwright::{Cause, DType, Error, Meta, Result, Tensor};

use header::{Entry, Header};
pub use metadata::{FromValue, Value};

/// The types that are not quantised.
const DTYPES: [(StoredType, DType); 8] = [
    (StoredType::F16, DType::F16),
    (StoredType::BF16, DType::BF16),
    (StoredType::F32, DType::F32),
    (StoredType::F64, DType::F64),
    (StoredType::I8, DType::I8),
    (StoredType::I16, DType::I16),
    (StoredType::I32, DType::I32),
    (StoredType::I64, DType::I64),
];

/// An open GGUF file of version 2 or 3.
pub struct Reader {
    path: PathBuf,
    data: MappedFile,
    metadata: gguf_rs_lib::format::Metadata,
    tensors: BTreeMap<String, Entry>,
}

impl Reader {
    /// Maps a file, and reads its header. It is an error if that is damaged, or if the file lacks a part of any tensor.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            // Opening a pipe would wait for a writer.
            if !fs::metadata(path)?.is_file() {
                return Err(invalid("it is not a regular file"));
            }
            let file = fs::File::open(path)?;
            let Header { metadata, tensors, data_start } =
                header::read(MappedFile::new(&file, 0)?.bytes())?;
            let data = MappedFile::new(&file, data_start as u64)?;
            Ok(Self { path: path.to_owned(), data, metadata, tensors })
        };
        open().map_err(|source| in_file(path, source))
    }

    /// The names of the tensors, in sorted order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// A tensor as it is stored, read-only and on the CPU. Its dims are in row-major order, as PyTorch has them. If it is
    /// quantised, the program must have a [`Format`] with the name that GGUF gives its type, such as `q5_k`.
    pub fn weight(&self, name: &str) -> Result<Weight> {
        let entry = self.tensors.get(name);
        let entry = entry
            .ok_or_else(|| self.error(format!("it has no tensor `{}`", name.escape_debug())))?;
        self.weight_at(entry).map_err(|cause| in_file(&self.path, invalid_tensor(name, cause)))
    }

    /// The keys of the metadata, in sorted order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let mut keys: Vec<_> = self.metadata.keys().map(String::as_str).collect();
        keys.sort_unstable();
        keys.into_iter()
    }

    /// The metadata under `key`, or `None` if there is none. It is an error if that is no `T`.
    pub fn get<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let convert = |value: Value<'a>| {
            let wanted = T::description();
            T::from_value(value)
                .ok_or_else(|| self.error(format!("`{key}`: expected {wanted}, found {value:?}")))
        };
        self.metadata.get(key).map(Value).map(convert).transpose()
    }

    /// As [`Reader::get`], for a key that must be there.
    pub fn require<'a, T: FromValue<'a>>(&'a self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.error(format!("its metadata lacks `{key}`")))
    }

    /// An error that names the file, for what a caller finds wrong with its contents.
    pub fn error(&self, message: impl Into<String>) -> Error {
        in_file(&self.path, invalid(message))
    }

    fn weight_at(&self, Entry { dims, stored, offset }: &Entry) -> Result<Weight> {
        if let Some(&(_, dtype)) = DTYPES.iter().find(|it| it.0 == *stored) {
            return Tensor::mapped(&self.data, *offset, Meta::new(dims, dtype)?).map(Weight::from);
        }
        let (format, mut dims) = (Format::named(stored.name())?, dims.clone());
        let block = [format.block_elements(), format.block_bytes()];
        let elements = stored.block_size();
        let expected =
            [elements, stored.checked_calculate_size(elements as u64).unwrap_or(0) as usize];
        if block != expected {
            let [elements, bytes] = expected;
            return Err(Error::invalid(format!(
                "GGUF's blocks have {elements} elements in {bytes} bytes, unlike {format:?}"
            )));
        }
        let row = dims.last_mut().expect("the header has no tensor without axes");
        *row = (*row / elements).saturating_mul(format.block_bytes());
        let blocks = Tensor::mapped(&self.data, *offset, Meta::new(&dims, DType::U8)?)?;
        Weight::quantized(blocks, format.name())
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reader({} tensors of {})", self.tensors.len(), self.path.display())
    }
}

fn in_file(path: &Path, source: io::Error) -> Error {
    Cause::File { path: path.to_owned(), source }.into()
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

fn invalid_tensor(name: &str, cause: impl fmt::Display) -> io::Error {
    invalid(format!("tensor `{}`: {cause}", name.escape_debug()))
}
