//! A certificate that someone else manages.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use test_cluster::{NAMESPACE, eventually, eventually_ok};

use crate::support::https::{Protocol, connect};
use crate::support::installed;
use crate::support::standalone::Standalone;

/// Points `..data` elsewhere in one step, as the kubelet does in a Secret's volume.
fn swap(volume: &Path, target: &Path) -> Result<()> {
    symlink(target, volume.join("..new"))?;
    Ok(std::fs::rename(volume.join("..new"), volume.join("..data"))?)
}

#[tokio::test]
async fn a_swapped_pair_is_served_and_a_bad_one_is_not() -> Result<()> {
    let [server, first, bad, second] = [(); 4].map(|()| Standalone::new("").unwrap());
    std::fs::copy(second.tls_dir().join("tls.key"), bad.tls_dir().join("tls.key"))?;
    let volume = server.tls_dir();
    for name in ["ca.crt", "tls.crt", "tls.key"] {
        std::fs::remove_file(volume.join(name))?;
        symlink(Path::new("..data").join(name), volume.join(name))?;
    }
    swap(&volume, &first.tls_dir())?;
    let process = server.start().await?;
    let address = server.webhook.address();

    swap(&volume, &bad.tls_dir())?;
    let complained = async || process.log().contains("does not belong").then_some(());
    eventually("a complaint", complained).await?;
    connect(address, &first.tls_dir(), Protocol::Http1).await?;

    let renewed = second.tls_dir();
    swap(&volume, &renewed)?;
    eventually_ok("the new pair", || connect(address, &renewed, Protocol::Http1)).await?;
    let key = std::fs::read_to_string(renewed.join("tls.key"))?;
    assert!(!process.log().contains(key.lines().nth(2).unwrap()));
    Ok(())
}

#[tokio::test]
async fn no_secret_is_made_and_no_bundle_is_written() -> Result<()> {
    let (cluster, _warden) = installed().await?;
    let secrets = Api::<Secret>::namespaced(cluster.client(), NAMESPACE);
    assert!(secrets.get_opt("taintwarden-tls").await?.is_none());
    let configurations = Api::<MutatingWebhookConfiguration>::all(cluster.client());
    assert_eq!(configurations.get("taintwarden").await?.metadata.generation, Some(1));
    Ok(())
}
