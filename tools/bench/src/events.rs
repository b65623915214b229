//! The data that every contender moves.

use std::fmt::Write;
use std::sync::Arc;

use outbox_core::{Envelope, Message, Payload};

use crate::options::Database;

const OPENING: &str = r#"{"n":"#;
/// Added to an event's number, so that every number has the same width.
const BASE: usize = 1_000_000_000;
const HEAD: usize = OPENING.len() + 10;
pub(crate) const EVENT_TYPE: &str = "order.paid";

/// Events numbered from zero. Each body is a JSON order that starts with its event's number.
#[derive(Clone)]
pub struct Events {
    pub(crate) count: usize,
    pub(crate) bytes: usize,
    pub(crate) aggregates: usize,
    /// Whether some aggregates get far more events than others.
    pub(crate) skewed: bool,
    pub(crate) aggregate_type: String,
    /// What follows the number. They are random, and repeat only a megabyte or more apart.
    pub(crate) tails: Arc<[String]>,
}

impl Events {
    /// `count` events of `bytes` each, at least 128, dealt in turn to `aggregates`.
    pub fn new(count: usize, bytes: usize, aggregates: usize) -> Self {
        let tails = (4_000_000 / bytes).clamp(1, 4096).min(count);
        let mut random = fastrand::Rng::with_seed(1);
        let tails = (0..tails).map(|_| tail(&mut random, bytes - HEAD)).collect();
        let aggregates = aggregates.min(count);
        Self { count, bytes, aggregates, skewed: false, aggregate_type: "order".into(), tails }
    }

    /// The same events under Zipf's law, in steps that SQL can compute too: the first aggregate gets
    /// as many as the next two together, and as the four after those, and so on.
    pub(crate) fn skewed(&self) -> Self {
        Self { skewed: true, ..self.clone() }
    }

    /// How many of those steps the aggregates fill.
    fn steps(&self) -> usize {
        (self.aggregates + 1).ilog2() as usize
    }

    /// The body of event `n`.
    pub fn body(&self, n: usize) -> String {
        let mut body = String::with_capacity(self.bytes);
        let _ = write!(body, "{OPENING}{}{}", BASE + n, self.tails[n % self.tails.len()]);
        body
    }

    /// The event that `body` belongs to, if it is one of these and is unchanged.
    pub(crate) fn number(&self, body: &[u8]) -> Option<usize> {
        let (head, tail) = body.split_at_checked(HEAD)?;
        let digits = str::from_utf8(head).ok()?.strip_prefix(OPENING)?;
        let n = digits.parse::<usize>().ok()?.checked_sub(BASE)?;
        (n < self.count && tail == self.tails[n % self.tails.len()].as_bytes()).then_some(n)
    }

    pub(crate) fn aggregate(&self, n: usize) -> usize {
        if !self.skewed {
            return n % self.aggregates;
        }
        let width = 1 << (n % self.steps());
        width - 1 + (n / self.steps()) % width
    }

    /// [`aggregate`](Self::aggregate) in SQL.
    fn aggregate_sql(&self, database: Database, n: &str) -> String {
        if !self.skewed {
            return format!("({n} % {})", self.aggregates);
        }
        let (steps, divided_by) = (self.steps(), database.pick("/", "DIV", "/"));
        let width = format!("(1 << ({n} % {steps}))");
        format!("({width} - 1 + ({n} {divided_by} {steps}) % {width})")
    }

    pub(crate) fn aggregate_id(&self, n: usize) -> String {
        format!("order-{}", self.aggregate(n))
    }

    pub(crate) fn message(&self, n: usize) -> Message {
        let payload = Payload::Json(self.body(n));
        Message::new(&self.aggregate_type, self.aggregate_id(n), EVENT_TYPE, payload)
    }

    /// Event `n` as a relay would have read it, less its body.
    pub(crate) fn envelope(&self, n: usize) -> Envelope {
        Envelope {
            id: uuid::Uuid::from_u64_pair(fastrand::u64(..), n as u64).to_string().into(),
            aggregate_type: self.aggregate_type.clone(),
            aggregate_id: self.aggregate_id(n),
            event_type: EVENT_TYPE.into(),
            payload: Payload::Json(String::new()),
            ..Envelope::default()
        }
    }

    /// What follows `SELECT` in a query that makes an event of each row of `tails`, from `first` on.
    pub(crate) fn select(&self, database: Database, first: usize) -> String {
        let Self { count, aggregate_type, .. } = self;
        let join = |parts: &[&str]| match database {
            Database::Mysql => format!("CONCAT({})", parts.join(", ")),
            _ => format!("({})", parts.join(" || ")),
        };
        let id = join(&["'order-'", &self.aggregate_sql(database, &format!("({first} + k)"))]);
        let body = join(&[&format!("'{OPENING}'"), &format!("({} + k)", BASE + first), "tail"]);
        format!(
            "'{aggregate_type}', {id}, '{EVENT_TYPE}', {body}{} FROM tails \
             WHERE {first} + k < {count} ORDER BY k",
            database.pick("::json", "", "")
        )
    }

    pub(crate) fn describe(&self) -> String {
        format!("{} events of {} bytes, {} aggregates", self.count, self.bytes, self.aggregates)
    }
}

fn tail(random: &mut fastrand::Rng, bytes: usize) -> String {
    let token = |random: &mut fastrand::Rng, length| -> String {
        (0..length).map(|_| random.alphanumeric()).collect()
    };
    let (customer, cents) = (token(random, 14), random.u32(100..1_000_000));
    let mut tail =
        format!(r#","customer":"{customer}","currency":"EUR","cents":{cents},"lines":["#);
    let mut comma = "";
    while tail.len() + 100 < bytes {
        let (sku, quantity, cents) = (token(random, 22), random.u8(1..20), random.u32(1..90_000));
        let _ = write!(tail, r#"{comma}{{"sku":"{sku}","qty":{quantity},"cents":{cents}}}"#);
        comma = ",";
    }
    tail += r#"],"receipt":""#;
    tail += &token(random, bytes - tail.len() - 2);
    tail + r#""}"#
}
