//! Adoption's `.sql` files, and the values for their placeholders.

use std::fmt::{self, Display};

use crate::Dialect;
use crate::database::names::TableName;
use crate::database::sql_file::SqlFile;

/// The files are read as one, so that each can use the others' fragments.
static SQL: SqlFile = SqlFile::new(concat!(
    include_str!("bridge.sql"),
    include_str!("catalogue.sql"),
    include_str!("copy.sql"),
    include_str!("event.sql"),
    include_str!("numbering.sql"),
    include_str!("order.sql"),
    include_str!("transaction.sql"),
));

/// Renders the statements between one old table and one outbox.
///
/// Most statements need many of the same values, so these are gathered here once, where other rooms
/// pass them to `sql!` each time.
#[derive(Clone)]
pub(super) struct Statements {
    pub dialect: Dialect,
    outbox: TableName,
    placeholders: Vec<(&'static str, String)>,
}

impl Statements {
    pub fn new(dialect: Dialect, old: &TableName, outbox: &TableName) -> Self {
        let mut placeholders = vec![
            ("old.name", old.bare(dialect, "")),
            ("old.label", old.to_string()),
            ("old.mysql_schema", old.mysql_schema()),
        ];
        for name in [
            "old",
            "old_outbox_bridge",
            "old_outbox_mark",
            "old_outbox_is_json",
            "old_outbox_adopted",
            "old_outbox_highest",
            "old_outbox_reuse",
        ] {
            let suffix = name.trim_start_matches("old");
            placeholders.push((name, old.table(dialect, suffix)));
        }
        Self { dialect, outbox: outbox.clone(), placeholders }
    }

    /// The same with one more placeholder. `value` is pasted in, so it must be SQL.
    pub fn with(&self, placeholder: &'static str, value: impl Display) -> Self {
        let mut statements = self.clone();
        statements.placeholders.push((placeholder, value.to_string()));
        statements
    }

    pub fn render(&self, name: &str) -> String {
        let arguments =
            self.placeholders.iter().map(|(name, value)| (*name, value as &dyn Display));
        SQL.render(self.dialect, &self.outbox, name, &Vec::from_iter(arguments))
    }

    /// The statement if `is_needed`, and otherwise an empty one, which is not sent.
    pub fn render_if(&self, is_needed: bool, name: &str) -> String {
        if is_needed { self.render(name) } else { String::new() }
    }
}

impl fmt::Debug for Statements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "statements for {} on {}", self.outbox, self.dialect)
    }
}

/// Ends each statement with a semicolon, and puts `gap` between them. It leaves out empty ones.
pub(super) fn script(statements: &[String], gap: &str) -> String {
    let present = statements.iter().filter(|sql| !sql.is_empty());
    Vec::from_iter(present.map(|sql| format!("{sql};"))).join(gap)
}
