//! Installs the programs from conda-forge.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{HELM_VERSION, Progress};
use crate::Sandbox;

const ETCD_VERSION: &str = "3.4.16";

/// The conda clients on the `PATH`, fastest first.
pub(super) fn installed_tools() -> impl Iterator<Item = PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().filter_map(|name| {
        let path = env::var_os("PATH")?;
        env::split_paths(&path).map(|folder| folder.join(name)).find(|tool| tool.is_file())
    })
}

pub(super) fn install(
    tool: &Path,
    version: &str,
    staging: &Sandbox,
    prefix: &Path,
    progress: Progress,
) -> Result<()> {
    let create = |optional: Option<String>| {
        let mut packages = vec![
            format!("kubernetes-server={version}"),
            format!("kubernetes-client={version}"),
            format!("etcd={ETCD_VERSION}"),
        ];
        packages.extend(optional);
        progress(&format!("{} is fetching {}", tool.display(), packages.join(" ")));
        let mut command = staging.command_with_user_environment(tool);
        command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge"]);
        command.arg("--prefix").arg(prefix).args(packages);
        let name = tool.file_name().unwrap_or_default().to_string_lossy();
        staging.spawn(&name, &mut command)?.finish()
    };
    // Few tests need helm, and not every platform has this build of it.
    create(Some(format!("kubernetes-helm={HELM_VERSION}"))).or_else(|_| create(None))
}
