//! Where a group goes on after its stream or its record has changed behind its back.

use std::future::ready;
use std::ops::Range;
use std::time::Duration;

use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use futures_util::StreamExt;
use outbox_broker_nats::NatsSubscriber;
use outbox_core::Subscriber;
use outbox_testkit::Outage;
use outbox_testkit::conformance::broker::{Fixture, deliver, message, run, within_a_minute};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Corner, Server, finish, join, next, pause, publish};

/// A snapshot of the corner's stream, as `nats stream backup` takes it.
struct Backup {
    description: Value,
    chunks: Vec<Bytes>,
}

impl Backup {
    async fn take(corner: &Corner) -> Self {
        let client = corner.jetstream.client();
        let inbox = client.new_inbox();
        let mut arriving = client.subscribe(inbox.clone()).await.unwrap();
        let call = format!("STREAM.SNAPSHOT.{}", corner.stream_name("orders"));
        let request = json!({ "deliver_subject": inbox });
        let answer: Value = corner.jetstream.request(call, &request).await.unwrap();
        let mut chunks = Vec::new();
        while let Some(chunk) = arriving.next().await.filter(|chunk| !chunk.payload.is_empty()) {
            if let Some(reply) = chunk.reply {
                client.publish(reply, Bytes::new()).await.unwrap();
            }
            chunks.push(chunk.payload);
        }
        Self {
            description: json!({ "config": answer["config"], "state": answer["state"] }),
            chunks,
        }
    }

    async fn restore(&self, corner: &Corner) {
        let name = corner.stream_name("orders");
        corner.jetstream.delete_stream(&name).await.unwrap();
        let call = format!("STREAM.RESTORE.{name}");
        let answer: Value = corner.jetstream.request(call, &self.description).await.unwrap();
        let subject = answer["deliver_subject"].as_str().unwrap_or_else(|| panic!("{answer}"));
        // The empty one ends it.
        for chunk in self.chunks.iter().cloned().chain([Bytes::new()]) {
            let request = async_nats::Request::new().payload(chunk).timeout(None);
            corner.jetstream.client().send_request(subject.to_owned(), request).await.unwrap();
        }
    }
}

async fn remake(corner: &Corner) {
    corner.jetstream.delete_stream(corner.stream_name("orders")).await.unwrap();
    corner.create("orders", Config::default()).await;
}

/// A new member gets exactly these messages, and leaves.
async fn consume(corner: &Corner, numbers: impl IntoIterator<Item = i64>) {
    let mut subscriber = join(corner, "orders");
    finish(&mut subscriber, numbers).await;
    subscriber.close().await;
}

async fn pass_through(corner: &Corner, numbers: Range<i64>) {
    publish(corner, "orders", numbers.clone()).await;
    consume(corner, numbers).await;
}

fn key(corner: &Corner) -> String {
    format!("$KV.outbox_groups.{0}.{0}.orders", corner.name)
}

/// A record as the first release reads it.
#[derive(Debug, Deserialize)]
struct FirstRecord {
    reader: Option<String>,
    stream: String,
    finished: FirstPosition,
}

#[derive(Debug, Deserialize)]
struct FirstPosition {
    sequence: u64,
    time: i128,
}

async fn record(corner: &Corner) -> Bytes {
    let groups = corner.jetstream.get_stream("KV_outbox_groups").await.unwrap();
    groups.get_last_raw_message_by_subject(&key(corner)).await.unwrap().payload
}

async fn put_record(corner: &Corner, record: impl Into<Bytes>) {
    corner.jetstream.publish(key(corner), record.into()).await.unwrap().await.unwrap();
}

async fn saved(corner: &Corner, sequence: u64) -> FirstRecord {
    within_a_minute("the position to be saved", async {
        loop {
            match serde_json::from_slice::<FirstRecord>(&record(corner).await) {
                Ok(found) if found.finished.sequence == sequence => return found,
                _ => pause().await,
            }
        }
    })
    .await
}

async fn finish_and_save(corner: &Corner, member: &mut NatsSubscriber, numbers: Range<i64>) {
    publish(corner, "orders", numbers.clone()).await;
    finish(member, numbers.clone()).await;
    saved(corner, numbers.end.unsigned_abs()).await;
}

