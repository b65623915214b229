//! Many outboxes in one process.
//!
//! An idle outbox has no relay and no lease. One watcher for each database asks which outboxes
//! have work, and gives each of those an ordinary relay until it has none. So all that keeps events
//! safe and in order is the relay's, and nothing here can do worse than delay them.
//!
//! | File | Job |
//! |---|---|
//! | `watcher.rs` | Asks one database about its outboxes, and starts and stops their relays |
//! | `upkeep.rs` | What idle outboxes still need: checks, heartbeats and purges |
//! | `member.rs` | One outbox, and the rules for when it has a relay |
//! | `windows.rs` | Shares out the memory |
//! | `gated.rs` | The store of a fleet's relay, which fetches only for a reason, and waits its turn |
//! | `roster.rs` | What there is to show of each outbox: its metrics, and why it is blocked |

mod gated;
mod member;
mod roster;
mod upkeep;
mod watcher;
mod windows;

use std::sync::Arc;
use std::time::Duration;

use outbox_core::{Broker, StoreError, StoreSet};
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use self::roster::Roster;
use self::watcher::Watcher;
use crate::relay::LONGEST_SHUTDOWN;
use crate::{Builder, Error, Health};

/// The relays of many outboxes, in any number of databases. It finds new outboxes by itself. Any
/// number of fleets may run on the same outboxes, and share them.
///
/// Dropping it stops it as a crash would. Call [`shutdown`](Self::shutdown) to hand over at once
/// and without duplicates.
///
/// ```no_run
/// # use std::time::Duration;
/// # use outbox_core::{Broker, StoreSet};
/// # use outbox_relay::Fleet;
/// # async fn serve(stores: impl StoreSet + 'static, broker: impl Broker + 'static)
/// # -> Result<(), Box<dyn std::error::Error>> {
/// let mut fleet = Fleet::new();
/// fleet.add(Fleet::builder(stores, broker).destination("shop.{schema}.{aggregate_type}")?)?;
/// // … run the service …
/// fleet.shutdown(Duration::from_secs(10)).await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping a fleet stops it"]
#[derive(Debug, Default)]
pub struct Fleet {
    /// Each ends with whether all that was sent was settled.
    watchers: JoinSet<bool>,
    stop_by: watch::Sender<Option<Instant>>,
    roster: Roster,
}

impl Fleet {
    /// A fleet with no database yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets up the relays from one database's outboxes to `broker`, for [`add`](Self::add). Their
    /// destinations may have `{schema}`.
    pub fn builder<S: StoreSet + 'static, B: Broker + 'static>(
        stores: S,
        broker: B,
    ) -> Builder<S, Arc<B>> {
        Builder::new(stores, Arc::new(broker))
    }

    /// Starts to deliver from a database, in the background, and returns a live view of how that is
    /// going. Call it inside a tokio runtime.
    ///
    /// It asks no server, and fails only on settings that cannot work. A database, broker or outbox
    /// that is down or wrongly set up is logged and waited for, and holds up no other.
    pub fn add<S: StoreSet + 'static, B: Broker + 'static>(
        &mut self,
        relays: Builder<S, Arc<B>>,
    ) -> Result<Health, Error> {
        let shared = relays.finish()?;
        let health = Health::new(shared.metrics.clone());
        let page = self.roster.add(shared.store.database(), &shared.metrics)?;
        let watcher = Watcher::new(shared, health.clone(), page);
        self.watchers.spawn(watcher.run(self.stop_by.subscribe()));
        Ok(health)
    }

    /// Adds the metrics of a [`Relay`](crate::Relay) to the host's registry, for each outbox that
    /// the fleet has or will have. They get the labels `outbox` and, if it is named, `database`.
    pub fn metrics(&self, registry: &mut Registry) {
        registry.register_collector(Box::new(self.roster.clone()));
    }

    /// The outboxes that need a person, each as `[DATABASE/]OUTBOX` with the cause. The fleet keeps
    /// trying them. A whole database's cause is in its [`Health::blocked_by`].
    pub fn blocked(&self) -> Vec<(String, StoreError)> {
        self.roster.blocked()
    }

    /// Stops every relay as [`Relay::shutdown`](crate::Relay::shutdown) does, within `limit`.
    pub async fn shutdown(mut self, limit: Duration) -> Result<(), Error> {
        let limit = limit.min(LONGEST_SHUTDOWN);
        self.stop_by.send_replace(Some(Instant::now() + limit / 2));
        let all_settled = async {
            let mut clean = true;
            while let Some(ended) = self.watchers.join_next().await {
                clean &= ended.unwrap_or(false);
            }
            clean
        };
        match timeout(limit, all_settled).await {
            Ok(true) => Ok(()),
            _ => Err(Error::Unsettled),
        }
    }
}
