use outbox_core::Template;

use crate::settings::Settings;

/// What the user chose for publishing.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(crate) settings: Settings,
    pub(crate) provision: Vec<Template>,
}

impl Setup {
    /// Whether to create the topic if it is missing.
    pub(super) fn provisions(&self, topic: &str) -> bool {
        self.provision.iter().any(|template| {
            let rest = topic.strip_prefix(template.prefix());
            rest.is_some_and(|rest| rest.is_empty() || !template.is_fixed())
        })
    }
}
