use outbox_core::Template;

use crate::settings::Settings;

/// What the user chose for publishing.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(crate) settings: Settings,
    pub(crate) provision: Option<Template>,
}

impl Setup {
    /// Whether to create the topic if it is missing.
    pub(super) fn provisions(&self, topic: &str) -> bool {
        let Some(template) = &self.provision else { return false };
        topic
            .strip_prefix(template.prefix())
            .is_some_and(|rest| rest.is_empty() || !template.is_fixed())
    }
}
