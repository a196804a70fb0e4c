//! Finds the kubeconfig as kubectl does.
//!
//! kube's own search fails on a missing entry of `KUBECONFIG`, and does not tell no kubeconfig from
//! a broken one, after which a command must not go on to the cluster of the pod that it runs in.

use std::env;
use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, ensure};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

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

/// How to reach the cluster of a context, or of the current one.
pub async fn select(file: Kubeconfig, context: Option<&str>) -> anyhow::Result<Config> {
    let names_proxy = named_proxy(&file, context).is_some();
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    let config = Config::from_custom_kubeconfig(file, &options).await;
    let mut config = config.context("cannot use the kubeconfig; check --context and the proxy")?;
    // kubectl does not apply `HTTPS_PROXY` to a tunnel or a cluster on this machine.
    if !names_proxy && config.cluster_url.host().is_some_and(is_loopback) {
        config.proxy_url = None;
    }
    Ok(config)
}

fn named_proxy<'a>(file: &'a Kubeconfig, context: Option<&str>) -> Option<&'a str> {
    let name = context.or(file.current_context.as_deref())?;
    let context = file.contexts.iter().find(|it| it.name == name)?.context.as_ref()?;
    let cluster = file.clusters.iter().find(|it| it.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.as_deref().filter(|url| !url.is_empty())
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    Kubeconfig::read_from(path)
        .with_context(|| format!("cannot use the kubeconfig {}", path.display()))
}
