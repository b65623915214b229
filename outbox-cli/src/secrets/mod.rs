//! Secrets that change while a relay runs: in a file, or from a command.

mod command;

use std::future::ready;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use outbox_core::Secret;
use outbox_url::DatabaseUrl;

pub use self::command::SecretCommand;
use crate::settings::values;

#[derive(clap::Args, Clone, Default)]
pub struct DatabasePassword {
    /// A file that holds the database's password, which is read again for each connection
    #[arg(long, env = "OUTBOX_DATABASE_PASSWORD_FILE", value_name = "FILE")]
    database_password_file: Option<PathBuf>,
    /// A command that prints the database's password, which is run again for each connection
    #[arg(long, env = "OUTBOX_DATABASE_PASSWORD_COMMAND", value_name = "COMMAND")]
    #[arg(conflicts_with = "database_password_file")]
    database_password_command: Option<SecretCommand>,
}

impl DatabasePassword {
    /// Makes `url` take its password from here, if one is given.
    pub fn apply(&self, url: DatabaseUrl) -> Result<DatabaseUrl> {
        let password = match (self.database_password_file.clone(), &self.database_password_command)
        {
            (Some(file), _) => from_fn(move || {
                let text =
                    values::read_text(&file).context("cannot read --database-password-file")?;
                Ok(without_line_end(&text))
            }),
            (None, Some(command)) => command.secret(),
            (None, None) => return Ok(url),
        };
        if let DatabaseUrl::Sqlite(_) = url {
            bail!("SQLite has no password; remove its file or command from the settings");
        }
        Ok(url.password_from(password))
    }
}

/// The URL in `--database-file`, as it is each time.
pub fn database_url_in(file: PathBuf) -> Secret {
    from_fn(move || values::url("database", None, Some(&file)))
}

fn from_fn(read: impl Fn() -> Result<String> + Send + Sync + 'static) -> Secret {
    Secret::new(move || ready(read().map_err(|error| format!("{error:#}"))))
}

/// Spaces stay, because they may be part of a password.
fn without_line_end(text: &str) -> String {
    text.trim_end_matches(['\r', '\n']).into()
}
