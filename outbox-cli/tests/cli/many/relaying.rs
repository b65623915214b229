use futures_util::future::join_all;
use outbox_sql::driver::IntoPool;
use outbox_testkit::Outage;
use url::Url;

use super::{SERVERS, Tenants, has_an_owner, name_of, relays_of};
use crate::monitoring::web::Served;
use crate::monitoring::{reads, value, write_doomed};
use crate::support::{Database, Engine, Kind, Topic, behind_proxy, event, eventually};

fn series(name: &str, tenant: &Database) -> String {
    format!("outbox_{name}{{outbox=\"{}\"}}", name_of(tenant))
}

#[tokio::test]
async fn each_tenant_gets_its_own_destination_metrics_and_logs_and_a_new_one_needs_no_restart() {
    let check = async |engine| {
        let tenants = Tenants::on(engine);
        let (first, stranger) = (tenants.add("a").await, Database::migrated(engine).await);
        first.enqueue([event("a", 1)]).await;
        stranger.enqueue([event("stranger", 1)]).await;
        let relay = tenants.relay().args(["--destination", "shop.{schema}.{aggregate_type}"]);
        let relay = Served::start(relay).await;
        first.reaches(1, "published").await;

        let second = tenants.add("b").await;
        write_doomed(&second, "doomed", "stuck").await;
        second.enqueue([event("b", 1), event("b", 2)]).await;
        reads(&relay, &series("published_total", &first), 1.0).await;
        reads(&relay, &series("published_total", &second), 2.0).await;
        let dead =
            format!("outbox_backlog_events{{outbox=\"{}\",state=\"dead\"}}", name_of(&second));
        reads(&relay, &dead, 1.0).await;

        // An idle outbox has a heartbeat but no lease, and no alert is to fire for that.
        for tenant in [&first, &second] {
            eventually("its lane is free", async || !has_an_owner(tenant).await).await;
            assert_eq!(relays_of(tenant).await, 1);
            reads(&relay, &series("lanes_unowned", tenant), 0.0).await;
        }
        assert_eq!(relay.get("/readyz").await.status(), 200);
        let gone = series("published_total", &first);
        let first_destination = format!("shop.{}.order", first.schema);
        drop(first);
        eventually("its metrics go", async || value(&relay, &gone).await.is_none()).await;

        let ended = relay.process.stop("TERM").await.exited(0);
        let line_of = |id: &str| ended.stdout.lines().find(|line| line.contains(id)).unwrap();
        assert!(line_of("a-1").contains(&first_destination), "{}", ended.stdout);
        assert!(line_of("b-2").contains(&format!("shop.{}.order", second.schema)));
        let death = ended.stderr.lines().find(|line| line.contains("an event is dead")).unwrap();
        assert!(death.contains(&name_of(&second)), "{death}");
        assert_eq!(relays_of(&second).await, 0, "a relay that stops withdraws its heartbeats");
        assert_eq!(stranger.count("pending").await, 1);
    };
    join_all([Engine::Postgres, Engine::PgBouncer, Engine::MySql].map(check)).await;
}

#[tokio::test]
async fn an_outbox_with_no_relay_gets_one_for_a_schedule_a_retry_and_a_resume() {
    let check = async |engine| {
        let tenants = Tenants::on(engine);
        let (scheduled, dead, paused) =
            (tenants.add("a").await, tenants.add("b").await, tenants.add("c").await);
        let later = "INSERT INTO @outbox (aggregate_id, event_type, deliver_at) \
                     VALUES ('later', 'reminder', '2037-01-01 00:00:00')";
        scheduled.sql(later).await;
        write_doomed(&dead, "doomed", "stuck").await;
        dead.enqueue([event("stuck", 1)]).await;
        paused.store().set_paused(true).await.unwrap();
        paused.enqueue([event("a", 1)]).await;
        let _relay = tenants.relay().start();
        dead.reaches(1, "dead").await;
        eventually("it is put aside", async || {
            scheduled.sql("SELECT 1 FROM @outbox_scheduled").await.len() == 1
        })
        .await;
        for tenant in [&scheduled, &dead, &paused] {
            eventually("its lane is free", async || !has_an_owner(tenant).await).await;
        }
        assert_eq!(paused.count("pending").await, 1);

        scheduled.sql("UPDATE @outbox_scheduled SET due_at = 0, deliver_at = created_at").await;
        dead.sql("UPDATE @outbox_held SET headers = NULL").await;
        dead.store().retry("doomed").await.unwrap();
        paused.store().set_paused(false).await.unwrap();
        for (tenant, events) in [(&scheduled, 1), (&dead, 2), (&paused, 1)] {
            tenant.reaches(events, "published").await;
        }
    };
    join_all(SERVERS.map(check)).await;
}

