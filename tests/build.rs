//! Generates the specs of the test programs, each under a name of its own.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use opwright_codegen::Builder;

fn main() -> std::io::Result<()> {
    for (name, files) in [
        ("counted", &["calls/counted.yaml"][..]),
        ("cuda", &["cuda/ops.yaml"]),
        ("devices", &["devices/ops.yaml"]),
        ("faults", &["calls/faults.yaml"]),
        ("graphs", &["graphs/anywhere/ops.yaml", "graphs/ops.yaml"]),
        ("models", &["../models/ops.yaml"]),
        ("odd", &["devices/odd.yaml"]),
        ("rows", &["rows/ops.yaml"]),
        ("training", &["training/ops.yaml"]),
    ] {
        Builder::new().name(name).files(files).build();
    }
    let standard = Builder::new().name("standard").file("../ops.yaml");
    let standard = standard.module("fused", ["../src/standard/fused/ops.yaml"]);
    standard.module("packed", ["../src/standard/packed/ops.yaml"]).build();
    Builder::new().name("unresolved").file("custom_ops/specs/blend.yaml").interface().build();

    let path = Path::new(&env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR")).join("probes.yaml");
    let spec = probes();
    // Cargo watches the spec, so writing it each time would rerun this script each time.
    if fs::read_to_string(&path).ok().as_ref() != Some(&spec) {
        fs::write(&path, spec)?;
    }
    Builder::new().name("probes").file(path).interface().build();
    Ok(())
}

/// An op for each place and each type that a parameter can have. It takes a tensor of every form.
fn probes() -> String {
    let types = [
        ("packed", "dense"),
        ("channels_last", "dense"),
        ("strided", "dense"),
        ("view", "dense"),
        ("rows", "selected_rows"),
        ("coo", "sparse_coo"),
        ("csr", "sparse_csr"),
    ];
    let mut spec = String::new();
    for site in ["cpu", "device", "host", "anywhere"] {
        for (name, kind) in types {
            let _ = write!(
                spec,
                "- op: {site}_{name}
  args: (Tensor one, Tensor maybe, Tensor[] list, Tensor[] maybe_list, Place place, DataType dtype)
  output: Tensor(out)
  optional: maybe, maybe_list
  infer_meta: {{func: scalar, param: [dtype]}}
  kernel:
    func: {site}_{name} {{{kind}, {kind}, {kind}, {kind} -> dense}}
    param: [one, maybe, list, maybe_list]
    data_type: dtype
    backend: place
"
            );
        }
    }
    spec
}
