//! Trusted authorities and the client's certificate, from PEM files.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use lapin::tcp::RustlsConnector;
use lapin::uri::AMQPScheme;
use outbox_core::BrokerError;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::settings::Settings;

/// The connector for an `amqps://` URL. It blocks.
pub(crate) fn connector(settings: &Settings) -> Result<Option<RustlsConnector>, BrokerError> {
    if settings.uri.scheme != AMQPScheme::AMQPS {
        return Ok(None);
    }
    let failed = |error: rustls::Error| {
        BrokerError::Misconfigured(format!(
            "cannot set up TLS for RabbitMQ ({error}); check cacertfile, certfile and keyfile"
        ))
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities(settings)?);
    let trusting = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(failed)?
        .with_root_certificates(roots);
    let config = match (&settings.cert_file, &settings.key_file) {
        (None, None) => trusting.with_no_client_auth(),
        (None, Some(_)) => {
            let why = "the RabbitMQ option keyfile needs certfile as well";
            return Err(BrokerError::Misconfigured(why.into()));
        }
        (Some(cert_file), key_file) => {
            let chain = certificates("certfile", cert_file)?;
            let key_file = key_file.as_ref().unwrap_or(cert_file);
            let key = PrivateKeyDer::from_pem_slice(&read("keyfile", key_file)?)
                .map_err(|_| unreadable("keyfile", key_file, "no unencrypted PEM key in it"))?;
            trusting.with_client_auth_cert(chain, key).map_err(failed)?
        }
    };
    Ok(Some(config.into()))
}

/// The program's own choice, or else ring. Left to choose, rustls panics when two providers are
/// linked, and lapin installs one for the whole process.
#[allow(deprecated, reason = "ring is the one provider that we link")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| ring::default_provider().into())
}

/// Those in `cacertfile` alone, or else the system's. It blocks.
pub(crate) fn authorities(
    settings: &Settings,
) -> Result<Vec<CertificateDer<'static>>, BrokerError> {
    if let Some(path) = &settings.ca_file {
        return certificates("cacertfile", path);
    }
    let system = rustls_native_certs::load_native_certs().certs;
    if system.is_empty() {
        let why = "the system has no certificate authorities; set the RabbitMQ option cacertfile";
        return Err(BrokerError::Misconfigured(why.into()));
    }
    Ok(system)
}

fn certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, BrokerError> {
    match CertificateDer::pem_slice_iter(&read(option, path)?).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(unreadable(option, path, "no valid PEM certificate in it")),
    }
}

fn read(option: &str, path: &Path) -> Result<Vec<u8>, BrokerError> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(option, path, error))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn unreadable(option: &str, path: &Path, why: impl Display) -> BrokerError {
    BrokerError::Misconfigured(format!("cannot use {path:?} as RabbitMQ's {option}: {why}"))
}
