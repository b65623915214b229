use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::Result;
use super::syntax::unreadable;

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// A name, an IP address, or the absolute path of a Unix socket (on Postgres, its directory).
    pub name: String,
    /// Where to connect in place of looking `name` up. A certificate must still be for `name`.
    pub address: Option<IpAddr>,
    /// The TCP port, which is also part of a Postgres socket's name.
    pub port: u16,
}

impl Host {
    pub(crate) fn new(name: &str, port: u16) -> Result<Self> {
        let name = name.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(name);
        let is_dns = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b));
        if !is_dns && !name.starts_with('/') && name.parse::<Ipv6Addr>().is_err() {
            return Err(unreadable("its host is no name, address or socket"));
        }
        Ok(Self { name: name.into(), address: None, port })
    }

    /// Whether it is a Unix socket.
    pub fn is_socket(&self) -> bool {
        self.name.starts_with('/')
    }

    /// The name or address to connect to.
    pub fn destination(&self) -> String {
        self.address.map_or_else(|| self.name.clone(), |address| address.to_string())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.name, self.port)
    }
}

pub(crate) fn port(text: &str, default: u16) -> Result<u16> {
    match text.trim() {
        "" => Ok(default),
        text => text.parse().map_err(|_| unreadable("its port is not a number up to 65535")),
    }
}
