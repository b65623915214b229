//! One trace, from the request through the relay to the consumer and its follow-up event.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use opentelemetry::trace::{SpanKind, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use outbox_consumer::{Consumer, Context, Failure, Handler, async_trait};
use outbox_core::{Event, Message};
use outbox_relay::Relay;
use outbox_sql::inbox::Inbox;
use outbox_store_sqlx::Outbox;
use outbox_testkit::MemoryBroker;
use sqlx::{SqliteConnection, SqlitePool};
use tracing::Instrument;
use tracing_subscriber::prelude::*;

#[derive(serde::Serialize, serde::Deserialize)]
struct Paid;

impl Event for Paid {
    const TYPE: &str = "paid";
    const AGGREGATE: &str = "order";

    fn aggregate_id(&self) -> String {
        "42".into()
    }
}

struct Billing;

#[async_trait]
impl Handler<Paid, SqliteConnection> for Billing {
    async fn handle(&self, cx: &mut Context<'_, SqliteConnection>, _: Paid) -> Result<(), Failure> {
        cx.emit(Message::bytes("invoice", "7", "raised", [])).await.map(drop)
    }
}

#[derive(Clone, Debug, Default)]
struct Collector(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Collector {
    async fn export(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(spans);
        Ok(())
    }
}

impl Collector {
    async fn span(&self, name: &str) -> SpanData {
        for _ in 0..6000 {
            if let Some(span) = self.0.lock().unwrap().iter().find(|span| span.name == name) {
                return span.clone();
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("no span is named {name}");
    }
}

#[tokio::test]
async fn one_trace_runs_from_the_request_through_the_relay_to_the_consumer() {
    let collector = Collector::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(collector.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    // sqlx's worker threads drop the spans they are given, so the subscriber must be global.
    tracing_subscriber::registry().with(layer).init();

    let directory = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/shop.db?mode=rwc", directory.path().display());
    let pool = SqlitePool::connect(&url).await.unwrap();
    let (outbox, inbox, broker) = (Outbox::default(), Inbox::named("billing"), MemoryBroker::new());
    outbox.store(pool.clone()).migrate().await.unwrap();
    inbox.migrate(pool.clone()).await.unwrap();

    let mut tx = pool.begin().await.unwrap();
    async { outbox.enqueue(&mut tx, Paid).await.unwrap() }
        .instrument(tracing::info_span!("request"))
        .await;
    tx.commit().await.unwrap();
    let _relay = Relay::builder(outbox.store(pool.clone()), broker.clone()).start().await.unwrap();
    let consumer = Consumer::new(inbox.store(pool)).emit_to(outbox).on::<Paid>(Billing);
    tokio::spawn(consumer.run(broker.subscribe("billing"), std::future::pending::<()>()));

    let request = collector.span("request").await;
    let send = collector.span("send outbox.event.order").await;
    let process = collector.span("process outbox.event.order").await;
    let follow_up = collector.span("send outbox.event.invoice").await;
    for (span, parent, kind) in [
        (&send, &request, SpanKind::Producer),
        (&process, &request, SpanKind::Consumer),
        (&follow_up, &process, SpanKind::Producer),
    ] {
        assert_eq!(span.span_context.trace_id(), request.span_context.trace_id(), "{}", span.name);
        assert_eq!((span.parent_span_id, &span.span_kind), (parent.span_context.span_id(), &kind));
        for name in ["system", "operation.type", "destination.name", "message.id"] {
            let name = format!("messaging.{name}");
            assert!(span.attributes.iter().any(|pair| pair.key.as_str() == name), "{name}");
        }
    }
}
