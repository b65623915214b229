use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use async_nats::jetstream::{self, stream};
use outbox_broker_nats::{Nats, NatsSubscriber};
use outbox_core::{Broker, BrokerError, Incoming, Outcome, Outgoing, Subscriber};
use outbox_testkit::Proxy;
use outbox_testkit::conformance::broker::{deliver, message, within_a_minute};
use tempfile::TempDir;
use tokio::time::sleep;

pub fn variable(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set; run the tests with scripts/test"))
}

pub async fn pause() {
    sleep(Duration::from_millis(50)).await;
}

/// A probe's result, past any hiccup of an overloaded machine.
pub async fn verdict(nats: &Nats) -> Result<(), BrokerError> {
    within_a_minute("a probe to reach the server", async {
        loop {
            match nats.probe().await {
                Err(BrokerError::Unavailable(_)) => pause().await,
                verdict => return verdict,
            }
        }
    })
    .await
}

pub async fn try_next<S: Subscriber>(from: &mut S) -> Result<(S::Receipt, Incoming), BrokerError> {
    within_a_minute("a message", async {
        loop {
            match from.receive().await {
                Err(BrokerError::Unavailable(why)) => eprintln!("{why}"),
                received => return received,
            }
        }
    })
    .await
}

pub async fn next<S: Subscriber>(from: &mut S) -> (S::Receipt, Incoming) {
    try_next(from).await.unwrap()
}

pub async fn publish(corner: &Corner, token: &str, numbers: impl IntoIterator<Item = i64>) {
    let nats = corner.direct();
    for number in numbers {
        deliver(&nats, &message(&corner.subject(token), number)).await;
    }
}

pub fn join(corner: &Corner, token: &str) -> NatsSubscriber {
    corner.direct().subscribe(&corner.name, &corner.subject(token)).unwrap()
}

/// Receives and acknowledges exactly these messages.
pub async fn finish(subscriber: &mut NatsSubscriber, numbers: impl IntoIterator<Item = i64>) {
    for number in numbers {
        let (receipt, found) = next(subscriber).await;
        assert_eq!(found.attribute("id"), Some(format!("e{number}").as_str()));
        subscriber.acknowledge(receipt);
    }
}

/// The first outcome that says something about the message.
pub async fn outcome(nats: &Nats, message: &Outgoing) -> Outcome {
    within_a_minute("a known outcome", async {
        loop {
            match nats.publish(message).await {
                Outcome::Unknown(_) => pause().await,
                known => return known,
            }
        }
    })
    .await
}

pub fn assert_unusable(outcome: Outcome, cause: &str) {
    assert!(matches!(&outcome, Outcome::Unusable(why) if why.contains(cause)), "{outcome:?}");
}

/// The explanation of a mistake, which must be one line.
pub fn misconfigured<T>(result: Result<T, BrokerError>) -> String {
    match result.err() {
        Some(BrokerError::Misconfigured(why)) if !why.contains('\n') => why,
        other => panic!("expected a one-line Misconfigured, got {other:?}"),
    }
}

/// Names on the shared server that belong to one test, and a proxy in front of it.
pub struct Corner {
    pub name: String,
    pub jetstream: jetstream::Context,
    pub proxy: Proxy,
}

impl Corner {
    pub async fn empty() -> Self {
        let url = variable("TEST_NATS_URL");
        let mut jetstream = jetstream::new(async_nats::connect(&url).await.unwrap());
        jetstream.set_timeout(Duration::from_secs(60));
        let proxy = Proxy::start(url.trim_start_matches("nats://")).await.unwrap();
        Self { name: format!("t{}", uuid::Uuid::new_v4().simple()), jetstream, proxy }
    }

    pub fn subject(&self, token: &str) -> String {
        format!("{}.{token}", self.name)
    }

    pub fn stream_name(&self, token: &str) -> String {
        format!("{}_{token}", self.name)
    }

    /// Creates a stream for the subject `token` and everything below it.
    pub async fn create(&self, token: &str, config: stream::Config) -> stream::Stream {
        let subjects = vec![self.subject(token), self.subject(&format!("{token}.>"))];
        let config = stream::Config { name: self.stream_name(token), subjects, ..config };
        self.jetstream.create_stream(config).await.unwrap()
    }

