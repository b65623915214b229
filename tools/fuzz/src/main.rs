//! A property for each parser. `cargo test` tries each on seeded inputs, and `scripts/fuzz` hands
//! it to libFuzzer.
//!
//! The parsers' own files are compiled into this crate. That reaches the private ones, and coverage
//! has to be traced in this crate alone.

#![cfg_attr(not(test), no_main)]
#![allow(dead_code, unused_imports, reason = "only a part of each borrowed file is used")]

mod amqp;
mod cli;
mod database_url;
mod debezium;
#[cfg(not(test))]
mod fuzzing;
mod kafka;
mod nats;
mod ports;
#[cfg(test)]
mod seeded;
mod sql;
mod support;

// What the borrowed files look for in the root of their crate.
use amqp::wire;
use nats::subject;
use outbox_core::Envelope;
use sql::{dialect::Dialect, driver, error::Error};

struct Parser {
    /// Panics on an input that is mishandled. Where it needs several, `|` parts them.
    property: fn(&str),
    /// Inputs to start from.
    examples: &'static [&'static str],
}

macro_rules! parsers {
    ($($name:ident: $parser:expr,)*) => {
        const PARSERS: &[(&str, Parser)] = &[$((stringify!($name), $parser)),*];
        $(#[test]
        fn $name() {
            seeded::check(&$parser);
        })*
    };
}

parsers! {
    amqp_url: amqp::URL,
    amqp_wire: amqp::WIRE,
    cli_values: cli::VALUES,
    database_url: database_url::URL,
    debezium_payload: debezium::PAYLOAD,
    debezium_settings: debezium::SETTINGS,
    inbox_name: sql::INBOX_NAME,
    kafka_url: kafka::URL,
    nats_reply: nats::REPLY,
    nats_url: nats::URL,
    nats_wire: nats::WIRE,
    outbox_row: sql::ROW,
    table_name: sql::TABLE_NAME,
    template: ports::TEMPLATE,
    timestamp: ports::TIMESTAMP,
}
