//! Turns each page into a spec, from its YAML blocks, and a Rust file, from its Rust blocks.
//!
//! Items stay as they are. A `main`, and a block of statements, become tests. A block that starts
//! with `// build.rs` is only compiled. `codegen` checks the blocks of `spec.md` itself.

use std::path::{Path, PathBuf};
use std::{env, fs};

const PAGES: [&str; 17] = [
    "README.md",
    "docs/adding-a-device.md",
    "docs/adding-an-op.md",
    "docs/coming-from.md",
    "docs/cuda.md",
    "docs/devices.md",
    "docs/distributed.md",
    "docs/graphs.md",
    "docs/input-preparation.md",
    "docs/profiling.md",
    "docs/row-kernels.md",
    "docs/serving.md",
    "docs/sparse.md",
    "docs/standard-ops.md",
    "docs/tensors.md",
    "docs/testing.md",
    "docs/training.md",
];

fn main() -> std::io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    for page in PAGES {
        let path = Path::new("../..").join(page);
        println!("cargo::rerun-if-changed={}", path.display());
        let text = fs::read_to_string(&path)?;
        let stem = page.trim_start_matches("docs/").trim_end_matches(".md");
        let name = stem.replace('-', "_").to_lowercase();

        let spec = out.join(&name).with_extension("yaml");
        let yaml: String = blocks(&text, "yaml").collect();
        // Cargo watches the spec, so writing it each time would rerun this script each time.
        if fs::read_to_string(&spec).ok().as_ref() != Some(&yaml) {
            fs::write(&spec, yaml)?;
        }
        opwright_codegen::Builder::new().name(&name).file(&spec).build();

        let code =
            blocks(&text, "rust").enumerate().map(|(index, block)| runnable(block, &name, index));
        fs::write(out.join(&name).with_extension("rs"), code.collect::<String>())?;
    }
    Ok(())
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn runnable(block: &str, spec: &str, index: usize) -> String {
    if block.starts_with("// build.rs") {
        return format!("#[allow(dead_code)]\nmod build_{index} {{\n{block}}}\n");
    }
    if syn::parse_file(block).is_err() {
        return format!(
            "#[test]\nfn example_{index}() -> opwright::Result<()> {{\n{block}Ok(())\n}}\n"
        );
    }
    block
        .replace("_ops!()", &format!("_ops!(\"{spec}\")"))
        .replace("fn main()", &format!("#[test]\nfn example_{index}()"))
}
