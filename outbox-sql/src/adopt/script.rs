//! An adoption as a script, which runs in a session that is not ours.

use super::bridge::drop_ledger;
use super::{Adoption, ExistingRows, patience};
use crate::Dialect;

/// A row policy that would hide events becomes an error. A MySQL trigger keeps the `sql_mode` that
/// it was made under, and a lenient one would cut long ids short.
fn opening(dialect: Dialect) -> &'static [&'static str] {
    dialect.pick(
        &["BEGIN ISOLATION LEVEL READ COMMITTED", "SET LOCAL row_security = off"],
        &[
            "SET @adopt_sql_mode = @@sql_mode, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",
            "BEGIN",
        ],
        &["BEGIN IMMEDIATE"],
    )
}

fn closing(dialect: Dialect) -> &'static [&'static str] {
    dialect.pick(&[], &["SET sql_mode = @adopt_sql_mode"], &[])
}

impl Adoption {
    /// The same work as a script, for teams that run their own migrations. It keeps writers out while
    /// it copies every unpublished row, and tries only once.
    pub fn sql(&self) -> String {
        let (bridge, dialect) = (&self.bridge, self.bridge.dialect);
        let owned =
            |statements: &[&str]| Vec::from_iter(statements.iter().map(|&sql| sql.to_owned()));
        let mut script = owned(opening(dialect));
        script.extend(owned(patience::brief_waits(dialect)));
        script.extend([bridge.prepare(), bridge.lock()].concat());
        if self.existing != ExistingRows::Skip {
            script.extend(bridge.copy("1 = 1"));
        }
        script.extend([bridge.forward(), bridge.mark()].concat());
        script.extend(owned(patience::ending(dialect)));
        let published_at = bridge.columns.published_at.as_ref();
        script.extend(published_at.map(|column| bridge.set_published(column, &bridge.is_copied())));
        script.extend(drop_ledger(&bridge.old, dialect));
        script.extend(owned(closing(dialect)));
        script.join(";\n\n") + ";\n"
    }
}
