//! Where the CPU of a drain goes.

use url::Url;

use crate::broker::Destination;
use crate::database::Db;
use crate::ports;
use crate::process::{Stat, process_ids};
use crate::report::{Figures, Metric};

/// Reads the CPU time of the servers that run on this machine. It counts all their work, so the
/// figures mean little on servers that have other clients.
pub(crate) struct CpuMeter(Vec<Reading>);

struct Reading {
    metric: Metric,
    pid: u32,
    seconds: f64,
}

impl CpuMeter {
    /// With `proxied` it reads this process too, which is where the delaying proxy runs.
    pub fn start(db: &Db, to: &Destination, proxied: bool) -> Self {
        let processes = [
            (Metric::DatabaseCpu, local_server(&db.address)),
            (Metric::BrokerCpu, local_server(&to.url)),
            (Metric::ProxyCpu, proxied.then(std::process::id)),
        ];
        let read = |(metric, pid): (Metric, Option<u32>)| {
            Some(Reading { metric, pid: pid?, seconds: seconds(metric, pid?)? })
        };
        Self(processes.into_iter().filter_map(read).collect())
    }

    /// Microseconds for each of `events` since the start, after the contender's own.
    pub fn figures(&self, contender_seconds: f64, events: usize) -> Figures {
        let others = self.0.iter().filter_map(|start| {
            Some((start.metric, seconds(start.metric, start.pid)? - start.seconds))
        });
        let all = [(Metric::RelayCpu, contender_seconds)].into_iter().chain(others);
        all.map(|(metric, seconds)| (metric, seconds * 1e6 / events as f64)).collect()
    }
}

/// All the CPU time of a database that runs on this machine.
pub(crate) fn database_seconds(db: &Db) -> Option<f64> {
    seconds(Metric::DatabaseCpu, local_server(&db.address)?)
}

fn local_server(url: &Url) -> Option<u32> {
    let is_local = matches!(url.host_str()?, "127.0.0.1" | "localhost" | "[::1]");
    ports::listener_on(url.port().filter(|_| is_local)?)
}

fn seconds(metric: Metric, pid: u32) -> Option<f64> {
    let own = Stat::of(pid).ok()?;
    if metric != Metric::DatabaseCpu {
        return Some(own.cpu_seconds);
    }
    // Postgres has a process for each connection.
    let all = process_ids().filter_map(|pid| Stat::of(pid).ok());
    let children: f64 = all.filter(|it| it.parent == pid).map(|it| it.cpu_seconds).sum();
    Some(own.cpu_seconds + own.ended_children_cpu_seconds + children)
}
