//! Lending our TLS connection to a Postgres driver that can only open sockets itself.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, split};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::client::TlsStream;

use super::{postgres, provider};
use crate::{Host, Tls};

const WAIT_FOR_DRIVER: Duration = Duration::from_secs(60);
/// Postgres's own limit.
const LONGEST_STARTUP_MESSAGE: usize = 10_000;

/// A loopback port that leads to one TLS connection with Postgres. It takes a single client, in
/// plain text, and ends when either side hangs up.
pub struct Tunnel {
    /// Where the driver is to connect.
    pub address: SocketAddr,
    /// What the driver must give as the database's name. Another process on this machine cannot
    /// know it, and so cannot take over a connection that our client certificate has opened.
    pub token: String,
}

impl Tunnel {
    /// Connects to `host` and checks its certificate. It returns `None` if the connection is to
    /// be in plain text, which the driver can open itself.
    pub async fn open(host: &Host, tls: &Tls, database: &str) -> io::Result<Option<Self>> {
        let Some(server) = postgres(host, tls).await? else { return Ok(None) };
        let mut random = [0; 16];
        provider()
            .secure_random
            .fill(&mut random)
            .map_err(|_| io::Error::other("no randomness"))?;
        let token = format!("{:032x}", u128::from_le_bytes(random));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        tokio::spawn(forward(listener, server, token.clone(), database.to_owned()));
        Ok(Some(Self { address, token }))
    }
}

/// A failure closes both sockets, and the driver reports that.
async fn forward(
    listener: TcpListener,
    mut server: TlsStream<TcpStream>,
    token: String,
    database: String,
) -> io::Result<()> {
    let admission = admit(listener, &token, &database);
    let (mut driver, startup) = tokio::time::timeout(WAIT_FOR_DRIVER, admission).await??;
    let sent = async { server.write_all(&startup).await.and(server.flush().await) }.await;
    // TLS 1.3 turns down a client's certificate only after the handshake. Merely hanging up on the
    // driver would make that look like an outage.
    let first = tokio::select! {
        first = server.read_u8() => first,
        // The driver says nothing more before it has an answer, so it has given up.
        _ = driver.read_u8() => return sent,
    };
    match first {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            return driver.write_all(&refusal(&error)).await;
        }
        first => driver.write_u8(first?).await?,
    }
    let (mut from_driver, mut to_driver) = driver.split();
    let (mut from_server, mut to_server) = split(server);
    // Waiting for both directions to end would keep a silent server's socket for ever.
    tokio::select! {
        ended = copy(&mut from_driver, &mut to_server) => ended.map(drop),
        ended = copy(&mut from_server, &mut to_driver) => ended.map(drop),
    }
}

/// The message with which Postgres itself would refuse a login.
fn refusal(cause: &io::Error) -> Vec<u8> {
    let fields =
        format!("SFATAL\0C28000\0Mthe server refused the client certificate ({cause})\0\0");
    [b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes()].concat()
}

/// Returns the driver's socket, and its startup message with the database in place of the token.
async fn admit(
    listener: TcpListener,
    token: &str,
    database: &str,
) -> io::Result<(TcpStream, Vec<u8>)> {
    let (mut driver, _) = listener.accept().await?;
    driver.set_nodelay(true)?;
    let length = (driver.read_u32().await? as usize).clamp(4, LONGEST_STARTUP_MESSAGE);
    let mut body = vec![0; length - 4];
    driver.read_exact(&mut body).await?;
    let at = body.windows(token.len()).position(|window| window == token.as_bytes());
    let at = at.ok_or(io::ErrorKind::PermissionDenied)?;
    let body = [&body[..at], database.as_bytes(), &body[at + token.len()..]].concat();
    let length = (body.len() as u32 + 4).to_be_bytes();
    Ok((driver, [&length[..], &body[..]].concat()))
}
