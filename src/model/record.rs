//! The Node annotation `taintwarden.io/released`: a JSON object with an entry for each gate.
//!
//! A kubelet can write it, so it informs people and arms `rearm`, and never removes a taint.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The format of an entry, in its field `version`.
const VERSION: u32 = 1;

/// Anything longer is not ours, and is replaced at the next write.
const MAX_BYTES: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ReleaseReason {
    /// All that the gate waits for was ready.
    Ready,
    /// The gate had nothing to wait for on this node.
    Empty,
    Timeout,
    /// The gate left the policy, or the mode stopped enforcing it.
    Retired,
    /// Someone else removed the taint.
    Manual,
    /// The node joined without the taint.
    Ungated,
}

/// How a hold ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub time: Timestamp,
    pub reason: ReleaseReason,
    pub held_seconds: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_blocker: Option<String>,
    /// What an operator gave as their reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Release {
    pub fn new(reason: ReleaseReason, held_since: Timestamp, now: Timestamp) -> Self {
        Self {
            time: super::whole_second(now),
            reason,
            held_seconds: now.duration_since(held_since).as_secs().max(0),
            last_blocker: None,
            note: None,
        }
    }
}

/// One gate's entry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// Absent on a node that the gate never held.
    #[serde(flatten)]
    pub release: Option<Release>,
    #[serde(rename = "bootID", default, skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
    /// The gate has seen the node ready since its last hold, and so may rearm.
    #[serde(default)]
    pub seen_ready: bool,
}

impl Record {
    pub fn is_of_earlier_boot(&self, node: &super::Node) -> bool {
        !self.boot_id.is_empty() && !node.boot_id.is_empty() && self.boot_id != node.boot_id
    }
}

/// All entries. Those that this version cannot read are carried along unchanged.
#[derive(Clone, Debug, Default)]
pub struct Records(BTreeMap<String, Value>);

impl Records {
    pub fn read(annotation: Option<&str>) -> Self {
        let text = annotation.filter(|text| text.len() <= MAX_BYTES);
        Self(text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())
    }

    pub fn get(&self, gate: &str) -> Option<Record> {
        let entry = self.0.get(gate).filter(|entry| entry["version"] == VERSION)?;
        Record::deserialize(entry).ok()
    }

    /// Whether the entry is in a later format, as after a rollback.
    pub fn is_of_later_release(&self, gate: &str) -> bool {
        let version = self.0.get(gate).and_then(|entry| entry["version"].as_u64());
        version.is_some_and(|version| version > VERSION.into())
    }

    pub fn set(&mut self, gate: &str, record: &Record) {
        let mut entry = json!(record);
        if let Some(fields) = entry.as_object_mut() {
            fields.insert("version".into(), VERSION.into());
        }
        self.0.insert(gate.to_owned(), entry);
    }
}

impl fmt::Display for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        json!(self.0).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"startup":{"bootID":"b1","heldSeconds":7,"lastBlocker":"kube-system/cni","reason":"ready","seenReady":true,"time":"2026-01-02T03:04:05Z","version":1}}"#;

    #[test]
    fn version_1_opens_whole_and_is_written_back_alike() {
        let record = Records::read(Some(VERSION_1)).get("startup").unwrap();
        let mut written = Records::default();
        written.set("startup", &record);
        assert_eq!(written.to_string(), VERSION_1);
    }

    #[test]
    fn an_entry_of_a_later_version_is_not_read_and_not_lost() {
        let mut records = Records::read(Some(r#"{"new":{"version":2,"x":1},"odd":3}"#));
        assert_eq!((records.get("new"), records.get("odd")), (None, None));
        records.set("startup", &Record::default());
        assert!(records.to_string().contains(r#""new":{"version":2,"x":1}"#));
    }
}
