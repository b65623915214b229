//! Real databases and brokers for tests, in containers or already running.

use std::any::Any;
use std::time::Duration;
use std::{env, fmt};

use testcontainers_modules::kafka::apache::Kafka;
use testcontainers_modules::mysql::Mysql;
use testcontainers_modules::nats::{Nats, NatsServerCmd};
use testcontainers_modules::postgres::Postgres;
use testcontainers_modules::rabbitmq::RabbitMq;
use testcontainers_modules::testcontainers::core::{ImageReference, ImageSelection};
use testcontainers_modules::testcontainers::runners::AsyncRunner;
use testcontainers_modules::testcontainers::{Image, ImageExt};
use tokio::time::timeout;

/// Includes pulling the image.
const START_DEADLINE: Duration = Duration::from_secs(600);
/// Tests start their containers all at once, which can take more than testcontainers' one minute.
const BOOT_DEADLINE: Duration = Duration::from_secs(180);

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A kind of server. The first of these that is set decides where it comes from:
///
/// 1. Its `TEST_*_URL` variable names a running server, and no container is started.
/// 2. Its `TEST_*_IMAGE` variable names an image.
/// 3. The image given to [`start_image`](Self::start_image).
/// 4. Its stock image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Server {
    /// `TEST_POSTGRES_URL`, `TEST_POSTGRES_IMAGE` or `postgres:17-alpine`.
    Postgres,
    /// `TEST_MYSQL_URL`, `TEST_MYSQL_IMAGE` or `mysql:8.4`.
    MySql,
    /// `TEST_KAFKA_URL`, `TEST_KAFKA_IMAGE` or `apache/kafka-native:3.8.0`.
    Kafka,
    /// `TEST_AMQP_URL`, `TEST_AMQP_IMAGE` or `rabbitmq:4.2-management`.
    RabbitMq,
    /// `TEST_NATS_URL`, `TEST_NATS_IMAGE` or `nats:2.10.14`, with JetStream.
    Nats,
}

impl Server {
    /// Starts the server, and waits until it is ready.
    pub async fn start(self) -> Result<Running, StartError> {
        self.start_image(match self {
            Self::Postgres => "postgres:17-alpine",
            Self::MySql => "mysql:8.4",
            Self::Kafka => "apache/kafka-native:3.8.0",
            Self::RabbitMq => "rabbitmq:4.2-management",
            Self::Nats => "nats:2.10.14",
        })
        .await
    }

    /// As [`start`](Self::start), from an image that is configured and logs like the stock one.
    pub async fn start_image(self, image: &str) -> Result<Running, StartError> {
        if let Some(url) = self.setting("URL") {
            return Ok(Running { url, _container: None });
        }
        let image = self.setting("IMAGE").unwrap_or_else(|| image.to_owned());
        let started = timeout(START_DEADLINE, self.start_container(&image)).await;
        let started = started.unwrap_or_else(|elapsed| Err(elapsed.into()));
        started.map_err(|cause| StartError { server: self, image, cause })
    }

    async fn start_container(self, image: &str) -> Result<Running, Cause> {
        let image = image.parse()?;
        match self {
            Self::Postgres => {
                let postgres = Postgres::default();
                run(postgres, image, 5432, "postgres://postgres:postgres@{}/postgres").await
            }
            Self::MySql => run(Mysql::default(), image, 3306, "mysql://root@{}/test").await,
            Self::Kafka => run(Kafka::default(), image, 9092, "kafka://{}").await,
            Self::RabbitMq => {
                run(RabbitMq::default(), image, 5672, "amqp://guest:guest@{}/%2f").await
            }
            Self::Nats => {
                let nats = Nats::default().with_cmd(&NatsServerCmd::default().with_jetstream());
                run(nats, image, 4222, "nats://{}").await
            }
        }
    }

    fn variable(self, suffix: &str) -> String {
        let name = match self {
            Self::Postgres => "POSTGRES",
            Self::MySql => "MYSQL",
            Self::Kafka => "KAFKA",
            Self::RabbitMq => "AMQP",
            Self::Nats => "NATS",
        };
        format!("TEST_{name}_{suffix}")
    }

    /// CI systems pass a value that is missing as an empty one.
    fn setting(self, suffix: &str) -> Option<String> {
        let value = env::var(self.variable(suffix)).ok()?;
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }
}

/// `url` has `{}` in place of the address at which `port` is published.
async fn run<I: Image + 'static>(
    request: impl ImageExt<I>,
    image: ImageReference,
    port: u16,
    url: &str,
) -> Result<Running, Cause> {
    let request = request.with_name(image.name()).with_startup_timeout(BOOT_DEADLINE);
    let request = match image.selection() {
        ImageSelection::Tag(tag) => request.with_tag(tag),
        ImageSelection::Digest(digest) | ImageSelection::TagAndDigest { digest, .. } => {
            request.with_digest(digest)
        }
    };
    let container = request.start().await?;
    let url = url.replace("{}", &container.get_endpoint(port).await?.to_string());
    Ok(Running { url, _container: Some(Box::new(container)) })
}

/// A server that is ready. Dropping it removes its container, and must happen on a tokio runtime.
#[must_use = "dropping it removes the container"]
pub struct Running {
    url: String,
    _container: Option<Box<dyn Any + Send + Sync>>,
}

impl Running {
    /// Its URL, as the stores, the brokers and the `outbox` command take it.
    pub fn url(&self) -> &str {
        &self.url
    }
}

/// Leaves the URL out, because it can hold a password.
impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").finish_non_exhaustive()
    }
}

/// Why a container did not start.
pub struct StartError {
    server: Server,
    image: String,
    cause: Cause,
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { server, image, cause } = self;
        write!(
            f,
            "cannot start {server:?} from the image {image:?}: {cause}. Check that Docker runs, \
             name another image in {}, or name a running server in {}",
            server.variable("IMAGE"),
            server.variable("URL"),
        )
    }
}

/// The same text, because `unwrap` and a test's `?` show this form.
impl fmt::Debug for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for StartError {}
