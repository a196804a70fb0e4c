//! Idle, slow and large clients starve nobody, and memory stays bounded.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use hyper::body::Bytes;
use serde_json::json;
use test_cluster::Process;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use super::{assert_patched, node_review, review};
use crate::support::https::{self, Protocol};
use crate::support::standalone::Standalone;

const LIMIT: usize = 8 << 20;
const PROTOCOLS: [Protocol; 2] = [Protocol::Http1, Protocol::Http2];

/// Only Linux tells a process's peak.
fn assert_stayed_under_128_mib(process: &Process) -> Result<()> {
    if cfg!(target_os = "linux") {
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid()))?;
        let mib = |field| {
            let kib = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
            kib.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
        };
        // A debug build's code is many times a release's, and the kernel can page it out.
        let (peak, code) = (mib("VmHWM:"), mib("RssFile:"));
        eprintln!("peak resident memory: {peak} MiB, of which {code} MiB are code");
        assert!(peak - code < 128);
    }
    Ok(())
}

fn daemon_set(filler: &str) -> String {
    let spec = json!({"template": {"spec": {"filler": "FILLER"}}});
    let object = json!({"metadata": {"name": "d", "namespace": "default"}, "spec": spec});
    review("apps", "DaemonSet", &object).replace("\"FILLER\"", filler)
}

fn at_the_limit() -> Bytes {
    let room = LIMIT - daemon_set("\"\"").len();
    daemon_set(&format!("\"{}\"", "x".repeat(room))).into()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn ordinary_reviews_are_answered_beside_1000_idle_connections_and_200_huge_bodies()
-> Result<()> {
    let server = Standalone::new("")?;
    let process = server.start().await?;
    let (address, huge) = (server.webhook.address(), at_the_limit());
    let tls_dir = server.tls_dir();
    let connect = |_| https::connect(address, &tls_dir, Protocol::Http1);
    let mut connections = stream::iter(0..1000).map(connect).buffer_unordered(25);
    let mut idle = JoinSet::new();
    while let Some(mut stream) = connections.try_next().await? {
        // After one request, a connection may idle for minutes.
        stream.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").await?;
        idle.spawn(async move { stream.read_to_end(&mut Vec::new()).await });
    }
    let mut flood = JoinSet::new();
    for protocol in PROTOCOLS.into_iter().cycle().take(200) {
        let (tls_dir, body) = (server.tls_dir(), huge.clone());
        flood.spawn(async move { https::post(address, &tls_dir, protocol, "/mutate", body).await });
    }
    while !flood.is_empty() {
        for protocol in PROTOCOLS {
            assert_patched(&server.post(protocol, "/mutate", node_review()).await?);
        }
        // A sender that is turned away may see its connection end before the reason.
        while let Some(ended) = flood.try_join_next() {
            if let Ok((status, answer)) = ended? {
                assert!(matches!(status, 200 | 408 | 503), "{status} {answer}");
            }
        }
    }
    assert_eq!(server.post(Protocol::Http1, "/mutate", huge).await?.0, 200);
    assert_stayed_under_128_mib(&process)
}

#[tokio::test]
async fn an_object_whose_tree_would_not_fit_is_refused_and_a_large_real_one_is_not() -> Result<()> {
    let server = Standalone::new("")?;
    let process = server.start().await?;
    for (item, count, expected) in [
        (r#"{"name":"VARIABLE","value":"x"}"#, 10_000, 200),
        (r#"{"":0}"#, 300_000, 413),
        ("0", 1_000_000, 413),
    ] {
        let body = daemon_set(&format!("[{}]", vec![item; count].join(",")));
        let (status, answer) = server.post(Protocol::Http1, "/mutate", body).await?;
        assert_eq!(status, expected, "{answer}");
    }
    assert_stayed_under_128_mib(&process)
}
