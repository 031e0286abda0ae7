//! From CUDA C to machine code. NVRTC needs no GPU, and any thread may compile a program of its own.
#![expect(unsafe_code, reason = "NVRTC is a C library")]

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use cudarc::nvrtc::sys::{self, nvrtcResult};
use opwright_runtime::{Error, Result};

use crate::library::{Library, status};

/// The names that a source can include, each with its text.
pub(crate) const HEADERS: [(&str, &str); 4] = [
    ("opwright/ptx.cuh", include_str!("c/ptx.cuh")),
    ("opwright/prelude.cuh", include_str!("c/prelude.cuh")),
    ("opwright/elementwise.cuh", include_str!("c/elementwise.cuh")),
    ("opwright/rows.cuh", include_str!("c/rows.cuh")),
];

/// The compiler's options. With `fmad` off, a product is rounded before it is added, as on the CPU.
pub(crate) const OPTIONS: [&str; 3] =
    ["--std=c++17", "--device-as-default-execution-space", "--fmad=false"];

const LIBRARY: Library = Library::Nvrtc;

/// Calls a function of NVRTC, and turns its status into a `Result`. Unlike the other libraries, NVRTC needs no context.
macro_rules! call {
    ($function:ident $arguments:tt) => {
        status!($function $arguments).and_then(|status| match status.is_success() {
            true => Ok(()),
            false => Err(Error::unsupported(status.to_string())),
        })
    };
}

/// Compiles a whole source, such as one from the kernel cache, to a cubin for `sm_{architecture}`.
/// It needs NVRTC, but no GPU or driver.
pub fn compile(source: &str, architecture: u32) -> Result<Vec<u8>> {
    compiled(source, architecture, &[])?.cubin()
}

/// What the compiler makes of a source, for a reader.
#[derive(Clone, Debug)]
pub struct Listing {
    /// The PTX.
    pub ptx: String,
    /// The assembler's report on each kernel's registers, spills and shared memory.
    pub report: String,
}

/// As [`compile`], but gives what shows how good the code is.
pub fn listing(source: &str, architecture: u32) -> Result<Listing> {
    let program = compiled(source, architecture, &["--ptxas-options=-v"])?;
    Ok(Listing { ptx: program.ptx()?, report: program.log()? })
}

fn compiled(source: &str, architecture: u32, more_options: &[&str]) -> Result<Program> {
    let program = Program::new(source)?;
    let target = format!("--gpu-architecture=sm_{architecture}");
    let options = c_strings(
        OPTIONS.into_iter().chain([target.as_str()]).chain(more_options.iter().copied()),
    )?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let (raw, count) = (program.0, options.len() as i32);
    // SAFETY: the options are that many C strings, which outlive the call.
    let status = unsafe { status!(nvrtcCompileProgram(raw, count, options.as_ptr())) }?;
    if status.is_success() {
        return Ok(program);
    }
    let log = program.log()?;
    Err(if status.is(nvrtcResult::NVRTC_ERROR_COMPILATION as _) {
        Error::faulty(format!("the CUDA C does not compile:\n{log}"))
    } else if status.is(nvrtcResult::NVRTC_ERROR_BUILTIN_OPERATION_FAILURE as _) {
        Error::unsupported(format!(
            "NVRTC needs libnvrtc-builtins, beside it or on LD_LIBRARY_PATH: {log}"
        ))
    } else {
        Error::unsupported(format!("NVRTC cannot compile for sm_{architecture}: {status}: {log}"))
    })
}

fn c_strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Vec<CString>> {
    let convert =
        |text| CString::new(text).map_err(|_| Error::faulty("the CUDA C holds a NUL byte"));
    texts.into_iter().map(convert).collect()
}

fn text(c_string: &[u8]) -> String {
    CStr::from_bytes_until_nul(c_string).unwrap_or_default().to_string_lossy().trim().to_owned()
}

struct Program(sys::nvrtcProgram);

impl Program {
    fn new(source: &str) -> Result<Self> {
        let source = &c_strings([source])?[0];
        let (names, texts) =
            (c_strings(HEADERS.map(|it| it.0))?, c_strings(HEADERS.map(|it| it.1))?);
        let [names, texts] =
            [&names, &texts].map(|all| all.iter().map(|it| it.as_ptr()).collect::<Vec<_>>());
        let (mut raw, name, count) = (null_mut(), c"kernel.cu".as_ptr(), HEADERS.len() as i32);
        let (source, texts, names) = (source.as_ptr(), texts.as_ptr(), names.as_ptr());
        // SAFETY: both lists hold `count` C strings, which NVRTC copies.
        unsafe { call!(nvrtcCreateProgram(&mut raw, source, name, count, texts, names)) }?;
        Ok(Self(raw))
    }

    fn cubin(&self) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the buffer has the size that NVRTC has asked for.
        unsafe {
            call!(nvrtcGetCUBINSize(self.0, &mut size))?;
            let mut cubin = vec![0u8; size];
            call!(nvrtcGetCUBIN(self.0, cubin.as_mut_ptr().cast())).map(|()| cubin)
        }
    }

    fn ptx(&self) -> Result<String> {
        let mut size = 0;
        // SAFETY: the buffer has the size that NVRTC has asked for.
        unsafe {
            call!(nvrtcGetPTXSize(self.0, &mut size))?;
            let mut ptx = vec![0u8; size];
            call!(nvrtcGetPTX(self.0, ptx.as_mut_ptr().cast())).map(|()| text(&ptx))
        }
    }

    fn log(&self) -> Result<String> {
        let mut size = 0;
        // SAFETY: the buffer has the size that NVRTC has asked for.
        let log = unsafe {
            call!(nvrtcGetProgramLogSize(self.0, &mut size))?;
            let mut log = vec![0u8; size];
            call!(nvrtcGetProgramLog(self.0, log.as_mut_ptr().cast())).map(|()| log)
        }?;
        Ok(text(&log))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is destroyed once.
        let _ = unsafe { call!(nvrtcDestroyProgram(&mut self.0)) };
    }
}
