//! The manual's recipe for rebuilding a projection, on a stream that has only the newer events.

use std::ops::RangeInclusive;
use std::time::Duration;

use outbox_broker_nats::{Nats, async_nats};
use outbox_consumer::Consumer;
use outbox_relay::Relay;
use outbox_sql::{Job, ReplayRequest};
use outbox_store_sqlx::{Dialect, Inbox, Outbox};
use tokio::time::sleep;

use crate::fixture::{Counted, Site, server, until};
use crate::variant::{Sql, SqlxPostgres, Variant};

const COUNTERS: i64 = 4;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_projection_rebuilt_from_a_replay_and_then_the_stream_is_exact_and_emits_nothing_new() {
    Site::run(Dialect::Postgres, async |site| {
        let (name, url, pool) =
            (&site.schema, server("TEST_NATS_URL"), SqlxPostgres::pool(&site.url));
        let (live, rebuild) = (format!("{name}.counter"), format!("{name}.rebuild"));
        let template = format!("{name}.{{aggregate_type}}");
        let nats = Nats::from_url(&url).unwrap().provision(&template.parse().unwrap()).unwrap();
        let outbox = site.outbox().await;
        let producer = outbox.store(pool.clone());
        let relay = Relay::builder(producer.clone(), nats.clone()).destination(&template).unwrap();
        let relay = relay.start().await.unwrap();
        let write = async |steps: RangeInclusive<i64>| {
            let events =
                steps.flat_map(|step| (0..COUNTERS).map(move |counter| Counted { counter, step }));
            let mut tx = pool.begin().await.unwrap();
            outbox.enqueue_all(&mut tx, events).await.unwrap();
            tx.commit().await.unwrap();
        };
        let published = async || {
            until("all is published", async || {
                site.number("SELECT count(*) FROM @outbox").await == 0
            })
            .await;
        };

        let follow_ups = Outbox::in_table(&format!("{name}.follow_ups")).unwrap();
        follow_ups.store(pool.clone()).migrate().await.unwrap();
        // Runs a consumer on one subject until it has handled every counter through `step`.
        let consume = async |consumer: &str, subject: &str, step: i64| {
            let inbox = Inbox::named(consumer).in_table(&format!("{name}.inbox")).unwrap();
            let schema = site.prefix.clone();
            let totals = Consumer::new(inbox.store(pool.clone())).emit_to(follow_ups.clone());
            let totals = totals.emit_as("totals").on_async(async move |cx, event: Counted| {
                cx.conn().run(&event.sql(&schema)).await?;
                cx.emit(event).await.map(drop)
            });
            let markers = format!("SELECT count(*) FROM @inbox WHERE consumer = '{consumer}'");
            let group = format!("{name}-{consumer}");
            let caught_up = async {
                while site.number(&markers).await < step * COUNTERS {
                    sleep(Duration::from_millis(25)).await;
                }
            };
            let running = totals.run(nats.subscribe(&group, subject).unwrap(), caught_up);
            tokio::time::timeout(Duration::from_secs(90), running).await.unwrap().unwrap();
        };

        write(1..=6).await;
        published().await;
        consume("totals", &live, 6).await;
        let jetstream = async_nats::jetstream::new(async_nats::connect(&url).await.unwrap());
        jetstream.get_stream(name.to_uppercase()).await.unwrap().purge().await.unwrap();
        write(7..=12).await;
        consume("totals", &live, 12).await;
        published().await;

        site.sql("UPDATE @counters SET n = 0").await;
        producer.set_paused(true).await.unwrap();
        write(13..=15).await;
        let request = ReplayRequest { destination: Some(rebuild.clone()), ..Default::default() };
        let mut replay = producer.replay(&request).await.unwrap().finish().await.unwrap();
        let replayed = replay.run(sleep).await.unwrap() as i64;
        producer.set_paused(false).await.unwrap();
        write(16..=18).await;
        consume("totals-2", &rebuild, replayed / COUNTERS).await;
        consume("totals-2", &live, 18).await;

        assert_eq!((replayed, site.counters().await), (12 * COUNTERS, [18; COUNTERS as usize]));
        for (counted, steps) in [("*", 12 + 18), ("DISTINCT event_id", 18)] {
            let emitted = site.number(&format!("SELECT count({counted}) FROM @follow_ups")).await;
            assert_eq!(emitted, steps * COUNTERS, "{counted}");
        }
        relay.shutdown(Duration::from_secs(10)).await.unwrap();
        jetstream.delete_stream(name.to_uppercase()).await.unwrap();
        let groups = jetstream.get_stream("KV_outbox_groups").await.unwrap();
        for consumer in ["totals", "totals-2"] {
            groups.purge().filter(format!("$KV.outbox_groups.{name}-{consumer}.>")).await.unwrap();
        }
    })
    .await;
}
