CREATE TABLE {{table:_migrations}} (
    version    INTEGER PRIMARY KEY,
    breaking   INTEGER NOT NULL,
    applied_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);

-- Pending events: the only table that writers touch. Small columns come first, because SQLite
-- reads a row from its start.
CREATE TABLE {{table:}} (
    -- Without AUTOINCREMENT the id of a settled row would be used again.
    id                INTEGER PRIMARY KEY AUTOINCREMENT,
    size_bytes        INTEGER GENERATED ALWAYS AS (
                          coalesce(length(CAST(payload AS BLOB)), 0) + coalesce(length(CAST(payload_bytes AS BLOB)), 0)
                          + coalesce(length(CAST(headers AS BLOB)), 0)) STORED,
    created_at        TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    deliver_at        TEXT,
    schema_version    INTEGER,
    aggregate_version INTEGER,
    event_id          TEXT NOT NULL CHECK (length(event_id) <= 255) DEFAULT (lower(
                          hex(randomblob(4)) || '-' || hex(randomblob(2)) || '-4' || substr(hex(randomblob(2)), 2) || '-'
                          || substr('89ab', 1 + (random() & 3), 1) || substr(hex(randomblob(2)), 2) || '-' || hex(randomblob(6)))),
    aggregate_type    TEXT NOT NULL CHECK (length(aggregate_type) <= 255) DEFAULT 'event',
    aggregate_id      TEXT NOT NULL CHECK (length(aggregate_id) <= 255),
    event_type        TEXT NOT NULL CHECK (length(event_type) <= 255),
    content_type      TEXT CHECK (length(content_type) <= 255),
    correlation_id    TEXT CHECK (length(correlation_id) <= 255),
    causation_id      TEXT CHECK (length(causation_id) <= 255),
    destination       TEXT CHECK (length(destination) <= 255),
    message_key       TEXT CHECK (length(message_key) <= 255),
    headers           TEXT,
    payload           TEXT,
    payload_bytes     BLOB
);

