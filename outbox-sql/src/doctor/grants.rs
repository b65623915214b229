//! Whether this role has every right that a relay needs.

use outbox_core::Finding;

use super::findings::is_denied;
use crate::database::Database;
use crate::database::rows::Rows;
use crate::database::session::Session;
use crate::database::sql_file::{SqlFile, sql};
use crate::driver::{DbError, DbErrorKind};
use crate::tables::Setup;
use crate::{Dialect, Error, Outbox, Role};

static SQL: SqlFile = SqlFile::new(include_str!("grants.sql"));

pub(super) const CHECK: &str = "grants";

pub(super) async fn check(database: &Database) -> Result<Vec<Finding>, Error> {
    match try_each_right(database).await {
        Ok(()) => Ok(vec![Finding::ok(CHECK, "this role can do all that a relay does")]),
        Err(error) if is_denied(&error) => Ok(vec![missing_right(database, &error).await?]),
        Err(error) => Err(error),
    }
}

async fn try_each_right(database: &Database) -> Result<(), Error> {
    let tables = &database.tables;
    Setup::of(database).check_access().await?;

    // A relay starts without the rights below, and history then grows for ever.
    let delete = sql!(tables, SQL.try_to_delete_history);
    let (session, _) = Session::begin_with(&*database.pool, [delete]).await?;
    session.commit().await?;
    if tables.dialect == Dialect::Postgres {
        let denied = database.rows(sql!(tables, SQL.partitions_that_cannot_be_truncated)).await?;
        if let Some(partition) = denied.optional::<String>()? {
            let cause = format!("no TRUNCATE on {partition}");
            return Err(DbError::new(DbErrorKind::Denied, cause).into());
        }
    }
    Ok(())
}

/// The finding for a denial. Where grants would help, its fix is the statements that give them.
pub(super) async fn missing_right(database: &Database, denial: &Error) -> Result<Finding, Error> {
    let tables = &database.tables;
    let message = denial.to_string();
    let (cause, advice) = message.rsplit_once("; ").unwrap_or((&message, ""));
    let fix = if cause.contains("row-level security") {
        advice.into()
    } else if tables.dialect == Dialect::Sqlite {
        "let this user write the database file and its directory".into()
    } else {
        let user: String = database.rows(sql!(tables, SQL.current_role)).await?.one()?;
        let outbox = Outbox::in_table(&tables.name.to_string())?;
        outbox.grants_sql(tables.dialect, Role::Relay, &user)?.trim().replace('\n', " ")
    };
    Ok(Finding::problem(CHECK, format!("this role lacks a right that a relay needs: {cause}"), fix))
}
