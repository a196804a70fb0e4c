//! The plain HTTP routes: `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;

use super::{Health, Metrics};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn router(health: Arc<Health>, metrics: Arc<Metrics>) -> Router {
    let readiness = move || async move {
        match health.awaited().as_slice() {
            [] => (StatusCode::OK, "ok\n".to_owned()),
            awaited => {
                (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {}\n", awaited.join(", ")))
            }
        }
    };
    let scrape = move || async move {
        let text = metrics.encode().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
    };
    Router::new()
        // A task that dies ends the process, so answering at all is the proof of life.
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape))
}
