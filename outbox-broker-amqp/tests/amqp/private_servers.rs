//! Servers that a test may reconfigure or kill.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
use url::Url;

const SERVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/servers");

pub struct PrivateServers {
    pub variables: HashMap<String, String>,
    /// The servers stop when this child's input closes, however the tests end.
    _keeper: Child,
}

impl PrivateServers {
    pub fn start(names: &[&str], plugins: &str) -> Self {
        let report_and_wait = "env | grep ^TEST_; echo; read -r _";
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut keeper = Command::new(SERVERS)
            .arg("run")
            .args(names)
            .args(["--", "sh", "-c", report_and_wait])
            .env("TEST_RABBITMQ_PLUGINS", plugins)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.reopen().unwrap())
            .spawn()
            .unwrap();
        let lines = BufReader::new(keeper.stdout.take().unwrap()).lines().map(Result::unwrap);
        let variables: HashMap<_, _> = lines
            .map_while(|line| line.split_once('=').map(|(name, value)| (name.into(), value.into())))
            .collect();
        let log = std::fs::read_to_string(&log).unwrap();
        assert!(!variables.is_empty(), "RabbitMQ did not start:\n{log}");
        Self { variables, _keeper: keeper }
    }

    pub fn url(&self, variable: &str) -> Url {
        self.variables[variable].parse().unwrap()
    }

    /// Has `scripts/servers` crash or restart one of them.
    pub async fn command(&self, action: &str, name: &str) {
        let state = Path::new(&self.variables["TEST_TLS_DIR"]).parent().unwrap();
        let mut command = tokio::process::Command::new(SERVERS);
        command.args([action, name]).env("TEST_SERVERS_DIR", state);
        assert!(command.status().await.unwrap().success(), "cannot {action} {name}");
    }
}

/// One node, with the management plugin.
pub struct Node {
    pub url: Url,
    pub servers: PrivateServers,
}

impl Node {
    /// Lends the node to one test at a time.
    pub async fn borrow() -> MappedMutexGuard<'static, Self> {
        static NODE: Mutex<Option<Node>> = Mutex::const_new(None);
        MutexGuard::map(NODE.lock().await, |node| node.get_or_insert_with(Self::start))
    }

    fn start() -> Self {
        let servers = PrivateServers::start(&["rabbitmq"], "rabbitmq_management");
        Self { url: servers.url("TEST_AMQP_URL"), servers }
    }

    pub async fn control(&self, arguments: &[&str]) {
        let rabbitmqctl = &self.servers.variables["TEST_RABBITMQCTL"];
        let output = tokio::process::Command::new(rabbitmqctl).args(arguments).output();
        let output = output.await.unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// Changes settings for new channels. Versions differ in where they look.
    pub async fn configure(&self, settings: &[(&str, usize)]) {
        let calls = settings.iter().map(|(key, value)| {
            format!(
                "application:set_env(rabbit, {key}, {value}), persistent_term:put({key}, {value}), "
            )
        });
        self.control(&["eval", &format!("{}ok.", calls.collect::<String>())]).await;
    }
}
