//! The example services do what their comments say.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use outbox::{Dialect, Outbox};
use outbox_testkit::MemoryBroker;
use sqlx::SqlitePool;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::database::Database;
use crate::{orders, saga, stockroom, webhook};

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Posts `json`, or with none gets, and returns the status.
async fn request(address: SocketAddr, path: &str, json: Option<&'static str>) -> u16 {
    let url = format!("http://{address}{path}");
    let send = move || {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(Duration::from_secs(60))).build().new_agent();
        match json {
            Some(json) => agent.post(url).content_type("application/json").send(json),
            None => agent.get(url).call(),
        }
    };
    tokio::task::spawn_blocking(send).await.unwrap().unwrap().status().as_u16()
}

async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), polling).await.expect(what);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_order_service_sheds_load_in_an_outage_and_delivers_all_that_it_accepted() {
    let (database, broker) = (Database::create(Dialect::Postgres).await, MemoryBroker::new());
    let ((listener, address), (stop, stopped)) = (listen().await, oneshot::channel::<()>());
    broker.set_down(true);
    let shutdown = async { stopped.await.unwrap_or_default() };
    let serving = orders::serve(&database.url, broker.clone(), listener, 3, shutdown);
    let customer = async {
        let mut accepted = 0;
        let mut is_accepted = async || {
            let status = request(address, "/orders", Some(r#"{"cents": 1250}"#)).await;
            assert!(matches!(status, 201 | 503), "{status}");
            accepted += usize::from(status == 201);
            status == 201
        };
        until("an order is refused", async || !is_accepted().await).await;
        assert_eq!(request(address, "/healthz", None).await, 200);
        broker.set_down(false);
        until("an order is accepted again", &mut is_accepted).await;
        until("all are delivered", async || broker.messages().len() >= accepted).await;
        drop(stop);
        Ok(accepted)
    };
    let ((), accepted) = tokio::try_join!(serving, customer).unwrap();

    let messages = broker.messages();
    assert!(accepted >= 4 && messages.len() == accepted, "{accepted} {messages:?}");
    assert_eq!(messages[0].destination, "shop.order");
    assert!(messages.iter().any(|sent| sent.body() == br#"{"order_id":1,"cents":1250}"#));
    let status = Outbox::default().store(database.pool()).status().await.unwrap();
    assert_eq!((status.pending.value, status.owners), (0, vec![None]));
}

#[tokio::test]
async fn the_standalone_relay_delivers_what_the_stockroom_committed() {
    let (database, outbox) = (Database::create(Dialect::MySql).await, Outbox::default());
    let mut conn = stockroom::open(&database.url, &outbox).unwrap();
    let levels = [("kettle", 10), ("kettle", -11), ("Kettle", -3)]
        .map(|(item, change)| stockroom::adjust(&mut conn, &outbox, item, change).ok());
    assert_eq!(levels, [Some(10), None, Some(7)]);

    // Cargo tells a test only of its own package's binaries.
    let binary = std::env::current_exe().unwrap().parent().unwrap().with_file_name("outbox");
    let relay = Command::new(binary)
        .args(["relay", "--database", &database.url, "--broker", "stdout:", "--drain"])
        .output()
        .expect("the `outbox` binary is not built; run scripts/test on the whole workspace");
    assert!(relay.status.success(), "{}", String::from_utf8_lossy(&relay.stderr));
    let printed = String::from_utf8(relay.stdout).unwrap();
    let [first, second] = printed.lines().collect::<Vec<_>>()[..] else { panic!("{printed}") };
    assert!(first.contains(r#"{"item":"kettle","units":10}"#), "{first}");
    assert!(second.contains(r#"{"item":"kettle","units":7}"#), "{second}");
}

#[tokio::test]
async fn a_webhook_that_comes_twice_at_once_is_booked_once() {
    let (database, (listener, address)) = (Database::create(Dialect::Sqlite).await, listen().await);
    let pool = SqlitePool::connect(&database.url).await.unwrap();
    tokio::spawn(webhook::serve(pool.clone(), listener));
    let hook = |json| request(address, "/refunds", Some(json));

    let refund = r#"{"id": "re_1", "cents": 500}"#;
    let statuses = tokio::join!(hook(refund), hook(refund));
    assert!(matches!(statuses, (201, 200) | (200, 201)), "{statuses:?}");
    assert_eq!(hook(r#"{"id": "re_2", "cents": 70}"#).await, 201);
    assert_eq!(hook(r#"{"id": "", "cents": 1}"#).await, 422);
    let booked = sqlx::query_scalar::<_, i64>("SELECT cents FROM refunds").fetch_all(&pool).await;
    assert_eq!(booked.unwrap(), [500, 70]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_saga_undoes_every_order_that_does_not_complete() {
    let mut report = Vec::new();
    saga::run(&mut report).await.unwrap();
    let report = String::from_utf8(report).unwrap();
    let outcomes: Vec<_> = report.lines().filter(|line| !line.starts_with(' ')).collect();
    let expected = [
        "order 1: timed out",
        "order 2: confirmed",
        "order 3: declined",
        "order 4: out of stock",
        "8 of 10 units are left, and 4000 cents were kept",
    ];
    assert_eq!(outcomes, expected, "{report}");
    assert!(report.contains("payment.taken\n    order.refund_requested"), "{report}");
}
