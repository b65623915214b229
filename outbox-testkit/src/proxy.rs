use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use crate::KafkaFaults;

/// Kafka's own default limit for a request.
const MAX_FRAME_BYTES: u32 = 100 << 20;

/// The most that is read from a socket at once, unless it is a Kafka frame.
const PIECE_BYTES: usize = 64 * 1024;

/// How many pieces may be waiting out their latency before the client has to wait too.
const MAX_PIECES_IN_TRANSIT: usize = 4096;
const MAX_PIECES_IN_LIMITED_TRANSIT: usize = 16;

/// A limited link passes data on in slices that each take this long.
const SLICE_TIME: Duration = Duration::from_millis(10);

/// A way for a server to go away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// Connections close, and new ones fail at once: a restart.
    Cut,
    /// Connections stay open and nothing crosses them: a lost route, a frozen host.
    Silent,
}

#[derive(Debug)]
struct Route {
    upstream: String,
    delay: Duration,
    latency: Duration,
    bytes_per_second: usize,
    kafka: Option<KafkaFaults>,
}

/// What clients have done, over all connections.
#[derive(Debug, Default)]
struct Counters {
    connections: AtomicUsize,
    requests: AtomicUsize,
    request_bytes: AtomicUsize,
}

/// A TCP proxy on loopback, for taking a shared server away from one client, slowing it down, or
/// counting what the client sends.
///
/// It runs on the tokio runtime that started it, until it is dropped.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    route: watch::Sender<Route>,
    outage: watch::Sender<Option<Outage>>,
    /// Stays after the outage ends. Connections watch this one, so that a brief outage is never missed.
    latest_outage: watch::Sender<Outage>,
    counters: Arc<Counters>,
    listening: AbortHandle,
}

impl Proxy {
    /// Listens on a free port, and forwards to `upstream`, given as `host:port`.
    pub async fn start(upstream: impl Into<String>) -> io::Result<Self> {
        Self::listen(upstream.into(), None).await
    }

    /// A proxy to a plaintext Kafka listener on 127.0.0.1 or `localhost`, which injects `faults`.
    ///
    /// Kafka tells its clients where it really is, so its answers are rewritten to name the proxy.
    /// In a cluster, each node needs a proxy of its own, and must advertise it.
    pub async fn start_kafka(
        upstream: impl Into<String>,
        faults: &KafkaFaults,
    ) -> io::Result<Self> {
        Self::listen(upstream.into(), Some(faults.clone())).await
    }