    pub fn direct(&self) -> Nats {
        Nats::from_url(&variable("TEST_NATS_URL")).unwrap()
    }

    pub fn proxied(&self) -> Nats {
        Nats::from_url(&format!("nats://{}", self.proxy.address())).unwrap()
    }

    pub async fn clean_up(&self) {
        while let Ok(stream) = self.jetstream.stream_by_subject(self.subject(">")).await {
            self.jetstream.delete_stream(stream).await.unwrap();
        }
        if let Ok(groups) = self.jetstream.get_stream("KV_outbox_groups").await {
            groups.purge().filter(format!("$KV.outbox_groups.{}.>", self.name)).await.unwrap();
        }
    }
}

/// A throwaway server on loopback.
pub struct Server {
    pub address: String,
    process: Child,
    directory: TempDir,
}

impl Server {
    /// `config` may name `$DIRECTORY`.
    pub async fn start(config: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = config.replace("$DIRECTORY", &format!("{:?}", directory.path()));
        std::fs::write(directory.path().join("server.conf"), config).unwrap();
        let process = Self::spawn(directory.path());
        let mut server = Self { address: String::new(), process, directory };
        server.await_ready().await;
        server
    }

    fn spawn(directory: &Path) -> Child {
        Command::new("nats-server")
            .args(["-a", "127.0.0.1", "-p", "-1", "-c", "server.conf", "-l", "log"])
            .current_dir(directory)
            .spawn()
            .expect("nats-server on PATH; run the tests with scripts/test")
    }

    async fn await_ready(&mut self) {
        within_a_minute("a private server", async {
            while !self.log().contains("Server is ready") {
                assert!(self.process.try_wait().unwrap().is_none(), "{}", self.log());
                pause().await;
            }
        })
        .await;
        let log = self.log();
        let address = log.lines().find_map(|line| line.split_once("client connections on "));
        self.address = address.unwrap().1.to_owned();
    }

    /// It comes back with the same data, on another port.
    pub async fn restart(&mut self) {
        self.signal("quit");
        self.process.wait().unwrap();
        self.write("log", "");
        self.process = Self::spawn(self.directory.path());
        self.await_ready().await;
    }

    /// Replaces `old` with `new` in its configuration, while it runs.
    pub fn reload(&self, old: &str, new: &str) {
        let config = std::fs::read_to_string(self.directory.path().join("server.conf")).unwrap();
        self.write("server.conf", &config.replace(old, new));
        self.signal("reload");
    }

    fn signal(&self, name: &str) {
        let signal = format!("{name}={}", self.process.id());
        assert!(
            Command::new("nats-server").args(["--signal", &signal]).status().unwrap().success()
        );
    }

    /// One account with these JetStream limits, and the login `u:p@`.
    pub async fn with_account(limits: &str) -> Self {
        let account = format!("jetstream {{ {limits} }}, users: [{{ user: u, password: p }}]");
        Self::with_jetstream(&format!("accounts {{ shop {{ {account} }} }}")).await
    }

    pub async fn with_jetstream(config: &str) -> Self {
        Self::start(&format!("jetstream {{ store_dir: $DIRECTORY }}\n{config}")).await
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.directory.path().join("log")).unwrap_or_default()
    }

    /// An adapter that logs in with `login`, which is empty or ends with `@`.
    pub fn nats(&self, login: &str) -> Nats {
        Nats::from_url(&format!("nats://{login}{}", self.address)).unwrap()
    }

    /// Like [`nats`](Self::nats), and it creates the stream `ORDERS` for the subject `orders`.
    pub fn provisioning(&self, login: &str) -> Nats {
        self.nats(login).provision(&"orders".parse().unwrap()).unwrap()
    }

    pub async fn admin(&self, login: &str) -> jetstream::Context {
        let mut options = async_nats::ConnectOptions::new();
        if let Some((user, password)) = login.trim_end_matches('@').split_once(':') {
            options = options.user_and_password(user.into(), password.into());
        }
        let mut jetstream = jetstream::new(options.connect(&self.address).await.unwrap());
        jetstream.set_timeout(Duration::from_secs(60));
        jetstream
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.directory.path().join(name);
        std::fs::write(&path, text).unwrap();
        path
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
