//! Whether the exchange exists. AMQP cannot list bindings, or tell how a queue is stored.

use outbox_core::{BrokerError, Finding};

use crate::connection::{Connection, NOT_FOUND};
use crate::{Amqp, topology};

impl Amqp {
    /// Checks that the exchange exists. It changes nothing.
    pub async fn diagnose(&self) -> Result<Vec<Finding>, BrokerError> {
        let connection = Connection::open(&self.settings).await?;
        let answer = topology::find_exchange(&connection).await?;
        connection.close().await;
        let name = connection.settings.exchange.as_str();
        let mut findings = vec![match answer {
            Ok(()) => Finding::ok(
                "destinations",
                format!("the exchange {name:?} exists; AMQP does not tell which queues are bound"),
            ),
            Err(refusal) if refusal.code == NOT_FOUND => Finding::problem(
                "destinations",
                format!("the exchange {name:?} does not exist, so every event waits"),
                "declare it as a durable topic exchange, or run the relay with --provision",
            ),
            Err(refusal) => Finding::warning(
                "destinations",
                format!("cannot look up the exchange {name:?}: {refusal}"),
                "look for it in `rabbitmqctl list_exchanges name type durable`",
            ),
        }];
        if connection.settings.accept_unroutable {
            findings.push(Finding::warning(
                "broker durability",
                "accept_unroutable is on, so an event that no queue is bound for is dropped",
                "turn it off, unless such events may be lost",
            ));
        }
        Ok(findings)
    }
}
