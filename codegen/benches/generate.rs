//! Times the generator on Paddle's 1,054 entries, and on ten copies of them.
//! `OPWRIGHT_PADDLE_SPECS` names their folder.

use std::path::Path;
use std::{env, fs, io};

use criterion::{Criterion, criterion_group, criterion_main};
use opwright_codegen::Builder;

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

/// The interface of the files in `from`, with the ops of each `copies` times. The new files are written to `to`.
fn interface(from: &Path, copies: usize, to: &Path) -> io::Result<Builder> {
    let mut names: Vec<_> = fs::read_dir(from)?.flatten().map(|it| it.file_name()).collect();
    names.sort();
    let mut builder = Builder::new().interface();
    for name in names.iter().filter_map(|name| name.to_str()).filter(|it| it.ends_with(".yaml")) {
        let (spec, file) = (fs::read_to_string(from.join(name))?, to.join(name));
        fs::write(
            &file,
            (1..copies).fold(spec.clone(), |all, copy| all + "\n" + &renamed(&spec, copy)),
        )?;
        builder = match name.split_once('_') {
            Some((module @ ("sparse" | "strings"), _)) => builder.module(module, [file]),
            _ => builder.file(file),
        };
    }
    Ok(builder)
}

fn generate(criterion: &mut Criterion) {
    let root =
        env::var_os("OPWRIGHT_PADDLE_SPECS").expect("OPWRIGHT_PADDLE_SPECS must name a folder");
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    for (id, copies) in [("paddle", 1), ("paddle_tenfold", 10)] {
        let builder = interface(&Path::new(&root).join("2024-09"), copies, folder.path())
            .expect("the specs can be copied");
        criterion.bench_function(id, |bencher| {
            bencher.iter(|| builder.generate().expect("the spec is valid"))
        });
    }
}

criterion_group!(name = benches; config = Criterion::default().sample_size(10); targets = generate);
criterion_main!(benches);
