//! Creating streams, and the one that a destination template needs.

use async_nats::jetstream::ErrorCode;
use outbox_core::BrokerError::{self, Misconfigured};
use outbox_core::Template;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::api::{Api, Failure};
use crate::connector::Connector;
use crate::subject;

#[derive(Clone, Debug)]
pub(crate) struct StreamPlan {
    pub name: String,
    /// One subject, or a prefix followed by `>`.
    subjects: String,
}

impl StreamPlan {
    pub fn covering(template: &Template) -> Result<Self, BrokerError> {
        let (fixed, wildcard) = match template.prefix().rsplit_once('.') {
            _ if template.is_fixed() => (template.prefix(), ""),
            Some((whole_tokens, _)) => (whole_tokens, ".>"),
            None => {
                return Err(Misconfigured(
                    "cannot provision a stream for a destination with no fixed first part; start \
                     it with text and a dot, as in shop.{aggregate_type}"
                        .into(),
                ));
            }
        };
        subject::check(fixed).map_err(|problem| {
            Misconfigured(format!("cannot provision a stream: the subject {fixed:?} {problem}"))
        })?;
        let name = fixed.replace(|c: char| !c.is_alphanumeric() && c != '-', "_").to_uppercase();
        Ok(Self { name, subjects: format!("{fixed}{wildcard}") })
    }

    /// The plan for `subject`. Streams cannot overlap, so making a narrower one first would rule
    /// out the wider one for good.
    pub fn widest<'a>(plans: &'a [Self], subject: &str) -> Option<&'a Self> {
        plans.iter().filter(|plan| plan.covers(subject)).min_by_key(|plan| plan.name.len())
    }

    fn covers(&self, subject: &str) -> bool {
        match self.subjects.strip_suffix(".>") {
            Some(fixed) => subject.strip_prefix(fixed).is_some_and(|rest| rest.starts_with('.')),
            None => subject == self.subjects,
        }
    }

    /// Succeeds too if another relay has just created the same stream.
    pub async fn create(&self, connector: &Connector) -> Result<(), BrokerError> {
        let api = Api::connect(connector).await?;
        let settings = &connector.settings;
        let max_bytes = settings.max_bytes().unwrap_or(-1);
        let mut config = json!({ "subjects": [self.subjects], "max_bytes": max_bytes });
        if api.session.knows_batches {
            config["allow_atomic"] = true.into();
        }
        create_stream(&api, &self.name, settings.replicas(), config).await?;
        tracing::info!(stream = self.name, subjects = self.subjects, "provisioned a stream");
        Ok(())
    }
}

/// Creates a stream on disk that never drops a message to make room. `config` adds to that.
pub(crate) async fn create_stream(
    api: &Api,
    name: &str,
    replicas: Option<u8>,
    mut config: Value,
) -> Result<(), Failure> {
    config["name"] = name.into();
    config["storage"] = "file".into();
    config["retention"] = "limits".into();
    config["discard"] = "new".into();
    let create = |replicas: u8| {
        let mut config = config.clone();
        config["num_replicas"] = replicas.into();
        async move { api.call::<IgnoredAny>(&format!("STREAM.CREATE.{name}"), config).await.map(drop) }
    };
    let alone = api.session.client.server_info().cluster.is_none() && !api.is_remote();
    match replicas {
        Some(replicas) => create(replicas).await,
        None if alone => create(1).await,
        // This may still be one server: a lone leaf node names a cluster too, and nothing tells
        // whether another domain is clustered.
        None => match create(3).await {
            Err(failure) if failure.is(ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED) => create(1).await,
            created => created,
        },
    }
}
