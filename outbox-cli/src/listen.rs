//! From `--listen` to a socket.

use anyhow::{Context, Result};
use tokio::net::TcpListener;

/// Binds `HOST:PORT`, `:PORT` on every IPv4 interface, or `PORT` on loopback.
pub async fn bind(address: &str) -> Result<TcpListener> {
    let address = address.trim().trim_start_matches("http://").trim_end_matches('/');
    let address = match address.rsplit_once(':') {
        None => format!("127.0.0.1:{address}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(_) => address.to_owned(),
    };
    // The address is not quoted: a URL with its password may have been given in its place.
    let advice =
        "cannot listen where --listen says; give it a free port of this host, as HOST:PORT";
    TcpListener::bind(address).await.context(advice)
}
