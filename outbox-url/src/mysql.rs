//! MySQL and MariaDB URLs.

use std::time::Duration;

use super::host::{self, Host};
use super::renewal::Renewal;
use super::tls::{self, Tls, TlsMode};
use super::{Result, refuse, syntax};

const HARMLESS: &[&str] = &[
    // We always speak utf8mb4, in UTC.
    "characterencoding",
    "charactersetresults",
    "charset",
    "collation",
    "connectioncollation",
    "connectiontimezone",
    "encoding",
    "loc",
    "servertimezone",
    "timezone",
    "useunicode",
    // For Go, JDBC and mysql_async alone.
    "allowmultiqueries",
    "allownativepasswords",
    "allowpublickeyretrieval",
    "autoreconnect",
    "cacheprepstmts",
    "interpolateparams",
    "multistatements",
    "parsetime",
    "prefersocket",
    "readtimeout",
    "rewritebatchedstatements",
    "uselegacydatetimecode",
    "useserverprepstmts",
    "writetimeout",
    "zerodatetimebehavior",
];

/// What a MySQL URL asks for.
#[derive(Clone)]
#[non_exhaustive]
pub struct MySqlUrl {
    /// The server.
    pub host: Host,
    /// The account to log in as.
    pub user: String,
    /// Its password.
    pub password: Option<String>,
    /// Where the tables are, unless their names say otherwise.
    pub database: Option<String>,
    /// How to secure a connection.
    pub tls: Tls,
    /// How long the server may take to let us in.
    pub connect_timeout: Duration,
    /// sqlx's `statement-cache-capacity`.
    pub statement_cache: Option<usize>,
    pub(crate) renewal: Renewal,
}

impl MySqlUrl {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut parameters = syntax::server(text)?;
        let name = parameters.text("host").unwrap_or_else(|| "localhost".into());
        if name.contains(',') {
            return refuse("it has several MySQL hosts; use one that leads to the primary");
        }
        let port = host::port(&parameters.text("port").unwrap_or_default(), 3306)?;
        let mut tls = tls::Request::take(&mut parameters)?.resolve()?;
        let host = match parameters.text("socket").map(std::path::absolute) {
            Some(Ok(socket)) => Host::new(&socket.to_string_lossy(), port)?,
            Some(Err(_)) => return refuse("its socket cannot be found; use an absolute path"),
            None => Host::new(&name, port)?,
        };
        // Nobody can stand between us and a Unix socket.
        if host.is_socket() {
            tls.mode = tls.mode.min(TlsMode::Require);
            tls.authority = None;
        }
        let url = Self {
            host,
            user: parameters.text("user").unwrap_or_else(|| "root".into()),
            password: parameters.text("password"),
            database: parameters.text("dbname"),
            tls,
            connect_timeout: parameters.connect_timeout()?,
            statement_cache: parameters.number("statementcachecapacity")?,
            renewal: Renewal::default(),
        };
        parameters.allow("enabledtlsprotocols", &["tlsv1.2", "tlsv1.2,tlsv1.3"])?;
        parameters.finish(HARMLESS)?;
        Ok(url)
    }
}
