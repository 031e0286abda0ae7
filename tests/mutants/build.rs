//! Generates the first mutants that pass the check. `OPWRIGHT_MUTANTS` says how many.

mod mutate;

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use opwright_codegen::Builder;

fn main() -> Result<(), Box<dyn Error>> {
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
