//! Has the tests compile the Rust in the relay's manual. A binary's doctests are never run.

#[cfg(doctest)]
#[doc = include_str!("../../docs/relay.md")]
struct Relay;
