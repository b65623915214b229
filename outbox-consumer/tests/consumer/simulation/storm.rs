//! Events and faults at random, and then a calm in which everything must finish.

use std::time::Duration;

use outbox_testkit::Outage;
use tokio::time::{Instant, sleep};

use super::database::Lock;
use super::fleet::Fleet;
use super::handler::Fault;
use super::world::{Shared, World};

pub async fn run(shared: &Shared) {
    let mut rng = shared.draw(fastrand::Rng::fork);
    let (park_after, max_bytes) = (rng.u32(1..5), [100, 400, usize::MAX][rng.usize(..3)]);
    let (aggregates, faulty, pace) = (rng.usize(1..8), rng.u8(..40), rng.u64(1..4_000));
    shared.lock().park_after = park_after;
    shared.lock().has_batch_handler = rng.bool();
    shared.lock().losses = [0, 0, 5, 50][rng.usize(..4)];
    let mut fleet = Fleet::start(shared, rng.usize(2..8), move |consumer| {
        consumer.park_after(park_after).max_bytes(max_bytes)
    });
    // A run has only some kinds of fault, so that the frequent ones do not drown the others.
    let kinds = rng.u16(..);
    for _ in 0..40 {
        for _ in 0..rng.u8(..4) {
            let fault = rng.choice(Fault::ALL).filter(|_| rng.u8(..100) < faulty);
            shared.publish(rng.usize(..aggregates), fault);
        }
        sleep(shared.millis(0..30)).await;
        let (kind, spell) = (rng.u8(..16), shared.millis(0..pace * 6));
        match kind {
            _ if kinds & (1 << kind) == 0 => {}
            0 => drop(tokio::spawn(shared.clone().interrupt(Outage::Cut, spell))),
            1 => drop(tokio::spawn(shared.clone().interrupt(Outage::Silent, spell))),
            2 => fleet.freeze_active(spell),
            3..=5 => fleet.replace_one(kind > 3),
            6..=8 => shared.lock().broker.reassign(),
            9 => shared.lock().broker.rewind(rng.usize(..20)),
            10 => shared.lock().broker.is_down = rng.u8(..3) == 0,
            11 => shared.lock().repeat_one(),
            _ => shared.lock().operate(kind == 12),
        }
        sleep(shared.millis(0..pace)).await;
    }
    shared.end_outage();
    shared.lock().calm_down();
    let retrying = async {
        loop {
            shared.lock().operate(false);
            sleep(Duration::from_millis(250)).await;
        }
    };
    tokio::select! {
        biased;
        () = shared.finishes_by(Instant::now() + Duration::from_secs(90)) => {}
        () = retrying => {}
    }
}

impl World {
    /// As a relay does after a crash.
    fn repeat_one(&mut self) {
        if let Some(event) = self.rng.choice(0..self.events.len()) {
            self.broker.store(event);
        }
    }

    /// An operator discards a parked event, or retries a head that waits for one.
    fn operate(&mut self, discards: bool) {
        self.expire_sessions();
        let database = &mut self.database;
        let Some((aggregate, line)) = self.rng.choice(&mut database.lines) else { return };
        let event = line.events[if discards { self.rng.usize(..line.events.len()) } else { 0 }];
        let aggregate = aggregate.clone();
        let locks = [Lock::Line(aggregate.clone()), Lock::Marker(event.to_string())];
        if locks.iter().any(|lock| database.locks.contains_key(lock)) {
            return;
        }
        if discards {
            database.unpark(&aggregate, event);
            database.markers.insert(event.to_string());
            self.events[event].is_done = true;
            self.tell("discarded", event);
        } else if line.due.is_none() {
            (line.tries, line.due) = (Default::default(), Some(Instant::now()));
            self.tell("retried", event);
        }
    }

    fn calm_down(&mut self) {
        for record in &mut self.events {
            record.fault = record.fault.filter(|it| *it == Fault::Unhandled);
        }
        (self.losses, self.broker.is_down) = (0, false);
        // Only this brings back the messages whose acknowledgement was lost.
        self.broker.reassign();
    }
}
