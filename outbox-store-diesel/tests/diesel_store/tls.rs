//! Real handshakes, as `certuser`, whom the servers let in only with a client certificate.

use std::path::PathBuf;

use diesel::ConnectionError::BadConnection;
use diesel::r2d2::ConnectionManager;
use diesel::{MysqlConnection, PgConnection};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, ManagerConfig, deadpool};
use diesel_async::{AsyncMysqlConnection, AsyncPgConnection};
use mysql_async::{ClientIdentity, Conn, Opts, OptsBuilder, SslOpts};
use outbox_sql::driver::IntoPool;
use outbox_store_diesel::{DbErrorKind, Diesel};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::failing::refusal;
use crate::fixture::Database;
use crate::variant::{self, Variant, server};

fn file(name: &str) -> String {
    format!("{}/{name}", server("TEST_TLS_DIR"))
}

fn certuser(variable: &str) -> String {
    let mut url = url::Url::parse(&server(variable)).unwrap();
    url.set_username("certuser").unwrap();
    url.set_password(None).unwrap();
    url.into()
}

async fn trusts_only_its_ca<P: IntoPool<Diesel>>(variant: Variant, pool: impl Fn(String) -> P) {
    // It fails only if another test has already installed it.
    #[allow(deprecated, reason = "ring is the provider that the workspace links")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Database::run(variant.storing_on(pool(file("ca.pem"))), async |db| {
        outbox_core::Store::check(&db.store).await.unwrap();
    })
    .await;

    let error = refusal(pool(file("wrong-ca.pem"))).await;
    assert_eq!(error.kind(), DbErrorKind::Login, "{error}");
    assert!(error.to_string().contains("certificate"), "{error}");
}

#[tokio::test]
async fn blocking_postgres_trusts_only_its_ca() {
    let (url, cert, key) = (certuser("TEST_POSTGRES_URL"), file("client.pem"), file("client.key"));
    trusts_only_its_ca(variant::postgres(), |ca| {
        let url = format!("{url}?sslmode=verify-full&sslrootcert={ca}&sslcert={cert}&sslkey={key}");
        ConnectionManager::<PgConnection>::new(url)
    })
    .await;
}

#[tokio::test]
async fn blocking_mysql_trusts_only_its_ca() {
    let (url, cert, key) = (certuser("TEST_MYSQL_URL"), file("client.pem"), file("client.key"));
    trusts_only_its_ca(variant::mysql(), |ca| {
        let url =
            format!("{url}?ssl_mode=verify_identity&ssl_ca={ca}&ssl_cert={cert}&ssl_key={key}");
        ConnectionManager::<MysqlConnection>::new(url)
    })
    .await;
}

#[tokio::test]
async fn async_postgres_trusts_only_its_ca() {
    trusts_only_its_ca(variant::async_postgres(), |ca| {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(ca).unwrap()).unwrap();
        let chain = vec![CertificateDer::from_pem_file(file("client.pem")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(file("client.key")).unwrap();
        let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
        let tls = rustls::ClientConfig::builder_with_provider(provider);
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let tls = tls.with_client_auth_cert(chain, key).unwrap();

        let mut config = ManagerConfig::default();
        config.custom_setup = Box::new(move |url| {
            let tls = tokio_postgres_rustls::MakeRustlsConnect::new(tls.clone());
            Box::pin(async move {
                let failed = |error| BadConnection(format!("{:#}", anyhow::Error::new(error)));
                let (client, connection) =
                    tokio_postgres::connect(url, tls).await.map_err(failed)?;
                AsyncPgConnection::try_from_client_and_connection(client, connection).await
            })
        });
        let url = certuser("TEST_POSTGRES_URL") + "?sslmode=require";
        let manager = AsyncDieselConnectionManager::new_with_config(url, config);
        deadpool::Pool::<AsyncPgConnection>::builder(manager).build().unwrap()
    })
    .await;
}

#[tokio::test]
async fn async_mysql_trusts_only_its_ca() {
    trusts_only_its_ca(variant::async_mysql(), |ca| {
        let path = |file: String| PathBuf::from(file).into();
        let identity = ClientIdentity::new(path(file("client.pem")), path(file("client.key")));
        let tls = SslOpts::default()
            .with_root_certs(vec![path(ca)])
            .with_disable_built_in_roots(true)
            .with_client_identity(Some(identity));

        let mut config = ManagerConfig::default();
        config.custom_setup = Box::new(move |url| {
            let options = OptsBuilder::from_opts(Opts::from_url(url).unwrap());
            let options = options.ssl_opts(tls.clone()).client_found_rows(true).stmt_cache_size(0);
            Box::pin(async move {
                let connection = Conn::new(options).await;
                let connection = connection.map_err(|error| BadConnection(error.to_string()))?;
                AsyncMysqlConnection::try_from(connection).await
            })
        });
        let manager =
            AsyncDieselConnectionManager::new_with_config(certuser("TEST_MYSQL_URL"), config);
        deadpool::Pool::<AsyncMysqlConnection>::builder(manager).build().unwrap()
    })
    .await;
}
