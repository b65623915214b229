//! Each fault, and what it does to a world.

mod blocking;
mod kafka;
mod sequence;
mod stream;
mod tables;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use outbox_testkit::{Outage, Proxy};
use tokio::time::{Instant, sleep};

pub use self::blocking::BLOCKER;
use crate::broker::Kind;
use crate::database::Engine;
use crate::world::{Setting, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    /// A relay is killed
    KillRelay,
    /// A relay stops until the other has taken over
    FreezeRelay,
    /// A consumer is killed
    KillConsumer,
    /// A consumer stops until the other has taken over
    FreezeConsumer,
    /// The database is killed, and restarts
    CrashDatabase,
    /// Every node of the broker is killed, and restarts
    CrashBroker,
    /// Kafka: a partition's leader is killed
    KillKafkaLeader,
    /// Connections to the database close, and new ones fail
    CutDatabase,
    /// Connections to the broker close, and new ones fail
    CutBroker,
    /// Traffic with the database is delayed
    SlowDatabase,
    /// Traffic with the broker is delayed
    SlowBroker,
    /// Connections to the database stay open, and nothing crosses them
    SilenceDatabase,
    /// Connections to the broker stay open, and nothing crosses them
    SilenceBroker,
    /// RabbitMQ: publishers are blocked
    MemoryAlarm,
    /// Postgres: a synchronous standby takes over
    Failover,
    /// The database refuses writes
    ReadOnly,
    /// Postgres: the database moves to a new cluster
    DumpAndRestore,
    /// Relays may not settle, and consumers may not write markers
    RevokeGrant,
    /// Kafka: one batch in four gets an error, before or after it is stored
    RefuseBatches,
    /// Kafka: new producers' first batches get NOT_LEADER
    RefuseFirstBatches,
    /// Kafka: the topic gains partitions
    AddPartitions,
    /// NATS: the stream is restored from a backup, and refills past the consumers' position
    RestoreStream,
    /// The outbox's and the inbox's tables are rewritten during a backlog
    RewriteTables,
    /// History is locked, and relays must stay within their pools
    LockHistory,
    /// The id sequence is set back while events wait, and cured if relays ask for that
    SetSequenceBack,
}

use Fault::*;

/// How soon after any fault new events must be delivered, and have had their effects.
pub const BAR: Duration = Duration::from_secs(30);

impl Fault {
    pub fn suits(self, setting: Setting) -> bool {
        match self {
            KillKafkaLeader | RefuseBatches | RefuseFirstBatches | AddPartitions => {
                setting.broker() == Kind::Kafka
            }
            RestoreStream => setting.broker() == Kind::Nats,
            MemoryAlarm => setting.broker() == Kind::RabbitMq,
            Failover | DumpAndRestore => setting.engine() == Engine::Postgres,
            _ => true,
        }
    }

    /// How soon relays must have delivered a new event of every lane.
    pub fn relays_bar(self) -> Duration {
        if matches!(self, KillRelay | FreezeRelay) { Duration::from_secs(10) } else { BAR }
    }

    /// Whether it hits writers directly. No other fault may make a write fail.
    pub fn hits_writers(self) -> bool {
        matches!(self, CrashDatabase | Failover | ReadOnly)
    }
}

impl World {
    /// Injects a fault just after a burst of events. Returns the time from which delivery is due
    /// to resume: the strike if others can carry on, and otherwise the end of the outage.
    pub async fn strike(&mut self, fault: Fault) -> Result<Instant> {
        let spell = Duration::from_millis(self.rng.u64(500..8000));
        let (delay, pause) = (self.rng.u64(50..500), self.rng.u64(..200));
        let standby =
            if fault == Failover { Some(self.database.add_standby().await?) } else { None };
        self.writers.burst(&mut self.rng).await?;
        sleep(Duration::from_millis(pause)).await;

        let (database, broker, struck) = (&mut self.database, &self.broker, Instant::now());
        let proxies: &[Proxy] = match fault {
            CutDatabase | SlowDatabase | SilenceDatabase => std::slice::from_ref(&database.proxy),
            _ => &broker.proxies,
        };
        match fault {
            KillRelay => self.relays.kill_one().await?,
            FreezeRelay => self.relays.freeze_one().await?,
            KillConsumer => self.consumers.kill_one().await?,
            FreezeConsumer => self.consumers.freeze_one().await?,
            CrashDatabase | CrashBroker => {
                let servers =
                    if fault == CrashBroker { &broker.servers } else { &database.servers };
                servers.crash(servers.names).await?;
                sleep(spell / 2).await;
                servers.restart(servers.names).await?;
            }
            KillKafkaLeader => {
                let leaders = broker.leaders_once_whole().await?;
                let leader = leaders[self.rng.usize(..leaders.len())];
                broker.servers.crash(&[leader]).await?;
                self.lost_leader = Some(leader);
            }
            CutDatabase | CutBroker => interrupt(proxies, Outage::Cut, spell).await,
            // The connections that were open stay silent for good.
            SilenceDatabase | SilenceBroker => interrupt(proxies, Outage::Silent, spell / 2).await,
            SlowDatabase | SlowBroker => {
                proxies.iter().for_each(|proxy| proxy.slow_down(Duration::from_millis(delay)));
                sleep(spell).await;
                proxies.iter().for_each(|proxy| proxy.slow_down(Duration::ZERO));
            }
            MemoryAlarm => {
                broker.set_memory_alarm(true).await?;
                sleep(spell * 2).await;
                broker.set_memory_alarm(false).await?;
            }
            Failover => database.fail_over(standby.context("no standby")?, spell).await?,
            ReadOnly => {
                database.set_read_only(true).await?;
                sleep(spell).await;
                database.set_read_only(false).await?;
            }
            DumpAndRestore => {
                let _paused = self.writers.gate.write().await;
                database.dump_and_restore().await?;
            }
            RevokeGrant => {
                database.revoke().await?;
                sleep(spell * 2).await;
                database.grant().await?;
            }
            RefuseBatches => self.refuse_batches(spell).await?,
            RefuseFirstBatches => self.refuse_first_batches(spell / 2).await?,
            AddPartitions => self.add_partitions().await?,
            RestoreStream => self.restore_stream().await?,
            RewriteTables => self.rewrite_tables().await?,
            LockHistory => self.lock_history(spell).await?,
            SetSequenceBack => self.set_sequence_back(spell).await?,
        }
        Ok(if matches!(fault, SilenceDatabase | SilenceBroker) { struck } else { Instant::now() })
    }

    /// Brings back what the survivors have had to do without.
    pub async fn mend(&mut self, fault: Fault) -> Result<()> {
        match fault {
            KillRelay => self.relays.add()?,
            FreezeRelay => self.relays.thaw().await?,
            KillConsumer => self.consumers.add()?,
            FreezeConsumer => self.consumers.thaw().await?,
            _ => {}
        }
        if let Some(leader) = self.lost_leader.take() {
            self.broker.servers.restart(&[leader]).await?;
        }
        if self.broker.kind == Kind::Kafka {
            self.broker.leaders_once_whole().await?;
        }
        Ok(())
    }
}

async fn interrupt(proxies: &[Proxy], outage: Outage, spell: Duration) {
    proxies.iter().for_each(|proxy| proxy.interrupt(outage));
    sleep(spell).await;
    proxies.iter().for_each(Proxy::resume);
}
