//! For the command's tests.

use outbox_testkit::{KafkaFaults, Proxy};

pub async fn proxy(server: String) -> Proxy {
    Proxy::start_kafka(server, &KafkaFaults::default()).await.unwrap()
}
