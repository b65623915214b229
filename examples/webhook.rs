//! The guard alone: a payment provider repeats its webhooks, and each refund is booked once. There
//! is no broker, relay or outbox table. A real endpoint would check the provider's signature first.
//!
//! ```sh
//! DATABASE_URL='sqlite://refunds.db?mode=rwc' cargo run -p examples --example webhook
//! curl localhost:3000/refunds --json '{"id": "re_1", "cents": 500}'   # 201, and 200 from then on
//! ```

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use outbox::{Inbox, Key};
use serde::Deserialize;
use sqlx::SqlitePool;
use tokio::net::TcpListener;

#[derive(Deserialize)]
struct Refund {
    id: String,
    cents: u32,
}

async fn book(pool: &SqlitePool, inbox: &Inbox, refund: &Refund) -> Result<StatusCode> {
    let Ok(key) = Key::new("payment-provider", &refund.id) else {
        return Ok(StatusCode::UNPROCESSABLE_ENTITY);
    };
    let Some(mut first) = inbox.begin(pool, key).await? else {
        // A repeat is answered with success, so that the provider stops sending it.
        return Ok(StatusCode::OK);
    };
    sqlx::query("INSERT INTO refunds (cents) VALUES (?)")
        .bind(refund.cents)
        .execute(first.conn())
        .await?;
    // The marker and the refund commit together. Returning early rolls both back.
    first.commit().await?;
    Ok(StatusCode::CREATED)
}

async fn refunded(
    State((pool, inbox)): State<(SqlitePool, Inbox)>,
    Json(refund): Json<Refund>,
) -> StatusCode {
    book(&pool, &inbox, &refund).await.unwrap_or_else(|error| {
        eprintln!("could not book a refund: {error:#}");
        StatusCode::INTERNAL_SERVER_ERROR
    })
}

/// Creates the tables if they are missing, and serves.
pub async fn serve(pool: SqlitePool, listener: TcpListener) -> Result<()> {
    sqlx::raw_sql("CREATE TABLE IF NOT EXISTS refunds (cents INTEGER)").execute(&pool).await?;
    let inbox = Inbox::named("refunds");
    inbox.migrate(pool.clone()).await?;
    // Deletes markers past their 30 days. A service that runs for long also does this on a timer.
    inbox.clean_up(pool.clone()).await?;
    let routes = Router::new().route("/refunds", post(refunded)).with_state((pool, inbox));
    Ok(axum::serve(listener, routes).await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let url =
        std::env::var("DATABASE_URL").context("set DATABASE_URL to sqlite://FILE?mode=rwc")?;
    serve(SqlitePool::connect(&url).await?, TcpListener::bind("127.0.0.1:3000").await?).await
}
