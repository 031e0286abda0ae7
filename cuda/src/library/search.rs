//! Finds a library's file. Two copies of one library in a process do not work together, so a copy that the process has
//! loaded already comes first.

use std::path::{Path, PathBuf};
use std::{env, fs};

use parking_lot::Mutex;

use super::{File, Library};

static SITE_PACKAGES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Adds folders, such as those of Python's `sys.path`, to search for NVIDIA's wheels before the system's path is
/// searched.
pub fn search_wheels(site_packages: impl IntoIterator<Item = PathBuf>) {
    SITE_PACKAGES.lock().extend(site_packages);
}

pub(super) fn find(library: Library) -> Result<File, String> {
    let follows_cuda = matches!(library, Library::Nvrtc | Library::Blas);
    let newest = follows_cuda.then(Library::driver_major).flatten().unwrap_or(u32::MAX);
    let (usable, too_new): (Vec<_>, Vec<_>) =
        library.majors().iter().partition(|&&it| it <= newest);
    let [usable, too_new] = [usable, too_new].map(|majors: Vec<u32>| {
        majors.into_iter().map(|major| file_name(library.stem(), major)).collect::<Vec<_>>()
    });
    // A file that is too new is opened only so that the error can name it.
    find_named(library, &usable).or_else(|fault| match too_new.is_empty() {
        true => Err(fault),
        false => find_named(library, &too_new).map_err(|_| fault),
    })
}

/// Opens a file with one of `names`, which is not empty. It looks in the process, the library's variable, the wheels
/// and the system's path, in that order.
fn find_named(library: Library, names: &[String]) -> Result<File, String> {
    if let Some(file) = names.iter().find_map(|name| File::in_process(name)) {
        return Ok(file);
    }
    let variable = library.variable();
    if let Some(path) = env::var_os(&variable).filter(|path| !path.is_empty()) {
        return File::open(path.as_ref()).map_err(|cause| {
            format!("{variable} names {}, which does not load ({cause})", path.display())
        });
    }
    let folders = wheel_folders();
    let mut in_wheels = names.iter().flat_map(|name| folders.iter().map(move |it| it.join(name)));
    if let Some(path) = in_wheels.find(|path| path.exists()) {
        return File::open(&path)
            .map_err(|cause| format!("{} does not load ({cause})", path.display()));
    }
    // The error quotes the loader, whose message reveals a file that exists but lacks a dependency.
    let mut causes = Vec::new();
    let found =
        names.iter().find_map(|it| File::open(it.as_ref()).map_err(|it| causes.push(it)).ok());
    found.ok_or_else(|| format!("{} was not found ({})", names.join(" or "), causes[0]))
}

/// Opens the file `name` that belongs to the library `whole`: the copy that the process has, or else the one in the
/// same folder.
pub(super) fn find_part(whole: &File, name: &str) -> Result<File, String> {
    let beside = whole.path.with_file_name(name);
    let path = if beside.exists() { &beside } else { Path::new(name) };
    File::in_process(name).map_or_else(|| File::open(path), Ok).map_err(|cause| {
        format!("{} needs {name}, which does not load ({cause})", whole.path.display())
    })
}

pub(super) fn file_name(stem: &str, major: u32) -> String {
    match stem {
        _ if !cfg!(windows) => format!("lib{stem}.so.{major}"),
        "cuda" => "nvcuda.dll".to_owned(),
        "nvrtc" => format!("nvrtc64_{major}0_0.dll"),
        _ => format!("{stem}64_{major}.dll"),
    }
}

/// The folders with the libraries of NVIDIA's wheels. Each wheel uses `nvidia/NAME/lib`.
fn wheel_folders() -> Vec<PathBuf> {
    let inner = if cfg!(windows) { "bin" } else { "lib" };
    let roots = SITE_PACKAGES.lock().clone();
    let wheels = roots.iter().flat_map(|root| entries(&root.join("nvidia")));
    wheels.map(|wheel| wheel.join(inner)).collect()
}

/// The paths in `folder`, sorted. A folder that cannot be read counts as empty.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort_unstable();
    paths
}
