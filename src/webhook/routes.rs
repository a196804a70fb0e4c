//! `POST /mutate` and `POST /validate`.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use jiff::Timestamp;
use tokio::sync::watch;

use super::review;
use crate::cluster::{Loaded, Registration};
use crate::model::clip;
use crate::rules::admission::{self, Installation, Outcome, Request};
use crate::rules::{Settings, machine_taints};
use crate::telemetry::Metrics;

/// A review holds two objects of up to 3 MiB each.
const MAX_BODY_BYTES: usize = 8 * 1024 * 1024;

pub struct Admitter {
    pub loaded: watch::Receiver<Loaded>,
    pub registration: watch::Receiver<Registration>,
    /// The namespace and name of the policy's ConfigMap, if that is where it comes from.
    pub policy_config_map: Option<(String, String)>,
    pub metrics: Arc<Metrics>,
}

#[derive(Clone, Copy)]
enum Phase {
    Mutate,
    Validate,
}

pub fn router(admitter: Admitter) -> Router {
    let route = |phase| {
        post(move |State(admitter): State<Arc<Admitter>>, body| async move {
            admitter.respond(phase, body)
        })
    };
    Router::new()
        .route("/mutate", route(Phase::Mutate))
        .route("/validate", route(Phase::Validate))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(Arc::new(admitter))
}

impl Admitter {
    fn respond(&self, phase: Phase, body: Result<Bytes, BytesRejection>) -> Response {
        let started = Instant::now();
        let body = match body {
            Ok(body) => body,
            Err(rejection) if rejection.status() == StatusCode::PAYLOAD_TOO_LARGE => {
                return self.refuse(rejection.status(), "the body is over the limit of 8 MiB");
            }
            Err(rejection) => return self.refuse(rejection.status(), &rejection.body_text()),
        };
        let request = match review::read(&body) {
            Ok(request) => request,
            Err(fault) => return self.refuse(StatusCode::BAD_REQUEST, &fault.to_string()),
        };
        let settings = self.loaded.borrow().settings.clone();
        let outcome = match phase {
            Phase::Mutate => admission::mutate(settings.as_ref(), &request, Timestamp::now()),
            Phase::Validate => self.validate(settings.as_ref(), &request),
        };
        let answer = review::answer(&request, &outcome);
        self.report(settings.as_ref(), &request, &outcome, started);
        ([(header::CONTENT_TYPE, "application/json")], answer).into_response()
    }

    fn validate(&self, settings: Option<&Settings>, request: &Request<'_>) -> Outcome {
        let rules = self.registration.borrow().rules();
        let address = self.policy_config_map.as_ref();
        let installation = Installation {
            policy_config_map: address.map(|(namespace, name)| (namespace.as_str(), name.as_str())),
            rules: rules.as_ref(),
        };
        admission::validate(settings, installation, request)
    }

    fn refuse(&self, status: StatusCode, reason: &str) -> Response {
        tracing::debug!(status = status.as_u16(), reason, "refused a request");
        self.metrics.admission_requests.with(["other", "OTHER", "invalid"]).inc();
        (status, format!("{reason}\n")).into_response()
    }

    fn report(
        &self,
        settings: Option<&Settings>,
        request: &Request<'_>,
        outcome: &Outcome,
        started: Instant,
    ) {
        let (kind, operation) =
            (kind_label(settings, &request.kind.kind), request.operation.into());
        let result = match outcome {
            _ if !outcome.denials.is_empty() => "denied",
            _ if outcome.audited => "audited",
            _ if !outcome.patch.is_empty() => "patched",
            _ => "allowed",
        };
        self.metrics.admission_requests.with([kind, operation, result]).inc();
        let duration = self.metrics.admission_duration.with([kind, operation]);
        duration.observe(started.elapsed().as_secs_f64());
        if *outcome != Outcome::default() {
            let said = [&outcome.actions, &outcome.denials, &outcome.warnings];
            let said: Vec<_> =
                said.into_iter().flatten().take(10).map(|it| clip(it, 300)).collect();
            tracing::info!(
                kind,
                operation,
                namespace = request.namespace.as_deref().map(|it| clip(it, 64)),
                name = request.name.as_deref().map(|it| clip(it, 256)),
                dry_run = request.dry_run.unwrap_or(false),
                result,
                detail = said.join("; "),
                "admission"
            );
        }
    }
}

/// Anyone who reaches the port can name any kind, and must not make a series by it.
fn kind_label<'a>(settings: Option<&Settings>, kind: &'a str) -> &'a str {
    let mut targets = settings.into_iter().flat_map(|it| machine_taints::targets(&it.policy));
    let is_known = matches!(kind, "Node" | "DaemonSet" | "Deployment" | "ConfigMap")
        || targets.any(|target| target.kind == kind);
    if is_known { kind } else { "other" }
}
