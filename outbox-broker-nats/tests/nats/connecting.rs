use async_nats::ConnectOptions;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use nkeys::KeyPair;
use outbox_broker_nats::Nats;
use outbox_core::{Broker, BrokerError, Outcome, Payload, Subscriber};
use outbox_testkit::Outage;
use outbox_testkit::conformance::broker::{Fixture, deliver, message, run};
use serde_json::{Value, json};

use crate::support::{Corner, Server, misconfigured, next, variable, verdict};

#[test]
fn urls_work_as_people_write_them_and_never_show_a_secret() {
    for (url, shown) in [
        (" NATS://localhost/\n", "NATS at localhost:4222"),
        ("tls://user:hunter2@a:1, b", "NATS at a:1, b:4222"),
        ("nats://user:hunter2@a,nats://user:hunter2@[::1]:2", "NATS at a:4222, ::1:2"),
        ("nats://hunter2@a", "NATS at a:4222"),
    ] {
        assert_eq!(format!("{:?}", Nats::from_url(url).unwrap()), format!("{shown:?}"));
    }
    for url in [
        "",
        "localhost:4222",
        "http://user:hunter2@a",
        "nats://",
        "nats://user:hunter2@a:port",
        "nats://user:hunter2@a/stream",
        "nats://hunter2#x@a",
        "nats://hunter2,x@a",
        "nats://x?hunter2=x@a",
    ] {
        let why = misconfigured(Nats::from_url(url));
        assert!(why.contains("write nats://") && !why.contains("hunter2"), "{why}");
    }
}

#[tokio::test]
async fn settings_that_would_go_unused_are_refused_by_name() {
    for (url, cause) in [
        ("nats://user:hunter2@a?tls=true", "\"tls\""),
        ("nats://a,b/?token=hunter2&x=y", "\"token\""),
        ("nats://user:hunter2@a,nats://user:other@b", "different logins"),
    ] {
        let why = misconfigured(Nats::from_url(url));
        assert!(why.contains(cause) && !why.contains("hunter2"), "{why}");
    }
    let plain = variable("TEST_NATS_URL");
    let two_seeds = Nats::from_url(&plain).unwrap().set("nkey", "a").unwrap();
    let why = misconfigured(verdict(&two_seeds.set("credentials", "b").unwrap()).await);
    assert!(why.contains("nkey and credentials"), "{why}");
}

#[tokio::test]
async fn no_way_of_asking_for_tls_ends_in_a_plain_connection() {
    let (plain, directory) = (variable("TEST_NATS_URL"), variable("TEST_TLS_DIR"));
    let authority = format!("{directory}/ca.pem");
    let from_url = || Nats::from_url(&plain).unwrap();
    let lenient = Nats::from_options(&plain, || ConnectOptions::new().tls_optional()).unwrap();
    for nats in [
        from_url().set("tls_ca_file", &authority),
        from_url().set("tls_server_name", "localhost"),
        from_url().set("tls_first", "true"),
        Nats::from_url(&format!("{plain},{}", plain.replace("nats://", "tls://"))),
        lenient.set("tls_ca_file", &authority),
    ] {
        let why = misconfigured(verdict(&nats.unwrap()).await);
        assert!(why.to_lowercase().contains("tls"), "{why}");
    }
}

#[test]
fn a_wrong_option_is_refused_by_name() {
    for (key, value) in [
        ("no_ack", "hunter2"),
        ("replicas", "0"),
        ("tls_first", "hunter2"),
        ("domain", "a b"),
        ("domain", "a.b"),
        ("max_bytes", "1GB"),
        ("tls_ca_file", "/no/such/file"),
    ] {
        let why = misconfigured(Nats::from_url("nats://127.0.0.1").unwrap().set(key, value));
        assert!(why.contains(key) && !why.contains("hunter2"), "{why}");
    }
}

