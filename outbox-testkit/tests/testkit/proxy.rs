//! The proxy's latency and counts, which the benchmark's figures rest on.

use std::time::{Duration, Instant};

use outbox_testkit::Proxy;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

/// A proxy that adds `latency`, and both ends of a connection through it: client, then server.
async fn connect(latency: Duration) -> (Proxy, TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap().to_string()).await.unwrap();
    proxy.add_latency(latency);
    let client = TcpStream::connect(proxy.address()).await.unwrap();
    let (server, _) = listener.accept().await.unwrap();
    (proxy, client, server)
}

#[tokio::test]
async fn a_request_arrives_whole_after_the_latency_and_only_requests_are_counted() {
    let latency = Duration::from_millis(50);
    let (proxy, mut client, mut server) = connect(latency).await;
    let sent = Instant::now();
    client.write_all(b"ping").await.unwrap();
    client.shutdown().await.unwrap();
    let mut request = Vec::new();
    server.read_to_end(&mut request).await.unwrap();
    assert_eq!(request, b"ping");
    assert!(sent.elapsed() >= latency);

    server.write_u8(7).await.unwrap();
    assert_eq!(client.read_u8().await.unwrap(), 7);
    assert_eq!((proxy.requests(), proxy.request_bytes()), (1, 4));
}

#[tokio::test]
async fn latency_does_not_keep_a_request_waiting_for_the_one_before_it() {
    let (proxy, mut client, _server) = connect(Duration::from_secs(3600)).await;
    let all_are_read = async {
        for number in 1..=3 {
            client.write_u8(number).await.unwrap();
            while proxy.requests() < number.into() {
                sleep(Duration::from_millis(5)).await;
            }
        }
    };
    timeout(Duration::from_secs(60), all_are_read).await.expect("the proxy stopped reading");
}

#[tokio::test]
async fn a_limit_slows_each_direction_and_makes_the_sender_wait() {
    let (proxy, mut client, mut server) = connect(Duration::ZERO).await;
    proxy.limit_rate(100_000);
    async fn carry(from: &mut TcpStream, to: &mut TcpStream) -> Duration {
        let sent = Instant::now();
        from.write_all(&[7; 30_000]).await.unwrap();
        let mut received = vec![0; 30_000];
        to.read_exact(&mut received).await.unwrap();
        assert_eq!(received, [7; 30_000]);
        sent.elapsed()
    }
    assert!(carry(&mut client, &mut server).await >= Duration::from_millis(250));
    assert!(carry(&mut server, &mut client).await >= Duration::from_millis(250));

    let more_than_sockets_hold = vec![0; 64 << 20];
    let writing = client.write_all(&more_than_sockets_hold);
    assert!(timeout(Duration::from_millis(500), writing).await.is_err());
}
