//! A TCP proxy that delays requests without limiting throughput, and counts them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use url::Url;

const CHUNK: usize = 256 * 1024;

/// Stops when dropped.
pub(crate) struct Proxy {
    link: Arc<Link>,
    _accepting: JoinSet<()>,
}

struct Link {
    server: (String, u16),
    delay: Duration,
    /// Kafka names its own address in its answers, and a client would go round the proxy.
    disguise: Option<(Vec<u8>, u16)>,
    requests: AtomicUsize,
    bytes: AtomicUsize,
}

impl Proxy {
    /// Stands in front of the server at `url`, which it changes to its own address.
    pub async fn intercept(url: &mut Url, delay: Duration) -> Result<Self> {
        let (host, port) = url.host_str().zip(url.port()).context("a URL lacks a host or port")?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let own_port = listener.local_addr()?.port();
        let advertised = [host.as_bytes(), &i32::from(port).to_be_bytes()].concat();
        let link = Arc::new(Link {
            server: (host.into(), port),
            delay,
            disguise: (url.scheme() == "kafka").then_some((advertised, own_port)),
            requests: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
        });
        url.set_host(Some("127.0.0.1"))?;
        url.set_port(Some(own_port)).map_err(|()| anyhow!("a URL takes no port"))?;
        let (mut accepting, shared) = (JoinSet::new(), link.clone());
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(shared.clone().carry(client));
            }
        });
        Ok(Self { link, _accepting: accepting })
    }

    /// The bursts of bytes that clients have sent: on a quiet link, round trips.
    pub fn requests(&self) -> usize {
        self.link.requests.load(Relaxed)
    }

    /// The bytes that clients have sent.
    pub fn bytes(&self) -> usize {
        self.link.bytes.load(Relaxed)
    }
}

impl Link {
    async fn carry(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let mut server = TcpStream::connect(&self.server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (client.split(), server.split());
        let (queue, mut queued) = mpsc::channel(4096);
        let read = async {
            let mut buffer = vec![0; CHUNK];
            while let length @ 1.. = from_client.read(&mut buffer).await? {
                self.requests.fetch_add(1, Relaxed);
                self.bytes.fetch_add(length, Relaxed);
                let due = Instant::now() + self.delay;
                queue.send((due, buffer[..length].to_vec())).await.map_err(io::Error::other)?;
            }
            drop(queue);
            Ok(())
        };
        let forward = async {
            while let Some((due, bytes)) = queued.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                to_server.write_all(&bytes).await?;
            }
            to_server.shutdown().await
        };
        let answer = async {
            let mut buffer = vec![0; CHUNK];
            while let length @ 1.. = from_server.read(&mut buffer).await? {
                self.rewrite(&mut buffer[..length]);
                to_client.write_all(&buffer[..length]).await?;
            }
            to_client.shutdown().await
        };
        tokio::try_join!(read, forward, answer).map(drop)
    }

    fn rewrite(&self, answer: &mut [u8]) {
        let Some((address, port)) = &self.disguise else { return };
        for end in address.len()..=answer.len() {
            if answer[..end].ends_with(address) {
                answer[end - 2..end].copy_from_slice(&port.to_be_bytes());
            }
        }
    }
}
