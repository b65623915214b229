-- MySQL commits each statement here on its own, so each one can be run again.
CREATE TABLE IF NOT EXISTS {{table:_migrations}} (
    version    INT PRIMARY KEY,
    breaking   SMALLINT NOT NULL,
    applied_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP
) ENGINE=InnoDB;

-- Names in these tables are percent-encoded, so none ends in a space, and one that would be longer
-- than 255 characters ends in its SHA-256. Times are microseconds since the Unix epoch.

-- One marker for each event that has had its effect.
CREATE TABLE IF NOT EXISTS {{table:}} (
    consumer   VARCHAR(255) NOT NULL,
    source     VARCHAR(255) NOT NULL,
    event_id   VARCHAR(255) NOT NULL,
    handled_at BIGINT NOT NULL,
    PRIMARY KEY (consumer, source, event_id),
    INDEX age (consumer, handled_at)
) ENGINE=InnoDB DEFAULT CHARSET=ascii COLLATE=ascii_bin;

-- The version guard's highest version of each aggregate.
CREATE TABLE IF NOT EXISTS {{table:_versions}} (
    consumer      VARCHAR(255) NOT NULL,
    aggregate_key VARCHAR(255) NOT NULL,
    version       BIGINT,
    PRIMARY KEY (consumer, aggregate_key)
) ENGINE=InnoDB DEFAULT CHARSET=ascii COLLATE=ascii_bin;

-- One row for each aggregate that has parked messages. It is also the aggregate's lock.
CREATE TABLE IF NOT EXISTS {{table:_holds}} (
    consumer      VARCHAR(255) NOT NULL,
    aggregate_key VARCHAR(255) NOT NULL,
    head          BIGINT,
    due_at        BIGINT,
    attempts      BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (consumer, aggregate_key),
    INDEX holds_due (consumer, due_at)
) ENGINE=InnoDB DEFAULT CHARSET=ascii COLLATE=ascii_bin;

CREATE TABLE IF NOT EXISTS {{table:_parked}} (
    id             BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    parked_at      BIGINT NOT NULL,
    body_bytes     BIGINT NOT NULL,
    consumer       VARCHAR(255) NOT NULL,
    aggregate_key  VARCHAR(255) NOT NULL,
    source         VARCHAR(255) NOT NULL,
    event_id       VARCHAR(255),
    event_type     VARCHAR(255),
    aggregate_type VARCHAR(255) NOT NULL,
    aggregate_id   VARCHAR(255) NOT NULL,
    reason         BLOB,
    envelope       LONGBLOB NOT NULL,
    body           LONGBLOB NOT NULL,
    INDEX parked_order (consumer, aggregate_key, id),
    INDEX parked_event (event_id, consumer, aggregate_key)
) ENGINE=InnoDB DEFAULT CHARSET=ascii COLLATE=ascii_bin;

INSERT IGNORE INTO {{table:_migrations}} (version, breaking) VALUES (1, 1);
