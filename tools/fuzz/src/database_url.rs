#[allow(unexpected_cfgs, reason = "its feature `tls` is not one of this crate's")]
#[path = "../../../outbox-url/src/lib.rs"]
mod outbox_url;

use self::outbox_url::DatabaseUrl;
use crate::Parser;
use crate::support::{accepted, check_secrecy, escaped};

/// Any password is taken once it is escaped, and neither an error nor a host's name shows one.
pub const URL: Parser = Parser {
    examples: &[
        "postgres://app:secret@[::1]:5432,db/shop?sslmode=verify-full&sslrootcert=system",
        "postgresql:///shop?host=%2Frun%2Fpostgresql&user=app&port=1&options=-c%20a=b&schema=x",
        "mysql://app@tcp(db:3306)/shop?ssl_mode=required&charset=utf8",
        "sqlite://shop.db?mode=rwc",
        "12?sslmode=p#a/s@s",
    ],
    property: |input| {
        accepted(input.parse::<DatabaseUrl>());
        for scheme in ["postgres", "mysql"] {
            check_secrecy(scheme, input, |url| url.parse().map(hosts));
            let url = format!("{scheme}://app:{}@host/db", escaped(input));
            assert_eq!(url.parse::<DatabaseUrl>().is_ok(), !input.contains('\0'));
        }
    },
};

fn hosts(url: DatabaseUrl) -> String {
    match url {
        DatabaseUrl::Postgres(url) => format!("{:?}", url.hosts),
        DatabaseUrl::MySql(url) => url.host.name,
        DatabaseUrl::Sqlite(_) => String::new(),
    }
}
