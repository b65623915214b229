//! What a URL asks of TLS, in the words of any common client.

use std::path::PathBuf;

use self::TlsMode::{Disable, Prefer, Require, VerifyCa, VerifyFull};
use super::parameters::Parameters;
use super::{Result, refuse};

/// How far a server is trusted, from the weakest check to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    /// No encryption.
    Disable,
    /// Encrypted if the server offers it, and unverified.
    Prefer,
    /// Encrypted, and unverified.
    Require,
    /// The certificate is from the named authority.
    VerifyCa,
    /// The certificate is from a trusted authority, and for the host's name.
    VerifyFull,
}

/// How a connection is secured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    /// It verifies whenever there is an `authority`.
    pub mode: TlsMode,
    /// The file of the only authorities to trust. With none, they are the system's.
    pub authority: Option<PathBuf>,
    /// The client's certificate.
    pub identity: Option<Identity>,
}

/// A client's PEM files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// The certificate, and any intermediates.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

pub(crate) const MODES: &[(&str, TlsMode)] = &[
    ("disable", Disable),
    ("allow", Prefer),
    ("prefer", Prefer),
    ("require", Require),
    ("verify-ca", VerifyCa),
    ("verify-full", VerifyFull),
    ("disabled", Disable),
    ("preferred", Prefer),
    ("required", Require),
    ("verify-identity", VerifyFull),
    ("no-verify", Require),
    ("trust", Require),
];

/// A value, and the mode that it asks for, if any.
type Meanings = [(&'static str, Option<TlsMode>)];

const fn switch(on: TlsMode, off: Option<TlsMode>) -> [(&'static str, Option<TlsMode>); 4] {
    [("true", Some(on)), ("false", off), ("1", Some(on)), ("0", off)]
}

/// What clients have in place of `sslmode`.
const SWITCHES: &[(&str, &Meanings)] = &[
    // libpq and Node
    (
        "ssl",
        &[
            ("true", Some(Require)),
            ("false", Some(Disable)),
            ("1", Some(Require)),
            ("0", Some(Disable)),
            ("require", Some(Require)),
            (r#"{"rejectunauthorized":true}"#, Some(VerifyFull)),
            (r#"{"rejectunauthorized":false}"#, Some(Require)),
        ],
    ),
    // Prisma
    ("sslaccept", &[("strict", Some(VerifyFull)), ("accept-invalid-certs", None)]),
    // Go
    (
        "tls",
        &[
            ("true", Some(VerifyFull)),
            ("false", Some(Disable)),
            ("skip-verify", Some(Require)),
            ("preferred", Some(Prefer)),
        ],
    ),
    // JDBC
    ("usessl", &switch(Require, Some(Disable))),
    ("requiressl", &switch(Require, None)),
    ("verifyservercertificate", &switch(VerifyCa, None)),
    // SQLAlchemy
    ("sslcheckhostname", &switch(VerifyFull, None)),
    ("sslverifycert", &switch(VerifyCa, None)),
    ("sslverifyidentity", &switch(VerifyFull, None)),
];

/// What has been asked for, before any default.
pub(crate) struct Request {
    pub mode: Option<TlsMode>,
    pub authority: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Request {
    pub fn take(parameters: &mut Parameters) -> Result<Self> {
        let mut file = |key| parameters.text(key).map(PathBuf::from);
        let (mut authority, mut certificate) = (file("sslrootcert"), file("sslcert"));
        let key = file("sslkey");
        // To Prisma, `sslcert` is the authority.
        if parameters.get("sslaccept").is_some() && authority.is_none() && key.is_none() {
            authority = certificate.take();
        }

        let mut asked = Vec::new();
        if let Some(parameter) = parameters.take("sslmode") {
            asked.push((parameter.choose(MODES)?, parameter.name));
        }
        for (key, meanings) in SWITCHES {
            if let Some(parameter) = parameters.take(key) {
                asked.extend(parameter.choose(meanings)?.map(|mode| (mode, parameter.name)));
            }
        }
        asked.sort();
        if let [(Disable, off), .., (Require | VerifyCa | VerifyFull, on)] = &asked[..] {
            return refuse(format!("{off} turns TLS off, but {on} needs it; use one of them"));
        }
        Ok(Self { mode: asked.last().map(|(mode, _)| *mode), authority, certificate, key })
    }

    pub fn resolve(self) -> Result<Tls> {
        let mode = match (self.mode.unwrap_or(Prefer), &self.authority) {
            (Disable, _) => return Ok(Tls { mode: Disable, authority: None, identity: None }),
            (mode, Some(_)) => mode.max(VerifyCa),
            // Anyone can get a certificate from a public authority, so the name must match too.
            (VerifyCa, None) => VerifyFull,
            (mode, None) => mode,
        };
        let identity = match (self.certificate, self.key) {
            (Some(certificate), Some(key)) => Some(Identity {
                certificate: readable(certificate, "sslcert")?,
                key: readable(key, "sslkey")?,
            }),
            (None, None) => None,
            _ => {
                return refuse(
                    "a client certificate needs both sslcert and sslkey; \
                     use sslrootcert for the server's authority",
                );
            }
        };
        let authority = self.authority.map(|file| readable(file, "sslrootcert or ssl-ca"));
        Ok(Tls { mode, authority: authority.transpose()?, identity })
    }
}

fn readable(file: PathBuf, parameter: &str) -> Result<PathBuf> {
    match std::fs::File::open(&file) {
        Ok(_) => Ok(file),
        Err(error) => refuse(format!(
            "the file that {parameter} names cannot be read: {error}; use the path of a PEM file"
        )),
    }
}