#[tokio::test]
async fn tls_needs_the_right_authority_certificate_and_password() {
    let (url, directory) = (variable("TEST_NATS_TLS_URL"), variable("TEST_TLS_DIR"));
    let with = |files: &[(&str, &str)]| {
        files.iter().fold(Nats::from_url(&url).unwrap(), |nats, (key, file)| {
            nats.set(key, &format!("{directory}/{file}")).unwrap()
        })
    };
    let right = [
        ("tls_ca_file", "ca.pem"),
        ("tls_cert_file", "client.pem"),
        ("tls_key_file", "client.key"),
    ];
    assert_eq!(verdict(&with(&right)).await, Ok(()));

    let password = url::Url::parse(&url).unwrap().password().unwrap().to_owned();
    for (nats, cause) in [
        (with(&[("tls_ca_file", "wrong-ca.pem"), right[1], right[2]]), "UnknownIssuer"),
        (with(&right[..1]), "tls_cert_file"),
        (with(&right[..2]), "set both"),
        (with(&right).set("tls_server_name", "other.test").unwrap(), "not valid for"),
        (with(&right).set("password", "hunter2").unwrap(), "refused the login"),
    ] {
        let why = misconfigured(verdict(&nats).await);
        assert!(why.contains(cause), "{why}");
        assert!(!why.contains("hunter2") && !why.contains(&password), "{why}");
    }
    let plain = variable("TEST_NATS_URL").replace("nats://", "tls://");
    assert!(misconfigured(verdict(&Nats::from_url(&plain).unwrap()).await).contains("TLS"));
}

#[tokio::test]
async fn a_token_comes_from_the_url_or_from_a_file_that_is_read_again() {
    let server = Server::with_jetstream(r#"authorization { token: "p@ss/w,rd" }"#).await;
    assert_eq!(verdict(&server.nats("p%40ss%2Fw%2Crd@")).await, Ok(()));

    let nats = server.nats("").set_from_file("token", server.write("token", "old\n")).unwrap();
    assert!(misconfigured(verdict(&nats).await).contains("refused the login"));
    server.write("token", "\u{feff}p@ss/w,rd\r\n");
    let provisioning = nats.provision(&"orders".parse().unwrap()).unwrap();
    deliver(&provisioning, &message("orders", 1)).await;
}

#[tokio::test]
async fn a_function_is_asked_again_for_each_connection() {
    let server = Server::with_jetstream(r#"authorization { token: "new" }"#).await;
    let file = server.write("token", "old");
    let read = outbox_core::Secret::new(move || tokio::fs::read_to_string(file.clone()));
    let nats = server.nats("").set_from("token", read).unwrap();
    assert!(misconfigured(verdict(&nats).await).contains("refused the login"));
    server.write("token", "new");
    let provisioning = nats.provision(&"orders".parse().unwrap()).unwrap();
    deliver(&provisioning, &message("orders", 1)).await;
}

#[tokio::test]
async fn an_nkey_seed_logs_in() {
    let key = KeyPair::new_user();
    let users = format!("authorization {{ users: [{{ nkey: {} }}] }}", key.public_key());
    let server = Server::with_jetstream(&users).await;
    let with = |seed: &str| server.nats("").set("nkey", seed).unwrap();
    assert_eq!(verdict(&with(&key.seed().unwrap())).await, Ok(()));
    assert!(misconfigured(verdict(&with("hunter2")).await).contains("seed"));
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = 2.into();
    let header = json!({ "typ": "JWT", "alg": "ed25519-nkey" });
    let body = json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "nats": claims });
    let signed =
        [header, body].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
async fn a_credentials_file_logs_in() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, shop) = (KeyPair::new_account(), KeyPair::new_account());
    let account = |key: &KeyPair, storage: i64| {
        let limits =
            json!({ "conn": -1, "subs": -1, "data": -1, "payload": -1, "disk_storage": storage });
        let token = jwt(&operator, key, json!({ "type": "account", "limits": limits }));
        format!("{}: {token:?}", key.public_key())
    };
    let server = Server::with_jetstream(&format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{ {}, {} }}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        system.public_key(),
        account(&system, 0),
        account(&shop, -1),
    ))
    .await;
    let credentials = format!(
        "-----BEGIN NATS USER JWT-----\n{}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
        jwt(&shop, &user, json!({ "type": "user", "subs": -1, "data": -1, "payload": -1 })),
        user.seed().unwrap(),
    );
    let with = |text: &str| {
        let path = server.write("user.creds", text);
        server.nats("").set("credentials_file", path.to_str().unwrap()).unwrap()
    };
    assert_eq!(verdict(&with(&credentials)).await, Ok(()));
    assert_eq!(verdict(&with(&credentials.replace('\n', "\r\n"))).await, Ok(()));
    assert!(misconfigured(verdict(&with("hunter2")).await).contains(".creds"));
}

