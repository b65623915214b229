//! One effect per event: the dedup guard, the version guard and the consumer loop.