#[tokio::test]
async fn a_commit_far_below_the_newest_id_is_delivered_from_an_idle_outbox() {
    let check = async |engine| {
        let tenants = Tenants::on(engine);
        let tenant = tenants.add("a").await;
        let mut writer = tenant.pool.clone().into_pool().connect().await.unwrap();
        let insert =
            "BEGIN; INSERT INTO @outbox (aggregate_id, event_type) VALUES ('slow', 'paid')";
        writer.script(&tenant.expand(insert)).await.unwrap();
        tenant.enqueue((0..500).map(|version| event("a", version))).await;
        let _relay = tenants.relay().start();
        tenant.reaches(500, "published").await;
        eventually("its lane is free", async || !has_an_owner(&tenant).await).await;
        writer.script("COMMIT").await.unwrap();
        tenant.reaches(501, "published").await;
    };
    join_all(SERVERS.map(check)).await;
}

#[tokio::test]
async fn a_tenant_that_is_broken_locked_or_oddly_named_holds_up_no_other_and_recovers() {
    let check = async |engine| {
        let tenants = Tenants::on(engine);
        let (broken, locked, sound) =
            (tenants.add("a").await, tenants.add("b").await, tenants.add("c").await);
        let (quote, kind) =
            if engine == Engine::MySql { ('`', "DATABASE") } else { ('"', "SCHEMA") };
        let odd = format!("{quote}{}_it's; \\ {{odd}}{quote}", tenants.prefix);
        sound.sql(&format!("CREATE {kind} {odd}; CREATE TABLE {odd}.outbox (id int)")).await;
        broken.enqueue([event("a", 1)]).await;
        locked.enqueue([event("b", 1)]).await;
        let rename = |from, to| match engine {
            Engine::MySql => format!("RENAME TABLE @outbox{from} TO @outbox{to}"),
            _ => format!("ALTER TABLE @outbox{from} RENAME TO outbox{to}"),
        };
        broken.sql(&rename("", "_away")).await;
        let mut locker = locked.pool.clone().into_pool().connect().await.unwrap();
        let lock = match engine {
            Engine::MySql => "LOCK TABLES @outbox WRITE",
            _ => "BEGIN; LOCK TABLE @outbox",
        };
        locker.script(&locked.expand(lock)).await.unwrap();

        let relay = Served::start(tenants.relay()).await;
        for version in 1..=3 {
            sound.enqueue([event("c", version)]).await;
            sound.reaches(version as usize, "published").await;
        }
        for (tenant, up) in [(&broken, 0.0), (&locked, 0.0), (&sound, 1.0)] {
            reads(&relay, &series("backlog_up", tenant), up).await;
        }
        let odd_name = format!("{}_it%27s%3B%20%5C%20%7Bodd%7D.outbox", tenants.prefix);
        reads(&relay, &format!("outbox_backlog_up{{outbox=\"{odd_name}\"}}"), 0.0).await;
        let log = relay.process.stderr();
        sound.sql(&format!("DROP TABLE {odd}.outbox; DROP {kind} {odd}")).await;
        for name in [name_of(&broken), name_of(&locked), odd_name] {
            let says_so = |line: &str| line.contains(&name) && line.contains("cannot use this");
            assert!(log.lines().any(says_so), "{name}: {log}");
        }

        drop(locker);
        broken.sql(&rename("_away", "")).await;
        broken.reaches(1, "published").await;
        locked.reaches(1, "published").await;
    };
    join_all(SERVERS.map(check)).await;
}

