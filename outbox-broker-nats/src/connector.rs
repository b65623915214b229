//! Opens sessions, and explains why a connection was refused.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event};
use outbox_broker_common::Reconnector;
use outbox_core::BrokerError::{self, Misconfigured, Unavailable};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::session::{Session, Unanswered};
use crate::settings::Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct Connector {
    pub settings: Settings,
    reconnector: Reconnector<Session>,
}

impl Connector {
    pub fn new(settings: Settings) -> Self {
        Self { settings, reconnector: Reconnector::new(|session| session.closed().is_none()) }
    }

    pub async fn session(&self) -> Result<Arc<Session>, BrokerError> {
        let reopen = |previous: Option<&Session>| {
            let after_silence = previous.and_then(Session::closed) == Some(Unanswered::TimedOut);
            open(self.settings.clone(), after_silence)
        };
        self.reconnector.connect(reopen).await
    }

    /// The session, if one is open.
    pub fn current(&self) -> Option<Arc<Session>> {
        self.reconnector.current()
    }

    /// Moves to a new connection if that takes more than `max_payload`. A server tells only new
    /// connections that its limit was raised. Requests under way end on the old one.
    pub async fn renew_if_over(&self, max_payload: usize) {
        if let Ok(session) = open(self.settings.clone(), false).await
            && session.client.max_payload() > max_payload
        {
            self.reconnector.replace(session);
        }
    }
}

async fn open(settings: Settings, after_silence: bool) -> Result<Session, BrokerError> {
    let limit = settings.longest_read() + CONNECT_TIMEOUT;
    let opened = timeout(limit, connect(&settings, after_silence)).await;
    opened.map_err(|_| Unavailable(format!("{settings} does not answer; check that it is up")))?
}

async fn connect(settings: &Settings, after_silence: bool) -> Result<Session, BrokerError> {
    let (report, events) = mpsc::unbounded_channel();
    let client = match &settings.own_client {
        Some(client) => {
            if after_silence {
                let _ = client.force_reconnect().await;
            }
            client.clone()
        }
        None => new_client(settings, report).await?,
    };
    let closed = || Unavailable(format!("the connection to {settings} has closed"));
    // With `retry_on_initial_connect` a client exists before it has met a server. Until then its
    // `max_payload` is a guess, on which events would be rejected during an outage.
    if client.try_server_info().is_none() {
        client.flush().await.map_err(|_| closed())?;
    }
    Session::open(client, events).await.map_err(|_| closed())
}

async fn new_client(
    settings: &Settings,
    report: mpsc::UnboundedSender<Event>,
) -> Result<Client, BrokerError> {
    // With two providers linked in, rustls panics unless one is installed. An earlier choice
    // stands.
    #[allow(deprecated, reason = "ring is the one provider that we link")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let base = match &settings.own_options {
        Some(factory) => factory(),
        None => ConnectOptions::new()
            .name("outbox")
            .client_capacity(16_384)
            // Less than the whole attempt's limit, so that a silent server leaves time for the
            // next.
            .connection_timeout(Duration::from_secs(3))
            // The client hangs up after three of these with no answer, and a ping waits behind the
            // largest message on the slowest link. The session notices silence much sooner.
            .ping_interval(Duration::from_secs(120)),
    };
    let applying = settings.clone();
    let options = tokio::task::spawn_blocking(move || applying.apply(base)).await;
    options
        .map_err(|_| Unavailable("the runtime is shutting down".into()))??
        // A client that we have given up on must not reconnect for ever, with old messages to send.
        .max_reconnects(settings.servers.len())
        .event_callback(move |event| {
            let _ = report.send(event);
            async {}
        })
        .connect(&settings.servers[..])
        .await
        .map_err(|error| explain(settings, &error))
}

fn explain(settings: &Settings, error: &ConnectError) -> BrokerError {
    let cause = error.source().map_or(error.to_string(), ToString::to_string);
    let cause = cause.replace(char::is_control, " ");
    let io_kind = error.source().and_then(|source| source.downcast_ref()).map(io::Error::kind);
    match (error.kind(), io_kind) {
        (ConnectErrorKind::AuthorizationViolation, _) => Misconfigured(format!(
            "{settings} refused the login; check the user and password, token, nkey or credentials"
        )),
        (ConnectErrorKind::Authentication, _) => Misconfigured(format!(
            "cannot sign the login to {settings}; check that nkey or credentials holds a user's seed"
        )),
        // rustls reports a refused certificate, ours or theirs, as invalid data.
        (ConnectErrorKind::Tls, _) | (_, Some(ErrorKind::InvalidData)) => Misconfigured(format!(
            "TLS with {settings} failed ({cause}); check tls_ca_file, tls_cert_file and tls_key_file"
        )),
        (ConnectErrorKind::Configuration | ConnectErrorKind::ServerParse, _) => {
            Misconfigured(format!("the options for {settings} are wrong: {cause}"))
        }
        _ => Unavailable(format!("cannot reach {settings} ({cause}); check that it is up")),
    }
}
