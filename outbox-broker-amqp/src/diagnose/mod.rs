//! Whether a confirm means that an event is safe. AMQP tells a little about the exchange; bindings,
//! queues and policies are known only to the management API.

mod management;
mod queue;

use outbox_broker_common::DURABILITY;
use outbox_core::{BrokerError, Finding, Severity};

use self::management::Inventory;
use crate::connection::{Connection, NOT_FOUND, PRECONDITION_FAILED};
use crate::settings::Settings;
use crate::topology;

pub(crate) async fn diagnose(settings: &Settings) -> Result<Vec<Finding>, BrokerError> {
    let connection = Connection::open(settings).await?;
    let mut findings = check_exchange(&connection).await?;
    connection.close().await;
    if connection.settings.accept_unroutable {
        findings.push(Finding::warning(
            DURABILITY,
            "accept_unroutable is on, so an event that no queue is bound for is dropped",
            "turn it off, unless such events may be lost",
        ));
    }
    for finding in check_queues(&connection.settings).await {
        // AMQP and the management API may both report an alternate exchange.
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    Ok(findings)
}

async fn check_exchange(connection: &Connection) -> Result<Vec<Finding>, BrokerError> {
    let name = connection.settings.exchange.as_str();
    let exists = Finding::ok("destinations", format!("the exchange {name:?} exists"));
    Ok(match topology::find_exchange(connection).await? {
        Ok(()) if name.is_empty() => vec![exists],
        Ok(()) => [exists].into_iter().chain(check_declaration(connection).await?).collect(),
        Err(refusal) if refusal.code == NOT_FOUND => vec![Finding::problem(
            "destinations",
            format!("the exchange {name:?} does not exist, so every event waits"),
            "declare it as a durable topic exchange, or run the relay with --provision",
        )],
        Err(refusal) => vec![Finding::warning(
            "destinations",
            format!("cannot look up the exchange {name:?}: {refusal}"),
            "look for it in `rabbitmqctl list_exchanges name type durable`",
        )],
    })
}

/// Declares the existing exchange again, which the server refuses by naming the first difference.
async fn check_declaration(connection: &Connection) -> Result<Option<Finding>, BrokerError> {
    let name = connection.settings.exchange.as_str();
    let refusal = match topology::declare_exchange(connection, false).await? {
        Err(refusal) if refusal.code == PRECONDITION_FAILED => refusal,
        _ => return Ok(None),
    };
    let differs = |property| refusal.text.contains(&format!("inequivalent arg '{property}'"));
    let declare_anew = "declare it anew as a plain, durable topic exchange, and bind its queues";
    Ok(if differs("alternate-exchange") {
        Some(alternate_exchange(name))
    } else if differs("internal") {
        let seen = format!("the exchange {name:?} is internal, so every event waits");
        Some(Finding::problem("destinations", seen, declare_anew))
    } else if differs("durable") || differs("auto_delete") {
        let seen = format!("the exchange {name:?} is transient, so its bindings can vanish");
        Some(Finding::warning(DURABILITY, seen, declare_anew))
    } else {
        None
    })
}

fn alternate_exchange(exchange: &str) -> Finding {
    Finding::warning(
        DURABILITY,
        format!(
            "the exchange {exchange:?} has an alternate exchange, so an event that no queue is \
             bound for counts as delivered there, and its consumer never gets it"
        ),
        "remove the alternate-exchange argument or policy; such events then wait in the outbox",
    )
}

async fn check_queues(settings: &Settings) -> Vec<Finding> {
    let inventory = match Inventory::fetch(settings).await {
        Ok(inventory) => inventory,
        Err(why) => {
            return vec![Finding::warning(
                DURABILITY,
                format!("queues and policies that drop confirmed events are not checked: {why}"),
                "set the broker option management_url, such as http://HOST:15672, for a user \
                 with the tag `monitoring`",
            )];
        }
    };
    let exchange = settings.exchange.as_str();
    let queues = inventory.queues_behind(exchange);
    let mut findings: Vec<_> =
        queues.iter().flat_map(|queue| queue::check(queue, &inventory)).collect();
    if exchange.is_empty() {
        // Every queue is behind the default exchange, also those that get no events.
        findings.iter_mut().for_each(|finding| finding.severity = Severity::Warning);
    }
    if queues.is_empty() {
        findings.push(Finding::warning(
            "destinations",
            format!("no queue is bound to the exchange {exchange:?}"),
            "bind every consumer's queue before the first events flow",
        ));
    } else if findings.is_empty() {
        let seen = format!("the bound queues, {} in all, keep what they confirm", queues.len());
        findings.push(Finding::ok(DURABILITY, seen));
    }
    if inventory.has_alternate(exchange) {
        findings.push(alternate_exchange(exchange));
    }
    findings
}
