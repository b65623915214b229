"""The guard in plain SQL, for a consumer that is not written in Rust.

Usage: guard.py DATABASE_URL CONSUMER

It reads events from its input, a JSON object with a `source` and an `id` on each line. For each new
one it counts up `effects.n`, and it prints `handled` or `duplicate`.
"""

import hashlib
import json
import re
import sqlite3
import sys
from collections.abc import Mapping
from typing import Protocol
from urllib.parse import quote, unquote, urlsplit

import psycopg
import pymysql

POSTGRES = """
INSERT INTO inbox (consumer, source, event_id, handled_at)
VALUES (:consumer, :source, :event_id, date_part('epoch', statement_timestamp()) * 1000000)
ON CONFLICT DO NOTHING;
"""
MYSQL = """
INSERT INTO inbox (consumer, source, event_id, handled_at)
VALUES (:consumer, :source, :event_id, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)));
"""
SQLITE = """
INSERT INTO inbox (consumer, source, event_id, handled_at)
VALUES (:consumer, :source, :event_id, CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER))
ON CONFLICT DO NOTHING;
"""
MYSQL_DUPLICATE = 1062


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...

    def execute(self, sql: str, values: Mapping[str, str], /) -> object: ...


class Connection(Protocol):
    def cursor(self) -> Cursor: ...

    def commit(self) -> None: ...


def name(text: str) -> str:
    """Encodes a consumer's name, a source or an id as the inbox stores it."""
    encoded = quote(text, safe=":/@").replace("~", "%7E")
    if len(encoded) <= 255:
        return encoded
    return encoded[:190] + "#" + hashlib.sha256(encoded.encode()).hexdigest()


def claim(cursor: Cursor, sql: str, consumer: str, source: str, event_id: str) -> bool:
    """Writes the marker in the cursor's transaction, and says whether the event is new."""
    if not event_id:
        raise ValueError("the event has no id, so all such events would count as one")
    key = {"consumer": consumer, "source": source, "event_id": event_id}
    try:
        cursor.execute(sql, {column: name(text) for column, text in key.items()})
    except pymysql.IntegrityError as error:
        if error.args[0] != MYSQL_DUPLICATE:
            raise
        return False
    return cursor.rowcount == 1


def connect(url: str) -> tuple[Connection, str]:
    """Returns a connection that does not autocommit, and the marker's insert for it."""
    parts = urlsplit(url)
    if parts.scheme == "sqlite":
        sqlite = sqlite3.connect(parts.path, timeout=30, isolation_level="IMMEDIATE")
        return sqlite, SQLITE
    if parts.scheme == "mysql":
        mysql = pymysql.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=unquote(parts.username or ""),
            password=unquote(parts.password or ""),
            database=parts.path.removeprefix("/"),
        )
        return mysql, with_percent_placeholders(MYSQL)
    return psycopg.connect(url), with_percent_placeholders(POSTGRES)


def with_percent_placeholders(sql: str) -> str:
    return re.sub(r":(\w+)", r"%(\1)s", sql)


def main(url: str, consumer: str) -> None:
    connection, sql = connect(url)
    for line in sys.stdin.buffer:
        event = json.loads(line)
        cursor = connection.cursor()
        is_new = claim(cursor, sql, consumer, event["source"], event["id"])
        if is_new:
            cursor.execute("UPDATE effects SET n = n + 1", {})
        connection.commit()
        # This is where a broker's message is acknowledged.
        print("handled" if is_new else "duplicate", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
