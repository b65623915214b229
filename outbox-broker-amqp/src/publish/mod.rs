//! Publishing. Callers queue their messages on a [`Session`], whose task owns one connection and
//! sends them in batches over several channels.
//!
//! lapin hands a returned message to whichever confirm completes next, so a confirm proves nothing
//! until every other one on its channel is in. A channel therefore carries one batch at a time,
//! and the other channels keep the pipeline full meanwhile.

mod batch;
mod session;
mod stall;
mod task;

use std::sync::Arc;

use outbox_broker_common::Reconnector;
use outbox_core::{BrokerError, Outcome, Outgoing};

use self::session::Session;
use crate::settings::Settings;
use crate::wire;

pub(crate) struct Publisher {
    pub settings: Settings,
    reconnector: Reconnector<Session>,
}

impl Publisher {
    pub fn new(settings: Settings) -> Self {
        Self { settings, reconnector: Reconnector::new(Session::is_usable) }
    }

    pub async fn publish(&self, message: &Outgoing) -> Outcome {
        match self.session().await {
            Ok(session) => session.publish(message).await,
            // What AMQP cannot carry is rejected even while the server is down.
            Err(error) => match wire::encode(message) {
                Ok(_) => Outcome::Unknown(error.to_string()),
                Err(why) => Outcome::Rejected { permanent: true, why },
            },
        }
    }

    pub async fn probe(&self) -> Result<(), BrokerError> {
        self.session().await?.probe().await
    }

    async fn session(&self) -> Result<Arc<Session>, BrokerError> {
        self.reconnector.connect(|_| Session::open(self.settings.clone())).await
    }
}
