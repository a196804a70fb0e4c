//! Tolerations for a DaemonSet or a Deployment, added so that a re-apply never restarts it.
//!
//! What we add is recorded in an annotation. A write that leaves the pod template as it is stored,
//! recorded tolerations aside, gets the stored list back whatever the policy says by now.

use json_patch::{PatchOperation, RemoveOperation};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Outcome, Request, annotations};
use crate::model::{Toleration, Workload, names};
use crate::policy::Mode;
use crate::rules::patch::{add, annotate, pointer};
use crate::rules::{Settings, tolerations};

const LIST: [&str; 4] = ["spec", "template", "spec", "tolerations"];
const RECORD: [&str; 3] = ["metadata", "annotations", names::ADDED_TOLERATIONS];
const RECORD_VERSION: u32 = 1;

/// The value of `taintwarden.io/added-tolerations`.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    tolerations: Vec<Toleration>,
}

/// One version of the object.
struct Version {
    json: Value,
    facts: Workload,
    recorded: Vec<Toleration>,
}

/// A toleration with the JSON that it came as, so that a field we do not know is not lost.
type Entry = (Toleration, Value);

pub(super) fn admit(
    settings: Option<&Settings>,
    request: &Request<'_>,
    object: &RawValue,
) -> serde_json::Result<Outcome> {
    let new = Version::read(serde_json::from_str(object.get())?, request)?;
    let stored = request.stored().map(|json| Version::read(json, request)).transpose()?;
    let stored = stored.as_ref();
    // The new object's own record counts too: on reinvocation it tells what the first call added.
    let mut ours = stored.map(|stored| stored.recorded.clone()).unwrap_or_default();
    ours.extend(new.recorded.iter().filter(|it| !ours.contains(it)).cloned().collect::<Vec<_>>());
    let unchanged =
        stored.filter(|stored| stored.template_but(&stored.recorded) == new.template_but(&ours));
    let mut list = unchanged.unwrap_or(&new).entries();
    let may_restart = unchanged.is_none_or(|stored| new.asks_anew(stored) || stored.lost_some());

    let mut outcome = Outcome::default();
    let wanted = settings.map(|it| tolerations::wanted(&it.policy, &new.facts)).unwrap_or_default();
    let mode = settings.map_or(Mode::Release, Settings::mode);
    if mode == Mode::Enforce && stored.is_some_and(|it| new.changes(it, names::TOLERATE)) {
        list.retain(|(toleration, _)| !ours.contains(toleration) || wanted.contains(toleration));
    }
    let added = match mode {
        _ if !may_restart => Vec::new(),
        Mode::Enforce => uncovered(wanted.clone(), &list),
        // Nothing new is added, and nothing that was added is lost.
        Mode::Audit | Mode::Release => {
            uncovered(stored.map(|stored| stored.recorded.clone()).unwrap_or_default(), &list)
        }
    };
    list.extend(added.iter().map(|toleration| (toleration.clone(), json!(toleration))));
    if !added.is_empty() {
        outcome.actions.push(format!("add tolerations for {}", describe(&added)));
    }
    let due = uncovered(wanted, &list);
    match mode {
        _ if due.is_empty() => {}
        Mode::Audit => outcome.audit(&format!("add tolerations for {}", describe(&due))),
        Mode::Enforce => outcome.warnings.push(format!(
            "tolerations are due, but adding them would restart the pods; run `taintwarden \
             backfill`, or set the annotation {} to a new value",
            names::BACKFILL
        )),
        Mode::Release => {}
    }
    if let Some(settings) = settings {
        outcome.warnings.extend(annotations::without_effect(&settings.policy, &new.facts));
    }

    let record = match unchanged {
        Some(stored) if !may_restart => stored.record_text().map(str::to_owned),
        _ => {
            ours.extend(added);
            record_of(&list, &ours)
        }
    };
    outcome.patch = list_patch(&new.entries(), &list);
    outcome.patch.extend(record_patch(&new, record));
    Ok(outcome)
}

