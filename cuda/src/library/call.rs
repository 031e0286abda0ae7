//! Calls of a library's functions, and their statuses.
//!
//! A module that uses these macros must have two names in scope: `sys`, cudarc's module for the library, and the
//! constant `LIBRARY`.
#![expect(unsafe_code, reason = "the functions are C's, and known only by their addresses")]

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::{fmt, mem, ptr};

use cudarc::cublas::sys::cublasStatus_t::*;
use cudarc::cudnn::sys::cudnnStatus_t::*;
use cudarc::driver::sys::CUresult::{self, *};
use opwright_runtime::{Error, Place, Result};

use super::{Address, Library};

/// Calls a function, and gives its [`Status`]. It is an error if the library or the function is missing.
macro_rules! status {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::library::{Address, Status, with_prototype_of};
        static ADDRESS: std::sync::OnceLock<Address> = std::sync::OnceLock::new();
        let prototype: unsafe fn($($crate::library::inferred!($argument)),*) -> _ = sys::$function;
        LIBRARY.address(stringify!($function), &ADDRESS).map(|address| {
            let code = with_prototype_of(prototype, address)($($argument),*);
            Status { library: LIBRARY, function: stringify!($function), code }
        })
    }};
}

/// Calls a function in a GPU's context, and turns its status into a `Result`.
macro_rules! call {
    ($context:expr, $function:ident $arguments:tt) => {
        $context
            .bind()
            .and_then(|_bound| $crate::library::status!($function $arguments))
            .and_then(|status| status.check($context.place))
    };
}

/// Calls a function that allocates GPU memory, as [`call`] does. If the GPU is full, the runtime frees what it can and
/// the function is called again. Freeing may wait for streams, so no lock of a queue or of the allocator may be held.
macro_rules! allocating {
    ($context:expr, $function:ident $arguments:tt) => {
        $context.with_room(|| $crate::library::status!($function $arguments))
    };
}

/// Expands to `_` whatever the argument, which lets a macro write a function type with one parameter for each argument.
macro_rules! inferred {
    ($argument:expr) => {
        _
    };
}

pub(crate) use {allocating, call, inferred, status};

/// The type of one of cudarc's bindings.
pub(crate) trait Prototype {
    /// The function's type in C. It returns an `int` in place of cudarc's enum, since a newer library has statuses that
    /// the enum lacks.
    type InC: Copy;
}

macro_rules! prototypes {
    ($($first:ident $($rest:ident)*)?) => {
        impl<Output, $($first, $($rest),*)?> Prototype for unsafe fn($($first, $($rest),*)?) -> Output {
            type InC = unsafe extern "C" fn($($first, $($rest),*)?) -> c_int;
        }
        $(prototypes!($($rest)*);)?
    };
}

prototypes!(A B C D E F G H I J K L M N O P Q R S T U V W);

/// # Safety
/// `address` is that of the function which `prototype` binds, in a file that stays open while it is called.
pub(crate) unsafe fn with_prototype_of<P: Prototype>(_prototype: P, address: Address) -> P::InC {
    // SAFETY: `Address` and `P::InC` are both pointers to functions, and the caller vouches for the type.
    unsafe { mem::transmute_copy(&address) }
}

/// The status that a library's function has returned. It prints as a sentence about the failure.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub(crate) struct Status {
    pub(crate) library: Library,
    pub(crate) function: &'static str,
    pub(crate) code: c_int,
}

impl Status {
    /// Whether the status is `code`, a member of the library's enum such as `CUDA_ERROR_NOT_READY`.
    pub(crate) fn is(self, code: c_int) -> bool {
        self.code == code
    }

    #[inline]
    pub(crate) fn is_success(self) -> bool {
        self.code == 0
    }

    #[inline]
    pub(crate) fn check(self, place: Place) -> Result<()> {
        if self.is_success() { Ok(()) } else { Err(Error::device(place, self.to_string())) }
    }

    /// Whether the call may have failed because the GPU is full. cuBLAS and cuDNN report that in several ways when they
    /// make a handle.
    pub(crate) fn may_lack_memory(self) -> bool {
        let codes: &[c_int] = match self.library {
            Library::Driver => &[CUDA_ERROR_OUT_OF_MEMORY as _],
            Library::Blas => &[CUBLAS_STATUS_ALLOC_FAILED as _, CUBLAS_STATUS_NOT_INITIALIZED as _],
            Library::Dnn => &[
                CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED as _,
                CUDNN_STATUS_INTERNAL_ERROR as _,
                CUDNN_STATUS_NOT_INITIALIZED as _,
            ],
            Library::Nvrtc | Library::Nccl => &[],
        };
        codes.contains(&self.code)
    }

    /// The library's own name for the status.
    fn name(self) -> Option<String> {
        let function = match self.library {
            Library::Driver => "cuGetErrorName",
            Library::Nvrtc => "nvrtcGetErrorString",
            Library::Blas => "cublasLtGetStatusName",
            Library::Dnn => "cudnnGetErrorString",
            Library::Nccl => "ncclGetErrorString",
        };
        let (address, mut name) =
            (self.library.address(function, &OnceLock::new()).ok()?, ptr::null());
        type Writes = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
        type Returns = unsafe extern "C" fn(c_int) -> *const c_char;
        // SAFETY: `Writes` and `Returns` are the types of these functions. They take any number, and give a static C
        // string or null.
        unsafe {
            match self.library {
                Library::Driver => {
                    _ = mem::transmute::<Address, Writes>(address)(self.code, &mut name)
                }
                _ => name = mem::transmute::<Address, Returns>(address)(self.code),
            }
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }

    fn advice(self) -> &'static str {
        const CRASHES: [CUresult; 6] = [
            CUDA_ERROR_ILLEGAL_ADDRESS,
            CUDA_ERROR_MISALIGNED_ADDRESS,
            CUDA_ERROR_ILLEGAL_INSTRUCTION,
            CUDA_ERROR_HARDWARE_STACK_ERROR,
            CUDA_ERROR_ASSERT,
            CUDA_ERROR_LAUNCH_FAILED,
        ];
        const BAD_IMAGES: [CUresult; 2] = [CUDA_ERROR_INVALID_IMAGE, CUDA_ERROR_NO_BINARY_FOR_GPU];
        let is_among = |codes: &[CUresult]| codes.iter().any(|&code| self.is(code as _));
        match self.library {
            Library::Driver if is_among(&CRASHES) => {
                "; a kernel has crashed, and this process can no longer use the GPU"
            }
            Library::Driver if is_among(&BAD_IMAGES) => {
                "; NVRTC may be newer than the driver, as `opwright doctor` would show"
            }
            Library::Nccl => "; NCCL_DEBUG=WARN shows why",
            _ => "",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name().unwrap_or_else(|| format!("status {}", self.code));
        write!(f, "{} failed with {name}{}", self.function, self.advice())
    }
}
