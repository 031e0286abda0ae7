//! Checks a library before its first use: that the back end and the driver support its version, and that its files
//! agree with each other.
#![expect(unsafe_code, reason = "each library has a C function that gives its version")]

use std::ffi::c_int;
use std::fmt;

use cudarc::cublas::sys as blas;
use cudarc::cudnn::sys as dnn;
use cudarc::driver::sys as driver;
use cudarc::nccl::sys as nccl;
use cudarc::nvrtc::sys as nvrtc;

use super::search::{entries, file_name, find_part};
use super::{File, Library, Loaded, inferred, with_prototype_of};

/// The oldest driver that has every function which the back end calls.
const OLDEST_DRIVER: Version = Version { major: 12, minor: 8 };

/// The version of a [`Library`]. The driver's version is that of the newest CUDA which it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The 12 of 12.8.
    pub major: u32,
    /// The 8 of 12.8.
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// Calls a function of a file that is not yet known to be good, and gives the `int` that it returns.
macro_rules! ask {
    ($file:expr, $sys:ident::$function:ident($($argument:expr),*)) => {{
        let prototype: unsafe fn($(inferred!($argument)),*) -> _ = $sys::$function;
        with_prototype_of(prototype, $file.address(stringify!($function))?)($($argument),*)
    }};
}

pub(super) fn checked(library: Library, file: File) -> Result<Loaded, String> {
    // If cuDNN misses one of its files, even asking for its version ends the process. So its files are opened first.
    let mut parts = if library == Library::Dnn { parts_of_dnn(&file)? } else { Vec::new() };
    let (version, path) = (version_of(library, &file)?, file.path.display());
    match library {
        Library::Driver if version < OLDEST_DRIVER => {
            return Err(format!(
                "{path} runs CUDA {version}, and {OLDEST_DRIVER} is the oldest that will do"
            ));
        }
        Library::Driver => {}
        _ if !library.majors().contains(&version.major) => {
            let majors: Vec<_> = library.majors().iter().map(u32::to_string).collect();
            return Err(format!("{path} is {library} {version}, and not {}", majors.join(" or ")));
        }
        Library::Nvrtc | Library::Blas => check_driver(library, &file, version, version.major)?,
        Library::Dnn => check_driver(library, &file, version, cuda_of_dnn(&file)?)?,
        Library::Nccl => {}
    }
    if library == Library::Blas {
        parts.push(find_part(&file, &file_name("cublasLt", version.major))?);
    }
    if library == Library::Nvrtc {
        // NVRTC looks for its builtins only on the system's path, so they are opened here. If they are missing,
        // compiling says so.
        parts.extend(find_part(&file, &format!("libnvrtc-builtins.so.{version}")));
    }
    Ok(Loaded { file, version, parts })
}

/// Refuses a library for a newer major version of CUDA than the driver's. Within one major version, an older driver
/// runs newer libraries and their cubins.
fn check_driver(library: Library, file: &File, version: Version, cuda: u32) -> Result<(), String> {
    match Library::Driver.try_load() {
        Ok(driver) if driver.version.major < cuda => Err(format!(
            "{} is {library} {version} for CUDA {cuda}, but the driver, {}, runs only CUDA {}",
            file.path.display(),
            driver.file.path.display(),
            driver.version
        )),
        _ => Ok(()),
    }
}

fn version_of(library: Library, file: &File) -> Result<Version, String> {
    let [mut major, mut minor]: [c_int; 2] = [0; 2];
    // SAFETY: the prototypes are those of NVIDIA's headers, and the pointers are to locals. None needs a GPU.
    let status = unsafe {
        match library {
            Library::Driver => ask!(file, driver::cuDriverGetVersion(&mut major)),
            Library::Nvrtc => ask!(file, nvrtc::nvrtcVersion(&mut major, &mut minor)),
            Library::Blas => {
                use blas::libraryPropertyType::{MAJOR_VERSION, MINOR_VERSION};
                ask!(file, blas::cublasGetProperty(MAJOR_VERSION, &mut major))
                    | ask!(file, blas::cublasGetProperty(MINOR_VERSION, &mut minor))
            }
            Library::Dnn => {
                use dnn::libraryPropertyType::{MAJOR_VERSION, MINOR_VERSION};
                ask!(file, dnn::cudnnGetProperty(MAJOR_VERSION, &mut major))
                    | ask!(file, dnn::cudnnGetProperty(MINOR_VERSION, &mut minor))
            }
            Library::Nccl => ask!(file, nccl::ncclGetVersion(&mut major)),
        }
    };
    if status != 0 {
        let path = file.path.display();
        return Err(format!("{path} does not give its version, but status {status}"));
    }
    let [major, minor] = [major, minor].map(c_int::unsigned_abs);
    Ok(match library {
        Library::Driver => Version { major: major / 1000, minor: major % 1000 / 10 },
        Library::Nccl => Version { major: major / 10_000, minor: major % 10_000 / 100 },
        Library::Nvrtc | Library::Blas | Library::Dnn => Version { major, minor },
    })
}

/// The major version of CUDA that this build of cuDNN is for.
fn cuda_of_dnn(file: &File) -> Result<u32, String> {
    // SAFETY: the function has no arguments. It returns a small `size_t`, whose low half is read.
    Ok(unsafe { ask!(file, dnn::cudnnGetCudartVersion()) }.unsigned_abs() / 1000)
}

/// Opens the files that the main file of cuDNN 9 forwards to. cuDNN would open them by name when it first needs them,
/// and so take a toolkit's from the system's path before its own.
fn parts_of_dnn(file: &File) -> Result<Vec<File>, String> {
    let major = Library::Dnn.majors()[0];
    let needed = ["cudnn_graph", "cudnn_ops", "cudnn_cnn"].map(|stem| file_name(stem, major));
    let mut parts =
        needed.iter().map(|name| find_part(file, name)).collect::<Result<Vec<_>, _>>()?;
    // SAFETY: the functions have no arguments, and the files that they forward to are loaded.
    let agree = unsafe {
        ask!(file, dnn::cudnnGraphVersionCheck()) == 0
            && ask!(file, dnn::cudnnOpsVersionCheck()) == 0
            && ask!(file, dnn::cudnnCnnVersionCheck()) == 0
    };
    if !agree {
        let paths: Vec<_> = parts.iter().map(|part| part.path.display().to_string()).collect();
        let (whole, parts) = (file.path.display(), paths.join(", "));
        return Err(format!("{whole} and its parts {parts} differ in version"));
    }

    // The files of cuDNN's engines differ from release to release, and cuDNN does without an engine that does not load.
    let suffix = format!(".so.{major}");
    let beside = entries(file.path.parent().unwrap_or(&file.path));
    let names = beside.iter().filter_map(|path| path.file_name()?.to_str());
    let others = names.filter(|name| name.starts_with("libcudnn_") && name.ends_with(&suffix));
    parts.extend(others.filter_map(|name| find_part(file, name).ok()));
    Ok(parts)
}
