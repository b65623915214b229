use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};

use super::{inert, print_note};

// These are flags alone. In a variable or a file, `--yes` would answer questions not yet asked.
#[derive(clap::Args)]
pub struct Consent {
    /// Go ahead without asking
    #[arg(long, short)]
    pub yes: bool,
    /// Say what would be done, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Consent {
    /// Asks whether to `action`, such as "discard 3 events", after telling its `consequences`. It
    /// is false in a dry run, and an error if the operator declines or cannot be asked.
    pub fn allows(&self, action: &str, consequences: &[&str]) -> Result<bool> {
        if !self.dry_run && !self.yes && !io::stdin().is_terminal() {
            bail!(
                "this would {action}, and there is no terminal to ask on; \
                 pass --yes to go ahead, or --dry-run to learn more"
            );
        }
        consequences.iter().try_for_each(print_note)?;
        if self.dry_run || self.yes {
            return Ok(!self.dry_run);
        }
        write!(io::stderr(), "This will {}. Go ahead? [y/N] ", inert(action))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("the answer was not yes, so nothing was changed");
        }
        Ok(true)
    }
}
