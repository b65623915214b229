use lapin::ExchangeKind;
use lapin::options::ExchangeDeclareOptions;
use lapin::types::FieldTable;
use outbox_broker_amqp::Amqp;
use outbox_core::Severity::{Problem, Warning};
use outbox_core::{Finding, Severity};
use outbox_testkit::conformance::broker::Fixture;

use crate::fixture::*;
use crate::private_servers::Node;

#[track_caller]
pub fn assert_found(findings: &[Finding], severity: Severity, text: &str) {
    let matches = |found: &&Finding| found.severity == severity && found.seen.contains(text);
    assert_eq!(findings.iter().filter(matches).count(), 1, "{text} in {findings:#?}");
}

#[tokio::test]
async fn amqp_alone_shows_how_the_exchange_was_declared_and_admits_what_it_cannot() {
    with_rabbit(async |rabbit| {
        let findings = rabbit.broker().diagnose().await.unwrap();
        assert_found(&findings, Warning, "are not checked");
        assert_eq!(findings.len(), 2, "{findings:#?}");

        let durable = ExchangeDeclareOptions { durable: true, ..Default::default() };
        let alternate = table(&[("alternate-exchange", text("amq.fanout"))]);
        for (options, arguments, severity, seen) in [
            (durable, alternate, Warning, "has an alternate exchange"),
            (ExchangeDeclareOptions { internal: true, ..durable }, table(&[]), Problem, "internal"),
            (
                ExchangeDeclareOptions { auto_delete: true, ..durable },
                table(&[]),
                Warning,
                "transient",
            ),
        ] {
            rabbit.delete_exchange().await;
            let (name, kind) = (rabbit.name.as_str().into(), ExchangeKind::Topic);
            rabbit.admin.exchange_declare(name, kind, options, arguments).await.unwrap();
            assert_found(&rabbit.broker().diagnose().await.unwrap(), severity, seen);
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_management_api_shows_every_bound_queue_that_drops_confirmed_events() {
    let node = Node::borrow().await;
    let rabbit: Rabbit = Rabbit::at(node.url.clone()).await;
    node.control(&["add_user", "doctor", rabbit.url.password().unwrap()]).await;
    node.control(&["set_permissions", "doctor", "^$", "^$", "^test-"]).await;
    node.control(&["set_user_tags", "doctor", "monitoring"]).await;
    let management = &node.servers.variables["TEST_RABBITMQ_MANAGEMENT_URL"];
    let amqp = rabbit.broker().set("username", "doctor").unwrap();
    let amqp = amqp.set("management_url", management).unwrap();

    let quorum = ("x-queue-type", text("quorum"));
    let unlimited = ("x-delivery-limit", i32::MAX.into());
    let refusing = [("x-max-length", 9.into()), ("x-overflow", text("reject-publish"))];
    rabbit.create_queue(&rabbit.queue_name("refusing"), &refusing).await;
    rabbit.create_queue(&rabbit.queue_name("capped"), &[quorum.clone(), unlimited]).await;
    rabbit.create_queue(&rabbit.queue_name("aged"), &[]).await;
    let findings = amqp.diagnose().await.unwrap();
    assert_found(&findings, Severity::Ok, "4 in all");
    assert_eq!(findings.len(), 2, "{findings:#?}");

    let ttl = ("x-message-ttl", 60_000.into());
    let stream = [("x-queue-type", text("stream")), ("x-max-age", text("1D"))];
    for (suffix, arguments) in [
        ("short", &[("x-max-length", 9.into())][..]),
        ("expiring", &[("x-expires", 600_000.into())]),
        ("rerouting", &[ttl, ("x-dead-letter-exchange", text("amq.fanout"))]),
        ("default", &[quorum]),
        ("stream", &stream),
    ] {
        rabbit.create_queue(&rabbit.queue_name(suffix), arguments).await;
    }
    let exchange = format!("^{}$", rabbit.name);
    node.control(&["set_policy", "a", "aged$", r#"{"message-ttl":60000}"#]).await;
    node.control(&["set_policy", "b", &exchange, r#"{"alternate-exchange":"amq.fanout"}"#]).await;
    node.control(&["set_operator_policy", "c", "capped$", r#"{"delivery-limit":7}"#]).await;
    // This one is bound through another exchange.
    let far = rabbit.queue_name("far");
    let (admin, none) = (&rabbit.admin, FieldTable::default);
    let exclusive = lapin::options::QueueDeclareOptions { exclusive: true, ..Default::default() };
    admin.queue_declare(far.as_str().into(), exclusive, none()).await.unwrap();
    let (hop, source) = (|| "amq.direct".into(), rabbit.name.as_str().into());
    admin.queue_bind(far.into(), hop(), "".into(), Default::default(), none()).await.unwrap();
    admin.exchange_bind(hop(), source, "#".into(), Default::default(), none()).await.unwrap();

    let names_capped = |found: &Finding| found.seen.contains("capped");
    let sampled = async || amqp.diagnose().await.unwrap().iter().any(names_capped);
    eventually("RabbitMQ 3 to report the operator policy", sampled).await;
    let findings = amqp.diagnose().await.unwrap();
    for (severity, seen) in [
        (Problem, "short\" drops its oldest"),
        (Problem, "expiring\" is transient"),
        (Problem, "far\" is transient"),
        (Problem, "aged\" drops events that wait"),
        (Problem, "capped\" drops an event after 7 "),
        (Warning, "rerouting\" dead-letters"),
        (Warning, "stream\" is a stream"),
        (Warning, "has an alternate exchange"),
    ] {
        assert_found(&findings, severity, seen);
    }
    let has_default_limit = std::env::var("TEST_SERVERS").is_ok_and(|set| set == "latest");
    if has_default_limit {
        assert_found(&findings, Problem, "default\" drops an event after 20 ");
    }
    assert_eq!(findings.len(), 9 + usize::from(has_default_limit), "{findings:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_management_api_is_verified_by_the_named_authority() {
    let node = Node::borrow().await;
    let variables = &node.servers.variables;
    let rabbit: Rabbit = Rabbit::at(node.url.clone()).await;
    let files = &variables["TEST_TLS_DIR"];
    let tls = format!(
        "{}?exchange={}&cacertfile={files}/ca.pem&certfile={files}/client.pem&keyfile={files}/client.key",
        variables["TEST_AMQP_TLS_URL"], rabbit.name
    );
    let diagnose = async |amqp: Amqp| {
        let amqp = amqp.set("management_url", &variables["TEST_RABBITMQ_MANAGEMENT_TLS_URL"]);
        amqp.unwrap().diagnose().await.unwrap()
    };
    assert_found(&diagnose(Amqp::from_url(&tls).unwrap()).await, Severity::Ok, "1 in all");
    assert_found(&diagnose(rabbit.broker()).await, Warning, "UnknownIssuer");
}
