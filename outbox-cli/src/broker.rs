//! From `--broker` and its options to an adapter.

use std::path::PathBuf;

use anyhow::{Result, bail};
use outbox_broker_amqp::Amqp;
use outbox_broker_kafka::Kafka;
use outbox_broker_nats::Nats;
use outbox_core::Template;

use crate::settings::values;
use crate::stdout_sink::StdoutSink;

#[derive(clap::Args, Default)]
pub struct BrokerSettings {
    /// kafka://HOST[,HOST…], amqp[s]://USER:PASSWORD@HOST/VHOST, nats://HOST or stdout:
    #[arg(long, env = "OUTBOX_BROKER", value_name = "URL")]
    pub broker: Option<String>,
    /// A file that holds the broker's URL
    #[arg(long, env = "OUTBOX_BROKER_FILE", value_name = "FILE", conflicts_with = "broker")]
    pub broker_file: Option<PathBuf>,
    /// An option for the broker's client; repeat it for more
    #[arg(long, env = "OUTBOX_BROKER_OPTION", value_name = "KEY=VALUE", value_parser = values::pair)]
    pub broker_option: Vec<(String, String)>,
    /// An option whose value is in a file, which is read again for each connection
    #[arg(long, env = "OUTBOX_BROKER_OPTION_FILE", value_name = "KEY=FILE", value_parser = values::pair)]
    pub broker_option_file: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Routing {
    /// Where events go; takes {aggregate_type}, {aggregate_id} and {event_type}
    #[arg(long, env = "OUTBOX_DESTINATION", value_name = "TEMPLATE")]
    #[arg(default_value = "outbox.event.{aggregate_type}")]
    pub destination: Template,
}

/// Match on it once, outside the relay, so that no publish pays for the choice.
pub enum AnyBroker {
    Kafka(Box<Kafka>),
    Amqp(Box<Amqp>),
    Nats(Box<Nats>),
    Stdout(StdoutSink),
}

impl BrokerSettings {
    /// An adapter that connects when it is first used, and creates what `provision` needs.
    pub fn open(&self, provision: Option<&Template>) -> Result<AnyBroker> {
        let url = values::url("broker", self.broker.as_deref(), self.broker_file.as_deref())?;
        let (scheme, rest) = url.split_once(':').unwrap_or((&url, ""));
        let scheme = scheme.to_ascii_lowercase();
        let url = format!("{scheme}:{rest}");
        let mut broker = match scheme.as_str() {
            "kafka" => AnyBroker::Kafka(Kafka::from_url(&url)?.into()),
            "amqp" | "amqps" => AnyBroker::Amqp(Amqp::from_url(&url)?.into()),
            "nats" | "tls" => AnyBroker::Nats(Nats::from_url(&url)?.into()),
            "stdout" if matches!(rest, "" | "//") => AnyBroker::Stdout(StdoutSink::start()),
            // The scheme is not quoted: in a URL that lacks one, this is the user's name.
            _ => bail!(
                "the broker URL must start with kafka://, amqp://, amqps://, nats:// or tls://, or be stdout:"
            ),
        };
        for (key, value) in &self.broker_option {
            broker = broker.set(key, value)?;
        }
        for (key, file) in &self.broker_option_file {
            broker = broker.set_from_file(key, file)?;
        }
        match provision {
            Some(destinations) => broker.provision(destinations),
            None => Ok(broker),
        }
    }
}

const NO_OPTIONS: &str = "stdout: takes no broker options; remove them";

impl AnyBroker {
    fn set(self, key: &str, value: &str) -> Result<Self> {
        Ok(match self {
            Self::Kafka(kafka) => Self::Kafka(kafka.set(key, value)?.into()),
            Self::Amqp(amqp) => Self::Amqp(amqp.set(key, value)?.into()),
            Self::Nats(nats) => Self::Nats(nats.set(key, value)?.into()),
            Self::Stdout(_) => bail!(NO_OPTIONS),
        })
    }

    fn set_from_file(self, key: &str, file: &str) -> Result<Self> {
        Ok(match self {
            Self::Kafka(kafka) => Self::Kafka(kafka.set_from_file(key, file)?.into()),
            Self::Amqp(amqp) => Self::Amqp(amqp.set_from_file(key, file)?.into()),
            Self::Nats(nats) => Self::Nats(nats.set_from_file(key, file)?.into()),
            Self::Stdout(_) => bail!(NO_OPTIONS),
        })
    }

    fn provision(self, destinations: &Template) -> Result<Self> {
        Ok(match self {
            Self::Kafka(kafka) => Self::Kafka(kafka.provision(destinations).into()),
            Self::Amqp(amqp) => Self::Amqp(amqp.provision().into()),
            Self::Nats(nats) => Self::Nats(nats.provision(destinations)?.into()),
            Self::Stdout(sink) => Self::Stdout(sink),
        })
    }
}