#[tokio::test]
async fn a_server_without_jetstream_is_named() {
    let server = Server::start("").await;
    assert!(misconfigured(verdict(&server.nats("")).await).contains("JetStream"));
}

#[tokio::test]
async fn a_jetstream_domain_is_used_for_publishing_and_subscribing() {
    let server = Server::start("jetstream { store_dir: $DIRECTORY, domain: hub }").await;
    let nats = server.nats("").set("domain", "hub").unwrap();
    let nats = nats.provision(&"orders".parse().unwrap()).unwrap();
    deliver(&nats, &message("orders", 1)).await;
    let mut subscriber = nats.subscribe("billing", "orders").unwrap();
    assert_eq!(next(&mut subscriber).await.1.attribute("id"), Some("e1"));
    subscriber.close().await;

    let elsewhere = server.nats("").set("domain", "other").unwrap().probe().await;
    assert!(matches!(elsewhere, Err(BrokerError::Unavailable(_))), "{elsewhere:?}");
}

#[tokio::test]
async fn a_server_that_is_down_is_passed_over_for_the_next_in_the_url() {
    run(async |corner: &Corner| {
        corner.proxy.interrupt(Outage::Cut);
        let url = format!("{},{}", variable("TEST_NATS_URL"), corner.proxy.address());
        for number in 0..8 {
            deliver(&Nats::from_url(&url).unwrap(), &message(&corner.destination(), number)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_users_own_options_or_client_publish_and_outlive_a_silent_socket() {
    run(async |corner: &Corner| {
        let url = format!("nats://{}", corner.proxy.address());
        let adapters = [
            Nats::from_options(&url, || ConnectOptions::new().name("shop")).unwrap(),
            Nats::from_client(async_nats::connect(&url).await.unwrap()),
        ];
        let sent = [0, 1, 2, 3].map(|number| message(&corner.destination(), number));
        tokio::join!(deliver(&adapters[0], &sent[0]), deliver(&adapters[1], &sent[1]));
        corner.proxy.interrupt(Outage::Silent);
        corner.proxy.resume();
        tokio::join!(deliver(&adapters[0], &sent[2]), deliver(&adapters[1], &sent[3]));
        assert_eq!(corner.stored(&corner.destination()).await.len(), 4);
    })
    .await;
}

#[tokio::test]
async fn a_client_that_has_yet_to_connect_rejects_nothing_for_its_size() {
    run(async |corner: &Corner| {
        corner.proxy.interrupt(Outage::Silent);
        let url = format!("nats://{}", corner.proxy.address());
        let options = || ConnectOptions::new().retry_on_initial_connect();
        let adapters = [
            Nats::from_options(&url, options).unwrap(),
            Nats::from_client(options().connect(&url).await.unwrap()),
        ];
        // Over the limit that the client assumes, which need not be the server's.
        let mut sent = message(&corner.destination(), 1);
        sent.envelope.payload = Payload::Bytes(vec![0; 2 << 20]);
        let outcomes = tokio::join!(adapters[0].publish(&sent), adapters[1].publish(&sent));
        assert!(matches!(outcomes, (Outcome::Unknown(_), Outcome::Unknown(_))), "{outcomes:?}");

        corner.proxy.resume();
        for (nats, number) in adapters.iter().zip(2..) {
            deliver(nats, &message(&corner.destination(), number)).await;
        }
    })
    .await;
}
