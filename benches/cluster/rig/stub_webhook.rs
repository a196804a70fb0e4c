//! Webhooks that decide nothing, on the product's own stack of rustls, hyper and axum.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::post;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::{GATE_TAINT, objects};

/// `/allow` changes nothing. `/patch` gives an untainted Node the gate's taint, unseen.
pub struct StubWebhook {
    pub address: SocketAddr,
    _server: AbortOnDropHandle<()>,
}

impl StubWebhook {
    pub async fn start(tls_dir: &Path) -> Result<Self> {
        let chain = vec![CertificateDer::from_pem_file(tls_dir.join("tls.crt"))?];
        let key = PrivateKeyDer::from_pem_file(tls_dir.join("tls.key"))?;
        #[expect(deprecated, reason = "ring is the only provider in this build")]
        let mut tls = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key)?;
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];

        let taint = json!({"key": GATE_TAINT, "effect": "NoSchedule", "timeAdded": objects::now()});
        let patch = json!([{"op": "add", "path": "/spec/taints", "value": [taint]}]);
        let patch = BASE64_STANDARD.encode(patch.to_string());
        let route = |rest: String| {
            post(async move |review: String| {
                ([(CONTENT_TYPE, "application/json")], answer(&review, &rest))
            })
        };
        let router = Router::new()
            .route("/allow", route(String::new()))
            .route("/patch", route(format!(r#","patchType":"JSONPatch","patch":"{patch}""#)));

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let server = tokio::spawn(serve(listener, Arc::new(tls).into(), router));
        Ok(Self { address, _server: AbortOnDropHandle::new(server) })
    }
}

/// The request's own UID is the first that the API server writes, so nothing need be parsed.
fn answer(review: &str, rest: &str) -> String {
    let after_key = review.split_once(r#""uid":""#).unwrap_or_default().1;
    let uid = after_key.split_once('"').unwrap_or_default().0;
    format!(
        r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{{"uid":"{uid}","allowed":true{rest}}}}}"#
    )
}

/// A connection that fails shows as a failed create, since the stubs are registered to fail closed.
async fn serve(listener: TcpListener, acceptor: TlsAcceptor, router: Router) {
    while let Ok((stream, _)) = listener.accept().await {
        let (acceptor, service) = (acceptor.clone(), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            stream.set_nodelay(true)?;
            let stream = TokioIo::new(acceptor.accept(stream).await?);
            auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
        });
    }
}
