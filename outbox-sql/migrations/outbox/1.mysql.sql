-- MySQL commits each statement here on its own, so each one can be run again.
-- The collation in each table's comments compares text byte for byte, trailing spaces included.
CREATE TABLE IF NOT EXISTS {{table:_migrations}} (
    version    INT PRIMARY KEY,
    breaking   SMALLINT NOT NULL,
    applied_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP
) ENGINE=InnoDB;

-- Pending events: the only table that writers touch.
CREATE TABLE IF NOT EXISTS {{table:}} (
    id                BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    created_at        TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6),
    deliver_at        TIMESTAMP(6) NULL,
    schema_version    INT,
    aggregate_version BIGINT,
    event_id          VARCHAR(255) NOT NULL DEFAULT (UUID()),
    aggregate_type    VARCHAR(255) NOT NULL DEFAULT 'event',
    aggregate_id      VARCHAR(255) NOT NULL,
    event_type        VARCHAR(255) NOT NULL,
    content_type      VARCHAR(255),
    correlation_id    VARCHAR(255),
    causation_id      VARCHAR(255),
    destination       VARCHAR(255),
    message_key       VARCHAR(255),
    -- Text keeps JSON as it was written, which the JSON type does not.
    headers           LONGTEXT,
    payload           LONGTEXT,
    payload_bytes     LONGBLOB,
    size_bytes        BIGINT AS (COALESCE(OCTET_LENGTH(payload), 0) + COALESCE(OCTET_LENGTH(payload_bytes), 0)
                          + COALESCE(OCTET_LENGTH(headers), 0)) STORED
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 /*!80017 COLLATE=utf8mb4_0900_bin */ /*M! COLLATE=utf8mb4_nopad_bin */;

-- Stuck and hot aggregates. Each has one head, and its other rows are 'waiting'.
-- Times held in a BIGINT, here and below, are microseconds since the Unix epoch.
CREATE TABLE IF NOT EXISTS {{table:_held}} (
    id BIGINT NOT NULL PRIMARY KEY,
    size_bytes BIGINT NOT NULL, created_at TIMESTAMP(6) NULL, deliver_at TIMESTAMP(6) NULL,
    schema_version INT, aggregate_version BIGINT, event_id VARCHAR(255) NOT NULL,
    aggregate_type VARCHAR(255) NOT NULL, aggregate_id VARCHAR(255) NOT NULL,
    event_type VARCHAR(255) NOT NULL, content_type VARCHAR(255), correlation_id VARCHAR(255),
    causation_id VARCHAR(255), destination VARCHAR(255), message_key VARCHAR(255),
    headers LONGTEXT, payload LONGTEXT, payload_bytes LONGBLOB,
    state      VARCHAR(16) NOT NULL,
    due_at     BIGINT,
    awaits     VARCHAR(512),
    changed_at BIGINT,
    attempts   INT NOT NULL DEFAULT 0,
    rejections INT NOT NULL DEFAULT 0,
    last_error TEXT,
    INDEX held_order (aggregate_type, aggregate_id, id),
    INDEX held_heads (aggregate_type, aggregate_id, state),
    INDEX held_due (due_at),
    INDEX held_awaits (awaits, changed_at)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 /*!80017 COLLATE=utf8mb4_0900_bin */ /*M! COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE IF NOT EXISTS {{table:_scheduled}} (
    id BIGINT NOT NULL PRIMARY KEY,
    size_bytes BIGINT NOT NULL, created_at TIMESTAMP(6) NULL, deliver_at TIMESTAMP(6) NULL,
    schema_version INT, aggregate_version BIGINT, event_id VARCHAR(255) NOT NULL,
    aggregate_type VARCHAR(255) NOT NULL, aggregate_id VARCHAR(255) NOT NULL,
    event_type VARCHAR(255) NOT NULL, content_type VARCHAR(255), correlation_id VARCHAR(255),
    causation_id VARCHAR(255), destination VARCHAR(255), message_key VARCHAR(255),
    headers LONGTEXT, payload LONGTEXT, payload_bytes LONGBLOB,
    due_at BIGINT NOT NULL,
    INDEX scheduled_due (due_at, id)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 /*!80017 COLLATE=utf8mb4_0900_bin */ /*M! COLLATE=utf8mb4_nopad_bin */;

-- Published and discarded events, in the order in which they were settled.
CREATE TABLE IF NOT EXISTS {{table:_history}} (
    position BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    id BIGINT NOT NULL,
    size_bytes BIGINT NOT NULL, created_at TIMESTAMP(6) NULL, deliver_at TIMESTAMP(6) NULL,
    schema_version INT, aggregate_version BIGINT, event_id VARCHAR(255) NOT NULL,
    aggregate_type VARCHAR(255) NOT NULL, aggregate_id VARCHAR(255) NOT NULL,
    event_type VARCHAR(255) NOT NULL, content_type VARCHAR(255), correlation_id VARCHAR(255),
    causation_id VARCHAR(255), destination VARCHAR(255), message_key VARCHAR(255),
    headers LONGTEXT, payload LONGTEXT, payload_bytes LONGBLOB,
    state      VARCHAR(16) NOT NULL,
    settled_at TIMESTAMP(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6),
    attempts   INT NOT NULL,
    reason     TEXT
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 /*!80017 COLLATE=utf8mb4_0900_bin */ /*M! COLLATE=utf8mb4_nopad_bin */;

CREATE TABLE IF NOT EXISTS {{table:_settings}} (
    id                SMALLINT PRIMARY KEY CHECK (id = 1),
    source            VARCHAR(255) NOT NULL,
    retention_seconds BIGINT NOT NULL,
    paused            SMALLINT NOT NULL,
    archive           SMALLINT NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 /*!80017 COLLATE=utf8mb4_0900_bin */ /*M! COLLATE=utf8mb4_nopad_bin */;
INSERT IGNORE INTO {{table:_settings}} VALUES (1, CONCAT('urn:uuid:', UUID()), 604800, 0, 0);

CREATE TABLE IF NOT EXISTS {{table:_lanes}} (
    lane       INT PRIMARY KEY,
    lane_count INT NOT NULL,
    fence      BIGINT NOT NULL,
    owner      VARCHAR(255),
    expires_at BIGINT NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 /*!80017 COLLATE=utf8mb4_0900_bin */ /*M! COLLATE=utf8mb4_nopad_bin */;
INSERT IGNORE INTO {{table:_lanes}} VALUES (0, 1, 0, NULL, 0);

CREATE TABLE IF NOT EXISTS {{table:_relays}} (
    name       VARCHAR(255) PRIMARY KEY,
    expires_at BIGINT NOT NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 /*!80017 COLLATE=utf8mb4_0900_bin */ /*M! COLLATE=utf8mb4_nopad_bin */;

CREATE OR REPLACE VIEW {{table:_events}} AS
SELECT id, event_id, aggregate_type, aggregate_id, event_type, payload, payload_bytes, content_type,
       schema_version, aggregate_version, correlation_id, causation_id, headers, destination,
       message_key, deliver_at, created_at,
       CASE WHEN deliver_at > NOW(6) THEN 'scheduled' ELSE 'pending' END AS state,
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
