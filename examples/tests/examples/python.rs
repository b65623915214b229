//! A consumer in Python and one in Rust share their markers, by the manual's SQL.

use std::process::Stdio;

use outbox::consumer::Outcome;
use outbox::ports::Incoming;
use outbox::{Consumer, Dialect, Event, Inbox, SqlxPool};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::database::Database;

const PAGE: &str = include_str!("../../../docs/other-languages.md");
const PROGRAM: &str = include_str!("../../python/guard.py");
const CONSUMER: &str = "billing (EU)";
const SOURCE: &str = "https://shop.example/orders?v=1";

#[derive(serde::Deserialize)]
struct Paid;

impl Event for Paid {
    const TYPE: &str = "paid";
    const AGGREGATE: &str = "order";

    fn aggregate_id(&self) -> String {
        unreachable!("it is never enqueued")
    }
}

#[test]
fn the_manuals_sql_and_python_are_the_programs() {
    let blocks = Vec::from_iter(PAGE.split("```").skip(1).step_by(2));
    let sql =
        blocks.iter().filter_map(|block| Some(block.strip_prefix("sql\n")?.split_once('\n')?.1));
    let code =
        Vec::from_iter(sql.chain(blocks.iter().filter_map(|it| it.strip_prefix("python\n"))));
    assert_eq!(code.len(), 4);
    for block in code {
        assert!(PROGRAM.contains(block), "{block}");
    }
}

/// Says whether the event was new to a Rust consumer.
async fn is_new_in_rust(pool: &SqlxPool, id: &str) -> bool {
    let attributes = [("id", id), ("source", SOURCE), ("type", "paid")];
    let attributes = attributes.map(|(name, value)| (name.into(), value.into())).into();
    let message = Incoming { attributes, ..Incoming::default() };
    macro_rules! deliver {
        ($pool:expr) => {
            Consumer::new(Inbox::named(CONSUMER).store($pool.clone()))
                .on_async(async |cx, Paid| {
                    sqlx::query("UPDATE effects SET n = n + 1").execute(cx.conn()).await?;
                    Ok(())
                })
                .deliver(message)
                .await
        };
    }
    let outcome = match pool {
        SqlxPool::Postgres(pool) => deliver!(pool),
        SqlxPool::MySql(pool) => deliver!(pool),
        SqlxPool::Sqlite(pool) => deliver!(pool),
        _ => unreachable!("there is no other database"),
    };
    assert!(matches!(outcome, Ok(Outcome::Handled | Outcome::Duplicate)), "{outcome:?}");
    outcome.unwrap() == Outcome::Handled
}

#[tokio::test(flavor = "multi_thread")]
async fn python_and_rust_give_each_event_one_effect_between_them() {
    for dialect in [Dialect::Postgres, Dialect::MySql, Dialect::Sqlite] {
        let database = Database::create(dialect).await;
        database.run("CREATE TABLE effects (n BIGINT); INSERT INTO effects VALUES (0)").await;
        let pool = database.pool();
        Inbox::named(CONSUMER).migrate(pool.clone()).await.unwrap();

        let root = env!("CARGO_MANIFEST_DIR");
        let mut command = Command::new(format!("{root}/../scripts/python"));
        command.args([&format!("{root}/python/guard.py"), &database.url, CONSUMER]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut python = command.spawn().unwrap();
        let mut input = python.stdin.take().unwrap();
        let mut answers = BufReader::new(python.stdout.take().unwrap()).lines();
        let mut is_new_in_python = async |id: &str| {
            let event = serde_json::json!({ "source": SOURCE, "id": id });
            input.write_all(format!("{event}\n").as_bytes()).await.unwrap();
            answers.next_line().await.unwrap().expect("Python has failed") == "handled"
        };

        let every_ascii = String::from_iter((0..128).map(char::from));
        let (first_half, second_half) = every_ascii.split_at(64);
        let (longest_plain, long) = ("x".repeat(253), "😀".repeat(300));
        let ids =
            [first_half, second_half, &longest_plain, &"x".repeat(254), &long, "a", "A", "a "];
        for id in ids {
            let [by_python, by_rust, by_either] = ["p:", "r:", "e:"].map(|it| format!("{it}{id}"));
            assert!(is_new_in_python(&by_python).await, "{dialect}: {id:?}");
            assert!(!is_new_in_rust(pool.sqlx(), &by_python).await, "{dialect}: {id:?}");
            assert!(is_new_in_rust(pool.sqlx(), &by_rust).await, "{dialect}: {id:?}");
            assert!(!is_new_in_python(&by_rust).await, "{dialect}: {id:?}");
            let (one, other) =
                tokio::join!(is_new_in_python(&by_either), is_new_in_rust(pool.sqlx(), &by_either));
            assert_ne!(one, other, "{dialect}: {id:?}");
        }
        assert_eq!(database.number("SELECT n FROM effects").await, 3 * ids.len() as i64);
        let span = database.number("SELECT max(handled_at) - min(handled_at) FROM inbox").await;
        assert!(span < 600_000_000, "{dialect}: the two date their markers {span} µs apart");
    }
}
