//! A certificate from the folder that `--tls-dir` names.

use std::path::Path;

use anyhow::Context;

use super::ServingCertificate;

pub async fn load(directory: &Path, serving: &ServingCertificate) -> anyhow::Result<()> {
    let read = async |name| {
        let path = directory.join(name);
        tokio::fs::read(&path).await.with_context(|| format!("cannot read {}", path.display()))
    };
    serving.replace(&read("tls.crt").await?, &read("tls.key").await?)
}
