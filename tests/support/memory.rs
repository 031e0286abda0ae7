//! How much memory a process has taken, on Linux.

/// The peak resident size in MB of the process `id`, or `self`. `None` once it has ended.
pub fn peak_megabytes(id: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0 / 1e6)
}
