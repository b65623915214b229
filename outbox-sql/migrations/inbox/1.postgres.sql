CREATE TABLE {{table:_migrations}} (
    version    integer PRIMARY KEY,
    breaking   smallint NOT NULL,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- Names in these tables are percent-encoded, and one that would be longer than 255 characters
-- ends in its SHA-256. Times are microseconds since the Unix epoch.

-- One marker for each event that has had its effect.
CREATE TABLE {{table:}} (
    handled_at bigint NOT NULL,
    consumer   varchar(255) COLLATE "C" NOT NULL,
    source     varchar(255) COLLATE "C" NOT NULL,
    event_id   varchar(255) COLLATE "C" NOT NULL,
    PRIMARY KEY (consumer, source, event_id)
) WITH (vacuum_truncate = off);
CREATE INDEX {{name:_age}} ON {{table:}} (consumer, handled_at);

-- The version guard's highest version of each aggregate.
CREATE TABLE {{table:_versions}} (
    version       bigint,
    consumer      varchar(255) COLLATE "C" NOT NULL,
    aggregate_key varchar(255) COLLATE "C" NOT NULL,
    PRIMARY KEY (consumer, aggregate_key)
);

-- One row for each aggregate that has parked messages. It is also the aggregate's lock.
CREATE TABLE {{table:_holds}} (
    head          bigint,
    due_at        bigint,
    attempts      bigint NOT NULL DEFAULT 0,
    consumer      varchar(255) COLLATE "C" NOT NULL,
    aggregate_key varchar(255) COLLATE "C" NOT NULL,
    PRIMARY KEY (consumer, aggregate_key)
);
CREATE INDEX {{name:_holds_due}} ON {{table:_holds}} (consumer, due_at);

CREATE TABLE {{table:_parked}} (
    id             bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    parked_at      bigint NOT NULL,
    body_bytes     bigint NOT NULL,
    consumer       varchar(255) COLLATE "C" NOT NULL,
    aggregate_key  varchar(255) COLLATE "C" NOT NULL,
    source         varchar(255) COLLATE "C" NOT NULL,
    event_id       varchar(255) COLLATE "C",
    event_type     varchar(255) COLLATE "C",
    aggregate_type varchar(255) COLLATE "C" NOT NULL,
    aggregate_id   varchar(255) COLLATE "C" NOT NULL,
    reason         bytea,
    envelope       bytea NOT NULL,
    body           bytea NOT NULL
);
CREATE INDEX {{name:_parked_order}} ON {{table:_parked}} (consumer, aggregate_key, id);
CREATE INDEX {{name:_parked_event}} ON {{table:_parked}} (event_id, consumer, aggregate_key);

INSERT INTO {{table:_migrations}} (version, breaking) VALUES (1, 1);
