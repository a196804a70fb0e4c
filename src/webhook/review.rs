//! The AdmissionReview envelope.
//!
//! kube's own types would build a full tree of both objects, and encode the patch as an array of
//! numbers.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{Printable, clip};
use crate::rules::admission::{Outcome, Request};

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";

/// Enough for every fault of any real object, and a bound for the rest.
const MAX_MESSAGES: usize = 300;
const MAX_MESSAGE_BYTES: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum NotAReview {
    #[error("the body is not an AdmissionReview in JSON: {}", Printable(clip(&.0.to_string(), 200)))]
    Json(#[from] serde_json::Error),
    #[error("the body has apiVersion {0:?} and kind {1:?}; send an {KIND} of {API_VERSION}")]
    Kind(String, String),
    #[error("the AdmissionReview has no request")]
    NoRequest,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    api_version: String,
    kind: String,
    #[serde(borrow)]
    request: Option<Request<'a>>,
}

pub fn read(body: &[u8]) -> Result<Request<'_>, NotAReview> {
    let Review { api_version, kind, request } = serde_json::from_slice(body)?;
    if api_version != API_VERSION || kind != KIND {
        return Err(NotAReview::Kind(clip(&api_version, 64), clip(&kind, 64)));
    }
    request.ok_or(NotAReview::NoRequest)
}

pub fn answer(request: &Request<'_>, outcome: &Outcome) -> String {
    let mut response = serde_json::Map::new();
    let mut set = |field: &str, value: Value| response.insert(field.into(), value);
    set("uid", request.uid.as_str().into());
    set("allowed", outcome.denials.is_empty().into());
    if !outcome.denials.is_empty() {
        let message = bounded(&outcome.denials).join("\n");
        set("status", json!({"code": 403, "reason": "Forbidden", "message": message}));
    }
    if !outcome.patch.is_empty() {
        set("patchType", "JSONPatch".into());
        set("patch", BASE64_STANDARD.encode(json!(outcome.patch).to_string()).into());
    }
    if !outcome.warnings.is_empty() {
        // kubectl does not say whose warning it prints.
        let warnings = bounded(&outcome.warnings).into_iter();
        set("warnings", warnings.map(|warning| format!("taintwarden: {warning}")).collect());
    }
    json!({"apiVersion": API_VERSION, "kind": KIND, "response": response}).to_string()
}

/// Messages end up on a terminal, and may quote the object.
pub fn bounded(messages: &[String]) -> Vec<String> {
    let shown = messages.iter().take(MAX_MESSAGES);
    let shown = shown.map(|message| Printable(clip(message, MAX_MESSAGE_BYTES)).to_string());
    let more = messages.len().saturating_sub(MAX_MESSAGES);
    shown.chain((more > 0).then(|| format!("and {more} more"))).collect()
}
