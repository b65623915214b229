//! Reads a database URL as `psql` and `mysql` would, once for the store and for log capture.
//!
//! Each parameter is honoured, known to be harmless, or refused by name. Errors quote no value,
//! and the types that hold a password are not `Debug`.

#[cfg(feature = "tls")]
pub mod handshake;
mod host;
mod mysql;
mod parameters;
mod pgpass;
mod postgres;
mod renewal;
mod sqlite;
mod syntax;
mod tls;

pub use host::Host;
pub use mysql::MySqlUrl;
pub use postgres::PostgresUrl;
pub use renewal::RenewalError;
pub use sqlite::SqliteUrl;
pub use tls::{Identity, Tls, TlsMode};

/// What a database URL asks for.
#[derive(Clone)]
pub enum DatabaseUrl {
    /// From `postgres://`, with what the `PG*` variables add.
    Postgres(PostgresUrl),
    /// From `mysql://` or `mariadb://`.
    MySql(MySqlUrl),
    /// From `sqlite://`.
    Sqlite(SqliteUrl),
}

impl std::str::FromStr for DatabaseUrl {
    type Err = UrlError;

    fn from_str(url: &str) -> Result<Self> {
        const FORMS: &str = "use postgres://USER:PASSWORD@HOST/DATABASE, \
            mysql://USER:PASSWORD@HOST/DATABASE or sqlite://FILE";
        let url = url.trim();
        if url.contains(char::is_control) {
            return refuse("it has a line break or another control character; use a single line");
        }
        let jdbc = url.strip_prefix("jdbc:");
        let Some((scheme, rest)) = jdbc.unwrap_or(url).split_once(':') else {
            return refuse(format!("it has no scheme; {FORMS}"));
        };
        // SQLAlchemy adds its driver's name, as in `postgresql+psycopg`.
        match scheme.split('+').next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" | "postgis" => {
                PostgresUrl::parse(rest, jdbc.is_some()).map(Self::Postgres)
            }
            "mysql" | "mariadb" | "mysql2" | "trilogy" => MySqlUrl::parse(rest).map(Self::MySql),
            "sqlite" | "sqlite3" => SqliteUrl::parse(rest).map(Self::Sqlite),
            // It is not quoted: in a URL that lacks a scheme, this is the user's name.
            _ => refuse(format!("its scheme is not one of ours; {FORMS}")),
        }
    }
}

/// Why a URL is refused, and the way out.
#[derive(Debug, thiserror::Error)]
#[error("the database URL cannot be used: {0}")]
pub struct UrlError(String);

type Result<T> = std::result::Result<T, UrlError>;

fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(UrlError(why.into()))
}