-- Stuck and hot aggregates. Each has one head, and its other rows are 'waiting'.
-- Times held in an INTEGER, here and below, are microseconds since the Unix epoch.
CREATE TABLE {{table:_held}} (
    id         INTEGER PRIMARY KEY,
    state      TEXT NOT NULL,
    due_at     INTEGER,
    awaits     TEXT,
    changed_at INTEGER,
    attempts   INTEGER NOT NULL DEFAULT 0,
    rejections INTEGER NOT NULL DEFAULT 0,
    last_error TEXT,
    size_bytes INTEGER NOT NULL, created_at TEXT NOT NULL, deliver_at TEXT,
    schema_version INTEGER, aggregate_version INTEGER, event_id TEXT NOT NULL,
    aggregate_type TEXT NOT NULL, aggregate_id TEXT NOT NULL, event_type TEXT NOT NULL,
    content_type TEXT, correlation_id TEXT, causation_id TEXT, destination TEXT, message_key TEXT,
    headers TEXT, payload TEXT, payload_bytes BLOB
);
CREATE INDEX {{name:_held_order}} ON {{table:_held}} (aggregate_type, aggregate_id, id);
CREATE INDEX {{name:_held_heads}} ON {{table:_held}} (aggregate_type, aggregate_id, state) WHERE state <> 'waiting';
CREATE INDEX {{name:_held_due}} ON {{table:_held}} (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX {{name:_held_awaits}} ON {{table:_held}} (awaits, changed_at) WHERE awaits IS NOT NULL;
CREATE INDEX {{name:_held_dead}} ON {{table:_held}} (changed_at) WHERE state = 'dead';

CREATE TABLE {{table:_scheduled}} (
    id     INTEGER PRIMARY KEY,
    due_at INTEGER NOT NULL,
    size_bytes INTEGER NOT NULL, created_at TEXT NOT NULL, deliver_at TEXT,
    schema_version INTEGER, aggregate_version INTEGER, event_id TEXT NOT NULL,
    aggregate_type TEXT NOT NULL, aggregate_id TEXT NOT NULL, event_type TEXT NOT NULL,
    content_type TEXT, correlation_id TEXT, causation_id TEXT, destination TEXT, message_key TEXT,
    headers TEXT, payload TEXT, payload_bytes BLOB
);
CREATE INDEX {{name:_scheduled_due}} ON {{table:_scheduled}} (due_at, id);

-- Published and discarded events, in the order in which they were settled.
CREATE TABLE {{table:_history}} (
    position   INTEGER PRIMARY KEY,
    id         INTEGER NOT NULL,
    state      TEXT NOT NULL,
    settled_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now')),
    attempts   INTEGER NOT NULL,
    reason     TEXT,
    size_bytes INTEGER NOT NULL, created_at TEXT NOT NULL, deliver_at TEXT,
    schema_version INTEGER, aggregate_version INTEGER, event_id TEXT NOT NULL,
    aggregate_type TEXT NOT NULL, aggregate_id TEXT NOT NULL, event_type TEXT NOT NULL,
    content_type TEXT, correlation_id TEXT, causation_id TEXT, destination TEXT, message_key TEXT,
    headers TEXT, payload TEXT, payload_bytes BLOB
);

CREATE TABLE {{table:_settings}} (
    id                INTEGER PRIMARY KEY CHECK (id = 1),
    source            TEXT NOT NULL,
    retention_seconds INTEGER NOT NULL,
    paused            INTEGER NOT NULL,
    archive           INTEGER NOT NULL
);
INSERT INTO {{table:_settings}} VALUES (1, 'urn:uuid:' || lower(
    hex(randomblob(4)) || '-' || hex(randomblob(2)) || '-4' || substr(hex(randomblob(2)), 2) || '-'
    || substr('89ab', 1 + (random() & 3), 1) || substr(hex(randomblob(2)), 2) || '-' || hex(randomblob(6))),
    604800, 0, 0);

CREATE TABLE {{table:_lanes}} (
    lane       INTEGER PRIMARY KEY,
    lane_count INTEGER NOT NULL,
    fence      INTEGER NOT NULL,
    owner      TEXT,
    expires_at INTEGER NOT NULL
);
INSERT INTO {{table:_lanes}} VALUES (0, 1, 0, NULL, 0);

CREATE TABLE {{table:_relays}} (
    name       TEXT PRIMARY KEY,
    expires_at INTEGER NOT NULL
);

CREATE VIEW {{table:_events}} AS
SELECT id, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type,
       schema_version, aggregate_version, correlation_id, causation_id, headers, destination,
       message_key, deliver_at, created_at,
       CASE WHEN julianday(deliver_at, 'auto') > julianday('now') THEN 'scheduled' ELSE 'pending' END AS state,
       NULL AS published_at, 0 AS publish_attempts, NULL AS last_error
FROM {{table:}}
UNION ALL
SELECT id, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type,
       schema_version, aggregate_version, correlation_id, causation_id, headers, destination,
       message_key, deliver_at, created_at,
       CASE state WHEN 'ready' THEN 'waiting' ELSE state END, NULL, attempts, last_error
FROM {{table:_held}}
UNION ALL
SELECT id, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type,
       schema_version, aggregate_version, correlation_id, causation_id, headers, destination,
       message_key, deliver_at, created_at,
       'scheduled', NULL, 0, NULL
FROM {{table:_scheduled}}
UNION ALL
SELECT id, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type,
       schema_version, aggregate_version, correlation_id, causation_id, headers, destination,
       message_key, deliver_at, created_at,
       state, CASE state WHEN 'published' THEN settled_at END, attempts, reason
FROM {{table:_history}};

INSERT INTO {{table:_migrations}} (version, breaking) VALUES (1, 1);
