//! Keeps a client on a proxy. Kafka tells its clients where it really is, so its answers are
//! rewritten to name the proxy instead.

use std::io;

use outbox_testkit::Proxy;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};

/// A header name that stops being UTF-8 on its way to the client. No safe API can send one.
pub const SPOILT_NAME: &str = "spoilt-on-the-way";

/// A proxy to the plaintext listener at `server`, which must advertise itself as 127.0.0.1.
pub async fn proxy(server: String) -> Proxy {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap().to_string()).await.unwrap();
    let port = proxy.address().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(forward(client, server.clone(), port));
        }
    });
    proxy
}

/// In every answer that names a server, the host is followed by a 32-bit port.
fn advertised(port: u16) -> Vec<u8> {
    [b"127.0.0.1\0\0".as_slice(), &port.to_be_bytes()].concat()
}

async fn forward(mut client: TcpStream, server: String, proxy_port: u16) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (real, proxied) = (advertised(server.peer_addr()?.port()), advertised(proxy_port));
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let answers = async {
        loop {
            let mut answer = vec![0; from_server.read_u32().await? as usize];
            from_server.read_exact(&mut answer).await?;
            overwrite(&mut answer, &real, &proxied);
            overwrite(&mut answer, SPOILT_NAME.as_bytes(), b"\xff");
            let length = (answer.len() as u32).to_be_bytes();
            to_client.write_all(&[&length, answer.as_slice()].concat()).await?;
        }
    };
    tokio::select! {
        ended = copy(&mut from_client, &mut to_server) => ended.map(drop),
        ended = answers => ended,
    }
}

fn overwrite(answer: &mut [u8], old: &[u8], new: &[u8]) {
    if let Some(at) = answer.windows(old.len()).position(|bytes| bytes == old) {
        answer[at..at + new.len()].copy_from_slice(new);
    }
}
