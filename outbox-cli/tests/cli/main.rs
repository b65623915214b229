//! The real binary, on real servers.

mod migrating;
mod support;
