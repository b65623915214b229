//! What a URL and its options say.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use lapin::types::ShortString;
use lapin::uri::{AMQPScheme, AMQPUri};
use outbox_broker_common::Options;
use outbox_core::{BrokerError, Secret};
use url::Url;

const OPTIONS: &str = "exchange, accept_unroutable, username, password, auth_mechanism, \
    cacertfile, certfile, keyfile, heartbeat, connection_timeout, connection_name, frame_max, \
    channel_max, management_url";

/// Both sides give up on a silent peer after two or three heartbeats.
const HEARTBEAT_SECONDS: u16 = 5;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// One to publish, one to probe, one to declare, and one that is still closing.
pub(crate) const MIN_CHANNELS: u16 = 4;
/// The least that AMQP allows. lapin would silently raise a lower limit.
const MIN_FRAME_BYTES: u32 = 4_096;

pub(crate) type Factory =
    Arc<dyn Fn() -> BoxFuture<'static, lapin::Result<lapin::Connection>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    pub uri: AMQPUri,
    /// The user's own way to connect, in place of `uri` and the TLS files.
    pub factory: Option<Factory>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub connection_name: String,
    pub management_url: Option<Url>,
    pub exchange: ShortString,
    pub accept_unroutable: bool,
    pub provision: bool,
    /// As the user gave them, so that their files can be read again.
    options: Options,
}

impl Settings {
    pub fn from_factory(factory: Factory) -> Self {
        Self { factory: Some(factory), ..Self::new(AMQPUri::default()) }
    }

    pub fn from_url(text: &str) -> Result<Self, BrokerError> {
        let invalid = |why: &dyn std::fmt::Display| {
            BrokerError::Misconfigured(format!(
                "the RabbitMQ URL is invalid ({why}); write amqp[s]://user:password@host:port/vhost, \
                 with any / ? # @ in a password, vhost or option percent-encoded"
            ))
        };
        let mut url = Url::parse(text.trim()).map_err(|error| invalid(&error))?;
        // An unescaped `/` or `?` in a password puts the rest of it here. This is checked first, so
        // that no later error quotes it.
        if url[url::Position::BeforePath..].contains('@') {
            return Err(invalid(&"an @ is out of place"));
        }
        if url.host_str().is_some_and(|host| host.contains(',')) {
            return Err(invalid(&"it names several hosts, not one node or a load balancer"));
        }
        let options: Vec<_> = url.query_pairs().into_owned().collect();
        url.set_query(None);
        let mut uri = AMQPUri::from_str(url.as_str()).map_err(|error| invalid(&error))?;
        // By the specification a trailing slash names the empty vhost, but users mean the default.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        let mut settings = Self::new(uri);
        for (key, value) in &options {
            settings.set(key, value)?;
            if options.iter().any(|other| other.0 == *key && other.1 != *value) {
                return Err(BrokerError::Misconfigured(format!(
                    "the RabbitMQ URL gives the option {key:?} two values; keep one"
                )));
            }
        }
        Ok(settings)
    }

    fn new(mut uri: AMQPUri) -> Self {
        uri.query.heartbeat = Some(HEARTBEAT_SECONDS);
        Self {
            uri,
            factory: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
            connection_name: "outbox".into(),
            management_url: None,
            exchange: "outbox".into(),
            accept_unroutable: false,
            provision: false,
            options: Options::new("RabbitMQ"),
        }
    }

    pub fn set(&mut self, key: &str, value: &str) -> Result<(), BrokerError> {
        self.options.set(key, value);
        self.apply(key, value)
    }

    pub fn set_from_file(&mut self, key: &str, path: &Path) -> Result<(), BrokerError> {
        // These options are paths already.
        if matches!(key, "cacertfile" | "certfile" | "keyfile") {
            return self.set(key, &path.to_string_lossy());
        }
        let value = self.options.set_from_file(key, path)?;
        self.apply(key, &value)
    }

    pub fn set_from(&mut self, key: &str, secret: Secret) -> Result<(), BrokerError> {
        if !matches!(key, "username" | "password") {
            return Err(BrokerError::Misconfigured(format!(
                "the RabbitMQ option {key:?} is not username or password; give its value directly"
            )));
        }
        self.options.set_from(key, secret);
        // A connection of the user's own refuses either.
        self.apply(key, "")
    }

