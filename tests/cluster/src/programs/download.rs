//! Installs the programs from their projects' own releases.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ring::digest;

use super::{HELM_VERSION, KUBERNETES_PROGRAMS, Progress};
use crate::Sandbox;

pub(super) const ETCD_VERSION: &str = "3.5.21";

/// Where each project publishes, and for which platform we ask.
pub(super) struct Releases {
    pub kubernetes: String,
    pub etcd: String,
    pub helm: String,
    pub os: &'static str,
    pub architecture: &'static str,
}

impl Releases {
    pub fn official() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
            helm: "https://get.helm.sh".into(),
            os: std::env::consts::OS,
            architecture: std::env::consts::ARCH,
        }
    }

    pub fn install(
        &self,
        version: &str,
        staging: &Sandbox,
        prefix: &Path,
        progress: Progress,
    ) -> Result<()> {
        let arch = match (self.os, self.architecture) {
            ("linux", "x86_64") => "amd64",
            ("linux", "aarch64") => "arm64",
            (os, other) => bail!("the releases have no control plane for {os} on {other}"),
        };
        let bin = prefix.join("bin");
        fs::create_dir_all(&bin)?;
        let download = |folder: &str, name: &str, checksums: &str| {
            progress(&format!("downloading {folder}/{name}"));
            fetch_verified(staging, folder, name, checksums)
        };
        let keep = |file: PathBuf, program: &str| {
            fs::set_permissions(&file, Permissions::from_mode(0o755))?;
            fs::rename(file, bin.join(program))
        };

        let folder = format!("{}/v{version}/bin/linux/{arch}", self.kubernetes);
        for program in KUBERNETES_PROGRAMS {
            keep(download(&folder, program, &format!("{program}.sha256"))?, program)?;
        }

        let folder = format!("{}/v{ETCD_VERSION}", self.etcd);
        let etcd = format!("etcd-v{ETCD_VERSION}-linux-{arch}");
        let archive = download(&folder, &format!("{etcd}.tar.gz"), "SHA256SUMS")?;
        keep(extract(staging, &archive, &format!("{etcd}/etcd"))?, "etcd")?;

        let helm = format!("helm-v{HELM_VERSION}-linux-{arch}.tar.gz");
        let archive = download(&self.helm, &helm, &format!("{helm}.sha256sum"))?;
        Ok(keep(extract(staging, &archive, &format!("linux-{arch}/helm"))?, "helm")?)
    }
}

fn fetch_verified(staging: &Sandbox, folder: &str, name: &str, checksums: &str) -> Result<PathBuf> {
    let listing = fs::read_to_string(fetch(staging, folder, checksums)?)?;
    let published = published_checksum(&listing, name)
        .with_context(|| format!("{folder}/{checksums} has no checksum for {name}"))?;
    let file = fetch(staging, folder, name)?;
    let actual = sha256(&file)?;
    ensure!(
        actual.eq_ignore_ascii_case(published),
        "{folder}/{name} has the checksum {actual}, not the published {published}"
    );
    Ok(file)
}

fn fetch(staging: &Sandbox, folder: &str, name: &str) -> Result<PathBuf> {
    let (url, file) = (format!("{folder}/{name}"), staging.path().join(name));
    let mut curl = staging.command_with_user_environment("curl");
    curl.args(["--fail", "--silent", "--show-error", "--location", "--proto-redir", "=https"]);
    curl.args(["--retry", "2", "--connect-timeout", "20", "--speed-time", "60"]);
    if url.starts_with("http://127.0.0.1:") {
        curl.args(["--noproxy", "*"]);
    }
    curl.arg("--output").arg(&file).arg(&url);
    let fetched = staging.spawn("curl", &mut curl).and_then(crate::Process::finish);
    fetched.with_context(|| format!("cannot download {url}"))?;
    Ok(file)
}

fn extract(staging: &Sandbox, archive: &Path, member: &str) -> Result<PathBuf> {
    let mut tar = staging.command("tar");
    tar.current_dir(staging.path()).args(["--no-same-owner", "-xzf"]).arg(archive).arg(member);
    staging.spawn("tar", &mut tar)?.finish()?;
    Ok(staging.path().join(member))
}

/// Reads `sha256sum`'s format, or a checksum that stands alone.
fn published_checksum<'a>(listing: &'a str, name: &str) -> Option<&'a str> {
    listing.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next()?;
        words.next().is_none_or(|file| file.trim_start_matches('*') == name).then_some(checksum)
    })
}

pub(super) fn sha256(file: &Path) -> Result<String> {
    let mut reader = BufReader::with_capacity(1 << 20, File::open(file)?);
    let mut context = digest::Context::new(&digest::SHA256);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        context.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    let hex: Vec<_> = context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(hex.concat())
}
