//! The dashboard for many outboxes: a list of them all, and the usual page for each that is opened.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::future::join_all;
use outbox_core::store_set::full_name;
use outbox_sql::{SqlStore, SqlStores, Summary};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::history::{self, History, Reading};
use super::view::{Subject, count, describe};
use super::{Args, server};
use crate::database::{Database, promptly};
use crate::targets::existing;
use crate::terminal::inert;

const EVERY: Duration = Duration::from_secs(5);
/// Reading one outbox closely takes a dozen queries, so it ends once no page asks for it.
const UNWATCHED_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Board {
    /// By database.
    lists: BTreeMap<usize, Vec<Line>>,
    /// By the outbox's name.
    opened: BTreeMap<String, Opened>,
}

/// An outbox, or a database that cannot be read.
struct Line {
    subject: Subject,
    store: Option<SqlStore>,
    summary: Result<Summary, String>,
}

struct Opened {
    subject: Subject,
    history: watch::Receiver<History>,
    asked_at: Instant,
    _recording: JoinSet<()>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Board>>);

impl Shared {
    fn board(&self) -> MutexGuard<'_, Board> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub async fn run(all: Vec<Args>) -> Result<()> {
    let Some(first) = all.first() else { return Ok(()) };
    let shared = Shared::default();
    let mut lists = Vec::new();
    for (position, Args { database, .. }) in all.iter().enumerate() {
        lists.push(keep_listing(&shared, position, database, database.stores("outbox")?));
    }
    let routes = Router::new().route("/list", get(list)).route("/data", get(data));
    let routes = server::with_pages_for_many(routes.with_state(shared.clone()));
    first.serve(routes, join_all(lists)).await
}

async fn keep_listing(shared: &Shared, position: usize, database: &Database, stores: SqlStores) {
    let mut watch = stores.watch_summaries();
    loop {
        let read = async {
            let mut summaries = promptly(watch.look()).await?;
            let found = existing(database, &stores).await?.into_iter();
            let lines = found.filter_map(|it| {
                let summary = summaries.remove(&it.name)?.map_err(|error| error.to_string());
                let name = full_name(database.name(), &it.name);
                let subject = Subject { name, flags: database.flags(&it.name) };
                Some(Line { subject, store: it.store.ok(), summary })
            });
            anyhow::Ok(lines.collect())
        };
        let lines = read.await.unwrap_or_else(|error| {
            let subject = Subject { name: database.title(), flags: String::new() };
            vec![Line { subject, store: None, summary: Err(format!("{error:#}")) }]
        });
        {
            let mut board = shared.board();
            board.lists.insert(position, lines);
            board.opened.retain(|_, opened| opened.asked_at.elapsed() < UNWATCHED_AFTER);
        }
        sleep(EVERY).await;
    }
}

/// `page/list.js` has the same shape as JSDoc types.
async fn list(State(shared): State<Shared>) -> Json<Value> {
    let line = |Line { subject, summary, .. }: &Line| match summary {
        Err(error) => json!({ "name": subject.name, "error": inert(error), "figures": null }),
        Ok(summary) => {
            let mut figures = json!({
                "age": summary.oldest_undelivered.unwrap_or_default().as_secs_f32(),
                "paused": summary.paused,
                "relays": summary.relays,
            });
            for (state, events) in summary.counts() {
                figures[state] = count(events);
            }
            json!({ "name": subject.name, "error": null, "figures": figures })
        }
    };
    Json(shared.board().lists.values().flatten().map(line).collect())
}

/// The query is the outbox's name, which has nothing that a URL escapes.
async fn data(State(shared): State<Shared>, uri: Uri) -> Response {
    let name = uri.query().unwrap_or_default();
    let (subject, store) = {
        let Board { lists, opened } = &mut *shared.board();
        if let Some(opened) = opened.get_mut(name) {
            opened.asked_at = Instant::now();
            return Json(describe(&opened.subject, &opened.history.borrow())).into_response();
        }
        match lists.values().flatten().find(|line| line.subject.name == name) {
            Some(Line { subject, store: Some(store), .. }) => (subject.clone(), store.clone()),
            _ => return (StatusCode::NOT_FOUND, "no such outbox is listed\n").into_response(),
        }
    };
    let Ok(first) = promptly(Reading::take(&store)).await else {
        return (StatusCode::BAD_GATEWAY, "cannot read this outbox; see the list\n")
            .into_response();
    };
    let (writer, history) = watch::channel(History::new(first));
    let described = describe(&subject, &history.borrow());
    let mut recording = JoinSet::new();
    recording.spawn(async move { history::record(&store, &writer).await });
    let opened = Opened { subject, history, asked_at: Instant::now(), _recording: recording };
    shared.board().opened.insert(name.into(), opened);
    Json(described).into_response()
}
