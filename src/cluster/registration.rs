//! Which calls our two webhook configurations ask the API server for.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, RuleWithOperations, ValidatingWebhookConfiguration,
};
use kube::Client;
use serde::Deserialize;
use tokio::sync::watch;

use super::NAME;
use super::watch::{Source, object};
use crate::rules::webhook_rules::{Configuration, Rule};

/// The rules of each configuration that has been seen to exist.
#[derive(Clone, Debug, Default)]
pub struct Registration(BTreeMap<Configuration, BTreeSet<Rule>>);

/// What both kinds of configuration have in common.
#[derive(Clone, Debug, Deserialize)]
struct Webhooks {
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Clone, Debug, Deserialize)]
struct Webhook {
    #[serde(default)]
    rules: Vec<RuleWithOperations>,
}

impl Registration {
    /// All rules, once both configurations are known.
    pub fn rules(&self) -> Option<BTreeSet<Rule>> {
        (self.0.len() == 2).then(|| self.0.values().flatten().cloned().collect())
    }

    /// Keeps a registration up to date, for ever.
    pub async fn follow(client: Client, to: watch::Sender<Self>) {
        let changes = |configuration, source| {
            object::<Webhooks>(client.clone(), source).map(move |object| (configuration, object))
        };
        let mut changes = std::pin::pin!(stream::select(
            changes(
                Configuration::Mutating,
                Source::one::<MutatingWebhookConfiguration>(None, NAME)
            ),
            changes(
                Configuration::Validating,
                Source::one::<ValidatingWebhookConfiguration>(None, NAME)
            ),
        ));
        while let Some((configuration, object)) = changes.next().await {
            let webhooks = object.into_iter().flat_map(|object| object.webhooks);
            let rules = webhooks.flat_map(|it| it.rules).flat_map(|it| flatten(configuration, &it));
            let rules = rules.collect();
            to.send_modify(|registration| drop(registration.0.insert(configuration, rules)));
        }
    }
}

/// Each pair of a group and a resource that the rule names.
pub fn flatten(configuration: Configuration, rule: &RuleWithOperations) -> Vec<Rule> {
    let pairs = rule.api_groups.iter().flatten().flat_map(|group| {
        rule.resources.iter().flatten().map(move |resource| (group.clone(), resource.clone()))
    });
    pairs.map(|(group, resource)| Rule { configuration, group, resource }).collect()
}
