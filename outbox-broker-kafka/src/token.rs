//! Keeps an OAUTHBEARER token fresh for all the clients of one cluster.
//!
//! librdkafka asks for a token on the thread that takes delivery reports, which must not wait for a
//! command. So it gets the token at hand, and a thread of its own fetches the next.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use outbox_broker_common::{Options, lock};
use outbox_core::BrokerError::{self, Misconfigured};
use rdkafka::client::OAuthToken;

use crate::threads;

/// Our own option: librdkafka takes a token only from a callback.
pub(crate) const OPTION: &str = "sasl.oauthbearer.token";

/// For a token that does not say when it expires. MSK's last a quarter of an hour.
const RENEW_OPAQUE_AFTER: Duration = Duration::from_secs(60);
const RENEW_AT_LATEST_AFTER: Duration = Duration::from_secs(3600);
/// librdkafka looks once a second whether to ask.
const TICK: Duration = Duration::from_secs(1);

pub(crate) struct Tokens {
    /// Has only [`OPTION`].
    source: Options,
    state: Mutex<State>,
}

struct State {
    token: String,
    renew_at: Instant,
    /// Until then the token is known or taken to be valid.
    usable_until: Instant,
    is_renewing: bool,
    has_warned: bool,
}

impl Tokens {
    pub(crate) fn new(source: Options) -> Arc<Self> {
        let state = State {
            token: String::new(),
            renew_at: Instant::now(),
            usable_until: Instant::now(),
            is_renewing: false,
            has_warned: false,
        };
        Arc::new(Self { source, state: Mutex::new(state) })
    }

    pub(crate) fn for_subscriber(&self) -> Arc<Self> {
        let mut source = self.source.clone();
        source.for_subscriber();
        Self::new(source)
    }

    /// Fetches a token for a new client, and fails only if the one at hand cannot serve either. It
    /// blocks.
    pub(crate) fn prepare(&self) -> Result<(), BrokerError> {
        match self.renew() {
            Err(_) if Instant::now() < lock(&self.state).usable_until => Ok(()),
            renewed => renewed,
        }
    }

    fn renew(&self) -> Result<(), BrokerError> {
        let token = self.source.read()?.remove(OPTION).unwrap_or_default().trim().to_owned();
        if token.is_empty() || token.contains(|c: char| !c.is_ascii_graphic() || c == '"') {
            return Err(Misconfigured(format!(
                "the Kafka option {OPTION:?} is not a token; give the token alone, with no JSON, \
                 quotes or `Bearer` around it"
            )));
        }
        let mut state = lock(&self.state);
        let half_life = renew_after(&token, since_epoch());
        state.renew_at = Instant::now() + half_life;
        state.usable_until = state.renew_at + half_life;
        state.token = token;
        state.has_warned = false;
        Ok(())
    }

    /// The token at hand, for librdkafka. It does not block.
    pub(crate) fn current(self: &Arc<Self>) -> OAuthToken {
        let mut state = lock(&self.state);
        let left = state.renew_at.saturating_duration_since(Instant::now());
        if left.is_zero() && !state.is_renewing {
            let tokens = Arc::clone(self);
            state.is_renewing = threads::spawn(move || tokens.renew_in_background()).is_ok();
        }
        // To librdkafka the lifetime only says when to ask again: after four fifths of it.
        let lifetime = since_epoch() + left.max(TICK) * 5 / 4;
        OAuthToken {
            token: state.token.clone(),
            principal_name: "outbox".into(),
            lifetime_ms: lifetime.as_millis() as i64,
        }
    }

    fn renew_in_background(&self) {
        let renewed = self.renew();
        let mut state = lock(&self.state);
        state.is_renewing = false;
        if let Err(error) = renewed
            && !std::mem::replace(&mut state.has_warned, true)
        {
            tracing::warn!(%error, "the Kafka token was not renewed; the old one is used meanwhile");
        }
    }
}

/// Half of what is left of the token's life. A client logs in again after nine tenths of it.
fn renew_after(token: &str, now: Duration) -> Duration {
    match expiry(token) {
        Some(expiry) => (expiry.saturating_sub(now) / 2).clamp(TICK, RENEW_AT_LATEST_AFTER),
        None => RENEW_OPAQUE_AFTER,
    }
}

/// A JWT's `exp`. Only the server checks the signature.
fn expiry(token: &str) -> Option<Duration> {
    let claims = token.split('.').nth(1)?.trim_end_matches('=');
    let claims = BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    Duration::try_from_secs_f64(claims.get("exp")?.as_f64()?).ok()
}

fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_renewed_halfway_to_its_expiry_or_else_every_minute() {
        for (claims, seconds) in [
            (r#"{"exp":1020}"#, 10),
            (r#"{"exp":1020.0}"#, 10),
            (r#"{"exp":900}"#, 1),
            (r#"{"exp":1e18}"#, 3600),
            (r#"{"exp":1e300}"#, 60),
            (r#"{"exp":-1}"#, 60),
            (r#"{"sub":"shop"}"#, 60),
            ("[]", 60),
        ] {
            let token = format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(claims));
            assert_eq!(
                renew_after(&token, Duration::from_secs(1000)).as_secs(),
                seconds,
                "{claims}"
            );
        }
        assert_eq!(renew_after("aHR0cHM6Ly9rYWZrYQ", Duration::ZERO), RENEW_OPAQUE_AFTER);
    }
}
