//! A vhost's exchanges, queues and policies, from RabbitMQ's management API.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};
use ureq::Agent;
use ureq::tls::{Certificate, TlsConfig};
use url::Url;

use crate::settings::Settings;
use crate::tls;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);

pub(super) struct Inventory {
    overview: Overview,
    nodes: Vec<IgnoredAny>,
    exchanges: Vec<Resource>,
    queues: Vec<Resource>,
    bindings: Vec<Binding>,
    policies: Vec<Policy>,
    operator_policies: Vec<Policy>,
}

/// An exchange or a queue.
#[derive(Deserialize)]
pub(super) struct Resource {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    #[serde(default)]
    pub exclusive: bool,
    arguments: Map<String, Value>,
    policy: Option<String>,
    operator_policy: Option<String>,
}

#[derive(Deserialize)]
struct Overview {
    rabbitmq_version: String,
}

#[derive(Deserialize)]
struct Binding {
    source: String,
    destination: String,
    destination_type: String,
}

#[derive(Deserialize)]
struct Policy {
    name: String,
    definition: Map<String, Value>,
}

impl Inventory {
    pub async fn fetch(settings: &Settings) -> Result<Self, String> {
        let settings = settings.clone();
        let fetching = tokio::task::spawn_blocking(move || {
            let api = Api::new(&settings)?;
            let vhost = settings.uri.vhost.as_str();
            let mut inventory = Self {
                overview: api.get(&["overview"])?,
                nodes: api.get(&["nodes"])?,
                exchanges: api.get(&["exchanges", vhost])?,
                queues: api.get(&["queues", vhost])?,
                bindings: api.get(&["bindings", vhost])?,
                policies: api.get(&["policies", vhost])?,
                operator_policies: api.get(&["operator-policies", vhost])?,
            };
            if inventory.is_rabbitmq_3() {
                inventory
                    .add_operator_policies(api.request(&["queues", vhost], "disable_stats=false")?);
            }
            Ok(inventory)
        });
        fetching.await.map_err(|error| error.to_string())?
    }

    /// RabbitMQ 3 names a queue's operator policy only among its statistics.
    fn add_operator_policies(&mut self, sampled: Vec<Resource>) {
        let mut policies: HashMap<_, _> =
            sampled.into_iter().map(|queue| (queue.name, queue.operator_policy)).collect();
        for queue in &mut self.queues {
            queue.operator_policy = policies.remove(&queue.name).flatten();
        }
    }

    pub fn is_rabbitmq_3(&self) -> bool {
        self.overview.rabbitmq_version.starts_with("3.")
    }

    pub fn is_cluster(&self) -> bool {
        self.nodes.len() > 1
    }

    /// The queues that are bound to `exchange`, directly or through other exchanges.
    pub fn queues_behind(&self, exchange: &str) -> Vec<&Resource> {
        let mut exchanges = HashSet::from([exchange]);
        let mut queues = HashSet::new();
        let mut unvisited = vec![exchange];
        while let Some(source) = unvisited.pop() {
            for binding in self.bindings.iter().filter(|binding| binding.source == source) {
                if binding.destination_type == "queue" {
                    queues.insert(binding.destination.as_str());
                } else if exchanges.insert(&binding.destination) {
                    unvisited.push(&binding.destination);
                }
            }
        }
        self.queues.iter().filter(|queue| queues.contains(queue.name.as_str())).collect()
    }

    pub fn has_alternate(&self, exchange: &str) -> bool {
        let key = "alternate-exchange";
        let found = self.exchanges.iter().find(|found| found.name == exchange);
        found.is_some_and(|found| !self.values(found, key, key).is_empty())
    }

    /// The values that a queue's arguments and policies give a setting, such as `message-ttl`.
    pub fn setting<'a>(&'a self, queue: &'a Resource, key: &str) -> Vec<&'a Value> {
        self.values(queue, &format!("x-{key}"), key)
    }

    fn values<'a>(&'a self, resource: &'a Resource, argument: &str, key: &str) -> Vec<&'a Value> {
        let from = |policies: &'a [Policy], name: &Option<String>| {
            policies.iter().find(|policy| Some(&policy.name) == name.as_ref())?.definition.get(key)
        };
        let sources = [
            resource.arguments.get(argument),
            from(&self.policies, &resource.policy),
            from(&self.operator_policies, &resource.operator_policy),
        ];
        sources.into_iter().flatten().collect()
    }
}

/// A client that blocks.
struct Api {
    agent: Agent,
    base: Url,
    authorization: String,
}

impl Api {
    fn new(settings: &Settings) -> Result<Self, String> {
        let base = settings.management_url.clone().ok_or("AMQP does not tell of them")?;
        let mut trust = TlsConfig::builder().unversioned_rustls_crypto_provider(tls::provider());
        if base.scheme() == "https" {
            let authorities = tls::authorities(settings).map_err(|error| error.to_string())?;
            let roots = authorities.iter().map(|der| Certificate::from_der(der).to_owned());
            trust = trust.root_certs(roots.into());
        }
        // The password goes to the named server and no other.
        let config = Agent::config_builder().proxy(None).max_redirects(0);
        let config = config.tls_config(trust.build()).timeout_global(Some(REQUEST_TIMEOUT));
        let user = &settings.uri.authority.userinfo;
        let credentials = STANDARD.encode(format!("{}:{}", user.username, user.password));
        Ok(Self {
            agent: config.build().into(),
            base,
            authorization: format!("Basic {credentials}"),
        })
    }

    /// Asks without statistics. With them, a queue's policy comes from the last sample, and so may
    /// be out of date or missing.
    fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, String> {
        self.request(path, "disable_stats=true")
    }

    fn request<T: DeserializeOwned>(&self, path: &[&str], query: &str) -> Result<T, String> {
        let mut url = self.base.clone();
        url.path_segments_mut()
            .map_err(|()| "management_url has no host")?
            .pop_if_empty()
            .push("api")
            .extend(path);
        let request = self.agent.get(format!("{url}?{query}"));
        let response = request.header("authorization", &self.authorization).call();
        let body = response.map_err(|error| format!("cannot get {url}: {error}"))?.into_body();
        serde_json::from_reader(std::io::BufReader::new(body.into_reader()))
            .map_err(|_| format!("{url} does not answer as RabbitMQ's management API does"))
    }
}
