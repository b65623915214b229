//! Checks that the options for TLS and SASL make one login, and that each has an effect.

use outbox_core::BrokerError::{self, Misconfigured};
use rdkafka::ClientConfig;

use crate::token;

const WITH_PASSWORD: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

pub(super) fn check(config: &ClientConfig, has_token: bool) -> Result<(), BrokerError> {
    // Without the matching protocol librdkafka ignores these options, and connects in the clear.
    let protocol = config.get("security.protocol").unwrap_or_default().to_ascii_lowercase();
    if !protocol.contains("ssl") {
        refuse_any(config, "ssl.", "set security.protocol to SSL or SASL_SSL")?;
    }
    let takes_token =
        protocol.contains("sasl") && config.get("sasl.mechanism") == Some("OAUTHBEARER");
    if has_token && (!takes_token || makes_tokens(config)) {
        return Err(Misconfigured(format!(
            "the Kafka option {:?} has no effect; set security.protocol to SASL_SSL and \
             sasl.mechanism to OAUTHBEARER, with no other source of tokens",
            token::OPTION
        )));
    }
    if !protocol.contains("sasl") {
        return refuse_any(config, "sasl.", "set security.protocol to SASL_SSL");
    }
    let problem = match config.get("sasl.mechanism") {
        Some(mechanism) if WITH_PASSWORD.contains(&mechanism) => {
            let advice = format!("leave it out, since sasl.mechanism is {mechanism}");
            refuse_any(config, "sasl.kerberos.", &advice)?;
            return refuse_any(config, "sasl.oauthbearer.", &advice);
        }
        Some("GSSAPI") if has_kerberos() => return Ok(()),
        Some("OAUTHBEARER") if has_token || makes_tokens(config) => return Ok(()),
        // With no source of tokens, the client would wait for one for ever.
        Some("OAUTHBEARER") => "is OAUTHBEARER, but there is no sasl.oauthbearer.token",
        Some(_) => "names a mechanism that this client cannot use",
        None => "is needed for SASL",
    };
    Err(Misconfigured(format!(
        "the Kafka option \"sasl.mechanism\" {problem}; set it to one of {}, or to OAUTHBEARER \
         with a token",
        WITH_PASSWORD.join(", ")
    )))
}

fn refuse_any(config: &ClientConfig, prefix: &str, advice: &str) -> Result<(), BrokerError> {
    match config.config_map().into_keys().find(|name| name.starts_with(prefix)) {
        Some(name) => {
            Err(Misconfigured(format!("the Kafka option {name:?} has no effect; {advice}")))
        }
        None => Ok(()),
    }
}

/// A program can turn on rdkafka's `gssapi` feature for itself.
fn has_kerberos() -> bool {
    ClientConfig::new().set("builtin.features", "sasl_gssapi").create_native_config().is_ok()
}

fn makes_tokens(config: &ClientConfig) -> bool {
    let is = |name, value| config.get(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    is("sasl.oauthbearer.method", "oidc") || is("enable.sasl.oauthbearer.unsecure.jwt", "true")
}
