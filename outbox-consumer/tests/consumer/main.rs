//! The guard and the loop, on real databases and brokers.
#[cfg(feature = "otel")]
mod tracing_through;
