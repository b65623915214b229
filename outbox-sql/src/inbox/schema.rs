//! The inbox's migrations, and the privileges that a consumer needs.

use crate::grants::Grants;
use crate::migrate::Schema;

pub(super) const INBOX_SCHEMA: Schema = Schema {
    noun: "inbox",
    command: "outbox migrate --for inbox",
    flag: "--inbox-table",
    versions: &[
        [
            include_str!("../../migrations/inbox/1.postgres.sql"),
            include_str!("../../migrations/inbox/1.mysql.sql"),
            include_str!("../../migrations/inbox/1.sqlite.sql"),
        ],
        [
            include_str!("../../migrations/inbox/2.postgres.sql"),
            include_str!("../../migrations/inbox/2.mysql.sql"),
            include_str!("../../migrations/inbox/2.sqlite.sql"),
        ],
    ],
};

pub(super) const CONSUMER_GRANTS: Grants = &[
    ("SELECT", &["_migrations"]),
    ("SELECT, INSERT, UPDATE", &["_versions"]),
    ("SELECT, INSERT, UPDATE, DELETE", &["", "_holds", "_parked"]),
];
