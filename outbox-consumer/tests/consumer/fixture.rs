//! A private inbox on a real database, a counter that notices disorder, and a loop to run.

use std::time::{Duration, SystemTime};

use outbox_consumer::{Consumer, Context, Error, Failure};
use outbox_core::{Broker, Event, Incoming, Message, Outcome, Outgoing, Timestamp};
use outbox_sql::driver::{IntoPool, Row};
use outbox_sql::inbox::{ParkedFilter, ParkedMessage};
use outbox_store_sqlx::{AnyPool, Dialect, Inbox, InboxAdmin, Outbox, SqlInbox};
use outbox_testkit::MemoryBroker;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::variant::{Sql, Variant};

pub const GROUP: &str = "counting";

/// What a consumer was granted under schema version 1, and the test's own table.
pub const GRANTS: [(&str, &str); 6] = [
    ("SELECT", "inbox_migrations"),
    ("SELECT, INSERT, UPDATE", "inbox_versions"),
    ("SELECT, INSERT, UPDATE, DELETE", "inbox"),
    ("SELECT, INSERT, UPDATE, DELETE", "inbox_holds"),
    ("SELECT, INSERT, UPDATE, DELETE", "inbox_parked"),
    ("SELECT, UPDATE", "counters"),
];

/// In microseconds since the Unix epoch.
pub fn days_ago(days: i64) -> i64 {
    Timestamp::from(SystemTime::now()).as_micros() - days * 86_400_000_000
}

pub fn server(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; run scripts/test"))
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(25)).await;
    }
}

pub fn metric(registry: &Registry, series: &str) -> u64 {
    let mut page = String::new();
    prometheus_client::encoding::text::encode(&mut page, registry).unwrap();
    let line = page.lines().find(|line| !line.starts_with('#') && line.contains(series));
    line.map_or(0, |line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as u64)
}

/// The `step`-th event of a counter, from 1.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Counted {
    pub counter: i64,
    pub step: i64,
}

impl Event for Counted {
    const TYPE: &str = "counted";
    const AGGREGATE: &str = "counter";

    fn aggregate_id(&self) -> String {
        self.counter.to_string()
    }
}

impl Counted {
    pub fn message(counter: i64, step: i64) -> Message {
        Message::json(&Self { counter, step }).unwrap().id(format!("{counter}-{step}"))
    }

    pub fn sql(self, schema: &str) -> String {
        let Self { counter, step } = self;
        format!(
            "UPDATE {schema}counters SET disorder = disorder + CASE WHEN n + 1 = {step} THEN 0 ELSE 1 END, \
             n = n + 1 WHERE id = {counter}"
        )
    }

    /// Finds its table in the consumer's messages, so that a handler captures nothing.
    pub async fn apply<C: Sql>(self, cx: &mut Context<'_, C>) -> Result<(), Failure> {
        let sql = self.sql(&cx.metadata().source);
        cx.conn().run(&sql).await
    }
}

pub struct Site {
    pub url: String,
    pub dialect: Dialect,
    pub pool: AnyPool,
    pub schema: String,
    /// What comes before a table's name. It is also the events' source.
    pub prefix: String,
    pub inbox: Inbox,
    pub admin: InboxAdmin,
    pub broker: MemoryBroker,
    _directory: TempDir,
}

