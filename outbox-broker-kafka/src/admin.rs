//! Reads the cluster's metadata and settings, and creates topics. These calls block.

use std::collections::HashMap;
use std::time::Duration;

use outbox_core::BrokerError;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use tokio::runtime::Handle;

use crate::health::{Health, cannot_build};
use crate::settings::Settings;

const TIMEOUT: Duration = Duration::from_secs(6);

pub(crate) struct Admin {
    client: Client,
    runtime: Handle,
}

enum Client {
    Admin(AdminClient<Health>),
    /// For a login that the admin client cannot make.
    MetadataOnly(ThreadedProducer<Health>),
}

/// It sends nothing.
impl ProducerContext for Health {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

/// The settings of a topic or a server. It has none if it is missing, or they are hidden.
#[derive(Default)]
pub(crate) struct ResourceConfig(HashMap<String, String>);

impl Admin {
    pub(crate) fn new(settings: &Settings, runtime: Handle) -> Result<Self, BrokerError> {
        let config = settings.config(&[])?;
        let client = match settings.can_administer() {
            true => config.create_with_context(settings.health()).map(Client::Admin),
            false => config.create_with_context(settings.health()).map(Client::MetadataOnly),
        };
        Ok(Self { client: client.map_err(cannot_build)?, runtime })
    }

    /// The live servers, and one topic or all that this user may see.
    pub(crate) fn metadata(&self, topic: Option<&str>) -> KafkaResult<Metadata> {
        let client = match &self.client {
            Client::Admin(admin) => admin.inner(),
            Client::MetadataOnly(producer) => producer.client(),
        };
        client.fetch_metadata(topic, TIMEOUT)
    }

    fn admin(&self) -> KafkaResult<&AdminClient<Health>> {
        match &self.client {
            Client::Admin(admin) => Ok(admin),
            Client::MetadataOnly(_) => Err(KafkaError::AdminOp(Code::UnsupportedFeature)),
        }
    }

    /// One answer for each resource, in their order. No resource may be named twice.
    pub(crate) fn describe(
        &self,
        resources: &[ResourceSpecifier],
    ) -> KafkaResult<Vec<ResourceConfig>> {
        if resources.is_empty() {
            return Ok(Vec::new());
        }
        let describe = async { self.admin()?.describe_configs(resources, &options()).await };
        let answers = match self.runtime.block_on(describe) {
            Err(KafkaError::AdminOp(Code::UnsupportedFeature | Code::UnsupportedVersion)) => {
                return Ok(resources.iter().map(|_| ResourceConfig::default()).collect());
            }
            answers => answers?,
        };
        let described = answers.into_iter().map(|answer| {
            let entries = answer.map(|resource| resource.entries).unwrap_or_default();
            ResourceConfig(entries.into_iter().filter_map(|e| Some((e.name, e.value?))).collect())
        });
        Ok(described.collect())
    }

    /// Why the cluster refused the topic, if it did. One that exists already counts as created.
    pub(crate) fn create(&self, topic: &NewTopic<'_>) -> KafkaResult<Option<Code>> {
        let mut results =
            self.runtime.block_on(self.admin()?.create_topics([topic], &options()))?;
        let refusal = results.pop().and_then(Result::err).map(|(_, code)| code);
        Ok(refusal.filter(|code| *code != Code::TopicAlreadyExists))
    }
}

impl ResourceConfig {
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(crate) fn count(&self, name: &str) -> Option<usize> {
        self.get(name)?.parse().ok()
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT))
}