    async fn listen(upstream: String, kafka: Option<KafkaFaults>) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let route = watch::Sender::new(Route {
            upstream,
            delay: Duration::ZERO,
            latency: Duration::ZERO,
            bytes_per_second: 0,
            kafka,
        });
        let outage = watch::Sender::new(None);
        let latest_outage = watch::Sender::new(Outage::Cut);
        let counters = Arc::new(Counters::default());
        let mut link = Link {
            route: route.subscribe(),
            outage: outage.subscribe(),
            latest_outage: latest_outage.subscribe(),
            counters: counters.clone(),
        };
        let listening = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                link.counters.connections.fetch_add(1, Ordering::Relaxed);
                link.latest_outage.mark_unchanged();
                connections.spawn(serve(client, link.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        let listening = listening.abort_handle();
        Ok(Self { address, route, outage, latest_outage, counters, listening })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many connections clients have opened, during outages too.
    pub fn connections(&self) -> usize {
        self.counters.connections.load(Ordering::Relaxed)
    }

    /// How many bursts of bytes, or Kafka frames, clients have sent. For a client that waits for
    /// each answer, these are its round trips.
    pub fn requests(&self) -> usize {
        self.counters.requests.load(Ordering::Relaxed)
    }

    /// How many bytes clients have sent.
    pub fn request_bytes(&self) -> usize {
        self.counters.request_bytes.load(Ordering::Relaxed)
    }

    /// Sends new connections to another server, as a failover does.
    pub fn redirect(&self, upstream: impl Into<String>) {
        self.route.send_modify(|route| route.upstream = upstream.into());
    }

    /// Pauses for `delay` before each piece of data, in both directions, so throughput falls too.
    /// Zero ends it.
    pub fn slow_down(&self, delay: Duration) {
        self.route.send_modify(|route| route.delay = delay);
    }

    /// Adds `latency` to each round trip of new connections, as distance does: throughput stays.
    pub fn add_latency(&self, latency: Duration) {
        self.route.send_modify(|route| route.latency = latency);
    }

    /// Limits each direction of each connection, open or new, to `bytes_per_second`. Zero ends it.
    ///
    /// The proxy reads no faster than that, so a sender has to wait once its socket is full.
    pub fn limit_rate(&self, bytes_per_second: usize) {
        self.route.send_modify(|route| route.bytes_per_second = bytes_per_second);
    }

    /// Starts an outage, for open connections and new ones.
    pub fn interrupt(&self, outage: Outage) {
        self.outage.send_replace(Some(outage));
        self.latest_outage.send_replace(outage);
    }

    /// Forwards new connections again.
    ///
    /// One that went silent stays so for its client, which has to notice by itself, as after a
    /// firewall has forgotten it. Its server now sees it close.
    pub fn resume(&self) {
        self.outage.send_replace(None);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listening.abort();
    }
}

/// A connection's view of its proxy.
#[derive(Clone)]
struct Link {
    route: watch::Receiver<Route>,
    outage: watch::Receiver<Option<Outage>>,
    latest_outage: watch::Receiver<Outage>,
    counters: Arc<Counters>,
}

async fn serve(mut client: TcpStream, link: Link) -> io::Result<()> {
    let Link { route, mut outage, mut latest_outage, counters } = link;
    let ongoing = *outage.borrow();
    let mut server = None;
    let interruption = match ongoing {
        Some(ongoing) => ongoing,
        None => {
            let upstream = route.borrow().upstream.clone();
            let server = server.insert(TcpStream::connect(upstream).await?);
            tokio::select! {
                biased;
                _ = latest_outage.changed() => *latest_outage.borrow_and_update(),
                ended = forward_both_ways(&mut client, server, &route, &counters) => return ended,
            }
        }
    };
    if interruption == Outage::Cut {
        return Ok(());
    }
    let silence = async {
        let _ = outage.wait_for(Option::is_none).await;
        drop(server);
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await
    };
    tokio::select! {
        _ = silence => Ok(()),
        _ = latest_outage.wait_for(|outage| *outage == Outage::Cut) => Ok(()),
    }
}

async fn forward_both_ways(
    client: &mut TcpStream,
    server: &mut TcpStream,
    route: &watch::Receiver<Route>,
    counters: &Counters,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let server_port = server.peer_addr()?.port();
    let proxy_port = client.local_addr()?.port();
    let editor = route.borrow().kafka.as_ref().map(|faults| faults.editor(server_port, proxy_port));
    let latency = route.borrow().latency;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    let requests = Source {
        socket: from_client,
        buffer: vec![0; PIECE_BYTES],
        route,
        edit_frame: editor.as_ref().map(|editor| |frame: &mut [u8]| editor.request(frame)),
        counters: Some(counters),
    };
    let answers = Source {
        socket: from_server,
        buffer: vec![0; PIECE_BYTES],
        route,
        edit_frame: editor.as_ref().map(|editor| |frame: &mut [u8]| editor.answer(frame)),
        counters: None,
    };
    // Requests bear the whole latency: timers round up to a millisecond, and two would do so twice.
    let up = async {
        match latency {
            Duration::ZERO => requests.forward(to_server).await,
            _ => requests.forward_after(latency, to_server).await,
        }
    };
    tokio::try_join!(up, answers.forward(to_client)).map(drop)
}

/// What one end of a connection sends, read in pieces.
struct Source<'a, Edit> {
    socket: ReadHalf<'a>,
    buffer: Vec<u8>,
    route: &'a watch::Receiver<Route>,
    /// With this, each piece is one whole Kafka frame.
    edit_frame: Option<Edit>,
    counters: Option<&'a Counters>,
}

impl<Edit: Fn(&mut [u8]) -> Option<()>> Source<'_, Edit> {
    async fn forward(mut self, to: WriteHalf<'_>) -> io::Result<()> {
        let mut to = Sink::new(to, self.route);
        while let Some(piece) = self.next_piece().await? {
            to.write(piece).await?;
        }
        to.socket.shutdown().await
    }

