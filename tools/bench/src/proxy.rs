//! Putting a proxy between a contender and its server.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use outbox_harness::address;
use outbox_testkit::{KafkaFaults, Proxy};
use url::Url;

/// Starts a proxy that adds `latency` to each round trip to the server at `url`, and changes `url`
/// to name the proxy.
pub(crate) async fn intercept(url: &mut Url, latency: Duration) -> Result<Proxy> {
    ensure!(url.has_host() && url.port().is_some(), "a URL lacks a host or port");
    let proxy = match url.scheme() {
        "kafka" => Proxy::start_kafka(address(url), &KafkaFaults::default()).await?,
        _ => Proxy::start(address(url)).await?,
    };
    proxy.add_latency(latency);
    url.set_host(Some(&proxy.address().ip().to_string()))?;
    url.set_port(Some(proxy.address().port())).map_err(|()| anyhow!("a URL takes no port"))?;
    Ok(proxy)
}

/// Fails unless payloads of `bytes` in all can have passed through `proxy`, if there is one.
pub(crate) fn check_used(proxy: Option<&Proxy>, bytes: usize) -> Result<()> {
    // A quarter, because they may have been compressed.
    let used = proxy.is_none_or(|proxy| proxy.request_bytes() >= bytes / 4);
    ensure!(used, "the contender went round the proxy");
    Ok(())
}
