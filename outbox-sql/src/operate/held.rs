use crate::session::Session;
use crate::store::held::IS_HEAD;
use crate::{Error, SqlStore};

impl SqlStore {
    /// Makes the head with this event id due at once, with a fresh allowance of attempts, and
    /// returns how many there were.
    pub async fn retry(&self, event_id: &str) -> Result<u64, Error> {
        let (mut session, heads) = self.lock_heads(event_id).await?;
        let retried =
            self.make_due(&mut session, &heads, "state = 'retrying', rejections = 0").await?;
        session.commit().await?;
        Ok(retried)
    }

    /// Moves the head with this event id to history unsent, and returns how many there were. Its
    /// aggregate goes on without it.
    pub async fn discard(&self, event_id: &str, reason: &str) -> Result<u64, Error> {
        let (mut session, heads) = self.lock_heads(event_id).await?;
        let discarded = self.discard_heads(&mut session, &heads, Some(reason)).await?;
        session.commit().await?;
        Ok(discarded)
    }

    async fn lock_heads(&self, event_id: &str) -> Result<(Session, Vec<i64>), Error> {
        let (mut session, _) = self.lock_all_lanes().await?;
        let find =
            format!("SELECT o.id FROM {} o WHERE {IS_HEAD} AND o.event_id = ?", self.tables.held);
        let heads = session.ids(find, vec![event_id.into()]).await?;
        Ok((session, heads))
    }
}
