//! A client that talks straight to the webhook's port.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

/// Completes a handshake, trusting only the `ca.crt` in `tls_dir`.
pub async fn connect(
    address: SocketAddr,
    tls_dir: &Path,
    protocol: Protocol,
) -> Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(tls_dir.join("ca.crt"))?)?;
    #[expect(deprecated, reason = "ring is the only provider in this build")]
    let mut config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let alpn: &[u8] = if protocol == Protocol::Http2 { b"h2" } else { b"http/1.1" };
    config.alpn_protocols = vec![alpn.to_vec()];
    let connector = TlsConnector::from(Arc::new(config));
    let stream =
        connector.connect("localhost".try_into()?, TcpStream::connect(address).await?).await?;
    anyhow::ensure!(stream.get_ref().1.alpn_protocol() == Some(alpn), "no {protocol:?} on offer");
    Ok(stream)
}

/// The status and body of the answer to one POST.
pub async fn post(
    address: SocketAddr,
    tls_dir: &Path,
    protocol: Protocol,
    path: &str,
    body: impl Into<Bytes>,
) -> Result<(u16, String)> {
    let stream = TokioIo::new(connect(address, tls_dir, protocol).await?);
    let request = hyper::Request::post(format!("https://localhost{path}"))
        .header("content-type", "application/json")
        .body(Full::new(body.into()))?;
    let response = if protocol == Protocol::Http2 {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        sender.send_request(request).await?
    } else {
        let (mut sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection);
        sender.send_request(request).await?
    };
    let status = response.status().as_u16();
    Ok((status, String::from_utf8(response.collect().await?.to_bytes().to_vec())?))
}

/// An AdmissionReview of a CREATE, with a field that no server knows.
pub fn review(group: &str, kind: &str, object: &Value) -> String {
    let kind = json!({"group": group, "version": "v1", "kind": kind});
    let request =
        json!({"uid": "u-1", "kind": kind, "operation": "CREATE", "object": object, "novel": 1});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
        .to_string()
}
