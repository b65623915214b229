//! Opening a connection, ending it for good, and explaining its errors.

use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
use std::net::Shutdown;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::tcp::{AMQPUriTcpExt, RustlsConnector};
use lapin::uri::{AMQPScheme, AMQPUri};
use lapin::{AsyncTcpStream, Channel, ConnectionProperties, ErrorKind};
use outbox_core::BrokerError;
use socket2::{SockRef, Socket};
use tokio::time::timeout;

use crate::settings::Settings;
use crate::tls;

/// How long the server may leave a request unanswered.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);

pub(crate) const ACCESS_REFUSED: u16 = 403;
pub(crate) const NOT_FOUND: u16 = 404;
pub(crate) const RESOURCE_LOCKED: u16 = 405;
pub(crate) const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;

pub(crate) struct Connection {
    _socket: SocketGuard,
    pub client: lapin::Connection,
    /// The settings it was opened with.
    pub settings: Settings,
}

/// Shuts the socket when dropped. Left alone, lapin would keep a thread waiting for a silent server
/// to confirm the close, and would still send abandoned publishes once that server woke up.
#[derive(Default)]
struct SocketGuard(Arc<OnceLock<Socket>>);

impl Drop for SocketGuard {
    fn drop(&mut self) {
        if let Some(socket) = self.0.get() {
            // It fails only if the socket is closed already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Connection {
    pub async fn open(settings: &Settings) -> Result<Self, BrokerError> {
        let opened =
            timeout(settings.connect_timeout(), Self::open_without_timeout(settings.clone()));
        opened.await.unwrap_or_else(|_| Err(unanswered(settings)))
    }

    async fn open_without_timeout(settings: Settings) -> Result<Self, BrokerError> {
        let read_files = tokio::task::spawn_blocking(move || {
            let settings = settings.reread()?;
            Ok((tls::connector(&settings)?, settings))
        });
        let (tls, settings) = read_files.await.map_err(|error| {
            BrokerError::Unavailable(format!("cannot read RabbitMQ's settings: {error}"))
        })??;
        let socket = SocketGuard::default();
        let client = match &settings.factory {
            Some(factory) => factory().await,
            None => dial(&settings, tls, socket.0.clone()).await,
        };
        let client = client.map_err(|error| explain_refused_connection(&settings, &error))?;
        if client.configuration().heartbeat() == 0 {
            let why = "the RabbitMQ connection has no heartbeat, so its death would go unnoticed; \
                       add ?heartbeat=5 to its URL";
            return Err(BrokerError::Misconfigured(why.into()));
        }
        Ok(Self { _socket: socket, client, settings })
    }

    pub async fn channel(&self) -> Result<Channel, BrokerError> {
        self.ask(self.client.create_channel()).await?.map_err(|error| self.lost(&error))
    }

    /// Waits for the server's answer. The outer error is that none came.
    pub async fn ask<T>(
        &self,
        request: impl Future<Output = lapin::Result<T>>,
    ) -> Result<Result<T, Refusal>, BrokerError> {
        match timeout(ANSWER_TIMEOUT, request).await {
            Ok(Ok(answer)) => Ok(Ok(answer)),
            Ok(Err(error)) => Refusal::of(&error).map(Err).ok_or_else(|| self.lost(&error)),
            Err(_) => Err(self.unanswered()),
        }
    }

    pub fn lost(&self, error: &dyn std::fmt::Display) -> BrokerError {
        let why = one_line(error);
        BrokerError::Unavailable(format!(
            "lost the connection to {}: {why}",
            self.settings.server()
        ))
    }

    pub fn unanswered(&self) -> BrokerError {
        self.check_not_blocked().err().unwrap_or_else(|| unanswered(&self.settings))
    }

    pub fn check_not_blocked(&self) -> Result<(), BrokerError> {
        if !self.client.status().blocked() {
            return Ok(());
        }
        Err(BrokerError::Unavailable(format!(
            "{} has blocked publishers; clear its memory or disk alarm",
            self.settings.server()
        )))
    }

    /// Closes it in the proper way, so that the server logs no warning.
    pub async fn close(&self) {
        let closing = self.client.close(REPLY_SUCCESS, "OK".into());
        // Dropping the connection ends it either way.
        let _ = timeout(Duration::from_secs(2), closing).await;
    }
}

async fn dial(
    settings: &Settings,
    tls: Option<RustlsConnector>,
    socket: Arc<OnceLock<Socket>>,
) -> lapin::Result<lapin::Connection> {
    let name = settings.connection_name.as_str();
    lapin::Connection::connector(
        settings.uri.clone(),
        lapin::runtime::default_runtime()?,
        async move |uri, runtime| {
            let plain = AMQPUri { scheme: AMQPScheme::AMQP, ..uri };
            let stream = plain.connect_async(&runtime).await?;
            if let AsyncTcpStream::Plain(tcp) = &stream {
                let _ = socket.set(SockRef::from(tcp.get_ref()).try_clone()?);
            }
            match &tls {
                Some(tls) => Ok(stream.into_rustls(tls, &plain.authority.host).await?),
                None => Ok(stream),
            }
        },
        ConnectionProperties::default().with_connection_name(name.into()),
    )
    .await
}

/// The server turned a request down and closed its channel. The connection lives on.
pub(crate) struct Refusal {
    pub code: u16,
    pub text: String,
}

impl Refusal {
    pub fn of(error: &lapin::Error) -> Option<Self> {
        match error.kind() {
            ErrorKind::ProtocolError(refusal) if error.is_amqp_soft_error() => {
                Some(Self { code: refusal.get_id(), text: one_line(refusal.get_message()) })
            }
            _ => None,
        }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

/// The server quotes names, and those come from users.
fn one_line(text: &dyn std::fmt::Display) -> String {
    text.to_string().replace(char::is_control, "\u{fffd}")
}

fn unanswered(settings: &Settings) -> BrokerError {
    BrokerError::Unavailable(format!("{} does not answer", settings.server()))
}

fn explain_refused_connection(settings: &Settings, error: &lapin::Error) -> BrokerError {
    let why = format!("cannot connect to {}: {}", settings.server(), one_line(error));
    let advice = match error.kind() {
        ErrorKind::ProtocolError(refusal) => match refusal.get_id() {
            ACCESS_REFUSED => Some("check the username and password"),
            // The same code announces a connection limit, which is temporary.
            NOT_ALLOWED if !refusal.get_message().as_str().contains("connection limit") => {
                Some("check the vhost, and the user's permissions on it")
            }
            _ => None,
        },
        ErrorKind::IOError(io) if io.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()) => {
            Some("check that the port speaks TLS, and cacertfile, certfile and keyfile")
        }
        // A reset can overtake the server's TLS alert, and then looks just like a restart.
        ErrorKind::IOError(io)
            if matches!(
                io.kind(),
                BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof
            ) =>
        {
            let hint = match settings.uri.scheme {
                AMQPScheme::AMQP => "use amqps:// if the port needs TLS",
                AMQPScheme::AMQPS => "check that the port speaks TLS, and certfile",
            };
            // The server also hangs up on a mechanism that it does not offer.
            let also = match settings.uri.query.auth_mechanism {
                Some(_) => ", and check that the server offers auth_mechanism",
                None => "",
            };
            return BrokerError::Unavailable(format!("{why}; if this lasts, {hint}{also}"));
        }
        ErrorKind::ParsingError(_) | ErrorKind::InvalidProtocolVersion(_) => {
            Some("check that the port speaks AMQP 0-9-1, and use amqps:// if it needs TLS")
        }
        _ => None,
    };
    match advice {
        Some(advice) => BrokerError::Misconfigured(format!("{why}; {advice}")),
        None => BrokerError::Unavailable(why),
    }
}
