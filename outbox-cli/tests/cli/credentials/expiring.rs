//! A relay under load, whose database password and Kafka token both keep expiring.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};

use super::{Account, SECRET, SecretFile};
use crate::support::{Database, Engine, Kind, Topic, Traffic, eventually, pem, server};

/// The lifetime for a longer and stricter run, if one is asked for.
fn chosen_seconds() -> Option<u64> {
    std::env::var("TEST_CREDENTIAL_SECONDS").ok().map(|text| text.parse().unwrap())
}

fn lifetime() -> Duration {
    Duration::from_secs(chosen_seconds().unwrap_or(6))
}

/// An unsigned JWT, which the server takes until it expires.
fn token() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let claims = format!(r#"{{"sub":"shop","exp":{}}}"#, (now + lifetime()).as_secs());
    let [header, claims] =
        [r#"{"alg":"none"}"#, &claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
    format!("{header}.{claims}.\n")
}

async fn check(engine: Engine) {
    let database = Database::migrated(engine).await;
    let mut topic = Topic::open(Kind::Kafka).await;
    // A token cannot create the topic, so another outbox's relay does.
    let other = Database::migrated(Engine::Sqlite).await;
    other.enqueue([Traffic::event("first", 0)]).await;
    topic.relay(&other).args(["--drain"]).succeeds().await;
    topic.url = server("TEST_KAFKA_TOKEN_URL");

    let account = Account::create(&database, SECRET).await;
    let (password, tokens) = (SecretFile::new(SECRET), SecretFile::new(token()));
    let settings = format!(
        r#"database_password_command = "{}"
        log_level = "debug"
        broker_option.security.protocol = "SASL_SSL"
        broker_option.sasl.mechanism = "OAUTHBEARER"
        broker_option.ssl.ca.location = "{}"
        broker_option_command.sasl.oauthbearer.token = "{}""#,
        password.command(),
        pem("ca.pem"),
        tokens.command(),
    );
    let relay = topic.bare_relay(&database).args(["--database", account.url().as_str()]);
    let relay = relay.file("outbox.toml", settings).start();

    let issuing = async {
        loop {
            tokens.write(token());
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    let rotating = async {
        // A relay that is refused at its start exits.
        eventually("it delivers", async || database.count("published").await > 0).await;
        let lifetimes = if chosen_seconds().is_some() { 3 } else { 2 };
        for round in 0..lifetimes {
            tokio::time::sleep(lifetime()).await;
            let new = format!("{SECRET}-{round}");
            account.change_password(&new).await;
            password.write(new);
        }
    };
    let delivering = async {
        let (mut traffic, ()) = Traffic::during(&database, rotating).await;
        database.reaches(traffic.events, "published").await;
        traffic.events += 1;
        let repeats = traffic.arrives_at(&topic).await;
        println!("{engine:?}: {} events and {repeats} repeats", traffic.events);
    };
    tokio::select! {
        never = issuing => never,
        () = delivering => {}
    }
    let log = relay.stop("TERM").await.exited(0).stderr;
    assert!(!log.contains(SECRET) && !log.contains("eyJ"), "{log}");
    // Each token was renewed in time, and not only after a refusal. A busy machine may be too late
    // for one that lasts a few seconds.
    assert!(chosen_seconds().is_none() || !log.contains("invalid_token"), "{log}");
    account.remove().await;
}

#[tokio::test]
async fn credentials_that_keep_expiring_cause_no_restart_and_no_loss() {
    tokio::join!(check(Engine::Postgres), check(Engine::MySql));
}