    pub fn for_subscriber(&self) -> Self {
        let mut settings = self.clone();
        settings.options.for_subscriber();
        settings
    }

    /// These settings, with what their files and functions give now. It blocks.
    pub fn reread(&self) -> Result<Self, BrokerError> {
        let mut current = self.clone();
        for (key, value) in self.options.read()? {
            current.apply(key, &value)?;
        }
        Ok(current)
    }

    pub fn connect_timeout(&self) -> Duration {
        self.options.longest_read() + self.uri.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT)
    }

    /// How messages name the server.
    pub fn server(&self) -> String {
        match self.factory {
            Some(_) => "RabbitMQ".into(),
            None => format!("RabbitMQ at {}:{}", self.uri.authority.host, self.uri.authority.port),
        }
    }

    fn apply(&mut self, key: &str, value: &str) -> Result<(), BrokerError> {
        let refuse = |why: &str| {
            Err(BrokerError::Misconfigured(format!("the RabbitMQ option {key:?} {why}")))
        };
        let query = &mut self.uri.query;
        match key {
            "exchange" => self.exchange = name("the exchange", value)?,
            "accept_unroutable" => self.accept_unroutable = parse(key, value, "true or false")?,
            "mandatory" => return refuse("would lose events; see accept_unroutable"),
            "confirm" | "confirms" | "publisher_confirms" | "delivery_mode" | "persistent"
            | "durable" | "no_ack" | "auto_ack" | "auto_recover" => {
                return refuse("is fixed, because changing it would lose events; remove it");
            }
            _ if self.factory.is_some() => {
                return refuse("does not apply to a connection of your own; set it there");
            }
            "username" => self.uri.authority.userinfo.username = value.into(),
            "password" => self.uri.authority.userinfo.password = value.into(),
            "auth_mechanism" => {
                query.auth_mechanism = Some(parse(key, value, "plain, amqplain or external")?);
            }
            "cacertfile" | "certfile" | "keyfile" if self.uri.scheme != AMQPScheme::AMQPS => {
                return refuse("needs TLS; start the URL with amqps://");
            }
            "cacertfile" => self.ca_file = Some(value.into()),
            "certfile" => self.cert_file = Some(value.into()),
            "keyfile" => self.key_file = Some(value.into()),
            "heartbeat" => match parse(key, value, "a number of seconds")? {
                0 => return refuse("cannot be 0: a dead consumer would keep its queue; remove it"),
                seconds => query.heartbeat = Some(seconds),
            },
            "connection_timeout" => match parse(key, value, "a number of milliseconds")? {
                0 => return refuse("cannot be 0: a silent server would be waited for for ever"),
                milliseconds => query.connection_timeout = Some(milliseconds),
            },
            "connection_name" => self.connection_name = value.into(),
            "frame_max" => match parse(key, value, "a number of bytes")? {
                1..MIN_FRAME_BYTES => {
                    return refuse(&format!("must be at least {MIN_FRAME_BYTES}"));
                }
                bytes => query.frame_max = Some(bytes),
            },
            "channel_max" => match parse(key, value, "a number up to 65535")? {
                1..MIN_CHANNELS => return refuse(&format!("must be at least {MIN_CHANNELS}")),
                channels => query.channel_max = Some(channels),
            },
            "management_url" => {
                let expected = "http[s]://HOST:PORT, with no user, password or query";
                let url: Url = parse(key, value, expected)?;
                let is_bare = !value.contains(['@', '?', '#']);
                if !is_bare || !matches!(url.scheme(), "http" | "https") {
                    return refuse(&format!("must be {expected}"));
                }
                self.management_url = Some(url);
            }
            _ => return refuse(&format!("is unknown; choose from {OPTIONS}")),
        }
        Ok(())
    }
}

/// The name of an exchange, a queue or a binding.
pub(crate) fn name(what: &str, text: &str) -> Result<ShortString, BrokerError> {
    crate::wire::short_string(what, text).map_err(BrokerError::Misconfigured)
}

fn parse<T: FromStr>(key: &str, value: &str, expected: &str) -> Result<T, BrokerError> {
    value.trim().parse().map_err(|_| {
        BrokerError::Misconfigured(format!("the RabbitMQ option {key:?} must be {expected}"))
    })
}
