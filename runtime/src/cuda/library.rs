//! NVIDIA's libraries, each loaded on first use. cudarc would panic on one that is missing.
#![expect(unsafe_code, reason = "loading a library runs its initialisers")]

use std::sync::OnceLock;

use cudarc::{cublas, cudnn, driver, nccl, nvrtc};

use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(super) enum Library {
    Driver,
    Nvrtc,
    Blas,
    Dnn,
    Nccl,
}

impl Library {
    /// Those that ops need.
    pub(super) const FOR_OPS: [Self; 4] = [Self::Driver, Self::Nvrtc, Self::Blas, Self::Dnn];

    pub(super) fn is_present(self) -> bool {
        static PRESENT: [OnceLock<bool>; 5] = [const { OnceLock::new() }; 5];
        // SAFETY: the libraries of these names are NVIDIA's, whose initialisers are sound.
        *PRESENT[self as usize].get_or_init(|| unsafe {
            match self {
                Self::Driver => driver::sys::is_culib_present(),
                Self::Nvrtc => nvrtc::sys::is_culib_present(),
                Self::Blas => cublas::sys::is_culib_present(),
                Self::Dnn => cudnn::sys::is_culib_present(),
                Self::Nccl => nccl::sys::is_culib_present(),
            }
        })
    }

    pub(super) fn has(self, function: &str) -> bool {
        // SAFETY: as above. The library is there, and the address is not used.
        self.is_present()
            && unsafe {
                let library = match self {
                    Self::Driver => driver::sys::culib(),
                    Self::Nvrtc => nvrtc::sys::culib(),
                    Self::Blas => cublas::sys::culib(),
                    Self::Dnn => cudnn::sys::culib(),
                    Self::Nccl => nccl::sys::culib(),
                };
                library.get::<*const ()>(function.as_bytes()).is_ok()
            }
    }

    pub(super) fn require(self) -> Result<()> {
        if self.is_present() { Ok(()) } else { Err(self.lacks("")) }
    }

    /// The error for a library that is missing, or so old that it lacks `function`.
    #[cold]
    pub(super) fn lacks(self, function: &str) -> Error {
        let (file, package) = match self {
            Self::Driver => ("libcuda", "the NVIDIA driver, 580 or later"),
            Self::Nvrtc => ("libnvrtc", "NVRTC 13, as `pip install nvidia-cuda-nvrtc` does"),
            Self::Blas => ("libcublas", "cuBLAS 13, as `pip install nvidia-cublas` does"),
            Self::Dnn => ("libcudnn", "cuDNN 9, as `pip install nvidia-cudnn-cu13` does"),
            Self::Nccl => ("libnccl", "NCCL 2, as `pip install nvidia-nccl-cu13` does"),
        };
        let fault = if self.is_present() {
            format!("is too old to have `{function}`")
        } else {
            "was not found".into()
        };
        let path =
            if let Self::Driver = self { "" } else { ", and put its folder on LD_LIBRARY_PATH" };
        Error::unsupported(format!("{file} {fault}: install {package}{path}"))
    }
}

/// Calls a function of a library through `sys`, and gives its status. An error if it is not there.
macro_rules! status {
    ($library:ident, $function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::cuda::library::Library;
        static PRESENT: std::sync::LazyLock<bool> =
            std::sync::LazyLock::new(|| Library::$library.has(stringify!($function)));
        if *PRESENT { Ok(sys::$function($($argument),*)) } else { Err(Library::$library.lacks(stringify!($function))) }
    }};
}
pub(super) use status;
