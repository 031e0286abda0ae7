//! NVIDIA's libraries, each loaded on first use.
//!
//! cudarc supplies only the libraries' types and prototypes. Its own search prefers a file without a version in its
//! name, which may be of another CUDA than the process already has, and it panics on whatever is missing.

mod call;
mod file;
mod search;
mod version;

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;

pub(crate) use self::call::{Status, allocating, call, inferred, status, with_prototype_of};
pub(crate) use self::file::Address;
use self::file::File;
pub use self::search::search_wheels;
pub use self::version::Version;

use opwright_runtime::{Error, Result};

/// The major versions of CUDA that one build serves, the newest first.
const CUDA_MAJORS: [u32; 2] = [13, 12];

/// One of NVIDIA's libraries. It prints as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Library {
    /// `libcuda`, which comes with the driver.
    Driver,
    /// NVRTC, which compiles the kernels.
    Nvrtc,
    /// cuBLAS with its part cuBLASLt, for matrix products.
    Blas,
    /// cuDNN, for convolutions and attention.
    Dnn,
    /// NCCL, for collectives.
    Nccl,
}

/// A library whose version has been checked.
struct Loaded {
    file: File,
    version: Version,
    /// The library's other files. They are held open because the library would otherwise look for them by name, and
    /// might find another version.
    parts: Vec<File>,
}

impl Library {
    /// Every library that the back end uses.
    pub const ALL: [Self; 5] = [Self::Driver, Self::Nvrtc, Self::Blas, Self::Dnn, Self::Nccl];

    /// The libraries that the standard ops need.
    pub(crate) const FOR_OPS: [Self; 4] = [Self::Driver, Self::Nvrtc, Self::Blas, Self::Dnn];

    /// Loads the library unless it is loaded already, and returns its file and version. The error says what to install.
    pub fn load(self) -> Result<(&'static Path, Version)> {
        self.loaded().map(|loaded| (loaded.file.path.as_path(), loaded.version))
    }

    pub(crate) fn is_present(self) -> bool {
        self.try_load().is_ok()
    }

    /// The address of `function`, which `known` keeps for the next call.
    #[inline]
    pub(crate) fn address(self, function: &str, known: &OnceLock<Address>) -> Result<Address> {
        known.get().copied().map_or_else(|| self.look_up(function, known), Ok)
    }

    #[cold]
    fn look_up(self, function: &str, known: &OnceLock<Address>) -> Result<Address> {
        let Loaded { file, parts, .. } = self.loaded()?;
        let in_part = |fault| parts.iter().find_map(|it| it.address(function).ok()).ok_or(fault);
        let address =
            file.address(function).or_else(in_part).map_err(|fault| self.advised(&fault))?;
        Ok(*known.get_or_init(|| address))
    }

    fn loaded(self) -> Result<&'static Loaded> {
        self.try_load().map_err(|fault| self.advised(&fault))
    }

    /// Loads the library once. A failure is not remembered, since the program may yet install the library or import a
    /// package that has it.
    fn try_load(self) -> Result<&'static Loaded, String> {
        static LOADED: [OnceLock<Loaded>; Library::ALL.len()] = [const { OnceLock::new() }; _];
        let slot = &LOADED[self as usize];
        if let Some(loaded) = slot.get() {
            return Ok(loaded);
        }
        let loaded = version::checked(self, search::find(self)?)?;
        Ok(slot.get_or_init(|| loaded))
    }

    /// The newest major version of CUDA that the driver runs, if there is a driver.
    fn driver_major() -> Option<u32> {
        Self::Driver.try_load().ok().map(|driver| driver.version.major)
    }

    fn advised(self, fault: &str) -> Error {
        if self == Self::Driver {
            return Error::unsupported(format!("{fault}: install NVIDIA's driver, 570 or later"));
        }
        let wheel = match (self, self.cuda_to_advise()) {
            (Self::Nvrtc, 12) => "nvidia-cuda-nvrtc-cu12".to_owned(),
            (Self::Nvrtc, cuda) => format!("'nvidia-cuda-nvrtc=={cuda}.*'"),
            (Self::Blas, 12) => "nvidia-cublas-cu12".to_owned(),
            (Self::Blas, cuda) => format!("'nvidia-cublas=={cuda}.*'"),
            (_, cuda) => format!("nvidia-{}-cu{cuda}", self.stem()),
        };
        Error::unsupported(format!(
            "{fault}: install {self}, as `pip install {wheel}` does. Outside Python, put its folder on \
             LD_LIBRARY_PATH or name its file in {}",
            self.variable()
        ))
    }

    /// The major version of CUDA whose wheel an error should advise. The wheels of cuDNN and NCCL for two versions
    /// overwrite each other. So the advice follows the installed libraries, such as PyTorch's, before it follows the
    /// driver.
    fn cuda_to_advise(self) -> u32 {
        let others = [Self::Nvrtc, Self::Blas].into_iter().filter(|&other| other != self);
        let installed =
            others.filter_map(|other| Some(other.try_load().ok()?.version.major)).next();
        let [newest, oldest] = CUDA_MAJORS;
        installed.or_else(Self::driver_major).unwrap_or(newest).clamp(oldest, newest)
    }

    /// The part of the library's file name between `lib` and `.so`.
    fn stem(self) -> &'static str {
        ["cuda", "nvrtc", "cublas", "cudnn", "nccl"][self as usize]
    }

    /// The major versions that the library's file name may end in, the newest first.
    fn majors(self) -> &'static [u32] {
        match self {
            Self::Driver => &[1],
            Self::Nvrtc | Self::Blas => &CUDA_MAJORS,
            Self::Dnn => &[9],
            Self::Nccl => &[2],
        }
    }

    /// The environment variable that can name the library's file.
    fn variable(self) -> String {
        format!("OPWRIGHT_LIB{}", self.stem().to_uppercase())
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["the driver", "NVRTC", "cuBLAS", "cuDNN", "NCCL"][*self as usize])
    }
}
