use std::future::{pending, ready};
use std::path::Path;
use std::time::Duration;

use outbox_core::{Broker, BrokerError, Finding, Secret, Template};

/// The [`Finding::check`] for whether a broker keeps what it has acknowledged.
pub const DURABILITY: &str = "broker durability";

/// A [`Broker`] that is chosen by a URL and set up with options as text, as the `outbox` command
/// does it.
///
/// Setting it up opens no connection. No error quotes the URL or an option's value, because either
/// may hold a secret.
pub trait Adapter: Broker + Sized + 'static {
    /// How its URLs start, in lower case, such as `["amqp://", "amqps://"]`. The part before the
    /// colon chooses the adapter.
    const URL_PREFIXES: &'static [&'static str];

    /// The form of its URLs for `--help`, such as `nats://HOST`.
    const URL_HELP: &'static str;

    /// The broker that `url` names.
    fn from_url(url: &str) -> Result<Self, BrokerError>;

    /// Sets an option. One that is unknown, or would have no effect, is refused.
    fn set(self, key: &str, value: &str) -> Result<Self, BrokerError>;

    /// Sets an option to a file's text, which is read now and again for each connection.
    fn set_from_file(self, key: &str, path: &Path) -> Result<Self, BrokerError>;

    /// Sets an option to what `secret` gives for each connection.
    ///
    /// The default suits a broker with no login: it refuses.
    fn set_from(self, key: &str, _secret: Secret) -> Result<Self, BrokerError> {
        Err(BrokerError::Misconfigured(format!("this broker cannot take {key:?} from a command")))
    }

    /// Makes it create what is missing for the destinations that the template can give. It is
    /// called for the destination's template, and again for each route's.
    fn provision(self, destinations: &Template) -> Result<Self, BrokerError>;

    /// Checks that these destinations exist and keep what they acknowledge. It changes nothing.
    fn diagnose(
        &self,
        destinations: &[String],
    ) -> impl Future<Output = Result<Vec<Finding>, BrokerError>> + Send;

    /// For how long a message at `destination` can be read again: [`Duration::MAX`] if there is no
    /// limit by age, and `None` if the broker does not tell.
    ///
    /// The default suits a broker that keeps no message once a consumer has acknowledged it.
    fn retention(
        &self,
        _destination: &str,
    ) -> impl Future<Output = Result<Option<Duration>, BrokerError>> + Send {
        ready(Ok(None))
    }

    /// Waits until the broker can never be used again, which ends the relay.
    ///
    /// The default suits a broker that reconnects: it waits for ever.
    fn closed(&self) -> impl Future<Output = BrokerError> + Send {
        pending()
    }
}
