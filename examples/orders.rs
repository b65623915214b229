//! An order service on axum, sqlx and Postgres, with the relay in its own process.
//!
//! ```sh
//! export DATABASE_URL=postgres://localhost/shop KAFKA_URL=kafka://localhost:9092
//! cargo run -p examples --features kafka --example orders
//! curl localhost:3000/orders --json '{"cents": 1250}'
//! ```

use std::env;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use outbox::ports::Broker;
use outbox::relay::{Health, Nudger};
use outbox::sql::BacklogSignal;
use outbox::{AnyPool, Event, Kafka, Outbox, Relay};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

const TOPICS: &str = "shop.{aggregate_type}";

#[derive(Deserialize)]
struct NewOrder {
    cents: u32,
}

#[derive(Serialize)]
struct OrderPlaced {
    order_id: i64,
    cents: u32,
}

impl Event for OrderPlaced {
    const TYPE: &str = "order.placed";
    const AGGREGATE: &str = "order";

    fn aggregate_id(&self) -> String {
        self.order_id.to_string()
    }
}

#[derive(Clone)]
struct Shop {
    pool: PgPool,
    outbox: Outbox,
    nudger: Nudger,
    health: Health,
    backlog: BacklogSignal,
    backlog_limit: u64,
}

impl Shop {
    /// The new order's id, or `None` while delivery is too far behind to take more.
    async fn place(&self, cents: u32) -> Result<Option<i64>> {
        // Before the transaction, because refreshing the signal takes a connection of its own.
        if self.backlog.read().await?.events >= self.backlog_limit {
            return Ok(None);
        }
        let mut tx = self.pool.begin().await?;
        let order_id = sqlx::query_scalar("INSERT INTO orders (cents) VALUES ($1) RETURNING id")
            .bind(i64::from(cents))
            .fetch_one(&mut *tx)
            .await?;
        self.outbox.enqueue(&mut tx, OrderPlaced { order_id, cents }).await?;
        // Commits, and wakes the relay instead of waiting for its next poll.
        self.nudger.after(tx.commit()).await?;
        Ok(Some(order_id))
    }
}

async fn place(
    State(shop): State<Shop>,
    Json(order): Json<NewOrder>,
) -> Result<(StatusCode, Json<i64>), StatusCode> {
    match shop.place(order.cents).await {
        Ok(Some(order_id)) => Ok((StatusCode::CREATED, Json(order_id))),
        Ok(None) => Err(StatusCode::SERVICE_UNAVAILABLE),
        Err(error) => {
            eprintln!("could not place an order: {error:#}");
            Err(StatusCode::INTERNAL_SERVER_ERROR)
        }
    }
}

/// It stays healthy while the broker is down, because a restart would not help.
async fn health(State(shop): State<Shop>) -> StatusCode {
    if shop.health.alive() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

/// Serves until `shutdown`, and refuses orders while `backlog_limit` events are undelivered.
pub async fn serve(
    database_url: &str,
    broker: impl Broker + 'static,
    listener: TcpListener,
    backlog_limit: u64,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    let pool = PgPool::connect(database_url).await?;
    let schema = "CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, cents bigint)";
    sqlx::raw_sql(schema).execute(&pool).await?;

    let outbox = Outbox::default();
    // The relay has a pool of its own, so that a busy service cannot starve it.
    let store = outbox.store(AnyPool::open(database_url)?);
    store.migrate().await?;
    let backlog = store.backlog_signal(Duration::from_secs(1));
    let relay = Relay::builder(store, broker)
        .destination(TOPICS)?
        .on_dead(|dead| eprintln!("event {} is dead: {}", dead.id, dead.setback.error))
        .start()
        .await?;

    let (nudger, relay_health) = (relay.nudger(), relay.health());
    let routes = Router::new()
        .route("/orders", post(place))
        .route("/healthz", get(health))
        .with_state(Shop { pool, outbox, nudger, health: relay_health, backlog, backlog_limit });
    let served = axum::serve(listener, routes).with_graceful_shutdown(shutdown).await;

    // After the last request: settle what is in flight, and hand over to the other replicas.
    relay.shutdown(Duration::from_secs(10)).await?;
    Ok(served?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let database_url = env::var("DATABASE_URL").context("set DATABASE_URL to postgres://…")?;
    let kafka_url = env::var("KAFKA_URL").context("set KAFKA_URL to kafka://HOST:PORT")?;
    let kafka = Kafka::from_url(&kafka_url)?.provision(&TOPICS.parse()?);
    let listener = TcpListener::bind("127.0.0.1:3000").await?;

    let mut sigterm = signal(SignalKind::terminate())?;
    let shutdown = async move {
        tokio::select! {
            _ = sigterm.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    };
    serve(&database_url, kafka, listener, 100_000, shutdown).await
}
