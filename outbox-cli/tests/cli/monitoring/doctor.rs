use std::process::Stdio;

use outbox_broker_kafka::ClientConfig;
use outbox_broker_nats::async_nats::{self, jetstream};
use outbox_sql::driver::IntoPool;
use outbox_testkit::Outage;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use serde_json::Value;

use super::write_doomed;
use crate::support::{
    BROKERS, DATABASES, Database, Engine, Invocation, Kind, Topic, behind_proxy, event, eventually,
};

struct Report(Vec<Value>);

impl Report {
    /// Runs the doctor, and requires that its exit code and its fixes agree with its findings.
    async fn of(doctor: Invocation) -> Self {
        let finished = doctor.args(["--json"]).run().await;
        let report: Value = serde_json::from_str(&finished.stdout).expect(&finished.stderr);
        let findings = report["findings"].as_array().unwrap().clone();
        let healthy = findings.iter().all(|it| it["severity"] != "problem");
        assert!(findings.iter().all(|it| it["fix"].is_null() == (it["severity"] == "ok")));
        assert_eq!(report["healthy"], healthy);
        finished.exited(if healthy { 0 } else { 3 });
        Self(findings)
    }

    async fn on(database: &Database) -> Self {
        Self::of(database.command(&["doctor"])).await
    }

    /// Requires such a finding, and returns its fix.
    #[track_caller]
    fn finds(&self, severity: &str, seen: &str) -> &str {
        let is_it =
            |it: &&Value| it["severity"] == severity && it["seen"].as_str().unwrap().contains(seen);
        let found = self.0.iter().find(is_it);
        let found = found.unwrap_or_else(|| panic!("no {severity} {seen:?} in {:#?}", self.0));
        found["fix"].as_str().unwrap_or_default()
    }

    #[track_caller]
    fn has_no_problem(&self) {
        assert!(self.0.iter().all(|it| it["severity"] != "problem"), "{:#?}", self.0);
    }
}

async fn with_broker(database: &Database, topic: &Topic) -> Report {
    let template = format!("{}.{{aggregate_type}}", topic.name);
    let doctor = database.command(&["doctor", "--broker", &topic.url, "--destination", &template]);
    let exchange = ["--broker-option".into(), format!("exchange={}", topic.name)];
    Report::of(doctor.args(exchange.iter().filter(|_| topic.kind == Kind::Amqp))).await
}

#[tokio::test]
async fn a_sound_outbox_has_no_problem_and_is_left_as_it_was() {
    for engine in [Engine::Postgres, Engine::PgBouncer, Engine::MySql, Engine::Sqlite] {
        let database = Database::migrated(engine).await;
        database.enqueue([event("a", 1)]).await;
        let report = Report::on(&database).await;
        report.has_no_problem();
        report.finds("warning", "no relay is running");
        assert_eq!(database.count("pending").await, 1);
        assert_eq!(database.store().last_row_id().await.unwrap(), 1);
    }
}

#[tokio::test]
async fn missing_tables_and_indexes_are_named() {
    let database = Database::empty(Engine::Postgres).await;
    assert!(
        Report::on(&database).await.finds("problem", "has no outbox").contains("outbox migrate")
    );
    for engine in DATABASES {
        let database = Database::migrated(engine).await;
        let drop = match engine {
            Engine::MySql => "DROP INDEX held_order ON @outbox_held",
            _ => "DROP INDEX @outbox_held_order",
        };
        database.sql(&format!("{drop}; DROP TABLE @outbox_relays")).await;
        let report = Report::on(&database).await;
        report.finds("problem", "held_order");
        report.finds("problem", "outbox_relays is missing");
    }
}

#[tokio::test]
async fn a_sequence_that_fell_behind_is_mended_by_its_fix() {
    for engine in DATABASES {
        let database = Database::migrated(engine).await;
        // As if the rows had been restored, and the sequence had not.
        let restore = "INSERT INTO @outbox_scheduled (id, size_bytes, event_id, aggregate_type, \
            aggregate_id, event_type, created_at, due_at) VALUES (500, 0, 'e', 'a', 'a', 't', CURRENT_TIMESTAMP, 0)";
        database.sql(restore).await;
        database.sql(Report::on(&database).await.finds("problem", "has id 500")).await;
        Report::on(&database).await.finds("ok", "ids rise");
    }
}

