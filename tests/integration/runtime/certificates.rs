//! Certificates that manage themselves.

use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration as Mutating, ValidatingWebhookConfiguration as Validating,
};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use test_cluster::{Cluster, NAMESPACE, Warden, eventually_ok};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{apply_role, revoke, self_managed};

const NAME: &str = "taintwarden";
const SECRET: &str = "taintwarden-tls";
const SERVICE: &str = "taintwarden.taintwarden-system.svc";

type Der = CertificateDer<'static>;

/// The authorities that every webhook trusts.
async fn published(cluster: &Cluster) -> Result<Vec<Der>> {
    let mutating = Api::<Mutating>::all(cluster.client()).get(NAME).await?.webhooks.unwrap();
    let validating = Api::<Validating>::all(cluster.client()).get(NAME).await?.webhooks.unwrap();
    let configs = mutating.into_iter().map(|it| it.client_config);
    let configs = configs.chain(validating.into_iter().map(|it| it.client_config));
    let bundles = configs.map(|config| {
        let pem = config.ca_bundle.unwrap_or_default().0;
        CertificateDer::pem_slice_iter(&pem).map(Result::unwrap).collect::<Vec<_>>()
    });
    Ok(bundles.reduce(|all, one| all.into_iter().filter(|it| one.contains(it)).collect()).unwrap())
}

/// The leaf of a handshake that trusts only these authorities.
async fn leaf(replica: &Warden, authorities: &[Der]) -> Result<Der> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.iter().cloned());
    #[expect(deprecated, reason = "ring is the only provider in this build")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let stream = TcpStream::connect(replica.webhook_address()).await?;
    let stream = TlsConnector::from(Arc::new(config)).connect(SERVICE.try_into()?, stream).await?;
    Ok(stream.get_ref().1.peer_certificates().unwrap()[0].clone())
}

#[tokio::test]
async fn replicas_that_start_together_share_one_authority_and_keep_it_published() -> Result<()> {
    let cluster = Cluster::lease().await?;
    let first = self_managed().spawn(&cluster).await?;
    let replicas = [first.spawn_replica().await?, first.spawn_replica().await?, first];
    for replica in &replicas {
        replica.wait_until_ready().await?;
    }
    let authorities = published(&cluster).await?;
    assert_eq!(authorities.len(), 1);
    for replica in &replicas {
        leaf(replica, &authorities).await?;
    }
    replicas[2].wait_until_called().await?;

    // As `kubectl replace` does it, with an edit that must survive.
    let api = Api::<Mutating>::all(cluster.client());
    let mut edited = api.get(NAME).await?;
    edited.webhooks.as_mut().unwrap()[0].timeout_seconds = Some(7);
    let expected = edited.webhooks.clone();
    edited.webhooks.iter_mut().flatten().for_each(|it| it.client_config.ca_bundle = None);
    api.replace(NAME, &PostParams::default(), &edited).await?;
    eventually_ok("caBundle to be restored", || async {
        ensure!(api.get(NAME).await?.webhooks == expected, "the webhooks differ");
        Ok(())
    })
    .await?;

    api.delete(NAME, &DeleteParams::default()).await?;
    let latecomer = replicas[0].add_replica().await?;
    leaf(&latecomer, &authorities).await?;
    assert!(api.get_opt(NAME).await?.is_none());
    Ok(())
}

#[tokio::test]
async fn a_deleted_or_corrupt_secret_heals_without_an_untrusted_moment_or_a_logged_key()
-> Result<()> {
    let cluster = Cluster::lease().await?;
    let first = self_managed().args(["--log-level=trace"]).start(&cluster).await?;
    let replicas = [first.add_replica().await?, first];
    let secrets = Api::<Secret>::namespaced(cluster.client(), NAMESPACE);
    let mut keys = Vec::new();
    for is_deleted in [true, false] {
        let before = published(&cluster).await?;
        let data = secrets.get(SECRET).await?.data.unwrap();
        let stored: Value = serde_json::from_slice(&data["authorities.json"].0)?;
        let key = stored["current"]["key"].as_str().unwrap();
        keys.push(key.lines().nth(2).unwrap().to_owned());
        if is_deleted {
            secrets.delete(SECRET, &DeleteParams::default()).await?;
        } else {
            // A parser's error would quote this.
            let data = json!({"authorities.json": json!({"version": key}).to_string()});
            let patch = Patch::Merge(json!({"stringData": data}));
            secrets.patch(SECRET, &PatchParams::default(), &patch).await?;
        }
        eventually_ok("every leaf to come from a new authority", || async {
            let mut trusted = published(&cluster).await?;
            for replica in &replicas {
                leaf(replica, &trusted).await.expect("a leaf is not trusted");
                assert_eq!(replica.get("/readyz").await?.0, 200);
            }
            trusted.retain(|it| !before.contains(it));
            leaf(&replicas[0], &trusted).await.and(leaf(&replicas[1], &trusted).await)
        })
        .await?;
    }
    replicas[1].wait_until_called().await?;
    for log in replicas.iter().map(Warden::logs) {
        assert!(log.contains("serving a new certificate") && !log.contains("PRIVATE KEY"));
        assert!(keys.iter().all(|key| !log.contains(key)));
    }
    Ok(())
}

#[tokio::test]
async fn without_access_to_the_secret_a_replica_is_unready_and_names_the_rule() -> Result<()> {
    let cluster = Cluster::lease().await?;
    let without_secrets = self_managed().edit_manifests(|objects| {
        objects.iter_mut().filter(|it| it["kind"] == "Role").for_each(|it| revoke(it, "secrets"));
    });
    let warden = without_secrets.spawn(&cluster).await?;
    let line = warden.wait_for_log("missing permission").await?;
    assert!(line.contains("resources: [secrets], resourceNames: [taintwarden-tls]"), "{line}");
    let (status, body) = warden.get("/readyz").await?;
    assert!(status == 503 && body.contains("certificate"), "{status} {body}");

    apply_role(&cluster, None).await?;
    warden.wait_until_ready().await?;
    assert_eq!(warden.logs().matches("missing permission").count(), 1);
    Ok(())
}
