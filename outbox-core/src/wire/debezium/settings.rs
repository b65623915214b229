//! Reading a connector's properties.

use std::fmt;

use super::{Column, Converter, Debezium, Field};

/// A property of the Debezium wire format that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidWireOption {
    key: String,
    problem: &'static str,
}

impl fmt::Display for InvalidWireOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the wire option {:?} {}", self.key, self.problem)
    }
}

impl std::error::Error for InvalidWireOption {}

const UNKNOWN: &str = "is not known; use key.converter, value.converter, either's .schemas.enable, \
    table.expand.json.payload, route.tombstone.on.empty.payload, table.fields.additional.placement, \
    key.column or payload.column";

impl Debezium {
    /// Sets one of the connector's properties, with or without its `transforms.NAME.` prefix:
    ///
    /// - `key.converter`, `value.converter`, and the `.schemas.enable` of each;
    /// - `table.expand.json.payload` and `route.tombstone.on.empty.payload`;
    /// - `table.fields.additional.placement`, for headers.
    ///
    /// `JsonConverter` also depends on the old table, so `key.column` and `payload.column` take
    /// the SQL types of its aggregate id and payload, such as `uuid not null`.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self, InvalidWireOption> {
        let prefixed = key.trim().strip_prefix("transforms.").and_then(|key| key.split_once('.'));
        let value = value.trim();
        let set = match prefixed.map_or(key.trim(), |(_, key)| key) {
            "key.converter" => self.key.choose(value),
            "value.converter" => self.value.choose(value),
            "key.converter.schemas.enable" => flag(value).map(|on| self.key.schemas = on),
            "value.converter.schemas.enable" => flag(value).map(|on| self.value.schemas = on),
            "key.column" => self.key.declare(value),
            "payload.column" => self.value.declare(value),
            "table.expand.json.payload" => flag(value).map(|on| self.expand = on),
            "route.tombstone.on.empty.payload" => flag(value).map(|on| self.tombstones = on),
            "table.fields.additional.placement" => value
                .split(',')
                .map(placement)
                .collect::<Result<_, _>>()
                .map(|all| self.placed = all),
            _ => Err(UNKNOWN),
        };
        set.map(|()| self).map_err(|problem| InvalidWireOption { key: key.into(), problem })
    }

    /// Options come in any order, so they are judged together at the start.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        if self.expand && !self.value.json {
            return Err("table.expand.json.payload needs value.converter=JsonConverter");
        }
        Ok(())
    }
}

impl Converter {
    fn choose(&mut self, class: &str) -> Result<(), &'static str> {
        self.json = match class.rsplit('.').next().unwrap_or_default() {
            "JsonConverter" => true,
            "StringConverter" | "BinaryDataConverter" | "ByteArrayConverter" => false,
            _ => return Err("must be StringConverter, JsonConverter or BinaryDataConverter"),
        };
        Ok(())
    }

    fn declare(&mut self, sql: &str) -> Result<(), &'static str> {
        let sql = sql.to_ascii_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        self.nullable = !sql.ends_with(" not null");
        self.column = match sql.split(['(', ' ']).next().unwrap_or_default() {
            "text" | "varchar" | "char" | "character" | "mediumtext" | "longtext" => Column::Text,
            "json" | "jsonb" => Column::Json,
            "uuid" => Column::Uuid,
            "int" | "integer" => Column::Int,
            "bigint" => Column::BigInt,
            "bytea" | "blob" | "mediumblob" | "longblob" | "varbinary" => Column::Bytes,
            _ => {
                return Err(
                    "must be text, json, uuid, int, bigint or bytea, and may end in `not null`",
                );
            }
        };
        Ok(())
    }
}

fn flag(value: &str) -> Result<bool, &'static str> {
    value.to_ascii_lowercase().parse().map_err(|_| "must be true or false")
}

fn placement(entry: &str) -> Result<(String, Field), &'static str> {
    const USAGE: &str = "can place only id, aggregatetype, aggregateid and type, and only in \
        headers, as in type:header:eventType";
    let (column, name) = match entry.trim().split(':').collect::<Vec<_>>()[..] {
        [column, "header"] => (column, column),
        [column, "header", name] if !name.is_empty() => (column, name),
        _ => return Err(USAGE),
    };
    let field = match column.replace('_', "").as_str() {
        "id" | "eventid" => Field::Id,
        "aggregatetype" => Field::AggregateType,
        "aggregateid" => Field::AggregateId,
        "type" | "eventtype" => Field::EventType,
        _ => return Err(USAGE),
    };
    Ok((name.into(), field))
}
