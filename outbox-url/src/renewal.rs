//! A URL or a password that is fetched again for each new connection.

use std::time::Duration;

use outbox_core::Secret;

use super::{DatabaseUrl, MySqlUrl, PostgresUrl, UrlError};

#[derive(Clone, Default)]
pub(crate) struct Renewal {
    url: Option<Secret>,
    password: Option<Secret>,
}

/// Why there is no URL or password for a new connection.
#[derive(Debug, thiserror::Error)]
#[error("cannot get the present {what}: {why}")]
pub struct RenewalError {
    what: &'static str,
    why: String,
}

impl DatabaseUrl {
    /// Takes the password of each new connection from `password`, in place of any other. SQLite has
    /// no use for one.
    #[must_use]
    pub fn password_from(mut self, password: Secret) -> Self {
        if let Some(renewal) = self.renewal() {
            renewal.password = Some(password);
        }
        self
    }

    /// Takes the whole URL of each new connection from `url`. It must go on naming this database,
    /// and the schema stays as it is. A SQLite file stays as it is too.
    #[must_use]
    pub fn renewed_from(mut self, url: Secret) -> Self {
        if let Some(renewal) = self.renewal() {
            renewal.url = Some(url);
        }
        self
    }

    fn renewal(&mut self) -> Option<&mut Renewal> {
        match self {
            Self::Postgres(url) => Some(&mut url.renewal),
            Self::MySql(url) => Some(&mut url.renewal),
            Self::Sqlite(_) => None,
        }
    }
}

impl PostgresUrl {
    /// What a new connection is to use now. `sleep` is the runtime's timer.
    pub async fn present<S: Future<Output = ()>>(
        &self,
        sleep: impl Fn(Duration) -> S,
    ) -> Result<Self, RenewalError> {
        let mut url = match self.renewal.url(&sleep).await? {
            None => self.clone(),
            Some(DatabaseUrl::Postgres(url)) if url.database == self.database => url,
            Some(_) => return Err(another_database()),
        };
        url.schema.clone_from(&self.schema);
        url.application_name = url.application_name.or_else(|| self.application_name.clone());
        url.password = self.renewal.password(&sleep).await?.or(url.password);
        Ok(url)
    }

    /// The longest that [`present`](Self::present) takes.
    pub fn longest_renewal(&self) -> Duration {
        self.renewal.longest()
    }
}

impl MySqlUrl {
    /// What a new connection is to use now. `sleep` is the runtime's timer.
    pub async fn present<S: Future<Output = ()>>(
        &self,
        sleep: impl Fn(Duration) -> S,
    ) -> Result<Self, RenewalError> {
        let mut url = match self.renewal.url(&sleep).await? {
            None => self.clone(),
            Some(DatabaseUrl::MySql(url)) if url.database == self.database => url,
            Some(_) => return Err(another_database()),
        };
        url.password = self.renewal.password(&sleep).await?.or(url.password);
        Ok(url)
    }

    /// The longest that [`present`](Self::present) takes.
    pub fn longest_renewal(&self) -> Duration {
        self.renewal.longest()
    }

    /// Whether the password is one that [`DatabaseUrl::password_from`] supplies.
    pub fn has_supplied_password(&self) -> bool {
        self.renewal.password.is_some()
    }
}

impl Renewal {
    fn longest(&self) -> Duration {
        self.url.iter().chain(&self.password).map(|_| Secret::DEADLINE).sum()
    }

    async fn url<S: Future<Output = ()>>(
        &self,
        sleep: impl Fn(Duration) -> S,
    ) -> Result<Option<DatabaseUrl>, RenewalError> {
        let Some(url) = &self.url else { return Ok(None) };
        let failed = |why| RenewalError { what: "URL", why };
        let text = url.fetch(sleep).await.map_err(failed)?;
        text.parse().map(Some).map_err(|error: UrlError| failed(error.0))
    }

    async fn password<S: Future<Output = ()>>(
        &self,
        sleep: impl Fn(Duration) -> S,
    ) -> Result<Option<String>, RenewalError> {
        let Some(password) = &self.password else { return Ok(None) };
        let why = match password.fetch(sleep).await {
            Ok(text) if text.is_empty() => "it is empty".into(),
            Ok(text) if text.contains(['\r', '\n', '\0']) => {
                "it has a line break or a NUL, so it is more than a password".into()
            }
            Ok(text) => return Ok(Some(text)),
            Err(why) => why,
        };
        Err(RenewalError { what: "password", why })
    }
}

/// Connections to two databases would share one pool, and one's events be settled in the other.
fn another_database() -> RenewalError {
    RenewalError { what: "URL", why: "it now names another database, which takes a restart".into() }
}
