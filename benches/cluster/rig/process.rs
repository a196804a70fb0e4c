//! What Linux says of a process, and of the machine.

use std::time::Duration;

use anyhow::{Context, Result};

/// In MiB.
#[derive(Clone, Copy)]
pub struct Memory {
    pub resident: f64,
    /// The most that was resident since the process started.
    pub peak: f64,
}

pub fn memory(pid: u32) -> Result<Memory> {
    let status = read(&format!("/proc/{pid}/status"))?;
    Ok(Memory { resident: mebibytes(&status, "VmRSS")?, peak: mebibytes(&status, "VmHWM")? })
}

/// User and system time of all threads.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = read(&format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(") ").context("the process has no name")?;
    let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<u32>);
    Ok(TICK * ticks.sum::<Result<u32, _>>()?)
}

pub fn hardware() -> Result<String> {
    let processors = read("/proc/cpuinfo")?;
    Ok(format!(
        "{} cores of {}, {:.0} GiB, Linux {}",
        std::thread::available_parallelism()?,
        field(&processors, "model name").unwrap_or(std::env::consts::ARCH),
        mebibytes(&read("/proc/meminfo")?, "MemTotal")? / 1024.0,
        read("/proc/sys/kernel/osrelease")?.trim(),
    ))
}

/// The load average of the last minute.
pub fn load() -> Result<String> {
    Ok(read("/proc/loadavg")?.split(' ').take(1).collect())
}

fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim()))
}

fn mebibytes(text: &str, name: &str) -> Result<f64> {
    let kibibytes = field(text, name).with_context(|| format!("/proc shows no {name}"))?;
    Ok(kibibytes.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}