#[tokio::test]
async fn weakened_tables_and_sequences_are_mended_by_their_fixes() {
    for (engine, harm, seen) in [
        (Engine::Postgres, "ALTER SEQUENCE @outbox_id_seq CACHE 20", "caches ids"),
        (Engine::Postgres, "ALTER TABLE @outbox_held SET UNLOGGED", "is unlogged"),
        (Engine::MySql, "ALTER TABLE @outbox ENGINE=MyISAM", "engine MyISAM"),
        (Engine::MySql, "ALTER TABLE @outbox_held CONVERT TO CHARACTER SET latin1", "as latin1"),
    ] {
        let database = Database::migrated(engine).await;
        database.sql(harm).await;
        database.sql(Report::on(&database).await.finds("problem", seen)).await;
        assert!(!Value::from(Report::on(&database).await.0).to_string().contains(seen));
    }
}

#[tokio::test]
async fn commits_that_a_crash_would_undo_are_found() {
    let database = Database::migrated(Engine::Postgres).await;
    let url = format!("{}?options=-c%20synchronous_commit%3Doff", database.url);
    let report = Report::of(database.command(&["doctor"]).env("OUTBOX_DATABASE", &url)).await;
    report.finds("problem", "synchronous_commit is off");

    let database = Database::migrated(Engine::Sqlite).await;
    database.sql("PRAGMA journal_mode = DELETE").await;
    assert!(Report::on(&database).await.finds("warning", "journal_mode is delete").contains("WAL"));
}

#[tokio::test]
async fn a_standby_that_commits_do_not_wait_for_is_a_warning() {
    let database = Database::migrated(Engine::Postgres).await;
    let mut standby = tokio::process::Command::new("psql");
    standby.arg(format!("{}?replication=true", database.url));
    let _standby = standby.stdin(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let senders =
        "SELECT 1 FROM pg_stat_activity WHERE backend_type = 'walsender' AND datid IS NULL";
    eventually("it has connected", async || !database.sql(senders).await.is_empty()).await;
    Report::on(&database).await.finds("warning", "commits wait for no standby");
}

#[tokio::test]
async fn history_that_would_not_replicate_well_is_a_warning() {
    let database = Database::migrated(Engine::Postgres).await;
    let name = &database.schema;
    let harm = format!(
        "ALTER TABLE @outbox_history_3 REPLICA IDENTITY FULL; CREATE PUBLICATION {name} \
         FOR TABLE @outbox_history WITH (publish_via_partition_root)"
    );
    assert!(Report::on(&database).await.0.iter().all(|it| it["check"] != "replication"));
    database.sql(&harm).await;
    let report = Report::on(&database).await;
    database.sql(&format!("DROP PUBLICATION {name}")).await;
    report.finds("warning", "outbox_history_3 has no key");
    report.finds("warning", &format!("the publication {name} does not"));
}

#[tokio::test]
async fn a_role_without_grants_is_told_exactly_those_that_it_needs() {
    let database = Database::migrated(Engine::Postgres).await;
    let role = &database.schema;
    let create = format!(
        "CREATE ROLE {role} LOGIN PASSWORD 'secret'; GRANT USAGE ON SCHEMA {role} TO {role}; \
         ALTER ROLE {role} SET synchronous_commit = off"
    );
    database.sql(&create).await;
    let mut url = url::Url::parse(&database.url).unwrap();
    url.set_username(role).and_then(|()| url.set_password(Some("secret"))).unwrap();
    let as_role = || Report::of(database.command(&["doctor"]).env("OUTBOX_DATABASE", url.as_str()));

    let (denied, as_owner) = (as_role().await, Report::on(&database).await);
    database.sql(denied.finds("problem", "lacks a right")).await;
    let granted = as_role().await;
    database.sql(&format!("REVOKE TRUNCATE ON @outbox_history_3 FROM {role}")).await;
    let cannot_clean = as_role().await;
    database.sql(&format!("DROP OWNED BY {role}; DROP ROLE {role}")).await;
    cannot_clean.finds("problem", "no TRUNCATE on");
    as_owner.finds("warning", &format!("{role} has synchronous_commit off"));
    granted.finds("ok", "can do all that a relay does");
    granted.finds("warning", "cannot see other roles' transactions");
}

#[tokio::test]
async fn an_old_transaction_is_named_without_its_statement() {
    for (engine, who, asks) in [
        (Engine::Postgres, "session", "SELECT pg_backend_pid()"),
        (Engine::MySql, "connection", "SELECT CONNECTION_ID()"),
    ] {
        let database = Database::migrated(engine).await;
        let mut writer = database.pool.clone().into_pool().connect().await.unwrap();
        let write = "INSERT INTO @outbox (aggregate_id, event_type) VALUES ('secret', 'b')";
        let rows =
            writer.batch(&[asks.into(), "BEGIN".into(), database.expand(write)]).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(2100)).await;
        let report = Report::of(database.command(&["doctor", "--transaction-age", "2s"])).await;
        writer.script("ROLLBACK").await.unwrap();
        report.finds("warning", &format!("{who} {} ", rows[0][0].int(0).unwrap()));
        assert!(!Value::from(report.0).to_string().contains("secret"));
    }
}

