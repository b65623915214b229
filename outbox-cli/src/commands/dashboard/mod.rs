mod history;
mod server;
mod view;

use anyhow::Result;
use tokio::sync::watch;
use tracing::{info, warn};

use self::history::{History, Reading};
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
    database: Database,
    /// Where to serve it; the page has no login, so leave it on loopback or behind a proxy
    // Not a setting: a relay's `listen` in outbox.toml must not open this page to the network.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470")]
    listen: String,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (outbox, store) = (self.database.outbox()?, self.database.store()?);
        let listener = listen::bind(&self.listen).await?;
        let address = listener.local_addr()?;
        let (writer, history) =
            watch::channel(History::new(promptly(Reading::take(&store)).await?));
        let loopback = address.ip().to_canonical().is_loopback();
        if !loopback {
            warn!("anyone who can reach {address} can read event ids, aggregate ids and errors");
        }
        let routes = server::routes(outbox, history, loopback);
        let mut signals = Signals::listen()?;
        info!("serving the dashboard on http://{address}/");
        tokio::select! {
            served = axum::serve(listener, routes) => served?,
            () = history::record(&store, &writer) => {}
            () = signals.next() => {}
        }
        Ok(())
    }
}
