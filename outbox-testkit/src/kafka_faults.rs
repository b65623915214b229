//! Makes a real Kafka fail chosen produce requests, by editing what crosses a [`Proxy`].
//!
//! [`Proxy`]: crate::Proxy

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const PRODUCE: i16 = 0;
const FETCH: i16 = 1;
const NO_SUCH_API: i16 = i16::MAX;
const NO_ERROR: i16 = 0;
const CORRUPT_MESSAGE: i16 = 2;

/// From this version a produce request and its answer have varint lengths and tagged fields.
const FLEXIBLE_FROM: i16 = 9;

/// What becomes of a produce request. Each holds one of Kafka's error codes, such as 6 for
/// `NOT_LEADER_OR_FOLLOWER`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProduceFault {
    /// The server stores nothing, and the client gets this error.
    Refuse(i16),
    /// The server stores the batch, but the client gets this error.
    FailAfterStoring(i16),
}

/// One batch on its way to the server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProduceRequest {
    /// The topic's name.
    pub topic: String,
    /// The partition's number.
    pub partition: i32,
    /// Its first record's sequence number: 0 for a producer's first batch to a partition.
    pub sequence: i32,
    /// How many records it has.
    pub records: i32,
}

type Chooser = Box<dyn FnMut(&ProduceRequest) -> Option<ProduceFault> + Send>;

#[derive(Default)]
struct Plan {
    choose: Option<Chooser>,
    injected: usize,
    corruption: Option<(Vec<u8>, Vec<u8>)>,
    request_limit: Option<usize>,
}

/// The faults of one or more proxies made by [`Proxy::start_kafka`](crate::Proxy::start_kafka).
/// Clones share them. It starts with none.
///
/// It reads plaintext requests for one partition each, as librdkafka sends them.
#[derive(Clone, Default)]
pub struct KafkaFaults(Arc<Mutex<Plan>>);

impl KafkaFaults {
    /// Lets `choose` decide about each produce request from now on, retries included.
    pub fn on_produce(
        &self,
        choose: impl FnMut(&ProduceRequest) -> Option<ProduceFault> + Send + 'static,
    ) {
        lock(&self.0).choose = Some(Box::new(choose));
    }

    /// Refuses the next produce requests, one with each of these error codes.
    pub fn refuse_next(&self, errors: impl IntoIterator<Item = i16>) {
        let mut errors = Vec::from_iter(errors).into_iter();
        self.on_produce(move |_| errors.next().map(ProduceFault::Refuse));
    }

    /// Overwrites the start of `old` with `new` where it first occurs in each fetch's answer.
    pub fn corrupt_fetches(&self, old: &[u8], new: &[u8]) {
        assert!(!new.is_empty() && new.len() <= old.len(), "`new` must fit inside `old`");
        lock(&self.0).corruption = Some((old.into(), new.into()));
    }

    /// Makes the server close the connection on any request of more than `bytes`, with no answer.
    pub fn hang_up_over(&self, bytes: usize) {
        lock(&self.0).request_limit = Some(bytes);
    }

    /// Ends all faults.
    pub fn clear(&self) {
        let mut plan = lock(&self.0);
        plan.choose = None;
        plan.corruption = None;
        plan.request_limit = None;
    }

    /// How many produce requests have been answered with a chosen error.
    pub fn injected(&self) -> usize {
        lock(&self.0).injected
    }

    pub(crate) fn editor(&self, server_port: u16, proxy_port: u16) -> Editor {
        Editor {
            faults: self.clone(),
            server: ["127.0.0.1", "localhost"].map(|host| advertised(host, server_port)),
            proxy: advertised("127.0.0.1", proxy_port),
            unanswered: Mutex::default(),
        }
    }
}

impl fmt::Debug for KafkaFaults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaFaults").field("injected", &self.injected()).finish_non_exhaustive()
    }
}

enum Request {
    Fetch,
    Produce { version: i16, fault: ProduceFault },
}

/// Edits the frames of one connection, which it is given without their length.
pub(crate) struct Editor {
    faults: KafkaFaults,
    /// Both names that the server may give itself. They are as long as the proxy's.
    server: [Vec<u8>; 2],
    proxy: Vec<u8>,
    /// The requests whose answers need more than a change of address, by correlation id.
    unanswered: Mutex<HashMap<i32, Request>>,
}

