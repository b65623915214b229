CREATE TABLE {{table:_migrations}} (
    version    integer PRIMARY KEY,
    breaking   smallint NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- Pending events: the only table that writers touch.
CREATE TABLE {{table:}} (
    -- With a larger cache, ids would not rise in the order in which they are taken.
    id                bigint GENERATED ALWAYS AS IDENTITY (SEQUENCE NAME {{table:_id_seq}} CACHE 1) PRIMARY KEY,
    aggregate_version bigint,
    created_at        timestamptz NOT NULL DEFAULT statement_timestamp(),
    deliver_at        timestamptz,
    schema_version    integer,
    size_bytes        integer GENERATED ALWAYS AS (
                          coalesce(octet_length(payload::text), 0) + coalesce(octet_length(payload_bytes), 0)
                          + coalesce(octet_length(headers::text), 0)) STORED,
    event_id          varchar(255) COLLATE "C" NOT NULL DEFAULT gen_random_uuid()::text,
    aggregate_type    varchar(255) COLLATE "C" NOT NULL DEFAULT 'event',
    aggregate_id      varchar(255) COLLATE "C" NOT NULL,
    event_type        varchar(255) COLLATE "C" NOT NULL,
    content_type      varchar(255) COLLATE "C",
    correlation_id    varchar(255) COLLATE "C",
    causation_id      varchar(255) COLLATE "C",
    destination       varchar(255) COLLATE "C",
    message_key       varchar(255) COLLATE "C",
    -- json keeps the text as it was written; jsonb would rewrite it.
    headers           json,
    payload           json,
    payload_bytes     bytea
-- Truncating the table's empty tail would lock writers out.
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off);

-- Stuck and hot aggregates. Each has one head, and its other rows are 'waiting'.
-- Times held in a bigint, here and below, are microseconds since the Unix epoch.
CREATE TABLE {{table:_held}} (
    LIKE {{table:}},
    state      text COLLATE "C" NOT NULL,
    due_at     bigint,
    awaits     text COLLATE "C",
    changed_at bigint,
    attempts   integer NOT NULL DEFAULT 0,
    rejections integer NOT NULL DEFAULT 0,
    last_error text,
    PRIMARY KEY (id)
) WITH (vacuum_truncate = off, toast.vacuum_truncate = off);
-- Ordering by id + 0 keeps the planner from walking the primary key to find an aggregate's rows.
CREATE INDEX {{name:_held_order}} ON {{table:_held}} (aggregate_type, aggregate_id, (id + 0));
CREATE INDEX {{name:_held_heads}} ON {{table:_held}} (aggregate_type, aggregate_id, state) WHERE state <> 'waiting';
CREATE INDEX {{name:_held_due}} ON {{table:_held}} (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX {{name:_held_awaits}} ON {{table:_held}} (awaits, changed_at) WHERE awaits IS NOT NULL;
CREATE INDEX {{name:_held_dead}} ON {{table:_held}} (changed_at) WHERE state = 'dead';

CREATE TABLE {{table:_scheduled}} (
    LIKE {{table:}},
    due_at bigint NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX {{name:_scheduled_due}} ON {{table:_scheduled}} (due_at, id);

-- Published and discarded events, in a ring of weekly partitions that cleanup truncates.
CREATE TABLE {{table:_history}} (
    LIKE {{table:}},
    state      text COLLATE "C" NOT NULL,
    settled_at timestamptz NOT NULL DEFAULT now(),
    attempts   integer NOT NULL,
    week       smallint NOT NULL DEFAULT floor(date_part('epoch', now()) / 604800)::bigint % 8,
    reason     text
) PARTITION BY LIST (week);
CREATE TABLE {{table:_history_0}} PARTITION OF {{table:_history}} FOR VALUES IN (0);
CREATE TABLE {{table:_history_1}} PARTITION OF {{table:_history}} FOR VALUES IN (1);
CREATE TABLE {{table:_history_2}} PARTITION OF {{table:_history}} FOR VALUES IN (2);
CREATE TABLE {{table:_history_3}} PARTITION OF {{table:_history}} FOR VALUES IN (3);
CREATE TABLE {{table:_history_4}} PARTITION OF {{table:_history}} FOR VALUES IN (4);
CREATE TABLE {{table:_history_5}} PARTITION OF {{table:_history}} FOR VALUES IN (5);
CREATE TABLE {{table:_history_6}} PARTITION OF {{table:_history}} FOR VALUES IN (6);
CREATE TABLE {{table:_history_7}} PARTITION OF {{table:_history}} FOR VALUES IN (7);
-- Without this, a publication FOR ALL TABLES would make cleanup's deletes fail.
ALTER TABLE {{table:_history_0}} REPLICA IDENTITY FULL;
ALTER TABLE {{table:_history_1}} REPLICA IDENTITY FULL;
ALTER TABLE {{table:_history_2}} REPLICA IDENTITY FULL;
ALTER TABLE {{table:_history_3}} REPLICA IDENTITY FULL;
ALTER TABLE {{table:_history_4}} REPLICA IDENTITY FULL;
ALTER TABLE {{table:_history_5}} REPLICA IDENTITY FULL;
ALTER TABLE {{table:_history_6}} REPLICA IDENTITY FULL;
ALTER TABLE {{table:_history_7}} REPLICA IDENTITY FULL;
CREATE INDEX {{name:_history_time}} ON {{table:_history}} USING brin (settled_at);

CREATE TABLE {{table:_settings}} (
    id                smallint PRIMARY KEY CHECK (id = 1),
    source            text NOT NULL,
    retention_seconds bigint NOT NULL,
    paused            smallint NOT NULL,
    archive           smallint NOT NULL
);
INSERT INTO {{table:_settings}} VALUES (1, 'urn:uuid:' || gen_random_uuid()::text, 604800, 0, 0);

CREATE TABLE {{table:_lanes}} (
    lane       integer PRIMARY KEY,
    lane_count integer NOT NULL,
    fence      bigint NOT NULL,
    owner      text,
    expires_at bigint NOT NULL
);
INSERT INTO {{table:_lanes}} VALUES (0, 1, 0, NULL, 0);

CREATE TABLE {{table:_relays}} (
    name       text PRIMARY KEY,
    expires_at bigint NOT NULL
);

CREATE VIEW {{table:_events}} AS
SELECT id, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type,
       schema_version, aggregate_version, correlation_id, causation_id, headers, destination,
       message_key, deliver_at, created_at,
       CASE WHEN deliver_at > now() THEN 'scheduled' ELSE 'pending' END AS state,
       NULL::timestamptz AS published_at, 0 AS publish_attempts, NULL::text AS last_error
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