#[tokio::test]
async fn held_events_go_in_order_once_their_destination_exists() {
    let (tenants, mut topic) = (Tenants::on(Engine::Postgres), Topic::missing(Kind::Amqp));
    let tenant = tenants.add("a").await;
    tenant.enqueue((0..200).map(|version| event("a", version))).await;
    let _relay = topic.relay(&tenant).env("OUTBOX_TABLE", &tenants.pattern()).start();
    tenant.reaches(199, "waiting").await;
    topic.listen().await;
    topic.receives(200).await;
    assert_eq!(topic.ids(), Vec::from_iter((0..200).map(|version| format!("a-{version}"))));
}

#[tokio::test]
async fn more_busy_tenants_than_connections_share_sixteen() {
    let tenants = Tenants::on(Engine::Postgres);
    let all = tenants.add_several(20).await;
    let backlog = "INSERT INTO @outbox (aggregate_id, event_type) \
                   SELECT n % 20, 'paid' FROM generate_series(1, 200) n";
    for tenant in &all {
        all[0].sql(&tenant.expand(backlog)).await;
    }
    let relay = tenants.relay().env("PGAPPNAME", &tenants.prefix).start();
    for tenant in &all {
        tenant.reaches(200, "published").await;
    }
    // A pool keeps each connection that it has once needed.
    let sessions = format!("pg_stat_activity WHERE application_name = '{}'", tenants.prefix);
    let sessions = all[0].sql(&format!("SELECT 1 FROM {sessions}")).await.len();
    assert!((2..=16).contains(&sessions), "{sessions}: {}", relay.stderr());
}

#[tokio::test]
async fn a_relay_is_not_ready_while_no_outbox_is_usable() {
    let tenants = Tenants::on(Engine::Postgres);
    let old = tenants.add("a").await;
    old.sql("DELETE FROM @outbox_migrations WHERE version > 1").await;
    let relay = Served::start(tenants.relay()).await;
    relay.process.logs("run `outbox migrate`").await;
    reads(&relay, "outbox_database_up", 1.0).await;
    reads(&relay, "outbox_broker_up", 1.0).await;
    assert_eq!(relay.get("/readyz").await.status(), 503);
    assert!(old.sql("SELECT 1 FROM @outbox_relays").await.is_empty());
    let _new = tenants.add("b").await;
    eventually("it is ready", async || relay.get("/readyz").await.status() == 200).await;
}

#[tokio::test]
async fn an_idle_outbox_loses_its_expired_history() {
    let tenants = Tenants::on(Engine::Postgres);
    let tenant = tenants.add("a").await;
    tenant.enqueue([event("a", 1), event("a", 2)]).await;
    tenants.relay().args(["--drain"]).succeeds().await;
    tenant.sql("UPDATE @outbox_history SET settled_at = now() - interval '8 days' WHERE event_id = 'a-1'").await;
    let _relay = tenants.relay().start();
    tenant.reaches(1, "published").await;
}

#[tokio::test]
async fn without_its_broker_it_reports_no_relay_and_afterwards_delivers() {
    let tenants = Tenants::on(Engine::Postgres);
    let tenant = tenants.add("a").await;
    let mut topic = Topic::open(Kind::Nats).await;
    let proxy;
    (proxy, topic.url) = behind_proxy(&topic.url).await;
    let relay = topic.relay(&tenant).env("OUTBOX_TABLE", &tenants.pattern());
    let _relay = relay.args(["--lease", "1s"]).start();
    eventually("it reports in", async || relays_of(&tenant).await == 1).await;
    proxy.interrupt(Outage::Cut);
    eventually("its heartbeat lapses", async || relays_of(&tenant).await == 0).await;
    tenant.enqueue([event("a", 1)]).await;
    proxy.resume();
    topic.receives(1).await;
}