impl Editor {
    pub(crate) fn request(&self, frame: &mut [u8]) -> Option<()> {
        if lock(&self.faults.0).request_limit.is_some_and(|limit| frame.len() > limit) {
            // The server hangs up on a request that it cannot read.
            frame.get_mut(..2)?.copy_from_slice(&NO_SUCH_API.to_be_bytes());
            return Some(());
        }
        let mut reader = Reader { frame, at: 0, flexible: false };
        let (api, version, correlation) = (reader.i16()?, reader.i16()?, reader.i32()?);
        let request = match api {
            FETCH => Request::Fetch,
            PRODUCE => {
                let (batch, end) = reader.produce_request(version)?;
                let fault = lock(&self.faults.0).choose.as_mut()?(&batch)?;
                if let ProduceFault::Refuse(_) = fault {
                    // The checksum now fails, so the server itself refuses the batch.
                    frame[end - 1] ^= 0xff;
                }
                Request::Produce { version, fault }
            }
            _ => return None,
        };
        lock(&self.unanswered).insert(correlation, request);
        Some(())
    }

    pub(crate) fn answer(&self, frame: &mut [u8]) -> Option<()> {
        let mut reader = Reader { frame, at: 0, flexible: false };
        let request = lock(&self.unanswered).remove(&reader.i32()?);
        match request {
            None => self.server.iter().find_map(|server| overwrite(frame, server, &self.proxy)),
            Some(Request::Fetch) => {
                let (old, new) = lock(&self.faults.0).corruption.clone()?;
                overwrite(frame, &old, &new)
            }
            Some(Request::Produce { version, fault }) => {
                let at = reader.produce_error_position(version)?;
                // Any other error is the server's own, and the client must see it.
                let error = match (fault, reader.i16()?) {
                    (ProduceFault::Refuse(error), CORRUPT_MESSAGE) => error,
                    (ProduceFault::FailAfterStoring(error), NO_ERROR) => error,
                    _ => return None,
                };
                let no_offset = (-1_i64).to_be_bytes();
                let verdict = [error.to_be_bytes().as_slice(), &no_offset].concat();
                frame.get_mut(at..at + verdict.len())?.copy_from_slice(&verdict);
                lock(&self.faults.0).injected += 1;
                Some(())
            }
        }
    }
}

/// In every answer that names a server, the host is followed by a 32-bit port.
fn advertised(host: &str, port: u16) -> Vec<u8> {
    [host.as_bytes(), &u32::from(port).to_be_bytes()].concat()
}

fn overwrite(frame: &mut [u8], old: &[u8], new: &[u8]) -> Option<()> {
    let at = frame.windows(old.len()).position(|bytes| bytes == old)?;
    frame[at..at + new.len()].copy_from_slice(new);
    Some(())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Reads Kafka's protocol: produce requests and answers of versions 3 to 12.
struct Reader<'a> {
    frame: &'a [u8],
    at: usize,
    flexible: bool,
}

impl<'a> Reader<'a> {
    /// From after the correlation id: the first batch, and where it ends.
    fn produce_request(&mut self, version: i16) -> Option<(ProduceRequest, usize)> {
        let _client_id = self.string()?;
        self.end_header(version)?;
        let _transactional_id = self.string()?;
        let _acks_and_timeout = self.take(6)?;
        let (topic, partition) = self.first_partition()?;
        let length = self.length()?;
        let mut batch = Reader { frame: self.take(length)?, at: 0, flexible: false };
        let _up_to_the_producer_epoch = batch.take(53)?;
        let (sequence, records) = (batch.i32()?, batch.i32()?);
        Some((ProduceRequest { topic, partition, sequence, records }, self.at))
    }

    /// From after the correlation id: moves to the first partition's error code.
    fn produce_error_position(&mut self, version: i16) -> Option<usize> {
        self.end_header(version)?;
        self.first_partition()?;
        Some(self.at)
    }

    fn end_header(&mut self, version: i16) -> Option<()> {
        self.flexible = version >= FLEXIBLE_FROM;
        let tagged_fields = if self.flexible { self.varint()? } else { 0 };
        (tagged_fields == 0).then_some(())
    }

    fn first_partition(&mut self) -> Option<(String, i32)> {
        let _topics = self.length()?;
        let topic = String::from_utf8_lossy(self.string()?).into_owned();
        let _partitions = self.length()?;
        Some((topic, self.i32()?))
    }

    /// A null string counts as empty.
    fn string(&mut self) -> Option<&'a [u8]> {
        let length = if self.flexible { self.length()? } else { self.i16()?.max(0) as usize };
        self.take(length)
    }

    /// Of an array, or of bytes.
    fn length(&mut self) -> Option<usize> {
        match self.flexible {
            true => Some(self.varint()?.saturating_sub(1)),
            false => Some(self.i32()?.max(0) as usize),
        }
    }

    fn varint(&mut self) -> Option<usize> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.take(1)?[0];
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn i16(&mut self) -> Option<i16> {
        Some(i16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    fn i32(&mut self) -> Option<i32> {
        Some(i32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        let bytes = self.frame.get(self.at..)?.get(..length)?;
        self.at += length;
        Some(bytes)
    }
}
