//! Compiles the Rust in the manual's pages that are written against the facade.

#![cfg(doctest)]

#[doc = include_str!("../docs/getting-started.md")]
struct GettingStarted;

#[doc = include_str!("../docs/writing.md")]
struct Writing;

#[cfg(feature = "containers")]
#[doc = include_str!("../docs/testing.md")]
struct Testing;
