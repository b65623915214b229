use lapin::Connection;
use outbox_broker_amqp::Amqp;
use outbox_core::{Broker, BrokerError, Outcome, Subscriber};
use outbox_testkit::Outage;
use outbox_testkit::conformance::broker::{Fixture, deliver, message};
use url::Url;

use crate::fixture::*;

fn tls_url() -> Url {
    variable("TEST_AMQP_TLS_URL").parse().unwrap()
}

fn with_files(amqp: Amqp, files: &[(&str, &str)]) -> Amqp {
    let directory = variable("TEST_TLS_DIR");
    files
        .iter()
        .fold(amqp, |amqp, (key, file)| amqp.set(key, &format!("{directory}/{file}")).unwrap())
}

const CA: (&str, &str) = ("cacertfile", "ca.pem");
const CERT: (&str, &str) = ("certfile", "client.pem");
const KEY: (&str, &str) = ("keyfile", "client.key");

#[tokio::test]
async fn a_private_ca_and_a_client_certificate_carry_a_message_both_ways() {
    with_rabbit(async |rabbit| {
        let amqp = with_files(rabbit.adapter(&tls_url()), &[CA, CERT, KEY]);
        assert_eq!(amqp.publish(&message(&rabbit.name, 1)).await, Outcome::Acked);
        assert_eq!(next(&mut amqp.subscribe(&rabbit.name)).await.1.attribute("id"), Some("e1"));
        // That choice is the program's, which could not make it after ours.
        assert!(rustls::crypto::CryptoProvider::get_default().is_none());
    })
    .await;
}

#[tokio::test]
async fn wrong_certificates_are_misconfigured() {
    for (files, cause) in [
        (&[("cacertfile", "wrong-ca.pem"), CERT, KEY][..], "UnknownIssuer"),
        (&[CERT, KEY], "cacertfile"),
        (&[CA, CERT, ("keyfile", "server.key")], "cannot set up TLS"),
        (&[CA, CERT], "no unencrypted PEM key"),
        (&[CA, KEY], "needs certfile"),
        (&[("cacertfile", "ca.key")], "no valid PEM certificate"),
        (&[("cacertfile", "absent.pem")], "absent.pem"),
    ] {
        let amqp = with_files(Amqp::from_url(tls_url().as_str()).unwrap(), files);
        assert_misconfigured(amqp.probe().await, cause);
    }
}

/// The server hangs up on these, so its reason does not always arrive.
async fn assert_advises(amqp: Amqp, advice: &str) {
    let error = amqp.probe().await.unwrap_err();
    assert!(error.to_string().contains(advice), "{error}");
}

#[tokio::test]
async fn a_missing_or_untrusted_client_certificate_is_explained() {
    for files in [&[CA][..], &[CA, ("certfile", "wrong-ca.pem"), ("keyfile", "wrong-ca.key")]] {
        let amqp = with_files(Amqp::from_url(tls_url().as_str()).unwrap(), files);
        assert_advises(amqp, " certfile").await;
    }
}

#[tokio::test]
async fn the_wrong_scheme_for_a_port_is_explained() {
    let (mut plain, mut tls) = (tls_url(), shared_url());
    plain.set_scheme("amqp").unwrap();
    tls.set_scheme("amqps").unwrap();
    assert_advises(Amqp::from_url(plain.as_str()).unwrap(), "amqps://").await;
    let amqp = with_files(Amqp::from_url(tls.as_str()).unwrap(), &[CA]);
    assert_advises(amqp, "speaks TLS").await;
}

#[tokio::test]
async fn a_mechanism_that_the_server_does_not_offer_is_named() {
    let amqp = Amqp::from_url(shared_url().as_str()).unwrap().set("auth_mechanism", "external");
    assert_advises(amqp.unwrap(), "auth_mechanism").await;
}

#[tokio::test]
async fn a_wrong_password_or_vhost_is_misconfigured_and_blames_no_message() {
    let url = shared_url();
    let amqp = Amqp::from_url(url.as_str()).unwrap().set("password", "secret-typo").unwrap();
    assert_misconfigured(amqp.probe().await, "check the username and password");
    assert_misconfigured(amqp.subscribe("any").receive().await, "check the username and password");
    assert!(matches!(amqp.publish(&message("any", 1)).await, Outcome::Unknown(_)));
    assert!(!format!("{amqp:?} {:?}", amqp.subscribe("any")).contains("secret"));

    let elsewhere = Amqp::from_url(url.join("absent").unwrap().as_str()).unwrap();
    assert_misconfigured(elsewhere.probe().await, "check the vhost");
}

