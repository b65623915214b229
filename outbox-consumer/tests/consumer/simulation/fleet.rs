//! Two instances of a consumer, and what can happen to a process.

use std::sync::Arc;
use std::time::Duration;

use outbox_consumer::Consumer;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::broker::Member;
use super::database::Pool;
use super::handler::handle;
use super::world::Shared;

/// How long the broker takes to give up on a member.
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Fleet {
    pub shared: Shared,
    pool_size: usize,
    configure: Box<dyn Fn(Consumer<Pool>) -> Consumer<Pool>>,
    /// Dropping a sender shuts its instance down.
    running: Vec<(AbortHandle, oneshot::Sender<()>)>,
    started: usize,
}

impl Fleet {
    pub fn start(
        shared: &Shared,
        pool_size: usize,
        configure: impl Fn(Consumer<Pool>) -> Consumer<Pool> + 'static,
    ) -> Self {
        let (shared, configure) = (shared.clone(), Box::new(configure));
        let mut fleet = Self { shared, pool_size, configure, running: Vec::new(), started: 0 };
        fleet.add();
        fleet.add();
        fleet
    }

    fn add(&mut self) {
        self.started += 1;
        let (shared, instance, size) = (self.shared.clone(), self.started, self.pool_size);
        let pool = Pool {
            shared: shared.clone(),
            instance,
            size,
            permits: Arc::new(Semaphore::new(size)),
        };
        let consumer = (self.configure)(Consumer::new(pool));
        let consumer = match shared.lock().has_batch_handler {
            true => consumer.on_batch_async(async |cx, batch| {
                for (_, event) in batch {
                    handle(cx.conn(), event).await?;
                }
                Ok(())
            }),
            false => consumer.on_async(async |cx, event| handle(cx.conn(), event).await),
        };
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            if let Err(error) =
                consumer.run(Member { shared: shared.clone(), instance }, stopped).await
            {
                shared.lock().violations.push(format!("a consumer ended: {error}"));
            }
        });
        self.running.push((task.abort_handle(), stop));
    }

    /// Ends one instance, at whatever await it has reached or gracefully, and starts another.
    pub fn replace_one(&mut self, by_crash: bool) {
        let (task, _stop) = self.running.remove(self.shared.draw(|rng| rng.usize(..2)));
        if by_crash {
            task.abort();
        }
        self.add();
    }

    /// Nobody hears from it for a while. Its timers run on, and have fired when it wakes.
    pub fn freeze_active(&self, spell: Duration) {
        let (shared, mut world) = (self.shared.clone(), self.shared.lock());
        let Some(instance) = world.broker.active else { return };
        world.frozen.insert(instance);
        world.database.silence(|it| it == instance);
        tokio::spawn(async move {
            sleep(spell.min(SESSION_TIMEOUT)).await;
            shared.lock().broker.reassign();
            sleep(spell.saturating_sub(SESSION_TIMEOUT)).await;
            let mut world = shared.lock();
            world.frozen.remove(&instance);
            world.broker.reassign();
        });
    }
}