impl Version {
    fn read(json: Value, request: &Request<'_>) -> serde_json::Result<Self> {
        let mut facts = Workload::deserialize(&json)?;
        facts.kind = request.kind.kind.parse().unwrap_or(facts.kind);
        if let Some(namespace) = request.namespace.as_ref().filter(|_| facts.namespace.is_empty()) {
            facts.namespace.clone_from(namespace);
        }
        let record = facts.annotations.get(names::ADDED_TOLERATIONS);
        let record = record.and_then(|text| serde_json::from_str::<Record>(text).ok());
        let recorded = record.filter(|record| record.version == RECORD_VERSION);
        Ok(Self { json, facts, recorded: recorded.map(|it| it.tolerations).unwrap_or_default() })
    }

    fn record_text(&self) -> Option<&str> {
        self.facts.annotations.get(names::ADDED_TOLERATIONS).map(String::as_str)
    }

    fn entries(&self) -> Vec<Entry> {
        let json = self.json.pointer(pointer(&LIST).as_str()).and_then(Value::as_array);
        let json = json.into_iter().flatten().cloned();
        self.facts.template.tolerations.iter().cloned().zip(json).collect()
    }

    /// The pod template and its tolerations, without those that we added.
    fn template_but(&self, ours: &[Toleration]) -> (Value, Vec<Entry>) {
        let mut template = self.json.pointer("/spec/template").cloned().unwrap_or_default();
        if let Some(Value::Object(spec)) = template.get_mut("spec") {
            spec.remove("tolerations");
        }
        let mut entries = self.entries();
        entries.retain(|(toleration, _)| !ours.contains(toleration));
        (template, entries)
    }

    fn changes(&self, stored: &Self, annotation: &str) -> bool {
        !self.facts.annotation_values(annotation).eq(stored.facts.annotation_values(annotation))
    }

    /// Whether the owner asks for tolerations with this write.
    fn asks_anew(&self, stored: &Self) -> bool {
        let sets = |key| self.facts.annotations.contains_key(key) && self.changes(stored, key);
        sets(names::REQUIRED) || sets(names::BACKFILL) || self.changes(stored, names::TOLERATE)
    }

    /// Whether a write stripped recorded tolerations while we were down.
    fn lost_some(&self) -> bool {
        self.recorded.iter().any(|it| !self.facts.template.tolerations.contains(it))
    }
}

fn uncovered(wanted: Vec<Toleration>, list: &[Entry]) -> Vec<Toleration> {
    let present: Vec<_> = list.iter().map(|(toleration, _)| toleration.clone()).collect();
    tolerations::uncovered(wanted, &present)
}

fn describe(tolerations: &[Toleration]) -> String {
    tolerations.iter().map(Toleration::to_string).collect::<Vec<_>>().join(", ")
}

fn record_of(list: &[Entry], ours: &[Toleration]) -> Option<String> {
    let present = list.iter().map(|(toleration, _)| toleration);
    let tolerations: Vec<_> = present.filter(|it| ours.contains(it)).cloned().collect();
    (!tolerations.is_empty())
        .then(|| json!(Record { version: RECORD_VERSION, tolerations }).to_string())
}

fn list_patch(current: &[Entry], list: &[Entry]) -> Vec<PatchOperation> {
    let end = [LIST.as_slice(), &["-"]].concat();
    match list.strip_prefix(current) {
        Some(appended) if appended.is_empty() || !current.is_empty() => {
            appended.iter().map(|(_, json)| add(&end, json.clone())).collect()
        }
        _ => vec![add(&LIST, list.iter().map(|(_, json)| json.clone()).collect())],
    }
}

