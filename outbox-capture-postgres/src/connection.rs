//! Replication connections.

use std::io;
use std::time::Duration;

use outbox_core::StoreError;
use outbox_url::handshake::Tunnel;
use outbox_url::{Host, PostgresUrl};
use pgwire_replication::{PgWireError, ReplicationClient, ReplicationConfig};
use tokio::time::{sleep, timeout};

/// What the server calls us in `pg_stat_replication`, and matches standby names against.
pub(crate) const APPLICATION_NAME: &str = "outbox_capture";

/// A frozen relay's slot would pin the log, so the server drops a silent stream. Making a slot
/// waits for open transactions, and pins the log too, so that gives up as well.
const SESSION_OPTIONS: &str = "-c wal_sender_timeout=15s -c lock_timeout=8s";
const DEADLINE: Duration = Duration::from_secs(10);

/// A replication connection. It takes SQL until it starts to stream.
pub(crate) struct Connection {
    pub client: ReplicationClient,
    user: String,
}

impl Connection {
    /// Connects to the first of the URL's hosts that suits it. `slot` and `publication` matter
    /// only if it is to stream.
    pub async fn open(
        url: &PostgresUrl,
        slot: &str,
        publication: &str,
    ) -> Result<Self, StoreError> {
        let url = &url.present(sleep).await.map_err(|error| {
            StoreError::Misconfigured(format!("log capture cannot connect: {error}"))
        })?;
        let mut failures = Vec::new();
        for host in &url.hosts {
            let attempt = timeout(url.connect_timeout, Self::open_at(url, host, slot, publication));
            match attempt.await.unwrap_or_else(|_| Err(no_answer())) {
                Err(StoreError::Unavailable(why)) => failures.push(format!("{host}: {why}")),
                outcome => return outcome,
            }
        }
        Err(StoreError::Unavailable(failures.join("; ")))
    }

    async fn open_at(
        url: &PostgresUrl,
        host: &Host,
        slot: &str,
        publication: &str,
    ) -> Result<Self, StoreError> {
        let user = url.user.clone();
        let tunnel = Tunnel::open(host, &url.tls(host), &url.database).await;
        let (address, port, database) = match tunnel {
            Ok(Some(Tunnel { address, token })) => {
                (address.ip().to_string(), address.port(), token)
            }
            Ok(None) => (host.destination(), host.port, url.database.clone()),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Err(classify(&PgWireError::Tls(error.to_string()), &user));
            }
            Err(error) => return Err(StoreError::Unavailable(error.to_string())),
        };
        let config =
            ReplicationConfig::new(address, &user, url.password(host), database, slot, publication)
                .with_port(port)
                .with_application_name(APPLICATION_NAME)
                .with_status_interval(Duration::from_secs(1))
                .with_wakeup_interval(Duration::from_secs(5))
                .with_buffer_size(64)
                .with_options(format!("{} {SESSION_OPTIONS}", url.options()));
        let client = ReplicationClient::connect_gated(config).await;
        let client = client.map_err(|error| classify(&error, &user))?;
        let mut connection = Self { client, user };
        connection.check_host(url).await?;
        Ok(connection)
    }

    /// Fails unless the server answers, and is one that `target_session_attrs` allows.
    pub async fn check_host(&mut self, url: &PostgresUrl) -> Result<(), StoreError> {
        match self.query(url.host_check.unwrap_or("SELECT true")).await? {
            [suits] if suits == "t" => Ok(()),
            _ => Err(StoreError::Unavailable("the server is a standby or read-only".into())),
        }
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
        Err(_) => Err(no_answer()),
    }
}

fn no_answer() -> StoreError {
    StoreError::Unavailable("the replication connection did not answer in time".into())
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
