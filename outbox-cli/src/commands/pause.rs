use crate::database::{Database, promptly};
use crate::terminal::print_line;

/// Stop every relay from publishing, until `outbox resume`; writers are not affected
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  outbox pause --database postgres://app@localhost/shop")]
pub struct Pause {
    #[command(flatten)]
    database: Database,
}

/// Let relays publish again after `outbox pause`
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  outbox resume --database postgres://app@localhost/shop")]
pub struct Resume {
    #[command(flatten)]
    database: Database,
}

impl Pause {
    pub async fn run(self) -> anyhow::Result<()> {
        promptly(self.database.store()?.set_paused(true)).await?;
        Ok(print_line("Paused. Events in flight still go out; the rest wait for `outbox resume`.")?)
    }
}

impl Resume {
    pub async fn run(self) -> anyhow::Result<()> {
        promptly(self.database.store()?.set_paused(false)).await?;
        Ok(print_line("Resumed.")?)
    }
}
