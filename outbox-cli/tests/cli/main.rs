//! The real binary, on real servers.

mod delivering;
mod demo;
mod draining;
mod migrating;
mod monitoring;
mod operating;
mod moving;
mod refusing;
mod settings;
mod support;
mod surviving;
mod tls;
