mod history;
pub mod many;
mod server;
mod view;

use anyhow::Result;
use axum::Router;
use outbox_sql::Outbox;
use tokio::sync::watch;
use tracing::{info, warn};

use self::history::{History, Reading};
use self::view::Subject;
use crate::database::{Database, promptly};
use crate::listen;
use crate::signals::Signals;

/// Serve a read-only page of the backlog, the relays and stuck aggregates
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  outbox dashboard --database postgres://app@localhost/shop")]
pub struct Args {
    #[command(flatten)]
    pub(super) database: Database,
    /// Where to serve it; the page has no login, so leave it on loopback or behind a proxy
    // Not a setting: a relay's `listen` in outbox.toml must not open this page to the network.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470")]
    listen: String,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (outbox, store) = (self.database.outbox()?, self.database.store()?);
        let is_implied = outbox == Outbox::default() && self.database.name().is_none();
        let name = outbox.to_string();
        let flags = if is_implied { String::new() } else { self.database.flags(&name) };
        let (writer, history) =
            watch::channel(History::new(promptly(Reading::take(&store)).await?));
        let routes = server::for_one(Subject { name, flags }, history);
        self.serve(routes, history::record(&store, &writer)).await
    }

    /// Serves until a signal, while `reading` keeps what the routes show up to date.
    async fn serve(&self, routes: Router, reading: impl Future) -> Result<()> {
        let listener = listen::bind(&self.listen).await?;
        let address = listener.local_addr()?;
        let loopback = address.ip().to_canonical().is_loopback();
        if !loopback {
            warn!("anyone who can reach {address} can read event ids, aggregate ids and errors");
        }
        let routes = server::guarded(routes, loopback);
        let mut signals = Signals::listen()?;
        info!("serving the dashboard on http://{address}/");
        tokio::select! {
            served = axum::serve(listener, routes) => served?,
            _ = reading => {}
            () = signals.next() => {}
        }
        Ok(())
    }
}
