//! The SQL in the manual runs, on the databases that each block's first line names.

use outbox::{Dialect, Outbox};
use outbox_testkit::Rig;

use crate::database::Database;

const PAGES: [&str; 2] =
    [include_str!("../../../docs/getting-started.md"), include_str!("../../../docs/writing.md")];

fn blocks() -> impl Iterator<Item = &'static str> {
    let starts = PAGES.iter().flat_map(|page| page.split("```sql\n").skip(1));
    starts.map(|rest| rest.split("```").next().unwrap())
}

fn is_for(block: &str, name: &str) -> bool {
    let label = block.lines().next().unwrap();
    label.starts_with("-- ") && (label.contains(name) || label.contains("Any database"))
}

#[test]
fn every_block_names_a_database() {
    for block in blocks() {
        assert!(["Postgres", "MySQL", "SQLite"].iter().any(|name| is_for(block, name)), "{block}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_insert_is_delivered_or_scheduled() {
    for (dialect, name) in
        [(Dialect::Postgres, "Postgres"), (Dialect::MySql, "MySQL"), (Dialect::Sqlite, "SQLite")]
    {
        let database = Database::create(dialect).await;
        database.run("CREATE TABLE orders (id BIGINT PRIMARY KEY, paid BOOLEAN)").await;
        let store = Outbox::default().store(database.pool());
        store.migrate().await.unwrap();
        let mut rig = Rig::new(store.clone()).await.unwrap();
        for block in blocks().filter(|block| is_for(block, name)) {
            database.run(block).await;
            let due = usize::from(!block.contains("deliver_at"));
            assert_eq!(rig.drain().await.unwrap(), due, "{name}: {block}");
        }
        assert_eq!(store.status().await.unwrap().scheduled.value, 1, "{name}");
        let confirmed =
            rig.broker().messages().into_iter().find(|sent| &*sent.envelope.id == "evt_7f2c");
        assert_eq!(confirmed.unwrap().body(), br#"{"order_id":481}"#);
    }
}
