//! Where events go, so that a broker can be asked about those destinations.

use std::collections::BTreeSet;

use outbox_core::Envelope;
use outbox_core::relay::Config;

use crate::Error;
use crate::database::Database;
use crate::database::rows::{Rows, row};
use crate::database::session::read;
use crate::database::sql_file::{SqlFile, sql};

static SQL: SqlFile = SqlFile::new(include_str!("destinations.sql"));

const MOST_DESTINATIONS: usize = 100;

row! {
    struct SampledEvent {
        aggregate_type: String,
        aggregate_id: String,
        event_type: String,
        destination: Option<String>,
    }
}

pub(super) async fn sample(database: &Database, config: &Config) -> Result<Vec<String>, Error> {
    let tables = &database.tables;
    let samples = [
        sql!(tables, SQL.sample_undelivered, table = tables.pending),
        sql!(tables, SQL.sample_undelivered, table = tables.held),
        sql!(tables, SQL.sample_undelivered, table = tables.scheduled),
        sql!(tables, SQL.sample_history),
    ];
    let events: Vec<SampledEvent> = read(&*database.pool, samples).await?.concat().all()?;
    let routed = events.into_iter().map(|event| {
        config.route(&Envelope {
            aggregate_type: event.aggregate_type,
            aggregate_id: event.aggregate_id,
            event_type: event.event_type,
            destination: event.destination,
            ..Envelope::default()
        })
    });
    let fixed = config.routes.values().chain([&config.destination]).filter(|it| it.is_fixed());
    let all: BTreeSet<_> = routed.chain(fixed.map(|it| it.prefix().to_owned())).collect();
    Ok(all.into_iter().take(MOST_DESTINATIONS).collect())
}
