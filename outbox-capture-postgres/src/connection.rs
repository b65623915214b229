//! Replication connections, and the URL they are made from.

use std::time::Duration;

use outbox_core::StoreError;
use percent_encoding::percent_decode_str;
use pgwire_replication::{PgWireError, ReplicationClient, ReplicationConfig, SslMode};
use tokio::time::timeout;
use url::Url;

/// What the server calls us in `pg_stat_replication`, and matches standby names against.
pub(crate) const APPLICATION_NAME: &str = "outbox_capture";

/// A frozen relay's slot would pin the log, so the server drops a silent stream. Making a slot
/// waits for open transactions, and pins the log too, so that gives up as well.
const SESSION_OPTIONS: &str = "-c wal_sender_timeout=15s -c lock_timeout=8s";
const DEADLINE: Duration = Duration::from_secs(10);

/// Where to connect, and as whom.
pub(crate) struct Target(ReplicationConfig);

impl Target {
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        let invalid = |problem: &str| {
            StoreError::Misconfigured(format!(
                "log capture cannot use the database URL: {problem}; use postgres://USER:PASSWORD@HOST/DATABASE"
            ))
        };
        let url = Url::parse(url.trim()).map_err(|error| invalid(&error.to_string()))?;
        if !matches!(url.scheme(), "postgres" | "postgresql") {
            return Err(invalid("only Postgres has a log to follow"));
        }
        let setting = |keys: &[&str], part: Option<&str>, variable: &str| {
            let query = url.query_pairs().filter(|(key, _)| keys.contains(&&**key)).last();
            let part = part.filter(|part| !part.is_empty());
            let part = part.map(|part| percent_decode_str(part).decode_utf8_lossy());
            query
                .map(|(_, value)| value)
                .or(part)
                .map(String::from)
                .or_else(|| std::env::var(variable).ok())
        };
        let host = url.host_str().map(|host| host.trim_matches(['[', ']']));
        let host = setting(&["host"], host, "PGHOST").unwrap_or_else(|| "localhost".into());
        let port = setting(&["port"], url.port().map(|port| port.to_string()).as_deref(), "PGPORT");
        let user = setting(&["user"], Some(url.username()), "PGUSER")
            .ok_or_else(|| invalid("it names no user"))?;
        let password = setting(&["password"], url.password(), "PGPASSWORD").unwrap_or_default();
        let database = setting(&["dbname"], url.path().strip_prefix('/'), "PGDATABASE");

        let mut config = ReplicationConfig::new(
            &host,
            &user,
            password,
            database.unwrap_or(user.clone()),
            "",
            "",
        )
        .with_port(
            port.map_or(Ok(5432), |port| port.parse())
                .map_err(|_| invalid("its port is no number"))?,
        )
        .with_application_name(APPLICATION_NAME)
        .with_status_interval(Duration::from_secs(1))
        .with_wakeup_interval(Duration::from_secs(5))
        .with_buffer_size(64)
        .with_options(format!(
            "{} {SESSION_OPTIONS}",
            setting(&["options"], None, "PGOPTIONS").unwrap_or_default()
        ));
        let file = |keys, variable| setting(keys, None, variable).map(Into::into);
        config.tls.ca_pem_path = file(&["sslrootcert", "ssl-root-cert", "ssl-ca"], "PGSSLROOTCERT");
        config.tls.client_cert_pem_path = file(&["sslcert", "ssl-cert"], "PGSSLCERT");
        config.tls.client_key_pem_path = file(&["sslkey", "ssl-key"], "PGSSLKEY");
        let mode = setting(&["sslmode", "ssl-mode"], None, "PGSSLMODE").unwrap_or_default();
        config.tls.mode = match mode.to_ascii_lowercase().as_str() {
            _ if config.is_unix_socket() => SslMode::Disable,
            "disable" => SslMode::Disable,
            "" | "allow" | "prefer" => SslMode::Prefer,
            // As in libpq, naming an authority is asking for it to be checked.
            "require" if config.tls.ca_pem_path.is_some() => SslMode::VerifyCa,
            "require" => SslMode::Require,
            "verify-ca" => SslMode::VerifyCa,
            "verify-full" => SslMode::VerifyFull,
            _ => return Err(invalid("its sslmode is not one of Postgres's")),
        };
        config.tls.sni_hostname = Some(host);
        Ok(Self(config))
    }
}

/// A replication connection. It takes SQL until it starts to stream.
pub(crate) struct Connection {
    pub client: ReplicationClient,
    user: String,
}

impl Connection {
    /// `slot` and `publication` matter only if it is to stream.
    pub async fn open(target: &Target, slot: &str, publication: &str) -> Result<Self, StoreError> {
        let mut config = target.0.clone();
        (config.slot, config.publication) = (slot.into(), publication.into());
        let user = config.user.clone();
        let client = ReplicationClient::connect_gated(config)
            .await
            .map_err(|error| classify(&error, &user))?;
        Ok(Self { client, user })
    }

    /// The first row's values as text, where a null is empty.
    pub async fn query<const N: usize>(&mut self, sql: &str) -> Result<[String; N], StoreError> {
        let rows = within_deadline(self.client.simple_query(sql), &self.user).await?;
        let mut values = rows.into_iter().next().into_iter().flatten();
        Ok(std::array::from_fn(|_| {
            String::from_utf8_lossy(&values.next().flatten().unwrap_or_default()).into()
        }))
    }

    pub async fn start_streaming(&mut self) -> Result<(), StoreError> {
        let start = async {
            self.client.start().await?;
            self.client.wait_started().await
        };
        within_deadline(start, &self.user).await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // The client's own drop says goodbye first, and could wait for ever on a silent socket.
        self.client.abort();
    }
}

async fn within_deadline<T>(
    call: impl Future<Output = Result<T, PgWireError>>,
    user: &str,
) -> Result<T, StoreError> {
    match timeout(DEADLINE, call).await {
        Ok(answer) => answer.map_err(|error| classify(&error, user)),
        Err(_) => {
            Err(StoreError::Unavailable("the replication connection did not answer in time".into()))
        }
    }
}

fn classify(error: &PgWireError, user: &str) -> StoreError {
    let text = error.to_string();
    let code = text.rsplit_once("(SQLSTATE ").map_or("", |(_, code)| code.trim_end_matches(')'));
    let advice = match (code, error) {
        ("42501", _) => format!("run `ALTER ROLE {} REPLICATION`", quote(user)),
        // The same code stands for a server or role with too many connections, which passes.
        ("53300", _) if text.contains("max_wal_senders") => {
            "each relay takes two; raise max_wal_senders and restart Postgres".into()
        }
        ("08P01", _) => "connect to Postgres itself, not through a pooler".into(),
        ("28000" | "28P01" | "3D000", _) | (_, PgWireError::Auth(_) | PgWireError::Tls(_)) => {
            "check the URL's user, password, database name and TLS options".into()
        }
        _ => return StoreError::Unavailable(text),
    };
    StoreError::Misconfigured(format!("log capture cannot connect: {text}; {advice}"))
}

pub(crate) fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}
