//! What a step costs as the tables grow, in rows that the server says it read.

use outbox_core::Store;
use outbox_core::store::{Failures, Hold, Room, RowKey, Setback, Until, Wake, Write};
use outbox_sql::Lease;
use outbox_sql::driver::{IntoPool, Statement};
use outbox_store_sqlx::{AnyPool, Dialect, SqlxPool};

use crate::fixture::{Database, MINUTE, fetch_of, on};

/// The servers count for each session. Dead rows are left out, since other tests' snapshots decide
/// how long those last.
async fn rows_read(db: &Database, session: &AnyPool) -> u64 {
    let schema = &db.schema;
    let queries = match db.store.dialect() {
        Dialect::Postgres => vec![
            "SELECT 1 FROM pg_stat_force_next_flush()".into(),
            format!(
                "SELECT 1, seq_tup_read FROM pg_stat_user_tables WHERE schemaname = '{schema}' UNION ALL \
                 SELECT 1, idx_tup_fetch FROM pg_stat_user_indexes WHERE schemaname = '{schema}'"
            )
            .into(),
        ],
        _ => vec!["SHOW SESSION STATUS LIKE 'Handler\\_read%'".into()],
    };
    let mut connection = session.clone().into_pool().connect().await.unwrap();
    let mut counters = Vec::new();
    for sql in queries {
        counters = connection.query(&Statement { sql, params: Vec::new() }).await.unwrap();
    }
    connection.recycle();
    counters.iter().map(|row| row.text(1).unwrap().parse::<u64>().unwrap()).sum()
}

/// For each of `numbers`, adds an event to every place in which events can pile up.
async fn pile_up(db: &Database, numbers: std::ops::Range<u32>) {
    let digits = Vec::from_iter((0..10).map(|d| format!("SELECT {d} AS d"))).join(" UNION ALL ");
    let each = format!(
        "FROM (SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d AS n \
         FROM ({digits}) a, ({digits}) b, ({digits}) c, ({digits}) e) x WHERE n >= {} AND n < {}",
        numbers.start, numbers.end
    );
    db.sql(&format!(
        "INSERT INTO @outbox (aggregate_id, event_type) SELECT concat('p', n), 't' {each}"
    ))
    .await;
    let behind = |head| format!("CASE WHEN n = 0 THEN '{head}' ELSE 'waiting' END");
    let (own, held, far) = ("concat('a', n)", "state, due_at, awaits, changed_at", i64::MAX / 2);
    let piles = [
        ("held", "'dead'", held, format!("{}, NULL, NULL, 0", behind("dead"))),
        (
            "held",
            "'hot'",
            held,
            format!("{}, CASE WHEN n = 0 THEN 0 END, NULL, 0", behind("ready")),
        ),
        ("held", "concat('w', n)", held, "'retrying', NULL, 'topic', n".into()),
        ("held", "concat('r', n)", held, format!("'retrying', {far}, NULL, n")),
        ("scheduled", own, "due_at", far.to_string()),
        ("history", own, "state, attempts", "'published', 0".into()),
    ];
    for (pile, (table, aggregate, columns, values)) in (1..).zip(piles) {
        db.sql(&format!(
            "INSERT INTO @outbox_{table} (id, size_bytes, created_at, event_id, aggregate_type, \
             aggregate_id, event_type, {columns}) \
             SELECT {pile} * 1000000 + n, 0, now(), 'e', 'event', {aggregate}, 't', {values} {each}"
        ))
        .await;
    }
}

async fn analyze(db: &Database) {
    let command = if db.store.dialect() == Dialect::Postgres { "ANALYZE" } else { "ANALYZE TABLE" };
    db.sql(&format!("{command} @outbox, @outbox_held, @outbox_scheduled, @outbox_history")).await;
}

