//! What a user can say about a connection, and how that becomes a client.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, ConnectOptions, ServerAddr};
use outbox_broker_common::Options;
use outbox_core::BrokerError::{self, Misconfigured};
use outbox_core::Secret;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::subject;

/// The options that may come from a file or a function.
const SECRETS: [&str; 5] = ["user", "password", "token", "nkey", "credentials"];
const FILES: [&str; 4] = ["credentials_file", "tls_ca_file", "tls_cert_file", "tls_key_file"];
const OTHERS: [&str; 4] = ["tls_server_name", "tls_first", "name", "inbox_prefix"];
/// The options that concern JetStream, and so apply to a user's own client too.
const JETSTREAM: [&str; 3] = ["domain", "replicas", "max_bytes"];

pub(crate) type OptionsFactory = Arc<dyn Fn() -> ConnectOptions + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    /// Without credentials, so that they can be shown.
    pub servers: Vec<ServerAddr>,
    pub own_options: Option<OptionsFactory>,
    pub own_client: Option<Client>,
    options: Options,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            own_options: None,
            own_client: None,
            options: Options::new("NATS"),
        }
    }
}

impl Settings {
    pub fn from_url(list: &str) -> Result<Self, BrokerError> {
        let mut settings = Self::default();
        let mut scheme = None;
        let mut login = Login::new();
        if let Some(name) = first_parameter(list) {
            return Err(Misconfigured(format!(
                "a NATS URL takes no parameters, and this one has {name:?}; remove it, or give \
                 one of these as an option: {}",
                settings.keys().join(", ")
            )));
        }
        for entry in list.split(',').map(str::trim) {
            let entry = match (entry.split_once("://"), scheme) {
                (Some((own, _)), _) => {
                    scheme = Some(own);
                    entry.to_owned()
                }
                // An `@` here means that a password has a comma. Its first part would be taken for
                // a host, and shown in errors.
                (None, Some(scheme)) if !entry.contains('@') => format!("{scheme}://{entry}"),
                (None, _) => return Err(unreadable_url()),
            };
            let (server, own) = read_server(&entry).ok_or_else(unreadable_url)?;
            settings.servers.push(server);
            if login.is_empty() {
                login = own;
            } else if !own.is_empty() && own != login {
                return Err(Misconfigured(
                    "the servers in the NATS URL have different logins, but one is used for all; \
                     give it once"
                        .into(),
                ));
            }
        }
        for (key, value) in login {
            settings.options.set(key, &value);
        }
        Ok(settings)
    }

    pub fn set(&mut self, key: &str, value: &str) -> Result<(), BrokerError> {
        let key = self.known(key)?;
        let expected = match key {
            "tls_first" if value.parse::<bool>().is_err() => "true or false",
            "replicas" if !matches!(value.parse(), Ok(1..=5_u8)) => "a number from 1 to 5",
            "max_bytes" if !matches!(value.parse(), Ok(1..=i64::MAX)) => {
                "a number of bytes, such as 1073741824"
            }
            "domain" if value.contains('.') => "a name without dots",
            "domain" | "inbox_prefix" if subject::check(value).is_err() => "valid in a subject",
            "credentials_file" => return self.set_from_file("credentials", value.as_ref()),
            _ => {
                if FILES.contains(&key) {
                    check_readable(key, value)?;
                }
                self.options.set(key, value);
                return Ok(());
            }
        };
        Err(Misconfigured(format!("the NATS option {key} must be {expected}")))
    }

    pub fn set_from_file(&mut self, key: &str, path: &Path) -> Result<(), BrokerError> {
        self.options.set_from_file(self.secret(key)?, path).map(drop)
    }

    pub fn set_from(&mut self, key: &str, secret: Secret) -> Result<(), BrokerError> {
        self.options.set_from(self.secret(key)?, secret);
        Ok(())
    }

    pub fn for_subscriber(&self) -> Self {
        let mut settings = self.clone();
        settings.options.for_subscriber();
        settings
    }

    /// The longest that [`apply`](Self::apply) waits for functions.
    pub fn longest_read(&self) -> Duration {
        self.options.longest_read()
    }

