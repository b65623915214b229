//! Messages that lapin cannot parse.

use outbox_testkit::conformance::broker::{deliver, message, run, within_a_minute};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;

use crate::fixture::*;

/// Publishes a message with a header name that is not UTF-8, which lapin cannot be made to write.
async fn publish_unreadable<const QUORUM: bool>(rabbit: &Rabbit<QUORUM>, queue: &str) {
    const NAME: &str = "to-be-spoilt";
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let amqp = rabbit.through(listener.local_addr().unwrap().port());
    let spoil = async {
        let (mut from_client, mut to_client) = listener.accept().await?.0.into_split();
        let (mut from_server, mut to_server) =
            TcpStream::connect(address(&rabbit.url)).await?.into_split();
        tokio::spawn(async move { copy(&mut from_server, &mut to_client).await });
        let mut bytes = Vec::with_capacity(65_536);
        while from_client.read_buf(&mut bytes).await? > 0 {
            if let Some(at) = bytes.windows(NAME.len()).position(|part| part == NAME.as_bytes()) {
                bytes[at] = 0xff;
            }
            to_server.write_all(&bytes).await?;
            bytes.clear();
        }
        std::io::Result::Ok(())
    };
    let mut sent = message(queue, 9);
    sent.envelope.headers.push((NAME.into(), "value".into()));
    tokio::select! {
        () = deliver(&amqp, &sent) => {}
        ended = spoil => panic!("{ended:?}"),
    }
}

async fn is_moved_aside<const QUORUM: bool>(rabbit: &Rabbit<QUORUM>) {
    let (queue, aside) = (rabbit.queue_name("limited"), rabbit.queue_name("limited.unreadable"));
    // A subscriber that kept trying would use this up.
    let limit = [("x-delivery-limit", 5.into()), ("x-single-active-consumer", true.into())];
    rabbit.create_queue(&queue, if QUORUM { &limit } else { &[] }).await;
    rabbit.fill(&queue, 0..3).await;
    publish_unreadable(rabbit, &queue).await;
    rabbit.fill(&queue, 3..1_500).await;

    let mut subscriber = rabbit.adapter(&rabbit.url).subscribe(&queue);
    let ended = within_a_minute("the subscriber to give up", async {
        loop {
            if let Err(error) = patiently(&mut subscriber).await {
                break error;
            }
        }
    });
    let command = format!("python3 move_unreadable.py AMQP_URL {queue:?}");
    assert_misconfigured::<()>(Err(ended.await), &command);
    eventually("all are back", async || rabbit.count(&queue).await == (1_501, 0)).await;

    let mut script = Command::new(PYTHON);
    script.current_dir(env!("CARGO_MANIFEST_DIR")).kill_on_drop(true);
    script.args(["move_unreadable.py", rabbit.url.as_str(), &queue]);
    let output = within_a_minute("the script", script.output()).await.unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(rabbit.count(&aside).await.0, 1);
    expect(&mut subscriber, 0..1_500, 1_500).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_that_the_error_names_moves_an_unreadable_message_and_keeps_the_rest_in_order()
{
    tokio::join!(run(is_moved_aside::<false>), run(is_moved_aside::<true>));
}
