//! The `tolerations` section.

use super::field::Field;
use super::{matches, scalars, shapes};
use crate::model::{Effect, Toleration, TolerationOperator, WorkloadKind};
use crate::policy::{Profile, TolerationRule};

/// `Lt` and `Gt` are behind a feature gate, and a patch that is refused blocks the DaemonSet.
pub const TOLERATION_OPERATORS: &[&str] = &["Equal", "Exists"];

pub fn rule(field: &Field) -> Option<TolerationRule> {
    let fields = field.fields(&shapes::TOLERATION_RULE)?;
    let profile = fields.read("profile", Field::variant).unwrap_or(Profile::None);
    let add = fields.list("add", toleration).unwrap_or_default();
    if fields.get("profile").is_none() && fields.get("add").is_none_or(Field::is_empty_list) {
        fields.lacks("gives no toleration; add profile: Gates, or list some under add");
    }
    let matcher = fields.require("match", "{namespace: logging, name: fluent-bit}")?;
    let matcher = matches::workload_match(&matcher.fields(&shapes::MATCH)?);
    if (matcher.kind, profile) == (WorkloadKind::Deployment, Profile::SystemDaemon) {
        fields
            .get("profile")?
            .fault("SystemDaemon would keep a Deployment's pod on a dead node for ever; use Gates");
    }
    Some(TolerationRule { matcher, profile, add })
}

/// Holds a toleration to the API server's rules.
fn toleration(field: &Field) -> Option<Toleration> {
    let fields = field.fields(&shapes::TOLERATION)?;
    // As in a pod, an empty text is the same as none.
    let given = |name| fields.get(name).filter(|field| field.scalar() != Some(""));
    let operator = given("operator").map(|it| it.one_of(TOLERATION_OPERATORS)?.parse().ok());
    let effect = given("effect").map(Field::variant);
    match (operator.unwrap_or(Some(TolerationOperator::Equal)), given("key"), given("value")) {
        (Some(TolerationOperator::Exists), _, Some(value)) => {
            value.fault("Exists takes no value; remove it, or use operator: Equal");
        }
        (Some(TolerationOperator::Equal), None, _) => {
            fields.lacks("has no key; add one, or write operator: Exists to tolerate every key");
        }
        _ => {}
    }
    if let Some(seconds) = fields.get("tolerationSeconds")
        && !matches!(effect, Some(Some(Effect::NoExecute) | None))
    {
        seconds.fault("needs effect: NoExecute; set that, or remove this");
    }
    Some(Toleration {
        key: given("key").and_then(scalars::key).unwrap_or_default(),
        operator: operator.flatten(),
        value: given("value").and_then(scalars::label_value).unwrap_or_default(),
        effect: effect.flatten(),
        seconds: fields.read("tolerationSeconds", seconds),
    })
}

fn seconds(field: &Field) -> Option<i64> {
    let seconds = field.text()?.parse().ok();
    seconds.or_else(|| field.refuse("is not a whole number of seconds; write one such as 300"))
}
