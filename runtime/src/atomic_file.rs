//! Replaces a file whole or not at all.
//!
//! The new contents go to a temporary file beside the old one, which is then renamed. Each writer has a
//! temporary file of its own and keeps it locked, so one that is not locked was left by a writer that was killed.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

const SUFFIX: &str = ".partial";
const RANDOM_BYTES: usize = 8;
/// A temporary file's name repeats at most this much of the final name, to stay within the usual limit of 255 bytes.
const MAX_NAME_BYTES: usize = 128;

/// Gives `contents` an empty file to write, which takes the place of `path` once it is whole and on disk.
///
/// As with a plain write, a symbolic link is followed, an old file keeps its permissions, and a new one gets
/// those of the umask. Of several writers at once, the last to finish wins.
///
/// ```
/// # use std::io::Write;
/// # use opwright_runtime::atomic_file;
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("notes.txt");
/// atomic_file::write(&path, |file| file.write_all(b"old"))?;
/// assert!(atomic_file::write(&path, |_| Err(std::io::Error::other("it failed"))).is_err());
/// assert_eq!(std::fs::read(&path)?, b"old");
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn write(
    path: impl AsRef<Path>,
    contents: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let old = old_file(path.as_ref())?;
    let path = without_links(path.as_ref())?;
    let (folder, name) = path.parent().zip(path.file_name()).ok_or_else(not_a_file)?;
    let name = name.to_string_lossy();
    let prefix = format!(".{}.", &name[..name.floor_char_boundary(MAX_NAME_BYTES)]);

    remove_abandoned(folder, &prefix);
    let mut temporary = locked_temporary(folder, &prefix, old.is_some())?;
    old.iter().try_for_each(|old| copy_permissions(old, temporary.as_file()))?;
    contents(temporary.as_file_mut())?;
    temporary.as_file().sync_all()?;
    temporary.persist(&path)?;
    // Syncing the folder makes the rename survive a power cut. Some systems cannot, and the write succeeds anyway.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

/// The error for a path that names a folder, a device, a pipe or a socket where a regular file is needed.
pub(crate) fn not_a_file() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")
}

fn old_file(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::metadata(path) {
        Ok(old) if old.is_file() => Ok(Some(old)),
        Ok(_) => Err(not_a_file()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Resolves symbolic links. Unlike `fs::canonicalize`, this follows a link whose target does not exist yet. A cycle of
/// links would loop forever, so the caller first runs [`old_file`], which fails on one.
fn without_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    while path.is_symlink() {
        path = path.with_file_name(fs::read_link(&path)?);
    }
    Ok(path)
}

/// Removes the temporary files that killed writers have left. One that cannot be removed, such as another user's, is
/// ignored.
fn remove_abandoned(folder: &Path, prefix: &str) {
    let is_temporary = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let random = name.to_str().and_then(|it| it.strip_prefix(prefix)?.strip_suffix(SUFFIX));
        random.is_some_and(|it| it.len() == RANDOM_BYTES)
            && entry.file_type().is_ok_and(|it| it.is_file())
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(is_temporary) {
        if let Ok(file) = File::open(entry.path())
            && file.try_lock_shared().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Creates and locks a temporary file. If `is_private`, only its owner may read it at first. That is for replacing an
/// old file: anyone who opened the new one before it got the old one's permissions could go on reading it.
fn locked_temporary(folder: &Path, prefix: &str, is_private: bool) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix).rand_bytes(RANDOM_BYTES).suffix(SUFFIX);
    loop {
        // `tempfile_in` gives the file mode 0600, while `File::create_new` gives it the usual mode under the umask.
        let temporary = match is_private {
            true => builder.tempfile_in(folder),
            false => builder.make_in(folder, |path| File::create_new(path)),
        }?;
        // The lock tells other writers not to delete this file. Where locks are unsupported, they delete none anyway.
        let _ = temporary.as_file().lock();
        // Another writer may have taken the file for abandoned and deleted it before it was locked. If so, try again.
        if temporary.path().try_exists()? {
            return Ok(temporary);
        }
    }
}

fn copy_permissions(old: &Metadata, new: &File) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};

        // Keep the old file's group and owner if allowed: only a member may set the group, and only root the owner.
        let _ = fchown(new, None, Some(old.gid()));
        let _ = fchown(new, Some(old.uid()), None);
    }
    // Skip a needless `chmod`: a file system whose files all have one mode may refuse to set even that mode.
    if new.metadata()?.permissions() == old.permissions() {
        return Ok(());
    }
    new.set_permissions(old.permissions())
}
