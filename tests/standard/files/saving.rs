//! What a save does to the file system, and what it costs in memory.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use opwright::prelude::*;
use opwright::safetensors::{load, save};
use opwright::{graph, profile};

use super::temporary;
use support::process::{peak_megabytes, rerun, rerun_case, this_program};
use support::*;

type Writer = fn(&Path) -> Result<()>;

const WRITERS: [Writer; 2] = [
    |path| save(path, [("x", &counting(&[2]))]),
    |path| profile::record(|| ()).1.save_chrome_trace(path),
];

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

fn entries(folder: &Path) -> usize {
    fs::read_dir(folder).unwrap().count()
}

/// Runs the calling test again in a process of its own, after the shell command `setup`. There this runs `body`
/// on `path`, and ends the process.
fn alone(setup: &str, path: &Path, body: impl FnOnce(&Path) -> Result<()>) -> Output {
    if let Some(path) = rerun_case() {
        body(Path::new(&path)).unwrap();
        std::process::exit(0);
    }
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{setup}; exec \"$0\" \"$@\"")]).arg(this_program());
    rerun(shell.env("TMPDIR", path.parent().unwrap().parent().unwrap()), path.to_str().unwrap())
}

#[test]
fn a_new_file_has_the_mode_of_any_other_and_an_old_one_keeps_its_own() -> Result<()> {
    for write in WRITERS {
        let folder = tempfile::tempdir().unwrap();
        let [path, plain] = ["saved", "plain"].map(|name| folder.path().join(name));
        fs::write(&plain, "").unwrap();
        write(&path)?;
        assert_eq!(mode(&path), mode(&plain));
        for old in [0o664, 0o600, 0o444] {
            fs::set_permissions(&path, Permissions::from_mode(old)).unwrap();
            write(&path)?;
            assert_eq!(mode(&path), old);
        }
    }
    Ok(())
}

#[test]
fn a_symbolic_link_stays_and_its_target_is_written() -> Result<()> {
    for write in WRITERS {
        let folder = tempfile::tempdir().unwrap();
        let at = |name| folder.path().join(name);
        fs::create_dir(at("runs")).unwrap();
        symlink("runs/best", at("latest")).unwrap();
        symlink("first", at("runs/best")).unwrap();
        // The first time, the links lead to nothing yet.
        for _ in 0..2 {
            write(&at("latest"))?;
            assert!(at("latest").is_symlink() && at("runs/best").is_symlink());
            assert_ne!(fs::read(at("runs/first")).unwrap(), b"stale");
            fs::write(at("runs/first"), "stale").unwrap();
        }
    }
    Ok(())
}

#[test]
fn what_is_no_file_is_not_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let [socket, ring] = ["socket", "ring"].map(|name| folder.path().join(name));
    UnixListener::bind(&socket).unwrap();
    symlink("ring", &ring).unwrap();
    for write in WRITERS {
        assert_refused(write(&socket), &["socket", "not a regular file"]);
        assert_refused(write(folder.path()), &["not a regular file"]);
        assert_refused(write(&ring), &["ring", "symbolic links"]);
    }
    assert_eq!(entries(folder.path()), 2);
}

#[test]
fn a_killed_save_leaves_the_old_file_and_the_next_clears_up() -> Result<()> {
    let outer = tempfile::tempdir().unwrap();
    let folder = tempfile::tempdir_in(&outer).unwrap();
    let path = folder.path().join("x.safetensors");
    save(&path, [("x", &counting(&[2]))])?;

    // A signal ends the process when a file grows past the limit.
    let large = |path: &Path| save(path, [("x", &counting(&[1 << 16]))]);
    assert_eq!(alone("ulimit -c 0; ulimit -f 16", &path, large).status.code(), None);
    assert_holds(&load(&path)?["x"], &[0.0, 1.0]);
    assert!(entries(folder.path()) > 1);

    large(&path)?;
    assert_eq!(entries(folder.path()), 1);
    Ok(())
}

#[test]
fn a_save_needs_little_memory_from_any_place_and_strides() {
    const SIDE: usize = 3000;
    let save_views = |path: &Path| {
        let row = counting(&[SIDE]).to_dtype(DType::F64)?;
        let mut kept = Vec::new();
        for place in ["cpu", "pinned", "sim:0"] {
            let rows = row.to(place)?.expand(&[SIDE, SIDE])?;
            let matrix = rows.contiguous()?;
            matrix.wait()?;
            let before = peak_megabytes("self").unwrap();
            save(path, [("plain", &matrix), ("transposed", &matrix.t()?), ("broadcast", &rows)])?;
            let grown = peak_megabytes("self").unwrap() - before;
            assert!(grown < 36.0, "saving views of 72 MB on {place} took {grown} MB");
            kept.push(matrix);
        }
        let saved = load(path)?;
        for (name, axis) in [("plain", 0), ("transposed", 1), ("broadcast", 0)] {
            for index in [0, SIDE / 2, SIDE - 1] {
                assert_holds(&saved[name].select(axis, index)?, &numbers(&row));
            }
        }
        Ok(())
    };
    let outer = tempfile::tempdir().unwrap();
    let folder = tempfile::tempdir_in(&outer).unwrap();
    let output = alone("true", &folder.path().join("x.safetensors"), save_views);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn saves_at_once_do_not_mix() -> Result<()> {
    let (folder, path) = temporary("x.safetensors");
    let save_and_check = |value: u8| {
        let own = vector(&[value; 20_000]);
        for _ in 0..20 {
            save(&path, [("x", &own)]).unwrap();
            let found = load(&path).unwrap()["x"].to_vec::<u8>().unwrap();
            assert!(found.iter().all(|&it| it == found[0]));
        }
    };
    thread::scope(|scope| (0..4).for_each(|value| _ = scope.spawn(move || save_and_check(value))));
    assert_eq!(entries(folder.path()), 1);
    Ok(())
}

#[test]
fn a_file_holds_its_tensors_as_they_were_at_one_moment() -> Result<()> {
    let (_folder, path) = temporary("x.safetensors");
    for place in ["cpu", "sim:0"] {
        // The large one is saved in several pieces.
        let large = Tensor::zeros(&[1 << 20], DType::I64)?.to(place)?;
        let small = Tensor::zeros(&[1], DType::I64)?.to(place)?;
        let step = graph::compile(|count: &Tensor| {
            large.copy_from(count).and_then(|()| small.copy_from(count)).and_then(|()| count + 1)
        });
        let is_done = AtomicBool::new(false);
        let saved = thread::scope(|scope| {
            scope.spawn(|| {
                let mut count = small.copy().unwrap();
                while !is_done.load(Relaxed) {
                    count = step.run(&count).unwrap();
                    count.wait().unwrap();
                }
            });
            let snapshot = |_| save(&path, [("large", &large), ("small", &small)]).and(load(&path));
            let saved = (0..8).map(snapshot).collect::<Result<Vec<_>>>();
            is_done.store(true, Relaxed);
            saved
        });
        for file in saved? {
            let ends = file["large"].slice_axis(0, .., (1 << 20) - 1)?;
            assert_holds(&ends, &numbers(&file["small"]).repeat(2));
        }
    }
    Ok(())
}

#[test]
fn saving_while_a_graph_is_captured_is_an_error() {
    let (folder, path) = temporary("x.safetensors");
    let function = |x: &Tensor| save(&path, [("x", x)]).map(|()| x.clone());
    assert_refused(graph::compile(function).run(&counting(&[2])), &["graph is captured"]);
    assert_eq!(entries(folder.path()), 0);
}