impl Site {
    /// With ten counters, numbered from 0.
    pub async fn new(dialect: Dialect) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let schema = format!("c{}", uuid::Uuid::new_v4().simple());
        let (url, setup, separator) = match dialect {
            Dialect::Postgres => {
                (server("TEST_POSTGRES_URL"), format!("CREATE SCHEMA {schema}"), '.')
            }
            Dialect::MySql => (server("TEST_MYSQL_URL"), format!("CREATE DATABASE {schema}"), '.'),
            Dialect::Sqlite => {
                let file = directory.path().join("test.db");
                std::fs::write(&file, "").unwrap();
                (format!("sqlite://{}", file.display()), "PRAGMA journal_mode = WAL".into(), '_')
            }
        };
        let (pool, table) = (AnyPool::open(&url).unwrap(), format!("{schema}.inbox"));
        let site = Self {
            inbox: Inbox::named(GROUP).in_table(&table).unwrap(),
            admin: InboxAdmin::new(&table, pool.clone()).unwrap(),
            prefix: format!("{schema}{separator}"),
            broker: MemoryBroker::new(),
            _directory: directory,
            url,
            dialect,
            pool,
            schema,
        };
        site.sql(&setup).await;
        site.inbox.migrate(site.pool.clone()).await.unwrap();
        site.sql("CREATE TABLE @counters (id bigint PRIMARY KEY, n bigint NOT NULL, disorder bigint NOT NULL)")
            .await;
        let rows: Vec<_> = (0..10).map(|id| format!("({id}, 0, 0)")).collect();
        site.sql(&format!("INSERT INTO @counters VALUES {}", rows.join(", "))).await;
        site
    }

    pub async fn run(dialect: Dialect, case: impl AsyncFnOnce(&Self)) {
        use futures_util::FutureExt;

        let site = Self::new(dialect).await;
        let ended = std::panic::AssertUnwindSafe(case(&site)).catch_unwind().await;
        if let Err(panic) = ended {
            // The case may have left a transaction open, which a `DROP` would wait for.
            let _ = tokio::time::timeout(Duration::from_secs(5), site.drop_tables()).await;
            std::panic::resume_unwind(panic);
        }
        site.drop_tables().await;
    }

    pub async fn drop_tables(&self) {
        match self.dialect {
            Dialect::Postgres => self.sql(&format!("DROP SCHEMA {} CASCADE", self.schema)).await,
            Dialect::MySql => self.sql(&format!("DROP DATABASE {}", self.schema)).await,
            Dialect::Sqlite => Vec::new(),
        };
    }

    /// Runs SQL in which `@name` stands for this test's table.
    pub async fn sql(&self, sql: &str) -> Vec<Row> {
        let mut connection = self.pool.clone().into_pool().connect().await.unwrap();
        let rows = connection.batch(&[sql.replace('@', &self.prefix)]).await.unwrap().concat();
        connection.recycle();
        rows
    }

    pub async fn number(&self, sql: &str) -> i64 {
        self.sql(sql).await[0].int(0).unwrap()
    }

    /// The first `N` counters. Fails if any event was applied out of turn.
    pub async fn counters<const N: usize>(&self) -> [i64; N] {
        let rows = self.sql("SELECT n, disorder FROM @counters ORDER BY id").await;
        assert!(rows.iter().all(|row| row.int(1) == Some(0)), "an event was applied out of turn");
        std::array::from_fn(|id| rows[id].int(0).unwrap())
    }

    pub async fn parked(&self) -> Vec<ParkedMessage> {
        self.admin.list(&ParkedFilter::default(), 0, 100).await.unwrap()
    }

    /// As in `0-2 parked, 0-3 waiting`.
    pub async fn parked_line(&self) -> String {
        let describe =
            |m: &ParkedMessage| format!("{} {}", m.event_id.as_deref().unwrap_or("?"), m.state);
        self.parked().await.iter().map(describe).collect::<Vec<_>>().join(", ")
    }

    pub fn outgoing(&self, message: Message) -> Outgoing {
        let (envelope, _) = message.seal(|| uuid::Uuid::new_v4().to_string().into()).unwrap();
        let (source, row) = (self.prefix.as_str().into(), Default::default());
        Outgoing::new(source, row, "counters".into(), envelope)
    }

    pub fn incoming(&self, message: Message) -> Incoming {
        Incoming::from(&self.outgoing(message))
    }

    /// As the broker would give it, having stored it this many days ago.
    pub fn aged(&self, message: Message, days: i64) -> Incoming {
        let stored_at = Some(Timestamp::from_micros(days_ago(days)));
        Incoming { stored_at, ..self.incoming(message) }
    }

    /// Creates an outbox beside the inbox.
    pub async fn outbox(&self) -> Outbox {
        let outbox = Outbox::in_table(&format!("{}.outbox", self.schema)).unwrap();
        outbox.store(self.pool.clone()).migrate().await.unwrap();
        outbox
    }

    pub async fn clean_up(&self) -> u64 {
        self.inbox.clean_up(self.pool.clone()).await.unwrap()
    }

    /// Runs `case` with the URL of a new user, who has `grants` on the inbox's tables and no more.
    pub async fn with_user(&self, grants: &[(&str, &str)], case: impl AsyncFnOnce(&str)) {
        // MySQL takes at most 32 characters.
        let (schema, user) = (&self.schema, &self.schema[..32]);
        let mut url = url::Url::parse(&self.url).unwrap();
        let (create, remove) = match self.dialect {
            Dialect::Postgres => (
                format!(
                    "CREATE ROLE {user} LOGIN PASSWORD 'secret'; GRANT USAGE ON SCHEMA {schema} TO {user}"
                ),
                format!("DROP OWNED BY {user}; DROP ROLE {user}"),
            ),
            Dialect::MySql => {
                url.set_path(schema);
                (format!("CREATE USER {user} IDENTIFIED BY 'secret'"), format!("DROP USER {user}"))
            }
            Dialect::Sqlite => return case(&self.url).await,
        };
        self.sql(&create).await;
        for (rights, table) in grants {
            self.sql(&format!("GRANT {rights} ON @{table} TO {user}")).await;
        }
        url.set_username(user).unwrap();
        url.set_password(Some("secret")).unwrap();
        case(url.as_str()).await;
        self.sql(&remove).await;
    }

    pub async fn publish(&self, counter: i64, steps: impl IntoIterator<Item = i64>) {
        for step in steps {
            let message = self.outgoing(Counted::message(counter, step));
            assert_eq!(self.broker.publish(&message).await, Outcome::Acked);
        }
    }

    pub fn consumer<V: Variant>(&self) -> Consumer<SqlInbox<V::Connection>> {
        self.consumer_on::<V>(V::pool(&self.url))
    }

    pub fn consumer_on<V: Variant>(&self, pool: V::Pool) -> Consumer<SqlInbox<V::Connection>> {
        let quickly = Duration::from_millis(5);
        Consumer::new(self.inbox.store(pool)).backoff(quickly, quickly)
    }

    pub fn counting<V: Variant>(&self) -> Consumer<SqlInbox<V::Connection>> {
        self.counting_on::<V>(V::pool(&self.url))
    }

    pub fn counting_on<V: Variant>(&self, pool: V::Pool) -> Consumer<SqlInbox<V::Connection>> {
        self.consumer_on::<V>(pool).on_async(async |cx, event: Counted| event.apply(cx).await)
    }

    pub fn start<C: Sql>(&self, consumer: Consumer<SqlInbox<C>>) -> Running {
        self.start_in(GROUP, consumer)
    }

    pub fn start_in<C: Sql>(&self, group: &str, consumer: Consumer<SqlInbox<C>>) -> Running {
        let (stop, stopped) = oneshot::channel();
        Running { stop, task: tokio::spawn(consumer.run(self.broker.subscribe(group), stopped)) }
    }

    pub async fn acknowledged(&self) {
        until("all is acknowledged", async || self.broker.unacknowledged(GROUP) == 0).await;
    }
}

pub struct Running {
    stop: oneshot::Sender<()>,
    pub task: JoinHandle<Result<(), Error>>,
}

impl Running {
    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.unwrap().unwrap();
    }
}
