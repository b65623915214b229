//! The settings that our transactions run under, so that no default of a server, role or URL
//! changes what they read or write. None outlasts its transaction.

use std::sync::LazyLock;

use outbox_core::limits::transfer_time;

/// How long the server lets one statement wait for a lock, and run in all, in seconds.
///
/// The server must give up before we do. It does not notice that a waiting statement's client has
/// gone, so each abandoned one would keep a session, until none was left for writers.
#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    lock: u32,
    statement: u32,
    /// How long it may wait for our next statement, with the transaction open.
    idle: u32,
}

impl Timeouts {
    /// Within the relay's own deadlines, even after a wait for a pooled connection.
    pub const RELAY: Self = Self { lock: 3, statement: 9, idle: 5 };
    /// Long enough to outwait a relay that froze while it held a lock.
    pub const OPERATOR: Self = Self { lock: 10, statement: 20, idle: 5 };

    /// For a read whose answer is this large. The server counts the time that it waits to send it,
    /// and it is idle while the end of it is on its way. Postgres sends bytes as two digits each.
    pub fn for_sending(self, bytes: usize) -> Self {
        let seconds = transfer_time(2 * bytes).as_secs() as u32;
        Self { statement: self.statement + seconds, idle: self.idle + seconds, ..self }
    }

    pub fn with_longer_statements(self, seconds: u32) -> Self {
        Self { statement: self.statement.saturating_add(seconds), ..self }
    }
}

/// `SET` takes no snapshot, so a `LOCK` after it still comes before the transaction's own.
pub(super) fn postgres(Timeouts { lock, statement, idle }: Timeouts) -> String {
    format!(
        "SET LOCAL lock_timeout = '{lock}s'; SET LOCAL statement_timeout = '{statement}s'; \
         SET LOCAL idle_in_transaction_session_timeout = '{idle}s'; \
         {POSTGRES_MEANING}; {POSTGRES_PLANS}"
    )
}

/// With `row_security` off, a policy that would hide rows raises an error instead.
const POSTGRES_MEANING: &str = "SET LOCAL client_encoding = 'UTF8'; \
    SET LOCAL bytea_output = 'hex'; SET LOCAL row_security = off";

/// The outbox's tables swing between empty and huge, so statistics mislead the planner. Every
/// statement is written for one index, and these settings leave it no other plan.
const POSTGRES_PLANS: &str = "SET LOCAL enable_indexscan = on; SET LOCAL enable_seqscan = off; \
    SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off; \
    SET LOCAL max_parallel_workers_per_gather = 0";

/// A MySQL session variable, and how to mark the assignments of one that only some servers have.
struct Variable {
    name: &'static str,
    only_on: Option<&'static str>,
}

const MYSQL_ONLY: Option<&str> = Some("/*!80000");
const MARIADB_ONLY: Option<&str> = Some("/*M!");

fn mysql_variables(Timeouts { lock, statement, idle }: Timeouts) -> [(Variable, String); 14] {
    let set = |name, value: &dyn ToString| (Variable { name, only_on: None }, value.to_string());
    let set_on = |only_on, name, value: u32| (Variable { name, only_on }, value.to_string());
    [
        set("character_set_client", &"utf8mb4"),
        set("character_set_results", &"utf8mb4"),
        set("collation_connection", &"utf8mb4_general_ci"),
        // Nothing is cut short silently, and a zero date from a lenient writer can be copied.
        set("sql_mode", &"'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'"),
        // In a zone with daylight saving, an hour of each year is ambiguous.
        set("time_zone", &"'+00:00'"),
        set("sql_select_limit", &u64::MAX),
        set("sql_safe_updates", &0),
        set("sql_big_selects", &1),
        set("wait_timeout", &idle),
        set("lock_wait_timeout", &lock),
        set("innodb_lock_wait_timeout", &lock),
        set_on(MYSQL_ONLY, "max_execution_time", statement * 1000),
        set_on(MARIADB_ONLY, "max_statement_time", statement),
        // MySQL would report a table's next id from a cache that is a day old.
        set_on(MYSQL_ONLY, "information_schema_stats_expiry", 0),
    ]
}

/// MySQL has no settings for one transaction, so this keeps each old value for [`MYSQL_RESTORE`].
pub(super) fn mysql(timeouts: Timeouts) -> String {
    let variables = mysql_variables(timeouts);
    let save = variables.iter().map(|(variable @ Variable { name, .. }, _)| {
        (variable, format!("@outbox_{name} = @@{name}"))
    });
    let change = variables
        .iter()
        .map(|(variable, value)| (variable, format!("{} = {value}", variable.name)));
    set_statement(save.chain(change))
}

pub(super) static MYSQL_RESTORE: LazyLock<String> = LazyLock::new(|| {
    let variables = mysql_variables(Timeouts::RELAY);
    set_statement(variables.iter().map(|(variable @ Variable { name, .. }, _)| {
        (variable, format!("{name} = @outbox_{name}"))
    }))
});

fn set_statement<'a>(assignments: impl Iterator<Item = (&'a Variable, String)>) -> String {
    let mut sql = String::from("SET");
    for (index, (variable, assignment)) in assignments.enumerate() {
        let comma = if index == 0 { "" } else { "," };
        sql += &match variable.only_on {
            Some(comment) => format!(" {comment} {comma} {assignment} */"),
            None => format!("{comma} {assignment}"),
        };
    }
    sql
}
