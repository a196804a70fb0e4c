//! The drop-in for nodetaint, under nodetaint's own role.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use test_cluster::{Cluster, DaemonSetBuilder, NodeBuilder, Port, Sandbox, eventually_ok};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{assert_refused, finish, isolated, run};
use crate::support::{account, binary, record, released, taint_keys};

const TAINT: &str = "example.com/not-ready";
const ANNOTATION: &str = "example.com/crucial";

const RULES: &str = "
  - {apiGroups: [''], resources: [nodes], verbs: [get, list, watch, patch, update]}
  - {apiGroups: [''], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch]}";

/// The body of an answer of 200.
async fn get(port: &Port, path: &str) -> Result<String> {
    let mut stream = TcpStream::connect(port.address()).await?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await?;
    ensure!(answer.starts_with("HTTP/1.0 200"), "{answer}");
    Ok(answer.split_once("\r\n\r\n").context("no body")?.1.to_owned())
}

#[tokio::test]
async fn it_does_nodetaints_job_under_nodetaints_role() -> Result<()> {
    let cluster = Cluster::lease().await?;
    let kubeconfig = account(&cluster, "nodetaint", "nodetaint", RULES).await?;
    let tolerant = json!({"tolerations": [{"key": TAINT, "operator": "Exists"}]});
    let daemon = |name| DaemonSetBuilder::new("system", name).pod_spec(&tolerant);
    cluster.apply(daemon("cni").template_annotation(ANNOTATION, "true")).await?;
    cluster.apply(daemon("logs").template_annotation(ANNOTATION, "false")).await?;
    cluster.apply(daemon("not-on-its-template").annotation(ANNOTATION, "true")).await?;
    eventually_ok("the role to apply", || async {
        let account = "--as=system:serviceaccount:nodetaint:nodetaint";
        let answer = cluster.kubectl(&["auth", "can-i", "patch", "nodes", account], "").await?;
        ensure!(answer.status.success(), "{answer:?}");
        Ok(())
    })
    .await?;

    let (sandbox, port) = (Sandbox::new()?, Port::reserve()?);
    let mut command = sandbox.command(binary());
    command.args(["-p", &port.to_string(), &format!("--node-taint={TAINT}")]);
    command.envs([("DAEMONSET_ANNOTATION", ANNOTATION), ("LOG_LEVEL", "DEBUG")]);
    command.env("KUBECONFIG", kubeconfig);
    let process = sandbox.spawn("nodetaint", &mut command)?;
    eventually_ok("the drop-in to be ready", || get(&port, "/readyz")).await?;
    assert_eq!([get(&port, "/").await?, get(&port, "/healthcheck").await?], ["OK\n", "OK\n"]);

    let node = |name| NodeBuilder::new(name).taint(&format!("{TAINT}=any"));
    let kubelet = cluster.join(node("worker").taint("example.com/mine:PreferNoSchedule")).await?;
    kubelet.run_daemon("system", "cni").await?;
    // No DaemonSet belongs on this later node, so its release shows that the first was looked at.
    released(&cluster.register(node("sentinel").taint("example.com/other")).await?, TAINT).await?;
    assert!(taint_keys(&kubelet.node().await?).contains(&TAINT), "released early");

    kubelet.run_daemon("system", "logs").await?;
    let node = released(&kubelet, TAINT).await?;
    assert_eq!(taint_keys(&node), ["example.com/mine"]);
    assert_eq!(record(&node, "nodetaint")["reason"], "ready");
    eventually_ok("the removal to be counted", || async {
        let metrics = test_cluster::Metrics(get(&port, "/metrics").await?);
        let removals = metrics.sum("taintwarden_taint_removals_total", &[("reason", "ready")]);
        ensure!(removals == 1.0, "{removals} removals");
        Ok(())
    })
    .await?;

    process.signal("TERM")?;
    let status = eventually_ok("the exit", || async { process.exit_status().context("it runs") });
    assert!(status.await?.success());
    let log = process.log();
    assert!(log.contains("standing in for nodetaint"), "{log}");
    for sign in ["forbidden", "WARN", "ERROR"] {
        assert!(!log.contains(sign), "{log}");
    }
    Ok(())
}

#[test]
fn a_missing_or_bad_setting_is_named_before_any_connection() {
    let ran = finish(isolated(binary()).env("NODE_TAINT", TAINT), "");
    assert!(ran.code == 2 && ran.stderr.contains("--daemonset-annotation"), "{ran:?}");
    let ran =
        run(&["-p", ":0", "--log-level=loud", "--node-taint=k", "--daemonset-annotation=k"], "");
    assert!(ran.code == 2 && ran.stderr.contains("write panic, fatal"), "{ran:?}");
    let ran = run(&["--node-taint", "not a key", "--daemonset-annotation=k"], "");
    assert_refused(&ran, "the key \"not a key\"");
    // nodetaint's own chart passes no argument.
    let variables = [("NODE_TAINT", "not a key"), ("DAEMONSET_ANNOTATION", "k")];
    assert_refused(&finish(isolated(binary()).envs(variables), ""), "the key \"not a key\"");
}
