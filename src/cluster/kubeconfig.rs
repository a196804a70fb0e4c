//! Finds the kubeconfig as kubectl does.
//!
//! kube's own search fails on a missing entry of `KUBECONFIG`, and does not tell no kubeconfig from
//! a broken one, after which a command must not go on to the cluster of the pod that it runs in.

use std::env;
use std::path::Path;

use anyhow::{Context, ensure};
use kube::config::Kubeconfig;

/// `None` if there is none, and none was asked for.
pub fn find(named: Option<&Path>) -> anyhow::Result<Option<Kubeconfig>> {
    if let Some(path) = named {
        return read(path).map(Some);
    }
    let Some(list) = env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
        let default = env::home_dir().map(|home| home.join(".kube/config"));
        return default.filter(|path| path.exists()).map(|path| read(&path)).transpose();
    };
    let present: Vec<_> = env::split_paths(&list).filter(|path| path.exists()).collect();
    ensure!(!present.is_empty(), "KUBECONFIG names no file that exists: {}", list.display());
    let merged = present.iter().try_fold(Kubeconfig::default(), |merged, path| {
        merged.merge(read(path)?).context("cannot merge the files in KUBECONFIG")
    });
    merged.map(Some)
}

fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    Kubeconfig::read_from(path)
        .with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}
