//! From `--broker` and its options to an adapter.

mod any;
mod renewed;
mod routes;

use std::iter::once;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use outbox_broker_amqp::Amqp;
use outbox_broker_common::Adapter;
use outbox_broker_kafka::Kafka;
use outbox_broker_nats::Nats;
use outbox_core::Template;
use outbox_core::relay::Config;

pub use self::any::AnyBroker;
use self::renewed::Renewed;
use self::routes::Routes;
use crate::secrets::SecretCommand;
use crate::settings::values;
use crate::stdout_sink::StdoutSink;

/// Every broker that the command knows. To add one, implement [`Adapter`] and add a line here.
const ADAPTERS: &[Registration] = &[
    register::<Kafka>(),
    register::<Amqp>(),
    register::<Nats>(),
    // For development.
    register::<StdoutSink>(),
];

struct Registration {
    url_prefixes: &'static [&'static str],
    url_help: &'static str,
    open: fn(&BrokerSettings, &str, &[Template]) -> Result<AnyBroker>,
}

const fn register<A: Adapter>() -> Registration {
    Registration {
        url_prefixes: A::URL_PREFIXES,
        url_help: A::URL_HELP,
        open: |settings, url, provision| match settings.broker_file {
            Some(_) => Renewed::<A>::open(settings, url, provision).map(AnyBroker::new),
            None => settings.set_up::<A>(url, provision).map(AnyBroker::new),
        },
    }
}

#[derive(clap::Args, Clone, Default)]
pub struct BrokerSettings {
    #[arg(long, env = "OUTBOX_BROKER", value_name = "URL")]
    #[arg(help = one_of(ADAPTERS.iter().map(|adapter| adapter.url_help)))]
    pub broker: Option<String>,
    /// A file that holds the broker's URL, which is read again whenever that stops working
    #[arg(long, env = "OUTBOX_BROKER_FILE", value_name = "FILE", conflicts_with = "broker")]
    pub broker_file: Option<PathBuf>,
    /// An option for the broker's client; repeat it for more
    #[arg(long, env = "OUTBOX_BROKER_OPTION", value_name = "KEY=VALUE", value_parser = values::pair)]
    pub broker_option: Vec<(String, String)>,
    /// An option whose value is in a file, which is read again for each connection
    #[arg(long, env = "OUTBOX_BROKER_OPTION_FILE", value_name = "KEY=FILE", value_parser = values::pair)]
    pub broker_option_file: Vec<(String, String)>,
    /// An option whose value a command prints, which is run again for each connection
    #[arg(long, env = "OUTBOX_BROKER_OPTION_COMMAND", value_name = "KEY=COMMAND")]
    #[arg(value_parser = SecretCommand::for_option)]
    pub broker_option_command: Vec<(String, SecretCommand)>,
}

#[derive(clap::Args)]
pub struct Routing {
    /// Where events go; takes {aggregate_type}, {aggregate_id}, {event_type} and {schema}
    #[arg(long, env = "OUTBOX_DESTINATION", value_name = "TEMPLATE")]
    #[arg(default_value = "outbox.event.{aggregate_type}")]
    pub destination: Template,
    #[command(flatten)]
    routes: Routes,
}

impl Routing {
    /// The default configuration, but for where events go.
    pub fn config(&self) -> Result<Config> {
        let (destination, routes) = (self.destination.clone(), self.routes.by_type()?);
        Ok(Config { destination, routes, ..Config::default() })
    }

    /// The destination's template, and each route's.
    pub fn templates(&self) -> Vec<Template> {
        once(&self.destination).chain(self.routes.templates()).cloned().collect()
    }
}

impl BrokerSettings {
    /// The broker that the URL names. It connects when it is first used, and creates what the
    /// destinations of `provision` need.
    pub fn open(&self, provision: &[Template]) -> Result<AnyBroker> {
        let url = self.url()?;
        match ADAPTERS.iter().find(|adapter| has_scheme(&url, adapter.url_prefixes)) {
            Some(adapter) => (adapter.open)(self, &url, provision),
            // The scheme is not quoted: in a URL that lacks one, this is the user's name.
            None => {
                let prefixes = ADAPTERS.iter().flat_map(|adapter| adapter.url_prefixes).copied();
                bail!("the broker URL must start with {}", one_of(prefixes))
            }
        }
    }

    /// Like [`open`](Self::open), for a caller that needs an `A` itself. `None` if the URL names
    /// another kind of broker.
    pub fn open_as<A: Adapter>(&self, provision: &[Template]) -> Result<Option<A>> {
        let url = self.url()?;
        has_scheme(&url, A::URL_PREFIXES).then(|| self.set_up(&url, provision)).transpose()
    }

    /// The URL, with its scheme in lower case.
    fn url(&self) -> Result<String> {
        let url = values::url("broker", self.broker.as_deref(), self.broker_file.as_deref())?;
        let (scheme, rest) = url.split_once(':').unwrap_or((&url, ""));
        Ok(format!("{}:{rest}", scheme.to_ascii_lowercase()))
    }

    fn set_up<A: Adapter>(&self, url: &str, provision: &[Template]) -> Result<A> {
        let mut broker = A::from_url(url)?;
        for (key, value) in &self.broker_option {
            broker = broker.set(key, value)?;
        }
        for (key, file) in &self.broker_option_file {
            broker = broker.set_from_file(key, Path::new(file))?;
        }
        for (key, command) in &self.broker_option_command {
            broker = broker.set_from(key, command.secret())?;
        }
        for destinations in provision {
            broker = broker.provision(destinations)?;
        }
        Ok(broker)
    }
}

/// Compares only up to the colon, so that the adapter explains any mistake after it.
fn has_scheme(url: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| prefix.split(':').next() == url.split(':').next())
}

/// Writes `a, b or c`.
fn one_of<'a>(choices: impl Iterator<Item = &'a str>) -> String {
    let mut choices = Vec::from_iter(choices);
    let last = choices.pop().unwrap_or_default();
    format!("{} or {last}", choices.join(", "))
}
