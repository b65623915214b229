use std::io::{Write, stdout};

use anyhow::{Result, anyhow};
use outbox_sql::{Dialect, Migrated};

use crate::database::{Database, open_or_create, promptly};

/// Create the outbox's tables, or bring them up to date
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outbox migrate --database postgres://app@localhost/shop
  outbox migrate --print --dialect postgres > migrations/0007_outbox.sql")]
pub struct Args {
    #[command(flatten)]
    database: Database,
    /// Print the SQL for your own migration tool, and connect to nothing
    #[arg(long, requires = "dialect")]
    print: bool,
    /// The SQL to print: postgres, mysql or sqlite
    #[arg(long, requires = "print", value_parser = dialect)]
    dialect: Option<Dialect>,
    /// The schema version to print from; 0 is an empty database
    #[arg(long, requires = "print", value_name = "VERSION", default_value_t = 0)]
    from: u32,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let outbox = self.database.outbox()?;
        if let Some(dialect) = self.dialect {
            return Ok(write!(stdout(), "{}", outbox.migration_sql(dialect, self.from))?);
        }
        let store = outbox.store(open_or_create(&self.database.url()?).await?);
        Ok(match promptly(store.migrate()).await? {
            Migrated { from: 0, to } => {
                writeln!(stdout(), "Created the outbox at schema version {to}.")
            }
            Migrated { from, to } if from == to => {
                writeln!(stdout(), "The outbox is up to date, at schema version {to}.")
            }
            Migrated { from, to } => {
                writeln!(stdout(), "Migrated the outbox from schema version {from} to {to}.")
            }
        }?)
    }
}

/// The library's error quotes the text, which here may be a URL with its password.
fn dialect(text: &str) -> Result<Dialect> {
    text.parse().map_err(|_| anyhow!("use postgres, mysql or sqlite"))
}
