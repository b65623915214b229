//! The stream that a destination template needs.

use outbox_core::BrokerError::{self, Misconfigured};
use outbox_core::Template;
use serde_json::json;

use crate::api::{Api, Failure};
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

    pub fn covers(&self, subject: &str) -> bool {
        match self.subjects.strip_suffix(".>") {
            Some(fixed) => subject.strip_prefix(fixed).is_some_and(|rest| rest.starts_with('.')),
            None => subject == self.subjects,
        }
    }

    /// Succeeds too if another relay has just created the same stream.
    pub async fn create(&self, api: &Api) -> Result<(), Failure> {
        api.create_stream(&self.name, json!({ "subjects": [self.subjects] })).await?;
        tracing::info!(stream = self.name, subjects = self.subjects, "provisioned a stream");
        Ok(())
    }
}
