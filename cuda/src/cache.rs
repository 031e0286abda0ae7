//! Compiled kernels on disk. An entry is a checksum and then the cubin, and is replaced whole.
//!
//! The cache only saves time: what cannot be read is compiled, and what cannot be written is not kept.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use opwright_runtime::{Result, atomic_file};
use sha2::{Digest, Sha256};

use crate::library::{Library, Version};
use crate::nvrtc::{self, HEADERS, OPTIONS};

/// The cubin of `source`, from the cache or else from NVRTC.
pub(crate) fn cubin(source: &str, architecture: u32) -> Result<Vec<u8>> {
    let compile = || nvrtc::compile(source, architecture);
    let Some(folder) = folder() else { return compile() };
    cached(&folder, &key(source, architecture, Library::Nvrtc.load()?.1), source, compile)
}

fn folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let of_user = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("OPWRIGHT_KERNEL_CACHE").or_else(|| Some(of_user()?.join("opwright/kernels")))
}

/// Returns a digest of everything that the cubin depends on.
fn key(source: &str, architecture: u32, version: Version) -> String {
    let digest = Sha256::digest(format!("{:?}", (source, architecture, version, OPTIONS, HEADERS)));
    digest[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn cached(
    folder: &Path,
    key: &str,
    source: &str,
    compile: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let checksum = |cubin: &[u8]| Sha256::new().chain_update(key).chain_update(cubin).finalize();
    let path = folder.join(key).with_extension("cubin");
    if let Ok(entry) = fs::read(&path)
        && let Some((sum, cubin)) = entry.split_at_checked(Sha256::output_size())
        && *sum == *checksum(cubin)
    {
        return Ok(cubin.to_vec());
    }
    let cubin = compile()?;
    let write = |path: &Path, bytes: &[u8]| atomic_file::write(path, |file| file.write_all(bytes));
    // The source is kept for people to read.
    let _ = fs::create_dir_all(folder)
        .and_then(|()| write(&path, &[&checksum(&cubin)[..], &cubin].concat()))
        .and_then(|()| write(&path.with_extension("cu"), source.as_bytes()));
    Ok(cubin)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::thread;

    use super::*;

    fn fetch(folder: &Path, key: &str, compiled: &[u8]) -> Vec<u8> {
        cached(folder, key, "source", || Ok(compiled.to_vec())).unwrap()
    }

    #[test]
    fn the_source_the_architecture_and_the_compiler_each_change_the_key() {
        let keys = [("a", 90, 0), ("b", 90, 0), ("a", 80, 0), ("a", 90, 1)].map(
            |(source, architecture, minor)| key(source, architecture, Version { major: 13, minor }),
        );
        assert_eq!(HashSet::from(keys).len(), 4);
    }

    #[test]
    fn an_entry_is_reused_unless_it_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, path) = (folder.path(), folder.path().join("a.cubin"));
        assert_eq!([fetch(folder, "a", b"first"), fetch(folder, "a", b"second")], [b"first"; 2]);

        fetch(folder, "b", b"other");
        let whole = fs::read(&path).unwrap();
        let mut flipped = whole.clone();
        flipped[34] ^= 1;
        let other = fs::read(folder.join("b.cubin")).unwrap();
        for damaged in [&[][..], &whole[..20], &whole[..35], &flipped, &other] {
            fs::write(&path, damaged).unwrap();
            assert_eq!([fetch(folder, "a", b"again"), fetch(folder, "a", b"never")], [b"again"; 2]);
        }
        assert_eq!(fetch(&path.join("not a folder"), "a", b"unkept"), b"unkept");
    }

    #[test]
    fn writers_at_the_same_time_leave_one_whole_entry() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, is_whole) = (folder.path(), |cubin: Vec<u8>| cubin == vec![cubin[0]; 50_000]);
        thread::scope(|scope| {
            for writer in 0..8 {
                let write = move |key: i32| fetch(folder, &key.to_string(), &[writer; 50_000]);
                scope.spawn(move || assert!((0..20).map(write).all(is_whole)));
            }
        });
        assert!((0..20).all(|key| is_whole(fetch(folder, &key.to_string(), b"missed"))));
        assert_eq!(fs::read_dir(folder).unwrap().count(), 40);
    }
}
