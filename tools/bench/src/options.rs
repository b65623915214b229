//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};

/// What is added to a round trip to a distant server.
pub(crate) const USUAL_DELAY: Duration = Duration::from_millis(5);

/// Measures the outbox beside its baselines. Servers come from the TEST_* variables.
///
/// Each case has defaults of its own for what is not given here.
#[derive(Clone, Debug, Parser)]
#[command(
    name = "outbox-bench",
    after_help = "\
Examples:
  scripts/bench drain --database postgres --broker kafka --only debezium
  scripts/bench aggregates --delay 5ms --only spread,one
  scripts/bench limits --only usual,held --database mysql"
)]
pub struct Options {
    /// What to run [default: all but soak]
    pub(crate) cases: Vec<Case>,
    /// Databases to run on
    #[arg(long, value_delimiter = ',')]
    pub(crate) database: Vec<Database>,
    /// Brokers to publish to
    #[arg(long, value_delimiter = ',')]
    pub(crate) broker: Vec<Broker>,
    /// Drivers, for sink and enqueue
    #[arg(long, value_delimiter = ',')]
    pub(crate) driver: Vec<Driver>,
    /// Run only the contenders whose names contain one of these words
    #[arg(long, value_delimiter = ',', value_name = "WORD")]
    pub(crate) only: Vec<String>,
    /// Trials of each contender [default: 3 in most cases, 1 in the minor or slow ones]
    #[arg(long, value_parser = within(1, 1000))]
    pub(crate) repeats: Option<usize>,
    /// Events in a trial; shapes, lanes, limits and history scale their other sizes by it
    #[arg(long, value_parser = within(2, 50_000_000))]
    pub(crate) events: Option<usize>,
    /// Bytes in a payload
    #[arg(long, default_value_t = 256, value_parser = within(128, 8_000_000))]
    pub(crate) payload: usize,
    /// Aggregates that the events are spread over
    #[arg(long, default_value_t = 10_000, value_parser = within(1, 50_000_000))]
    pub(crate) aggregates: usize,
    /// Outboxes, for tenants
    #[arg(long, default_value_t = 200, value_parser = within(2, 5000))]
    pub(crate) tenants: usize,
    /// Lanes of the outbox
    #[arg(long)]
    pub(crate) lanes: Option<u32>,
    /// Retention of the outbox, such as 0s or 7d
    #[arg(long, value_parser = humantime::parse_duration)]
    pub(crate) retention: Option<Duration>,
    /// Events a second, for latency [default: 1000,10], tenants [default: 50] and soak [default: 1000]
    #[arg(long, value_delimiter = ',', value_parser = within(1, 100_000))]
    pub(crate) rate: Vec<usize>,
    /// Length of a trial of latency, idle or soak
    #[arg(long, value_parser = humantime::parse_duration)]
    pub(crate) duration: Option<Duration>,
    /// What is added to each round trip, for conditions [default: 5ms] and aggregates [default:
    /// 0s,5ms]
    #[arg(long, value_delimiter = ',', value_parser = humantime::parse_duration)]
    pub(crate) delay: Vec<Duration>,
    /// Ends a drain by our binary after this long, and takes its rate so far [default: 15s, and
    /// 1m in limits]
    #[arg(long, value_parser = humantime::parse_duration)]
    pub(crate) time_limit: Option<Duration>,
    /// Do not warm Postgres and Kafka first, because they are warm already
    #[arg(long)]
    pub(crate) no_warmup: bool,
    /// Concurrent writers
    #[arg(long, default_value_t = 16, value_parser = within(1, 200))]
    pub(crate) writers: usize,
    /// The outbox binary [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    pub(crate) outbox: Option<PathBuf>,
    /// The directory that holds Debezium's jars
    #[arg(long, env = "BENCH_DEBEZIUM_JARS", value_name = "DIR")]
    pub(crate) debezium_jars: Option<PathBuf>,
    /// Events that Debezium moves before it is timed
    #[arg(long, default_value_t = 1_000_000, value_parser = within(2, 50_000_000))]
    pub(crate) debezium_warmup: usize,
    /// Overrides a property of Debezium or Kafka Connect, or, if it starts with -, a JVM option
    #[arg(long, value_name = "KEY=VALUE", allow_hyphen_values = true)]
    pub(crate) debezium_option: Vec<String>,
    /// Where report.md, report.json and the charts go
    #[arg(long, default_value = "target/bench", value_name = "DIR")]
    pub(crate) out: PathBuf,
}

fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

/// What was chosen on the command line, or else `usual`.
pub(crate) fn chosen<T: Clone>(given: &[T], usual: &[T]) -> Vec<T> {
    if given.is_empty() { usual } else { given }.to_vec()
}

/// What was chosen on the command line, or else every choice.
pub(crate) fn chosen_or_all<T: ValueEnum>(given: &[T]) -> Vec<T> {
    chosen(given, T::value_variants())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Case {
    /// The binary drains a backlog, beside a bare publisher and Debezium
    Drain,
    /// Drains of one aggregate and of 100, with the broker near and --delay away, beside Debezium
    Aggregates,
    /// Each driver drains into a sink that counts, beside the textbook loop
    Sink,
    /// Drains with an old snapshot open, and with --delay between the relay and both servers
    Conditions,
    /// From commit to a consumer: polling, log capture, embedded, and Debezium
    Latency,
    /// What a relay with nothing to do costs, in each mode and on 64 lanes
    Idle,
    /// Many schemas in one process: the start, the idle cost, and fresh events beside a drain
    Tenants,
    /// The writers' commit rate under our relay, and under the textbook loop
    Writers,
    /// Enqueue through each driver, beside the same INSERT by hand
    Enqueue,
    /// A transaction with the guard, beside the same one without it
    Guard,
    /// Single and batch handlers work through a backlog on each broker, beside a loop written by hand
    Consumer,
    /// A healthy aggregate behind 100,000 (or --events) that wait for a dead endpoint, and their recovery
    Waiting,
    /// Drains of 10 kB and 1 MB payloads, of a million aggregates, and of skewed ones
    Shapes,
    /// Drains on 4 and 64 lanes, of a hot aggregate on 1 and 16, and of 31 MiB events on 8
    Lanes,
    /// The binary replays and cleans up a small and a large history
    History,
    /// Memory, and the wait of a fresh event: 5 million pending, a million held, 1 MB payloads, a
    /// hot aggregate of 300,000, and a writer left open
    Limits,
    /// Steady load, sampling memory, connections, latency and the table's size
    Soak,
}

impl Case {
    pub fn uses_a_broker(self) -> bool {
        !matches!(self, Self::Sink | Self::Writers | Self::Enqueue | Self::Guard | Self::History)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Database {
    Postgres,
    Mysql,
    Sqlite,
}

impl Database {
    pub fn pick<T>(self, postgres: T, mysql: T, sqlite: T) -> T {
        match self {
            Self::Postgres => postgres,
            Self::Mysql => mysql,
            Self::Sqlite => sqlite,
        }
    }

    pub fn name(self) -> &'static str {
        self.pick("Postgres", "MySQL", "SQLite")
    }
}

/// A kind of broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Broker {
    /// A topic of four partitions
    Kafka,
    /// A JetStream stream on disk
    Nats,
    /// A durable classic queue on RabbitMQ
    Amqp,
}

impl Broker {
    pub(crate) fn pick<T>(self, kafka: T, nats: T, amqp: T) -> T {
        match self {
            Self::Kafka => kafka,
            Self::Nats => nats,
            Self::Amqp => amqp,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        self.pick("Kafka", "JetStream", "RabbitMQ")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Driver {
    Sqlx,
    Diesel,
    DieselAsync,
}

impl Driver {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sqlx => "sqlx",
            Self::Diesel => "diesel",
            Self::DieselAsync => "diesel-async",
        }
    }
}
