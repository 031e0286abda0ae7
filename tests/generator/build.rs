//! Generates Paddle's specs, and the damaged specs that pass the check.

mod mutate;
mod paddle_files;

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use opwright_codegen::Builder;

fn main() -> Result<(), Box<dyn Error>> {
    generate_paddle();
    generate_mutants()
}

/// Generates both sets of Paddle's specs, if `OPWRIGHT_PADDLE_SPECS` names their folder.
fn generate_paddle() {
    println!("cargo::rustc-check-cfg=cfg(paddle_specs)");
    println!("cargo::rerun-if-env-changed=OPWRIGHT_PADDLE_SPECS");
    let Some(root) = env::var_os("OPWRIGHT_PADDLE_SPECS").map(PathBuf::from) else { return };
    println!("cargo::rustc-cfg=paddle_specs");
    for (name, set) in [("older", "2023-08"), ("ops", "2024-09")] {
        paddle_files::builder(&root.join(set)).name(name).build();
    }
}

/// Generates the first mutants that pass the check. `OPWRIGHT_MUTANTS` says how many.
fn generate_mutants() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=OPWRIGHT_MUTANTS");
    let wanted = env::var("OPWRIGHT_MUTANTS").map_or(Ok(24), |count| count.parse())?;
    let folder = PathBuf::from(env::var("OUT_DIR")?);
    let file = folder.join("mutant.yaml");

    let mut modules = Vec::new();
    for seed in 0.. {
        let name = format!("mutant_{seed}");
        let spec = mutate::mutant(seed).replace("crate::", "");
        // Only the compiler can tell whether a pattern names a standard op, or a path from `crate` a function.
        let has_other_pattern = spec.contains("fuses") && !spec.contains("fuses: relu(scale(");
        if has_other_pattern {
            continue;
        }
        fs::write(&file, spec)?;
        if let Ok(generated) = Builder::new().file(&file).name(&name).interface().generate() {
            fs::create_dir_all(folder.join("opwright"))?;
            fs::write(folder.join(format!("opwright/{name}.rs")), generated.code)?;
            modules.push(format!(
                "#[doc(hidden)]\npub mod {name} {{ opwright::include_ops!({name:?}); }}\n"
            ));
        }
        if modules.len() >= wanted {
            break;
        }
    }
    Ok(fs::write(folder.join("mutants.rs"), modules.concat())?)
}
