use crate::support::{Database, Engine, Kind, Topic, outbox};

/// The numbers of orders, messages, repeats and invoices in the summary.
fn counted(story: &str) -> Vec<u32> {
    let summary = story.lines().find(|line| line.ends_with(" invoices.")).expect(story);
    summary.split(' ').filter_map(|word| word.parse().ok()).collect()
}

#[tokio::test]
async fn the_demo_needs_no_server_and_ignores_a_production_database_in_the_settings() {
    let story = outbox(&["demo"]).env("OUTBOX_DATABASE", "not a URL").succeeds().await;
    let [orders, sent, repeats, invoices] = counted(&story)[..] else { panic!("{story}") };
    assert_eq!((orders, invoices, sent - repeats), (4, 4, 4));
    assert!(repeats >= 3 && !story.contains("order 3  event"), "{story}");
}

#[tokio::test]
async fn the_demo_runs_on_real_servers_and_drops_its_tables() {
    for (engine, kind) in [
        (Engine::Postgres, Kind::Nats),
        (Engine::MySql, Kind::Amqp),
        (Engine::PgBouncer, Kind::Kafka),
    ] {
        let database = Database::empty(engine).await;
        let story = outbox(&["demo", "--database", &database.url, "--broker", &kind.url()])
            .succeeds()
            .await;
        let mut left = Topic::missing(kind);
        left.name =
            story.trim_end().trim_end_matches('.').rsplit(' ').next().unwrap().to_lowercase();
        assert!(left.name.starts_with("outbox_demo_"), "{story}");

        let [orders, sent, repeats, invoices] = counted(&story)[..] else { panic!("{story}") };
        assert_eq!((orders, invoices), (4, 4));
        assert!(sent >= 7 && (repeats >= 3 || kind == Kind::Nats), "{story}");
        let tables = format!(
            "SELECT 1 FROM information_schema.tables WHERE table_name LIKE '{}%'",
            left.name
        );
        assert!(database.sql(&tables).await.is_empty());
    }
}
