CREATE TABLE {{table:_migrations}} (
    version    INTEGER PRIMARY KEY,
    breaking   INTEGER NOT NULL,
    applied_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);

-- Names in these tables are percent-encoded, and one that would be longer than 255 characters
-- ends in its SHA-256. Times are microseconds since the Unix epoch.

-- One marker for each event that has had its effect.
CREATE TABLE {{table:}} (
    consumer   TEXT NOT NULL,
    source     TEXT NOT NULL,
    event_id   TEXT NOT NULL,
    handled_at INTEGER NOT NULL,
    PRIMARY KEY (consumer, source, event_id)
);
CREATE INDEX {{name:_age}} ON {{table:}} (consumer, handled_at);

-- The version guard's highest version of each aggregate.
CREATE TABLE {{table:_versions}} (
    consumer      TEXT NOT NULL,
    aggregate_key TEXT NOT NULL,
    version       INTEGER,
    PRIMARY KEY (consumer, aggregate_key)
) WITHOUT ROWID;

-- One row for each aggregate that has parked messages.
CREATE TABLE {{table:_holds}} (
    consumer      TEXT NOT NULL,
    aggregate_key TEXT NOT NULL,
    head          INTEGER,
    due_at        INTEGER,
    attempts      INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (consumer, aggregate_key)
) WITHOUT ROWID;
CREATE INDEX {{name:_holds_due}} ON {{table:_holds}} (consumer, due_at);

CREATE TABLE {{table:_parked}} (
    -- Without AUTOINCREMENT a number that an operator has noted could pass to another message.
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    parked_at      INTEGER NOT NULL,
    body_bytes     INTEGER NOT NULL,
    consumer       TEXT NOT NULL,
    aggregate_key  TEXT NOT NULL,
    source         TEXT NOT NULL,
    event_id       TEXT,
    event_type     TEXT,
    aggregate_type TEXT NOT NULL,
    aggregate_id   TEXT NOT NULL,
    reason         BLOB,
    envelope       BLOB NOT NULL,
    body           BLOB NOT NULL
);
CREATE INDEX {{name:_parked_order}} ON {{table:_parked}} (consumer, aggregate_key, id);
CREATE INDEX {{name:_parked_event}} ON {{table:_parked}} (event_id, consumer, aggregate_key);

INSERT INTO {{table:_migrations}} (version, breaking) VALUES (1, 1);
