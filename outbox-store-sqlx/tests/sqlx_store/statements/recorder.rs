//! A pool that writes down what is sent through it.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use outbox_sql::Dialect;
use outbox_sql::driver::{
    Connection, DbError, DriverPool, Executor, IntoPool, Pool, Row, Statement,
};

use crate::fixture::Database;

/// Give a clone to a store or an inbox, name each call before it is made, and then check.
#[derive(Clone)]
pub struct Recorder {
    pool: Arc<dyn Pool>,
    schema: String,
    calls: Arc<Mutex<Vec<Call>>>,
}

struct Call {
    name: &'static str,
    /// Each distinct statement, in the order in which it was first sent.
    statements: Vec<String>,
}

impl Recorder {
    pub fn new(db: &Database) -> Self {
        let pool = db.pool.clone().into_pool().into();
        Self { pool, schema: db.schema.clone(), calls: Arc::default() }
    }

    /// Starts the record of a call. Nothing is recorded before the first.
    pub fn call(&self, name: &'static str) {
        self.calls.lock().unwrap().push(Call { name, statements: Vec::new() });
    }

    pub fn assert_matches_snapshot(&self, subject: &str) {
        let mut recorded = String::new();
        for Call { name, statements } in &*self.calls.lock().unwrap() {
            recorded += &format!("-- {name}\n\n{}\n", statements.concat());
        }
        let directory =
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sqlx_store/statements/snapshots");
        let path = format!("{directory}/{subject}.{}.sql", self.pool.dialect());
        if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
            std::fs::create_dir_all(directory).unwrap();
            std::fs::write(&path, &recorded).unwrap();
        }
        let pinned = std::fs::read_to_string(&path).unwrap_or_default();
        let differing = recorded.lines().zip(pinned.lines()).find(|(now, before)| now != before);
        assert!(
            recorded == pinned,
            "{path} no longer matches; first (now, before): {differing:#?}"
        );
    }

    fn record(&self, sql: &str) {
        // Every transaction of ours starts and ends alike, as `database/session` shows.
        let is_frame = [
            "BEGIN",
            "SELECT timeout FROM pragma",
            "PRAGMA busy_timeout",
            "COMMIT",
            "SET @outbox_character",
            "SET character_set_client",
        ];
        // These watch a SQLite file. Which are sent depends on whether the connection is new.
        let watches_the_file =
            ["PRAGMA temp.user_version", "SELECT file FROM pragma_database_list"];
        if is_frame.iter().chain(&watches_the_file).any(|start| sql.starts_with(start)) {
            return;
        }
        let statement = normalised(&sql.replace(&self.schema, "shop")) + ";\n";
        let mut calls = self.calls.lock().unwrap();
        // Whether a later fetch surveys the writers again depends on how long the test has taken.
        let surveys = ["pg_snapshot_xmax", "pg_locks"].iter().any(|word| sql.contains(word));
        if surveys && calls.iter().any(|call| call.statements.contains(&statement)) {
            return;
        }
        if let Some(call) = calls.last_mut()
            && !call.statements.contains(&statement)
        {
            call.statements.push(statement);
        }
    }
}

/// On one line, and with `N` for each number or list of numbers, since ids and times vary.
fn normalised(sql: &str) -> String {
    let words =
        Vec::from_iter(sql.split_whitespace()).join(" ").replace("( ", "(").replace(" )", ")");
    let (mut text, mut in_word, mut in_number) = (String::new(), false, false);
    for c in words.chars() {
        let is_number = c.is_ascii_digit() && !in_word;
        match (is_number, in_number) {
            (true, true) => {}
            (true, false) => text.push('N'),
            (false, _) => text.push(c),
        }
        in_word = c.is_alphanumeric() && !is_number;
        in_number = is_number;
    }
    while text.contains("N,N") {
        text = text.replace("N,N", "N");
    }
    text
}

#[async_trait]
impl DriverPool<Self> for Recorder {
    type Connection = Box<dyn Connection>;
    type Pooled = Recorded;

    fn dialect(&self) -> Dialect {
        self.pool.dialect()
    }

    fn max_connections(&self) -> usize {
        1
    }

    async fn check_out(&self) -> Result<Recorded, DbError> {
        Ok(Recorded { connection: self.pool.connect().await?, recorder: self.clone() })
    }
}

pub struct Recorded {
    connection: Box<dyn Connection>,
    recorder: Recorder,
}

impl AsMut<Box<dyn Connection>> for Recorded {
    fn as_mut(&mut self) -> &mut Box<dyn Connection> {
        &mut self.connection
    }
}

#[async_trait]
impl Connection for Recorded {
    fn recycle(self: Box<Self>) {
        self.connection.recycle();
    }

    /// One statement at a time, so that those after `BEGIN` are recorded.
    async fn begin(&mut self, script: &str) -> Result<(), DbError> {
        for statement in script.split(';') {
            self.script(statement.trim()).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Executor for Recorded {
    fn dialect(&self) -> Dialect {
        self.connection.dialect()
    }

    async fn execute(&mut self, statement: &Statement<'_>) -> Result<u64, DbError> {
        self.recorder.record(&statement.sql);
        self.connection.execute(statement).await
    }

    async fn query(&mut self, statement: &Statement<'_>) -> Result<Vec<Row>, DbError> {
        self.recorder.record(&statement.sql);
        self.connection.query(statement).await
    }

    async fn script(&mut self, sql: &str) -> Result<(), DbError> {
        self.recorder.record(sql);
        self.connection.script(sql).await
    }

    async fn batch(&mut self, statements: &[String]) -> Result<Vec<Vec<Row>>, DbError> {
        statements.iter().for_each(|sql| self.recorder.record(sql));
        self.connection.batch(statements).await
    }
}
