//! The guard alone, on sqlx. An event's effect is one inserted row.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox_harness::with_pool;
use outbox_store_sqlx::{AnyPool, Inbox, Key};

use crate::database::Db;
use crate::lab::Lab;
use crate::options::{Database, chosen_or_all};
use crate::proxy::intercept;
use crate::report::{Figures, Goal, Metric};

const UNGUARDED: &str = "no guard";
/// Over this many transactions, a pool's one-off requests round away.
const COUNTED: usize = 100;

#[derive(Clone, Copy)]
enum Guard {
    None,
    Begin,
    Claim,
}

pub(super) fn inbox() -> Inbox {
    Inbox::named("bench")
}

pub(super) async fn database(lab: &Lab, kind: Database) -> Result<Db> {
    let db = Db::create(lab, kind).await?;
    inbox().migrate(db.open()?).await?;
    db.run("CREATE TABLE effects (n bigint NOT NULL)").await?;
    Ok(db)
}

pub(super) fn effect(database: Database) -> &'static str {
    let portable = "INSERT INTO effects VALUES (?)";
    database.pick("INSERT INTO effects VALUES ($1)", portable, portable)
}

pub(super) async fn check_effects(db: &Db, count: usize) -> Result<()> {
    let all = db.int("SELECT count(*) FROM effects").await?;
    let distinct = db.int("SELECT count(DISTINCT n) FROM effects").await?;
    ensure!((all, distinct) == (count, count), "{distinct} of {count} events had {all} effects");
    Ok(())
}

pub(super) async fn run(lab: &Lab) {
    let guards = [("outbox, Inbox::begin", Guard::Begin), ("outbox, Inbox::claim", Guard::Claim)];
    for database in chosen_or_all(&lab.options.database) {
        let count = lab.events(1000).count;
        let scenario = &format!("Guard, {} ({count} transactions)", database.name());
        for _ in lab.repeats(3) {
            for (name, guard) in guards.into_iter().chain([(UNGUARDED, Guard::None)]) {
                lab.trial(scenario, name, guarded(lab, database, guard, count)).await;
            }
        }
        for (name, _) in guards {
            lab.report().judge(scenario, name, Metric::RoundTrips, Goal::Beyond(1.0, UNGUARDED));
        }
    }
}

async fn guarded(lab: &Lab, kind: Database, guard: Guard, count: usize) -> Result<Figures> {
    let db = database(lab, kind).await?;
    let (pool, mut next) = (db.open()?, 0);
    let mut transact = async |pool: &AnyPool, count| {
        for _ in 0..count {
            next += 1;
            transaction(pool, kind, guard, next).await?;
        }
        anyhow::Ok(next)
    };
    // The first ones connect and prepare.
    let mut done = transact(&pool, 20).await?;
    let mut figures = Vec::new();
    if kind != Database::Sqlite {
        let mut url = db.url();
        let proxy = intercept(&mut url, Duration::ZERO).await?;
        let pool = AnyPool::open(url.as_str())?;
        transact(&pool, 20).await?;
        let before = proxy.requests();
        done = transact(&pool, COUNTED).await?;
        let trips = (proxy.requests() - before) as f64 / COUNTED as f64;
        figures.push((Metric::RoundTrips, trips.round()));
    }
    let start = Instant::now();
    transact(&pool, count).await?;
    figures.insert(0, (Metric::Call, start.elapsed().as_secs_f64() * 1e6 / count as f64));
    check_effects(&db, usize::try_from(done)? + count).await?;
    Ok(figures)
}

async fn transaction(pool: &AnyPool, database: Database, guard: Guard, n: i64) -> Result<()> {
    let (inbox, id) = (inbox(), uuid::Uuid::now_v7().to_string());
    let key = Key::new("bench", &id)?;
    with_pool!(pool, pool => {
        let effect = sqlx::query(effect(database)).bind(n);
        if let Guard::Begin = guard {
            if let Some(mut first) = inbox.begin(&pool, key).await? {
                effect.execute(first.conn()).await?;
                first.commit().await?;
            }
        } else {
            let mut tx = pool.begin().await?;
            if matches!(guard, Guard::None) || inbox.claim(&mut tx, key).await? {
                effect.execute(&mut *tx).await?;
            }
            tx.commit().await?;
        }
    });
    Ok(())
}
