use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

use crate::KafkaFaults;

/// Kafka's own default limit for a request.
const MAX_FRAME_BYTES: u32 = 100 << 20;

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
    kafka: Option<KafkaFaults>,
}

/// A TCP proxy on loopback, for taking a shared server away from one client.
///
/// It runs on the tokio runtime that started it, until it is dropped.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    route: watch::Sender<Route>,
    outage: watch::Sender<Option<Outage>>,
    /// The latest outage. Connections watch this one, so that a brief outage is never missed.
    struck: watch::Sender<Outage>,
    accepted: Arc<AtomicUsize>,
    listening: AbortHandle,
}

impl Proxy {
    /// Listens on a free port, and forwards to `upstream`, given as `host:port`.
    pub async fn start(upstream: impl Into<String>) -> io::Result<Self> {
        Self::listen(upstream.into(), None).await
    }

    /// A proxy to a plaintext Kafka listener on 127.0.0.1, which injects `faults`.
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
        let (route, routed) = watch::channel(Route { upstream, delay: Duration::ZERO, kafka });
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let (outage, current) = watch::channel(None);
        let (struck, mut strikes) = watch::channel(Outage::Cut);
        let accepted = Arc::new(AtomicUsize::new(0));
        let count = accepted.clone();
        let listening = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                count.fetch_add(1, Ordering::Relaxed);
                strikes.mark_unchanged();
                connections.spawn(serve(client, routed.clone(), current.clone(), strikes.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { address, route, outage, struck, accepted, listening: listening.abort_handle() })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many connections clients have opened, during outages too.
    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::Relaxed)
    }

    /// Sends new connections to another server, as a failover does.
    pub fn redirect(&self, upstream: impl Into<String>) {
        self.route.send_modify(|route| route.upstream = upstream.into());
    }

    /// Holds back each piece of data for `delay`, in both directions. Zero ends it.
    pub fn slow_down(&self, delay: Duration) {
        self.route.send_modify(|route| route.delay = delay);
    }

    /// Starts an outage, for open connections and new ones.
    pub fn interrupt(&self, outage: Outage) {
        self.outage.send_replace(Some(outage));
        self.struck.send_replace(outage);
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

async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    route: &watch::Receiver<Route>,
    edit_frame: Option<impl Fn(&mut [u8]) -> Option<()>>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = match &edit_frame {
            None => from.read(&mut buffer).await?,
            Some(edit) => {
                let length = read_frame(&mut from, &mut buffer).await?;
                edit(&mut buffer[4..length]);
                length
            }
        };
        if length == 0 {
            return to.shutdown().await;
        }
        let delay = route.borrow().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        to.write_all(&buffer[..length]).await?;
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

async fn serve(
    mut client: TcpStream,
    route: watch::Receiver<Route>,
    mut outage: watch::Receiver<Option<Outage>>,
    mut strikes: watch::Receiver<Outage>,
) -> io::Result<()> {
    let ongoing = *outage.borrow();
    let mut server = None;
    let struck = match ongoing {
        Some(ongoing) => ongoing,
        None => {
            let upstream = route.borrow().upstream.clone();
            let server = server.insert(TcpStream::connect(upstream).await?);
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            let (real, proxied) = (server.peer_addr()?, client.local_addr()?);
            let editor = route.borrow().kafka.as_ref().map(|faults| faults.editor(real, proxied));
            let requests = editor.as_ref().map(|editor| |frame: &mut [u8]| editor.request(frame));
            let answers = editor.as_ref().map(|editor| |frame: &mut [u8]| editor.answer(frame));
            let ((from_client, to_client), (from_server, to_server)) =
                (client.split(), server.split());
            let up = forward(from_client, to_server, &route, requests);
            let down = forward(from_server, to_client, &route, answers);
            tokio::select! {
                biased;
                _ = strikes.changed() => *strikes.borrow_and_update(),
                ended = async { tokio::try_join!(up, down) } => return ended.map(drop),
            }
        }
    };
    if struck == Outage::Cut {
        return Ok(());
    }
    let silence = async {
        let _ = outage.wait_for(Option::is_none).await;
        drop(server);
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await
    };
    tokio::select! {
        _ = silence => Ok(()),
        _ = strikes.wait_for(|outage| *outage == Outage::Cut) => Ok(()),
    }
}
