//! Connecting, and calls that end in time and fail in plain words.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use kube::core::Status;
use kube::{Client, Config};

use super::kubeconfig;

pub const DEFAULT_NAMESPACE: &str = "taintwarden-system";
pub(super) const CALL_DEADLINE: Duration = Duration::from_secs(10);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// Longer than a watch may last, so it only ends a connection that has gone dead.
const READ_DEADLINE: Duration = Duration::from_secs(90);

/// A cluster, and the namespace that we are installed in.
#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    pub namespace: String,
}

impl Cluster {
    /// Finds the cluster as kubectl does, and without any kubeconfig as a pod does. It makes no call.
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
        namespace: Option<&str>,
    ) -> anyhow::Result<Self> {
        let (mut config, own_namespace) = if let Some(file) = kubeconfig::find(kubeconfig)? {
            (kubeconfig::select(file, context).await?, None)
        } else {
            ensure!(
                context.is_none(),
                "--context needs a kubeconfig; set --kubeconfig or KUBECONFIG"
            );
            let config = Config::incluster().ok().context(
                "no cluster to talk to; set --kubeconfig or KUBECONFIG, or run in a pod",
            )?;
            let namespace = config.default_namespace.clone();
            (config, Some(namespace))
        };
        config.connect_timeout = Some(CONNECT_DEADLINE);
        config.read_timeout = Some(READ_DEADLINE);
        // A write that kube repeated by itself could land after our lease has ended.
        config.default_retry = false;
        let namespace = namespace.map(str::to_owned).or(own_namespace);
        Ok(Self {
            client: Client::try_from(config)
                .context("cannot use the kubeconfig's credentials, CA or proxy")?,
            namespace: namespace.unwrap_or_else(|| DEFAULT_NAMESPACE.into()),
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The API server answered, and said no.
    #[error("{}", .0.message)]
    Status(Box<Status>),
    #[error("the API server cannot be reached: {0}")]
    Unreachable(String),
    #[error("the API server's answer cannot be read: {0}")]
    Unreadable(serde_json::Error),
}

impl CallError {
    /// Whether someone else wrote the object first.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The HTTP status, if there was an answer.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status(status) => Some(status.code),
            Self::Unreachable(_) | Self::Unreadable(_) => None,
        }
    }
}

impl From<kube::Error> for CallError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(status),
            kube::Error::SerdeError(error) => Self::Unreadable(error),
            // The outer layers only say which library passed the error on.
            other => Self::Unreachable(anyhow::Error::new(other).root_cause().to_string()),
        }
    }
}

/// Gives one call to the API server a deadline.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
    let late = |_| CallError::Unreachable(format!("no answer in {} s", CALL_DEADLINE.as_secs()));
    Ok(tokio::time::timeout(CALL_DEADLINE, request).await.map_err(late)??)
}
