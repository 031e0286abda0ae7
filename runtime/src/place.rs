//! Where a tensor's memory lives.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

/// Host memory, pinned host memory, or one device. It prints and parses as `cpu`, `pinned` or
/// `sim:1`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Place {
    /// Ordinary host memory.
    #[default]
    Cpu,
    /// Page-locked host memory, which a device copies from and to while the host goes on.
    Pinned,
    /// The memory of a device, by kind and index.
    Device(DeviceKind, u16),
}

impl Place {
    /// The name that kernels for this place are registered under. Pinned memory counts as `cpu`.
    pub fn kind(&self) -> &str {
        match self {
            Self::Cpu | Self::Pinned => "cpu",
            Self::Device(kind, _) => kind.as_str(),
        }
    }

    /// Whether the place is `cpu` or `pinned`.
    #[inline]
    pub fn is_host(&self) -> bool {
        matches!(self, Self::Cpu | Self::Pinned)
    }
}

/// An argument that stands for a place: a [`Place`], or its name such as `"cuda:0"`.
pub trait IntoPlace {
    /// Returns the place, or an error for text that does not name one.
    fn into_place(self) -> Result<Place>;
}

impl IntoPlace for Place {
    fn into_place(self) -> Result<Place> {
        Ok(self)
    }
}

impl<T: AsRef<str> + ?Sized> IntoPlace for &T {
    fn into_place(self) -> Result<Place> {
        self.as_ref().parse()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Pinned => f.write_str("pinned"),
            Self::Device(kind, index) => write!(f, "{}:{index}", kind.as_str()),
        }
    }
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let device = || {
            let (kind, index) = text.split_once(':')?;
            Some(Self::Device(DeviceKind::new(kind)?, index.parse().ok()?))
        };
        match text {
            "cpu" => Ok(Self::Cpu),
            "pinned" => Ok(Self::Pinned),
            _ => device().ok_or_else(|| {
                Error::invalid(format!(
                    "`{text}` is not a place: expected `cpu`, `pinned` or a device such as `cuda:0`"
                ))
            }),
        }
    }
}

/// The name of a family of devices, such as `cuda`. It is held inline, so a place is `Copy`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeviceKind([u8; Self::MAX_LEN]);

impl DeviceKind {
    const MAX_LEN: usize = 13;

    /// Returns `None` unless `name` is 1 to 13 lower-case letters, digits and underscores, and is none of `cpu`,
    /// `pinned` and `plugin`.
    pub const fn new(name: &str) -> Option<Self> {
        let name = name.as_bytes();
        if matches!(name, b"" | b"cpu" | b"pinned" | b"plugin") || name.len() > Self::MAX_LEN {
            return None;
        }
        let (mut padded, mut index) = ([0; Self::MAX_LEN], 0);
        while index < name.len() {
            if !matches!(name[index], b'a'..=b'z' | b'0'..=b'9' | b'_') {
                return None;
            }
            padded[index] = name[index];
            index += 1;
        }
        Some(Self(padded))
    }

    /// The kind's name, such as `cuda`.
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("`new` admits only ASCII").trim_end_matches('\0')
    }
}

impl fmt::Debug for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_print_as_they_parse() {
        for text in ["cpu", "pinned", "sim:0", "cuda:1", "my_npu:12"] {
            assert_eq!(text.parse::<Place>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn malformed_places_are_named_in_the_error() {
        for text in
            ["", "cuda", "cuda:", ":0", "cuda:-1", "cpu:0", "CUDA:0", "much_too_long_a_name:0"]
        {
            let error = text.parse::<Place>().unwrap_err().to_string();
            assert!(error.contains(&format!("`{text}`")), "{error}");
        }
    }
}
