//! The one writer of Nodes.

use std::sync::Arc;

use futures::FutureExt;
use jiff::Timestamp;
use kube::Client;

use crate::cluster::nodes::{self, WriteError};
use crate::model::{Node, ResourceVersion};
use crate::rules::change::{self, Change};
use crate::rules::gate::TimedOutCondition;

/// One request's worth.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Changes(Vec<Change>),
    Condition(TimedOutCondition),
}

pub struct Written {
    pub name: Arc<str>,
    pub uid: String,
    /// The version of the Node that the decision rested on.
    pub version: ResourceVersion,
    pub write: Write,
    pub result: Result<Node, WriteError>,
}

impl Write {
    /// What a plan asks for, the most urgent first.
    pub fn due(changes: Vec<Change>, condition: Option<TimedOutCondition>) -> Vec<Self> {
        let changes = (!changes.is_empty()).then_some(Self::Changes(changes));
        changes.into_iter().chain(condition.map(Self::Condition)).collect()
    }

    pub fn changes(&self) -> &[Change] {
        match self {
            Self::Changes(changes) => changes,
            Self::Condition(_) => &[],
        }
    }

    pub fn send(
        self,
        client: Client,
        name: Arc<str>,
        node: &Node,
    ) -> impl Future<Output = Written> + use<> {
        let (uid, version) = (node.uid.clone(), node.version);
        let (target, target_uid) = (name.clone(), uid.clone());
        let call = match self.clone() {
            Self::Changes(changes) => {
                let patch = change::patch(node, &changes);
                async move {
                    let written = nodes::patch(&client, &target, patch).await?;
                    nodes::check_released(&written, &changes).map(|()| written)
                }
                .left_future()
            }
            Self::Condition(condition) => async move {
                nodes::set_condition(&client, &target, &target_uid, &condition, Timestamp::now())
                    .await
            }
            .right_future(),
        };
        call.map(move |result| Written { name, uid, version, write: self, result })
    }
}
