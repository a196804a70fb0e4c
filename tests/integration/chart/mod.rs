//! The Helm chart, and the files that are generated from it.

mod backstop;
mod generated;
mod objects;
mod values;
mod webhooks;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;
use test_cluster::{Cluster, NAMESPACE, Programs, parse_yaml};

const CHART: &str = "manifests/helm/taintwarden";

/// What the chart installs in this cluster with these values, without its hooks.
pub fn render(cluster: &Cluster, values: &Value) -> Vec<Value> {
    render_with(cluster, values, &["--no-hooks"]).unwrap()
}

fn render_with(cluster: &Cluster, values: &Value, flags: &[&str]) -> Result<Vec<Value>> {
    let kubernetes = format!("--kube-version=1.{}.0", cluster.minor_version());
    let served = cluster.mutating_policy_version().map(|version| {
        format!("--api-versions=admissionregistration.k8s.io/{version}/MutatingAdmissionPolicy")
    });
    let capabilities = [kubernetes.as_str()].into_iter().chain(served.as_deref());
    template(cluster.programs(), values, &capabilities.chain(flags.to_vec()).collect::<Vec<_>>())
}

/// `helm template`, which asks no cluster.
fn template(programs: &Programs, values: &Value, flags: &[&str]) -> Result<Vec<Value>> {
    let mut file = tempfile::NamedTempFile::new()?;
    write!(file, "{values}")?;
    let mut helm = Command::new(programs.path("helm")?);
    helm.args(["template", "taintwarden", "--namespace", NAMESPACE]).arg(in_checkout(CHART));
    objects_printed_by(helm.arg("--values").arg(file.path()).args(flags))
}

fn objects_printed_by(command: &mut Command) -> Result<Vec<Value>> {
    let output = command.env("KUBECONFIG", "/dev/null").output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    parse_yaml(&String::from_utf8(output.stdout)?)
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The documents of a YAML or JSON file of the checkout.
fn read(path: &str) -> Vec<Value> {
    parse_yaml(&std::fs::read_to_string(in_checkout(path)).unwrap()).unwrap()
}

fn yaml(text: &str) -> Value {
    parse_yaml(text).unwrap().remove(0)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or(&Value::Null)
}
