//! `opwright explain`.

mod stages;

use std::path::PathBuf;

use opwright_codegen::{Mode, Report, explain};

use crate::load;
use stages::Kernels;

#[derive(clap::Args)]
pub struct Arguments {
    /// The YAML files. Row kernels are looked for in the folder `src` beside the first.
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The op's name.
    op: String,
}

pub fn run(Arguments { files, op }: &Arguments) -> Result<String, Report> {
    // As an interface, one file of several is enough.
    let spec = load(files, Mode::Interface)?;
    let mut text = explain(&spec, op)?;

    let kernels = Kernels::under(&files[0].with_file_name("src"));
    for namespace in &spec.namespaces {
        let own = namespace
            .kernels
            .iter()
            .filter(|it| it.ops.iter().any(|&id| namespace[id].name == *op));
        text.extend(own.filter_map(|kernel| kernels.stages(&kernel.name)));
    }
    Ok(text)
}
