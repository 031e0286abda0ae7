//! `opwright doctor`: what a program would run on here.

use std::path::{Path, PathBuf};
use std::process::Command;

use opwright_cuda::{self as cuda, Gpu, Library};
use opwright_runtime::cpu::simd;

#[derive(clap::Args)]
pub struct Arguments {
    /// Show what this Python would use, which also finds NVIDIA's wheels.
    #[arg(long, value_name = "PROGRAM", num_args = 0..=1, default_missing_value = "python3")]
    python: Option<PathBuf>,
}

/// A library that is missing is a finding, and no failure of the command.
pub fn run(arguments: &Arguments) -> Result<String, String> {
    if let Some(python) = &arguments.python {
        let folders = sys_path(python);
        cuda::search_wheels(folders.map_err(|cause| format!("{}: {cause}", python.display()))?);
    }
    let mut rows = vec![("cpu".to_owned(), simd::name().to_owned())];
    match cuda::gpus() {
        Ok(gpus) if !gpus.is_empty() => rows.extend(gpus.iter().map(gpu_row)),
        // The driver's own row says what is wrong with it.
        Err(error) if Library::Driver.load().is_ok() => {
            rows.push(("cuda".into(), error.to_string()))
        }
        _ => rows.push(("cuda".into(), "no GPU".into())),
    }
    rows.extend(Library::ALL.map(library_row));
    Ok(rows.iter().map(|(name, finding)| format!("{name:12}{finding}\n")).collect())
}

fn gpu_row(Gpu { place, name, architecture, memory, .. }: &Gpu) -> (String, String) {
    (place.to_string(), format!("{name}, sm_{architecture}, {} MiB", memory >> 20))
}

fn library_row(library: Library) -> (String, String) {
    let finding = match library.load() {
        Ok((file, version)) => format!("{version}, {}", file.display()),
        Err(error) => error.to_string(),
    };
    (library.to_string(), finding)
}

fn sys_path(python: &Path) -> Result<Vec<PathBuf>, Box<dyn std::error::Error>> {
    let script = "import json, sys; print(json.dumps(sys.path))";
    let output = Command::new(python).args(["-c", script]).output()?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{}: {errors}", output.status).into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}