#[tokio::test]
async fn history_that_outlasts_markers_and_dead_events_are_problems() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.command(&["configure", "--retention", "45d"]).succeeds().await;
    Report::on(&database).await.finds("problem", "markers last 30 days, and history up to 45");
    Report::of(database.command(&["doctor", "--marker-retention", "60d"])).await.has_no_problem();

    write_doomed(&database, "doomed", "a").await;
    database.command(&["relay", "--broker", "stdout:", "--drain"]).run().await.exited(3);
    Report::on(&database).await.finds("problem", "dead events");
}

#[tokio::test]
async fn a_missing_destination_is_found_and_not_created() {
    for kind in BROKERS {
        let (database, topic) = (Database::migrated(Engine::Sqlite).await, Topic::open(kind).await);
        database.enqueue([event("a", 1)]).await;
        let missing = Topic::missing(kind);
        for _ in 0..2 {
            let report = with_broker(&database, &missing).await;
            assert!(report.finds("problem", &missing.name).contains("--provision"));
        }
        topic.relay(&database).args(["--drain"]).succeeds().await;
        let report = with_broker(&database, &topic).await;
        report.has_no_problem();
        match kind {
            Kind::Kafka => report.finds("warning", "has one replica"),
            Kind::Nats => report.finds("warning", "num_replicas=1"),
            Kind::Amqp => report.finds("ok", "exists"),
        };
    }
}

#[tokio::test]
async fn destinations_that_would_lose_acknowledged_events_are_found() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.enqueue([event("a", 1)]).await;

    let topic = Topic::missing(Kind::Nats);
    let stream = jetstream::stream::Config {
        name: topic.name.to_uppercase(),
        subjects: vec![topic.destination()],
        storage: jetstream::stream::StorageType::Memory,
        max_messages: 10,
        ..Default::default()
    };
    let client = async_nats::connect(&topic.url).await.unwrap();
    jetstream::new(client).create_stream(stream).await.unwrap();
    let report = with_broker(&database, &topic).await;
    report.finds("problem", "kept in memory");
    report.finds("warning", "drops its oldest events");
    report.finds("warning", "keeps messages with no limit on their age");

    let topic = Topic::missing(Kind::Kafka);
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", topic.url.trim_start_matches("kafka://"));
    let (admin, name): (AdminClient<DefaultClientContext>, _) =
        (config.create().unwrap(), topic.destination());
    let new = NewTopic::new(&name, 1, TopicReplication::Fixed(1))
        .set("unclean.leader.election.enable", "true")
        .set("cleanup.policy", "compact,delete")
        .set("retention.ms", "2678400000");
    admin.create_topics([&new], &AdminOptions::new()).await.unwrap()[0].as_ref().unwrap();
    let report = with_broker(&database, &topic).await;
    report.finds("problem", "become its leader");
    report.finds("warning", "is compacted");
    report.finds("warning", "and markers last 30days");
}

#[tokio::test]
async fn a_broker_that_is_down_is_a_problem_and_escapes_stay_text() {
    let database = Database::migrated(Engine::Sqlite).await;
    database.enqueue([event("a", 1)]).await;
    let relay = Topic::missing(Kind::Nats);
    relay.bare_relay(&database).args(["--drain"]).run().await.exited(3);
    database.sql("UPDATE @outbox_held SET last_error = 'gone\u{1b}[2J'").await;
    let (proxy, url) = behind_proxy(&relay.url).await;
    proxy.interrupt(Outage::Cut);
    let text = database.command(&["doctor", "--broker", &url]).run().await.exited(3).stdout;
    assert!(text.contains("problem  broker: ") && text.contains("events wait for"), "{text}");
    assert!(text.contains("gone") && !text.contains('\u{1b}'), "{text}");
}
