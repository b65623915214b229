#[path = "../../outbox-capture-postgres/src/connection.rs"]
mod connection;

use self::connection::Target;
use crate::Parser;
use crate::support::{accepted, check_secrecy, escaped};

/// Any password is taken once it is escaped, and no error shows one.
pub const URL: Parser = Parser {
    examples: &[
        "postgres://app:secret@[::1]:5432/shop?sslmode=verify-full&sslrootcert=ca.pem",
        "postgresql:///shop?host=%2Frun%2Fpostgresql&user=app&port=1&options=-c%20a=b",
        "12?sslmode=p#a/s@s",
    ],
    property: |input| {
        accepted(Target::parse(input));
        check_secrecy("postgres", input, |url| Target::parse(url).map(|_| String::new()));
        assert!(Target::parse(&format!("postgres://app:{}@host/db", escaped(input))).is_ok());
    },
};
