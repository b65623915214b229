//! Random histories, played on the store under test and on [`MemoryStore`].

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use outbox_core::Message;
use outbox_core::store::{Fetched, Until, Wake, Write};

use super::StoreFixture;
use super::harness::{LONG, ROOM, Relay, event, setback, states};
use crate::{EventState, MemoryStore};

const DESTINATIONS: [&str; 2] = ["here", "there"];

/// Event ids by aggregate, first in line first.
type Lines = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug)]
enum Action {
    Enqueue(Vec<Message>),
    Write { settle: String, hold: Vec<(String, Option<Until>)>, wake: Option<&'static str> },
    Retry(String),
    Discard(String),
    Restart,
}

/// `OUTBOX_MODEL_SEED` picks another history.
pub async fn random_histories_end_as_they_do_in_memory(fixture: &impl StoreFixture) {
    let seed = std::env::var("OUTBOX_MODEL_SEED");
    let seed = seed.map_or(1, |seed| seed.parse().expect("OUTBOX_MODEL_SEED is a number"));
    let mut rng = Rng::with_seed(seed);
    let model = MemoryStore::new();
    let (mut real_relay, mut model_relay) =
        (Relay::start(fixture).await, Relay::start(&model).await);
    let mut lines = Lines::new();
    for round in 0..200 {
        let action = choose(&mut rng, round, &mut lines, &model);
        let context = format!("seed {seed}, round {round}, after {action:?}");
        let (said, real) = play(fixture, &mut real_relay, action.clone()).await;
        let (should_say, expected) = play(&model, &mut model_relay, action).await;
        assert_eq!(said, should_say, "awaited or unawaited destinations; {context}");
        assert_eq!(states(fixture).await, states(&model).await, "{context}");
        assert!(real.keys().eq(expected.keys()), "{real:?} for {expected:?}; {context}");

        // A store may cut a run short, so both relays keep only what both were given.
        for ((aggregate, mut real), mut expected) in real.into_iter().zip(expected.into_values()) {
            let common = real.len().min(expected.len());
            real_relay.keys(&real.split_off(common).join(" "));
            model_relay.keys(&expected.split_off(common).join(" "));
            assert_eq!(real, expected, "{context}");
            lines.entry(aggregate).or_default().extend(real);
        }
    }
}

fn choose(rng: &mut Rng, round: usize, lines: &mut Lines, model: &MemoryStore) -> Action {
    let mut stuck = model.events();
    stuck.retain(|event| matches!(event.state, EventState::Retrying | EventState::Dead));
    let stuck = rng.choice(stuck).map(|event| event.envelope.id.to_string());
    match (rng.u8(..20), stuck) {
        (0, _) => {
            lines.clear();
            Action::Restart
        }
        (1..=3, Some(head)) => Action::Retry(head),
        (4..=5, Some(head)) => Action::Discard(head),
        (..=10, _) => {
            let messages = (0..rng.usize(1..6)).map(|n| {
                let message = event(&format!("{}{round}{n}", rng.char('a'..='e')));
                if rng.u8(..12) == 0 { message.deliver_after(LONG) } else { message }
            });
            Action::Enqueue(messages.collect())
        }
        _ => write(rng, lines),
    }
}

/// What a relay might do: settle the front of each line, and hold all the rest of some.
fn write(rng: &mut Rng, lines: &mut Lines) -> Action {
    let (mut settle, mut hold) = (Vec::new(), Vec::new());
    for line in lines.values_mut() {
        settle.extend(line.drain(..rng.usize(..=line.len().min(3))));
        let until = match rng.u8(..14) {
            _ if line.is_empty() => continue,
            0 | 1 => None,
            2 => Some(Until::After(Duration::ZERO)),
            3 => Some(Until::After(LONG)),
            4 | 5 => Some(Until::DestinationOpens(DESTINATIONS[rng.usize(..2)].into())),
            6 => Some(Until::OperatorActs),
            7 => Some(Until::Skipped),
            _ => continue,
        };
        hold.push((std::mem::take(line).join(" "), until));
    }
    Action::Write {
        settle: settle.join(" "),
        hold,
        wake: DESTINATIONS.get(rng.usize(..5)).copied(),
    }
}

/// The destinations that the store named, and what could be fetched afterwards.
async fn play<'a, F: StoreFixture>(
    fixture: &'a F,
    relay: &mut Relay<'a, F>,
    action: Action,
) -> (Vec<String>, Lines) {
    let mut named = Vec::new();
    match action {
        Action::Enqueue(messages) => fixture.enqueue(messages).await,
        Action::Retry(head) => fixture.retry(&head).await,
        Action::Discard(head) => fixture.discard(&head).await,
        Action::Restart => {
            *relay = Relay::start(fixture).await;
            named.clone_from(&relay.acquired.awaited);
            named.sort();
        }
        Action::Write { settle, hold, wake } => {
            let settle = relay.keys(&settle);
            let hold = hold.into_iter();
            let hold =
                hold.map(|(ids, until)| relay.holding(&ids, until.and_then(setback))).collect();
            // All of them, because heads that were held in one step have waited equally long.
            let wake =
                Vec::from_iter(wake.map(|name| Wake { destination: name.into(), heads: 99 }));
            named = relay.write(Write { settle, hold, wake, ..Write::default() }).await.unawaited;
        }
    }
    let mut lines = Lines::new();
    for Fetched { envelope, .. } in relay.fetch_rows(ROOM).await {
        lines.entry(envelope.aggregate_id).or_default().push(envelope.id.to_string());
    }
    (named, lines)
}
