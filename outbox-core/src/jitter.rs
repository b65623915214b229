use std::hash::{DefaultHasher, Hash, Hasher};

/// Random numbers that a seed reproduces, so that a simulated run repeats exactly.
#[derive(Debug)]
pub(crate) struct Jitter(u64);

impl Jitter {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn draw(&mut self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.0.hash(&mut hasher);
        self.0 = hasher.finish();
        self.0
    }
}
