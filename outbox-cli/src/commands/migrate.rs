pub mod many;

use std::io::{Write, stdout};

use anyhow::{Result, anyhow, bail};
use outbox_sql::{Dialect, Migrated, Role};

use crate::database::{Database, InboxTable, open_or_create};
use crate::terminal::print_line;

/// Create the outbox's or the inbox's tables, or bring them up to date
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox migrate --database postgres://app@localhost/shop
  outbox migrate --database mysql://app@localhost/billing --for both
  outbox migrate --print --dialect postgres --grant writer=shop --grant relay=relay > 0007_outbox.sql")]
pub struct Args {
    #[command(flatten)]
    pub(super) database: Database,
    #[command(flatten)]
    inbox: InboxTable,
    /// Which tables
    #[arg(long = "for", value_name = "TABLES", default_value = "outbox")]
    tables: Tables,
    /// Print the SQL for your own migration tool, and connect to nothing
    #[arg(long, requires = "dialect")]
    print: bool,
    /// The SQL to print: postgres, mysql or sqlite
    #[arg(long, requires = "print", value_parser = dialect)]
    dialect: Option<Dialect>,
    /// The schema version to print from; 0 is an empty database
    #[arg(long, requires = "print", value_name = "VERSION", default_value_t = 0)]
    from: u32,
    /// Also print the least grants for a writer, relay, operator or consumer; may be repeated
    #[arg(long, requires = "print", value_name = "ROLE=USER")]
    grant: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Tables {
    /// A producer's
    Outbox,
    /// A consumer's
    Inbox,
    Both,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        if let Some(dialect) = self.dialect {
            return Ok(write!(stdout(), "{}", self.sql(dialect)?)?);
        }
        let (outbox, inbox) = (self.database.outbox()?, self.inbox.inbox()?);
        let pool = open_or_create(self.database.url()?).await?;
        // No deadline fits: indexing a large history takes as long as it takes.
        if self.tables != Tables::Inbox {
            report("outbox", outbox.store(pool.clone()).migrate().await?)?;
        }
        if self.tables != Tables::Outbox {
            report("inbox", inbox.migrate(pool).await?)?;
        }
        Ok(())
    }

    fn sql(&self, dialect: Dialect) -> Result<String> {
        let (outbox, inbox) = (self.database.outbox()?, self.inbox.inbox()?);
        let mut parts = Vec::new();
        if self.tables != Tables::Inbox {
            parts.push(outbox.migration_sql(dialect, self.from));
        }
        if self.tables != Tables::Outbox {
            parts.push(inbox.migration_sql(dialect, self.from));
        }
        for grant in &self.grant {
            parts.push(
                match grant.split_once('=').map(|(role, user)| (role.trim(), user.trim())) {
                    Some(("writer", user)) => outbox.grants_sql(dialect, Role::Writer, user),
                    Some(("relay", user)) => outbox.grants_sql(dialect, Role::Relay, user),
                    Some(("operator", user)) => outbox.grants_sql(dialect, Role::Operator, user),
                    Some(("consumer", user)) => inbox.grants_sql(dialect, user),
                    _ => bail!(
                        "--grant takes writer=USER, relay=USER, operator=USER or consumer=USER"
                    ),
                }?,
            );
        }
        parts.retain(|part| !part.is_empty());
        Ok(parts.join("\n"))
    }
}

fn report(tables: &str, migrated: Migrated) -> std::io::Result<()> {
    print_line(match migrated {
        Migrated { from: 0, to } => format!("Created the {tables} at schema version {to}."),
        Migrated { from, to } if from == to => {
            format!("The {tables} is up to date, at schema version {to}.")
        }
        Migrated { from, to } => {
            format!("Migrated the {tables} from schema version {from} to {to}.")
        }
    })
}

/// The library's error quotes the text, which here may be a URL with its password.
fn dialect(text: &str) -> Result<Dialect> {
    text.parse().map_err(|_| anyhow!("use postgres, mysql or sqlite"))
}
