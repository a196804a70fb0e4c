//! A server that cannot start, or cannot work, says why in one line.

use std::net::TcpListener;
use std::process::Command;

use anyhow::Result;
use test_cluster::{Cluster, NodeBuilder};

use crate::support::standalone::Standalone;
use crate::support::{STARTUP, released, warden};

/// The one error that the command exits with.
fn failure(mut command: Command) -> Result<String> {
    let output = command.env("TAINTWARDEN_LOG_LEVEL", "warn").output()?;
    let stderr = String::from_utf8(output.stderr)?;
    assert_eq!((output.status.code(), stderr.lines().count()), (Some(1), 1), "{stderr}");
    Ok(stderr)
}

#[test]
fn a_missing_file_names_its_flag() -> Result<()> {
    for (file, flag) in [("tls/tls.key", "--tls-dir"), ("policy.yaml", "--policy")] {
        let server = Standalone::new("")?;
        std::fs::remove_file(server.sandbox.path().join(file))?;
        let message = failure(server.command())?;
        assert!(message.contains(flag) && message.contains(file), "{message}");
    }
    Ok(())
}

#[test]
fn a_key_of_another_certificate_is_refused_and_not_shown() -> Result<()> {
    let (server, other) = (Standalone::new("")?, Standalone::new("")?);
    let key = std::fs::read_to_string(other.tls_dir().join("tls.key"))?;
    server.sandbox.write("tls/tls.key", &key)?;
    let message = failure(server.command())?;
    assert!(message.contains("tls.key does not belong to tls.crt"), "{message}");
    assert!(!message.contains(key.lines().nth(1).unwrap()));
    Ok(())
}

#[test]
fn an_occupied_port_names_its_flag() -> Result<()> {
    let server = Standalone::new("")?;
    for (port, flag) in [(&server.webhook, "--webhook-address"), (&server.health, "--bind-address")]
    {
        let _occupant = TcpListener::bind(port.address())?;
        let message = failure(server.command())?;
        assert!(message.contains(&format!("{flag} {port}")), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn a_missing_permission_names_the_rule_once_spares_the_off_switch_and_heals() -> Result<()> {
    let cluster = Cluster::lease().await?;
    let without_pods = warden().edit_manifests(|objects| {
        for role in objects.iter_mut().filter(|object| object["kind"] == "ClusterRole") {
            role["rules"].as_array_mut().unwrap().retain(|rule| rule["resources"][0] != "pods");
        }
    });
    let warden = without_pods.spawn(&cluster).await?;
    let line = warden.wait_for_log("missing permission").await?;
    assert!(line.contains("resources: [pods], verbs: [list, watch]"), "{line}");
    let (status, body) = warden.get("/readyz").await?;
    assert!(status == 503 && body.contains("Pods"), "{status} {body}");
    assert_eq!(warden.get("/healthz").await?.0, 200);

    // The off switch needs no pods.
    let held = cluster.register(NodeBuilder::new("held").taint(STARTUP)).await?;
    warden.set_policy("mode: Release").await?;
    released(&held, STARTUP).await?;

    for role in test_cluster::install_manifests()?.iter().filter(|it| it["kind"] == "ClusterRole") {
        cluster.apply(role).await?;
    }
    warden.wait_until_ready().await?;
    assert_eq!(warden.logs().matches("missing permission").count(), 1);
    Ok(())
}

#[test]
fn a_bad_value_names_its_flag_and_what_to_write() -> Result<()> {
    let server = Standalone::new("")?;
    for (flag, value) in
        [("--tls-san", "host:443"), ("--tls-lifetime", "1s"), ("--shutdown-delay", "-1s")]
    {
        let output = server.command().arg(format!("{flag}={value}")).output()?;
        let message = String::from_utf8(output.stderr)?;
        assert_eq!(output.status.code(), Some(2));
        assert!(message.contains(flag) && message.contains("write a"), "{message}");
    }
    Ok(())
}
