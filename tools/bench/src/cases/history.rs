//! The `outbox` binary replays history, and cleans it up.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::milliseconds;
use crate::database::Db;
use crate::events::Events;
use crate::lab::{Lab, patiently};
use crate::ledger::Ledger;
use crate::options::{Database, chosen_or_all};
use crate::process::Measured;
use crate::relay::outbox_command;
use crate::report::{Figures, Metric};
use crate::writers::Writers;

/// Events a second at which a history was settled. Cleanup takes its own pace from that.
const BUSY: usize = 100_000;
const QUIET: usize = 1000;
/// How long the writers are timed alone, both before a cleanup and after it.
const ALONE: Duration = Duration::from_millis(1500);

pub(super) async fn run(lab: &Lab) {
    let large = lab.events(200_000);
    for database in chosen_or_all(&lab.options.database) {
        let scenario = &format!("History, {} (events of {} bytes)", database.name(), large.bytes);
        for _ in lab.repeats(1) {
            for events in [&lab.exactly(large.count.div_ceil(20)), &large] {
                let name = |job| format!("outbox {job}, {} events", events.count);
                lab.trial(scenario, &name("replay"), replay(lab, database, events)).await;
                let trial = async {
                    cleanup(lab, &expired(lab, database, events, BUSY).await?, events).await
                };
                lab.trial(scenario, &name("cleanup"), trial).await;
            }
            // SQLite's writers, flat out, leave nobody else a turn.
            for pace in [BUSY, QUIET].into_iter().filter(|_| database != Database::Sqlite) {
                let name = &format!("outbox cleanup beside writers, settled at {pace}/s");
                lab.trial(scenario, name, beside_writers(lab, database, &large, pace)).await;
            }
        }
    }
}

/// A history that was settled years ago, at `pace` events a second. On Postgres it lies in the
/// current week's partition, which cleanup cannot truncate.
async fn expired(lab: &Lab, database: Database, events: &Events, pace: usize) -> Result<Db> {
    let db = Db::with_outbox(lab, database).await?;
    let columns = "id, event_id, size_bytes, state, attempts, created_at, settled_at,";
    let values = |n: &str| {
        let seconds = format!("1600000000 + {n} * {:.6}", 1.0 / pace as f64);
        let time = database.pick(
            format!("to_timestamp({seconds})"),
            format!("FROM_UNIXTIME({seconds})"),
            format!("strftime('%Y-%m-%d %H:%M:%f', {seconds}, 'unixepoch')"),
        );
        let id = database.pick("gen_random_uuid()", "UUID()", "hex(randomblob(18))");
        format!("{n} + 1, {id}, {}, 'published', 1, {time}, {time},", events.bytes)
    };
    db.fill("outbox_history", events, columns, values).await?;
    Ok(db)
}

/// Times the whole process.
async fn command(lab: &Lab, db: &Db, arguments: &[&str], events: &Events) -> Result<Figures> {
    let mut command = outbox_command(lab, &db.url())?;
    command.args(arguments).arg("--yes");
    let start = Instant::now();
    let megabytes = Measured::spawn(command, tempfile::tempdir()?)?.finish().await?;
    let seconds = start.elapsed().as_secs_f64();
    let rate = events.count as f64 / seconds;
    Ok(vec![(Metric::Rate, rate), (Metric::Seconds, seconds), (Metric::Memory, megabytes)])
}

async fn replay(lab: &Lab, database: Database, events: &Events) -> Result<Figures> {
    let db = expired(lab, database, events, BUSY).await?;
    let figures = command(lab, &db, &["replay", "--all"], events).await?;
    let (ledger, text) = (Ledger::new(events), database.pick("::text", "", ""));
    let bodies = format!("SELECT payload{text} FROM outbox ORDER BY id");
    for row in patiently(db.rows(&bodies)).await? {
        ledger.note(row.text(0).context("a row has no payload")?.as_bytes());
    }
    ensure!(ledger.check()? == 0, "some events were replayed twice");
    Ok(figures)
}

async fn cleanup(lab: &Lab, db: &Db, events: &Events) -> Result<Figures> {
    let figures = command(lab, db, &["cleanup"], events).await?;
    let left = db.int("SELECT count(*) FROM outbox_history").await?;
    ensure!(left == 0, "cleanup left {left} expired events");
    Ok(figures)
}

async fn beside_writers(
    lab: &Lab,
    database: Database,
    events: &Events,
    pace: usize,
) -> Result<Figures> {
    let db = expired(lab, database, events, pace).await?;
    let (writers, endless) = (Writers { count: 4, ..Writers::default() }, lab.exactly(5_000_000));
    let clean = async {
        // The first third warms them up.
        sleep(ALONE * 3 / 2).await;
        let start = Instant::now();
        let figures = cleanup(lab, &db, events).await?;
        let end = Instant::now();
        sleep(ALONE).await;
        writers.stop.store(true, Relaxed);
        Ok((figures, start, end))
    };
    let (commits, (mut figures, start, end)) =
        tokio::try_join!(writers.clone().write(&db, &endless), clean)?;
    let within = |from, to| commits.iter().filter(move |it| (from..to).contains(&it.confirmed));
    let alone = within(start - ALONE, start).chain(within(end, end + ALONE)).count();
    let longest = within(start, end).map(|it| it.confirmed - it.sent).max().unwrap_or_default();
    figures.extend([
        (Metric::Commits, within(start, end).count() as f64 / (end - start).as_secs_f64()),
        (Metric::CommitsAlone, alone as f64 / (2 * ALONE).as_secs_f64()),
        (Metric::LongestCommit, milliseconds(longest)),
    ]);
    Ok(figures)
}
