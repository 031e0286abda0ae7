//! Times the generator on Paddle's 1,054 entries, and on ten renamed copies of them.
//! `OPWRIGHT_PADDLE_SPECS` names their folder.

#[path = "../tests/spec/paddle.rs"]
mod paddle;

use std::path::{Path, PathBuf};
use std::{env, fs};

use criterion::{Criterion, criterion_group, criterion_main};

/// Gives each op, kernel and rule of `spec` a new name, so that copies can share a namespace.
fn renamed(spec: &str, copy: usize) -> String {
    let rename = |line: &str| match line.split_once(':') {
        Some((key, name))
            if ["- op", "- backward_op", "backward", "forward", "invoke", "composite", "func"]
                .contains(&key.trim()) =>
        {
            format!("{key}: copy{copy}_{}\n", name.trim_start())
        }
        _ => format!("{line}\n"),
    };
    spec.lines().map(rename).collect()
}

fn write_ten_copies(from: &Path, to: &Path) -> std::io::Result<()> {
    for file in paddle::yaml_files(from) {
        let spec = fs::read_to_string(&file)?;
        let copies: String = (0..10).map(|copy| renamed(&spec, copy)).collect();
        fs::write(to.join(file.file_name().expect("it is a file")), copies)?;
    }
    Ok(())
}

fn generate(criterion: &mut Criterion) {
    let root =
        env::var_os("OPWRIGHT_PADDLE_SPECS").expect("OPWRIGHT_PADDLE_SPECS must name a folder");
    let (once, tenfold) = (
        PathBuf::from(root).join("2024-09"),
        tempfile::tempdir().expect("there is a temporary folder"),
    );
    write_ten_copies(&once, tenfold.path()).expect("the copies can be written");
    for (id, folder) in [("paddle", once.as_path()), ("paddle_tenfold", tenfold.path())] {
        let builder = paddle::builder(folder);
        criterion.bench_function(id, |bencher| {
            bencher.iter(|| builder.generate().expect("the spec is valid"))
        });
    }
}

criterion_group!(name = benches; config = Criterion::default().sample_size(10); targets = generate);
criterion_main!(benches);
