//! Writes GGUF files by the format's specification, and with no library, so that a test can also write wrong ones.

use std::path::Path;

/// GGUF's numbers for the types of tensor that the tests use.
pub const F32: u32 = 0;
/// As [`F32`].
pub const Q8_0: u32 = 8;
/// As [`F32`].
pub const BF16: u32 = 30;

/// A value of the metadata.
pub trait Field {
    /// GGUF's number for the type.
    const TYPE: u32;

    /// Appends the value.
    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($type:ty: $number:literal),*) => {$(
        impl Field for $type {
            const TYPE: u32 = $number;

            fn write(&self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }
        }
    )*};
}

numbers!(u32: 4, i32: 5, f32: 6, u64: 10);

impl Field for bool {
    const TYPE: u32 = 7;

    fn write(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }
}

impl Field for &str {
    const TYPE: u32 = 8;

    fn write(&self, out: &mut Vec<u8>) {
        (self.len() as u64).write(out);
        out.extend(self.bytes());
    }
}

impl<T: Field> Field for Vec<T> {
    const TYPE: u32 = 9;

    fn write(&self, out: &mut Vec<u8>) {
        T::TYPE.write(out);
        (self.len() as u64).write(out);
        self.iter().for_each(|item| item.write(out));
    }
}

/// A file that is being put together.
#[derive(Clone, Default)]
pub struct Gguf {
    counts: [u64; 2],
    metadata: Vec<u8>,
    infos: Vec<u8>,
    data: Vec<u8>,
}

impl Gguf {
    /// Adds an entry to the metadata.
    pub fn set<T: Field>(&mut self, key: &str, value: T) -> &mut Self {
        self.counts[1] += 1;
        key.write(&mut self.metadata);
        T::TYPE.write(&mut self.metadata);
        value.write(&mut self.metadata);
        self
    }

    /// Adds a tensor whose `dims` are in row-major order.
    pub fn tensor(&mut self, name: &str, dims: &[usize], stored: u32, bytes: &[u8]) -> &mut Self {
        self.counts[0] += 1;
        self.data.resize(self.data.len().next_multiple_of(32), 0);
        name.write(&mut self.infos);
        (dims.len() as u32).write(&mut self.infos);
        dims.iter().rev().for_each(|&dim| (dim as u64).write(&mut self.infos));
        stored.write(&mut self.infos);
        (self.data.len() as u64).write(&mut self.infos);
        self.data.extend(bytes);
        self
    }

    /// The whole file.
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = b"GGUF\x03\0\0\0".to_vec();
        self.counts.iter().for_each(|count| count.write(&mut bytes));
        bytes.extend(self.metadata.iter().chain(&self.infos));
        bytes.resize(bytes.len().next_multiple_of(32), 0);
        bytes.extend(&self.data);
        bytes
    }

    /// Writes the file.
    pub fn save(&self, path: &Path) {
        std::fs::write(path, self.bytes()).unwrap();
    }
}

/// The blocks of Q8_0 that are nearest to `values`.
pub fn q8_0(values: &[f32]) -> Vec<u8> {
    let block = |values: &[f32]| {
        let scale = values.iter().fold(f32::MIN_POSITIVE, |it, value| it.max(value.abs())) / 127.0;
        let codes = values.iter().map(|value| ((value / scale).round() as i8).cast_unsigned());
        opwright::f16::from_f32(scale).to_le_bytes().into_iter().chain(codes).collect::<Vec<_>>()
    };
    values.chunks(32).flat_map(block).collect()
}
