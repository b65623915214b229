/// Whoever wants to hear of commits to an outbox, as a relay does from log capture.
pub trait CommitListener: Send + Sync + 'static {
    /// A transaction that wrote to the outbox has committed. It may not be visible yet.
    fn committed(&self);

    /// Says whether every such commit will be reported from now on, so that polling can rest.
    /// Commits may have been missed until now.
    fn hears_every_commit(&self, every: bool);
}