/// The rows read by a few steps that each settle, hold, wake, and fetch pending and held rows.
async fn cost(db: &Database, session: &AnyPool, lease: &Lease) -> u64 {
    let (store, before) = (db.outbox.store(session.clone()), rows_read(db, session).await);
    let (mut step, mut held) = (Write::default(), 0);
    for _ in 0..6 {
        step.wake = vec![Wake { destination: "topic".into(), heads: 2 }];
        store.write(lease, &step).await.unwrap();
        let fetch = fetch_of(Room { rows: 16, bytes: 1 << 20, run: 4 });
        let mut rows = store.fetch(lease, &fetch).await.unwrap().rows;
        held += rows.iter().filter(|row| row.envelope.aggregate_id == "hot").count();
        let failed = rows.iter().position(|row| !row.held).map(|at| rows.remove(at));
        let (failures, error) = (Failures::default(), "failed".into());
        let setback = Some(Setback { until: Until::OperatorActs, failures, error });
        let settle = rows.into_iter().map(|row| RowKey { row: row.row, event: row.envelope.id });
        let hold = Vec::from_iter(failed.map(|row| Hold { rows: vec![row.row], setback }));
        step = Write { settle: settle.collect(), hold, ..Write::default() };
    }
    store.write(lease, &step).await.unwrap();
    assert!(held > 0, "no run of held rows was read");
    rows_read(db, session).await - before
}

on!(postgres, mysql: a_step_reads_no_more_rows_at_a_hundred_times_the_backlog);
async fn a_step_reads_no_more_rows_at_a_hundred_times_the_backlog(db: &Database) {
    for table in ["", "_held", "_scheduled"] {
        db.sql(&match db.store.dialect() {
            Dialect::Postgres => {
                format!("ALTER TABLE @outbox{table} SET (autovacuum_enabled = off)")
            }
            _ => format!("ALTER TABLE @outbox{table} STATS_AUTO_RECALC = 0"),
        })
        .await;
    }
    // Past the ids that `pile_up` makes up.
    db.sql(match db.store.dialect() {
        Dialect::Postgres => "SELECT setval('@outbox_id_seq', 10000000)",
        _ => "ALTER TABLE @outbox AUTO_INCREMENT = 10000000",
    })
    .await;
    analyze(db).await;
    let session = one_session(db).await;
    let lease = db.lease("relay", MINUTE).await.unwrap();
    pile_up(db, 0..100).await;
    let small = cost(db, &session, &lease).await;

    pile_up(db, 100..10_000).await;
    let stale = cost(db, &session, &lease).await;
    analyze(db).await;
    let fresh = cost(db, &session, &lease).await;
    println!("{small} rows read, then {stale} with stale statistics and {fresh} with fresh ones");
    assert!(small > 64 && stale.max(fresh) < 2 * small);
}

on!(postgres, mysql: holding_an_aggregate_for_the_first_time_reads_each_row_a_few_times);
async fn holding_an_aggregate_for_the_first_time_reads_each_row_a_few_times(db: &Database) {
    const ROWS: usize = 1000;
    let values = vec!["('hot', 't')"; ROWS].join(", ");
    db.sql(&format!("INSERT INTO @outbox (aggregate_id, event_type) VALUES {values}")).await;
    let lease = db.lease("relay", MINUTE).await.unwrap();
    let rows = db.step(&lease, &[]).await.unwrap().iter().map(|row| row.row).collect();
    let session = one_session(db).await;
    let before = rows_read(db, &session).await;
    let step = Write { hold: vec![Hold { rows, setback: None }], ..Write::default() };
    db.outbox.store(session.clone()).write(&lease, &step).await.unwrap();
    let read = rows_read(db, &session).await - before;
    assert!(read < 30 * ROWS as u64, "{read}");
}

async fn one_session(db: &Database) -> AnyPool {
    match db.store.dialect() {
        Dialect::Postgres => SqlxPool::Postgres(db.one_session().await).into(),
        _ => SqlxPool::MySql(db.one_session().await).into(),
    }
}
