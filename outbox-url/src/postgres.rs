//! Postgres URLs, with libpq's variables and default files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::host::{self, Host};
use super::parameters::Parameters;
use super::renewal::Renewal;
use super::tls::{self, Tls, TlsMode};
use super::{Result, pgpass, refuse, syntax};

/// libpq's variables, and the keys whose defaults they are. Those that nothing takes are refused.
const VARIABLES: &[(&str, &str)] = &[
    ("PGAPPNAME", "applicationname"),
    ("PGCHANNELBINDING", "channelbinding"),
    ("PGCONNECT_TIMEOUT", "connecttimeout"),
    ("PGDATABASE", "dbname"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGOPTIONS", "options"),
    ("PGPASSFILE", "passfile"),
    ("PGPASSWORD", "password"),
    ("PGPORT", "port"),
    ("PGREQUIREAUTH", "requireauth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGSERVICE", "service"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLMINPROTOCOLVERSION", "sslminprotocolversion"),
    ("PGTARGETSESSIONATTRS", "targetsessionattrs"),
    ("PGUSER", "user"),
];

const HARMLESS: &[&str] = &[
    // The store sets these itself.
    "clientencoding",
    "encoding",
    "timezone",
    // Our own deadlines find a dead peer.
    "keepalives",
    "keepalivescount",
    "keepalivesidle",
    "keepalivesinterval",
    "logintimeout",
    "tcpusertimeout",
    // They choose between ways to the same result.
    "fallbackapplicationname",
    "loadbalancehosts",
    "sslcompression",
    "sslnegotiation",
    // For Prisma, Supabase, Node, pgx and JDBC alone.
    "pgbouncer",
    "supa",
    "uselibpqcompat",
    "defaultqueryexecmode",
    "poolmaxconns",
    "poolmaxconnidletime",
    "poolmaxconnlifetime",
    "poolminconns",
    "preparethreshold",
    "rewritebatchedinserts",
    "stringtype",
];

const IS_PRIMARY: &str = "SELECT NOT pg_is_in_recovery()";
const IS_WRITABLE: &str = "SELECT current_setting('transaction_read_only') = 'off'";

/// What a Postgres URL asks for.
#[derive(Clone)]
#[non_exhaustive]
pub struct PostgresUrl {
    /// One or more, to be tried in order for each new connection.
    pub hosts: Vec<Host>,
    /// The role to log in as.
    pub user: String,
    /// The database's name.
    pub database: String,
    /// Where the tables are, unless their names say otherwise.
    pub schema: Option<String>,
    /// What the server shows the session as.
    pub application_name: Option<String>,
    /// From `target_session_attrs`: a query that returns true on a host that may be used.
    pub host_check: Option<&'static str>,
    /// How long one host may take to let us in.
    pub connect_timeout: Duration,
    /// sqlx's `statement-cache-capacity`.
    pub statement_cache: Option<usize>,
    /// Whether `channel_binding=require` is why the certificate is verified.
    pub verifies_for_channel_binding: bool,
    options: Vec<String>,
    pub(crate) password: Option<String>,
    password_file: Option<PathBuf>,
    tls: Tls,
    pub(crate) renewal: Renewal,
}

impl PostgresUrl {
    pub(crate) fn parse(text: &str, jdbc: bool) -> Result<Self> {
        let mut parameters = syntax::server(text)?;
        // sqlx would send both, where libpq sends only the URL's.
        if let (Some(own), Some(inherited)) = (parameters.get("options"), variable("PGOPTIONS"))
            && own != inherited
        {
            return refuse("both options and PGOPTIONS are set; use one of them");
        }
        for (name, key) in VARIABLES {
            if let Some(value) = variable(name) {
                parameters.or_insert(key, name, value);
            }
        }
        // JDBC verifies where libpq only encrypts.
        if jdbc && parameters.get("ssl") == Some("true") {
            parameters.or_insert("sslmode", "ssl", "verify-full".into());
        }

        let Some(user) = parameters.text("user").or_else(|| whoami::username().ok()) else {
            return refuse("it names no user; use postgres://USER@HOST/DATABASE");
        };
        let (tls, verifies_for_channel_binding) = tls(&mut parameters)?;
        let host_checks =
            [("any", None), ("primary", Some(IS_PRIMARY)), ("read-write", Some(IS_WRITABLE))];
        let servers =
            [("any", None), ("primary", Some(IS_WRITABLE)), ("master", Some(IS_WRITABLE))];
        let host_check = parameters.choice("targetsessionattrs", &host_checks)?.flatten();
        let jdbc_host_check = parameters.choice("targetservertype", &servers)?.flatten();
        let url = Self {
            hosts: hosts(&mut parameters)?,
            database: parameters.text("dbname").unwrap_or_else(|| user.clone()),
            user,
            schema: schema(&mut parameters)?,
            application_name: parameters.text("applicationname"),
            host_check: host_check.or(jdbc_host_check),
            connect_timeout: parameters.connect_timeout()?,
            statement_cache: parameters.number("statementcachecapacity")?,
            verifies_for_channel_binding,
            options: options(&mut parameters),
            password: parameters.text("password"),
            password_file: parameters.text("passfile").map(Into::into),
            tls,
            renewal: Renewal::default(),
        };
        parameters.allow("gssencmode", &["disable", "prefer"])?;
        parameters.allow("sslcertmode", &["allow"])?;
        parameters.allow("sslminprotocolversion", &["tlsv1", "tlsv1.1", "tlsv1.2"])?;
        parameters.allow("sslsni", &["1"])?;
        parameters.finish(HARMLESS)?;
        Ok(url)
    }

    /// The password for `host`, which is empty if there is none. A password file is read anew.
    pub fn password(&self, host: &Host) -> String {
        let from_file = || {
            let file = self.password_file.clone().or_else(|| in_home(".pgpass"))?;
            let name = if host.is_socket() { "localhost" } else { &host.name };
            pgpass::find(&file, [name, &host.port.to_string(), &self.database, &self.user])
        };
        self.password.clone().or_else(from_file).unwrap_or_default()
    }

    /// How to secure a connection to `host`. Postgres has no TLS on a Unix socket.
    pub fn tls(&self, host: &Host) -> Tls {
        match host.is_socket() {
            true => Tls { mode: TlsMode::Disable, authority: None, identity: None },
            false => self.tls.clone(),
        }
    }

    /// The `options` to start a session with, which may be empty.
    ///
    /// The schema `public` is left out. It is the server's default, and Prisma names it in URLs
    /// that lead to poolers, which refuse `options`.
    pub fn options(&self) -> String {
        let schema = self.schema.as_ref().filter(|schema| *schema != "public");
        let search_path = schema.map(|schema| setting("search_path", &format!("\"{schema}\"")));
        Vec::from_iter(self.options.iter().cloned().chain(search_path)).join(" ")
    }

    /// Puts `table` in the URL's schema, unless it is given as `SCHEMA.NAME`.
    pub fn qualify(&self, table: &str) -> String {
        match &self.schema {
            Some(schema) if !table.contains('.') => format!("{schema}.{}", table.trim()),
            _ => table.into(),
        }
    }
}

fn hosts(parameters: &mut Parameters) -> Result<Vec<Host>> {
    let mut list = |key| {
        let text = parameters.text(key);
        Vec::from_iter(text.iter().flat_map(|text| text.split(',')).map(str::to_owned))
    };
    let (names, addresses, mut ports) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if let [only] = &ports[..] {
        ports = vec![only.clone(); count];
    }
    if [&names, &addresses, &ports].iter().any(|list| !list.is_empty() && list.len() != count) {
        return refuse("host, hostaddr and port differ in length; use one entry for each host");
    }
    let host = |index: usize| {
        let [name, address, port] =
            [&names, &addresses, &ports].map(|list| list.get(index).map_or("", String::as_str));
        let port = host::port(port, 5432)?;
        if address.is_empty() {
            return Host::new(if name.is_empty() { default_host(port) } else { name }, port);
        }
        let Ok(ip) = address.parse() else {
            return refuse("hostaddr cannot be read; use an IP address");
        };
        let name = if name.is_empty() || name.starts_with('/') { address } else { name };
        Ok(Host { address: Some(ip), ..Host::new(name, port)? })
    };
    (0..count).map(host).collect()
}

/// Each build of libpq has one of these directories compiled in.
fn default_host(port: u16) -> &'static str {
    let has_socket = |directory: &&str| Path::new(&format!("{directory}/.s.PGSQL.{port}")).exists();
    ["/var/run/postgresql", "/tmp"].into_iter().find(has_socket).unwrap_or("localhost")
}

/// Also returns whether it was strengthened to stand in for channel binding.
fn tls(parameters: &mut Parameters) -> Result<(Tls, bool)> {
    let mut request = tls::Request::take(parameters)?;
    if let (None, Some(mode)) = (request.mode, variable("PGSSLMODE")) {
        parameters.or_insert("sslmode", "PGSSLMODE", mode);
        request.mode = parameters.choice("sslmode", tls::MODES)?;
    }
    if variable("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
        request.mode.get_or_insert(TlsMode::Require);
    }
    let bindings = [("disable", false), ("prefer", false), ("require", true)];
    let binding = parameters.choice("channelbinding", &bindings)?.unwrap_or(false);

    let default = |name, file| variable(name).map(PathBuf::from).or_else(|| in_home(file));
    request.certificate =
        request.certificate.or(default("PGSSLCERT", ".postgresql/postgresql.crt"));
    if request.certificate.is_some() {
        request.key = request.key.or(default("PGSSLKEY", ".postgresql/postgresql.key"));
    }
    // Where libpq could fall back to plain text, a default authority does not insist on TLS.
    let needs_tls = binding || request.mode >= Some(TlsMode::Require);
    let is_system = |file: &PathBuf| file.as_os_str() == "system";
    let inherited = default("PGSSLROOTCERT", ".postgresql/root.crt");
    request.authority = request.authority.or(inherited.filter(|it| needs_tls || is_system(it)));
    if request.authority.take_if(|file| is_system(file)).is_some()
        && *request.mode.get_or_insert(TlsMode::VerifyFull) != TlsMode::VerifyFull
    {
        return refuse("sslrootcert=system is too weak with this sslmode; use sslmode=verify-full");
    }

    // Our drivers cannot bind a channel. A verified certificate keeps out the same attacker.
    let strengthen = binding && request.mode < Some(TlsMode::VerifyCa);
    if strengthen && request.mode.replace(TlsMode::VerifyFull) == Some(TlsMode::Disable) {
        return refuse("channel_binding=require needs TLS; use sslmode=verify-full");
    }
    Ok((request.resolve()?, strengthen))
}

/// Prisma's `schema`, or a `search_path` that is one plain name.
fn schema(parameters: &mut Parameters) -> Result<Option<String>> {
    let is_plain = |name: &str| name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    let path = parameters.get("searchpath");
    if path.is_some() && parameters.get("schema").is_some() {
        return refuse("it has both a schema and a search path; use one of them");
    }
    let key = if path.is_some_and(is_plain) { "searchpath" } else { "schema" };
    match parameters.text(key) {
        Some(name) if !is_plain(&name.to_ascii_lowercase().replace('-', "_")) => {
            refuse("its schema cannot hold an outbox; use a name of letters, digits, `_` and `-`")
        }
        schema => Ok(schema),
    }
}

fn options(parameters: &mut Parameters) -> Vec<String> {
    // Go, Java and Python write the spaces in `-c a=1 -c b=2` as `+`.
    let given = parameters.text("options").map(|it| it.replace("-c+", "-c ").replace("+-", " -"));
    let mut options = Vec::from_iter(given);
    options.extend(parameters.text("searchpath").map(|path| setting("search_path", &path)));
    // sqlx's `options[NAME]=VALUE`.
    for parameter in parameters.take_prefixed("options[") {
        let name = parameter.name.split(['[', ']']).nth(1).unwrap_or_default();
        options.push(setting(name, &parameter.value));
    }
    options
}

fn setting(name: &str, value: &str) -> String {
    format!("-c {name}={}", value.replace('\\', r"\\").replace(' ', r"\ "))
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

fn in_home(file: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(file)).filter(|file| file.exists())
}