#[tokio::test]
async fn a_port_that_refuses_connections_is_unavailable() {
    let bound_but_not_listening = tokio::net::TcpSocket::new_v4().unwrap();
    bound_but_not_listening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("amqp://{}", bound_but_not_listening.local_addr().unwrap());
    let probed = Amqp::from_url(&url).unwrap().probe().await;
    assert!(matches!(&probed, Err(BrokerError::Unavailable(why)) if why.contains("refused")));
}

#[tokio::test]
async fn a_url_with_no_path_or_a_lone_slash_means_the_default_vhost() {
    let url = shared_url();
    for end in
        ["", "/", "//", "/%2F", "/?heartbeat=30&channel_max=4", "?connection_name=a%40b", "/\n"]
    {
        let amqp = Amqp::from_url(&format!("{}{end}", &url[..url::Position::BeforePath])).unwrap();
        assert_eq!(amqp.probe().await, Ok(()), "{end:?}");
    }
}

#[test]
fn bad_urls_and_options_are_refused_without_quoting_a_password() {
    for url in [
        "localhost:5672",
        "user:secret@localhost",
        "http://user:secret@localhost",
        "amqp://user:secret/1@localhost",
        "amqp://user:12/secret@localhost",
        "amqp://user:12?secret@localhost",
        "amqp://user:12#secret@localhost",
        "amqp://user:a@b?secret@localhost",
    ] {
        assert_misconfigured(Amqp::from_url(url), "percent-encoded");
    }
    for (key, value) in [
        ("pasword", "secret"),
        ("mandatory", "false"),
        ("delivery_mode", "1"),
        ("heartbeat", "0"),
        ("channel_max", "1"),
        ("frame_max", "512"),
        ("connection_timeout", "0"),
        ("verify", "verify_none"),
        ("management_url", "localhost:15672"),
        ("management_url", "http://localhost/?password=secret"),
        ("accept_unroutable", "secret"),
        ("cacertfile", "ca.pem"),
    ] {
        assert_misconfigured(Amqp::from_url("amqp://localhost").unwrap().set(key, value), key);
        assert_misconfigured(Amqp::from_url(&format!("amqp://localhost?{key}={value}")), key);
    }
}

#[test]
fn a_url_with_two_hosts_or_two_values_for_an_option_is_refused() {
    assert_misconfigured(Amqp::from_url("amqp://user:secret@one,two:5672"), "several hosts");
    let twice = "amqps://localhost?cacertfile=a.pem&cacertfile=b.pem";
    assert_misconfigured(Amqp::from_url(twice), "\"cacertfile\" two values");
}

#[tokio::test]
async fn a_connection_timeout_above_the_default_is_honoured() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("amqp://{}?connection_timeout=9000", silent.local_addr().unwrap());
    let started = std::time::Instant::now();
    assert_advises(Amqp::from_url(&url).unwrap(), "does not answer").await;
    assert!(started.elapsed().as_millis() >= 9_000);
}

#[tokio::test]
async fn a_password_file_is_read_again_for_each_connection() {
    with_rabbit(async |rabbit| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "secret-expired\n").unwrap();
        let amqp = rabbit.broker().set_from_file("password", &file).unwrap();
        assert_misconfigured(amqp.probe().await, "password");
        std::fs::write(&file, format!("{}\r\n", rabbit.url.password().unwrap())).unwrap();
        eventually("the new password", async || amqp.probe().await.is_ok()).await;
    })
    .await;
}

#[tokio::test]
async fn a_connector_of_your_own_is_called_again_after_a_failure() {
    with_rabbit(async |rabbit| {
        let mut url = rabbit.url.clone();
        url.set_port(Some(rabbit.proxy.address().port())).unwrap();
        let amqp = Amqp::from_connector(move || {
            Connection::connect_uri(url.as_str().parse().unwrap(), Default::default())
        });
        let amqp = amqp.set("exchange", &rabbit.name).unwrap();
        deliver(&amqp, &message(&rabbit.name, 1)).await;
        rabbit.proxy.interrupt(Outage::Cut);
        rabbit.proxy.resume();
        deliver(&amqp, &message(&rabbit.name, 2)).await;
        assert_eq!(rabbit.proxy.connections(), 2);
        assert_misconfigured(amqp.set("password", "secret"), "your own");
    })
    .await;
}
