//! Finds the control plane's programs, and installs them on first use.

mod conda;
mod download;
#[cfg(test)]
mod tests;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail, ensure};

use self::download::Releases;
use crate::Sandbox;

const FOLDER_VARIABLE: &str = "TAINTWARDEN_TEST_BIN";
const VERSION_VARIABLE: &str = "TAINTWARDEN_TEST_KUBERNETES";
const DEFAULT_VERSION: &str = "1.34.3";
const HELM_VERSION: &str = "4.2.0";
const KUBERNETES_PROGRAMS: [&str; 4] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];

/// Where news of a slow step goes.
type Progress = fn(&str);

/// A folder with etcd, the Kubernetes control plane, kubectl and perhaps helm.
#[derive(Clone, Debug)]
pub struct Programs {
    folder: PathBuf,
}

impl Programs {
    /// Looks, and if need be installs, once for the whole process.
    pub async fn find() -> Result<Self> {
        static FOUND: OnceLock<Result<Programs, String>> = OnceLock::new();
        let find =
            || FOUND.get_or_init(|| Self::from_environment().map_err(|error| format!("{error:#}")));
        tokio::task::spawn_blocking(find).await?.clone().map_err(|reason| anyhow!(reason))
    }

    pub fn path(&self, program: &str) -> Result<PathBuf> {
        let path = self.folder.join(program);
        ensure!(
            path.is_file(),
            "{program} is not in {}; put it there, or set {FOLDER_VARIABLE} to a folder that has it",
            self.folder.display()
        );
        Ok(path)
    }

    /// The 34 of 1.34.3, as the API server's binary reports it.
    pub(crate) fn minor_version(&self) -> Result<u32> {
        let path = self.path("kube-apiserver")?;
        let output = Command::new(&path).arg("--version").output();
        let output = output.with_context(|| format!("cannot run {}", path.display()))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let minor = text.split('.').nth(1).and_then(|minor| minor.parse().ok());
        minor
            .with_context(|| format!("{} --version printed no version: {output:?}", path.display()))
    }

    fn from_environment() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        if let Some(folder) = variable(FOLDER_VARIABLE) {
            return Self::within(std::path::absolute(folder)?);
        }
        let version = variable(VERSION_VARIABLE).unwrap_or(DEFAULT_VERSION.into());
        let cache = variable("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .context("found no cache folder; set XDG_CACHE_HOME")?;
        let mut sources: Vec<_> = conda::installed_tools().map(Source::Conda).collect();
        sources.push(Source::Download(Releases::official()));
        Self::cached(
            &cache.join("taintwarden"),
            &version.to_string_lossy(),
            &sources,
            crate::progress,
        )
    }

    fn within(folder: PathBuf) -> Result<Self> {
        let programs = Self { folder };
        for program in KUBERNETES_PROGRAMS.into_iter().chain(["etcd"]) {
            programs.path(program)?;
        }
        Ok(programs)
    }

    fn cached(cache: &Path, version: &str, sources: &[Source], progress: Progress) -> Result<Self> {
        let version = version.trim_start_matches('v');
        ensure!(
            version.split('.').map(|part| part.parse::<u32>().is_ok()).eq([true; 3]),
            "{VERSION_VARIABLE} is {version:?}; give a full version such as {DEFAULT_VERSION}"
        );
        let prefix = cache.join(format!("kubernetes-{version}"));
        let installed = || Self::within(prefix.join("bin"));
        if let Ok(programs) = installed() {
            return Ok(programs);
        }

        let _lock = lock(cache, progress)
            .with_context(|| format!("cannot write to {}", cache.display()))?;
        if let Ok(programs) = installed() {
            return Ok(programs);
        }
        progress(&format!("installing Kubernetes {version} in {}, once", prefix.display()));
        let mut failures = Vec::new();
        for source in sources {
            match source.install(version, cache, &prefix, progress) {
                Ok(()) => return installed(),
                Err(error) => failures.push(format!("- {error:#}")),
            }
        }
        bail!(
            "cannot install Kubernetes {version}; set {FOLDER_VARIABLE} to a folder with etcd, {}, or fix one of:\n{}",
            KUBERNETES_PROGRAMS.join(", "),
            failures.join("\n")
        )
    }
}

fn lock(cache: &Path, progress: Progress) -> Result<File> {
    fs::create_dir_all(cache)?;
    let file = File::create(cache.join("install.lock"))?;
    if file.try_lock().is_err() {
        progress("waiting for another process's installation");
        file.lock()?;
    }
    Ok(file)
}

enum Source {
    Conda(PathBuf),
    Download(Releases),
}

impl Source {
    /// Fills a staging folder and renames it, so that `prefix` is whole or absent.
    fn install(
        &self,
        version: &str,
        cache: &Path,
        prefix: &Path,
        progress: Progress,
    ) -> Result<()> {
        let staging = Sandbox::within(cache)?;
        let staged = staging.path().join("prefix");
        match self {
            Self::Conda(tool) => conda::install(tool, version, &staging, &staged, progress)?,
            Self::Download(releases) => releases.install(version, &staging, &staged, progress)?,
        }
        Programs::within(staged.join("bin"))?;
        if prefix.exists() {
            fs::rename(prefix, staging.path().join("damaged"))?;
        }
        Ok(fs::rename(staged, prefix)?)
    }
}
