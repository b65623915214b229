//! Real Debezium and an adopted table's relay send the same rows to the same Kafka topics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use outbox_bench::{Lab, Options, Routers};
use outbox_broker_kafka::Kafka;
use outbox_relay::{Debezium, Relay, Wire};
use outbox_sql::{Adopt, Job, OldOutbox, Outbox};
use outbox_store_sqlx::AnyPool;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use sqlx::AssertSqlSafe;
use tokio::time::{sleep, timeout};

const PARTITIONS: i32 = 5;

/// A table's key and payload columns, and its connector's properties.
struct Setup {
    key: &'static str,
    payload: &'static str,
    properties: &'static [&'static str],
}

const JSON_KEY: &str = "key.converter=org.apache.kafka.connect.json.JsonConverter";
const JSON_VALUE: &str = "value.converter=org.apache.kafka.connect.json.JsonConverter";
const BINARY_VALUE: &str = "value.converter=io.debezium.converters.BinaryDataConverter";
const NO_KEY_SCHEMA: &str = "key.converter.schemas.enable=false";
const NO_VALUE_SCHEMA: &str = "value.converter.schemas.enable=false";
const EXPAND: &str = "transforms.outbox.table.expand.json.payload=true";
const TOMBSTONES: &str = "transforms.outbox.route.tombstone.on.empty.payload=true";
const TYPE_HEADER: &str =
    "transforms.outbox.table.fields.additional.placement=type:header:eventType";

const SETUPS: [Setup; 7] = [
    Setup { key: "varchar(255) not null", payload: "jsonb", properties: &[TYPE_HEADER] },
    Setup { key: "varchar(255) not null", payload: "jsonb", properties: &[JSON_KEY, JSON_VALUE] },
    Setup {
        key: "varchar(255)",
        payload: "text",
        properties: &[JSON_KEY, NO_KEY_SCHEMA, JSON_VALUE, NO_VALUE_SCHEMA, TOMBSTONES],
    },
    Setup {
        key: "uuid",
        payload: "json",
        properties: &[JSON_KEY, JSON_VALUE, NO_VALUE_SCHEMA, EXPAND],
    },
    Setup { key: "bigint not null", payload: "text", properties: &[JSON_KEY, JSON_VALUE, EXPAND] },
    Setup { key: "int not null", payload: "bytea", properties: &[BINARY_VALUE] },
    Setup { key: "text not null", payload: "bytea", properties: &[JSON_VALUE] },
];

const KEYS: [&str; 6] = ["1", "order-42", "é \"q\" \\ /", "😀", "a\tb\u{1f}\u{7f}", " 7 "];
const DOCUMENTS: [&str; 9] = [
    r#"{"b": 1, "a": {"z": true, "y": "é😀\n\u001f/"}, "big": 9007199254740993}"#,
    r#"{"none": null, "empty": [], "object": {}, "list": [1, null, 3], "deep": [[1], [2]]}"#,
    r#"{"n": [1.50, 0.001, 0.0001, 1e7, 12345678.9, 1E2, -0.0, 0.1234567890123456789]}"#,
    r#"{"lines": [{"sku": "a", "tags": ["x"]}, {"sku": "b", "tags": ["y"]}], "a": 1, "a": 2}"#,
    r#"{"lines": [{"sku": "a", "note": "n"}, {"sku": "b", "note": null}]}"#,
    r#"{"mixed": [1, "two"]}"#,
    r#"{"mixed": [1, 2.5]}"#,
    r#""just a string""#,
    "{}",
];

impl Setup {
    fn key(&self, row: usize) -> String {
        match self.key.split(' ').next() {
            Some("uuid") => format!("00000000-0000-4000-8000-{:012x}", row % 6),
            Some("int" | "bigint") => (row % 6).to_string(),
            _ => KEYS[row % 6].into(),
        }
    }

    fn payloads(&self) -> Vec<Option<&'static str>> {
        let own: &[&str] = match self.payload {
            "bytea" => return vec![Some(r"\x00ff80"), Some(r"\x"), Some("text"), None],
            "text" => &["not JSON", "", " ", r#" {"a": 1}"#],
            _ => &[],
        };
        DOCUMENTS.iter().chain(own).copied().map(Some).chain([None]).collect()
    }

    fn wire(&self) -> Result<Wire> {
        let mut wire = Debezium::default().set("key.column", self.key)?;
        wire = wire.set("payload.column", self.payload)?;
        for (key, value) in self.properties.iter().filter_map(|line| line.split_once('=')) {
            wire = wire.set(key, value)?;
        }
        Ok(Wire::Debezium(wire))
    }

    /// The router's field names and route are its defaults, which the benchmark's are not.
    fn connector(&self, table: &str) -> String {
        format!(
            "name={table}\ntopic.prefix={table}\ntable.include.list=public.{table}\n\
             max.batch.size=64\nmax.queue.size=256\n\
             transforms=router\ntransforms.router.type=io.debezium.transforms.outbox.EventRouter\n{}",
            self.properties.join("\n").replace("transforms.outbox.", "transforms.router.")
        )
    }
}

/// Each record's key, headers and body, in order, by topic and partition.
type Records = BTreeMap<(String, i32), Vec<String>>;

