//! The ways in which a queue loses a message that it has confirmed, or holds up its consumers.

use outbox_broker_common::DURABILITY;
use outbox_core::Finding;

use super::management::{Inventory, Resource};

/// What RabbitMQ 4 gives a quorum queue that sets none.
const DEFAULT_DELIVERY_LIMIT: i64 = 20;
/// Each restart of a consumer counts as a delivery, and no outage causes this many.
const HARMLESS_DELIVERY_LIMIT: i64 = 1_000_000;

pub(super) fn check(queue: &Resource, inventory: &Inventory) -> Vec<Finding> {
    let setting = |key| inventory.setting(queue, key);
    let is_set = |key| !setting(key).is_empty();
    let seen = |what: &str| format!("the queue {:?} {what}", queue.name);
    let problem = |what: &str, fix: &str| Finding::problem(DURABILITY, seen(what), fix);
    let warning = |what: &str, fix: &str| Finding::warning(DURABILITY, seen(what), fix);
    // What is dead-lettered is out of order, but not gone.
    let drops = |what: &str, fix: &str| match is_set("dead-letter-exchange") {
        true => warning(&format!("dead-letters {what}"), fix),
        false => problem(&format!("drops {what}"), fix),
    };

    let mut findings = Vec::new();
    if queue.kind == "stream" {
        if is_set("max-age") || is_set("max-length-bytes") {
            let fix =
                "see that max-age and max-length-bytes outlast the longest outage of a reader";
            findings.push(warning("is a stream that drops old events, read or not", fix));
        }
        return findings;
    }
    if !queue.durable || queue.auto_delete || queue.exclusive || is_set("expires") {
        findings.push(problem(
            "is transient, exclusive, auto-delete or expiring, and takes its events with it",
            "replace it with a durable queue that does not expire",
        ));
    }
    if is_set("message-ttl") {
        findings.push(drops("events that wait past its message-ttl", "remove the message-ttl"));
    }
    // Versions differ in whether an argument or a policy wins, so all must be safe.
    let overflow = setting("overflow");
    let refuses_when_full = !overflow.is_empty()
        && overflow.iter().all(|&value| {
            value == "reject-publish" || (value == "reject-publish-dlx" && queue.kind == "classic")
        });
    if (is_set("max-length") || is_set("max-length-bytes")) && !refuses_when_full {
        findings.push(drops("its oldest events when full", "set its overflow to reject-publish"));
    }
    if queue.kind == "quorum" {
        if let Some(limit) = delivery_limit(queue, inventory) {
            findings.push(drops(
                &format!("an event after {limit} redeliveries, and each reconnect causes one"),
                &format!("set its delivery-limit to {}, by policy if it has no argument", i32::MAX),
            ));
        }
        if inventory.is_cluster() && !setting("single-active-consumer").iter().any(|&on| on == true)
        {
            findings.push(warning(
                "has no single active consumer, so no standby takes over while a consumer's node is down",
                "declare it anew with x-single-active-consumer",
            ));
        }
    } else if inventory.is_cluster() {
        findings.push(warning(
            "lives on one node of a cluster, and can miss events while that is down",
            "replace it with a quorum queue",
        ));
    }
    findings
}

/// A quorum queue's limit, if it matters. The lowest applies, and a negative one is none.
fn delivery_limit(queue: &Resource, inventory: &Inventory) -> Option<i64> {
    let limits = inventory.setting(queue, "delivery-limit");
    if limits.is_empty() {
        return (!inventory.is_rabbitmq_3()).then_some(DEFAULT_DELIVERY_LIMIT);
    }
    let numbers = limits.iter().filter_map(|limit| limit.as_i64());
    numbers.filter(|limit| (0..HARMLESS_DELIVERY_LIMIT).contains(limit)).min()
}
