//! What an operator asks to have adopted.

/// The kind of outbox that a table belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldOutbox {
    /// A relay polls for rows whose `published_at` is null.
    Textbook,
    /// Debezium's outbox event router reads the inserts from the database's log.
    Debezium,
}

/// What becomes of the unpublished rows that the old table already has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExistingRows {
    /// They are copied in order. If the table does not tell their order, that is an error.
    #[default]
    Copy,
    /// They are copied, in the likeliest order where the table does not tell it.
    GuessOrder,
    /// They are left to the old relay, which must finish them before a new one starts.
    Skip,
}

/// Names a table to take over, for [`SqlStore::adoption`](crate::SqlStore::adoption).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adopt {
    /// The kind of outbox.
    pub from: OldOutbox,
    /// Its table, as `[SCHEMA.]NAME`.
    pub table: String,
    /// Roles and the columns that have them, such as `("published_at", "sent_at")`, where the
    /// names are not the usual ones. An empty name means that no column has the role.
    pub columns: Vec<(String, String)>,
    /// What becomes of the rows it already has.
    pub existing: ExistingRows,
    /// The zone of its times that have none, such as `Europe/Berlin` or `+02:00`. By default UTC.
    pub time_zone: Option<String>,
    /// Whether each event id gets the table's name before it, as in `billing.outbox:7`. A table whose
    /// ids are numbers needs this if the outbox has such ids from elsewhere.
    pub qualify_ids: bool,
}

impl Adopt {
    /// For a table with the usual columns.
    pub fn new(from: OldOutbox, table: &str) -> Self {
        Self {
            from,
            table: table.into(),
            columns: Vec::new(),
            existing: ExistingRows::Copy,
            time_zone: None,
            qualify_ids: false,
        }
    }
}