fn record_patch(object: &Version, record: Option<String>) -> Option<PatchOperation> {
    if record.as_deref() == object.record_text() {
        return None;
    }
    let Some(record) = record else {
        return Some(PatchOperation::Remove(RemoveOperation { path: pointer(&RECORD) }));
    };
    Some(annotate(object.json.get("metadata"), names::ADDED_TOLERATIONS, &record))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::fixtures::{daemon_set_json, merged, mutated, pod_spec, settings};

    const OLD: &str = "gates: [{name: old, taint: old}]";
    const NEW: &str = "gates: [{name: new, taint: new}]";
    const VERSION_1: &str =
        r#"{"tolerations":[{"effect":"NoSchedule","key":"old","operator":"Exists"}],"version":1}"#;

    fn manifest() -> Value {
        daemon_set_json("agent", &pod_spec(&json!({"tolerations": [{"key": "own"}]})))
    }

    fn annotated(key: &str, value: &str) -> Value {
        json!({"metadata": {"annotations": {key: value}}})
    }

    /// The manifest as it is stored under the policy `OLD`.
    fn stored() -> Value {
        let list =
            json!([{"key": "own"}, {"key": "old", "operator": "Exists", "effect": "NoSchedule"}]);
        let object = merged(manifest(), &pod_spec(&json!({"tolerations": list})));
        merged(object, &annotated(names::ADDED_TOLERATIONS, VERSION_1))
    }

    fn keys(object: &Value) -> String {
        let tolerations = Workload::deserialize(object).unwrap().template.tolerations;
        tolerations.iter().map(|it| it.key.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_create_writes_a_version_1_record() {
        assert_eq!(mutated(Some(&settings(OLD)), manifest(), None, 0).0, stored());
    }

    #[test]
    fn a_version_1_record_brings_the_stored_list_back_under_any_policy_or_none() {
        let policies = [OLD, NEW, "gates: []", "mode: Audit", "mode: Release"].map(settings);
        for settings in policies.iter().map(Some).chain([None]) {
            assert_eq!(mutated(settings, manifest(), Some(&stored()), 0).0, stored());
        }
        let (_, outcome) = mutated(Some(&settings(NEW)), manifest(), Some(&stored()), 0);
        assert!(outcome.warnings[0].contains("tolerations are due"), "{outcome:?}");
    }

    #[test]
    fn tolerations_change_only_when_the_pods_restart_anyway_or_the_owner_asks() {
        let image = pod_spec(&json!({"containers": [{"image": "two"}]}));
        let stripped = merged(stored(), &pod_spec(&json!({"tolerations": [{"key": "own"}]})));
        let (audit, release) = (format!("mode: Audit\n{NEW}"), format!("mode: Release\n{NEW}"));
        for (policy, stored, base, patch, expected) in [
            (NEW, stored(), stored(), annotated("note", "hello"), "own old"),
            (NEW, stored(), stored(), image.clone(), "own old new"),
            (NEW, stored(), manifest(), image.clone(), "own new"),
            (NEW, stored(), manifest(), annotated(names::BACKFILL, "1"), "own old new"),
            (NEW, stored(), manifest(), annotated(names::REQUIRED, "yes"), "own old new"),
            (NEW, stored(), stored(), annotated(names::TOLERATE, "Gates"), "own new"),
            (NEW, stored(), stored(), annotated(names::TOLERATE, "None"), "own"),
            (OLD, stripped, manifest(), json!({}), "own old"),
            (OLD, manifest(), manifest(), annotated("note", "hello"), "own"),
            (&audit, stored(), manifest(), image.clone(), "own old"),
            (&release, stored(), manifest(), image, "own old"),
        ] {
            let settings = settings(policy);
            let (once, _) = mutated(Some(&settings), merged(base, &patch), Some(&stored), 0);
            assert_eq!(keys(&once), expected, "{policy} {patch}");
            let (_, reinvoked) = mutated(Some(&settings), once, Some(&stored), 0);
            assert_eq!(reinvoked.patch, [], "{policy} {patch}");
        }
    }

    #[test]
    fn a_record_that_cannot_be_read_takes_nothing_away() {
        for record in ["", "{", &VERSION_1.replace(":1}", ":2}")] {
            let stored = merged(stored(), &annotated(names::ADDED_TOLERATIONS, record));
            let new = merged(stored.clone(), &annotated(names::TOLERATE, "None"));
            assert_eq!(keys(&mutated(Some(&settings(OLD)), new, Some(&stored), 0).0), "own old");
        }
    }
}
