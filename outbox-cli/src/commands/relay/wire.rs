//! `--wire` and its options.

use anyhow::{Result, bail};
use outbox_relay::{Debezium, Wire};

use crate::settings::values;

#[derive(clap::Args)]
pub struct WireSettings {
    /// What messages look like
    #[arg(
        long,
        env = "OUTBOX_WIRE",
        value_enum,
        ignore_case = true,
        default_value = "cloudevents"
    )]
    wire: Format,
    /// A property of your Debezium connector, such as value.converter=JsonConverter; repeat it for more
    #[arg(long, env = "OUTBOX_WIRE_OPTION", value_name = "KEY=VALUE", value_parser = values::pair)]
    wire_option: Vec<(String, String)>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Cloudevents,
    Debezium,
}

impl WireSettings {
    pub fn wire(&self) -> Result<Wire> {
        match self.wire {
            Format::Cloudevents if self.wire_option.is_empty() => Ok(Wire::CloudEvents),
            Format::Cloudevents => {
                bail!("wire options are for Debezium's format; add --wire debezium")
            }
            Format::Debezium => {
                let set = |wire: Debezium, (key, value): &(String, String)| wire.set(key, value);
                Ok(Wire::Debezium(self.wire_option.iter().try_fold(Debezium::default(), set)?))
            }
        }
    }
}
