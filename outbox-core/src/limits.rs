//! The stated limits of an event. A broker may have lower ones of its own.

/// The longest id, type, content type, destination or key, in characters.
pub const MAX_NAME_CHARS: usize = 255;

/// The longest destination that a template may produce, in characters.
pub const MAX_DESTINATION_CHARS: usize = 512;

/// The most that an event's header names and values may add up to, in bytes.
pub const MAX_HEADER_BYTES: usize = 64 * 1024;

/// The largest payload, in bytes.
pub const MAX_PAYLOAD_BYTES: usize = 32 * 1024 * 1024;
