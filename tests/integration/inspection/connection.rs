//! How the commands find their cluster, and reach it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use test_cluster::{CommandOutput, Sandbox};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::{says, serverless};
use crate::support::binary;

/// Runs `status` with no other variables than these.
async fn status(variables: &[(&str, &str)], flags: &[&str]) -> Result<CommandOutput> {
    let sandbox = Sandbox::new()?;
    let mut command = sandbox.command(binary());
    command.env_clear().env("HOME", sandbox.path()).envs(variables.iter().copied());
    command.arg("status").args(flags);
    CommandOutput::of(command, "").await
}

/// Serves one `CONNECT` to loopback, as an HTTP proxy does.
async fn tunnel(client: TcpStream) -> Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") {
        ensure!(client.read_line(&mut head).await? > 0, "the request broke off");
    }
    let target = head.strip_prefix("CONNECT 127.0.0.1:").context("no CONNECT to loopback")?;
    let port: u16 = target.split_once(' ').context("no port")?.0.parse()?;
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(copy_bidirectional(&mut client, &mut server).await.map(drop)?)
}

#[tokio::test]
async fn the_cluster_is_reached_through_https_proxy_unless_no_proxy_names_it() -> Result<()> {
    let cluster = serverless("").await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let proxy = format!("http://{}", listener.local_addr()?);
    let tunnels = Arc::new(AtomicUsize::new(0));
    let counter = tunnels.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            counter.fetch_add(1, Ordering::SeqCst);
            tokio::spawn(tunnel(client));
        }
    });
    // As with kubectl, an entry that does not exist is passed over.
    let files = format!("/nonexistent:{}", cluster.kubeconfig().display());
    for (exempt, is_tunnelled) in [("127.0.0.0/8", false), ("example.com", true)] {
        let variables = [("KUBECONFIG", &*files), ("HTTPS_PROXY", &proxy), ("NO_PROXY", exempt)];
        let output = status(&variables, &[]).await?;
        assert!(output.status.success(), "{output:?}");
        assert_eq!(tunnels.load(Ordering::SeqCst) > 0, is_tunnelled, "{exempt}");
    }
    Ok(())
}

#[tokio::test]
async fn a_kubeconfig_that_was_asked_for_is_never_replaced_by_the_pods_own_cluster() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let broken = sandbox.write("broken", "clusters: [")?.display().to_string();
    for (kubeconfig, flags, words) in [
        ("/nonexistent", &[][..], "KUBECONFIG names no file that exists: /nonexistent"),
        (&broken, &[], &format!("cannot use the kubeconfig {broken}")),
        ("", &["--context=staging"], "--context needs a kubeconfig"),
        ("", &[], "no cluster to talk to"),
    ] {
        let output = status(&[("KUBECONFIG", kubeconfig)], flags).await?;
        assert_eq!(
            (output.status.code(), output.stderr.lines().count()),
            (Some(1), 1),
            "{output:?}"
        );
        says(&output.stderr, &[words])?;
    }
    Ok(())
}
