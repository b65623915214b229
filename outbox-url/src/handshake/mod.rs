//! TLS handshakes that trust what a URL says, and nothing else.
//!
//! The drivers' own do not. sqlx adds a named authority to the system's. pgwire-replication has
//! roots of its own, and links a second rustls provider, which makes sqlx panic.
//!
//! A refused certificate, or a server without TLS, is an error of the kind `InvalidData`.

mod trust;
mod tunnel;

use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub use self::tunnel::Tunnel;
use crate::{Host, Tls, TlsMode};

/// Gives rustls a default provider, unless the program has chosen one. With none, sqlx's
/// `verify-ca` panics in a program that links two.
pub fn install_provider() {
    let _ = provider().install_default();
}

#[allow(deprecated, reason = "ring is the one provider that we link")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Checks the certificate of the Postgres server at `host`, and hangs up.
pub async fn check_postgres(host: &Host, tls: &Tls) -> io::Result<()> {
    postgres(host, tls).await.map(drop)
}

/// Checks the certificate of the MySQL server at `host`, and hangs up.
pub async fn check_mysql(host: &Host, tls: &Tls) -> io::Result<()> {
    const ERROR: u8 = 0xff;
    const CLIENT_SSL: u16 = 0x0800;
    const CLIENT_PROTOCOL_41: u16 = 0x0200;

    let mut socket = connect(host).await?;
    let mut greeting = vec![0; (socket.read_u32_le().await? & 0xff_ffff) as usize];
    socket.read_exact(&mut greeting).await?;
    if let [ERROR, _, _, message @ ..] = &greeting[..] {
        return Err(io::Error::other(String::from_utf8_lossy(message)));
    }
    // After the server's version come a connection id, a salt, a filler and the capabilities.
    let after_version = greeting.splitn(2, |byte| *byte == 0).nth(1).unwrap_or_default();
    match after_version.get(13..15) {
        Some(&[low, high]) if u16::from_le_bytes([low, high]) & CLIENT_SSL != 0 => {}
        _ => return Err(no_tls()),
    }
    // Packet 1, of 32 bytes: capabilities, the largest packet, a collation, and padding.
    let mut request = [0; 36];
    request[..4].copy_from_slice(&[32, 0, 0, 1]);
    request[4..6].copy_from_slice(&(CLIENT_SSL | CLIENT_PROTOCOL_41).to_le_bytes());
    request[8..13].copy_from_slice(&[0, 0, 0, 1, 45]);
    socket.write_all(&request).await?;
    secure(socket, host, tls).await.map(drop)
}

/// Returns `None` if the connection is to be in plain text.
async fn postgres(host: &Host, tls: &Tls) -> io::Result<Option<TlsStream<TcpStream>>> {
    const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

    if tls.mode == TlsMode::Disable {
        return Ok(None);
    }
    let mut socket = connect(host).await?;
    socket.write_all(&SSL_REQUEST).await?;
    match socket.read_u8().await? {
        b'S' => secure(socket, host, tls).await.map(Some),
        b'N' if tls.mode == TlsMode::Prefer => Ok(None),
        b'N' => Err(no_tls()),
        _ => Err(io::Error::other("the server did not answer as Postgres does")),
    }
}

async fn connect(host: &Host) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((host.destination(), host.port)).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

async fn secure(socket: TcpStream, host: &Host, tls: &Tls) -> io::Result<TlsStream<TcpStream>> {
    let name = ServerName::try_from(host.name.clone()).map_err(invalid)?;
    TlsConnector::from(Arc::new(trust::config(tls)?)).connect(name, socket).await
}

fn no_tls() -> io::Error {
    invalid("server does not support TLS")
}

fn invalid(problem: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}