    fn secret(&self, key: &str) -> Result<&'static str, BrokerError> {
        let key = self.known(key)?;
        if !SECRETS.contains(&key) {
            return Err(Misconfigured(format!(
                "the NATS option {key} is not a secret; give its value directly"
            )));
        }
        Ok(key)
    }

    fn keys(&self) -> Vec<&'static str> {
        match self.own_client {
            Some(_) => JETSTREAM.to_vec(),
            None => [&SECRETS[..], &FILES, &OTHERS, &JETSTREAM].concat(),
        }
    }

    fn known(&self, key: &str) -> Result<&'static str, BrokerError> {
        let keys = self.keys();
        keys.iter().copied().find(|known| *known == key.trim()).ok_or_else(|| {
            Misconfigured(format!("{key:?} is not a NATS option here; use {}", keys.join(", ")))
        })
    }

    pub fn domain(&self) -> Option<&str> {
        self.options.text("domain")
    }

    pub fn replicas(&self) -> Option<u8> {
        self.options.text("replicas")?.parse().ok()
    }

    pub fn max_bytes(&self) -> Option<i64> {
        self.options.text("max_bytes")?.parse().ok()
    }

    /// Adds these settings to `options`. It reads files, and so blocks.
    pub fn apply(&self, mut options: ConnectOptions) -> Result<ConnectOptions, BrokerError> {
        let values = self.options.read()?;
        let value = |key: &str| values.get(key).cloned();
        let mut user = value("user");
        let password = value("password");
        let mut token = value("token");
        if user.is_none() && password.is_some() {
            // `nats://name@host` holds a token, unless the password comes separately.
            user = token.take();
        }
        if let Some((user, password)) = both_or_neither(("user", user), ("password", password))? {
            options = options.user_and_password(user, password);
        }
        if let Some(token) = token {
            options = options.token(token);
        }
        if values.contains_key("nkey") && values.contains_key("credentials") {
            return Err(Misconfigured(
                "the NATS options nkey and credentials each hold a seed, and only one can sign \
                 the login; remove the other"
                    .into(),
            ));
        }
        if let Some(seed) = value("nkey") {
            options = options.nkey(seed.trim().to_owned());
        }
        if let Some(credentials) = value("credentials") {
            options = options.credentials(&format!("{credentials}\n")).map_err(|_| {
                Misconfigured(
                    "the NATS credentials lack a JWT or a seed; give a .creds file".into(),
                )
            })?;
        }
        let asks_for_tls = self.servers.iter().any(|server| server.scheme() == "tls")
            || values.keys().any(|key| key.starts_with("tls_") && *key != "tls_first");
        // Without this, `tls_optional` in a user's own options would let it go unencrypted.
        if asks_for_tls {
            options = options.require_tls(true);
        }
        if let Some(path) = self.options.text("tls_ca_file") {
            options = options.add_root_certificates(path.into());
        }
        let [certificate, key] =
            ["tls_cert_file", "tls_key_file"].map(|key| (key, self.options.text(key)));
        if let Some((certificate, key)) = both_or_neither(certificate, key)? {
            options = options.add_client_certificate(certificate.into(), key.into());
        }
        if let Some(name) = self.options.text("tls_server_name") {
            options = options.tls_server_name(name);
        }
        if self.options.text("tls_first") == Some("true") {
            options = options.tls_first();
        }
        if let Some(name) = self.options.text("name") {
            options = options.name(name);
        }
        if let Some(prefix) = self.options.text("inbox_prefix") {
            options = options.custom_inbox_prefix(prefix);
        }
        Ok(options)
    }
}

/// Names the servers, and nothing secret.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("NATS")?;
        for (index, server) in self.servers.iter().enumerate() {
            let lead = if index == 0 { " at" } else { "," };
            write!(f, "{lead} {}:{}", server.host(), server.port())?;
        }
        Ok(())
    }
}

/// The options that a URL's user and password stand for.
type Login = Vec<(&'static str, String)>;

fn read_server(entry: &str) -> Option<(ServerAddr, Login)> {
    let mut url = Url::parse(entry).ok().filter(|url| {
        matches!(url.scheme(), "nats" | "tls")
            && url.host_str().is_some_and(|host| !host.is_empty())
            && matches!((url.path(), url.query(), url.fragment()), ("" | "/", None, None))
    })?;
    let decode = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
    let login = match (url.username(), url.password()) {
        ("", None) => vec![],
        (token, None) => vec![("token", decode(token)?)],
        (user, Some(password)) => vec![("user", decode(user)?), ("password", decode(password)?)],
    };
    url.set_password(None).and(url.set_username("")).ok()?;
    Some((ServerAddr::from_url(url).ok()?, login))
}

/// The name of the URL's first parameter. Before an `@`, a `?` may be part of a password, which
/// must not be shown, so it does not count.
fn first_parameter(list: &str) -> Option<&str> {
    let (_, query) = list.split_once('?').filter(|(_, query)| !query.contains('@'))?;
    Some(query.split_once('=')?.0)
}

fn both_or_neither<T>(
    a: (&str, Option<T>),
    b: (&str, Option<T>),
) -> Result<Option<(T, T)>, BrokerError> {
    if a.1.is_some() != b.1.is_some() {
        return Err(Misconfigured(format!(
            "set both NATS options {} and {}, or neither",
            a.0, b.0
        )));
    }
    Ok(a.1.zip(b.1))
}

/// For an option whose value is a path, which the client reads when it connects.
fn check_readable(key: &str, path: &str) -> Result<(), BrokerError> {
    std::fs::read(path).map(drop).map_err(|error| {
        Misconfigured(format!("cannot read {path:?} for the NATS option {key}: {error}"))
    })
}

fn unreadable_url() -> BrokerError {
    Misconfigured(
        "cannot read the NATS URL; write nats://[user:password@]host[:port][,host…] or tls://…, \
         with no path or query, and percent-encode punctuation in the password"
            .into(),
    )
}
