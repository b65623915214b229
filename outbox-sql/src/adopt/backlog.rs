//! The SQL that copies the rows which are older than the bridge.

use super::bridge::{Bridge, FORWARD, LEDGER, trigger};
use super::columns::Kind;
use crate::Dialect;

impl Bridge {
    /// Makes what the copy and the triggers need. It can be run again.
    pub fn prepare(&self) -> Vec<String> {
        let (ledger, id) =
            (self.table(LEDGER), self.dialect.pick("text", "VARBINARY(1020)", "TEXT"));
        let create = format!("CREATE TABLE IF NOT EXISTS {ledger} (adopted_id {id} PRIMARY KEY");
        let note = self.ledger_comment();
        let create = match self.dialect {
            Dialect::Postgres => {
                vec![format!("{create})"), format!("COMMENT ON TABLE {ledger} IS '{note}'")]
            }
            Dialect::MySql => vec![format!("{create}) COMMENT '{note}'")],
            Dialect::Sqlite => vec![format!("{create} /* {note} */)")],
        };
        create.into_iter().chain(self.helper()).chain(self.watch_numbers()).collect()
    }

    fn ledger_id(&self) -> String {
        let id = self.row("").old_id();
        self.dialect.pick(id.clone(), format!("CAST({id} AS BINARY)"), id)
    }

    pub fn is_copied(&self) -> String {
        format!(
            "EXISTS (SELECT 1 FROM {} WHERE adopted_id = {})",
            self.table(LEDGER),
            self.ledger_id()
        )
    }

    pub fn is_unpublished(&self) -> String {
        let column = self.columns.published_at.as_ref();
        column.map_or("1 = 1".into(), |column| format!("{} IS NULL", self.row("").value(column)))
    }

    /// Once there is a bridge, whoever built it has copied all that was to be copied.
    fn is_due(&self) -> String {
        format!(
            "{} AND NOT EXISTS ({})",
            self.is_unpublished(),
            trigger(&self.old, self.dialect, FORWARD)
        )
    }

    /// Counts the unpublished rows and their distinct ids, and finds the longest value in each of
    /// `Columns::names`.
    pub fn survey(&self) -> String {
        let (row, length) = (self.row(""), self.dialect.pick("length", "CHAR_LENGTH", "length"));
        let longest =
            self.columns.names().map(|name| format!(", max({length}({}))", row.name(name)));
        let longest: String = longest.collect();
        let (id, old, due) = (self.ledger_id(), self.table(""), self.is_due());
        format!("SELECT count(*), count(DISTINCT {id}){longest} FROM {old} WHERE {due}")
    }

    /// The row's id as a literal that the database has quoted itself.
    fn literal(&self) -> String {
        let id = self.row("").value(&self.columns.id);
        match (self.dialect, self.columns.id.kind) {
            (Dialect::Postgres, _) => format!("quote_literal({id})"),
            (Dialect::MySql, Kind::Integer) => format!("CAST({id} AS CHAR)"),
            (Dialect::MySql, Kind::SixteenBytes) => format!("concat('x''', hex({id}), '''')"),
            (Dialect::MySql, _) => {
                format!("concat('_utf8mb4 x''', hex(CONVERT({id} USING utf8mb4)), '''')")
            }
            (Dialect::Sqlite, _) => format!("nullif(quote({id}), 'NULL')"),
        }
    }

    /// Finds a row that has no id or whose place is in doubt, in the form of [`Self::to_copy`].
    pub fn misfit(&self) -> String {
        format!("SELECT * FROM ({}) due WHERE literal IS NULL OR doubt > 0 LIMIT 1", self.listing())
    }

    fn listing(&self) -> String {
        format!(
            "SELECT {} AS literal, {} AS doubt FROM {} WHERE {}",
            self.literal(),
            self.doubt(),
            self.table(""),
            self.is_due()
        )
    }

    /// The first rows still to copy, and for each whether its place is in doubt. It starts from
    /// the beginning every time: paging on from the last id would miss one that committed late.
    pub fn to_copy(&self, limit: usize) -> String {
        let (listing, copied, order) = (self.listing(), self.is_copied(), self.order("ASC"));
        format!("{listing} AND NOT {copied} ORDER BY {order} LIMIT {limit}")
    }

    /// Newest first, so that an old relay never sees a row without the ones before it.
    pub fn to_mark(&self, limit: usize) -> String {
        let (literal, old) = (self.literal(), self.table(""));
        let (unpublished, copied) = (self.is_unpublished(), self.is_copied());
        let order = self.order("DESC");
        format!(
            "SELECT {literal} FROM {old} WHERE EXISTS (SELECT 1 FROM {}) AND {unpublished} AND {copied} ORDER BY {order} LIMIT {limit}",
            self.table(LEDGER)
        )
    }

    /// Finds a row with one of these [literals](Self::literal) that is not marked.
    pub fn unmarked(&self, ids: &[String]) -> String {
        let (old, unpublished) = (self.table(""), self.is_unpublished());
        format!("SELECT 1 FROM {old} WHERE {} AND {unpublished} LIMIT 1", self.among(ids))
    }

    /// A condition that picks the rows with these [literals](Self::literal).
    pub fn among(&self, ids: &[String]) -> String {
        format!("{} IN ({})", self.row("").value(&self.columns.id), ids.join(", "))
    }

    /// Copies rows, and then notes that they are copied. The two must commit together.
    pub fn copy(&self, which: &str) -> [String; 2] {
        let (names, values) = self.row("").event();
        let rows = format!("FROM {} WHERE {which} AND {}", self.table(""), self.is_due());
        [
            format!(
                "INSERT INTO {} ({names}) SELECT\n    {values}\n{rows}\nAND NOT {}\nORDER BY {}",
                self.outbox,
                self.is_copied(),
                self.order("ASC")
            ),
            format!(
                "{} INTO {} SELECT {} {rows}{}",
                self.dialect.pick("INSERT", "INSERT IGNORE", "INSERT OR IGNORE"),
                self.table(LEDGER),
                self.ledger_id(),
                self.dialect.pick(" ON CONFLICT DO NOTHING", "", "")
            ),
        ]
    }
}