#[tokio::test]
async fn a_drain_empties_every_outbox_and_names_one_that_is_stuck() {
    let check = async |engine| {
        let tenants = Tenants::on(engine);
        let all = [tenants.add("a").await, tenants.add("b").await, tenants.add("c").await];
        // More backlogs than there are full windows.
        for tenant in &all {
            tenant.enqueue((0..3000).map(|n| event(&format!("o{}", n % 50), n))).await;
        }
        let drain = || tenants.relay().args(["--drain", "--window", "512"]);
        assert_eq!(drain().succeeds().await.lines().count(), 9000, "none is lost or repeated");

        write_doomed(&all[1], "doomed", "stuck").await;
        let log = drain().run().await.exited(3).stderr;
        let verdict = log.lines().find(|line| line.contains("cannot be delivered")).unwrap();
        assert!(verdict.contains(&name_of(&all[1])), "{log}");
    };
    join_all(SERVERS.map(check)).await;
}

#[tokio::test]
async fn a_relay_that_may_write_to_no_outbox_any_more_says_that_it_is_locked_out() {
    let tenants = Tenants::on(Engine::Postgres);
    let (all, role) = (tenants.add_several(2).await, &tenants.prefix);
    let schemas = format!("SCHEMA {}, {}", all[0].schema, all[1].schema);
    let grant = format!(
        "GRANT USAGE ON {schemas} TO {role}; GRANT ALL ON ALL TABLES IN {schemas} TO {role}; \
         GRANT ALL ON ALL SEQUENCES IN {schemas} TO {role}"
    );
    all[0].sql(&format!("CREATE ROLE {role} LOGIN PASSWORD 'secret'; {grant}")).await;
    let mut url = Url::parse(&all[0].url).unwrap();
    url.set_username(role).and(url.set_password(Some("secret"))).unwrap();
    let relay = Served::start(tenants.relay().env("OUTBOX_DATABASE", url.as_str())).await;
    for tenant in &all {
        eventually("it reports in", async || relays_of(tenant).await == 1).await;
    }

    all[0].sql(&format!("REVOKE INSERT, DELETE ON ALL TABLES IN {schemas} FROM {role}")).await;
    all[0].enqueue([event("a", 1)]).await;
    reads(&relay, "outbox_locked_out{server=\"database\"}", 1.0).await;
    eventually("it is not ready", async || relay.get("/readyz").await.status() == 503).await;

    all[0].sql(&grant).await;
    all[0].reaches(1, "published").await;
    reads(&relay, "outbox_locked_out{server=\"database\"}", 0.0).await;
    eventually("it is ready", async || relay.get("/readyz").await.status() == 200).await;
    relay.process.stop("TERM").await.exited(0);
    all[0].sql(&format!("DROP OWNED BY {role}; DROP ROLE {role}")).await;
}

#[tokio::test]
async fn an_outbox_that_is_named_with_and_without_its_schema_is_served_once() {
    let tenants = Tenants::on(Engine::MySql);
    let tenant = tenants.add("a").await;
    let mut url = Url::parse(&tenant.url).unwrap();
    url.set_path(&tenant.schema);
    let status = ["status", "--json", "--table", "outbox", "--table", &tenants.pattern()];
    let status = tenants.command(&status).env("OUTBOX_DATABASE", url.as_str()).succeeds().await;
    let status: Vec<serde_json::Value> = serde_json::from_str(&status).unwrap();
    assert_eq!(Vec::from_iter(status.iter().map(|it| &it["outbox"])), [&name_of(&tenant)]);
}

#[tokio::test]
async fn a_relay_is_not_ready_once_the_sqlite_file_of_its_outboxes_is_gone() {
    let database = Database::migrated(Engine::Sqlite).await;
    let tables = ["--table", &name_of(&database), "--table", "second"];
    database.command(&["migrate"]).args(tables).succeeds().await;
    let relay = database.command(&["relay", "--broker", "stdout:"]).args(tables);
    let relay = Served::start(relay).await;
    eventually("it is ready", async || relay.get("/readyz").await.status() == 200).await;
    std::fs::remove_file(database.url.strip_prefix("sqlite://").unwrap()).unwrap();
    relay.process.logs("replaced or removed").await;
    // The purge may have logged that before the next survey has failed.
    eventually("it is not ready", async || relay.get("/readyz").await.status() == 503).await;
}