async fn receive(
    consumer: &StreamConsumer,
    count: usize,
    routers: &mut Routers,
) -> Result<Records> {
    let (mut records, mut seen, started) = (Records::new(), 0, Instant::now());
    while seen < count {
        routers.check_alive()?;
        ensure!(started.elapsed().as_secs() < 90, "only {seen} of {count} records came");
        let Ok(record) = timeout(Duration::from_secs(1), consumer.recv()).await else { continue };
        let record = record?;
        let show = |bytes: Option<&[u8]>| {
            bytes.map_or("(null)".into(), |bytes| bytes.escape_ascii().to_string())
        };
        let headers = record.headers().context("no headers")?.iter();
        let headers: String = headers.map(|h| format!("{}={} ", h.key, show(h.value))).collect();
        let line = format!("{headers}key={} body={}", show(record.key()), show(record.payload()));
        records.entry((record.topic().into(), record.partition())).or_default().push(line);
        seen += 1;
    }
    Ok(records)
}

async fn compare(
    lab: &Lab,
    kafka: &str,
    client: &ClientConfig,
    tables: &[String],
) -> Result<[Records; 2]> {
    let setups = || SETUPS.iter().zip(tables);
    let schema = setups().map(|(Setup { key, payload, .. }, table)| {
        format!(
            "CREATE TABLE {table} (id uuid PRIMARY KEY, aggregatetype varchar(255) NOT NULL, \
             aggregateid {key}, type varchar(255) NOT NULL, payload {payload});"
        )
    });
    let schema = format!(
        "{} CREATE PUBLICATION debezium FOR TABLE {}",
        String::from_iter(schema),
        tables.join(",")
    );
    let connectors: Vec<_> = setups().map(|(setup, table)| setup.connector(table)).collect();
    let mut routers = Routers::start(lab, &schema, &connectors).await?;
    let pool = sqlx::PgPool::connect(&routers.database()).await?;
    let ours = AnyPool::open(&routers.database())?;

    let (mut stores, mut rows, mut partitions) = (Vec::new(), 0, TopicPartitionList::new());
    for (setup, table) in setups() {
        let store = Outbox::in_table(&format!("new_{table}"))?.store(ours.clone());
        store.migrate().await?;
        store.adoption(&Adopt::new(OldOutbox::Debezium, table)).await?.run(sleep).await?;
        stores.push(store);
        let key_type = setup.key.trim_end_matches(" not null");
        let insert = format!(
            "INSERT INTO {table} VALUES (gen_random_uuid(), '{table}', $1::{key_type}, 'Changed', $2::{})",
            setup.payload
        );
        for (row, payload) in setup.payloads().into_iter().enumerate() {
            let mut tx = pool.begin().await?;
            let insert = sqlx::query(AssertSqlSafe(insert.clone()));
            insert.bind(setup.key(row)).bind(payload).execute(&mut *tx).await?;
            sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}"))).execute(&mut *tx).await?;
            tx.commit().await?;
            rows += 1;
        }
        for partition in 0..PARTITIONS {
            partitions.add_partition_offset(&topic(table), partition, Offset::Beginning)?;
        }
    }
    let consumer: StreamConsumer =
        client.clone().set("group.id", &tables[0]).set("enable.auto.commit", "false").create()?;
    consumer.assign(&partitions)?;
    let theirs = receive(&consumer, rows, &mut routers).await?;

    // One event at a time, so that even different aggregates keep their order in a partition.
    let config = outbox_relay::Config { window_rows: 1, ..Default::default() };
    let mut relays = Vec::new();
    for (setup, store) in SETUPS.iter().zip(stores) {
        let relay = Relay::builder(store, Kafka::from_url(kafka)?).config(config.clone());
        relays.push(relay.wire(setup.wire()?).start().await?);
    }
    let ours = receive(&consumer, rows, &mut routers).await?;
    for relay in relays {
        relay.shutdown(Duration::from_secs(60)).await?;
    }
    Ok([theirs, ours])
}

fn topic(table: &str) -> String {
    format!("outbox.event.{table}")
}

#[tokio::test(flavor = "multi_thread")]
async fn real_debezium_and_our_wire_send_the_same_topic_partition_key_headers_and_body() {
    let kafka =
        std::env::var("TEST_KAFKA_URL").expect("TEST_KAFKA_URL is not set; run scripts/test");
    let mut client = ClientConfig::new();
    client.set("bootstrap.servers", kafka.trim_start_matches("kafka://"));
    let (run, options) = (fastrand::u64(..), AdminOptions::new());
    let tables = Vec::from_iter((0..SETUPS.len()).map(|setup| format!("wire{run:x}_{setup}")));
    let topics = Vec::from_iter(tables.iter().map(|table| topic(table)));
    let topics = Vec::from_iter(topics.iter().map(String::as_str));
    let new = Vec::from_iter(
        topics.iter().map(|name| NewTopic::new(name, PARTITIONS, TopicReplication::Fixed(1))),
    );
    let admin: AdminClient<DefaultClientContext> = client.create().unwrap();
    assert!(admin.create_topics(&new, &options).await.unwrap().iter().all(Result::is_ok));

    let lab = Lab::new(Options::parse_from(["outbox-bench"]));
    let compared = lab.scope(compare(&lab, &kafka, &client, &tables)).await;
    admin.delete_topics(&topics, &options).await.unwrap();

    let lines = |records: Records| {
        let placed = records.into_iter().flat_map(|((topic, partition), lines)| {
            lines.into_iter().map(move |line| format!("{topic} {partition} {line}"))
        });
        Vec::from_iter(placed)
    };
    let [theirs, ours] = compared.unwrap().map(lines);
    let only = |these: &[String], those: &[String]| {
        these.iter().filter(|line| !those.contains(line)).cloned().collect::<Vec<_>>().join("\n")
    };
    assert!(
        theirs == ours,
        "only theirs:\n{}\nonly ours:\n{}",
        only(&theirs, &ours),
        only(&ours, &theirs)
    );
}
