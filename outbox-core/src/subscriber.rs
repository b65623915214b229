use crate::{BrokerError, Outgoing, Payload, Timestamp};

/// Where a consumer's messages come from: one consumer group, queue or durable consumer.
///
/// An adapter keeps two promises, through reconnects, rebalances and takeovers:
///
/// - **No loss.** A message that was not acknowledged is delivered again, here or to a successor.
/// - **No gaps.** Before it yields a message, it has itself yielded every earlier message of the
///   same partition or queue that is not acknowledged.
///
/// It may yield a message any number of times. The consumer's guard drops the repeats.
pub trait Subscriber: Send {
    /// What OpenTelemetry's `messaging.system` calls this kind of broker.
    const SYSTEM: &'static str = "other";

    /// Names one delivery, for acknowledging it.
    type Receipt: Send + 'static;

    /// Waits for the next message. Dropping the future loses nothing.
    ///
    /// After [`BrokerError::Unavailable`] the next call connects again. The caller may hold a
    /// thousand unacknowledged messages, and may not call for minutes.
    fn receive(
        &mut self,
    ) -> impl Future<Output = Result<(Self::Receipt, Incoming), BrokerError>> + Send;

    /// Marks a message as done, without waiting. Acknowledgements come in any order, and one that
    /// is lost or stale only causes a repeat.
    fn acknowledge(&mut self, receipt: Self::Receipt);

    /// Sends outstanding acknowledgements and hands over to a successor, within ten seconds.
    fn close(self) -> impl Future<Output = ()> + Send;
}

/// A message from a broker, from any producer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Incoming {
    /// The topic, subject or routing key it was sent to.
    pub destination: String,
    /// Its partitioning key, on brokers that have one.
    pub key: Option<String>,
    /// Its CloudEvents attributes, decoded, by lower-case name without the broker's prefix.
    pub attributes: Vec<(String, String)>,
    /// Its other headers.
    pub headers: Vec<(String, String)>,
    /// The body's media type.
    pub content_type: Option<String>,
    /// The body.
    pub body: Payload,
    /// When the broker stored it, if the broker tells. It is not the event's `created_at`: a replay
    /// is stored anew.
    pub stored_at: Option<Timestamp>,
}

impl Incoming {
    /// The CloudEvents attribute of this name, such as `id` or `type`.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        find(&self.attributes, name)
    }

    /// For adapters: adds a header as it came from the wire. If its name starts with `prefix`, in
    /// any case, it is an attribute.
    pub fn add_header(&mut self, prefix: &str, name: &str, value: String) {
        match name.split_at_checked(prefix.len()) {
            Some((start, attribute)) if start.eq_ignore_ascii_case(prefix) => {
                self.attributes.push((attribute.to_ascii_lowercase(), value));
            }
            _ if name.eq_ignore_ascii_case("content-type") => {
                self.content_type.get_or_insert(value);
            }
            _ => self.headers.push((name.to_owned(), value)),
        }
    }

    /// For adapters: bytes from the wire as text, with what is not UTF-8 escaped. Replacing it would
    /// make two binary ids equal, and the guard would drop the second event as a repeat.
    pub fn text(bytes: &[u8]) -> String {
        str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), str::to_owned)
    }

    /// The header of this name, in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }
}

fn find<'a>(pairs: &'a [(String, String)], wanted: &str) -> Option<&'a str> {
    let (_, value) = pairs.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
    Some(value)
}

/// What a subscriber sees of a message that the relay sent. A body arrives as plain bytes.
impl From<&Outgoing> for Incoming {
    fn from(sent: &Outgoing) -> Self {
        Self {
            destination: sent.destination.clone(),
            key: Some(sent.key().to_owned()),
            attributes: sent
                .attributes()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            headers: sent.headers().map(|(name, value)| (name.into(), value.into())).collect(),
            content_type: sent.content_type().map(str::to_owned),
            body: Payload::Bytes(sent.body().to_vec()),
            stored_at: None,
        }
    }
}
