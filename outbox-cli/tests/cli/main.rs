//! The real binary, on real servers.

mod capturing;
mod credentials;
mod delivering;
mod demo;
mod draining;
mod granting;
mod halting;
mod many;
mod migrating;
mod monitoring;
mod moving;
mod operating;
mod parked;
mod refusing;
mod routing;
mod settings;
mod slow_links;
mod support;
mod surviving;
mod tls;
