//! Files from the Hugging Face hub, downloaded once into a cache.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use opwright::atomic_file;
use ureq::tls::{RootCerts, TlsConfig};

/// The path of `file`: in `local` if that is given, else in the cache, to which it is downloaded
/// from the model `repository` if need be.
///
/// The cache is `OPWRIGHT_MODELS`, or else `opwright` in the user's cache folder. `HF_ENDPOINT`
/// names another hub.
pub fn find(local: Option<&Path>, repository: &str, file: &str) -> Result<PathBuf> {
    if let Some(folder) = local {
        return Ok(folder.join(file));
    }
    let folder = cache()?.join(repository);
    let path = folder.join(file);
    if !path.exists() {
        let endpoint =
            env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".to_owned());
        let url = format!("{}/{repository}/resolve/main/{file}", endpoint.trim_end_matches('/'));
        download(&url, &folder, &path)
            .with_context(|| format!("cannot download {url} to {}", folder.display()))?;
    }
    Ok(path)
}

fn cache() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache =
        || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("OPWRIGHT_MODELS")
        .or_else(|| Some(user_cache()?.join("opwright")))
        .context("there is no home folder to keep models in: set OPWRIGHT_MODELS")
}

/// The file gets its name only when it is whole.
fn download(url: &str, folder: &Path, path: &Path) -> Result<()> {
    let config = ureq::config::Config::builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        .timeout_recv_body(Some(Duration::from_secs(3600)));
    let body = config.build().new_agent().get(url).call()?.into_body();

    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.set_style(style);
    bar.set_message(path.file_name().unwrap_or_default().display().to_string());

    fs::create_dir_all(folder)?;
    let mut body = bar.wrap_read(body.into_reader());
    atomic_file::write(path, |file| io::copy(&mut body, file).map(drop))?;
    bar.finish_and_clear();
    Ok(())
}
