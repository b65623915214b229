//! Starting what serves HTTP, and asking it.

use std::net::SocketAddr;

use ureq::Agent;
use ureq::http::{Request, Response};

use crate::support::{DEADLINE, Invocation, Running, eventually};

pub async fn send(request: Request<String>) -> Result<Response<String>, ureq::Error> {
    let config = Agent::config_builder().proxy(None).http_status_as_error(false);
    let agent = config.timeout_global(Some(DEADLINE)).build().new_agent();
    let exchange = move || {
        let (head, mut body) = agent.run(request)?.into_parts();
        Ok(Response::from_parts(head, body.read_to_string()?))
    };
    tokio::task::spawn_blocking(exchange).await.unwrap()
}

pub async fn get(url: &str) -> Response<String> {
    send(Request::get(url).body(String::new()).unwrap()).await.unwrap()
}

/// The binary, listening on a port of its own choice.
pub struct Served {
    pub process: Running,
    pub address: SocketAddr,
}

impl Served {
    pub async fn start(invocation: Invocation) -> Self {
        let (process, mut address) = (invocation.args(["--listen", "127.0.0.1:0"]).start(), None);
        eventually("it logs its address", async || {
            let log = process.stderr();
            let line = log.split_once("http://").and_then(|(_, rest)| rest.split_once('\n'));
            address = line.and_then(|(url, _)| url.trim_end_matches('/').parse().ok());
            address.is_some()
        })
        .await;
        Self { process, address: address.unwrap() }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub async fn get(&self, path: &str) -> Response<String> {
        get(&self.url(path)).await
    }

    /// Waits until the page at `path` has this text, and returns its status.
    pub async fn shows(&self, path: &str, text: &str) -> u16 {
        let mut status = 0;
        eventually(&format!("{path} shows {text:?}"), async || {
            let page = self.get(path).await;
            status = page.status().as_u16();
            page.body().contains(text)
        })
        .await;
        status
    }
}
