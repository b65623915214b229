//! Reads `kafka://host:port[,host:port…]`.

use std::net::Ipv6Addr;

use outbox_core::BrokerError;

const SCHEME: &str = "kafka://";
const DEFAULT_PORT: u16 = 9092;

/// The URL's servers, as librdkafka's `bootstrap.servers`.
pub(crate) fn servers(url: &str) -> Result<String, BrokerError> {
    // The URL is never quoted: a malformed one may hold a password.
    parse(url).map_err(|problem| {
        BrokerError::Misconfigured(format!(
            "the Kafka URL {problem}; write it as kafka://host:port[,host:port]"
        ))
    })
}

fn parse(url: &str) -> Result<String, &'static str> {
    let list = without_scheme(url.trim()).ok_or("does not start with kafka://")?;
    if list.contains('@') {
        return Err("holds credentials, which go in the options sasl.username and sasl.password");
    }
    if list.contains('?') {
        return Err("has a query, but client settings are given as options");
    }
    let servers = list.trim_end_matches(',').split(',').map(server);
    Ok(servers.collect::<Result<Vec<_>, _>>()?.join(","))
}

fn without_scheme(text: &str) -> Option<&str> {
    let (scheme, rest) = text.split_at_checked(SCHEME.len())?;
    scheme.eq_ignore_ascii_case(SCHEME).then_some(rest)
}

fn server(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let text = without_scheme(text).unwrap_or(text).trim_end_matches('/');
    if text.contains('/') {
        return Err("has a path, but topics come from the destination template");
    }
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => {
            let port = port.parse().ok().filter(|port| *port != 0);
            (host, port.ok_or("has a port that is not a number from 1 to 65535")?)
        }
        _ => (text, DEFAULT_PORT),
    };
    let valid = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.bytes().all(is_name_byte),
    };
    valid.then(|| format!("{host}:{port}")).ok_or("has a missing or invalid host")
}

/// Whether the byte may be part of a host's name, or of a topic's.
pub(crate) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-')
}
