//! The stated limits of an event. A broker may have lower ones of its own.

use std::time::Duration;

/// The longest id, type, content type, destination or key, in characters.
pub const MAX_NAME_CHARS: usize = 255;

/// The longest destination that a template may produce, in characters.
pub const MAX_DESTINATION_CHARS: usize = 512;

/// The most that an event's header names and values may add up to, in bytes.
pub const MAX_HEADER_BYTES: usize = 64 * 1024;

/// The largest payload, in bytes.
pub const MAX_PAYLOAD_BYTES: usize = 32 * 1024 * 1024;

/// How long `bytes` take on the slowest link that is waited for, which carries 100 kB a second.
pub fn transfer_time(bytes: usize) -> Duration {
    Duration::from_micros((bytes as u64).saturating_mul(10))
}