#[tokio::test]
async fn a_stream_restored_and_refilled_while_the_group_is_stopped_is_read_from_the_backups_end() {
    run(async |corner: &Corner| {
        publish(corner, "orders", 0..5).await;
        publish(corner, "orders.other", 50..53).await;
        let backup = Backup::take(corner).await;
        publish(corner, "orders", 5..9).await;
        consume(corner, 0..9).await;
        // Past the position, then short of it.
        for refill in [100..110, 200..202] {
            backup.restore(corner).await;
            pass_through(corner, refill).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_stream_restored_and_refilled_under_a_live_member_is_read_from_the_backups_end() {
    run(async |corner: &Corner| {
        let mut member = corner.proxied().subscribe(&corner.name, &corner.destination()).unwrap();
        finish_and_save(corner, &mut member, 0..3).await;
        let backup = Backup::take(corner).await;
        finish_and_save(corner, &mut member, 3..6).await;
        // It does not get to see the stream while that is short.
        corner.proxy.interrupt(Outage::Cut);
        backup.restore(corner).await;
        publish(corner, "orders", 100..110).await;
        corner.proxy.resume();
        finish(&mut member, 100..110).await;

        saved(corner, 13).await;
        backup.restore(corner).await;
        publish(corner, "orders", 200..220).await;
        finish(&mut member, 200..220).await;
        member.close().await;
    })
    .await;
}

#[tokio::test]
async fn a_backup_restored_over_a_stream_made_anew_is_read_from_where_the_group_left_it() {
    run(async |corner: &Corner| {
        pass_through(corner, 0..3).await;
        publish(corner, "orders", 3..5).await;
        let backup = Backup::take(corner).await;
        remake(corner).await;
        pass_through(corner, 100..110).await;
        backup.restore(corner).await;
        consume(corner, 3..5).await;
    })
    .await;
}

#[tokio::test]
async fn a_backup_from_before_the_group_began_is_read_from_its_start() {
    run(async |corner: &Corner| {
        publish(corner, "orders", 0..3).await;
        let backup = Backup::take(corner).await;
        remake(corner).await;
        pass_through(corner, 100..110).await;
        backup.restore(corner).await;
        consume(corner, 0..3).await;
    })
    .await;
}

#[tokio::test]
async fn deleting_or_purging_the_message_at_the_position_repeats_and_skips_nothing() {
    run(async |corner: &Corner| {
        let stream = corner.jetstream.get_stream(corner.stream_name("orders")).await.unwrap();
        pass_through(corner, 0..5).await;
        stream.delete_message(5).await.unwrap();
        pass_through(corner, 5..8).await;
        let backup = Backup::take(corner).await;
        stream.purge().await.unwrap();
        pass_through(corner, 8..12).await;

        // After a restore, the new message at the position is deleted too.
        backup.restore(corner).await;
        publish(corner, "orders", 100..106).await;
        stream.delete_message(12).await.unwrap();
        consume(corner, [100, 101, 102, 104, 105]).await;
    })
    .await;
}

#[tokio::test]
async fn changing_a_streams_max_age_between_restarts_keeps_the_position() {
    let mut server = Server::with_jetstream("").await;
    let pass_on = async |server: &Server, number| {
        let nats = server.provisioning("");
        deliver(&nats, &message("orders", number)).await;
        let mut subscriber = nats.subscribe("billing", "orders").unwrap();
        finish(&mut subscriber, [number]).await;
        subscriber.close().await;
    };
    pass_on(&server, 0).await;
    server.restart().await;
    let admin = server.admin("").await;
    let config = admin.get_stream("ORDERS").await.unwrap().cached_info().config.clone();
    admin.update_stream(Config { max_age: Duration::from_secs(3_600), ..config }).await.unwrap();
    server.restart().await;
    pass_on(&server, 1).await;
}

#[tokio::test]
async fn a_live_member_puts_back_a_record_that_was_restored_or_deleted() {
    run(async |corner: &Corner| {
        pass_through(corner, 0..2).await;
        let earlier = record(corner).await;
        let mut member = join(corner, "orders");
        finish_and_save(corner, &mut member, 2..4).await;
        for (replacement, numbers) in [(earlier, 4..6), (Bytes::new(), 6..8)] {
            put_record(corner, replacement).await;
            finish_and_save(corner, &mut member, numbers).await;
        }
        member.close().await;
    })
    .await;
}

#[tokio::test]
async fn a_standby_goes_on_from_the_last_record_it_saw_if_that_is_lost() {
    run(async |corner: &Corner| {
        pass_through(corner, 0..3).await;
        let mut taken: Value = serde_json::from_slice(&record(corner).await).unwrap();
        taken["reader"] = "another".into();
        put_record(corner, taken.to_string()).await;
        let client = corner.jetstream.client();
        let reads = client.subscribe("$JS.API.STREAM.MSG.GET.KV_outbox_groups").await.unwrap();
        let groups = corner.jetstream.get_stream("KV_outbox_groups").await.unwrap();
        publish(corner, "orders", [3]).await;

        let lose_record = async {
            let ours = |read: &async_nats::Message| {
                ready(String::from_utf8_lossy(&read.payload).contains(&key(corner)))
            };
            // By its second read, it has had the answer to its first.
            within_a_minute("the standby to look", reads.filter(ours).take(2).count()).await;
            groups.purge().filter(key(corner)).await.unwrap();
        };
        tokio::join!(consume(corner, [3]), lose_record);
    })
    .await;
}

#[tokio::test]
async fn a_damaged_record_is_named_and_not_taken_for_a_new_group() {
    run(async |corner: &Corner| {
        pass_through(corner, 0..1).await;
        put_record(corner, "{").await;
        let mut member = join(corner, "orders");
        within_a_minute("the record to be named", async {
            while !member.receive().await.unwrap_err().to_string().contains("nats kv del") {}
        })
        .await;
    })
    .await;
}

#[tokio::test]
async fn members_of_the_first_release_and_of_this_one_read_each_others_records() {
    run(async |corner: &Corner| {
        pass_through(corner, 0..1).await;
        publish(corner, "orders", 1..5).await;
        let name = corner.stream_name("orders");
        let stream = corner.jetstream.get_stream(&name).await.unwrap();
        let time = async |sequence| {
            stream.get_raw_message(sequence).await.unwrap().time.unix_timestamp_nanos()
        };
        let finished = format!(r#"{{"sequence":3,"time":{}}}"#, time(3).await);
        put_record(corner, format!(r#"{{"finished":{finished},"reader":null,"stream":"{name}"}}"#))
            .await;

        let mut member = join(corner, "orders");
        finish(&mut member, [3]).await;
        let _unfinished = next(&mut member).await;
        let ours = saved(corner, 4).await;
        assert!(ours.reader.is_some());
        assert_eq!((ours.stream, ours.finished.time), (name, time(4).await));
        member.close().await;
    })
    .await;
}
