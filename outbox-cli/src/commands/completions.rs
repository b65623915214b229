use std::io::{Write, stdout};

use clap_complete::Shell;

use crate::{Cli, settings};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  outbox completions bash > ~/.local/share/bash-completion/completions/outbox")]
pub struct Args {
    /// The shell to complete in
    shell: Shell,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        // The generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut settings::command::<Cli>(), "outbox", &mut script);
        Ok(stdout().write_all(&script)?)
    }
}
