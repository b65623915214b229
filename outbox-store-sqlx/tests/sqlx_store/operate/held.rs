use outbox_core::store::Until;
use outbox_sql::{Dialect, EventFilter, HeldFilter, HeldState};

use super::{Relay, count, event, ids, keep_for_hours, run};
use crate::fixture::{Database, MINUTE, on};

const ODD: &str = "it's \\ ? %_ \"é🧾\"; --";

on!(postgres, pgbouncer, mysql, sqlite: heads_are_listed_filtered_and_grouped_by_cause);
async fn heads_are_listed_filtered_and_grouped_by_cause(database: &Database) {
    let (store, mut relay) = (&database.store, Relay::on(database).await);
    relay.hold([event("timed", 0)], Until::After(60 * MINUTE), "timed out").await;
    relay.hold([event("lost", 0)], Until::DestinationOpens("orders".into()), "no stream").await;
    relay.hold((0..4).map(|n| event("big", n)), Until::OperatorActs, "too large: 2048 bytes").await;
    relay.hold([event(ODD, 0)], Until::OperatorActs, "too large: 777 bytes").await;

    let heads = store.held(&HeldFilter::default(), 10).await.unwrap();
    let mut seen: Vec<_> =
        heads.iter().map(|it| (&*it.aggregate_id, it.state, it.behind.value)).collect();
    seen[..2].sort();
    let (dead, retrying) = (HeldState::Dead, HeldState::Retrying);
    assert_eq!(
        seen,
        [("big", dead, 3), (ODD, dead, 0), ("lost", retrying, 0), ("timed", retrying, 0)]
    );
    assert_eq!(store.held(&HeldFilter::default(), 3).await.unwrap().len(), 3);

    let matches = async |filter| store.held(&filter, 10).await.unwrap().len();
    let of = |id: &str| HeldFilter {
        events: EventFilter { aggregate_id: Some(id.into()), ..EventFilter::default() },
        ..HeldFilter::default()
    };
    assert_eq!(
        [matches(of(ODD)).await, matches(of("BIG")).await, matches(of("big ")).await],
        [1, 0, 0]
    );
    assert_eq!(
        matches(HeldFilter { cause: Some("large".into()), ..HeldFilter::default() }).await,
        2
    );
    assert_eq!(matches(HeldFilter { cause: Some("%".into()), ..HeldFilter::default() }).await, 0);
    assert_eq!(matches(HeldFilter { state: Some(retrying), ..HeldFilter::default() }).await, 2);

    let causes = store.held_causes(&HeldFilter::default()).await.unwrap();
    let causes: Vec<_> =
        causes.iter().map(|it| (it.state, it.awaits.as_deref(), it.heads.value)).collect();
    assert_eq!(causes, [(dead, None, 2), (retrying, None, 1), (retrying, Some("orders"), 1)]);

    let queue = store.held_queue("big-2", 3).await.unwrap();
    assert_eq!(
        queue.iter().map(|it| &*it.event_id).collect::<Vec<_>>(),
        ["big-0", "big-1", "big-2"]
    );
    assert!(store.held_queue("unknown", 3).await.unwrap().is_empty());
}

on!(postgres, mysql, sqlite: a_bulk_discard_takes_the_heads_and_spares_their_followers);
async fn a_bulk_discard_takes_the_heads_and_spares_their_followers(database: &Database) {
    let mut relay = Relay::on(database).await;
    let events = (0..450).flat_map(|order| (0..2).map(move |n| event(&order.to_string(), n)));
    relay.hold(events, Until::OperatorActs, "invalid").await;
    keep_for_hours(database, 0).await;
    let heads = async || database.store.heads(&HeldFilter::default()).await.unwrap();
    assert!(heads().await.discard(" ").unwrap_err().to_string().contains("needs a reason"));

    let (first, second) = (heads().await, heads().await);
    assert_eq!(run(first.discard(ODD).unwrap()).await, 450);
    assert_eq!(run(second.discard("again").unwrap()).await, 0);
    let freed = relay.drain().await;
    assert!(freed.len() == 450 && ids(&freed).iter().all(|id| id.ends_with("-1")));
    assert_eq!(count(database, "@outbox_history WHERE state = 'discarded'").await, 450);
    assert_eq!(
        database.sql("SELECT DISTINCT reason FROM @outbox_history").await[0].text(0).unwrap(),
        ODD
    );
}

on!(postgres, mysql, sqlite: a_head_that_stops_matching_before_the_action_is_left_alone);
async fn a_head_that_stops_matching_before_the_action_is_left_alone(database: &Database) {
    let mut relay = Relay::on(database).await;
    relay.hold([event("a", 0), event("a", 1), event("b", 0)], Until::OperatorActs, "no").await;
    let dead = HeldFilter { state: Some(HeldState::Dead), ..HeldFilter::default() };
    let heads = database.store.heads(&dead).await.unwrap();
    assert_eq!(database.store.retry("a-0").await.unwrap(), 1);
    assert_eq!((heads.count(), run(heads.discard("junk").unwrap()).await), (2, 1));
    assert_eq!(ids(&relay.drain().await), ["a-0", "a-1"]);
}

on!(postgres, sqlite: a_retry_that_a_trigger_swallows_is_an_error);
async fn a_retry_that_a_trigger_swallows_is_an_error(database: &Database) {
    Relay::on(database).await.hold([event("a", 0)], Until::OperatorActs, "no").await;
    let trigger = match database.store.dialect() {
        Dialect::Postgres => {
            "CREATE FUNCTION @outbox_keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'; \
             CREATE TRIGGER keep BEFORE UPDATE ON @outbox_held FOR EACH ROW \
             EXECUTE FUNCTION @outbox_keep()"
        }
        _ => "CREATE TRIGGER keep BEFORE UPDATE ON @outbox_held BEGIN SELECT RAISE(IGNORE); END",
    };
    database.sql(trigger).await;
    let error = database.store.retry("a-0").await.unwrap_err().to_string();
    assert!(error.contains("trigger or rule"), "{error}");
}
