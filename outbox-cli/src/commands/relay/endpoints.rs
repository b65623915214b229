//! `--listen`: `/metrics`, `/healthz` and `/readyz`. All answer from memory, whatever the servers
//! are doing.

use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use outbox_relay::{Builder, Health, Relay};
use outbox_sql::SqlStore;
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tracing::info;

use crate::broker::AnyBroker;
use crate::listen;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Starts the relay, and serves its endpoints in the background until the process ends.
pub async fn start(
    address: &str,
    builder: Builder<SqlStore, AnyBroker>,
    store: &SqlStore,
) -> Result<Relay> {
    // First, so that a port in use fails the start before any event is in flight.
    let listener = listen::bind(address).await?;
    let mut registry = Registry::default();
    store.metrics(&mut registry);
    let relay = builder.metrics(&mut registry).start().await?;
    serve(listener, registry, vec![relay.health()])?;
    Ok(relay)
}

/// Serves in the background until the process ends. There is a health for each database, and a probe
/// fails if any of them does.
pub fn serve(listener: TcpListener, registry: Registry, healths: Vec<Health>) -> Result<()> {
    let registry = Arc::new(registry);
    let probe = |answer: fn(&Health) -> (StatusCode, &'static str)| {
        let healths = healths.clone();
        get(async move || {
            let failure = healths.iter().map(answer).find(|(status, _)| *status != StatusCode::OK);
            failure.unwrap_or((StatusCode::OK, "ok\n"))
        })
    };
    let routes = Router::new()
        .route("/metrics", get(async move || metrics(&registry)))
        .route("/healthz", probe(healthz))
        .route("/readyz", probe(readyz))
        .fallback(async || (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n"));
    info!("serving /metrics, /healthz and /readyz on http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

fn metrics(registry: &Registry) -> Response {
    let mut text = String::new();
    match encode(&mut text, registry) {
        Ok(()) => ([(CONTENT_TYPE, OPENMETRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn healthz(health: &Health) -> (StatusCode, &'static str) {
    match health.alive() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the relay's loop has stalled or ended\n"),
    }
}

/// The page has no login, so the server's own words are only in the log.
fn readyz(health: &Health) -> (StatusCode, &'static str) {
    let problem = if health.ready() {
        return (StatusCode::OK, "ok\n");
    } else if !health.alive() {
        return healthz(health);
    } else if !health.broker_up() {
        "the relay cannot use its broker; see its log\n"
    } else {
        "the relay cannot use its database; see its log\n"
    };
    (StatusCode::SERVICE_UNAVAILABLE, problem)
}