    /// Goes on reading while earlier pieces wait, so that their waits overlap.
    async fn forward_after(mut self, latency: Duration, to: WriteHalf<'_>) -> io::Result<()> {
        let mut to = Sink::new(to, self.route);
        // A long queue would hide a limit from the sender.
        let limited = self.route.borrow().bytes_per_second > 0;
        let capacity = if limited { MAX_PIECES_IN_LIMITED_TRANSIT } else { MAX_PIECES_IN_TRANSIT };
        let (queue, mut in_transit) = mpsc::channel(capacity);
        let read = async move {
            while let Some(piece) = self.next_piece().await? {
                let due = Instant::now() + latency;
                queue.send((due, piece.to_vec())).await.map_err(io::Error::other)?;
            }
            Ok(())
        };
        let write = async {
            while let Some((due, piece)) = in_transit.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                to.write(&piece).await?;
            }
            to.socket.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }

    async fn next_piece(&mut self) -> io::Result<Option<&[u8]>> {
        let length = match &self.edit_frame {
            None => self.socket.read(&mut self.buffer).await?,
            Some(edit) => {
                let length = read_frame(&mut self.socket, &mut self.buffer).await?;
                edit(&mut self.buffer[4..length]);
                length
            }
        };
        if length == 0 {
            return Ok(None);
        }
        if let Some(counters) = self.counters {
            counters.requests.fetch_add(1, Ordering::Relaxed);
            counters.request_bytes.fetch_add(length, Ordering::Relaxed);
        }
        let delay = self.route.borrow().delay;
        if !delay.is_zero() {
            sleep(delay).await;
        }
        Ok(Some(&self.buffer[..length]))
    }
}

/// The other end of a connection, written no faster than the route allows.
struct Sink<'a> {
    socket: WriteHalf<'a>,
    route: &'a watch::Receiver<Route>,
    busy_until: Instant,
}

impl<'a> Sink<'a> {
    fn new(socket: WriteHalf<'a>, route: &'a watch::Receiver<Route>) -> Self {
        Self { socket, route, busy_until: Instant::now() }
    }

    async fn write(&mut self, piece: &[u8]) -> io::Result<()> {
        let rate = self.route.borrow().bytes_per_second as f64;
        if rate == 0.0 {
            return self.socket.write_all(piece).await;
        }
        for slice in piece.chunks((rate * SLICE_TIME.as_secs_f64()).ceil() as usize) {
            // A timer that was late is made up for, but an idle link saves nothing up.
            let start = self.busy_until.max(Instant::now() - SLICE_TIME);
            self.busy_until = start + Duration::from_secs_f64(slice.len() as f64 / rate);
            sleep_until(self.busy_until).await;
            self.socket.write_all(slice).await?;
        }
        Ok(())
    }
}

/// Reads a 32-bit size and that many bytes into the start of `buffer`, and returns their length.
async fn read_frame(from: &mut ReadHalf<'_>, buffer: &mut Vec<u8>) -> io::Result<usize> {
    let size = from.read_u32().await?;
    if size > MAX_FRAME_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let length = 4 + size as usize;
    buffer.resize(length.max(buffer.len()), 0);
    buffer[..4].copy_from_slice(&size.to_be_bytes());
    from.read_exact(&mut buffer[4..length]).await?;
    Ok(length)
}
