//! OAUTHBEARER, on a listener that ends each session when its token expires.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use outbox_broker_common::Adapter;
use outbox_broker_kafka::Kafka;
use outbox_core::{Broker, BrokerError, Secret, Severity, Subscriber, Template};
use outbox_testkit::conformance::broker::{Fixture, deliver, message, within_a_minute};

use crate::fixture::{direct, eventually, run, setting};
use crate::options::refusal;
use crate::security::{assert_round_trip, pem, turned_down};

const TOKEN: &str = "sasl.oauthbearer.token";

/// An unsigned JWT that expires this many seconds from now.
fn token(seconds: i64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    let claims = format!(r#"{{"sub":"shop","iat":{},"exp":{}}}"#, now - 60, now + seconds);
    let [header, claims] =
        [r#"{"alg":"none"}"#, &claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
    format!("{header}.{claims}.")
}

fn with_tokens(source: impl Fn() -> Result<String, &'static str> + Send + Sync + 'static) -> Kafka {
    let options = [
        ("security.protocol", "SASL_SSL"),
        ("sasl.mechanism", "OAUTHBEARER"),
        ("ssl.ca.location", &pem("ca.pem")),
    ];
    let kafka = Kafka::from_url(&setting("TEST_KAFKA_TOKEN_URL")).unwrap();
    let kafka =
        options.into_iter().fold(kafka, |kafka, (key, value)| kafka.set(key, value).unwrap());
    kafka.set_from(TOKEN, Secret::new(move || ready(source()))).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_serves_to_publish_subscribe_and_diagnose_but_not_to_provision() {
    let kafka = || with_tokens(|| Ok(token(600)));
    run(async |corner| {
        assert_round_trip(corner, kafka(), 1).await;
        let topics = [corner.destination(), format!("{}.missing", corner.name)];
        eventually("the missing topic alone to be a problem", async || {
            let findings = kafka().diagnose(&topics).await.unwrap_or_default();
            let problems = findings.iter().filter(|found| found.severity == Severity::Problem);
            problems.map(|found| found.seen.contains(".missing")).eq([true])
        })
        .await;
    })
    .await;
    let why = refusal(Adapter::provision(kafka(), &Template::default()));
    assert!(why.contains("create them by hand"), "{why}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_connection_uses_the_token_at_hand_while_its_source_is_down() {
    let is_down = Arc::new(AtomicBool::new(false));
    let source = Arc::clone(&is_down);
    let kafka =
        with_tokens(move || if source.load(Relaxed) { Err("sealed") } else { Ok(token(600)) });
    run(async |corner| {
        eventually("a login", async || kafka.probe().await.is_ok()).await;
        is_down.store(true, Relaxed);
        // It has a client of its own.
        let topics = [corner.destination()];
        eventually("an answer", async || kafka.clone().diagnose(&topics).await.is_ok()).await;
    })
    .await;
}

#[tokio::test]
async fn a_token_that_cannot_work_is_misconfigured_and_never_shown() {
    let (expired, json) = (token(-30), format!(r#"{{"token":"{}"}}"#, token(600)));
    for (given, cause) in [
        (Ok(expired), "cannot log in"),
        (Ok(json), "the token alone"),
        (Ok(format!("Bearer {}", token(600))), "the token alone"),
        (Err("the vault is sealed"), "the vault is sealed"),
    ] {
        let kafka = with_tokens(move || given.clone());
        let why = turned_down(async || kafka.probe().await).await;
        assert!(why.contains(cause) && !format!("{why}{kafka:?}").contains("eyJ"), "{why}");
    }
    let unused = direct().set(TOKEN, &token(600)).unwrap();
    assert!(refusal(unused.probe().await).contains("has no effect"));
    let no_secret = direct().set_from("acks", Secret::new(|| ready(Ok::<_, &str>("1".into()))));
    assert!(refusal(no_secret).contains("give it directly"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_waits_out_a_source_that_is_down_for_longer_than_a_token_lasts() {
    let is_down = Arc::new(AtomicBool::new(false));
    let source = Arc::clone(&is_down);
    let kafka =
        with_tokens(move || if source.load(Relaxed) { Err("sealed") } else { Ok(token(5)) });
    run(async |corner| {
        let mut subscriber = kafka.subscribe(&corner.name, [corner.destination()]).unwrap();
        let mut next = async || match within_a_minute("an answer", subscriber.receive()).await {
            Ok((_, message)) => Ok(message),
            Err(BrokerError::Unavailable(why)) => Err(why),
            Err(fatal) => panic!("this would end a consumer: {fatal}"),
        };
        deliver(&direct(), &message(&corner.destination(), 1)).await;
        eventually("the first message", async || next().await.is_ok()).await;

        is_down.store(true, Relaxed);
        let names_the_source = |why: String| why.contains("sealed");
        eventually("the cause", async || next().await.is_err_and(names_the_source)).await;
        is_down.store(false, Relaxed);
        eventually("it to come again", async || next().await.is_ok()).await;
    })
    .await;
}
