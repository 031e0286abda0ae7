//! An open shared library, and where it came from.
#![expect(unsafe_code, reason = "loading a library runs its initialisers")]

use std::error::Error;
use std::path::{Path, PathBuf};

/// A C function of any type. It is valid for as long as its file is open.
pub(crate) type Address = unsafe extern "C" fn();

pub(super) struct File {
    library: libloading::Library,
    pub(super) path: PathBuf,
}

impl File {
    /// Opens a library by its path, or by a bare name that the system searches for. The error is the message of the
    /// system's loader.
    pub(super) fn open(name: &Path) -> Result<Self, String> {
        // SAFETY: the files of these names are NVIDIA's, or what the user has put in their place.
        let library = unsafe { libloading::Library::new(name) };
        let cause = |error: libloading::Error| error.source().unwrap_or(&error).to_string();
        library.map(|library| Self::new(library, name)).map_err(cause)
    }

    /// The library of this name that the process has loaded already, from wherever.
    pub(super) fn in_process(name: &str) -> Option<Self> {
        system::already_loaded(name).map(|library| Self::new(library, name.as_ref()))
    }

    fn new(library: libloading::Library, name: &Path) -> Self {
        let (library, path) = system::with_path(library);
        Self { library, path: path.unwrap_or_else(|| name.to_owned()) }
    }

    pub(super) fn address(&self, function: &str) -> Result<Address, String> {
        // SAFETY: nothing is called here, and whoever calls the function gives it its type.
        let symbol = unsafe { self.library.get::<Address>(function) };
        symbol.map(|it| *it).map_err(|_| format!("{} lacks `{function}`", self.path.display()))
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::ffi::{CStr, OsStr, c_char};
    use std::os::unix::ffi::OsStrExt;
    use std::path::PathBuf;

    use libloading::os::unix::Library;

    /// The start of the loader's `struct link_map`, which `<link.h>` makes public.
    #[repr(C)]
    struct LinkMap {
        _base: usize,
        name: *const c_char,
    }

    pub(super) fn already_loaded(name: &str) -> Option<libloading::Library> {
        // SAFETY: with this flag nothing is loaded, so no initialiser runs.
        let library = unsafe { Library::open(Some(name), libc::RTLD_NOLOAD | libc::RTLD_LAZY) };
        library.ok().map(Into::into)
    }

    pub(super) fn with_path(
        library: libloading::Library,
    ) -> (libloading::Library, Option<PathBuf>) {
        let (handle, mut map) = (Library::from(library).into_raw(), std::ptr::null::<LinkMap>());
        // SAFETY: the handle is open and becomes a library again. While it is, the loader keeps its map, whose name
        // is a C string.
        unsafe {
            let is_known = libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) == 0;
            let name = is_known.then(|| OsStr::from_bytes(CStr::from_ptr((*map).name).to_bytes()));
            (Library::from_raw(handle).into(), name.map(PathBuf::from))
        }
    }
}

/// Given a bare name, the loader of Windows itself prefers a module that the process has.
#[cfg(not(target_os = "linux"))]
mod system {
    use std::path::PathBuf;

    use libloading::Library;

    pub(super) fn already_loaded(_: &str) -> Option<Library> {
        None
    }

    pub(super) fn with_path(library: Library) -> (Library, Option<PathBuf>) {
        (library, None)
    }
}
