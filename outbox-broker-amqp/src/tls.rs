//! Trusted authorities and the client's certificate, from PEM files.

use std::fmt::Display;
use std::path::Path;

use lapin::tcp::{RustlsConnector, RustlsConnectorConfig};
use lapin::uri::AMQPScheme;
use outbox_core::BrokerError;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::settings::Settings;

/// The connector for an `amqps://` URL. It blocks.
pub(crate) fn connector(settings: &Settings) -> Result<Option<RustlsConnector>, BrokerError> {
    if settings.uri.scheme != AMQPScheme::AMQPS {
        return Ok(None);
    }
    let trusting = match &settings.ca_file {
        Some(path) => {
            let mut config = RustlsConnectorConfig::default();
            let added = config.add_root_certificates(certificates("cacertfile", path)?);
            added.map_err(|error| unreadable("cacertfile", path, error))?;
            config
        }
        None => RustlsConnectorConfig::new_with_native_certs().map_err(|error| {
            BrokerError::Misconfigured(format!(
                "cannot load the system's certificate authorities ({error}); set cacertfile"
            ))
        })?,
    };
    let connector = match (&settings.cert_file, &settings.key_file) {
        (None, None) => trusting.connector_with_no_client_auth(),
        (None, Some(_)) => {
            let why = "the RabbitMQ option keyfile needs certfile as well";
            return Err(BrokerError::Misconfigured(why.into()));
        }
        (Some(cert_file), key_file) => {
            let chain = certificates("certfile", cert_file)?;
            let key_file = key_file.as_ref().unwrap_or(cert_file);
            let key = PrivateKeyDer::from_pem_slice(&read("keyfile", key_file)?)
                .map_err(|_| unreadable("keyfile", key_file, "no unencrypted PEM key in it"))?;
            trusting.connector_with_single_cert(chain, key)
        }
    };
    connector.map(Some).map_err(|error| {
        BrokerError::Misconfigured(format!(
            "cannot set up TLS for RabbitMQ ({error}); check cacertfile, certfile and keyfile"
        ))
    })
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
